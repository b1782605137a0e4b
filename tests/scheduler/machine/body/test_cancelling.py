import asyncio
import threading
from contextlib import suppress

import pytest

import headrace as hr
from tests.support.stage import refusal, states
from tests.support.waiting import eventually


@pytest.fixture
def blocking(app, threaded):
    """Declares an action that lasts until the test lets it end."""
    may_end = threading.Event()

    def declare(name, **options):
        def action():
            threaded.log.append(name)
            while not may_end.wait(0.005):
                pass
            return name

        return app.action(action, name=name, **options)

    declare.release = may_end.set
    yield declare
    may_end.set()


def test_asyncio_keeps_durable_time(app, virtual):
    async def after(seconds):
        return await asyncio.sleep(seconds, seconds)

    @app.flow
    async def flow():
        order = [await next for next in asyncio.as_completed([after(300), after(100), after(200)])]
        done, pending = await asyncio.wait([asyncio.create_task(after(n)) for n in (5, 500)], timeout=50)
        for task in pending:
            task.cancel()
        try:
            async with asyncio.timeout(60):
                await hr.wait_for("never")
        except TimeoutError:
            order.append("timeout")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(hr.apply(str, n)) for n in range(2)]
        return order, [task.result() for task in (*done, *tasks)], await asyncio.wait_for(after(1), 2)

    began = virtual.now()
    assert virtual.start(flow).result() == ([100, 200, 300, "timeout"], [5, "0", "1"], 1)
    assert virtual.now() - began == pytest.approx(300 + 50 + 60 + 1, abs=0.1)


def test_a_task_group_fails_the_run_with_its_call(app, stage):
    broken = stage.step("broken", fails=1)

    @app.flow
    async def flow():
        async with asyncio.TaskGroup() as group:
            group.create_task(hr.wait_for("go"))
            group.create_task(broken())

    run = stage.start(flow)
    assert stage.failure(run).node == "root.broken"
    assert states(run) == {"go": "cancelled", "broken": "failed"}
    run.retry()
    stage.waits(run, "signal")
    run.signal("go")
    run.result(20)


@pytest.mark.parametrize("nested", [False, True])
def test_an_irreversible_call_gives_its_outcome_and_the_cancellation_comes_next(app, threaded, blocking, nested):
    charge, ship = blocking("charge", tier="irreversible"), threaded.step("ship")

    @app.flow
    async def flow():
        seen = []

        async def order():
            seen.append(await (asyncio.create_task(charge()) if nested else charge()))
            await ship()

        task = asyncio.create_task(order())
        await hr.wait_for("stop")
        task.cancel()
        await asyncio.wait([task])
        return seen, task.cancelled()

    run = threaded.start(flow)
    eventually(lambda: threaded.log)
    run.signal("stop")
    run.status()
    blocking.release()
    assert (run.result(20), threaded.log) == ((["charge"], True), ["charge"])


def test_a_timeout_that_an_irreversible_call_outlasts_leaves_no_cancellation_behind(app, virtual):
    @app.action(tier="irreversible")
    def charge():
        virtual.take(10)
        return "paid"

    @app.flow
    async def flow():
        async with asyncio.timeout(1):
            receipt = await charge()
        return receipt, await asyncio.wait_for(charge(), 1), await hr.apply(str, 1)

    assert virtual.start(flow).result() == ("paid", "paid", "1")


def test_a_compensable_call_is_undone_before_its_await_raises(app, virtual):
    after = virtual.step("after")

    @app.action(tier="compensable")
    def reserve():
        virtual.take(10)

    reserve.undo(lambda result: virtual.log.append("undo"))

    @app.flow
    async def flow():
        try:
            await asyncio.wait_for(reserve(), 1)
        except TimeoutError:
            await after()

    virtual.start(flow).result()
    assert virtual.log == ["undo", "after"]


def test_a_sealed_call_is_not_waited_for(app, threaded, blocking):
    slow = blocking("slow")

    @app.flow
    async def flow():
        task = asyncio.create_task(slow())
        await hr.wait_for("stop")
        task.cancel()
        return "done"

    run = threaded.start(flow)
    eventually(lambda: threaded.log)
    run.signal("stop")
    assert run.result(20) == "done"


def test_cancelling_the_run_raises_in_the_body_and_its_clean_up_may_be_irreversible(app, stage):
    reserve, refund = stage.step("reserve", tier="compensable"), stage.step("refund", tier="irreversible")
    tidy = stage.step("tidy")

    async def background():
        try:
            await asyncio.sleep(1000)
        finally:
            await tidy()

    @app.flow
    async def flow():
        task = asyncio.create_task(background())
        try:
            await hr.wait_for("never")
        except asyncio.CancelledError:
            await asyncio.wait([task])
            await refund()
            await reserve()
            raise

    run = stage.start(flow)
    stage.waits(run, "signal")
    run.cancel()
    assert stage.cancelled(run)
    assert stage.log == ["tidy", "refund", "reserve", "undo reserve"]


def test_a_second_cancel_cuts_the_clean_up_short(app, stage):
    @app.flow
    async def stubborn():
        while True:
            try:
                await hr.wait_for("never")
            except BaseException:
                continue

    run = stage.start(stubborn)
    stage.waits(run, "signal")
    run.cancel()
    eventually(lambda: "never#2" in states(run))
    run.cancel()
    assert stage.cancelled(run)


def test_a_deadline_lets_the_body_clean_up(app, virtual):
    tidy = virtual.step("tidy")

    @app.flow(deadline=5)
    async def flow():
        try:
            await hr.wait_for("go")
        finally:
            await tidy()

    run = virtual.start(flow)
    assert (virtual.failure(run).code, virtual.log) == ("deadline_exceeded", ["tidy"])
    run.retry()
    run.signal("go")
    run.result(20)


