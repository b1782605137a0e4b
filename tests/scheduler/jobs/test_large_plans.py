"""Large plans are made beside the scheduler's loop."""

import threading

import pytest

import headrace as hr
from tests.support.waiting import eventually

WIDTH = 3000


@pytest.fixture
def app(app_name):
    app = hr.App(app_name)
    app.reached, app.go_on = threading.Event(), threading.Event()

    @app.action
    def inc(x: int) -> int:
        return x + 1

    @app.flow
    def wide(ending: str) -> int:
        parts = [inc(i) for i in range(WIDTH)]
        app.reached.set()
        app.go_on.wait(20)
        if ending == "raise":
            raise ValueError("late in the body")
        return hr.apply(lambda parts, extra: sum(parts) + extra, parts, hr.wait_for("extra", int) if ending else 0)

    yield app
    app.go_on.set()


def test_other_runs_go_on_meanwhile(app, redis_url):
    with app.serve(redis_url) as client:
        run = client.start("wide", "")
        assert app.reached.wait(20)
        assert client.start("inc", 1).result(5) == 2
        assert run.status().state == "running"
        app.go_on.set()
        assert run.result(20) == sum(range(WIDTH + 1))


def test_the_plan_is_made_again_by_the_next_scheduler(app, redis_url):
    with app.serve(redis_url) as client:
        id = client.start("wide", "").id
        assert app.reached.wait(20)
    app.go_on.set()
    with app.serve(redis_url) as client:
        assert client.get(id).result(20) == sum(range(WIDTH + 1))


def test_a_cancel_does_not_wait_for_the_plan(app, redis_url):
    with app.serve(redis_url) as client:
        run = client.start("wide", "")
        assert app.reached.wait(20)
        assert run.cancel() == "accepted"
        assert run.status().state == "cancelled"


def test_a_signal_is_checked_against_the_plan(app, redis_url):
    app.go_on.set()
    with app.serve(redis_url) as client:
        run = client.start("wide", "wait")
        with pytest.raises(hr.HeadraceError, match="invalid_signal"):
            run.signal("extra", "one")
        run.signal("extra", 1)
        assert run.result(20) == sum(range(WIDTH + 1)) + 1


def test_its_failure_and_its_approval_work_as_for_a_small_plan(app, redis_url):
    app.go_on.set()
    with app.serve(redis_url) as client:
        with pytest.raises(hr.RunFailed, match="late in the body"):
            client.execute("wide", "raise")
        run = client.with_options(approval=True).start("wide", "")
        assert eventually(lambda: run.status().digest) == app.flows["wide"].plan("").digest
