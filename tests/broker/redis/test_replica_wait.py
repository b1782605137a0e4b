"""What a client has been told is stored survives a failover."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from headrace_broker.batch import ORIGIN, Batch, Creation
from headrace_broker.opening import open_store
from headrace_core.errors import HeadraceError
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import replica_of, watched_group
from tests.support.waiting import eventually


def start(store, name):
    return store.create([Creation(f"run:{name}", b"start", "0", "runs")])


def request(store, name):
    batch = Batch()
    batch.puts[f"run:{name}"][ORIGIN] = b"request"
    store.write(batch, confirm=True)


def is_accepted(store, name):
    with suppress(HeadraceError):
        return start(store, name)


def waiting(primary):
    return any(each["cmd"] == "wait" for each in primary.client().client_list())


@pytest.mark.parametrize("write", [start, request])
def test_a_write_returns_only_once_a_replica_has_it(server, tmp_path, write):
    with replica_of(server, tmp_path) as replica, ThreadPoolExecutor() as pool:
        store = open_store(server.url, "app")
        replica.client().execute_command("CLIENT", "PAUSE", 60_000, "WRITE")  # It stops applying what it is sent.
        first = pool.submit(write, store, "a")
        eventually(lambda: waiting(server))
        repeat = pool.submit(write, store, "a")  # On another connection, and with nothing new to write.
        eventually(lambda: server.client().info("clients")["blocked_clients"] == 2)
        assert (first.done(), repeat.done()) == (False, False)
        replica.client().execute_command("CLIENT", "UNPAUSE")
        first.result(), repeat.result()
        assert replica.client().keys("*:r:run:a")


def test_a_primary_whose_replica_has_ended_goes_on_alone(server, tmp_path):
    store = open_store(server.url, "app")
    with replica_of(server, tmp_path):
        start(store, "a")
    assert start(store, "b") == [None]


def test_the_url_can_turn_the_wait_off(server, tmp_path):
    with replica_of(server, tmp_path):
        server.client().config_resetstat()
        start(open_store(server.url + "?wait_for_replica=no", "app"), "a")
        assert "cmdstat_wait" not in server.client().info("commandstats")
    with pytest.raises(HeadraceError, match="wait_for_replica must be yes or no"):
        open_store(server.url + "?wait_for_replica=0", "app")


@pytest.mark.chaos
def test_a_frozen_replica_is_given_up_unless_the_server_demands_one(server, tmp_path):
    with replica_of(server, tmp_path) as replica:
        store = open_store(server.url, "app")
        replica.process.send_signal(signal.SIGSTOP)
        eventually(lambda: is_accepted(store, "a"))
        server.client().config_set("min-replicas-max-lag", 1000)
        server.client().config_set("min-replicas-to-write", 1)
        with pytest.raises(HeadraceError, match="no replica confirmed"):
            start(open_store(server.url, "app"), "b")


@pytest.mark.chaos
def test_in_a_cluster_a_replica_that_is_cut_off_counts_until_it_is_marked_as_failed(tmp_path):
    with (
        RedisCluster(tmp_path, node_timeout=8) as cluster,
        closing(open_store(cluster.url + "?shards=1", "app")) as store,
    ):
        primary = cluster.primary_of(store.server.prefix)
        (replica,) = cluster.replicas_of(primary)
        replica.process.send_signal(signal.SIGSTOP)
        primary.ask("CLIENT", "KILL", "TYPE", "replica")
        with pytest.raises(HeadraceError, match="no replica confirmed"):
            start(store, "a")
        eventually(lambda: is_accepted(store, "b"), 60)
        assert "slave,fail " in primary.ask("CLUSTER", "NODES")


@pytest.mark.chaos
def test_a_cluster_that_demands_a_replica_loses_no_start_when_a_stale_one_is_promoted(tmp_path):
    with RedisCluster(tmp_path) as cluster, closing(open_store(cluster.url + "?shards=1", "app")) as store:
        prefix = store.server.prefix
        primary = cluster.primary_of(prefix)
        (replica,) = cluster.replicas_of(primary)
        # Redis itself goes on accepting writes until the replica's lag passes the limit.
        primary.ask("CONFIG", "SET", "min-replicas-to-write", 1, "min-replicas-max-lag", 1000)
        start(store, "before")
        replica.process.send_signal(signal.SIGSTOP)
        eventually(lambda: "slave,fail " in primary.ask("CLUSTER", "NODES"), 30)
        for _ in range(12):  # More than the sockets hold, so the replica never gets what follows.
            primary.ask("SET", f"{prefix}padding", "x" * 1_000_000)
        for write in (start, start, request):
            with pytest.raises(HeadraceError, match=r"no replica confirmed.*min-replicas-to-write"):
                write(store, "unconfirmed")
        primary.ask("CONFIG", "SET", "min-replicas-max-lag", 1)
        with pytest.raises(HeadraceError, match="fewer working replicas than its min-replicas-to-write"):
            start(store, "refused")
        primary.kill()
        replica.process.send_signal(signal.SIGCONT)
        eventually(lambda: replica.is_primary and is_accepted(store, "after"), 60)
        origins = store.read(["run:before", "run:unconfirmed", "run:refused"], ORIGIN)
        assert origins == [b"start", None, None]


@pytest.mark.chaos
def test_under_sentinel_a_replica_that_is_cut_off_counts_until_it_is_marked_as_down(tmp_path):
    with watched_group(tmp_path, 1) as (sentinel, primary, (replica,)):
        store = open_store(sentinel.url, "app")
        sentinel.client().sentinel_set("runs", "down-after-milliseconds", 60_000)
        replica.process.send_signal(signal.SIGSTOP)
        primary.client().client_kill_filter(_type="replica")
        with pytest.raises(HeadraceError, match="no replica confirmed"):
            start(store, "a")
        sentinel.client().sentinel_set("runs", "down-after-milliseconds", 100)
        eventually(lambda: is_accepted(store, "b"))
