"""After a replan, an answer or a token counts only for what it was given for."""

import asyncio

import pytest

import headrace as hr
from headrace_core import names
from tests.support.audit import indexed
from tests.support.stage import refusal


@pytest.mark.parametrize("drifted", [False, True])
def test_an_answer_does_not_approve_what_a_replan_makes_anew(app, engine, echo, code, deploy, drifted):
    refund = app.action(lambda amount: amount, name="refund", tier="irreversible")

    @app.flow
    async def flow():
        amount = await echo(900 if code["new"] else 9)
        approved = await hr.ask("refund", "Refund?", bool)
        await hr.wait_for("go")
        return approved and await refund(amount)

    run = engine.start(flow)
    (old,) = run.status().waiting
    if drifted:
        deploy()
    assert engine.complete(old.token, True) == "accepted"
    deploy()
    run.retry(replan=True)
    (new,) = run.status().waiting
    assert (new.prompt, new.token == old.token) == ("Refund?", False)
    with pytest.raises(hr.HeadraceError, match="isn't open"):
        engine.complete(old.token, True)
    engine.complete(new.token, False), run.signal("go")
    assert (run.result(1), engine.calls(refund)) == (False, [])


def test_a_question_that_has_changed_is_asked_again(app, engine, echo, code, deploy):
    @app.flow
    async def flow():
        return await hr.ask("pay", f"Pay {await echo(900 if code['new'] else 9)}?", bool)

    run = engine.start(flow)
    deploy()
    assert run.signal("pay", True) == "accepted"
    run.retry(replan=True)
    assert [wait.prompt for wait in run.status().waiting] == ["Pay 900?"]
    run.signal("pay", False)
    assert run.result(1) is False


@pytest.mark.parametrize("idle", [False, True])
@pytest.mark.parametrize(("tier", "edit"), [("irreversible", "before"), ("sealed", "after"), ("sealed", "before")])
def test_a_webhook_counts_unless_it_is_asked_for_again(app, engine, echo, code, deploy, tier, edit, idle):
    urls = []
    register = app.action(lambda url: urls.append(url), name="register", tier=tier)

    @app.flow
    async def flow():
        if edit == "before" and code["new"]:
            await echo("added")
        await register(f"hook/{await hr.token('paid')}")
        await echo(edit == "after" and code["new"])
        return await hr.wait_for("paid", str)

    run = engine.start(flow)
    deploy()
    if idle:
        run.retry(replan=True)
    engine.complete(urls[0].removeprefix("hook/"), "first")
    if not idle:
        run.retry(replan=True)
    if (tier, edit) == ("sealed", "before"):
        engine.complete(urls[1].removeprefix("hook/"), "second")
    assert run.result(1) == ("second" if urls[1:] else "first")


@pytest.mark.parametrize("replan", [False, True])
def test_the_webhook_of_a_refunded_charge_does_not_settle_the_next(app, engine, code, deploy, replan):
    tokens = []
    charge = app.action(lambda token: tokens.append(token), name="charge", tier="compensable")
    charge.undo(lambda result, token: None)
    ship = app.action(lambda: 1 / code["new"], name="ship")

    @app.flow
    async def flow():
        await charge(await hr.token("paid"))
        return [await hr.wait_for("paid", str), await ship()]

    run = engine.start(flow)
    engine.complete(tokens[0], "first")
    deploy()
    run.retry(replan=replan)
    assert [engine.complete(token, "second") for token in tokens] == ["closed", "accepted"]
    assert run.result(1) == ["second", 1]


@pytest.mark.parametrize("sent", ["before", "after"])
@pytest.mark.parametrize("edit", ["remove", "add another", "remove another"])
@pytest.mark.parametrize("where", ["body", "arm", "async arm"])
def test_a_token_reaches_its_wait_whatever_becomes_of_the_calls_of_hr_token(
    app, engine, code, deploy, where, edit, sent
):
    async def arm():
        return await hr.wait_for("paid", str)

    waits = {"body": arm, "arm": lambda: hr.first(lambda: hr.wait_for("paid", str)), "async arm": lambda: hr.first(arm)}

    @app.flow
    async def flow():
        if edit == ("add another" if code["new"] else "remove another"):
            await hr.token("other")
        if edit != "remove" or not code["new"]:
            await hr.emit(await hr.token("paid"))
        return await waits[where]()

    run = engine.start(flow)
    token = next(run.stream()).value
    deploy()
    if sent == "after":
        run.retry(replan=True)
    assert engine.complete(token, "yes") == "accepted"
    if sent == "before":
        run.retry(replan=True)
    assert run.result(1) == "yes"


