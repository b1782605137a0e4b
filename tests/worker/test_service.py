import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_core import names, records
from headrace_core.context import context
from headrace_core.errors import HeadraceError
from headrace_core.messages import Done, Failed, Lost, Returned, Started
from headrace_core.packing import pack
from headrace_worker.service import WorkerSettings
from tests.support.stand_in_scheduler import StandInScheduler, make_task
from tests.support.waiting import eventually


@pytest.fixture
def gate(app):
    """Declares `step`, which waits for the gate if it is `slow`."""
    gate = threading.Event()

    @app.action
    def step(n: int = 0, slow: bool = False) -> int:
        if slow:
            gate.wait(60)
        return n

    yield gate
    gate.set()


def test_plain_and_async_actions_run_on_either_store(app, gate, serve, store_url):
    @app.action
    async def double(n: int) -> int:
        await asyncio.sleep(0)
        return 2 * n

    store = open_store(store_url, app.name + "-own")
    scheduler = StandInScheduler(store, app)
    serve(store)
    tasks = scheduler.put([make_task(name, {"n": n}, f"run{n}") for n in range(500) for name in ("step", "double")])
    assert [scheduler.result(task) for task in tasks] == [m for n in range(500) for m in (n, 2 * n)]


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


def test_a_drain_finishes_what_started_and_claims_nothing_new(app, gate, serve, scheduler, store):
    calls = []

    @app.on_worker_start
    async def opened():
        calls.append(asyncio.get_running_loop())

    @app.on_worker_stop
    async def closed():
        calls.append(asyncio.get_running_loop())

    worker = serve()
    slow = scheduler.send("step", {"n": 7, "slow": True})
    assert scheduler.hear(slow, Started).worker == worker.member
    worker.stop()
    late = scheduler.send("step")
    assert worker.member in fleet.live_members(store)
    gate.set()
    assert scheduler.result(slow) == 7
    worker.thread.join()
    assert not scheduler.heard(late, Done)
    assert calls == [calls[0]] * 2
    assert worker.member not in [member.id for member in store.members()]


def test_an_abandoned_attempt_is_lost_rather_than_failed(app, serve, scheduler):
    @app.action
    async def forever() -> None:
        await asyncio.Event().wait()

    worker = serve()
    task = scheduler.send("forever")
    scheduler.hear(task, Started)
    worker.stop(abandon=True)
    assert isinstance(scheduler.hear(task), Lost)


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


def test_progress_is_reported_and_an_abort_is_seen(app, serve, scheduler):
    @app.action
    def crawl() -> str:
        context().progress(1, 4)
        eventually(lambda: context().cancelled)
        return "stopped"

    serve()
    task = scheduler.send("crawl")
    eventually(lambda: scheduler.listen() or any(event.progress == (1, 4) for event in scheduler.heard(task, Started)))
    scheduler.abort(task)
    assert scheduler.result(task) == "stopped"


@pytest.mark.parametrize(
    ("action", "timeout", "code"),
    [("spin", 0.01, "attempt_timed_out"), ("hang", 0.01, "attempt_timed_out"), ("hang", None, "cancelled")],
)
def test_an_aborted_attempt_is_interrupted(app, serve, scheduler, action, timeout, code):
    @app.action
    def spin() -> None:
        for _ in range(60_000):
            time.sleep(0.001)

    @app.action
    async def hang() -> None:
        await asyncio.sleep(60)

    serve()
    task = scheduler.send(action, timeout=timeout)
    scheduler.hear(task, Started)
    scheduler.abort(task)
    failure = scheduler.hear(task).failure
    assert failure.code == code
    assert f"in {action}" in failure.traceback


def test_the_slot_of_a_stuck_thread_comes_back(gate, serve, scheduler):
    serve(threads=1)
    stuck = scheduler.send("step", {"slow": True}, timeout=0.01)
    scheduler.hear(stuck, Started)
    scheduler.abort(stuck)
    assert scheduler.result(scheduler.send("step", {"n": 5})) == 5
    assert scheduler.hear(stuck).failure.code == "attempt_timed_out"


def test_a_marked_task_starts_only_after_its_mark_and_not_in_a_halted_run(gate, serve, scheduler, store):
    scheduler.requeue = False
    halt = Batch()
    halt.puts[names.run_record("halted")][records.HALT] = b"1"
    store.write(halt)
    serve()
    for run, role, ending in [("live", "call", Done), ("halted", "call", Returned), ("halted", "undo", Done)]:
        task = scheduler.send("step", run=run, marked=True, role=role)
        scheduler.hear(task, ending)
        assert [type(event) for event in scheduler.events[task.id]] == [Started, ending]


