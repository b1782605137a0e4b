"""Starts whose ids are Headrace's to choose, on a cluster that loses a primary."""

from collections import Counter
from itertools import groupby

import pytest

import headrace as hr
from headrace.starts.sender import PAGE
from headrace.starts.spreading import fresh_ids
from headrace_broker.fleet import advertise
from headrace_broker.redis.shard import RedisShard
from headrace_broker.shards.store import shards_of
from headrace_core.records import Code
from tests.support.redis_cluster import RedisCluster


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
