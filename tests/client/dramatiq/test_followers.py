"""What is sent after a message that was cancelled, or that kills its workers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import dramatiq
import pytest
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import StubBackend as Barriers
from dramatiq.results import ResultFailure, ResultMissing, Results, ResultTimeout
from dramatiq.results.backends import StubBackend

import headrace as hr
from headrace.testing import Engine
from headrace_broker.opening import open_store
from headrace_core.messages import Lost
from headrace_scheduler.sharded import scheduler_for
from headrace_worker.tasks.outbox import addressed
from tests.client.dramatiq.serving import WAIT, in_thread, run_of
from tests.support.waiting import eventually


def test_nothing_follows_a_cancelled_message(broker, serve):
    broker.add_middleware(GroupCallbacks(Barriers()))
    started, release, followed = threading.Semaphore(0), threading.Event(), []
    after = dramatiq.actor(lambda *args: followed.append(args), actor_name="after")

    @dramatiq.actor(on_success="after", on_failure="after", on_retry_exhausted="after", max_retries=0)
    def slow(fails):
        started.release()
        release.wait(20)
        if fails:
            raise KeyError

    client, group = serve(threads=3), dramatiq.group([slow.message(False)])
    group.add_completion_callback(after.message())
    group.run(), (slow.message(False) | after.message()).run(), slow.send(True)
    assert all(started.acquire(timeout=20) for _ in range(3))
    runs = [client.get(run.id) for run in client.runs(flow="slow")]
    assert [run.cancel() for run in runs] == ["accepted"] * 3
    release.set()
    eventually(lambda: all(run.status().state == "cancelled" for run in runs))
    assert (client.runs(flow="after"), followed) == ([], [])


def test_a_wait_for_a_message_that_is_cancelled_before_it_starts_fails(broker, serve, monkeypatch):
    monkeypatch.setattr("headrace.dramatiq.results._BLOCK_MILLISECONDS", 200)
    broker.add_middleware(Results(backend=StubBackend()))
    late = dramatiq.actor(lambda: 1, actor_name="late", store_results=True)
    client, message = serve(), late.send_with_options(delay=600_000)
    run = run_of(client, message)
    with pytest.raises(ResultTimeout):
        message.get_result(block=True, timeout=1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(message.get_result, block=True, timeout=2 * WAIT)
        assert run.cancel() == "accepted"
        with pytest.raises(ResultFailure, match="late was cancelled"):
            waiting.result(20)
    with pytest.raises(ResultMissing):
        message.get_result()


def test_in_an_engine_a_wait_for_a_cancelled_message_fails_too(app, broker):
    broker.add_middleware(Results(backend=StubBackend()))
    late = dramatiq.actor(lambda: 1, actor_name="late", store_results=True)
    with Engine(app) as engine:
        run_of(engine, message := late.send_with_options(delay=600_000)).cancel()
        with pytest.raises(ResultFailure, match="late was cancelled"):
            message.get_result(block=True)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_only_the_clean_up_of_a_cancelled_flow_sends_callbacks(app, broker, serve, is_async, fails):
    started, release, ended, followed = threading.Event(), threading.Event(), threading.Event(), []
    dramatiq.actor(lambda message, _: followed.append(message["actor_name"]), actor_name="after")
    tidy = dramatiq.actor(lambda: None, actor_name="tidy", on_success="after")

    class NoteEnd(dramatiq.Middleware):
        def after_ack(self, broker, message):
            if message.actor_name == "slow":
                ended.set()

        after_nack = after_ack

    @dramatiq.actor(on_success="after", on_failure="after", max_retries=0)
    def slow():
        started.set()
        release.wait(20)
        if fails:
            raise KeyError

    @app.flow
    def planned() -> None:
        return slow()

    @app.flow
    async def cleaning() -> None:
        try:
            await slow()
        finally:
            await tidy()

    broker.add_middleware(NoteEnd())
    run = serve().start(cleaning if is_async else planned)
    assert started.wait(20)
    assert run.cancel() == "accepted"
    release.set()
    assert ended.wait(20)
    eventually(lambda: run.status().state == "cancelled")
    broker.join("default", timeout=WAIT)
    assert followed == (["tidy"] if is_async else [])


def test_a_cancel_that_no_scheduler_has_read_stops_a_calls_callback(app, broker, redis_url, monkeypatch):
    monkeypatch.setattr("headrace_worker.actors.followers._VERDICT_SECONDS", 0.05)
    dramatiq.actor(lambda *_: None, actor_name="after")
    step = dramatiq.actor(lambda: None, actor_name="step", on_success="after")

    @app.flow
    def calling() -> None:
        return step()

    with app.connect(redis_url) as client, closing(broker.consume("default")) as consumer:
        with closing(open_store(redis_url, app.name)) as store, in_thread(scheduler_for(app, store)):
            run, message = client.start(calling), next(filter(None, consumer))
        monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.1)
        assert run.cancel() == "queued"
        broker.emit_after("process_message", message, result=None)
        consumer.ack(message)
        assert (message.is_cancelled, broker.do_qsize("default")) == (True, 0)


def test_middleware_hears_of_a_message_that_kills_its_workers(app, broker, redis_url, serve):
    broker.add_middleware(Results(backend=StubBackend()))
    heard = []
    dramatiq.actor(lambda message, details: heard.append(sorted(details)), actor_name="hear")
    options = {"on_failure": "hear", "on_retry_exhausted": "hear", "retry_when": lambda *_: True}
    killer = dramatiq.actor(lambda: "ran", actor_name="killer", queue_name="own", store_results=True, **options)
    message = killer.send()
    with closing(open_store(redis_url, app.name)) as store, in_thread(scheduler_for(app, store)):
        for _ in range(3):
            consumer = broker.consume("own")
            task = next(filter(None, consumer)).attempt.task
            store.report_lost(consumer._claims.member, [addressed(Lost(task.run, task.id, alone=True))])
            consumer._resources.close()
            consumer._claims.attempts.clear()  # as they would go with its process
    run = run_of(serve(), message)
    with pytest.raises(ResultFailure, match="died 3 times"):
        message.get_result(block=True, timeout=WAIT)
    with pytest.raises(hr.HeadraceError, match="died 3 times"):
        run.result(20)
    eventually(lambda: sorted(heard) == [["max_retries", "retries"], ["message", "type"]])
    assert (run.status().failure.code, run.nodes()[0].attempts) == ("worker_lost", 3)
    run.retry()
    assert run.result(20) == "ran"
