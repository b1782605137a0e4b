import dramatiq
import pytest
from dramatiq.middleware import CurrentMessage, Pipelines, Retries, SkipMessage

from headrace_core.errors import HeadraceError
from headrace_worker.service import Worker
from tests.support.waiting import eventually


class Recorder(dramatiq.Middleware):
    def __init__(self):
        self.seen = []

    def before_process_message(self, broker, message):
        if message.options["run_id"] == "skipped":
            raise SkipMessage
        if message.options["run_id"] == "failed":
            message.fail()

    def after_process_message(self, broker, message, *, result=None, exception=None):
        self.seen.append((message.actor_name, result, type(exception)))


@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_hooks_see_each_attempt_and_every_ending_is_reported(app, serve, scheduler, name):
    @app.action
    def plain(n: int) -> str:
        return CurrentMessage.get_current_message().actor_name * (1 // n)

    @app.action
    async def awaiting(n: int) -> str:
        return plain(n)

    recorder = Recorder()
    app.middleware = (recorder, CurrentMessage())
    serve()
    assert scheduler.result(scheduler.send(name, {"n": 1})) == name
    assert scheduler.hear(scheduler.send(name, {"n": 0})).failure.type == "ZeroDivisionError"
    eventually(lambda: recorder.seen == [(name, name, type(None)), (name, None, ZeroDivisionError)])
    for run in ("skipped", "failed"):
        assert scheduler.hear(scheduler.send(name, {"n": 1}, run=run)).failure.code == "attempt_skipped"


@pytest.mark.parametrize("middleware", [Retries(), Pipelines(), CurrentMessage])
def test_middleware_that_cannot_work_is_refused(app, store, middleware):
    app.middleware = (middleware,)
    with pytest.raises(HeadraceError, match="invalid_declaration"):
        Worker(app, store).run()
