"""Under each restriction of a hosted service, Headrace works, or refuses to start and says what to do."""

import signal

import pytest

import headrace as hr
from headrace_broker.batch import Durability
from headrace_broker.opening import open_store
from tests.broker.redis.test_durability import claiming, recovered
from tests.broker.stores import refused
from tests.support.hosted import (
    NO_AOF,
    NO_CONFIG,
    NO_WAIT,
    as_enterprise,
    as_memorydb,
    as_upstash,
    forbidding,
    service,
)
from tests.support.power_cut import FragileServer
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually

STARTED = {b"1": b"started"}


def without_policy(info):
    return {name: value for name, value in as_enterprise(info).items() if name != "maxmemory_policy"}


def charges(url, tier="irreversible"):
    app = hr.App("app")
    charge = app.action(lambda: "charged", name="charge", tier=tier)
    with app.serve(url) as client:
        return client.start(charge).result(30) == "charged"


@pytest.mark.parametrize(
    ("arguments", "options", "query"),
    [
        pytest.param((*NO_CONFIG, *NO_AOF), {"replica": True}, "", id="ElastiCache"),
        pytest.param((*NO_CONFIG, *NO_AOF), {}, "?durability=sync", id="ElastiCache with synchronous durability"),
        pytest.param((*NO_CONFIG, *NO_AOF, *NO_WAIT), {"info": as_memorydb}, "", id="MemoryDB"),
        pytest.param((*forbidding("config", "wait"), *NO_AOF), {"replica": True}, "", id="Memorystore with a replica"),
        pytest.param(forbidding("config"), {}, "?appendfsync=everysec", id="Memorystore with AOF"),
        pytest.param(NO_CONFIG, {"replica": True, "info": as_enterprise}, "", id="Redis Cloud Pro, Azure"),
        pytest.param(NO_CONFIG, {"replica": True, "info": without_policy}, "?maxmemory_policy=noeviction", id="older"),
    ],
)
def test_irreversible_actions_run(tmp_path, arguments, options, query):
    with service(tmp_path, *arguments, **options) as server:
        assert charges(server.url + query)


@pytest.mark.parametrize(
    ("settings", "replicas", "query"),
    [
        pytest.param((*NO_CONFIG, *NO_AOF), 1, "", id="ElastiCache, Memorystore", marks=pytest.mark.chaos),
        pytest.param((*NO_CONFIG, *NO_AOF, *NO_WAIT), 0, "?durability=sync", id="MemoryDB"),
    ],
)
@pytest.mark.chaos
def test_they_run_on_a_cluster_too(tmp_path, settings, replicas, query):
    with RedisCluster(tmp_path, replicas=replicas, settings=settings) as cluster:
        assert charges(cluster.url + query)


def test_a_cluster_that_confirms_nothing_is_refused_for_any_app_with_several_shards(tmp_path):
    cluster = RedisCluster(tmp_path, replicas=0, settings=("--appendfsync", "no"))
    with cluster, refused("store_unsafe", "what one shard sends to another.*appendfsync"):
        charges(cluster.url, "sealed")


@pytest.mark.chaos
def test_a_cluster_without_time_is_refused_as_one_server_is(tmp_path):
    cluster = RedisCluster(tmp_path, replicas=0, settings=forbidding("time", "wait", "config|get"))
    with cluster, refused("store_unsupported", "TIME"):
        open_store(cluster.url, "app")


@pytest.mark.parametrize(
    ("arguments", "options", "advice"),
    [
        ((*NO_CONFIG, *NO_AOF), {}, r"add a replica.*\?durability=sync"),
        ((*forbidding("config|set"), *NO_AOF), {}, "add a replica"),
        ((*forbidding("config"), "--maxmemory", 10**9, "--maxmemory-policy", "allkeys-lru"), {}, "parameter group"),
        ((*NO_CONFIG, "--maxmemory-policy", "allkeys-lru"), {"info": as_enterprise}, "parameter group"),
        (NO_CONFIG, {"info": without_policy}, r"\?maxmemory_policy=noeviction"),
        (NO_CONFIG, {"info": as_upstash}, "eventually consistent"),
    ],
)
def test_a_service_that_may_lose_runs_is_refused_with_advice_that_needs_no_config(tmp_path, arguments, options, advice):
    with service(tmp_path, *arguments, **options) as server, refused("store_unsafe", advice) as caught:
        charges(server.url, "sealed")
    assert "CONFIG SET" not in caught.value.message


