"""A finished call whose effect stands never drops out of a rewound run unnoticed."""

import asyncio
from contextlib import suppress

import pytest

import headrace as hr
from headrace.runs.wait_text import phrase


@pytest.fixture(params=["irreversible", "compensable"])
def refund(app, request):
    refund = app.action(lambda order: f"refunded {order}", name="refund", tier=request.param)
    if request.param == "compensable":
        refund.undo(lambda result, order: None)
    return refund


def refused(run):
    with pytest.raises(hr.HeadraceError) as caught:
        run.retry(replan=True)
    assert caught.value.code == "replan_refused"
    return str(caught.value)


def notes(run):
    return " ".join(note for node in run.nodes() for note in node.notes)


@pytest.mark.parametrize("way_on", ["old", "patched"])
@pytest.mark.parametrize("ground", ["call", "once"])
def test_a_replan_does_not_run_again_what_an_effect_depended_on(app, engine, refund, ground, way_on):
    think, moderate, code = app.action(lambda: 7, name="think"), app.action(lambda: None, name="moderate"), ["old"]

    @app.flow
    async def chat():
        if code[0] == "new" or (code[0] == "patched" and hr.patched("moderate")):
            await moderate()
        order = hr.once(lambda: 7) if ground == "once" else think()
        receipt = await refund(await order)
        await hr.wait_for("bye")
        return receipt

    run = engine.start(chat)
    code[0] = "new"
    engine.restart()
    run.signal("bye")
    assert all(words in refused(run) for words in ("root.refund has had its effect", "hr.patched", "the old code"))
    assert ("without undoing root.refund" in refused(run)) == (refund.usage.op.tier == "compensable")
    code[0] = way_on
    engine.restart()
    engine.advance(6)
    assert (run.result(1), len(engine.calls(refund))) == ("refunded 7", 1)


async def timed_out(wait):
    with suppress(hr.NodeFailed, TimeoutError):
        await wait


async def overtaken():
    await asyncio.wait([task := asyncio.ensure_future(hr.wait_for("late"))], timeout=1)
    return task


HEARD_ANEW = {
    "an answer": lambda: hr.ask("sure", "Sure?", bool),
    "no answer": lambda: timed_out(hr.ask("veto", "Veto?", bool, timeout=1)),
    "no signal": lambda: timed_out(hr.wait_for("veto", timeout=1)),
    "no message": lambda: timed_out(hr.receive("veto", timeout=1)),
    "a lost race": lambda: hr.first(lambda: hr.wait_for("veto"), lambda: hr.sleep(1)),
    "a wait that was given up": lambda: timed_out(asyncio.wait_for(hr.receive("veto"), 1)),
    "a late signal": overtaken,
}
KEPT = {
    "a signal": lambda: hr.wait_for("sure"),
    "a message": lambda: hr.receive("sure"),
    "a sleep": lambda: hr.sleep(1),
}


@pytest.mark.parametrize("heard", HEARD_ANEW | KEPT)
def test_a_replan_is_refused_if_the_body_might_hear_something_else_before_an_effect(app, engine, refund, heard):
    code = ["old"]

    @app.flow
    async def chat():
        await hr.emit(code[0])
        held = await (HEARD_ANEW | KEPT)[heard]()
        receipt = await refund(7)
        await (held if heard == "a late signal" else hr.sleep(0))
        await hr.wait_for("bye")
        return receipt

    run = engine.start(chat)
    (run.send if heard == "a message" else run.signal)("sure", True)
    engine.advance(2)
    run.signal("late")
    code[0] = "new"
    engine.restart()
    if heard in KEPT:
        run.retry(replan=True)
    else:
        assert "root.refund has had its effect" in refused(run)
        code[0] = "old"
        engine.restart()
    run.signal("bye")
    assert (run.result(5), len(engine.calls(refund))) == ("refunded 7", 1)


def test_an_effect_that_has_yet_to_be_repeated_is_shown_and_keeps_its_answer(app, engine, refund):
    edits = []

    @app.flow
    async def chat():
        if await hr.ask("sure", "Really?" if "reword" in edits else "Sure?", bool):
            await hr.emit(bool(edits))
            if edits:
                await hr.wait_for("check")
            await refund(7)
        await hr.wait_for("bye")

    def refunds():
        return [(node.id.partition("#")[0], node.state) for node in run.nodes() if node.action == "refund"]

    run = engine.start(chat)
    run.signal("sure", True)
    edits.append("check")
    engine.restart()
    run.retry(replan=True)
    assert refunds() == [("root.refund:earlier", "succeeded")]
    edits.append("reword")
    engine.restart()
    assert "depended on root.sure" in refused(run)
    edits.pop()
    engine.restart()
    run.signal("check")
    assert (refunds(), len(engine.calls(refund))) == ([("root.refund", "succeeded")], 1)


