"""An app's shards as one store, on a real cluster."""

from collections import Counter
from contextlib import closing

import pytest

from headrace_broker.batch import PAUSED, ROUTES, Batch, QueuedTask, Report
from headrace_broker.opening import open_store
from headrace_broker.shards import outbox
from headrace_broker.shards.packets import oldest_packet
from headrace_broker.shards.relay import Relay
from headrace_broker.shards.store import shards_of
from headrace_broker.shards.view import ShardView
from headrace_core import names
from headrace_core.messages import Continue
from headrace_core.packing import pack
from headrace_scheduler.roll import read_roll
from tests.broker.stores import INF, LONG, consuming, drain, refused, serving, waiting
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually


@pytest.fixture
def store(redis_cluster, app_name):
    with closing(open_store(redis_cluster.url + "?shards=3", app_name)) as store:
        yield store


def task(shard, number=0):
    return names.task_id(number.to_bytes(8), bytes(6), names.in_slot("run", shard))


def queue(store, *ids, priority=0):
    store.write(Batch(tasks={"default/work": [QueuedTask(id, priority, id) for id in ids]}))


def test_the_first_use_fixes_the_number_of_shards_and_they_are_spread_evenly(tmp_path, app_name):
    with RedisCluster(tmp_path, replicas=0) as cluster:  # On the shared one, other tests move slots.
        with closing(open_store(cluster.url, app_name)) as store:
            assert sorted(Counter(shard.node for shard in shards_of(store)).values()) == [4, 4, 4]
        with refused("invalid_url", "the app has 12"):
            open_store(cluster.url + "?shards=6", app_name)


def test_a_shards_roll_is_the_same_in_one_round_trip_as_in_many(store):
    shard, view = shards_of(store)[1], ShardView(store.shards, 1)
    queue(store, task(1), task(1, 1), task(2))
    store.renew("worker", LONG, b"advert")
    store.pause("other", True)
    shard.write(Batch(puts={ROUTES: {"licence": b"1"}}, scores={names.STUCK: {"run": 3}}))
    slow = read_roll(shard)
    quick = eventually(lambda: view.roll_promptly([names.STUCK, PAUSED], 10))
    assert quick._replace(now=slow.now) == slow
    assert slow.now <= quick.now <= shard.now()
    assert (quick.routes, quick.subqueues) == ({"licence": b"1"}, {"default/work": (2, task(1))})
    assert ([*quick.indexes[PAUSED]], quick.indexes[names.STUCK]) == (["other"], {"run": 3})


def test_a_later_url_need_not_say_how_many_shards_there_are(store, redis_cluster, app_name):
    with closing(open_store(redis_cluster.url, app_name)) as again:
        assert len(shards_of(again)) == 3


@pytest.mark.parametrize("count", ["0", "-1", "many", "20000"])
def test_a_bad_number_of_shards_is_refused(redis_cluster, app_name, count):
    with refused("invalid_url", "whole number from 1"):
        open_store(f"{redis_cluster.url}?shards={count}", app_name)


def test_a_single_redis_refuses_several_shards(redis_server, app_name):
    with refused("invalid_url", "for a cluster"):
        open_store(redis_server.url + "?shards=2", app_name)


