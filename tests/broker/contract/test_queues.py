import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace_broker.batch import Batch, QueuedTask, Recall, Report
from tests.broker.stores import BINARY, LONG, assert_posted, claim_all, consuming, drain, serving, tasks, waiting

TOP = 2**53 - 1


@pytest.mark.one_shard("shards take turns with tasks of equal priority: see tests/broker/shards")
@pytest.mark.parametrize("subqueues", [1, 2, 20])
def test_tasks_come_by_priority_and_then_in_byte_order_across_subqueues(store, subqueues):
    dice = random.Random(subqueues)
    ids = sorted({bytes(dice.choices(b"\0aB\xff", k=dice.randint(1, 6))) for _ in range(400)})
    entries = [QueuedTask(task, dice.choice([-TOP, 1 - TOP, 0, TOP - 1, TOP]), task) for task in ids]
    batch = Batch()
    for entry in dice.sample(entries, len(entries)):
        batch.tasks[f"subqueue {dice.randrange(subqueues)}"].append(entry)
    store.write(batch)
    claimer, claimed = serving(store, *batch.tasks, "empty"), []
    for limit in (1, 2, 7, 100):
        claimed += claimer.claim(limit, LONG)
    assert len(claimed) == 110
    claimed += claimer.claim(1000, LONG)
    assert claimed == [entry.id for entry in sorted(entries, key=lambda entry: -entry.priority)]
    assert store.subqueues() == {}


def test_a_claimer_takes_only_from_its_own_subqueues(store):
    store.write(tasks(b"2", b"1", subqueue="gpu"))
    store.write(tasks(b"3", subqueue="gpu-é"))
    assert serving(store, "gp", "pu", "gpu-é").claim(10, 0) == [b"3"]
    assert serving(store).claim(10, 0.001) == []
    assert store.subqueues() == {"gpu": (2, b"1")}


def test_a_member_without_a_live_lease_gets_nothing_and_hinders_nobody(store):
    lapsed = serving(store, "subqueue", member="lapsed")
    store.renew("lapsed", 0)
    store.write(tasks(b"1"))
    assert lapsed.claim(1, 0.01) == store.claimer("stranger", ["subqueue"]).claim(1, 0) == []
    assert serving(store, "subqueue").claim(1, LONG) == [b"1"]


def test_one_write_wakes_as_many_claimers_as_it_has_tasks_for(store):
    claims = [waiting(serving(store, "subqueue", "other", member=name).claim, 1, LONG) for name in "abc"]
    store.write(tasks(b"1", b"2", b"3"))
    assert sorted(claim.result() for claim in claims) == [[b"1"], [b"2"], [b"3"]]


def test_no_task_is_claimed_twice(store):
    ids = [b"%03d" % n for n in range(300)]
    store.write(tasks(*ids))

    def work(name):
        return claim_all(serving(store, "subqueue", member=name), 3)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(task for claimed in pool.map(work, "abcd") for task in claimed) == ids


def test_wake_ends_the_current_or_the_next_claim_only(store):
    claimer = serving(store, "subqueue")
    claimer.wake()
    assert claimer.claim(1, LONG) == []
    for _ in range(2):
        claim = waiting(claimer.claim, 1, LONG)
        claimer.wake()
        assert claim.result() == []


def test_adding_a_task_again_changes_nothing_while_it_exists(store):
    store.write(tasks(b"1"))
    claimer = serving(store, "subqueue")
    claimer.claim(1, 0)
    store.write(tasks(b"2"))
    store.write(Batch(tasks={"subqueue": [QueuedTask(b"1", 0, b"again"), QueuedTask(b"2", 0, b"again")]}))
    assert claimer.claim(10, 0) == [b"2"]
    store.report("worker", [Report(b"1", "0", b"")])
    store.write(Batch(tasks={"subqueue": [QueuedTask(b"1", 0, b"first"), QueuedTask(b"1", 0, b"again")]}))
    assert claimer.claim(10, 0) == [b"first"]


