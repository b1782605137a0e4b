from headrace_broker import fleet
from tests.support.stand_in_scheduler import make_task
from tests.support.waiting import eventually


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
    assert (advert().draining, advert().pools[0].slots) == (False, 2)
    last = scheduler.send("step", {"n": 1, "slow": True})
    eventually(lambda: advert().draining)
    assert (advert().pools, advert().subqueues) == ((), ())
    gate.set()
    assert scheduler.result(last) == 1
    eventually(lambda: not worker.thread.is_alive())


def test_max_memory_ends_the_worker_after_some_work(gate, serve, scheduler):
    worker = serve(max_memory=1)
    assert scheduler.result(scheduler.send("step", {"n": 1})) == 1
    eventually(lambda: not worker.thread.is_alive())