@pytest.mark.parametrize("style", ["async", "planned"])
@pytest.mark.parametrize("changed", ["nothing", "text", "type", "amount", "action"])
def test_an_open_question_takes_its_old_token_if_it_is_the_same(app, engine, echo, code, deploy, style, changed):
    moderate = app.action(lambda edition: None, name="moderate")
    larger = app.action(lambda: 900, name="larger")

    def new(what):
        return code["new"] and changed == what

    def amount():
        return larger() if new("action") else echo(900 if new("amount") else 9)

    def ask():
        return hr.ask("refund", "Really?" if new("text") else "Refund?", bool | None if new("type") else bool)

    async def awaiting():
        if code["new"]:
            await moderate(code["new"])
        await amount()
        return await ask()

    def planned():
        with hr.in_order():
            moderate(code["new"])
            amount()
            return ask()

    run = engine.start(app.flow(awaiting if style == "async" else planned, name="flow"))
    (old,) = run.status().waiting
    deploy()
    run.retry(replan=True)
    code["new"] = "newer"
    engine.restart()
    run.retry(replan=True)
    if changed != "nothing":
        with pytest.raises(hr.HeadraceError, match=r"has been replanned .* asks it anew") as caught:
            engine.complete(old.token, True)
        assert caught.value.code == "answer_not_open"
        (old,) = run.status().waiting
    assert [engine.complete(old.token, True) for _ in range(2)] == ["accepted", "duplicate"]
    assert run.result(1) is True


@pytest.mark.parametrize("changed", ["order", "failure"])
def test_an_old_token_is_refused_if_results_swap_or_a_call_fails_otherwise(app, engine, echo, code, deploy, changed):
    @app.action
    def screen(is_fraud: bool) -> None:
        raise PermissionError if is_fraud else TimeoutError

    @app.flow
    async def flow():
        payer, payee = ("bob", "ada") if code["new"] and changed == "order" else ("ada", "bob")
        await asyncio.gather(echo(payer), echo(payee))
        await asyncio.gather(screen(bool(code["new"]) and changed == "failure"), return_exceptions=True)
        return await hr.ask("pay", "Pay?", bool)

    run = engine.start(flow)
    (old,) = run.status().waiting
    deploy()
    run.retry(replan=True)
    with pytest.raises(hr.HeadraceError, match="asks it anew"):
        engine.complete(old.token, True)


def test_a_refused_answer_still_spends_the_old_token(app, engine, echo, code, deploy):
    @app.flow
    async def flow():
        await hr.emit(code["new"])
        return await hr.ask("refund", "Refund?", bool)

    run = engine.start(flow)
    (old,) = run.status().waiting
    deploy()
    run.retry(replan=True)
    assert [refusal(engine.complete, old.token, value) for value in ("?", True)] == [
        "invalid_signal",
        "answer_not_open",
    ]
    assert run.status().waiting[0].attempts_left == 2


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("tier", ["sealed", "irreversible"])
def test_the_token_that_was_last_mailed_answers_a_question_that_is_made_anew(app, engine, code, deploy, tier, answered):
    mailed = []
    mail = app.action(lambda token: mailed.append(token), name="mail", tier=tier)

    @app.flow
    async def flow():
        await hr.emit(code["new"])
        await mail(await hr.token("refund"))
        return [await hr.ask("refund", "Refund?", bool), await hr.wait_for("go")]

    run = engine.start(flow)
    if answered:
        engine.complete(mailed[0], False)
    deploy()
    run.retry(replan=True)
    assert len(mailed) == (2 if tier == "sealed" else 1)
    if answered:
        assert refusal(engine.complete, mailed.pop(0), False) == "answer_not_open"
    engine.complete(mailed[-1] if mailed else run.status().waiting[0].token, True), run.signal("go")
    assert run.result(1) == [True, None]


def test_each_token_is_for_one_wait_of_an_async_arm(app, engine):
    async def stopped():
        return await hr.wait_for("stop", int)

    @app.flow
    async def flow():
        heard = []
        for _ in range(3):
            await hr.emit(await hr.token("stop"))
            heard.append(await hr.first(stopped, lambda: hr.sleep(5)))
        return heard

    run = engine.start(flow)
    tokens = (item.value for item in run.stream())
    engine.complete(next(tokens), 1)
    late = next(tokens)
    engine.advance(6)
    assert [engine.complete(late, 2), engine.complete(next(tokens), 3)] == ["closed", "accepted"]
    assert run.result(1) == [1, None, 3]


def test_a_question_that_a_replan_removes_no_longer_wants_attention(app, engine, code, deploy):
    @app.flow
    async def flow():
        await (hr.sleep(60) if code["new"] else hr.ask("go", "Go?"))

    run = engine.start(flow)
    assert indexed(engine.connection.store, names.ATTENTION)
    deploy()
    run.retry(replan=True)
    assert indexed(engine.connection.store, names.ATTENTION) == []


def test_an_answer_is_refused_and_not_lost_until_its_question_is_asked_again(app, engine, code, deploy):
    @app.flow
    async def flow():
        if code["new"]:
            await hr.sleep(5)
        return await hr.ask("refund", "Refund?", bool)

    run = engine.start(flow)
    (old,) = run.status().waiting
    deploy()
    run.retry(replan=True)
    assert refusal(engine.complete, old.token, True) == "answer_not_open"
    engine.advance(6)
    assert (engine.complete(old.token, True), run.result(1)) == ("accepted", True)
