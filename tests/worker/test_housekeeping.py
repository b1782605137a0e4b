import asyncio
import time

import pytest

from headrace_core.context import context
from headrace_core.messages import Started
from headrace_worker.supervision.status import ProcessStatus
from tests.support.waiting import eventually


def test_progress_is_reported_and_an_abort_is_seen(app, serve, scheduler):
    @app.action
    def crawl() -> str:
        context().progress(1, 4)
        eventually(lambda: context().cancelled)
        return "stopped"

    serve()
    task = scheduler.send("crawl")
    eventually(lambda: scheduler.listen() or any(event.progress == (1, 4) for event in scheduler.heard(task, Started)))
    scheduler.abort(task)
    assert scheduler.result(task) == "stopped"


@pytest.mark.parametrize(
    ("action", "timeout", "code"),
    [("spin", 0.01, "attempt_timed_out"), ("hang", 0.01, "attempt_timed_out"), ("hang", None, "cancelled")],
)
def test_an_aborted_attempt_is_interrupted(app, serve, scheduler, action, timeout, code):
    @app.action
    def spin() -> None:
        for _ in range(60_000):
            time.sleep(0.001)

    @app.action
    async def hang() -> None:
        await asyncio.sleep(60)

    serve()
    task = scheduler.send(action, timeout=timeout)
    scheduler.hear(task, Started)
    scheduler.abort(task)
    failure = scheduler.hear(task).failure
    assert failure.code == code
    assert f"in {action}" in failure.traceback


def test_the_slot_of_a_stuck_thread_comes_back(gate, serve, scheduler):
    serve(threads=1)
    stuck = scheduler.send("step", {"slow": True}, timeout=0.01)
    scheduler.hear(stuck, Started)
    scheduler.abort(stuck)
    assert scheduler.result(scheduler.send("step", {"n": 5})) == 5
    assert scheduler.hear(stuck).failure.code == "attempt_timed_out"


def test_a_wait_for_the_store_moves_the_supervisors_deadline_and_a_time_limit(app, serve, scheduler):
    status, limit = ProcessStatus(), 0.5

    @app.action
    def patient() -> bool:
        attempt = context()
        with attempt.waiting_for_store(attempt.began):
            attempt.time_limit = limit
            eventually(lambda: status.threads[0].earliest > attempt.deadline + 2 * limit)
        return not attempt.interrupted

    serve().attach(status)
    assert scheduler.result(scheduler.send("patient", timeout=30)) is True