def test_a_late_result_is_dropped_unless_it_is_evidence(gate, serve, scheduler, store):
    worker = serve()
    plain, marked = (scheduler.send("step", {"slow": True}, marked=flag) for flag in (False, True))
    scheduler.hear(plain, Started), scheduler.hear(marked, Started)
    eventually(lambda: sum(attempt.announced for attempt in worker._claims.attempts.copy()) == 2)
    fleet.bury(store, worker.member)
    gate.set()
    worker.stop()
    worker.thread.join()
    scheduler.hear(marked, Done)
    assert [type(event) for event in scheduler.events[plain.id]] == [Started, Lost]


@pytest.mark.parametrize(("losses", "largest"), [(2, 20), (4, 8), (5, 1)])
def test_suspects_run_in_groups_of_their_size_while_a_long_action_goes_on(app, gate, serve, scheduler, losses, largest):
    running, sizes = set(), []

    @contextmanager
    def counted():
        running.add(mine := object())
        yield
        sizes.append(len(running))
        running.remove(mine)

    @app.action
    async def awaits() -> None:
        with counted():
            await asyncio.sleep(0.5 if largest > 1 else 0.01)

    @app.action
    def blocks() -> None:
        with counted():
            time.sleep(0.5 if largest > 1 else 0.01)

    serve()
    scheduler.hear(scheduler.send("step", {"slow": True}), Started)
    for task in scheduler.put([make_task(name, losses=losses) for name in ["awaits"] * 17 + ["blocks"] * 3]):
        scheduler.result(task)
    assert largest // 2 < max(sizes) <= largest


def test_damage_fails_one_task_and_a_newer_format_goes_back(gate, serve, scheduler):
    scheduler.requeue = False
    damaged, newer = scheduler.send("step", data=b"\xc1junk"), scheduler.send("step", data=pack([99, "later"]))
    sound = scheduler.send("step", {"n": 1})
    serve()
    assert scheduler.result(sound) == 1
    assert scheduler.hear(damaged, Failed).failure.code == "damaged_message"
    assert scheduler.hear(newer, Returned).run == "run"


def test_max_tasks_ends_the_worker_after_that_many(app, gate, serve, scheduler, store):
    @app.action
    async def idle() -> None: ...

    scheduler.put([make_task("step") for _ in range(10)])
    worker = serve(max_tasks=4)
    eventually(lambda: not worker.thread.is_alive())
    eventually(lambda: scheduler.listen() or store.subqueues()["default/step/sealed"][0] == 6)


def test_a_worker_at_max_tasks_offers_no_slots_while_it_finishes(gate, serve, scheduler, store):
    def advert():
        (found,) = (each for each in fleet.live_members(store).values() if each.role == "worker")
        return found

    worker = serve(max_tasks=1, threads=2)
    assert (advert().draining, advert().slots) == (False, 2)
    last = scheduler.send("step", {"n": 1, "slow": True})
    eventually(lambda: advert().draining)
    assert (advert().slots, advert().subqueues) == (0, ())
    gate.set()
    assert scheduler.result(last) == 1
    eventually(lambda: not worker.thread.is_alive())


def test_max_memory_ends_the_worker_after_some_work(gate, serve, scheduler):
    worker = serve(max_memory=1)
    assert scheduler.result(scheduler.send("step", {"n": 1})) == 1
    eventually(lambda: not worker.thread.is_alive())


@pytest.mark.parametrize("settings", [{"threads": 0}, {"queues": "gpu"}, {"queues": ["a/b"]}, {"max_memory": -1}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(HeadraceError, match="invalid_declaration"):
        WorkerSettings(**settings)


def test_a_claim_whose_reply_was_lost_goes_back(gate, serve, scheduler, store, monkeypatch):
    make_claimer = store.claimer

    def forgetful(member, subqueues):
        claimer = make_claimer(member, subqueues)

        def lose_reply(limit, timeout):
            del claimer.claim
            claimer.claim(limit, timeout)
            raise HeadraceError("store_unavailable", "The reply was lost.")

        claimer.claim = lose_reply
        return claimer

    monkeypatch.setattr(store, "claimer", forgetful)
    task = scheduler.send("step")
    serve()
    scheduler.hear(task)
    assert [type(event) for event in scheduler.events[task.id]] == [Returned, Done]
