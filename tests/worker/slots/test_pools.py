import asyncio
import threading
import time

import pytest

from headrace_broker import fleet
from headrace_core.errors import HeadraceError
from headrace_core.messages import Done, Failed, Returned, Started
from headrace_core.packing import pack
from headrace_worker.slots.threads import ThreadPool
from headrace_worker.tasks.claims import Claims
from tests.support.stand_in_scheduler import make_task
from tests.support.waiting import eventually


def test_every_thread_is_used_and_no_more_is_claimed(gate, serve, scheduler, store):
    worker = serve(threads=3)
    tasks = scheduler.put([make_task("step", {"n": n, "slow": True}) for n in range(5)])
    eventually(lambda: scheduler.listen() or sum(bool(scheduler.heard(task, Started)) for task in tasks) == 3)
    assert len(store.claims(worker.member)) == 3
    gate.set()
    assert [scheduler.result(task) for task in tasks] == list(range(5))


def test_thousands_of_coroutines_run_at_once_without_threads(app, gate, serve, scheduler):
    everyone = asyncio.Barrier(2000)

    @app.action
    async def meet() -> int:
        await everyone.wait()
        return threading.get_ident()

    serve(threads=1)
    tasks = scheduler.put([make_task("meet") for _ in range(2000)])
    assert len({scheduler.result(task) for task in tasks}) == 1


def test_async_generators_take_no_threads_either(app, serve, scheduler):
    everyone = asyncio.Barrier(3)

    @app.action
    async def meet():
        yield await everyone.wait()

    serve(threads=1)
    tasks = scheduler.put([make_task("meet") for _ in range(3)])
    assert sorted(scheduler.result(task) for task in tasks) == [[0], [1], [2]]


@pytest.mark.parametrize("threads", [1, 2])
def test_tiny_tasks_do_not_wait_behind_one_that_turns_out_slow(gate, serve, scheduler, threads):
    before = [make_task("step") for _ in range(1000)]
    slow = make_task("step", {"slow": True})
    after = [make_task("step") for _ in range(20)]
    scheduler.put([*before, slow, *after])
    for _ in range(2 // threads):
        serve(threads=threads)
    assert all(isinstance(scheduler.hear(task), Done) for task in before + after)
    assert not scheduler.heard(slow, Done)


def test_a_high_priority_overtakes_a_backlog(app, serve, scheduler):
    order = []

    @app.action
    def note(name: str) -> None:
        order.append(name)
        time.sleep(0.01)

    scheduler.put([make_task("note", {"name": "low"}) for _ in range(500)])
    serve(threads=2)
    eventually(lambda: len(order) > 10)
    urgent = scheduler.send("note", {"name": "high"}, priority=1)
    sent = len(order)
    scheduler.hear(urgent)
    assert order.index("high") <= sent + 4


def test_only_the_named_queues_are_served(gate, serve, scheduler, store):
    serve(queues=["gpu"])
    scheduler.send("step")
    assert scheduler.result(scheduler.send("step", {"n": 1}, queue="gpu")) == 1
    assert list(store.subqueues()) == ["default/step/sealed"]


def test_a_star_finds_and_advertises_a_queue_that_nothing_declares(gate, serve, scheduler, store):
    worker = serve(queues=["*"])
    assert scheduler.result(scheduler.send("step", {"n": 1}, queue="surprise")) == 1
    eventually(lambda: "surprise/step/sealed" in fleet.live_members(store)[worker.member].subqueues)


def test_a_durable_queue_has_exactly_its_own_slots(app, gate, serve, scheduler, store):
    @app.queue("mail").worker(concurrency=2)
    def deliver(item):
        gate.wait(60)

    worker = serve(threads=1)
    items = scheduler.put([make_task("mail", {"item": n}) for n in range(4)])
    scheduler.hear(items[0], Started), scheduler.hear(items[1], Started)
    assert scheduler.result(scheduler.send("step", {"n": 3})) == 3
    assert set(store.claims(worker.member)) == {items[0].id, items[1].id}


def test_damage_fails_one_task_and_a_newer_format_goes_back(gate, serve, scheduler):
    scheduler.requeue = False
    damaged, newer = scheduler.send("step", data=b"\xc1junk"), scheduler.send("step", data=pack([99, "later"]))
    sound = scheduler.send("step", {"n": 1})
    serve()
    assert scheduler.result(sound) == 1
    assert scheduler.hear(damaged, Failed).failure.code == "damaged_message"
    assert scheduler.hear(newer, Returned).run == "run"


@pytest.fixture
def refused_reports(monkeypatch):
    """A worker's next writes of reports fail, one for each item of this list."""
    refused, before_reports = [], Claims._before_reports

    def refuse(claims):
        if refused:
            raise HeadraceError("store_unavailable", refused.pop())
        before_reports(claims)

    monkeypatch.setattr(Claims, "_before_reports", refuse)
    return refused


def test_a_worker_claims_again_once_its_reports_get_through(gate, serve, scheduler, refused_reports, monkeypatch):
    monkeypatch.setattr(ThreadPool, "tick", lambda *_: None)  # It wakes a thread only if the outage was long enough.
    refused_reports += ["The store is away."] * 1000
    tasks = [scheduler.send("step", {"n": 0})]
    serve(threads=1)
    eventually(lambda: len(refused_reports) < 1000)
    tasks += [scheduler.send("step", {"n": 1})]  # This ends any claim that was waiting.
    eventually(lambda: len(refused_reports) < 997)
    refused_reports.clear()
    tasks += [scheduler.send("step", {"n": 2})]
    assert [*map(scheduler.result, tasks)] == [0, 1, 2]


@pytest.mark.parametrize("refusals", [0, 2])
def test_a_claim_whose_reply_was_lost_goes_back(gate, serve, scheduler, store, refused_reports, refusals, monkeypatch):
    refused_reports += ["The store is away."] * refusals
    make_claimer = store.claimer

    def forgetful(member, subqueues):
        claimer = make_claimer(member, subqueues)

        def lose_reply(*arguments):
            del claimer.claim
            claimer.claim(*arguments)
            raise HeadraceError("store_unavailable", "The reply was lost.")

        claimer.claim = lose_reply
        return claimer

    monkeypatch.setattr(store, "claimer", forgetful)
    task = scheduler.send("step")
    serve()
    scheduler.hear(task)
    assert [type(event) for event in scheduler.events[task.id]] == [Returned, Done]
