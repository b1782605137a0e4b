"""A finished call whose effect stands never drops out of a rewound run unnoticed."""

import asyncio

import pytest

import headrace as hr
from headrace.runs.wait_text import phrase
from headrace.testing import Engine


@pytest.fixture(params=[False, True], ids=["engine", "forgetful"])
def engine(app, request):
    with Engine(app, forgetful=request.param) as engine:
        yield engine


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
    code[0] = way_on
    engine.restart()
    engine.advance(6)
    assert (run.result(1), len(engine.calls(refund))) == ("refunded 7", 1)


@pytest.mark.parametrize("way_on", ["mend", "cancel"])
@pytest.mark.parametrize("instead", ["return", "next round", "other arguments"])
def test_a_body_that_does_not_repeat_an_effect_drifts_and_has_a_way_on(app, engine, refund, instead, way_on):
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
        assert "What root.refund did before the retry still stands" in run.status().failure.message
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
