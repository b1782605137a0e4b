"""Storing a message."""

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import UUID

import dramatiq
import pytest
import redis
from dramatiq.results import Missing, Results
from dramatiq.results.backends import StubBackend

import headrace as hr
from headrace.dramatiq import Broker
from headrace.testing import Engine
from tests.broker.stores import refused
from tests.client.dramatiq.serving import run_of
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually


def test_each_message_of_many_threads_is_stored_when_its_send_returns(app, broker, redis_url):
    actor = dramatiq.actor(lambda n: None, actor_name="nothing")
    with app.connect(redis_url) as client, ThreadPoolExecutor(8) as pool:
        stored = pool.map(lambda n: run_of(client, actor.send(n)).arguments()["n"], range(200))
        assert list(stored) == list(range(200))


def test_a_cached_action_that_sends_runs_each_time(app):
    got = []
    Broker(app)
    dramatiq.actor(lambda: got.append(1), actor_name="note", broker=app.broker)

    @app.action(cache=True)
    def sends() -> None:
        app.broker.get_actor("note").send()

    with Engine(app) as engine:
        engine.execute(sends), engine.execute(sends)
    assert got == [1, 1]


@pytest.mark.parametrize("sender", ["action", "actor"])
def test_only_an_actions_sends_happen_once_across_attempts(app, broker, sender):
    got, ids = [], []
    broker.add_middleware(Results(backend=StubBackend()))
    note = dramatiq.actor(lambda text: got.append(text), actor_name="note")

    def send() -> None:
        ids.append(note.send("twice").message_id)
        note.send("twice")
        (note.message("head") | note.message_with_options(args=("tail",), pipe_ignore=True)).run()
        note.send_with_options(args=("read",), store_results=True)
        if len(ids) == 1:
            raise ConnectionError

    action = app.action(send, retry=hr.Retry(attempts=2))
    actor = dramatiq.actor(send, actor_name="sending")
    with Engine(app) as engine:
        action.start() if sender == "action" else actor.send()
        engine.advance(3600)
    times = 1 if sender == "action" else 2
    assert sorted(got) == sorted(["twice", "twice", "head", "tail", "read"] * times)
    assert len(set(ids)) == times


@pytest.mark.parametrize("result_ttl", [60_000, 1])
def test_a_later_attempt_reads_the_results_of_the_first_ones_messages(app, broker, result_ttl):
    got, attempts = [], []
    broker.add_middleware(Results(backend=(backend := StubBackend()), store_results=True, result_ttl=result_ttl))
    pair = dramatiq.actor(lambda n: got.append(n) or (n, n), actor_name="pair")

    @app.action(retry=hr.Retry(attempts=2))
    def send() -> list:
        message, group = pair.send(1), dramatiq.group([pair.message(2)]).run()
        attempts.append(message)
        if len(attempts) == 1:
            raise ConnectionError
        eventually(lambda: result_ttl > 1 or backend._get(backend.build_message_key(group.children[0])) is Missing)
        return [message.get_result(), *group.get_results()]

    with Engine(app) as engine:
        assert (engine.execute(send), sorted(got)) == ([[1, 1], [2, 2]], [1, 2])


@pytest.mark.parametrize("encoder", [dramatiq.JSONEncoder, dramatiq.PickleEncoder])
def test_a_search_finds_a_run_by_its_message_id(app, broker, monkeypatch, encoder):
    monkeypatch.setattr(dramatiq.message, "global_encoder", encoder())
    step = dramatiq.actor(lambda n: n + 1, actor_name="step")
    with Engine(app) as engine:
        pipeline = (step.message(1) | step.message()).run()
        broker.join("default")
        found = [[engine.get(run.id).result() for run in engine.runs(text=m.message_id)] for m in pipeline.messages]
    assert found == [[2], [3]]


def test_a_search_finds_a_large_message_by_its_id(app, broker):
    size = dramatiq.actor(lambda text: len(text), actor_name="size")
    with Engine(app) as engine:
        message = size.send("x" * 300_000)
        assert [engine.get(run.id).result() for run in engine.runs(text=message.message_id)] == [300_000]


def test_a_plain_message_is_what_dramatiq_would_make(app, broker):
    step = dramatiq.actor(lambda n, by: n + by, actor_name="step", queue_name="sums")
    messages = [step.message(1, by=2) for _ in range(500)]
    stock = dramatiq.Actor.message_with_options.__wrapped__(step, args=(1,), kwargs={"by": 2})
    assert messages[0].copy(message_id=stock.message_id, message_timestamp=stock.message_timestamp) == stock
    ids = {message.message_id for message in messages}
    assert len(ids) == 500
    assert {str(UUID(id, version=4)) for id in ids} == ids  # `version` would change any other kind of id


@pytest.mark.chaos
def test_messages_go_to_the_other_shards_while_one_is_down(app, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.1)
    with RedisCluster(tmp_path, replicas=0) as cluster, app.connect(cluster.url) as client:
        with closing(Broker(app, cluster.url)) as broker:
            actor = dramatiq.actor(lambda: None, actor_name="urgent", priority=-1, broker=broker)
            actor.send()
            cluster.primaries[-1].kill()
            with refused("store_unavailable"):
                broker.join("default", timeout=1)  # It reads every shard, so the broker sees the failure.
            messages = [actor.send() for _ in range(24)]
        assert all(run_of(client, message).status().state == "queued" for message in messages)


def test_a_served_store_comes_before_the_brokers_url(app, broker, tmp_path):
    second = dramatiq.actor(lambda: 2, actor_name="second")
    first = dramatiq.actor(lambda: second.send().options["headrace_run_id"], actor_name="first")
    with app.serve(f"sqlite:///{tmp_path / 'store.db'}") as client:
        assert client.get(run_of(client, first.send()).result(20)).result(20) == 2
    assert broker.do_qsize("default") == 0
    first.send()
    assert broker.do_qsize("default") == 1


def test_an_argument_that_is_not_json_is_named_in_the_encoders_own_error(broker):
    actor, circle = dramatiq.actor(lambda *args, **kwargs: None, actor_name="greet"), []
    circle.append(circle)
    with pytest.raises(TypeError, match=r"^Object of type set is not JSON serializable, in argument 2 .* actor greet"):
        actor.send(1, [{2}])
    with pytest.raises(ValueError, match=r"^Circular reference detected, in argument 'to' .* actor greet"):
        actor.send(to=circle)


def test_an_outage_is_also_the_error_that_the_redis_broker_raises(app, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.1)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        broker = Broker(app, f"redis://127.0.0.1:{unheard.getsockname()[1]}")
        actor = dramatiq.actor(lambda: None, actor_name="nothing", broker=broker)
        for use in actor.send, broker.flush_all, lambda: broker.join("default"), lambda: broker.do_qsize("default"):
            with pytest.raises(redis.ConnectionError, match="is unavailable") as raised:
                use()
            assert pickle.loads(pickle.dumps(raised.value)).code == "store_unavailable"
