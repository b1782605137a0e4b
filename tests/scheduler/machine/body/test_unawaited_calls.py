"""A call or a coroutine that lacks its `await`, and what only looks like one."""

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
    assert "test_unawaited_calls.py" in failure.message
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
    assert "test_unawaited_calls.py" in failure.message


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
    assert "test_unawaited_calls.py" in failure.message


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
    assert "test_unawaited_calls.py" in failure.message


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
