"""No request passes 8 MiB, and a refusal is not an outage."""

import os
from contextlib import suppress

import pytest

from headrace_broker.batch import Batch, Creation, QueuedTask, Report
from headrace_broker.opening import open_store
from headrace_broker.redis.wire import Wire
from headrace_broker.store import Deposed
from headrace_core.errors import HeadraceError, is_outage
from tests.broker.stores import consuming, drain, refused, serving, tasks
from tests.support.waiting import eventually

LIMIT = 8 << 20
VALUE = os.urandom(60_000)
IDS = [b"%03d" % n for n in range(300)]


@pytest.fixture
def store(server):
    return open_store(server.url, "app")


@pytest.fixture
def sizes(monkeypatch):
    """Of each request and each reply."""
    send, poll, sizes = Wire.send, Wire.poll, []

    def size(reply):
        return sum(map(size, reply)) if isinstance(reply, list) else len(reply) if isinstance(reply, bytes) else 0

    monkeypatch.setattr(Wire, "send", lambda wire, data: sizes.append(len(data)) or send(wire, data))
    monkeypatch.setattr(Wire, "poll", lambda wire, wait: sizes.append(size(reply := poll(wire, wait))) or reply)
    return sizes


def staged(server):
    return server.client().keys("*:staged*")


@pytest.mark.chaos
def test_every_operation_takes_any_amount_in_requests_and_replies_under_the_limit(server, store, sizes):
    consumer, claimer = consuming(store, "0"), serving(store, "a", "b")
    queued = [QueuedTask(id, 0, id + VALUE) for id in IDS]
    fields = {id.decode(): VALUE for id in IDS}
    consumer.exchange(Batch(puts={"r": fields}, tasks={"a": queued[::2], "b": queued[1::2]}), 0, 0)
    assert store.pick("r", list(fields)) == [VALUE] * len(IDS)
    claimed = []
    while more := claimer.claim(1000, 0):
        claimed += more
    assert claimed == [task.data for task in queued]
    assert sorted(store.claims("worker")) == IDS
    assert all(store.report("worker", [Report(id, "0", VALUE) for id in IDS]))
    assert store.create([Creation(id.decode(), VALUE, "0", "runs") for id in IDS]) == [None] * len(IDS)
    store.write(Batch(sends={"0": [VALUE] * len(IDS)}))
    assert drain(consumer) == [VALUE] * 3 * len(IDS)
    names = [f"{n:0100}" for n in range(100_000)]
    assert store.read(names, "o") == [None] * len(names)
    assert store.aborted("worker", [name.encode() for name in names])[-1] == names[-1].encode()
    assert max(sizes) < LIMIT
    assert staged(server) == []


def test_a_large_commit_that_is_cut_off_writes_nothing_and_takes_effect_once_when_repeated(server, store, monkeypatch):
    def send_twice_then_fail(wire, data):
        if len(data) > 1 << 20 and next(pieces) == 2:
            raise ConnectionResetError
        send(wire, data)

    consumer, send, pieces = consuming(store, "0"), Wire.send, iter(range(1000))
    batch = Batch(puts={"r": {"x": b"1"}}, sends={"0": [VALUE] * len(IDS)})
    monkeypatch.setattr(Wire, "send", send_twice_then_fail)
    with refused("store_unavailable"):
        consumer.exchange(batch, 0, 0)
    assert (store.load(["r"]), store.inbox_ages(["0"])) == ([{}], {})
    consumer.exchange(batch, 0, 0)
    assert len(drain(consumer)) == len(IDS)
    (abandoned,) = server.client().zrange("headrace:{app}:staged", 0, -1)
    server.client().zadd("headrace:{app}:staged", {abandoned: 0})
    store.sweep_blobs(0, 10)
    assert staged(server) == []


def test_a_large_request_that_is_turned_down_leaves_no_pieces(server, store):
    consumer = consuming(store, "0")
    store.consumer("scheduler")
    with pytest.raises(Deposed):
        consumer.exchange(Batch(sends={"0": [VALUE] * len(IDS)}), 0, 0)
    server.client().config_set("maxmemory", 1)
    with refused("store_full"):
        store.create([Creation(id.decode(), VALUE, "0", "runs") for id in IDS])
    assert staged(server) == []


@pytest.mark.parametrize("setting", ["proto-max-bulk-len", "client-query-buffer-limit"])
def test_requests_shrink_to_fit_a_server_with_the_lowest_limits(server, store, setting):
    def commit():
        with suppress(HeadraceError):
            return consumer.exchange(Batch(sends={"0": [VALUE] * 50}), 0, 0)

    server.client().config_set(setting, "1mb")
    consumer = consuming(store, "0")
    eventually(commit)
    assert len(drain(consumer)) == 50
    store.put_blob("d", [VALUE * 50])
    assert b"".join(store.get_blob("d")) == VALUE * 50


def test_a_blob_that_loses_to_a_rival_leaves_no_chunk_behind(server, store):
    store.put_blob("d", [VALUE])
    store.put_blobs({"d": VALUE})
    assert server.client().hlen("headrace:{app}:chunks:d") == 1


def test_the_sweep_finds_a_blob_whose_script_never_ran(server, store, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    server.client().script_flush()
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(store.server, "call", die)
        store.put_blobs({"d": VALUE}, ttl=60)
    assert server.client().exists("headrace:{app}:chunks:d")
    assert store.sweep_blobs(0, 10) == ["d"]


def test_blobs_that_are_sent_ahead_are_sent_again_if_that_failed(server, store):
    store.put_blobs({"earlier": VALUE})
    server.client().config_set("maxmemory", 1)
    finish = store.send_blobs({"d": VALUE}, False, 60)
    with refused("store_full"):
        finish()
    server.client().config_set("maxmemory", 0)
    finish()
    server.client().client_pause(60_000, all=False)
    finish = store.send_blobs({"e": VALUE}, False, 60)
    server.client().client_kill_filter(_type="normal")
    server.client().client_unpause()
    finish()
    assert store.get_blobs(["d", "e"]) == [VALUE, VALUE]


def test_a_download_goes_on_when_its_connection_is_closed(server, store):
    store.put_blob("d", parts := [bytes([number]) * 1000 for number in range(5)])
    chunks = store.get_blob("d")
    first = next(chunks)
    server.client().client_kill_filter(_type="normal")
    assert [first, *chunks] == parts


def test_a_large_blob_takes_little_more_of_the_servers_memory_than_its_size(server, store):
    store.put_blob("d", [data := VALUE * 200])
    assert server.client().memory_usage("headrace:{app}:chunks:d", samples=0) < 1.1 * len(data)


def test_a_full_server_takes_a_large_result_but_no_large_argument(server, store):
    server.client().config_set("maxmemory", 1)
    with refused("store_full"):
        store.put_blobs({"argument": VALUE})
    store.put_blobs({"result": VALUE}, settling=True)
    assert store.get_blobs(["argument", "result"]) == [None, VALUE]


def test_a_request_that_the_server_would_refuse_again_is_no_outage(server, store):
    server.client().set("headrace:{app}:tasks", "something else wrote this")
    with refused("store_refused", "WRONGTYPE") as caught:
        store.write(tasks(b"1"))
    assert not is_outage(caught.value)
