"""Runs each file of `project/checks/` as a project's own tests would run: under pytest-django, with the fixture."""

from pathlib import Path

import pytest

CHECKS = sorted(Path(__file__).parent.glob("project/checks/check_*.py"))


@pytest.mark.parametrize("file", CHECKS, ids=lambda file: file.stem)
def test_the_checks_pass(site, file):
    ran = site.python("-m", "pytest", "-q", "--tb=short", file, folder=site.folder)
    assert ran.returncode == 0, ran.stdout + ran.stderr
