import asyncio

import pytest

from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_core.errors import HeadraceError
from headrace_core.messages import Done, Lost, Started
from headrace_worker.service import WorkerSettings
from tests.support.stand_in_scheduler import StandInScheduler, make_task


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


@pytest.mark.parametrize("settings", [{"threads": 0}, {"queues": "gpu"}, {"queues": ["a/b"]}, {"max_memory": -1}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(HeadraceError, match="invalid_declaration"):
        WorkerSettings(**settings)
