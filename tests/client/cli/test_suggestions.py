"""The commands that other commands print."""

import shlex

import pytest
import typer

import headrace as hr
from headrace.cli import cli
from headrace.cli.target import Target
from tests.support.waiting import eventually

SUGGESTED = [
    *("worker", "worker --queue gpu", "scheduler", "dev", "check", "status r", "result r", "runs --tag t", "cancel r"),
    *("resume r --wait", "resume --queue q", "retry r --wait", "retry r --replan", "approve r gate", "settle r node"),
    *("answer r q 1", "signal r s", "send r m 1", "schedules backfill nightly"),
]


def parsed(line):
    _, name, *words = shlex.split(line)
    return typer.main.get_command(cli).commands[name].make_context(name, words).params


@pytest.mark.parametrize("url", [None, "redis://127.0.0.1:1"])
@pytest.mark.parametrize(("path", "name"), [("app.py", None), (None, "shop"), ("app.py", "shop")])
def test_they_parse_however_the_app_was_named(path, name, url, monkeypatch):
    monkeypatch.setattr(Target, "program", ("headrace",))
    monkeypatch.setattr(Target, "app", None)
    for words in SUGGESTED:
        given = parsed(Target(path, name, url).command(*words.split()))
        code = given.get("app") or given.get("app_path")
        serves = not url and words in ("result r", "resume r --wait", "retry r --wait")
        if serves or words.split()[0] in ("worker", "scheduler", "dev", "check"):
            assert code == (path or "APP")
        else:
            assert (code, given["app_name"]) == (path, name)
        assert given["url"] == url


def test_status_without_the_code_suggests_a_service_that_can_start(headrace, shop, app_name, redis_url):
    run = headrace("start", "total", "n=1", "--url", redis_url).out.strip()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HEADRACE_APP")

        def suggestions():
            lines = headrace("status", run, "--app-name", app_name, "--url", redis_url).out.splitlines()
            return [line for line in lines if line.strip().startswith("headrace scheduler")]

        (line,) = eventually(suggestions)
        assert parsed(line)["app"] == "APP"


@pytest.mark.parametrize("command", ["status", "cancel"])
def test_an_unknown_uuid_may_be_a_messages_id(headrace, redis_url, app_name, command):
    id = "0b7e5c1e-6f0a-4c53-9d0e-2a41c7b8f9aa"
    with hr.App(app_name).serve(redis_url):
        hinted, plain = (headrace(command, each, "--url", redis_url, "--app-name", app_name) for each in (id, id[:8]))
    assert f"`headrace runs --text {id}`" in hinted.err
    assert "There is no run" in plain.err
    assert "--text" not in plain.err
