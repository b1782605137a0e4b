"""What is sent after a message that was cancelled, or that kills its workers."""

import threading
from contextlib import closing

import dramatiq
import pytest
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import StubBackend as Barriers
from dramatiq.results import ResultFailure, ResultMissing, Results
from dramatiq.results.backends import StubBackend

import headrace as hr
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


def test_a_message_that_is_cancelled_before_it_starts_stores_no_result(broker, serve):
    broker.add_middleware(Results(backend=StubBackend()))
    late = dramatiq.actor(lambda: 1, actor_name="late", store_results=True)
    client, message = serve(), late.send_with_options(delay=600_000)
    run = run_of(client, message)
    assert run.cancel() == "accepted"
    eventually(lambda: run.status().state == "cancelled")
    with pytest.raises(ResultMissing):
        message.get_result()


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
    run = run_of(serve(), message)
    with pytest.raises(ResultFailure, match="died 3 times"):
        message.get_result(block=True, timeout=WAIT)
    with pytest.raises(hr.HeadraceError, match="died 3 times"):
        run.result(20)
    eventually(lambda: sorted(heard) == [["max_retries", "retries"], ["message", "type"]])
    assert (run.status().failure.code, run.nodes()[0].attempts) == ("worker_lost", 3)
    run.retry()
    assert run.result(20) == "ran"
