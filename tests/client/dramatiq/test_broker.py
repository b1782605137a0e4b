"""The broker's arguments, and its operations on whole queues."""

import threading
from contextlib import closing

import dramatiq
import pytest
from dramatiq.middleware import CurrentMessage
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend

import headrace as hr
from headrace.dramatiq import Broker
from headrace.testing import Engine
from headrace_broker.opening import open_store
from headrace_scheduler.service import SchedulerSettings
from headrace_scheduler.sharded import scheduler_for
from tests.client.dramatiq.serving import WAIT, in_thread, run_of
from tests.support.waiting import eventually


def test_priorities_delays_join_and_flush(app, broker, redis_url):
    order = []
    low = dramatiq.actor(lambda: order.append("low"), actor_name="low", priority=10)
    high = dramatiq.actor(lambda: order.append("high"), actor_name="high", priority=-1)
    sent = [low.send(), high.send(), high.send_with_options(delay=3_600_000)]
    broker.enqueue(low.message().copy(queue_name="other"), delay=3_600_000)
    # This scheduler's app has no broker, and so knows of no actor.
    with closing(open_store(redis_url, app.name)) as store, in_thread(scheduler_for(hr.App(app.name), store)):
        eventually(lambda: sum(depth for depth, _ in store.subqueues().values()) == 2)
    with app.serve(redis_url, threads=1) as client:
        eventually(lambda: order == ["high", "low"])
        with pytest.raises(dramatiq.QueueJoinTimeout):
            broker.join("default", timeout=50)
        broker.flush("default")
        broker.join("default", timeout=WAIT)
        assert run_of(client, sent[2]).status().state == "cancelled"
        with pytest.raises(dramatiq.QueueJoinTimeout):
            broker.join("other", timeout=50)


def test_a_queues_size_counts_each_unfinished_message_once(app, broker, redis_url, serve):
    began, may_end = threading.Event(), threading.Event()

    @dramatiq.actor
    def hold():
        began.set()
        may_end.wait(60)

    serve(threads=1)
    hold.send(), hold.send(), hold.send_with_options(delay=3_600_000)
    broker.enqueue(hold.message().copy(queue_name="other"), delay=3_600_000)
    assert began.wait(20)
    with closing(Broker(hr.App(app.name), redis_url)) as monitor:  # It declares no actor.
        eventually(lambda: [monitor.do_qsize(name) for name in ("default", "default.DQ", "other", "x")] == [3, 3, 1, 0])
        may_end.set()
        eventually(lambda: monitor.do_qsize("default") == 1)


def test_a_delayed_message_outlasts_a_worker_and_holds_up_join(app, broker, redis_url):
    actor = dramatiq.actor(lambda: None, actor_name="nothing")
    with app.serve(redis_url) as client:
        run = run_of(client, actor.send_with_options(delay=3_600_000))
        eventually(lambda: run.status().state == "waiting")
        worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=10)
        worker.start()
        worker.stop()
        assert (run.status().state, broker.do_qsize("default")) == ("waiting", 1)
        with pytest.raises(dramatiq.QueueJoinTimeout):
            broker.join("default", timeout=1)


def test_join_waits_for_what_a_message_sends_with_a_delay(broker, serve):
    got = []
    second = dramatiq.actor(lambda: got.append(1), actor_name="second")
    first = dramatiq.actor(lambda: second.send_with_options(delay=50) and None, actor_name="first")
    serve()
    first.send()
    broker.join("default", timeout=WAIT)
    assert got == [1]


@pytest.mark.parametrize(("retention", "ttl", "left"), [(60, 7_200_000, "failed"), (7200, 0, "succeeded")])
def test_dead_letters_stay_for_their_own_time(app_name, monkeypatch, retention, ttl, left):
    monkeypatch.setattr("headrace.testing.SchedulerSettings", lambda **_: SchedulerSettings())
    broker = Broker(app := hr.App(app_name, retention=retention), dead_message_ttl=ttl)
    invert = dramatiq.actor(lambda n: 1 / n, actor_name="invert", max_retries=0, broker=broker)
    with Engine(app) as engine:
        invert.send(0), invert.send(1)
        engine.advance(10)
        app.broker = None  # A scheduler without the actors goes by what the last one stored.
        engine.restart()
        engine.advance(3600)
        assert [run.status().state for run in engine.runs("invert")] == [left]
        engine.advance(3700)
        assert engine.runs("invert") == []


@pytest.mark.parametrize("option", ["dead_message_ttl", "heartbeat_timeout"])
@pytest.mark.parametrize("value", [-1, "60", True, float("nan")])
def test_times_are_milliseconds(app, option, value):
    with pytest.raises(hr.HeadraceError, match=f"{option}.*milliseconds"):
        Broker(app, **{option: value})


