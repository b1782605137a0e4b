import time

import pytest

from headrace_broker.batch import Batch, Member
from headrace_broker.store import Deposed
from tests.broker.stores import BINARY, LONG, consuming, drain, serving, tasks, waiting
from tests.support.servers import shard_of
from tests.support.waiting import eventually

FOUR = ["0", "1", "2", "3"]


def test_only_an_advert_lists_a_member(store):
    assert store.renew("a", LONG) is False
    assert store.members() == []
    assert store.renew("a", LONG, b"first") is False
    assert store.renew("a", LONG, BINARY) is True
    assert store.renew("a", LONG) is True
    assert store.members() == [Member("a", BINARY, True)]


def test_a_lease_runs_out_and_can_be_renewed_again(store):
    store.renew("a", 0.01, b"")
    eventually(lambda: store.members() == [Member("a", b"", False)])
    assert store.renew("a", LONG)
    assert store.members()[0].alive


def test_a_lease_that_ends_within_the_margin_does_not_count(store):
    store.renew("a", LONG, b"")
    assert [store.members(margin)[0].alive for margin in (LONG / 2, LONG + 1)] == [True, False]


def test_a_member_leaves_only_when_dead_and_without_claims(store):
    store.write(tasks(b"1"))
    serving(store, "subqueue").claim(1, 0)
    store.renew("idle", LONG, b"")
    store.renew("worker", 0)
    store.leave("worker")
    store.leave("idle")
    claims_shard = shard_of(store, "1")
    assert [member.id for member in claims_shard.members()] == ["idle", "worker"]
    store.renew("idle", 0)
    store.leave("idle")
    assert [member.id for member in claims_shard.members()] == ["worker"]


def test_members_share_inboxes_without_taking_from_the_living(store):
    first, second = consuming(store, *FOUR, member="a"), consuming(store, *FOUR, member="b")
    assert (first.inboxes, second.inboxes) == (set(FOUR), set())
    first.rebalance(FOUR, 1)
    second.rebalance(FOUR, 2)
    assert (first.inboxes, second.inboxes) == ({"0"}, {"1", "2"})
    second.rebalance(["3"], 2)
    first.rebalance(FOUR, 4)
    assert (first.inboxes, second.inboxes) == ({"0", "1", "2"}, {"3"})


def test_a_delivery_that_is_not_committed_comes_again_with_what_has_arrived_since(store):
    consumer = consuming(store, "0")
    store.write(Batch(sends={"0": [b"first"]}))
    assert consumer.exchange(None, 10, 0).messages == [b"first"]
    store.write(Batch(sends={"0": [b"second"]}))
    assert consumer.exchange(None, 10, 0).messages == [b"first", b"second"]
    assert consumer.exchange(Batch(), 10, 0).messages == []


def test_taking_one_inbox_of_a_dead_member_deposes_it_wholly(store):
    old = consuming(store, *FOUR, member="old")
    store.write(Batch(sends={"0": [b"m"]}))
    assert old.exchange(None, 10, 0).messages == [b"m"]
    store.renew("old", 0)
    new = consuming(store, "0", member="new")
    store.renew("old", LONG)
    with pytest.raises(Deposed):
        old.exchange(Batch(puts={"a": {"x": b"late"}}), 10, LONG)
    assert store.load(["a"]) == [{}]
    assert drain(new) == [b"m"]
    new.rebalance(FOUR, 4)
    assert new.inboxes == set(FOUR)


def test_a_lapsed_lease_alone_does_not_end_a_consumer(store):
    consumer = consuming(store, "0")
    store.renew("scheduler", 0)
    assert consumer.exchange(Batch(sends={"0": [b"m"]}), 10, 0).messages == [b"m"]


def test_a_new_consumer_ends_the_members_earlier_one(store):
    old = consuming(store, "0")
    new = consuming(store, "0")
    with pytest.raises(Deposed):
        old.rebalance(["0"], 1)
    with pytest.raises(Deposed):
        old.exchange(None, 10, 0)
    old.close()
    assert new.exchange(Batch(sends={"0": [b"m"]}), 10, 0).messages == [b"m"]


def test_an_uncommitted_delivery_goes_to_the_next_consumer(store):
    first = consuming(store, "0", member="a")
    first.exchange(Batch(sends={"0": [b"1"]}), 10, 0)
    assert first.exchange(Batch(sends={"0": [b"2"]}), 10, 0).messages == [b"2"]
    first.close()
    assert drain(consuming(store, "0", member="b")) == [b"2"]


def test_a_limit_of_zero_commits_without_fetching_so_that_a_busy_member_can_rebalance(store):
    consumer = consuming(store, "0")
    consumer.exchange(Batch(sends={"0": [b"1"]}), 10, 0)
    with pytest.raises(RuntimeError, match="Commit the last delivery"):
        consumer.rebalance(["0"], 0)
    assert consumer.exchange(Batch(sends={"0": [b"2"]}), 0, LONG).messages == []
    consumer.rebalance(["0"], 0)
    assert drain(consuming(store, "0", member="b")) == [b"2"]


