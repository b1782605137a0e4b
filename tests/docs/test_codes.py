"""The troubleshooting page, the source and the tests agree on the error codes."""

import re
import subprocess
import sys

import pytest

from tests.support.codes.source import ROOT, codes_in_the_source
from tests.support.fleet import environment

ROWS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
SUITE = """
import subprocess
import sys

import pytest

import headrace as hr
from headrace_core.failures import failure_of


def test_here():
    with pytest.raises(hr.HeadraceError):
        hr.context()


def test_in_another_process():
    assert subprocess.run([sys.executable, "-c", "import headrace as hr; hr.sleep(1)"]).returncode


def test_made_up():
    assert hr.RunFailed("run", failure_of(hr.HeadraceError("store_full", "run_expired"))).code
"""


def test_every_code_has_a_row():
    assert codes_in_the_source() - set(ROWS) == set()


def test_every_row_is_one_code_of_the_source():
    assert sorted(ROWS) == sorted(codes_in_the_source() & set(ROWS))


def small_suite(folder, *options):
    (folder / "tests").mkdir()
    (folder / "tests/test_small.py").write_text(SUITE)
    (folder / "pytest.ini").write_text("[pytest]")
    command = [sys.executable, "-P", "-m", "pytest", "-p", "tests.support.codes.plugin", *options]
    env = environment({"PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize(
    "options",
    [pytest.param([], marks=pytest.mark.chaos), ["-p", "xdist.plugin", "-n", "1"]],
    ids=["one process", "xdist"],
)
def test_a_whole_run_fails_for_each_code_that_headrace_did_not_raise(tmp_path, options):
    ran = small_suite(tmp_path, *options)
    missing = re.search(r"No test made Headrace raise: ([\w, ]+\w)", ran.stdout)[1].split(", ")
    assert (ran.returncode, "3 passed" in ran.stdout) == (1, True)
    assert codes_in_the_source() - set(missing) == {"outside_action", "outside_flow"}


@pytest.mark.parametrize("options", [["tests/test_small.py"], ["-k", "here"]])
def test_a_part_of_the_suite_need_not_raise_every_code(tmp_path, options):
    assert small_suite(tmp_path, *options).returncode == 0
