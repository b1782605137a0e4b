"""`check` judges the messages that are queued or delayed, and flows' calls of actors."""

import json
import subprocess
import sys

import pytest

import headrace as hr
from headrace_broker.fleet import live_members
from tests.support.fleet import HEADRACE, Process, environment
from tests.support.waiting import eventually

TASKS = """
import dramatiq, headrace as hr, headrace.dramatiq

app = hr.App({name!r})
dramatiq.set_broker(broker := headrace.dramatiq.Broker(app, {url!r}))

@dramatiq.actor
def greet(name): pass

@dramatiq.actor
async def ping(host): pass

@dramatiq.actor
def last(result): pass

@dramatiq.actor
def called(order): pass

@app.flow
def calling():
    return called(hr.wait_for("order"))
"""
SEND = """
import dramatiq, tasks
tasks.greet.send("ann")
tasks.ping.send_with_options(kwargs={"host": "a"}, delay=600_000)
(tasks.greet.message("bob") | tasks.last.message()).run()
tasks.broker.enqueue(dramatiq.Message("reports", "elsewhere", (), {}, {}))
print(tasks.calling.start().id)
"""
ELSEWHERE = {"this code doesn't declare the actor `elsewhere`, which other code may": 1}


@pytest.mark.chaos
def test_it_lists_what_the_new_actors_cannot_run_and_counts_what_it_cannot_judge(app_name, redis_url, tmp_path):
    def run(*command):
        variables = environment({"PYTHONDONTWRITEBYTECODE": "1"})
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    def check(*edits):
        edited = source
        for old, new in edits:
            edited = edited.replace(old, new)
        (tmp_path / "new.py").write_text(edited)
        found = json.loads((ran := run(*HEADRACE, "check", "-A", "new.py", "--json")).stdout)
        assert ran.returncode == bool(found["runs"])
        return {group["why"]: len(group["runs"]) for group in found["runs"]}, found["unjudged"]

    (tmp_path / "tasks.py").write_text(source := TASKS.format(name=app_name, url=redis_url))
    sent = run(sys.executable, "-c", SEND)
    flow = sent.stdout.strip()
    assert flow, sent.stderr
    renamed = ("def greet", "def hail"), ({"there is no actor `greet`": 2}, ELSEWHERE)
    assert sum(check(("(name)", "(name, lang)"))[0].values()) == 2  # No scheduler has seen them yet.
    with (
        Process([*HEADRACE, "scheduler", "-A", "tasks.py"], tmp_path, tmp_path / "scheduler.log"),
        hr.connect(redis_url, app=app_name) as client,
    ):
        eventually(lambda: client.get(flow).status().state == "waiting" and live_members(client.connection.store), 60)
        assert check(("(name)", "(name, lang='de')")) == ({}, ELSEWHERE)
        assert check(renamed[0]) == renamed[1]
        waiting = [("(host)", "(host, port)"), ("last(result)", "last()"), ("called(order)", "called(order, n)")]
        assert check(*waiting)[0] == {
            "the actor `called` can't take its arguments: missing a required argument: 'n'": 1,
            "the actor `last` can't take its arguments: too many positional arguments": 1,
            "the actor `ping` can't take its arguments: missing a required argument: 'port'": 1,
        }
        supplying = "class Supply(dramatiq.Middleware): pass\nbroker.add_middleware(Supply())\n@app.flow"
        harmed, unjudged = check(waiting[0], ("@app.flow", supplying))
        assert (harmed, sum(unjudged.values())) == ({}, 2)
    with hr.connect(redis_url, app=app_name) as client:
        eventually(lambda: not live_members(client.connection.store), 60)
    assert check(renamed[0]) == renamed[1]
