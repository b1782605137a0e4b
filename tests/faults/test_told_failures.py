"""What Sentry, hooks and logs hear from real services, and what becomes of schedules when their scheduler is killed."""

import json

import pytest

import headrace as hr
from tests.support.fleet import Fleet, own_app
from tests.support.waiting import eventually

SOURCE = """
import json, logging, os, time
from pathlib import Path

import sentry_sdk
from sentry_sdk.transport import Transport

import headrace as hr

app = hr.App("told")


def write(name, data):
    with Path(__file__).with_name(name).open("a") as file:
        file.write(json.dumps(data, default=str) + "\\n")


class ToFile(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            write("sentry", event)


sentry_sdk.init("http://key@127.0.0.1/1", transport=ToFile, spotlight=False, auto_enabling_integrations=False)


@app.action(retry=hr.Retry(attempts=2, delay=lambda _: 0))
def log_in(password: str) -> None:
    logging.getLogger("shop.auth").warning("trying")
    raise PermissionError(f"{password} is wrong")


@app.action(timeout=0.1)
def dawdle() -> None:
    time.sleep(0.5)


@app.action(tier="irreversible")
def crash() -> None:
    os._exit(1)


@app.on_failure
def hear(failure, arguments, final):
    write("hook", [failure.code, arguments, final])
"""
TICKING = """
import headrace as hr

app = hr.App("ticking")
nap = app.flow(lambda: hr.sleep(0.01), name="nap")
"""


def test_sentry_and_the_hook_hear_of_each_failure_once(tmp_path, app_name, redis_url):
    def lines(name):
        return [*map(json.loads, (tmp_path / name).read_text().splitlines())] if (tmp_path / name).exists() else []

    file = own_app(SOURCE, tmp_path, app_name)
    with Fleet(file, redis_url, tmp_path, app_name) as fleet, hr.connect(redis_url, app=app_name) as client:
        scheduler, worker = fleet.scheduler(wait=False), fleet.worker(wait=False)
        fleet.ready()
        run = client.start("log_in", password="hunter22")
        client.start("dawdle")
        eventually(lambda: len(lines("hook")) == 3)
        client.start("crash")
        eventually(lambda: len(lines("hook")) == 4 and len(lines("sentry")) == 3, 20)
        assert "hunter22" not in scheduler.log + worker.log + (tmp_path / "sentry").read_text()
    raised = {event["exception"]["values"][-1]["type"]: event["exception"]["values"][-1] for event in lines("sentry")}
    assert raised.keys() == {"PermissionError", "TimeoutError", "HeadraceError"}
    assert raised["PermissionError"]["value"] == "*** is wrong"
    assert raised["PermissionError"]["stacktrace"]["frames"][-1]["function"] == "log_in"
    assert sorted(lines("hook"), key=str) == [
        ["action_failed", {"password": "hunter22"}, False],
        ["action_failed", {"password": "hunter22"}, True],
        ["attempt_timed_out", {}, True],
        ["outcome_unknown", {}, True],
    ]
    logged = [json.loads(line) for line in (scheduler.log + worker.log).splitlines() if line.startswith("{")]
    about_run = [(each["logger"], each["level"]) for each in logged if "logger" in each and each.get("run") == run.id]
    assert about_run == [("headrace.failures", "error"), ("shop.auth", "warning"), ("shop.auth", "warning")]


@pytest.mark.chaos
@pytest.mark.timeout(90)
def test_a_schedule_goes_on_after_its_scheduler_is_killed(tmp_path, app_name, store_url):
    with (
        Fleet(own_app(TICKING, tmp_path, app_name), store_url, tmp_path) as fleet,
        fleet.app.connect(store_url) as client,
    ):
        scheduler = fleet.scheduler()
        client.schedules.set("often", "nap", every=1)
        eventually(client.runs)
        scheduler.kill()
        fleet.scheduler()
        gap = eventually(lambda: [gap for gap in client.schedules.get("often").gaps if gap.reason == "missed"], 30)[-1]
        assert client.results(client.schedules.backfill("often", gap.first, gap.last), 20) == [None] * gap.count
