"""A call, a coroutine or an `asyncio.gather` that lacks its `await`, and what only looks like one."""

import asyncio
import gc
from contextlib import suppress

import pytest

import headrace as hr


@pytest.mark.parametrize("dropped", ["helper", "several", "sleep"])
def test_a_dropped_coroutine_fails_the_run_before_the_next_call(app, stage, dropped):
    charge, ship = stage.step("charge"), stage.step("ship")

    async def pay():
        await charge()

    @app.flow
    async def order():
        if dropped == "helper":
            pay()
        elif dropped == "several":
            [pay() for _ in range(2)]
        else:
            asyncio.sleep(60)
        await ship()

    failure = stage.failure(stage.start(order))
    assert (failure.code, stage.log) == ("unused_node", [])
    assert "test_unawaited.py" in failure.message
    assert "Put `await` before it" in failure.message


@pytest.mark.parametrize(
    "agreed",
    [
        lambda confirm: "yes" if confirm() else "",
        lambda confirm: not confirm(),
        lambda confirm: confirm() and "yes",
        lambda confirm: confirm() != "no",
        lambda confirm: confirm() is not False,
        lambda confirm: confirm() not in ("no", "never"),
    ],
)
def test_a_coroutine_that_is_only_tested_is_no_answer(app, virtual, agreed):
    refund = virtual.step("refund")

    async def confirm():
        return await hr.ask("sure", "Refund?", bool)

    @app.flow
    async def support():
        agreed(confirm)
        await refund()

    failure = virtual.failure(virtual.start(support))
    assert (failure.code, "`confirm(...)`" in failure.message, virtual.log) == ("unused_node", True, [])


@pytest.mark.parametrize(
    "way", ["unread", "returned", "loop", "compared", "last_line", "helper", "plain_helper", "task", "all_of"]
)
def test_a_coroutine_in_a_variable_is_no_answer_either(app, virtual, way):
    refund = virtual.step("refund")

    async def confirm():
        return await hr.ask("sure", "Refund?", bool)

    async def unread():
        ok = confirm()
        if ok:
            await refund()

    async def returned():
        ok = confirm()
        if ok:
            await refund()
        return ok

    async def loop():
        ok = confirm()
        while ok:
            await refund()

    async def compared():
        answer = confirm()
        if answer != "no":
            await refund()
        return answer

    def decide():
        ok = confirm()
        return "yes" if ok else "no"

    async def last_line():
        ok = confirm()
        return "yes" if ok else "no"

    async def helper():
        await refund(await last_line())

    async def plain_helper():
        await refund(decide())

    async def task():
        await refund(await asyncio.create_task(last_line()))

    async def all_of():
        if all(confirm() for _ in range(2)):
            await refund()

    failure = virtual.failure(virtual.start(app.flow(locals()[way])))
    assert (failure.code, "`confirm(...)`" in failure.message, virtual.log) == ("unused_node", True, [])
    assert "test_unawaited.py" in failure.message


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("virtual", ["engine"], indirect=True)
@pytest.mark.parametrize("way", ["optional", "from_a_factory", "raised", "raised_in_an_await", "cancelled"])
def test_a_coroutine_may_be_optional_or_left_by_an_exception(app, virtual, way):
    ship = virtual.step("ship")

    async def pay():
        return "paid"

    async def broken():
        raise KeyError

    async def after(coroutine):
        await ship()
        return await coroutine

    def maybe():
        return pay()

    async def optional():
        payment = pay() if way else None
        return await after(payment) if payment else None

    async def from_a_factory():
        payment = maybe()
        return await after(payment) if payment else None

    async def raised():
        with suppress(ValueError):
            await asyncio.gather(pay(), ship(int("x")))
        return await after(pay())

    async def raised_in_an_await():
        with suppress(KeyError):
            await asyncio.gather(pay(), ship(await broken()))
        return await after(pay())

    async def cancelled():
        tasks = [asyncio.create_task(after(pay()))]
        tasks[0].cancel()
        await asyncio.wait(tasks)
        tasks.clear()
        return await after(pay())

    assert (virtual.execute(app.flow(locals()[way])), virtual.log) == ("paid", ["ship"])


def test_a_coroutine_that_other_code_dropped_only_warns(app, stage):
    garbage = [asyncio.sleep(0)]
    garbage.append(garbage)
    held = [garbage]
    del garbage

    @app.flow
    async def flow():
        held.clear()
        gc.collect()
        return "fine"

    with pytest.warns(RuntimeWarning, match="never awaited"):
        assert stage.execute(flow) == "fine"


