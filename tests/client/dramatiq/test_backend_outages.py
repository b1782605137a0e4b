"""What middleware writes as an actor ends, while the Redis that it writes to is away."""

import threading
from contextlib import closing

import dramatiq
import pytest
import redis
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits.backends import RedisBackend as Barriers
from dramatiq.results import ResultFailure, Results
from dramatiq.results.backends import RedisBackend

from headrace_broker.opening import open_store
from headrace_scheduler.sharded import scheduler_for
from tests.client.dramatiq.serving import WAIT, in_thread, run_of
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually


@pytest.fixture
def redis_url(own_redis):
    return own_redis.url


@pytest.fixture(params=["the store", "another"])
def backend(request, own_redis, tmp_path, monkeypatch):
    if request.param == "the store":  # No bound applies while the store is away too.
        monkeypatch.setattr("headrace_worker.actors.backends.PATIENCE_SECONDS", 1)
        yield own_redis
    else:
        with RedisServer(tmp_path / "backend") as server:
            yield server


def test_results_and_a_groups_callback_outlast_their_backend_and_no_actor_runs_again(broker, serve, backend, caplog):
    results = RedisBackend(url=backend.url)
    broker.add_middleware(GroupCallbacks(Barriers(url=backend.url)))
    broker.add_middleware(Results(backend=results))
    calls, away = [], threading.Event()

    @dramatiq.actor(store_results=True, max_retries=0)
    def member(n):
        calls.append(n)
        assert away.wait(20)
        return 12 // n

    @dramatiq.actor
    def finished():
        calls.append("finished")

    client = serve(threads=4)
    group = dramatiq.group([member.message(1), member.message(2)])
    group.add_completion_callback(finished.message())
    group.run()
    failing = member.send(0)
    eventually(lambda: len(calls) == 3)
    backend.stop()
    away.set()
    eventually(lambda: "waiting for a middleware's backend" in caplog.text)
    backend.start()

    broker.join("default", timeout=WAIT)
    assert list(group.get_results()) == [12, 6]
    with pytest.raises(ResultFailure, match="ZeroDivisionError"):
        failing.get_result()
    assert sorted(map(str, calls)) == ["0", "1", "2", "finished"]
    assert run_of(client, failing).nodes()[0].attempts == 1


def test_a_member_whose_write_got_no_answer_is_counted_once(broker, serve, own_redis, monkeypatch):
    broker.add_middleware(GroupCallbacks(barriers := Barriers(url=own_redis.url)))
    calls, execute = [], redis.client.Pipeline.execute

    def unanswered_once(pipeline, *args, **kwargs):
        answer = execute(pipeline, *args, **kwargs)
        if pipeline.connection_pool is barriers.client.connection_pool and "unanswered" not in calls:
            calls.append("unanswered")
            raise redis.ConnectionError
        return answer

    monkeypatch.setattr(redis.client.Pipeline, "execute", unanswered_once)
    note = dramatiq.actor(lambda what: calls.append(what), actor_name="note")
    serve(threads=1)
    group = dramatiq.group([note.message("member")] * 2)
    group.add_completion_callback(note.message("finished"))
    group.run()
    broker.join("default", timeout=WAIT)
    assert calls == ["member", "unanswered", "member", "finished"]


@pytest.mark.chaos
def test_a_time_limit_doesnt_cut_the_wait_short(broker, serve, own_redis):
    tries = []

    class Slow(RedisBackend):
        def _store(self, *args):
            tries.append(args)
            if len(tries) < 9:  # The pauses before the ninth outlast the limit, and the check that follows it.
                raise redis.ConnectionError
            super()._store(*args)

    broker.add_middleware(Results(backend=Slow(url=own_redis.url)))
    quick = dramatiq.actor(lambda: 1, actor_name="quick", store_results=True, time_limit=500, max_retries=0)
    client = serve()
    assert run_of(client, message := quick.send()).result(20) == message.get_result() == 1


@pytest.mark.parametrize("serve", ["dramatiq worker"], indirect=True)
def test_a_pipeline_outlasts_a_senders_patience_in_dramatiqs_worker(broker, serve, own_redis, caplog, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.1)
    calls = []

    @dramatiq.actor(max_retries=0)
    def first():
        calls.append("first")
        own_redis.stop()

    @dramatiq.actor
    def second(_):
        calls.append("second")

    serve()
    (first.message() | second.message()).run()
    eventually(lambda: "a send waits for the store" in caplog.text)
    own_redis.start()
    eventually(lambda: "second" in calls)


@pytest.mark.parametrize("write", ["pipeline", "result"])
def test_dramatiqs_worker_stops_in_an_outage_and_the_message_comes_again(
    app, broker, own_redis, caplog, monkeypatch, write
):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.1)
    broker.add_middleware(Results(backend=RedisBackend(url=own_redis.url)))
    calls = []

    @dramatiq.actor(max_retries=0, store_results=write == "result")
    def first():
        calls.append("first")
        if len(calls) == 1:
            own_redis.stop()

    second = dramatiq.actor(lambda _: calls.append("second"), actor_name="second")
    with closing(open_store(own_redis.url, app.name)) as store, in_thread(scheduler_for(app, store)):
        worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=50)
        worker.start()
        (first.message() | second.message()).run()
        eventually(lambda: ("a send waits" if write == "pipeline" else "waiting for a middleware") in caplog.text)
        (thread,) = worker.workers
        thread.stop()  # This is how `Worker.stop` begins. The store then comes back in time for the last reports.
        thread.join(20)
        has_stopped = not thread.is_alive()
        own_redis.start()
        worker.stop()
        assert has_stopped
        with app.serve(own_redis.url):
            eventually(lambda: "second" in calls)
    assert calls == ["first", "first", "second"]
