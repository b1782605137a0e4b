"""One shard on a real cluster: finding it, and following its slot. `tests/faults` has the failovers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from redis.crc import key_slot

from headrace_broker.batch import Batch, Report
from headrace_broker.redis import RedisStore
from headrace_broker.redis.peers import read_peers
from headrace_broker.redis.tags import shard_tags
from tests.broker.stores import LONG, consuming, drain, refused, serving, tasks, waiting
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer, free_port, self_signed, tls_everywhere
from tests.support.waiting import eventually

RECORDS = [f"record-{n}" for n in range(40)]


@pytest.fixture
def store(redis_cluster, app_name):
    store = RedisStore(redis_cluster.url, app_name)
    store.write(Batch(puts={record: {"f": b"old"} for record in RECORDS}))
    yield store
    store.close()


@pytest.fixture
def key(store):
    return store.server.prefix


def test_any_one_node_is_enough_and_dead_seeds_are_passed_over(redis_cluster, store, app_name):
    for node in redis_cluster.nodes:
        assert RedisStore(node.url, app_name).read(RECORDS[:1], "f") == [b"old"]
    seeds = f"redis://127.0.0.1:{free_port()},[::1]:{free_port()},localhost:{redis_cluster.nodes[-1].port}"
    assert RedisStore(seeds, app_name).read(RECORDS[:1], "f") == [b"old"]


def test_urls_that_do_not_suit_the_servers_are_refused(redis_cluster, redis_server):
    with refused("invalid_url", "only database 0, and not 3"):
        RedisStore(f"{redis_cluster.url}/3", "app")
    with refused("invalid_url", "aren't a cluster"):
        RedisStore(f"{redis_server.url},127.0.0.1:{free_port()}", "app")


def test_all_shards_on_a_primary_share_one_connection_and_one_subscription(redis_cluster, app_name):
    store = RedisStore(f"{redis_cluster.url}?client_name={app_name}", app_name)
    first, *others = shards = [store.shard(tag) for tag in shard_tags(app_name, 12)]
    subscription = first.subscribe("c", also=others)
    for n, shard in enumerate(shards):
        shard.write(Batch(notices={"c": b"%d" % n}))
    heard = []
    while len(heard) < 12:
        heard += subscription.receive(LONG)
    assert sorted(map(int, heard)) == list(range(12))
    named = [node.ask("CLIENT", "LIST").count(f"name={app_name} ") for node in redis_cluster.nodes]
    assert sorted(named) == [0, 0, 0, 2, 2, 2]
    assert not any("cluster_stats_messages_publish_" in node.ask("CLUSTER", "INFO") for node in redis_cluster.nodes)


def test_nothing_touches_a_half_moved_slot(redis_cluster, store, key):
    consumer, claimer = consuming(store, "0"), serving(store, "subqueue")
    store.write(tasks(b"1"))
    attempts = [
        lambda: store.write(Batch(puts={record: {"f": b"new"} for record in RECORDS})),
        lambda: store.read(RECORDS, "f"),
        lambda: store.load(["absent"]),
        lambda: store.put_blob("digest", [b"data"]),
        lambda: consumer.exchange(Batch(sends={"0": [b"m"]}), 10, 0),
        lambda: claimer.claim(1, LONG),
        store.members,
        store.subqueues,
    ]
    with redis_cluster.half_moved(key), store.endpoint.impatient():
        for attempt in attempts:
            with refused("store_unavailable", f"slot {key_slot(key.encode())} is being moved"):
                attempt()
    assert store.read(RECORDS, "f") == [b"old"] * 40
    assert (drain(consumer), claimer.claim(1, 0)) == ([], [b"1"])


def test_requests_wait_for_a_move_to_end(redis_cluster, store, key, app_name):
    large = b"x" * (5 << 20)
    with redis_cluster.half_moved(key) as target:
        target.ask("SCRIPT", "FLUSH")
        writing = waiting(store.write, Batch(puts={"large": {"f": large}}, sends={"0": [b"once"]}))
        reading = waiting(store.read, RECORDS, "f")
        opening = waiting(RedisStore, redis_cluster.url, app_name)
    writing.result()
    assert reading.result() == [b"old"] * 40
    assert opening.result().read(["large"], "f") == [large]
    assert drain(consuming(store, "0")) == [b"once"]
    assert store.node == f"127.0.0.1:{target.port}"


def test_blocked_readers_follow_the_slot(redis_cluster, store, key):
    consumer, claimer = consuming(store, "0"), serving(store, "subqueue")
    delivery = waiting(consumer.exchange, Batch(puts={"committed": {"f": b"1"}}), 10, LONG)
    claimed = waiting(lambda: claimer.claim(1, LONG) or claimer.claim(1, LONG))
    redis_cluster.move_slot(key)
    store.write(Batch(sends={"0": [b"m"]}, tasks=tasks(b"1").tasks))
    assert (delivery.result().messages, claimed.result()) == ([b"m"], [b"1"])


def test_a_commit_that_was_sent_ahead_follows_the_slot(redis_cluster, store, key, monkeypatch):
    consumer = consuming(store, "0")
    store.write(Batch(sends={"0": [b"first"]}))
    consumer.exchange(None, 10, 0)
    store.write(Batch(sends={"0": [b"second"]}))
    send_ahead = store.server.send_ahead
    monkeypatch.setattr(store.server, "send_ahead", lambda *args: redis_cluster.move_slot(key) and send_ahead(*args))
    assert consumer.exchange(Batch(puts={"ahead": {"f": b"1"}}), 10, 0, ahead=True).messages == [b"second"]
    consumer.confirm()
    assert store.read(["ahead"], "f") == [b"1"]


def test_a_subscriber_is_told_that_it_may_have_missed_notices_when_a_slot_moves(redis_cluster, store, key):
    subscription = store.subscribe("c")
    redis_cluster.move_slot(key)
    with refused("store_unavailable", "may have been missed"):
        subscription.receive(LONG)
    subscription = store.subscribe("c")
    store.write(Batch(notices={"c": b"after"}))
    assert subscription.receive(LONG) == [b"after"]


def test_an_intent_counts_as_a_start_once_its_slot_has_been_away(redis_cluster, store, key):
    store.write(tasks(b"1"))
    serving(store, "subqueue").claim(1, 0)
    assert store.confirm_intents("worker", {b"1": b"started"}) == {b"1"}
    home = redis_cluster.primary_of(key)
    redis_cluster.move_slot(key)
    redis_cluster.settle()
    redis_cluster.move_slot(key, to=home)
    store.report_lost("worker", [Report(b"1", "0", b"lost", True)])
    assert drain(consuming(store, "0")) == [b"started", b"lost"]


def test_health_and_durability_cover_every_primary(tmp_path):
    with RedisCluster(tmp_path, replicas=0, settings=["--maxmemory", "1gb", "--appendfsync", "always"]) as cluster:
        store = RedisStore(cluster.url, "app")
        assert (store.health().hazards, store.durability()[:2]) == ((), (False, ""))
        own = cluster.primary_of("{app}")
        other = next(node for node in cluster.nodes if node is not own)
        other.ask("CONFIG", "SET", "maxmemory", "8mb", "appendonly", "no")
        used = other.client().info("memory")["used_memory"]
        health = store.health()
        assert health.used_bytes > 2 * used
        assert health.used_bytes / health.max_bytes == pytest.approx(used / (8 << 20), rel=0.2)
        assert "appendonly" in health.hazards[0]
        assert "appendonly" in store.durability().problem
        other.kill()
        assert store.health().silent == (f"127.0.0.1:{other.port}",)
        own.kill()
        with refused("store_unavailable", f"its primary at 127.0.0.1:{own.port} doesn't answer"):
            store.read(RECORDS, "f")


def test_a_user_with_the_advised_rights_can_use_every_shard(redis_cluster, app_name):
    def grant(*rules):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.ask("ACL", "SETUSER", app_name, "on", ">pw", *rules), redis_cluster.nodes))

    url, tags = redis_cluster.url.replace("//", f"//{app_name}:pw@"), shard_tags(app_name, 3)
    grant("+@all")
    with refused("store_unavailable", "lacks ACL rights") as error:
        RedisStore(url, app_name, tags[0])
    grant("-@all", *error.value.message.rpartition(": ")[2].rstrip(".").split())
    for tag in (None, *tags):
        store = RedisStore(url, app_name, tag)
        subscription = store.subscribe("c")
        store.write(Batch(notices={"c": b"heard"}))
        assert subscription.receive(LONG) == [b"heard"]
    with refused("store_unavailable", "lacks ACL rights"):
        RedisStore(url, f"{app_name}2")


def test_it_works_over_tls_with_a_password(tmp_path):
    key, cert = self_signed(tmp_path)
    port, login = free_port(), ["--requirepass", "secret"]
    cluster = ["--cluster-enabled", "yes", "--cluster-port", free_port(), "--tls-cluster", "yes"]
    with RedisServer(tmp_path, "--tls-port", port, *tls_everywhere(key, cert), *cluster, *login) as node:
        node.client(password="secret").execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: node.client(password="secret").cluster("INFO")["cluster_state"] == "ok")
        store = RedisStore(f"rediss://:secret@127.0.0.1:{port}?ssl_ca_certs={cert}", "app")
        subscription = store.subscribe("c")
        store.write(Batch(notices={"c": b"x" * 100_000}))
        assert store.clustered
        assert subscription.receive(LONG) == [b"x" * 100_000]
        with refused("store_unavailable", "user name or password"):
            RedisStore(f"rediss://:wrong@127.0.0.1:{port}?ssl_ca_certs={cert}", "app")


def test_a_node_that_is_in_no_cluster_yet_is_passed_over(redis_cluster, store, app_name, tmp_path):
    with RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        with refused("store_unavailable", "redis-cli --cluster create"):
            RedisStore(node.url, app_name)
        seeds = redis_cluster.url.replace("redis://", f"{node.url},")
        assert RedisStore(seeds, app_name).read(RECORDS[:1], "f") == [b"old"]


@pytest.mark.parametrize(("preferred", "host"), [("hostname", "localhost"), ("ip", "127.0.0.1")])
@pytest.mark.chaos
def test_nodes_are_reached_as_the_cluster_prefers(tmp_path, preferred, host):
    settings = ["--cluster-announce-hostname", "localhost", "--cluster-preferred-endpoint-type", preferred]
    with RedisCluster(tmp_path, primaries=2, replicas=0, settings=settings) as cluster:
        store = RedisStore(cluster.url, "app")
        with closing(store.endpoint.url.connect(("127.0.0.1", cluster.nodes[0].port))) as wire:
            assert read_peers(wire, [host])[1][0].address == (host, cluster.nodes[1].port)
        cluster.move_slot("{app}")
        assert store.members() == []
