"""Starts whose ids are Headrace's to choose, on a cluster that loses a primary."""

import pytest

import headrace as hr
from headrace_broker.shards.store import shards_of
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


@pytest.mark.parametrize("remembered", [10, 0], ids=["a new outage", "a long outage"])
def test_no_start_goes_to_a_primary_that_refuses_connections(cluster, client, monkeypatch, remembered):
    monkeypatch.setattr("headrace_broker.shards.reaching._SHUNNED_SECONDS", remembered)
    store = client.connection.store
    assert len({store.layout.of_name(client.start("job").id) for _ in range(12)}) == 12
    cluster.primary_of(shards_of(store)[0].server.prefix).kill()
    runs = [client.start("job") for _ in range(24)]
    assert len({store.layout.of_name(run.id) for run in runs}) == 8
    assert {run.status().state for run in runs} == {"queued"}


def test_a_start_is_refused_when_every_primary_is_down(cluster, client):
    client.start("job")
    cluster.kill()
    for _ in range(2):
        with pytest.raises(hr.HeadraceError, match="store_unavailable"):
            client.start("job")
