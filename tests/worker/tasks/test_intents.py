"""Irreversible tasks on a store whose confirmations the test holds back."""

import math
import threading

import pytest

from headrace_broker import fleet
from headrace_broker.batch import CAUTIONS, ORIGIN, Batch
from headrace_core import names
from headrace_core.messages import Admission, Lost, Ready, Returned, Started, Submission
from headrace_core.packing import pack
from headrace_core.selection import Selection
from tests.support.stand_in_scheduler import make_task
from tests.support.waiting import eventually


@pytest.fixture
def disk(store, monkeypatch):
    """Intents are confirmed once this is set."""
    synced = threading.Event()
    monkeypatch.setattr(store, "confirm_intents", lambda _, intents: synced.wait(60) and set(intents))
    yield synced
    synced.set()


@pytest.fixture
def charges(app):
    charges = []
    app.action(lambda: charges.append(1), name="charge", tier="irreversible")
    app.action(lambda: "done", name="plain")
    return charges


def test_waiting_for_the_disk_takes_no_slot(store, scheduler, serve, disk, charges):
    tasks = scheduler.put([make_task("charge", marked=True) for _ in range(1500)])
    worker = serve(threads=1)
    assert scheduler.result(scheduler.send("plain")) == "done"
    assert (charges, len(store.claims(worker.member)) in range(1024, 1300)) == ([], True)
    disk.set()
    assert [scheduler.result(task) for task in tasks] == [None] * len(charges)


def test_an_async_action_waits_likewise(app, scheduler, serve, disk):
    @app.action(tier="irreversible")
    async def charge():
        return "charged"

    @app.action
    async def plain():
        return "done"

    serve(coroutines=1)
    task = scheduler.send("charge", marked=True)
    assert (scheduler.result(scheduler.send("plain")), scheduler.heard(task, Started)) == ("done", [])
    disk.set()
    assert scheduler.result(task) == "charged"


def test_a_worker_that_drains_hands_back_what_is_unconfirmed(store, scheduler, serve, disk, charges):
    worker, task = serve(), scheduler.send("charge", marked=True)
    eventually(lambda: store.claims(worker.member))
    worker.stop()
    scheduler.hear(task, Returned)
    assert charges == []


def test_confirmed_tasks_that_find_no_slot_go_back_and_a_dead_worker_leaves_them_unmarked(app, store, scheduler, serve):
    released = threading.Event()
    app.action(lambda: released.wait(60), name="charge", tier="irreversible")
    scheduler.requeue = False
    tasks = scheduler.put([make_task("charge", marked=True) for _ in range(5)])
    worker = serve(threads=1)
    eventually(lambda: scheduler.listen() or any(scheduler.heard(task, Started) for task in tasks))
    others = [task for task in tasks if not scheduler.heard(task, Started)]
    assert len(others) == 4
    scheduler.hear(others[0], Returned)
    fleet.bury(store, worker.member)
    for task in others:
        scheduler.hear(task, Returned | Lost)
        assert scheduler.heard(task, Started) == []
    released.set()


def test_long_plain_tasks_do_not_starve_an_older_irreversible_one(app, scheduler, serve, disk, charges):
    turns = threading.Semaphore(0)
    app.action(lambda: turns.acquire(timeout=60), name="long")
    charge, first, *_ = scheduler.put([make_task("charge", marked=True), *(make_task("long") for _ in range(3))])
    serve(threads=1)
    scheduler.hear(first, Started)
    disk.set()
    scheduler.hear(charge, Returned)
    scheduler.listen()
    turns.release()
    assert scheduler.result(charge) is None
    turns.release(2)


def test_a_task_that_is_ahead_of_its_limit_starts_only_once_it_is_admitted(store, scheduler, serve, disk, charges):
    disk.set()
    worker = serve()
    admitted, refused, untold = tasks = [scheduler.send("charge", marked=True, ahead=True) for _ in range(3)]
    for task in tasks:
        scheduler.hear(task, Ready)
    assert charges == []
    store.write(Batch(notices={worker.member: pack([Admission(admitted.id, True), Admission(refused.id, False)])}))
    scheduler.result(admitted)
    scheduler.hear(refused, Returned)
    worker.stop()
    scheduler.hear(untold, Returned)
    assert charges == [1]


@pytest.mark.parametrize("halt", ["pause", "caution"])
def test_one_that_is_admitted_after_a_pause_or_a_caution_goes_back(store, scheduler, serve, disk, charges, halt):
    disk.set()
    worker, scheduler.requeue = serve(), False
    scheduler.hear(task := scheduler.send("charge", marked=True, ahead=True), Ready)
    if halt == "pause":
        store.pause("default", True)
    else:
        origin = {names.run_record("run"): {ORIGIN: pack(Submission("run", b"", "charge", b""))}}
        store.write(Batch(puts=origin, scores={CAUTIONS: {Selection(flow="charge").as_caution("id"): math.inf}}))
    store.write(Batch(notices={worker.member: pack([Admission(task.id, True)])}))
    scheduler.hear(task, Returned)
    assert charges == []
