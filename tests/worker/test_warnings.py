import pytest
import structlog
from structlog.testing import capture_logs

from headrace_broker import fleet
from headrace_core.flow.declarations.policies import NoEffect, RetryAfter
from headrace_worker import scheduler_watch
from tests.support.waiting import eventually


@pytest.fixture
def logged():
    with capture_logs() as logs:
        yield logs
    structlog.reset_defaults()  # or it would count as configured in later tests


def test_each_long_absence_of_schedulers_gets_one_warning(store, logged):
    def warnings_after(*times):
        for now in times:
            watch.look(now)
        return len(logged)

    member = fleet.new_member("scheduler")
    watch = scheduler_watch.SchedulerWatch(store, structlog.get_logger(), 0)
    assert [warnings_after(0, 5), warnings_after(10), warnings_after(15, 60)] == [0, 1, 1]
    with fleet.Lease(store, member, fleet.advertise("scheduler")):
        assert warnings_after(65, 100) == 1
    assert [warnings_after(105, 110), warnings_after(115)] == [1, 2]


def test_a_worker_warns_that_no_scheduler_is_running(gate, serve, monkeypatch, logged):
    monkeypatch.setattr(scheduler_watch, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(scheduler_watch, "_ABSENT_SECONDS", 0)
    serve()
    eventually(lambda: "no scheduler is running" in str(logged))


@pytest.mark.parametrize(("error", "is_traced"), [(RetryAfter(1), False), (NoEffect(), False), (KeyError(), True)])
def test_a_request_for_another_attempt_is_logged_without_a_traceback(app, serve, scheduler, logged, error, is_traced):
    @app.action
    def refuse() -> None:
        raise error

    serve()
    assert "in refuse" in scheduler.hear(scheduler.send("refuse")).failure.traceback
    eventually(lambda: "attempt failed" in str(logged))
    assert ("in refuse" in str(logged)) == is_traced
