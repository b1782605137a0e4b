"""Runs the files of `project/checks/` as a project's own tests would run: under pytest-django, with the fixture."""

from pathlib import Path

CHECKS = Path(__file__).parent / "project/checks"
OF_THE_CACHE = CHECKS / "check_cache.py"


def assert_pass(site, *files):
    ran = site.python("-m", "pytest", "-q", "--tb=short", *files, folder=site.folder)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_checks_pass(site):
    site.variables["SITE_UNCACHED"] = 1  # Otherwise each check's engine fingerprints an action that it never calls.
    assert_pass(site, *sorted({*CHECKS.glob("check_*.py")} - {OF_THE_CACHE}))


def test_the_checks_of_the_cache_pass(site):
    assert_pass(site, OF_THE_CACHE)
