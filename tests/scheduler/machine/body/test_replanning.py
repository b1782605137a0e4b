"""One replan takes a body back to its first difference, keeps its messages and signals, and asks again."""

import pytest

import headrace as hr
from headrace.testing import Engine

WAITS = {
    "receive": lambda: hr.receive("say", str),
    "signal": lambda: hr.wait_for("say", str),
    "gate": lambda: hr.wait_for("say"),
}


@pytest.fixture(params=[False, True], ids=["engine", "forgetful"])
def engine(app, request):
    with Engine(app, forgetful=request.param) as engine:
        yield engine


@pytest.fixture
def echo(app):
    return app.action(lambda value: value, name="echo")


@pytest.fixture
def code():
    return {"new": False}


@pytest.fixture
def deploy(engine, code):
    def deploy():
        code["new"] = True
        engine.restart()

    return deploy


def reasons(run):
    return [wait.reason for wait in run.status().waiting]


@pytest.mark.parametrize("idle", [False, True])
@pytest.mark.parametrize("wait", WAITS)
def test_one_replan_is_enough_and_what_was_sent_is_kept(app, engine, echo, code, deploy, wait, idle):
    @app.flow
    async def chat():
        return [await echo("same"), await echo(code["new"]), await WAITS[wait]()]

    run = engine.start(chat)
    deploy()
    if idle:
        run.retry(replan=True)
    assert (run.send if wait == "receive" else run.signal)("say", "hi") == "accepted"
    if not idle:
        assert reasons(run) == ["plan_drift"]
        run.retry(replan=True)
    assert (run.result(1), len(engine.calls(echo))) == (["same", True, None if wait == "gate" else "hi"], 3)


def test_a_failed_run_goes_back_to_a_difference_before_its_failure(app, engine, echo, code, deploy):
    check = app.action(lambda ok: 1 / ok, name="check")

    @app.flow
    async def flow():
        ok = await echo(code["new"])
        return [await hr.wait_for("say", str), await check(ok)]

    run = engine.start(flow)
    run.signal("say", "hi")
    deploy()
    run.retry(replan=True)
    assert run.result(1) == ["hi", 1]


def test_an_idle_wait_gets_its_new_type(app, engine, code, deploy):
    @app.flow
    async def flow():
        return await hr.receive("say", int if code["new"] else str)

    run = engine.start(flow)
    deploy()
    run.retry(replan=True)
    run.send("say", 7)
    assert run.result(1) == 7


def test_a_planned_wait_reads_its_signal_as_its_new_type(app, engine, code, deploy):
    @app.flow
    def flow():
        return hr.wait_for("say", int if code["new"] else str)

    run = engine.start(flow)
    deploy()
    assert (run.signal("say", 7), reasons(run)) == ("accepted", ["plan_drift"])
    run.retry(replan=True)
    assert run.result(1) == 7


@pytest.mark.parametrize("moved", [False, True])
def test_signals_of_one_name_keep_their_order(app, engine, echo, code, deploy, moved):
    async def listen():
        return [await hr.wait_for("say", int) for _ in range(3)]

    inner = app.flow(listen)

    @app.flow
    async def flow():
        await echo(code["new"])
        return await (inner if moved and code["new"] else listen)()

    run = engine.start(flow)
    run.signal("say", 1), run.signal("say", 2)
    deploy()
    run.retry(replan=True)
    run.signal("say", 3)
    assert run.result(1) == [1, 2, 3]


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
