"""The commands, where the locale can't hold the text that they print."""

import json
import subprocess

import pytest

from tests.support.fleet import HEADRACE, environment

TEXT = "café … 😀"
APP = f"""
import headrace as hr

app = hr.App("accents")


@app.action
def echo(text: str = {TEXT!r}, fail: bool = False) -> str:
    print(text)
    if fail:
        raise ValueError(text)
    return text


@app.flow
def both() -> list[str]:
    return [echo(), echo()]
"""
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture(
    params=[ASCII, pytest.param({"PYTHONIOENCODING": "latin-1"}, marks=pytest.mark.chaos)], ids=["ascii", "latin-1"]
)
def command(request, tmp_path):
    (tmp_path / "accents.py").write_text(APP, "utf-8")

    def run(*words, code=0):
        env = environment(request.param | {"HEADRACE_APP": "accents.py"})
        ran = subprocess.run([*HEADRACE, *words], cwd=tmp_path, env=env, capture_output=True, timeout=60)
        assert (ran.returncode, b"UnicodeEncodeError" in ran.stderr) == (code, False), ran.stderr
        return ran.stdout

    return run


@pytest.mark.chaos
def test_text_is_escaped_and_json_stays_exact(command):
    assert command("run", "echo").endswith(b" \\u2026 \\U0001f600\n")
    assert json.loads(command("run", "echo", f"text={TEXT}!", "--json")) == f"{TEXT}!"
    assert json.loads(command("run", "both")) == [TEXT, TEXT]


def test_failures_lists_and_drawings_are_printed(command):
    command("run", "echo", "fail=true", code=1)
    assert b"ValueError: caf" in command("status", "last")
    assert TEXT in json.loads(command("runs", "--json"))[0]["failure"]["message"]
    assert b"echo" in command("plan", "both")
