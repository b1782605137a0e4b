import asyncio

import pytest

import headrace as hr
from tests.support.stage import refusal


def test_an_uncaught_failure_undoes_and_a_retry_goes_back_to_the_first_call_undone(app, everywhere):
    look, ship, keys = everywhere.step("look"), everywhere.step("ship", fails=1), []

    @app.action(tier="compensable")
    def reserve(what: str):
        keys.append(hr.context().idempotency_key)

    reserve.undo(lambda result, what: everywhere.log.append(f"undo {what}"))

    @app.flow
    async def order():
        await look()
        await reserve("box")
        await reserve("van")
        return await ship()

    run = everywhere.start(order)
    assert everywhere.failure(run).node == "root.ship"
    run.retry()
    assert run.result(20) == "ship"
    assert (everywhere.log, len(set(keys))) == (["look", "ship", "undo van", "undo box", "ship"], 4)


def test_except_undoes_nothing_and_what_was_paid_for_is_never_released(app, stage):
    reserve, extra = stage.step("reserve", tier="compensable"), stage.step("extra", tier="compensable")
    pay, caught, ship = (
        stage.step("pay", tier="irreversible"),
        stage.step("caught", fails=9),
        stage.step("ship", fails=1),
    )

    @app.flow
    async def order():
        try:
            await reserve()
            await caught()
        except ValueError:
            pass
        await pay()
        await extra()
        await ship()

    run = stage.start(order)
    stage.failure(run)
    run.retry()
    run.result(20)
    assert stage.log == ["reserve", "caught", "pay", "extra", "ship", "undo extra", "extra", "ship"]


def test_a_retry_repeats_only_the_failed_call_of_a_fan(app, virtual):
    steps = [virtual.step("a"), virtual.step("b"), virtual.step("c", fails=1)]

    @app.flow
    async def fan():
        return await asyncio.gather(*(step() for step in steps))

    run = virtual.start(fan)
    virtual.failure(run)
    run.retry()
    assert (run.result(20), virtual.log) == (["a", "b", "c"], ["a", "b", "c", "c"])


@pytest.mark.parametrize("same", [True, False])
def test_an_irreversible_call_made_again_gets_its_stored_result(app, virtual, same):
    flaky, prices = virtual.step("flaky", fails=1), iter([5, 5 if same else 6])
    quote = app.action(lambda: next(prices), name="quote")

    @app.action(tier="irreversible")
    def charge(price: int):
        return f"paid {price}"

    @app.flow
    async def order():
        background = asyncio.create_task(flaky())
        await asyncio.sleep(1)
        receipt = await charge(await quote())
        await background
        return receipt

    run = virtual.start(order)
    virtual.failure(run)
    run.retry()
    if same:
        assert run.result(20) == "paid 5"
    else:
        virtual.client.advance(2)
        assert virtual.waits(run, "plan_drift")[0].node == "root.charge"
        run.cancel()
    assert virtual.client.calls(charge) == 1


@pytest.mark.parametrize("tier", ["sealed", "irreversible"])
def test_a_retry_is_refused_after_clean_up_that_is_not_sealed(app, stage, tier):
    ship, refund = stage.step("ship", fails=1), stage.step("refund", tier=tier)

    @app.flow
    async def order():
        try:
            await ship()
        except ValueError as error:
            await asyncio.gather(refund())
            raise RuntimeError("gave up") from error

    run = stage.start(order)
    assert stage.failure(run).message == "gave up"
    if tier == "sealed":
        run.retry()
        assert (run.result(20), stage.log) == (None, ["ship", "refund", "ship"])
    else:
        with pytest.raises(hr.HeadraceError, match=r"root\.refund"):
            run.retry()


def test_a_retry_gives_a_timeout_its_time_again(app, virtual):
    @app.flow
    async def flow():
        return await asyncio.wait_for(hr.wait_for("n", int), 10)

    run = virtual.start(flow)
    assert virtual.failure(run).type == "TimeoutError"
    run.retry()
    virtual.client.advance(9)
    run.signal("n", 1)
    assert run.result(20) == 1


