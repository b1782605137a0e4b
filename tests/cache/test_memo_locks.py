import threading

import pytest

import headrace as hr
from tests.support.waiting import eventually


@pytest.fixture
def gated(app):
    """An action whose attempts note their runs, and wait for `opened`. The first of them fails if asked."""
    attempts, opened = [], threading.Event()

    @app.action(cache=hr.Cache(ignore=["attempts", "opened"]))
    def slow(fail_first):
        attempts.append(hr.context().run_id)
        opened.wait(20)
        if fail_first and attempts[0] == hr.context().run_id:
            raise OSError("unlucky")
        return hr.context().run_id

    yield slow, attempts, opened
    opened.set()


def at_lock(run):
    return [wait.reason for wait in run.status().waiting] == ["lock"]


def test_a_thousand_runs_that_need_one_key_execute_it_once(app, serve, gated):
    slow, attempts, opened = gated
    with serve(app) as client:
        runs = client.start_many(slow, [{"fail_first": False}] * 1000)
        eventually(lambda: attempts and (at_lock(runs[-1]) or at_lock(runs[-2])))
        opened.set()
        assert client.results(runs, 30) == attempts * 1000


@pytest.mark.parametrize("fate", ["fails", "is cancelled"])
def test_a_waiter_takes_over_from_a_leader_that(app, serve, gated, fate):
    slow, attempts, opened = gated
    with serve(app) as client:
        leader = client.start(slow, fate == "fails")
        eventually(lambda: attempts)
        waiters = [client.start(slow, fate == "fails") for _ in range(5)]
        eventually(lambda: all(map(at_lock, waiters)))
        if fate == "is cancelled":
            leader.cancel()
            eventually(lambda: len(attempts) == 2)
        opened.set()
        assert client.results(waiters, 30) == attempts[1:] * 5
        with pytest.raises((hr.RunFailed, hr.RunCancelled)):
            leader.result(30)
