"""What `doctor` and `status` say of work that is for newer code than any live process has."""

import json
from datetime import UTC, datetime

import pytest

import headrace as hr
from headrace_core import deploys
from tests.support.audit import audit
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("kind", "counted", "taker"), [("action", "3 calls of job", "worker"), ("flow", "3 runs of job", "scheduler")]
)
def test_a_new_parameter_is_warned_of_and_named(headrace, redis_url, app_name, kind, counted, taker):
    old, new = hr.App(app_name), hr.App(app_name)
    getattr(old, kind)(lambda: "plain", name="job")
    getattr(new, kind)(lambda style="plain": style, name="job")
    target = ("--app-name", app_name, "--url", redis_url)

    def warnings():
        findings = json.loads(headrace("doctor", "--json", *target).out)["findings"]
        return [each["detail"] for each in findings if (each["level"], each["check"]) == ("warning", "deploy")]

    with old.serve(redis_url, allow_volatile=True), new.connect(redis_url) as client:
        runs = [client.start("job", style="bold") for _ in range(3)]
        eventually(lambda: any(f"At least {counted} were" in each for each in warnings()))
        (wait,) = eventually(lambda: runs[0].status().waiting)
        assert (wait.fails_at - datetime.now(UTC)).total_seconds() == pytest.approx(deploys.PATIENCE_SECONDS, abs=30)
        said = eventually(lambda: headrace("status", runs[0].id, *target).out.partition("Waiting for")[2])
        assert "no parameter 'style'" in said
        assert f"Unless a {taker} takes it, it fails at about " in said
        assert ("It is offered again " in said, ", until " in said) == (kind == "action", False)
        if kind == "action":
            eventually(lambda: [each["handed_back"] for each in headrace("queues", "--json", *target).json] == [3])
        for run in runs:
            run.cancel()
        eventually(lambda: not warnings())
        audit(client.connection.store)


def test_no_pause_outlasts_the_time_that_doctor_looks_ahead():
    assert max(map(deploys.pause_after, range(deploys.MOST_DECLINES + 1))) <= deploys.LONGEST_PAUSE_SECONDS


def test_a_schedule_and_a_run_whose_flow_was_renamed_are_problems(headrace, served, shop, redis_url):
    def rows():
        findings = json.loads(headrace("doctor", "--json").out)["findings"]
        return [(each["level"], each["check"]) for each in findings if each["check"] in ("flows", "schedules")]

    old = hr.App(served.connection.app.name)
    with old.connect(redis_url) as client:
        client.schedules.set("ada", old.action(lambda: None, name="digest"), every=3600)
        assert rows() == [("ok", "flows"), ("problem", "schedules")]
        run = client.schedules.trigger("ada")
        client.schedules.pause("ada")
        eventually(lambda: rows() == [("problem", "flows")])
        run.cancel()
        eventually(lambda: rows() == [("ok", "flows")])
