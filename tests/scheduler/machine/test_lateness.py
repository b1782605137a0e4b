"""What is sent while no scheduler reads is ordered against the run's timers by when it was sent."""

import asyncio
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import headrace as hr
from headrace_scheduler import stepper
from tests.support.absence import no_scheduler

WAITS = {
    "answer": lambda **options: hr.ask("ok", "Pay?", bool, **options),
    "signal": lambda **options: hr.wait_for("ok", bool, **options),
    "message": lambda **options: hr.receive("ok", bool, **options),
}


@contextmanager
def unread(virtual, after: float, crash_after=None):
    """Let time pass with no scheduler at work. Requests are only stored."""
    connection = virtual.client.connection
    with no_scheduler(virtual.client, crash_after):
        connection.time += after
        yield
        connection.time += 60


@pytest.fixture
def bounded(app):
    @app.flow
    async def bounded(what: str, how: str):
        wait = WAITS[what]
        try:
            if how == "timeout":
                async with asyncio.timeout(3):
                    return await wait()
            if how == "wait_for":
                return await asyncio.wait_for(wait(), 3)
            if how == "option":
                return await wait(timeout=3)
            return (await hr.first(came=lambda: wait(), expired=lambda: hr.sleep(3)))[0] == "came"
        except (TimeoutError, hr.NodeFailed):
            return False

    return bounded


@pytest.mark.parametrize(("after", "moves"), [(2, 512), (4, 512), (2, 1), (4, 1)])
@pytest.mark.parametrize("how", ["timeout", "wait_for", "option", "race"])
@pytest.mark.parametrize("what", WAITS)
def test_only_what_was_sent_in_time_beats_a_timer(virtual, bounded, monkeypatch, what, how, after, moves):
    run = virtual.start(bounded, what, how)
    (token,) = [wait.token for wait in run.status().waiting if wait.reason != "timer"]
    if not virtual._forgetful:  # A run that is loaded for each step needs more moves to get anywhere.
        monkeypatch.setattr(stepper, "MOVES_PER_RUN", moves)
    with unread(virtual, after):
        if what == "answer":
            virtual.client.complete(token, True)
        else:
            (run.send if what == "message" else run.signal)("ok", True)
    assert run.result(0) is (after < 3)


@pytest.mark.parametrize("virtual", ["engine"], indirect=True)
@pytest.mark.parametrize(("after", "winner"), [(2, "came"), (4, "expired")])
@pytest.mark.parametrize("what", ["signal", "message"])
def test_a_crash_between_the_two_changes_nothing(app, virtual, monkeypatch, what, after, winner):
    def arm(name, wait):
        """The rightful winner has further to go."""
        value = wait()
        for _ in range(12 if name == winner else 0):
            value = hr.apply(str, value)
        return value

    @app.flow
    def race():
        return hr.first(came=lambda: arm("came", WAITS[what]), expired=lambda: arm("expired", lambda: hr.sleep(3)))

    monkeypatch.setattr(stepper, "MOVES_PER_RUN", 2)
    for steps in range(12):
        run = virtual.start(race)
        with unread(virtual, after, crash_after=steps):
            (run.send if what == "message" else run.signal)("ok", True)
        assert (steps, run.result(0)[0]) == (steps, winner)


@pytest.mark.parametrize(("after", "winner"), [(2, "came"), (4, "expired")])
def test_a_timer_that_is_set_after_it_was_due_still_goes_first(app, virtual, after, winner):
    @app.flow
    async def gated(until: datetime):
        await hr.wait_for("go")
        return (await hr.first(came=lambda: hr.receive("ok"), expired=lambda: hr.sleep(until=until)))[0]

    run = virtual.start(gated, datetime.fromtimestamp(virtual.now() + 3, UTC))
    with unread(virtual, 1):
        run.signal("go")
        virtual.client.connection.time += after - 1
        run.send("ok", True)
    assert run.result(0) == winner


def test_an_endless_loop_that_has_had_a_message_still_meets_its_deadline(app, threaded):
    @app.flow
    def spinning():
        time.sleep(0.001)
        return spinning.to()

    run = threaded.start(spinning, deadline=0.3)
    run.send("unread", 1)
    assert threaded.failure(run).code == "deadline_exceeded"


def test_a_late_approval_runs_nothing(app, virtual):
    @app.action(tier="irreversible")
    def pay() -> bool:
        return True

    @app.flow
    async def paying():
        try:
            return await asyncio.wait_for(pay(), 3)
        except TimeoutError:
            return False

    run = virtual.client.with_options(approval=True).start(paying)
    digest = run.status().digest
    with unread(virtual, 4):
        run.approve(digest)
    assert run.result(0) is False