@pytest.mark.parametrize("kept", ["call", "field", "list", "helper", "in_helper", "loop", "branch", "gather"])
def test_a_call_in_a_variable_that_is_never_read_again_fails_the_run_before_the_next(app, virtual, kept):
    charge, ship = virtual.step("charge"), virtual.step("ship")

    async def pay():
        await charge()

    makers = {"field": lambda: charge()[0], "list": lambda: [charge(), charge()], "helper": pay}

    async def checkout():
        payment = makers.get(kept, charge)()  # noqa: F841
        await (asyncio.gather(ship(), ship()) if kept == "gather" else ship())

    async def in_a_loop():
        for _ in range(2):
            payment = charge()  # noqa: F841
            await ship()

    async def on_one_path():
        payment = charge()
        if await hr.once(bool):
            await payment
        await ship()

    @app.flow
    async def order():
        work = {"loop": in_a_loop, "branch": on_one_path}.get(kept, checkout)()
        await (asyncio.create_task(work) if kept == "in_helper" else work)

    failure = virtual.failure(virtual.start(order))
    assert (failure.code, virtual.log) == ("unused_node", [])
    assert "test_unawaited.py" in failure.message


@pytest.mark.parametrize("way", ["later", "alias", "closure", "handler", "next_time", "helper"])
def test_a_call_that_can_still_be_awaited_is_kept(app, virtual, way):
    charge, ship = virtual.step("charge"), virtual.step("ship", fails=way == "handler")

    async def later():
        payment = charge()
        await ship()
        await payment

    async def alias():
        payment = charge()
        pending = [payment]
        await ship()
        await pending[0]

    async def closure():
        payment = charge()
        await ship()
        await (lambda: payment)()

    async def handler():
        payment = charge()
        try:
            await ship()
        except ValueError:
            await payment

    async def next_time():
        payment = None
        for first in (True, False):
            if not first:
                await payment
                return
            payment = charge()
            await ship()

    async def pay():
        await charge()

    async def helper():
        payment = pay()
        pending = [payment]
        await ship()
        await pending[0]

    virtual.execute(app.flow(locals()[way]))
    assert virtual.log == ["ship", "charge"]


@pytest.mark.parametrize("mistake", ["dropped", "acall", "held", "task"])
def test_a_call_that_is_never_awaited_fails_the_run_at_its_line(app, stage, mistake):
    charge, ship = stage.step("charge"), stage.step("ship")

    @app.flow
    async def order():
        if mistake in ("dropped", "acall"):
            charge() if mistake == "dropped" else charge.acall()
            await ship()
        kept = charge() if mistake == "held" else asyncio.create_task(charge())
        return kept and None if mistake == "task" else None

    failure = stage.failure(stage.start(order))
    assert (failure.code, stage.log) == ("unused_node", [])
    assert "test_unawaited.py" in failure.message


def test_what_a_failure_leaves_unawaited_is_no_mistake(app, stage):
    broken, other = stage.step("broken", fails=1), stage.step("other")

    async def in_turn():
        for call in [broken(), other()]:
            await call

    @app.flow
    async def flow():
        try:
            await in_turn()
        except ValueError:
            try:
                await asyncio.gather(hr.apply(int, "x"), hr.sleep(0.05))
            except ValueError:
                return "fallback"

    assert stage.execute(flow) == "fallback"


def test_forgetting_to_await_says_so(app, virtual):
    check = virtual.step("check")

    @app.flow
    async def flow():
        return 1 if check() else 2

    assert "await it first" in virtual.failure(virtual.start(flow)).message


@pytest.mark.parametrize("virtual", ["engine"], indirect=True)
@pytest.mark.parametrize("place", ["variable", "argument", "task group", "finally"])
def test_a_body_that_leaves_memory_warns_of_no_coroutine(app, virtual, place, recwarn):
    async def kept_for_later():
        return "paid"

    async def variable():
        payments = [kept_for_later()]
        await hr.wait_for("go")
        return await payments[0]

    async def argument():
        return (await asyncio.gather(kept_for_later(), hr.value(await hr.wait_for("go"))))[0]

    async def task_group():
        async with asyncio.TaskGroup() as group:
            task = group.create_task(variable())
        return task.result()

    async def cleaning_up():
        try:
            return await variable()
        finally:
            await asyncio.sleep(1)

    flows = {"variable": variable, "argument": argument, "task group": task_group, "finally": cleaning_up}
    run = virtual.start(app.flow(flows[place]))
    virtual.client.restart()
    run.signal("go")
    assert run.result(20) == "paid"
    gc.collect()
    assert not [each for each in recwarn if "kept_for_later" in str(each.message)]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("way", ["returned", "inside", "argument", "gather", "task"])
def test_an_awaitable_in_place_of_a_value_asks_for_await(app, virtual, way):
    ship = virtual.step("ship")

    async def helper():
        return "label"

    @app.flow
    async def flow():
        if way == "argument":
            return await ship(helper())
        if way in ("gather", "task"):
            return asyncio.gather(helper()) if way == "gather" else asyncio.create_task(helper())
        return helper() if way == "returned" else {"label": helper()}

    message = virtual.failure(virtual.start(flow)).message
    assert ("Put `await` before it" in message, "codec" in message) == (True, False)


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
    assert "test_unawaited.py" in failure.message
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
