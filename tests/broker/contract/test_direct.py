import math

import msgpack
import pytest

from headrace_broker.batch import OPEN, ORIGIN, ROUTES, Batch, Creation, Ending, Launch, QueuedTask, Report
from headrace_broker.shards.store import by_shard, shards_of
from headrace_core import names
from tests.broker.stores import LONG, assert_posted, claim_all, serving


def offer(store, licence, value=b"1"):
    batch = Batch()
    batch.puts[ROUTES][licence] = value
    for shard in shards_of(store):
        shard.write(batch)


def launching(name, licence="good", priority=0):
    task = QueuedTask(name.encode(), priority, f"task of {name}".encode())
    return Creation(name, b"start", "inbox", "running", launch=Launch(licence, ("h", b"begun"), "flow", "sub", task))


def success(name, time, licence="good", message=b""):
    fields = ("h", b"ended", "n", name.encode())
    ending = Ending(licence, name, fields, time, "running", "ended", "channel", msgpack.packb(name), message)
    return Report(name.encode(), "inbox", b"done", ending=ending)


def members(store, index):
    return sorted(member for member, _ in store.scan(index, -math.inf, math.inf, 10_000))


@pytest.fixture(autouse=True)
def _licensed(store):
    offer(store, "good")


def test_a_launch_queues_its_task_once_and_tells_no_inbox(store):
    creations = [launching("a"), launching("b", priority=1)]
    assert store.create(creations) == [None] * 2
    creations.append(Creation("c", b"other", "inbox", "running"))
    assert claim_all(serving(store, "sub")) == [b"task of b", b"task of a"]
    assert store.create(creations) == [b"start", b"start", None]
    assert store.subqueues() == {}
    assert store.load(["a"]) == [{ORIGIN: b"start", "h": b"begun", OPEN: b""}]
    assert (members(store, "running"), members(store, names.FLOWS)) == (["a", "b", "c"], ["flow"])
    assert_posted(store, "inbox", [b"other"])


def test_unlike_launches_share_a_write(store):
    wanted = {"a": ("one", ()), "b": ("two", ("h", b"b")), "c": ("one", ("h", b"c", "g", b"")), "d": ("one", ())}
    tasks = {name: QueuedTask(name.encode(), 0, name.encode()) for name in wanted}
    creations = [
        Creation(name, b"start", "inbox", flow, launch=Launch("good", fields, flow, "sub", tasks[name], True))
        for name, (flow, fields) in wanted.items()
    ]
    began = store.now()
    assert store.create(creations) == [None] * 4
    common = {ORIGIN: b"start", OPEN: b""}
    assert store.load([*wanted]) == [common, common | {"h": b"b"}, common | {"h": b"c", "g": b""}, common]
    assert [members(store, index) for index in ("one", "two", names.FLOWS)] == [["a", "c", "d"], ["b"], ["one", "two"]]
    assert store.count(["one"], began - 0.001, store.now() + 0.001) == [3]
    assert sorted(claim_all(serving(store, "sub"))) == [task.data for task in tasks.values()]


def test_endings_leave_the_members_other_claims(store):
    records = [f"run {n:03}" for n in range(100)]
    store.create([launching(name) for name in records])
    claim_all(serving(store, "sub", member="w"))
    now = store.now()
    assert all(store.report("w", [success(name, now) for name in records[1:]]))
    assert (members(store, "running"), [*store.claims("w")]) == (records[:1], [records[0].encode()])


def test_a_launch_holds_its_blobs(store):
    store.put_blobs({"held": b"1", "loose": b"2"})
    store.create([launching("a")], {"a": ["held"]})
    assert OPEN in store.load(["a"])[0]
    assert store.sweep_blobs(0, 10) == ["loose"]


def test_a_launch_without_a_licence_is_an_ordinary_creation(store):
    store.create([launching("a", "withdrawn")])
    assert (store.load(["a"]), store.subqueues()) == ([{ORIGIN: b"start"}], {})
    assert_posted(store, "inbox", [b"start"])


@pytest.mark.parametrize("message", [b"", b"counted"])
def test_endings_are_stored_and_then_published_together(store, message):
    records = [f"run {n:04}" for n in range(2000)]
    store.create([launching(name) for name in records])
    assert len(claim_all(serving(store, "sub", member="w"))) == 2000
    subscription = store.subscribe("channel")
    now = store.now()
    reports = [success(name, now, message=message if name == records[7] else b"") for name in records]
    assert all(store.report("w", reports))
    notices = []
    while len(notices) < len(shards_of(store)):
        notices += map(msgpack.unpackb, subscription.receive(LONG))
    assert sorted(notices) == sorted(by_shard(store, records, str))
    subscription.close()
    assert not any(store.report("w", reports))
    assert store.load(records) == [{ORIGIN: b"start", "h": b"ended", "n": name.encode()} for name in records]
    assert (members(store, "running"), members(store, "ended"), store.claims("w")) == ([], records, {})
    assert_posted(store, "inbox", [message] if message else [])


@pytest.mark.parametrize("obstacle", ["closed", "repeated"])
def test_one_ending_that_cannot_take_effect_leaves_the_others_to_do_so(store, obstacle):
    records = [names.in_slot(name, 0) for name in "abc"]
    store.create([launching(name) for name in records])
    claim_all(serving(store, "sub", member="w"))
    if obstacle == "closed":
        store.write(Batch(puts={records[2]: {OPEN: None}}))
    now, reported = store.now(), records if obstacle == "closed" else [*records[:2], records[0]]
    assert store.report("w", [success(name, now) for name in reported]) == [True, True, obstacle == "closed"]
    assert (members(store, "ended"), members(store, "running")) == (records[:2], records[2:])
    assert_posted(store, "inbox", [b"done"] if obstacle == "closed" else [])


@pytest.mark.parametrize("obstacle", ["closed", "withdrawn", "no licence", "stale"])
def test_an_ending_that_cannot_take_effect_is_an_ordinary_report(store, obstacle):
    store.create([launching("a")])
    serving(store, "sub", member="w").claim(1, LONG)
    if obstacle == "closed":
        batch = Batch()
        batch.puts["a"][OPEN] = None
        store.write(batch)
    elif obstacle == "withdrawn":
        offer(store, "good", None)
    time = store.now() - 5 * (obstacle == "stale")
    assert store.report("w", [success("a", time, "" if obstacle == "no licence" else "good")]) == [True]
    assert store.load(["a"]) == [{ORIGIN: b"start", "h": b"begun"}]
    assert (members(store, "running"), store.claims("w")) == (["a"], {})
    assert_posted(store, "inbox", [b"done"])


def test_only_the_member_with_the_claim_can_end_a_record(store):
    store.create([launching("a")])
    assert store.report("w", [success("a", store.now())]) == [False]
    assert store.load(["a"]) == [{ORIGIN: b"start", "h": b"begun", OPEN: b""}]