def test_equal_batches_each_take_effect(store):
    consumer, batch = consuming(store, "0"), Batch(sends={"1": [b"m"]})
    consumer.exchange(batch, 10, 0)
    consumer.exchange(batch, 10, 0)
    assert drain(consuming(store, "1", member="b")) == [b"m", b"m"]


@pytest.mark.parametrize("limit", [1, 100, 5000])
def test_each_message_comes_once_and_in_order_within_its_inbox(store, limit):
    sent = {inbox: [f"{inbox}:{n}".encode() for n in range(400)] for inbox in FOUR}
    for start, end in [(0, 1), (1, 3), (3, 300), *((n, n + 10) for n in range(300, 400, 10))]:
        store.write(Batch(sends={inbox: messages[start:end] for inbox, messages in sent.items()}))
    received = drain(consuming(store, *FOUR), limit)
    assert {inbox: [m for m in received if m.startswith(inbox.encode())] for inbox in FOUR} == sent


def test_a_flooded_inbox_does_not_starve_the_others(store):
    store.write(Batch(sends={"0": [b"flood"] * 5000}))
    store.write(Batch(sends={"1": [b"quiet"]}))
    messages = consuming(store, *FOUR).exchange(None, 200, 0).messages
    assert b"quiet" in messages
    assert 200 <= len(messages) < 300


def test_small_deliveries_take_the_inboxes_in_turn(store):
    store.write(Batch(sends={inbox: [inbox.encode()] * 500 for inbox in FOUR}))
    consumer = consuming(store, *FOUR)
    assert len({consumer.exchange(Batch(), 1, 0).messages[0] for _ in FOUR}) == 4


def test_a_delivery_is_bounded_in_bytes(store):
    store.write(Batch(sends={"0": [bytes(1 << 20)] * 8}))
    consumer = consuming(store, "0")
    assert len(consumer.exchange(None, 100, 0).messages) == 4
    assert len(consumer.exchange(Batch(), 100, 0).messages) == 4


def test_a_waiting_exchange_returns_with_the_first_message_and_the_time_of_it(store):
    delivery = waiting(consuming(store, *FOUR).exchange, None, 10, LONG)
    sent = store.now()
    store.write(Batch(sends={"2": [BINARY]}))
    assert delivery.result().messages == [BINARY]
    assert sent <= delivery.result().now <= store.now()


@pytest.mark.parametrize("inboxes", [[], FOUR])
@pytest.mark.parametrize("timeout", [1e-6, 0.03])
def test_an_idle_exchange_waits_out_its_timeout(store, inboxes, timeout):
    consumer, started = consuming(store, *inboxes), time.monotonic()
    assert consumer.exchange(None, 10, timeout).messages == []
    assert time.monotonic() - started >= timeout - 0.002


def test_wake_ends_the_current_or_the_next_wait_only(store):
    consumer = consuming(store, "0")
    consumer.wake()
    assert consumer.exchange(None, 10, LONG).messages == []
    for _ in range(2):
        delivery = waiting(consumer.exchange, None, 10, LONG)
        consumer.wake()
        assert delivery.result().messages == []


@pytest.mark.one_shard("a consumer commits to its own shard")
def test_going_ahead_of_commits_delivers_each_message_once_and_reads_see_them(store):
    consumer, batch, seen = consuming(store, "0", "1"), None, []
    for number in range(6):
        store.write(Batch(sends={str(number % 2): [b"%d" % number]}))
    while messages := consumer.exchange(batch, 1, 0, ahead=True).messages:
        assert store.read(["progress"], "last") == [seen[-1] if seen else None]
        seen += messages
        batch = Batch(puts={"progress": {"last": seen[-1]}})
    assert sorted(seen) == [b"0", b"1", b"2", b"3", b"4", b"5"]
    assert consuming(store, "0", "1").exchange(None, 10, 0).messages == []


def test_an_inbox_has_the_age_of_its_oldest_message_until_a_commit_consumes_it(store):
    consumer = consuming(store, "0")
    store.write(Batch(sends={"0": [b"old"]}))
    eventually(lambda: store.inbox_ages(["0"])["0"] > 0.02)
    store.write(Batch(sends={"0": [b"new"], "1": [b"new"]}))
    consumer.exchange(None, 10, 0)
    ages = store.inbox_ages(["0", "1", "2"])
    assert list(ages) == ["0", "1"]
    assert ages["0"] > ages["1"] >= 0
    consumer.exchange(Batch(), 10, 0)
    assert list(store.inbox_ages(["0", "1"])) == ["1"]