def test_a_retry_takes_up_a_body_that_has_been_mended(app, virtual):
    step, divisor = virtual.step("step"), [0]

    @app.flow
    async def flow():
        await step()
        return 1 / divisor[0]

    run = virtual.start(flow)
    assert virtual.failure(run).code == "flow_failed"
    divisor[0] = 1
    run.retry()
    assert (run.result(20), virtual.log) == (1, ["step"])


def test_a_retry_of_a_planned_flow_rewinds_only_the_async_flows_that_need_it(app, virtual):
    steps = {"good": virtual.step("good"), "bad": virtual.step("bad", fails=1)}
    first = virtual.step("first")

    @app.flow
    async def part(name: str):
        await first()
        await steps[name]()
        return await hr.apply(str.upper, name)

    run = virtual.start(app.flow(lambda: hr.each(["bad", "good"], part), name="whole", keep_going=True))
    virtual.failure(run)
    run.retry()
    assert (run.result(20), virtual.log) == (["BAD", "GOOD"], ["first", "first", "bad", "good", "bad"])


def test_a_failed_undo_is_finished_before_the_rewind(app, virtual):
    ship, undos = virtual.step("ship", fails=1), iter([True, False])
    reserve = app.action(lambda: virtual.log.append("reserve"), name="reserve", tier="compensable")

    @reserve.undo
    def release(result):
        if next(undos):
            raise OSError("down")

    @app.flow
    async def order():
        await reserve()
        await ship()

    run = virtual.start(order)
    assert virtual.failure(run).code == "undo_failed"
    run.retry()
    assert virtual.failure(run).node == "root.ship"
    run.retry()
    assert (run.result(20), virtual.log) == (None, ["reserve", "ship", "reserve", "ship"])
    assert refusal(run.retry) == "not_retryable"


def test_an_emit_needs_no_await_and_happens_once_even_through_a_rewind(app, stage):
    reserve, ship = stage.step("reserve", tier="compensable"), stage.step("ship", fails=1)

    @app.flow
    async def order():
        hr.emit("begun")
        await hr.emit(await reserve())
        await ship()
        hr.emit("shipped")

    run = stage.start(order)
    stage.failure(run)
    run.retry()
    run.result(20)
    assert [item.value for item in run.stream()] == ["begun", "reserve", "shipped"]


def test_a_call_that_stands_in_one_leg_does_not_make_another_leg_drift(app, virtual):
    hold, ship = virtual.step("hold", tier="compensable"), virtual.step("ship", fails=1)
    notify = app.action(lambda what: virtual.log.append(what), name="notify", tier="compensable")
    notify.undo(lambda result, what: virtual.log.append(f"undo {what}"))
    charge = virtual.step("charge", tier="irreversible")

    async def leg(number):
        if number == 0:
            await hold()
        await notify(f"leg {number}")
        if number == 1:
            await ship(await charge())

    @app.flow
    async def order():
        await hr.each([0, 1], leg, concurrency=1)

    run = virtual.start(order)
    virtual.failure(run)
    virtual.log.clear()
    run.retry()
    assert (run.result(20), virtual.log) == (None, ["hold", "leg 0", "ship"])


def test_what_was_paid_for_is_kept_if_a_retry_fails_before_it_comes_to_the_payment(app, virtual):
    early, late = virtual.step("early", tier="compensable"), virtual.step("late", tier="compensable")
    flaky, charge = virtual.step("flaky", fails=1), virtual.step("charge", tier="irreversible")
    answers = iter([1, 0, 1])
    check = app.action(lambda: 1 / next(answers), name="check")

    @app.flow
    async def order():
        await early()
        background = asyncio.create_task(flaky())
        await asyncio.sleep(1)
        await late()
        await check()
        await charge()
        await background

    run = virtual.start(order)
    for _ in range(2):
        virtual.failure(run)
        run.retry()
    assert (run.result(20), virtual.log) == (None, ["early", "flaky", "late", "charge", "flaky"])