def test_an_unknown_outcome_ends_the_run_without_entering_the_body(app, virtual):
    tidy = virtual.step("tidy")

    @app.action(tier="irreversible", timeout=1)
    def charge() -> str:
        virtual.take(10)
        return "late"

    @app.flow
    async def flow():
        try:
            return await charge()
        finally:
            await tidy()

    run = virtual.start(flow)
    assert (virtual.failure(run).code, virtual.log) == ("outcome_unknown", [])
    assert refusal(run.retry) == "outcome_unknown"
    run.settle("charge", "paid")
    run.retry()
    assert (run.result(20), virtual.log) == ("paid", ["tidy"])


def test_a_gather_that_times_out_undoes_the_calls_whose_results_it_never_gave(app, virtual):
    reserve = virtual.step("reserve", tier="compensable")

    @app.flow
    async def flow():
        try:
            await asyncio.wait_for(asyncio.gather(reserve(), hr.wait_for("never")), 5)
        except TimeoutError:
            return "late"

    assert (virtual.start(flow).result(), virtual.log) == ("late", ["reserve", "undo reserve"])


def test_cancelling_a_parent_lets_its_async_child_clean_up(app, stage):
    tidy = stage.step("tidy", tier="irreversible")

    @app.flow
    async def child():
        try:
            await hr.wait_for("never")
        finally:
            await tidy()

    @app.flow
    async def parent():
        await child.child()

    run = stage.start(parent)
    stage.waits(stage.client.get(stage.waits(run, "child")[0].name), "signal")
    run.cancel()
    assert (stage.cancelled(run), stage.log) == (True, ["tidy"])


def test_a_body_that_never_waits_fails_its_run(app, virtual):
    @app.flow
    async def flow():
        task = asyncio.create_task(hr.wait_for("go"))
        while not task.done():
            await asyncio.sleep(0)

    assert virtual.failure(virtual.start(flow)).code == "user_code_stuck"


def test_timers_of_the_same_length_are_told_apart(app, virtual):
    @app.flow
    async def flow():
        tasks = [asyncio.create_task(asyncio.sleep(5, n)) for n in range(3)]
        await hr.value(None)
        tasks[1].cancel()
        return await tasks[0], await tasks[2]

    assert virtual.start(flow).result() == (0, 2)


@pytest.mark.parametrize("tier", ["compensable", "irreversible"])
def test_a_timeout_that_is_under_way_does_not_swallow_the_runs_cancellation(app, virtual, tier):
    charge = virtual.step("charge", tier="irreversible")

    def outlast_the_timeout_and_cancel(result=None):
        virtual.take(2)
        virtual.own_run().cancel()

    slow = app.action(outlast_the_timeout_and_cancel if tier == "irreversible" else lambda: 1, name="slow", tier=tier)
    if tier == "compensable":
        slow.undo(outlast_the_timeout_and_cancel)

    @app.flow
    async def order():
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await hr.value(slow() if tier == "irreversible" else hr.apply(str, [slow(), hr.sleep(60)]))
        await charge()

    assert virtual.cancelled(virtual.start(order))
    assert virtual.log == []


def test_a_timeout_that_is_under_way_does_not_keep_a_task_alive_once_its_body_has_raised(app, virtual):
    charge = virtual.step("charge", tier="irreversible")

    async def background():
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                try:
                    await asyncio.sleep(60)
                finally:
                    await asyncio.sleep(2)
        await charge()

    @app.flow
    async def order():
        task = asyncio.create_task(background())
        await asyncio.sleep(2)
        raise ValueError(task.done())

    assert (virtual.failure(virtual.start(order)).message, virtual.log) == ("False", [])


@pytest.mark.parametrize("others", ["none", "finished", "helpers", "waiting"])
@pytest.mark.parametrize(
    "how", [*(pytest.param(how, marks=pytest.mark.chaos) for how in ("wait_for", "timeout")), "cancel"]
)
def test_a_gather_that_is_cancelled_gives_what_has_started_and_is_irreversible(app, threaded, blocking, others, how):
    charge, reserve = blocking("charge", tier="irreversible"), threaded.step("reserve", tier="compensable")
    seen = []

    async def helper(call):
        return await call()

    async def together(started):
        calls = {
            "none": lambda: [charge()],
            "finished": lambda: [charge(), reserve()],
            "helpers": lambda: [helper(charge), helper(reserve)],
            "waiting": lambda: [charge(), hr.wait_for("never")],
        }[others]()
        gather = asyncio.gather(*calls, return_exceptions=others == "waiting")
        await started.wait()
        if how == "wait_for":
            return await asyncio.wait_for(gather, 0.01)
        async with asyncio.timeout(0.01 if how == "timeout" else None):
            seen[:] = await gather
        return seen if how == "timeout" else await hr.wait_for("next")

    @app.flow
    async def flow():
        task = asyncio.create_task(together(started := asyncio.Event()))
        await hr.wait_for("started")
        started.set()
        await asyncio.sleep(0.03)
        if how == "cancel":
            task.cancel()
        await hr.wait_for("go")
        await asyncio.wait([task])
        return task.cancelled(), [each for each in (seen if task.cancelled() else task.result()) if type(each) is str]

    run = threaded.start(flow)
    results = ["charge", "reserve"] if others in ("finished", "helpers") else ["charge"]
    eventually(lambda: "charge" in threaded.log and ("reserve" not in results or "succeeded" in states(run).values()))
    run.signal("started")
    eventually(lambda: "go" in [wait.name for wait in run.status().waiting])
    blocking.release()
    run.signal("go")
    assert (run.result(20), sorted(threaded.log)) == ((how == "cancel", results), results)
