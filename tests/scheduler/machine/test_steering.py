import asyncio
import os
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace_core import names
from headrace_core.messages import Approve, Cancel, Pause
from headrace_core.records import HEADER
from tests.support.stage import refusal, states
from tests.support.waiting import eventually


@pytest.fixture
def parked(app):
    return app.flow(lambda: hr.catch(lambda: hr.wait_for("go"), lambda _: "caught"), name="parked")


def test_cancel_passes_every_catch_and_says_what_it_found(everywhere, parked):
    run, finished = everywhere.start(parked), everywhere.start(parked)
    finished.signal("go")
    assert [run.cancel(), run.cancel(), finished.cancel()] == ["accepted", "duplicate", "closed"]
    assert everywhere.cancelled(run)
    assert (run.signal("go"), run.pause(), refusal(run.retry)) == ("closed", "closed", "not_retryable")
    assert refusal(everywhere.client.get, "nonesuch") == "run_not_found"


def test_cancel_lets_an_irreversible_attempt_finish_and_starts_no_other(app, stage):
    second = stage.step("second", tier="irreversible")

    @app.action(tier="irreversible")
    def first():
        return stage.own_run().cancel()

    run = stage.start(app.flow(lambda: second(first()), name="both"))
    assert stage.cancelled(run)
    assert (states(run), stage.log) == ({"first": "succeeded", "second": "cancelled"}, [])


def test_cancel_takes_queued_tasks_back(app, virtual):
    queued = virtual.step("queued")

    @app.action(priority=1)
    def first():
        virtual.own_run().cancel()

    assert virtual.cancelled(virtual.start(app.flow(lambda: [queued(), first()], name="both")))
    assert virtual.log == []


def test_cancel_reaches_a_running_coroutine(app, threaded):
    @app.action
    async def endless():
        threaded.log.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            threaded.log.append("ended")

    run = threaded.start(endless)
    eventually(lambda: threaded.log)
    run.cancel()
    assert threaded.cancelled(run)
    eventually(lambda: threaded.log == ["began", "ended"])


def test_a_cancel_that_the_store_did_not_take_is_never_a_success(virtual, parked, monkeypatch):
    def down(batch, confirm):
        raise hr.HeadraceError("store_unavailable", "It is down.")

    run = virtual.start(parked)
    with monkeypatch.context() as patch:
        patch.setattr(virtual.client.connection.store, "write", down)
        patch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0)
        assert refusal(run.cancel) == "cancel_request_failed"
    run.cancel()


def test_with_no_scheduler_up_a_request_is_queued_for_the_next(app, parked, redis_url):
    with app.connect(redis_url) as client:
        run = client.start(parked)
        assert (run.signal("go"), [wait.reason for wait in run.status().waiting]) == ("queued", ["flow"])
        with app.serve(redis_url, allow_volatile=True):
            assert run.result(20) is None


def test_a_paused_run_takes_signals_and_starts_nothing_even_in_its_children(app, stage):
    work = stage.step("work")
    inner = app.flow(lambda: work(hr.wait_for("go")), name="inner")
    run = stage.start(app.flow(lambda: inner.child(), name="outer"))
    child = stage.client.get(stage.waits(run, "child")[0].name)
    stage.waits(child, "signal")
    run.pause()
    stage.waits(child, "paused")
    assert (child.signal("go"), states(child)) == ("accepted", {"go": "succeeded", "work": "pending"})
    run.resume()
    assert run.result(20) == "work"


def test_a_retry_goes_on_from_what_failed(app, everywhere):
    first, second, third = everywhere.step("first"), everywhere.step("second", fails=2), everywhere.step("third")
    run = everywhere.start(app.flow(lambda: third(second(first())), name="chain"))
    for _ in range(2):
        assert everywhere.failure(run).node == "root.second"
        assert run.retry() == "accepted"
    assert (run.result(20), everywhere.log) == ("third", ["first", "second", "second", "second", "third"])
    assert refusal(run.retry) == "not_retryable"


def test_a_deadline_passes_every_catch_and_a_retry_lifts_it(app, stage, parked):
    hurried = app.flow(lambda: parked(), name="hurried", deadline=0.02)
    for run in (stage.start(parked, deadline=0.02), stage.start(hurried)):
        assert stage.failure(run).code == "deadline_exceeded"
        run.retry()
        run.signal("go")
        assert run.result(20) is None


def test_a_delayed_run_starts_on_time_and_its_deadline_counts_from_then(virtual):
    run = virtual.start(virtual.step("work"), delay=100, deadline=1)
    virtual.client.advance(99)
    assert (virtual.log, virtual.waits(run, "timer")[0].name) == ([], "delay")
    virtual.client.advance(1)
    assert run.result(0) == "work"


def test_a_run_that_needs_approval_waits_for_its_exact_digest(app, stage):
    work = stage.step("work")
    flow = app.flow(lambda: work(), name="reviewed")
    run = stage.start(flow, approval=True)
    (wait,) = stage.waits(run, "approval")
    assert (wait.name, refusal(run.approve, "0" * 64), stage.log) == (flow.plan().digest, "digest_mismatch", [])
    assert [run.approve(wait.name), run.approve(wait.name)] == ["accepted", "duplicate"]
    assert run.result(20) == "work"


def test_a_waiting_run_leaves_the_schedulers_memory(virtual, parked):
    run = virtual.start(parked)
    connection = virtual.client.connection
    assert connection._scheduler.stepper.memory.runs == {}
    assert connection.store.read([names.run_record(run.id)], HEADER) != [None]
    run.cancel()


def test_a_retry_does_not_approve_a_plan_whose_deadline_passed_first(virtual):
    run = virtual.start(virtual.step("launch", tier="irreversible"), approval=True, deadline=5)
    assert virtual.failure(run).code == "deadline_exceeded"
    run.retry()
    (wait,) = virtual.waits(run, "approval")
    assert virtual.log == []
    run.approve(wait.name)
    assert run.result(20) == "launch"


def test_a_request_that_its_client_sends_again_gets_its_first_verdict(stage, parked, monkeypatch):
    run = stage.start(parked, approval=True)
    stage.waits(run, "approval")
    digest, connection = run.plan().digest, stage.client.connection

    def verdict(kind, id, *fields):
        with monkeypatch.context() as patch:
            patch.setattr("headrace.store.connection.os", SimpleNamespace(urandom=lambda _: id, getpid=os.getpid))
            return connection.request(lambda channel, id: kind(run.id, channel, id, *fields))

    requests = [(Approve, b"1", digest), (Pause, b"2", False), (Cancel, b"3")]
    assert [verdict(*request) for request in requests for _ in range(2)] == ["accepted"] * 6
    assert [verdict(*request) for request in requests] == ["accepted"] * 3
    assert (run.resume(), run.cancel()) == ("closed", "duplicate")
    assert [event.kind for event in run.events() if event.kind != "start"] == ["approval", "resume", "cancel"]
