"""Starts whose ids are Headrace's to choose, on a cluster that loses a primary."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest

import headrace as hr
from headrace.starts.sender import PAGE
from headrace.starts.spreading import fresh_ids
from headrace_broker.fleet import advertise
from headrace_broker.redis.shard import RedisShard
from headrace_broker.shards.store import shards_of
from headrace_core import names
from headrace_core.records import Code
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.1)
    # A kill takes less time than a connection is trusted for.
    monkeypatch.setattr("headrace.starts.spreading._TRUST_SECONDS", 0)
    monkeypatch.setattr("headrace_broker.redis.wire._FRESH_SECONDS", 0)
    with RedisCluster(tmp_path, replicas=0) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, app_name):
    """Its starts are urgent, so each goes to the next shard."""
    app = hr.App(app_name)
    app.action(lambda: None, name="job")
    with app.connect(cluster.url) as client:
        yield client.with_options(priority=1)


@pytest.mark.chaos
@pytest.mark.parametrize("remembered", [10, 0], ids=["a new outage", "a long outage"])
def test_no_start_goes_to_a_primary_that_refuses_connections(cluster, client, monkeypatch, remembered):
    monkeypatch.setattr("headrace_broker.shards.reaching._SHUNNED_SECONDS", remembered)
    store = client.connection.store
    assert len({store.layout.of_name(client.start("job").id) for _ in range(12)}) == 12
    cluster.primary_of(shards_of(store)[0].server.prefix).kill()
    runs = [client.start("job") for _ in range(24)]
    assert len({store.layout.of_name(run.id) for run in runs}) == 8
    assert {run.status().state for run in runs} == {"queued"}


def _from_threads(client, job):
    with ThreadPoolExecutor(12) as pool:
        return list(pool.map(lambda n: client.start(job, n), range(48)))


_WAYS = {
    "one by one": lambda client, job: [client.start(job, n) for n in range(48)],
    "with a list": lambda client, job: [client.start(job, [n]) for n in range(48)],
    "many": lambda client, job: client.start_many(job, [{"n": n} for n in range(48)]),
    "from threads": _from_threads,
}


@pytest.mark.chaos
@pytest.mark.parametrize("begin", [RedisCluster.flag_move, RedisCluster.begin_move])
def test_no_start_waits_for_a_slot_that_is_being_moved(cluster, app_name, monkeypatch, begin):
    monkeypatch.setattr("headrace_broker.redis.endpoint._Patience.seconds", 86400)
    for at, start in enumerate(_WAYS.values()):
        app = hr.App(f"{app_name}-{at}")
        job = app.action(lambda n: n, name="job")
        with app.connect(cluster.url) as client:
            store, urgent = client.connection.store, client.with_options(priority=1)
            earlier, prefix = start(urgent, job), shards_of(store)[5].server.prefix
            source, target = begin(cluster, prefix)
            runs = start(urgent, job)
            assert 5 not in store.layout.of_names([run.id for run in runs])
            cluster.finish_move(prefix, source, target)
            assert {run.status().state for run in runs} == {"queued"}
            stored = [
                key for node in cluster.primaries for key in node.ask("KEYS", f"*{app.name}*:r:{names.run_record('*')}")
            ]
            assert len(stored) == len(earlier) + len(runs)


@pytest.mark.chaos
def test_of_coroutines_that_share_a_write_only_those_without_an_id_go_elsewhere(cluster, app_name):
    app, own_id = hr.App(app_name), names.in_slot("mine", 6)
    job = app.action(lambda: None, name="job")

    async def start_all(prefix):
        async with app.aconnect(cluster.url) as client:
            urgent = client.with_options(priority=1)
            await urgent.start(job)
            cluster.flag_move(prefix)
            starts = [client.with_options(run_id=own_id).start(job), *(urgent.start(job) for _ in range(24))]
            return [run.id for run in await asyncio.gather(*starts)]

    with app.connect(cluster.url) as client:
        store = client.connection.store
        ids = asyncio.run(start_all(shards_of(store)[5].server.prefix))
        assert (ids[0], 5 in store.layout.of_names(ids[1:])) == (own_id, False)
        assert {client.get(id).status().state for id in ids} == {"queued"}


@pytest.mark.chaos
def test_no_id_names_a_shard_while_a_request_waits_for_its_move(cluster, client, monkeypatch):
    monkeypatch.setattr("headrace_broker.shards.reaching._SHUNNED_SECONDS", 0)
    store, fresh_id = client.connection.store, fresh_ids(client.connection)
    server, own_id = shards_of(store)[5].server, names.in_slot("mine", 5)

    def named():
        return {store.layout.of_name(fresh_id(True)) for _ in range(24)}

    assert len(named()) == 12
    with ThreadPoolExecutor() as pool:
        source, target = cluster.flag_move(server.prefix)
        waiting = pool.submit(client.with_options(run_id=own_id).start, "job")
        eventually(lambda: server.met_move)
        assert (named(), waiting.done()) == (set(range(12)) - {5}, False)
        cluster.finish_move(server.prefix, source, target)
        assert waiting.result().id == own_id
    assert len(named()) == 12


@pytest.mark.chaos
def test_a_start_that_may_have_been_stored_keeps_its_id_through_a_move(cluster, client, monkeypatch):
    shards_of(client.connection.store)[0].endpoint.patience.seconds = 0.05
    create, written = RedisShard.create, []

    def lose_the_first_reply(shard, creations, *rest):
        written.append(creations[0].record)
        origins = create(shard, creations, *rest)
        if len(written) > 1:
            return origins
        cluster.flag_move(shard.server.prefix)
        raise shard.server.refusal(ConnectionError("the connection was closed"))

    monkeypatch.setattr(RedisShard, "create", lose_the_first_reply)
    with pytest.raises(hr.HeadraceError, match="is being moved"):
        client.start("job")
    assert len(set(written)) == 1


def test_a_cached_call_whose_lock_is_in_a_dead_primary_starts_elsewhere(cluster, app_name):
    app = hr.App(app_name)
    job = app.action(lambda n: n, name="job", cache=True)
    with app.connect(cluster.url) as client:
        store = client.connection.store
        store.renew("worker-1", 60, advertise("worker", code={"job": Code("00" * 32, {})}))
        assert len({store.layout.of_name(client.start(job, n).id) for n in range(100)}) == 12
        cluster.primary_of(shards_of(store)[0].server.prefix).kill()
        runs = [client.start(job, n) for n in range(100, 200)]
        assert {run.status().state for run in runs} == {"queued"}


def test_scattered_starts_share_writes_across_pages(redis_cluster, app_name, monkeypatch):
    app, writes, create = hr.App(app_name), [], RedisShard.create
    job = app.action(lambda n: n, name="job")
    monkeypatch.setattr(RedisShard, "create", lambda *args: writes.append(len(args[1])) or create(*args))
    with app.connect(redis_cluster.url + "?shards=12") as client:
        runs = client.with_options(priority=1).start_many(job, [{"n": n} for n in range(7 * PAGE)])
        assert len({run.id for run in runs}) == sum(writes) == 7 * PAGE
    assert writes[:12] == [PAGE // 2] * 12
    assert len(writes) == 24


def test_a_start_is_refused_when_every_primary_is_down(cluster, client):
    client.start("job")
    cluster.kill()
    for _ in range(2):
        with pytest.raises(hr.HeadraceError, match="store_unavailable"):
            client.start("job")


def test_a_long_burst_is_spread_evenly_and_fills_whole_pages(redis_cluster, app_name, monkeypatch):
    monkeypatch.setattr("headrace.starts.spreading._STAY_SECONDS", 3600)
    with hr.App(app_name).connect(redis_cluster.url + "?shards=3") as client:
        fresh_id, layout = fresh_ids(client.connection), client.connection.store.layout
        shards = [layout.of_name(fresh_id(False)) for _ in range(750 + 3 * PAGE)]
    assert [len(list(turn)) for _, turn in groupby(shards)] == [250] * 3 + [PAGE] * 3
    assert set(Counter(shards).values()) == {250 + PAGE}
