"""An `asyncio.gather` that lacks its `await`, and what only looks like one."""

import asyncio
from contextlib import suppress

import pytest


@pytest.mark.parametrize("way", ["bare", "helpers", "tasks", "tested", "unread", "return_exceptions", "unpacked"])
def test_a_dropped_gather_fails_the_run_before_any_call_starts(app, virtual, way):
    check, pay = virtual.step("check"), virtual.step("pay", tier="irreversible")

    async def helper():
        raise ValueError

    @app.flow
    async def order():
        if way == "bare":
            asyncio.gather(check(), check())
        elif way == "helpers":
            asyncio.gather(helper(), helper())
        elif way == "tasks":
            asyncio.gather(asyncio.create_task(check()))
        elif way == "tested":
            if not asyncio.gather(check()):
                return None
        elif way == "unread":
            checks = asyncio.gather(check(), check())  # noqa: F841
        elif way == "return_exceptions":
            asyncio.gather(check(), return_exceptions=True)
        else:
            asyncio.gather(*[check(), check()])
        return await pay()

    failure = virtual.failure(virtual.start(order))
    assert (failure.code, virtual.log) == ("unused_node", [])
    assert "test_unawaited_gathers.py" in failure.message
    assert "`asyncio.gather(...)` was never awaited" in failure.message


@pytest.mark.parametrize("way", ["calls", "helper", "task", "nested", "return_exceptions", "nested results"])
def test_a_kept_gather_that_nothing_looks_at_hides_no_failure(app, virtual, way):
    check, other = virtual.step("check", fails=1), virtual.step("other")

    async def helper():
        await check()

    makers = {
        "calls": lambda: asyncio.gather(other(), check()),
        "helper": lambda: asyncio.gather(helper()),
        "task": lambda: asyncio.gather(asyncio.create_task(check())),
        "nested": lambda: asyncio.gather(asyncio.gather(check())),
        "return_exceptions": lambda: asyncio.gather(check(), return_exceptions=True),
        "nested results": lambda: asyncio.gather(asyncio.gather(check(), return_exceptions=True)),
    }

    @app.flow
    async def order():
        checks = makers[way]()
        while not checks.done():
            await asyncio.sleep(1)
        return "shipped"

    run = virtual.start(order)
    failure = virtual.failure(run)
    if way in ("return_exceptions", "nested results"):
        assert (failure.code, "raised ValueError" in failure.message) == ("unused_node", True)
    else:
        assert failure.node == "root.check"
        run.retry()
        assert run.result(20) == "shipped"


@pytest.mark.parametrize("return_exceptions", [False, True])
@pytest.mark.parametrize("way", ["await", "result", "exception", "wait", "wait_for", "gather", "from C"])
def test_a_gather_may_be_kept_and_looked_at_later(app, virtual, way, return_exceptions):
    check, ship = virtual.step("check", fails=1), virtual.step("ship")

    @app.flow
    async def order():
        if way == "from C":
            kept = []
            kept.extend(map(asyncio.gather, [check()]))
            checks = kept[0]
        else:
            checks = asyncio.gather(check(), return_exceptions=return_exceptions)
        await asyncio.sleep(1)
        await ship()
        try:
            if way in ("result", "exception"):
                getattr(checks, way)()
            elif way == "wait":
                await asyncio.wait([checks])
            elif way == "wait_for":
                await asyncio.wait_for(checks, 5)
            else:
                await (asyncio.gather(checks) if way == "gather" else checks)
        except ValueError:
            pass
        return "shipped"

    assert (virtual.execute(order), virtual.log) == ("shipped", ["check", "ship"])


def test_a_kept_gather_may_be_cancelled(app, virtual):
    @app.flow
    async def flow():
        timers = asyncio.gather(asyncio.sleep(60), asyncio.sleep(70))
        await asyncio.sleep(1)
        timers.cancel()
        return "done"

    assert virtual.execute(flow) == "done"


def test_a_set_of_gathers_has_the_same_order_in_a_replay(app, virtual):
    echo = app.action(lambda value: value, name="echo")

    @app.flow
    async def flow():
        done, _ = await asyncio.wait([asyncio.gather(echo(number)) for number in range(8)])
        return await echo([each.result()[0] for each in done])

    assert sorted(virtual.execute(flow)) == list(range(8))


@pytest.mark.parametrize("way", ["bare", "awaited helper", "tested", "variable", "tested later", "in a list", "nested"])
def test_a_gather_that_a_helper_returns_is_not_taken_for_an_answer(app, virtual, way):
    in_stock, pay = app.action(lambda: False, name="in_stock"), virtual.step("pay", tier="irreversible")

    def all_in_stock():
        return asyncio.gather(in_stock(), in_stock())

    async def make():
        return all_in_stock()

    @app.flow
    async def order():
        if way == "bare":
            all_in_stock()
        elif way == "awaited helper":
            await make()
        elif way == "in a list":
            [asyncio.gather(in_stock()) for _ in range(2)]
        elif way == "nested":
            (lambda: asyncio.gather(all_in_stock()))()
        elif way == "tested":
            if not all_in_stock():
                return None
        else:
            ok = all_in_stock()
            if way == "tested later":
                await asyncio.sleep(1)
            if not ok:
                return None
        return await pay()

    failure = virtual.failure(virtual.start(order))
    assert (failure.code, virtual.log) == ("unused_node", [])
    assert "`asyncio.gather(...)` was never awaited" in failure.message


def test_a_tested_gather_that_stays_within_reach_fails_the_run_at_its_end(app, virtual):
    in_stock = app.action(lambda: False, name="in_stock")

    @app.flow
    async def order():
        checks = {"stock": None, "all": asyncio.gather(in_stock())}
        await asyncio.sleep(1)
        return "in stock" if checks["all"] else "sold out"

    assert "testing it gave no answer" in virtual.failure(virtual.start(order)).message


@pytest.mark.parametrize("way", ["awaited", "cancelled", "polled", "callback", "interrupted"])
def test_a_gather_from_a_helper_may_be_tested_and_let_go_once_it_is_dealt_with(app, virtual, way):
    check, fail, ship = virtual.step("check"), virtual.step("fail", fails=1), virtual.step("ship")

    def begin():
        return asyncio.gather(check())

    async def prepare():
        pending = begin()
        if way == "callback":
            pending.add_done_callback(lambda _: None)
            return
        await (fail() if way == "interrupted" else asyncio.sleep(1))
        if pending and way == "awaited":
            await pending
        elif pending:
            pending.cancel() if way == "cancelled" else pending.done()

    @app.flow
    async def order():
        with suppress(ValueError):
            await prepare()
        await ship()
        return "shipped"

    assert virtual.execute(order) == "shipped"