@pytest.mark.parametrize(("replica", "advice"), [(True, "a plan that has WAIT"), (False, "add a replica")])
def test_a_proxy_that_confirms_nothing_is_refused_only_for_irreversible_actions(tmp_path, replica, advice):
    with service(tmp_path, *NO_CONFIG, *NO_WAIT, replica=replica, info=as_enterprise) as server:
        assert charges(server.url, "sealed")
        with refused("store_unsafe", advice):
            charges(server.url)
        with refused("store_unsafe", advice):
            claiming(server.url + "/1", b"1").confirm_intents("worker", STARTED)


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (forbidding("time"), "TIME"),
        (("--rename-command", "TIME", ""), "TIME"),
        (("--rename-command", "XADD", ""), "XADD"),
    ],
)
def test_a_command_that_scripts_may_not_call_is_named_before_anything_is_written(tmp_path, arguments, command):
    with service(tmp_path, *arguments) as server:
        with refused("store_unsupported", f"call {command}.*MemoryDB"):
            open_store(server.url, "app")
        assert server.client().dbsize() == 0


def test_a_url_cannot_make_plain_redis_durable(tmp_path):
    with service(tmp_path, *NO_AOF) as server:
        store = open_store(f"{server.url}?durability=sync", "app")
        assert "CONFIG SET appendonly yes" in store.health().hazards[0]
        assert not store.durability().immediate


@pytest.mark.parametrize("query", ["durability=yes", "maxmemory_policy=allkeys-lru", "appendfsync=no"])
def test_a_url_states_only_safe_settings(query):
    with refused("invalid_url", f"{query.partition('=')[0]} must be"):
        open_store(f"redis://127.0.0.1:1?{query}", "app")


@pytest.mark.parametrize("arguments", [NO_WAIT, forbidding("wait")])
@pytest.mark.chaos
def test_without_wait_a_replica_must_still_have_the_intent(tmp_path, arguments, monkeypatch):
    with service(tmp_path, *arguments, *NO_AOF, replica=True) as server:
        store = claiming(server.url, b"1")
        server.replica.process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch, refused("store_unavailable", "not all of its 1 replicas"):
            patch.setattr("headrace_broker.redis.durability._CONFIRM_MILLIS", 200)
            store.confirm_intents("worker", STARTED)
        server.replica.process.send_signal(signal.SIGCONT)
        assert store.confirm_intents("worker", STARTED) == {b"1"}
        server.kill()
        server.replica.client().replicaof("no", "one")
        assert recovered(open_store(server.replica.url, "app"), b"1") == [b"started", b"lost 1"]


def test_without_waitaof_the_disk_must_still_have_the_intent(tmp_path):
    with FragileServer(tmp_path, *NO_CONFIG) as server:
        if "waitaof" in map(bytes.decode, server.client().command_list()):
            server.extra_args += forbidding("waitaof")
            server.restart()
        assert "?appendfsync=" in open_store(server.url, "app").durability().problem
        store = claiming(f"{server.url}?appendfsync=everysec", b"1")
        store.confirm_intents("worker", STARTED)
        server.cut_power()
        assert recovered(store, b"1") == [b"started", b"lost 1"]


def test_behind_a_proxy_that_hides_failovers_every_intent_counts_as_a_start(tmp_path):
    with service(tmp_path, *NO_CONFIG, replica=True, info=as_enterprise) as server:
        store = claiming(server.url, b"1")
        store.confirm_intents("worker", STARTED)
        assert recovered(store, b"1") == [b"started", b"lost 1"]


def test_the_disk_does_not_confirm_alone_while_a_replica_that_may_be_promoted_is_away(tmp_path, monkeypatch):
    with service(tmp_path, *NO_CONFIG, replica=True) as server:
        store = claiming(f"{server.url}?appendfsync=always", b"1")
        server.replica.kill()
        eventually(lambda: server.client().info()["connected_slaves"] == 0)
        assert store.durability() == Durability(immediate=False)
        monkeypatch.setattr("headrace_broker.redis.durability._CONFIRM_MILLIS", 200)
        with refused("store_unavailable", "none of its replicas is connected"):
            store.confirm_intents("worker", STARTED)