@pytest.mark.parametrize("confirm", [False, True])
def test_reports_count_only_while_the_claim_stands(store, confirm):
    store.write(tasks(b"1", b"2"))
    claim_all(serving(store, "subqueue"))
    store.write(tasks(b"waiting"))
    assert store.report("other", [Report(b"1", "0", b"forged")], confirm=confirm) == [False]
    reports = [
        Report(b"1", "0", b"started", final=False),
        Report(b"1", "0", BINARY),
        Report(b"1", "0", b"twice"),
        Report(b"waiting", "0", b"unclaimed"),
        Report(b"2", "0", b"", final=False),
    ]
    assert store.report("worker", reports, confirm=confirm) == [True, True, False, False, True]
    assert store.report("worker", reports[1:2], confirm=confirm) == [False]
    assert_posted(store, "0", [b"started", BINARY, b""])
    assert store.claims("worker") == {b"2": b"2"}


@pytest.mark.one_shard("a shard is sent only the reports of its own tasks")
@pytest.mark.parametrize("odd_one", ["none", "unclaimed", "repeated", "not final", "elsewhere"])
def test_many_reports_for_one_inbox_are_each_judged_alone(store, odd_one):
    ids = [b"%03d" % n for n in range(100)]
    store.write(tasks(*ids, b"waiting"))
    assert serving(store, "subqueue").claim(100, 0) == ids
    reports = [Report(id, "0", id) for id in ids]
    reports[70] = {
        "none": reports[70],
        "unclaimed": Report(b"waiting", "0", b"070"),
        "repeated": Report(b"000", "0", b"070"),
        "not final": Report(b"070", "0", b"070", final=False),
        "elsewhere": Report(b"070", "1", b"070"),
    }[odd_one]
    refused = odd_one in ("unclaimed", "repeated")
    assert store.report("worker", reports) == [id != b"070" or not refused for id in ids]
    assert drain(consuming(store, "0")) == [id for id in ids if id != b"070" or odd_one in ("none", "not final")]
    assert list(store.claims("worker")) == ([] if odd_one in ("none", "elsewhere") else [b"070"])
    assert serving(store, "subqueue").claim(100, 0) == [b"waiting"]


@pytest.mark.one_shard("a shard is sent only the reports of its own tasks")
def test_many_reports_leave_the_members_other_claims(store):
    ids = [b"%03d" % n for n in range(100)]
    store.write(tasks(*ids))
    assert serving(store, "subqueue").claim(100, 0) == ids
    assert all(store.report("worker", [Report(id, "0", id) for id in ids[1:]]))
    assert list(store.claims("worker")) == ids[:1]


def test_anyone_can_recover_the_tasks_of_a_dead_member(store):
    ids = [b"%04d" % n for n in range(9000)]
    store.write(tasks(*ids))
    assert sorted(claim_all(serving(store, "subqueue"))) == ids
    store.renew("worker", 0)
    assert store.claims("worker") == {task: task for task in ids}
    assert store.aborted("worker", ids) == []
    assert store.report("worker", [Report(task, "0", task) for task in ids]) == [True] * 9000
    store.leave("worker")
    assert store.members() == []
    assert_posted(store, "0", ids)


def test_recalling_a_waiting_task_removes_it_and_sends_one_receipt(store):
    store.write(tasks(b"1"))
    recall = Recall("subqueue", b"1", "0", b"receipt")
    store.write(Batch(recalls=[recall, recall, Recall("subqueue", b"gone", "0", b"no", abort=True)]))
    assert_posted(store, "0", [b"receipt"])
    assert store.subqueues() == {}
    claim = waiting(serving(store, "subqueue").claim, 1, LONG)
    store.write(tasks(b"gone"))
    assert claim.result() == [b"gone"]
    assert store.aborted("worker", [b"gone"]) == []


def test_recalling_a_claimed_task_leaves_the_claim_and_may_abort_it(store):
    store.write(tasks(b"1", b"2", b"3"))
    claimer = serving(store, "subqueue")
    claim_all(claimer)
    store.write(Batch(recalls=[Recall("subqueue", b"1", "0", b"no"), Recall("subqueue", b"2", "0", b"no", abort=True)]))
    assert store.aborted("worker", [b"1", b"2", b"3", b"unknown"]) == [b"2", b"unknown"]
    assert store.report("worker", [Report(b"2", "0", b"stopped")]) == [True]
    assert_posted(store, "0", [b"stopped"])
    store.write(tasks(b"2"))
    claimer.claim(1, 0)
    assert store.aborted("worker", [b"2"]) == []