@pytest.mark.parametrize("way_on", ["mend", "cancel"])
@pytest.mark.parametrize("instead", ["return", "next round", "other arguments"])
def test_a_body_that_does_not_repeat_an_effect_drifts_and_has_a_way_on(app, engine, refund, instead, way_on, request):
    code = ["old"]

    @app.flow
    async def chat(last: bool = False):
        if last or code[0] == "return":
            return "nothing"
        if code[0] == "next round":
            return chat.to(True)
        receipt = await refund(7 if code[0] == "old" else 8)
        await hr.wait_for("bye")
        return receipt

    run = engine.start(chat)
    code[0] = instead
    engine.restart()
    run.retry(replan=True)
    engine.advance(6)
    assert [phrase(wait) for wait in run.status().waiting] == ["for code that repeats a call whose effect stands"]
    assert "root.refund has run as `refund(order=7)`" in notes(run)
    assert "would change nothing" in refused(run)
    if way_on == "cancel":
        run.cancel()
        assert run.status().state == "cancelled"
        fate = "has been undone" if "compensable" in request.node.name else "still stands"
        assert f"What root.refund did before the retry {fate}" in run.status().failure.message
    else:
        code[0] = "old"
        engine.restart()
        run.retry(replan=True)
        run.signal("bye")
        assert run.result(1) == "refunded 7"
    assert len(engine.calls(refund)) == 1


def test_a_plain_retry_does_not_end_well_without_an_effect(app, engine):
    orders, outcomes = iter([7, None]), iter([0, 1])
    think = app.action(lambda: next(orders), name="think")
    flaky = app.action(lambda: 1 / next(outcomes), name="flaky")
    refund = app.action(lambda order: order, name="refund", tier="irreversible")

    @app.flow
    async def chat():
        background = asyncio.create_task(flaky())
        await asyncio.sleep(1)
        if order := await think():
            await refund(order)
        await background

    run = engine.start(chat)
    engine.advance(2)
    run.retry()
    engine.advance(2)
    assert "returns without calling `refund` again" in notes(run)


def test_a_caught_failure_does_not_hide_an_effect(app, engine, refund):
    broken = []

    @app.flow
    async def part():
        assert not broken
        await refund(7)
        await hr.wait_for("bye")

    run = engine.start(app.flow(lambda: hr.catch(part, lambda failure: "fine"), name="whole"))
    broken.append(True)
    engine.restart()
    run.retry(replan=True)
    failure = run.status().failure
    assert (failure.code, "part.refund" in failure.message) == ("effect_left_out", True)


def test_a_body_with_an_effect_must_stay_in_the_plan(app, engine, refund):
    @app.flow
    async def part():
        await refund(7)
        await hr.wait_for("bye")

    code = [part]
    run = engine.start(app.flow(lambda: code[0](), name="whole"))
    code[0] = lambda: hr.wait_for("bye")
    engine.restart()
    assert "the new plan lacks root.part" in refused(run)


class Stock:
    """A compensable `reserve`, and the log of its calls and undos, each with its idempotency key."""

    def __init__(self, app, **options):
        self.log, self.keys, self.stuck, self.new = [], [], False, False
        self.before_returning = lambda: None

        @app.action(tier="compensable", idempotency_key=True, **options)
        def reserve(item: str) -> str:
            self.log.append(item[:9])
            self.keys.append(hr.context().idempotency_key)
            self.before_returning()
            return f"hold on {item[:9]}"

        @reserve.undo
        def release(hold: str | None, item: str) -> None:
            assert not self.stuck
            self.log.append(f"undo {item[:9]}" + ("" if hold == f"hold on {item[:9]}" else f" with {hold}"))
            self.keys.append(hr.context().idempotency_key)

        self.reserve = reserve

    def replan(self, engine, run):
        self.new = True
        engine.restart()
        run.retry(replan=True)


@pytest.fixture
def stock(app):
    return Stock(app)


@pytest.mark.parametrize("repeated", [0, 1, 2])
@pytest.mark.parametrize("ending", ["cancel", "failure", "deadline"])
def test_calls_are_undone_once_and_in_order_whether_or_not_they_were_repeated(app, engine, stock, ending, repeated):
    large = app.action(lambda: "b" * 70_000, name="large", tier="compensable")
    large.undo(lambda result: None)

    @app.flow
    async def order():
        for place, item in enumerate([lambda: "a", large, lambda: "c"]):
            if stock.new and place == repeated:
                await hr.wait_for("check")
            await stock.reserve(item())
            await asyncio.sleep(1)
        await hr.wait_for("bye")

    run = engine.with_options(deadline=100).start(order)
    engine.advance(5)
    stock.replan(engine, run)
    engine.advance(5)
    if ending == "cancel":
        run.cancel()
    elif ending == "failure":
        engine.fail(run.token("check"), "no")
    engine.advance(100)
    assert stock.log == ["a", "b" * 9, "c", "undo c", "undo " + "b" * 9, "undo a"]
    assert stock.keys[3:] == [f"{key}:undo" for key in stock.keys[2::-1]]
    assert (run.done(), "stands" in run.status().failure.message) == (True, False)
    assert [node.state for node in run.nodes() if (node.kind, node.action) == ("undo", "reserve")] == ["succeeded"] * 3
    assert "reserve" in run.plan().tree()