def test_a_broker_needs_an_app():
    with pytest.raises(hr.HeadraceError, match="an App"):
        Broker("redis://127.0.0.1:1")


def test_an_open_engine_comes_before_the_brokers_url(app, broker):
    got = []
    second = dramatiq.actor(lambda n: got.append(n), actor_name="second")
    first = dramatiq.actor(lambda n: second.send(n) and None, actor_name="first")
    first.send(1)
    with Engine(app):
        first.send(2)
        first.send_with_options(args=(3,), delay=3_600_000)
        broker.join("default")
        broker.flush_all()
    assert got == [2, 3]
    assert broker.do_qsize("default") == 1
    first.send(4)
    assert broker.do_qsize("default") == 2


def test_a_client_finds_an_actors_runs_before_any_scheduler_has(app, broker, redis_url):
    actor = dramatiq.actor(lambda: None, actor_name="nothing")
    sent = actor.send().options["headrace_run_id"]
    with app.connect(redis_url) as client:
        assert [run.id for run in client.runs()] == [run.id for run in client.runs(actor)] == [sent]


def test_a_retry_restarts_a_dead_letters_age(app, broker, serve):
    stamps = []

    @dramatiq.actor(max_age=60_000, max_retries=1, min_backoff=1, max_backoff=1)
    def aged():
        stamps.append(CurrentMessage.get_current_message().message_timestamp)
        return 1 / (len(stamps) - 1)

    broker.add_middleware(CurrentMessage())
    client, message = serve(), aged.message()
    run = run_of(client, broker.enqueue(message.copy(message_timestamp=message.message_timestamp - 61_000)))
    with pytest.raises(hr.RunFailed, match="age limit"):
        run.result(20)
    run.retry()
    assert run.result(20) == 1
    assert stamps[0] == stamps[1] >= message.message_timestamp  # Dramatiq's own retry doesn't restart it.


def test_a_result_that_its_backend_loses_is_noted_and_stays_in_the_run(broker, serve, monkeypatch, caplog):
    monkeypatch.setattr("headrace_worker.actors.backends.PATIENCE_SECONDS", 0.1)

    class Away(StubBackend):
        def store_result(self, message, result, ttl):
            raise ConnectionError("hunter2")

    broker.add_middleware(Results(backend=Away(), store_results=True))
    double = dramatiq.actor(lambda n: 2 * n, actor_name="double")
    client = serve()
    for n in range(3):  # Later messages take the short way, without a scheduler.
        run = run_of(client, double.send(n))
        assert run.result() == 2 * n
        assert run.nodes()[0].notes == ("Results.after_process_message raised ConnectionError: see the worker's log",)
    assert caplog.text.count("waiting for a middleware's backend") == 1


def test_a_result_that_the_run_doesnt_keep_is_missing(broker, serve):
    values = {"large": "x" * 1_000_000, "odd": object(), "none": None}
    give = dramatiq.actor(lambda name: values[name], actor_name="give")
    client = serve()
    assert [run_of(client, give.send(name)).result(20) for name in values] == [hr.MISSING, hr.MISSING, None]


def test_the_client_has_the_stores_url_and_connects_only_when_used(app):
    plain = Broker(app, "rediss://ada:pw@127.0.0.1:1/3?appendfsync=always").client.connection_pool
    settings = [plain.connection_kwargs[name] for name in ("host", "port", "db", "username", "password")]
    assert (settings, plain.connection_class.__name__) == (["127.0.0.1", 1, 3, "ada", "pw"], "SSLConnection")
    watched = Broker(app, "redis+sentinel://127.0.0.1:1/main/2").client.connection_pool
    assert (watched.service_name, watched.connection_kwargs["db"]) == ("main", 2)
    for url in ("sqlite:///store.db", "redis://127.0.0.1:1,127.0.0.1:2"):
        with pytest.raises(AttributeError, match="one Redis"):
            _ = Broker(app, url).client


def test_each_retry_has_a_redis_message_id_of_its_own(app):
    broker, ids = Broker(app), []
    broker.add_middleware(dramatiq.middleware.CurrentMessage())

    @dramatiq.actor(broker=broker, max_retries=2)
    def fail():
        ids.append(dramatiq.middleware.CurrentMessage.get_current_message().options["redis_message_id"])
        raise ValueError

    with Engine(app):
        sent = fail.send()
        broker.join("default", fail_fast=False)
    assert (ids[0], len(set(ids))) == (sent.options["redis_message_id"], 3)
