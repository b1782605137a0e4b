import subprocess
import sys
from pathlib import Path


def test_a_users_program_gets_its_types_and_its_mistakes_are_caught(pytestconfig):
    program = Path(__file__).with_name("typed_program.py")
    command = [sys.executable, "-m", "mypy", "--strict", program]  # Other options would miss the cache of `make types`.
    checked = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