@pytest.mark.parametrize("stuck", [False, True])
def test_a_retry_makes_anew_what_was_undone_before_its_repeat(app, engine, stock, stuck):
    @app.flow
    async def order():
        if stock.new:
            await hr.wait_for("check")
        return [await stock.reserve("a"), await hr.wait_for("bye")]

    run = engine.start(order)
    stock.replan(engine, run)
    stock.stuck = stuck
    engine.fail(run.token("check"), "no")
    if stuck:
        assert run.status().failure.code == "undo_failed"
        stock.stuck = False
        run.retry()
    run.retry()
    run.signal("check"), run.signal("bye")
    assert (run.result(1), stock.log, len(set(stock.keys))) == (["hold on a", None], ["a", "undo a", "a"], 3)
    assert [node.id for node in run.nodes() if node.action == "reserve"] == ["root.reserve"]


def test_what_an_irreversible_call_depended_on_stays_though_neither_was_repeated(app, engine, stock):
    charge = app.action(lambda hold: None, name="charge", tier="irreversible")

    @app.flow
    async def order():
        if stock.new:
            await hr.wait_for("check")
        await charge(await stock.reserve("paid"))
        await stock.reserve("unpaid")
        await hr.wait_for("bye")

    run = engine.start(order)
    stock.replan(engine, run)
    run.cancel()
    assert stock.log == ["paid", "unpaid", "undo unpaid"]
    assert "root.charge" in run.status().failure.message


@pytest.mark.parametrize("repeated", [False, True])
def test_an_attempt_that_timed_out_before_a_replan_is_undone_too(app, engine, repeated):
    stock = Stock(app, timeout=5)
    stock.before_returning = lambda: stock.new or engine.advance(9)

    @app.flow
    async def order():
        if stock.new:
            await hr.wait_for("check")
        with suppress(hr.NodeFailed):
            await stock.reserve("a")
        await hr.wait_for("bye")

    run = engine.start(order)
    stock.replan(engine, run)
    if repeated:
        run.signal("check")
    run.cancel()
    assert stock.log == (["a", "a", "undo a"] if repeated else ["a", "undo a with None"])
    assert len({key.removesuffix(":undo") for key in stock.keys}) == 1


@pytest.mark.parametrize("repeated", [False, True])
def test_the_calls_of_legs_that_a_replan_closes_are_kept_track_of(app, engine, stock, repeated):
    @app.flow
    async def leg(item):
        await stock.reserve(item)
        await hr.wait_for("bye")

    @app.flow
    def order():
        with hr.after(hr.sleep(10 if stock.new else 0)):
            return hr.each(["a"], leg)

    run = engine.start(order)
    engine.advance(1)
    stock.replan(engine, run)
    engine.advance(20 if repeated else 1)
    run.cancel()
    assert stock.log == ["a", "undo a"]


def test_what_an_irreversible_call_depended_on_stays_if_it_was_heard_at_the_cut(app, engine, stock):
    charge = app.action(lambda: None, name="charge", tier="irreversible")

    @app.flow
    async def order():
        await stock.reserve("paid")
        if stock.new:
            await hr.wait_for("check")
        await charge()
        await hr.wait_for("bye")

    run = engine.start(order)
    stock.replan(engine, run)
    run.cancel()
    assert stock.log == ["paid"]


@pytest.mark.parametrize("heard", ["at the cut", "after the cut", "in a flow"])
def test_what_an_irreversible_call_depended_on_stays_though_the_body_takes_no_turn(app, engine, stock, heard):
    charge = app.action(lambda: None, name="charge", tier="irreversible")

    @app.flow
    async def part():
        await stock.reserve("paid")

    @app.flow
    async def order():
        held = asyncio.ensure_future(part() if heard == "in a flow" else stock.reserve("paid"))
        await (hr.once(lambda: None) if heard == "after the cut" else held)
        if stock.new:
            await hr.wait_for("check")
        await held
        await charge()
        await stock.reserve("unpaid")
        await hr.wait_for("bye")

    run = engine.start(order)
    run.pause()
    stock.replan(engine, run)
    run.cancel()
    assert stock.log == ["paid", "unpaid", "undo unpaid"]