def test_records_and_indexes_read_as_one_stores(store):
    records = [names.run_record(f"run-{n:02}") for n in range(30)]
    scores = {record: float(n // 4) for n, record in enumerate(records)}
    store.write(Batch(puts={record: {"f": record.encode()} for record in records}, scores={"runs": scores}))
    assert all(0 < shard.count(["runs"])[0] < 30 for shard in shards_of(store))
    assert store.read([*records, "run:absent"], "f") == [*map(str.encode, records), None]
    assert store.count(["runs", "empty"], 1, INF) == [26, 0]
    assert store.scan("runs", -INF, INF, 10, offset=5) == list(scores.items())[5:15]
    assert store.scan("runs", -INF, 6, 7, reverse=True, offset=2) == list(scores.items())[25:18:-1]


def test_a_claim_takes_the_best_shards_task_and_equal_shards_take_turns(store):
    queue(store, *(task(shard, n) for shard in (0, 1) for n in range(2)))
    queue(store, task(2), priority=5)
    claimer = serving(store, "default/work")
    claimed = [id for _ in range(6) for id in claimer.claim(1, 0)]
    assert claimed == [task(2), task(0), task(1), task(0, 1), task(1, 1)]
    assert store.claims("worker").keys() == set(claimed)
    reports = [Report(id, "p0", b"done") for id in (task(1), task(0, 9), task(2))]
    assert store.report("worker", reports) == [True, False, True]


def test_a_claim_waits_for_a_task_in_any_shard_and_for_its_queue_to_be_resumed(store):
    with closing(serving(store, "default/work")) as claimer:
        claim = waiting(claimer.claim, 5, LONG)
        queue(store, task(2))
        assert claim.result(10) == [task(2)]
        store.pause("default", True)
        queue(store, task(1))
        claim = waiting(claimer.claim, 5, LONG)
        assert store.pause("default", False)
        assert claim.result(10) == [task(1)]
        claim = waiting(claimer.claim, 5, LONG)
        claimer.wake()
        assert claim.result(10) == []


def test_messages_cross_once_and_in_order_though_relays_are_replaced(store):
    messages = [pack(Continue("run_s0001", float(n))) for n in range(6)]
    for message in messages:
        ShardView(store.shards, 0).write(Batch(sends={"p0": [message]}))
        Relay(store.shards, 0).turn(0)  # Each new one sends again all that has no receipt.
    first, second, _ = shards_of(store)
    assert drain(consuming(second, "p0")) == []
    relays = [Relay(store.shards, number) for number in (1, 0)]
    eventually(lambda: [relay.turn(0) for relay in relays] and oldest_packet(first, 3) is None)
    assert drain(consuming(second, "p0")) == messages


@pytest.mark.parametrize("replaced", [False, True])
def test_more_packets_than_may_be_on_their_way_at_once_cross_in_order(store, monkeypatch, replaced):
    monkeypatch.setattr(outbox, "WINDOW", 3)
    messages, sender = [pack(Continue("run_s0001", float(n))) for n in range(10)], Relay(store.shards, 0)
    for message in messages:
        ShardView(store.shards, 0).write(Batch(sends={"p0": [message]}))
        sender.turn(0)
    first, second, _ = shards_of(store)
    relays, inbox = [Relay(store.shards, 1), Relay(store.shards, 0) if replaced else sender], consuming(second, "p0")
    relays[0].turn(0)
    assert drain(inbox) == messages[:3]
    eventually(lambda: [relay.turn(0) for relay in relays] and oldest_packet(first, 3) is None)
    assert drain(inbox) == messages[3:]


def test_a_read_of_the_cache_leaves_out_only_the_shard_that_is_half_moved(redis_cluster, app_name):
    with closing(open_store(redis_cluster.url + "?shards=6", app_name)) as store:
        keys = [f"key-{n}" for n in range(900)]
        stored = {key: key.encode() for key in keys if store.layout.of_cache_key(key) != 1}
        store.write(Batch(puts={names.CACHE: stored}))
        view = ShardView(store.shards, 0)
        with redis_cluster.half_moved(shards_of(store)[1].server.prefix):
            assert view.pick_cached(sorted(keys, key=store.layout.of_cache_key)) == stored
        assert view.pick_cached(keys) == dict.fromkeys(keys) | stored


def test_a_read_of_the_cache_waits_for_a_slow_primary_and_mixes_up_no_replies(store, redis_cluster):
    stored = {f"key-{n}": b"%d" % n for n in range(30)}
    store.write(Batch(puts={names.CACHE: stored}))
    view, slow = ShardView(store.shards, 0), shards_of(store)[1]
    redis_cluster.primary_of(slow.server.prefix).ask("CLIENT", "PAUSE", 300)
    assert view.pick_cached(list(stored)) == stored
    assert slow.count(["empty"]) == [0]


def test_a_blob_stays_while_an_owner_in_any_shard_references_it(store):
    digest, owners = "digest_s0000", ["run:a_s0001", "run:b_s0002"]
    store.reserve_blobs([digest], 0)
    store.put_blob(digest, [b"contents"])
    store.write(Batch(blob_refs={owner: {digest} for owner in owners}))
    for owner in owners:
        assert store.sweep_blobs(0, 10) == []
        assert store.get_blobs([digest]) == [b"contents"]
        store.write(Batch(released_owners={owner}))
    assert store.sweep_blobs(LONG, 10) == []
    assert store.sweep_blobs(0, 10) == [digest]
    assert store.get_blobs([digest]) == [None]


def test_a_blob_stays_while_a_reference_to_it_is_on_its_way(store):
    digest = "digest_s0000"
    store.reserve_blobs([digest], 0)
    store.put_blob(digest, [b"contents"])
    ShardView(store.shards, 1).write(Batch(blob_refs={"run:b_s0002": {digest}}))
    assert store.sweep_blobs(0, 10) == []
