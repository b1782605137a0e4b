import sys
from types import ModuleType, SimpleNamespace

import pytest

import headrace as hr
from headrace.cli.commands.status import _node_row
from headrace.cli.findings.runs import drift
from headrace.cli.progress.report import View
from headrace.runs import wait_text
from headrace.runs.repeats import verdict_by_id
from headrace.runs.snapshot import Snapshot
from headrace.runs.taken_back import TakenBack, forecast
from headrace.testing import Engine
from headrace_core.values.encoding.registry import TypeRegistry


@pytest.fixture
def app(app_name):
    return hr.App(app_name)


@pytest.fixture
def engine(app):
    with Engine(app) as engine:
        yield engine


@pytest.fixture
def drifted(app, engine):
    """One run that has drifted, beside one that only waits and one that is about to wake."""
    deployed = []

    @app.flow
    async def chat():
        if not deployed:
            await hr.token("stop")
        await hr.wait_for("stop")

    run, _ = engine.start(chat), engine.start(chat)
    engine.start(app.flow(lambda: hr.sleep(3), name="nap"))
    deployed.append(True)
    engine.restart()
    run.signal("stop")
    return run


def test_doctor_warns_of_drifted_runs_and_the_filters_select_them(engine, drifted):
    (finding,) = drift(engine.connection)
    assert ("hr.patched" in finding.detail, "retry --error plan_drift --replan" in finding.detail) == (True, True)
    assert (finding.level, "At least 1 run " in finding.detail) == ("warning", True)
    assert [run.id for run in engine.runs(error="plan_drift")] == [drifted.id]
    assert engine.runs(state="failed", error="plan_drift") == []
    assert engine.retry_all(error="plan_drift", replan=True) == {drifted.id: "accepted"}
    assert engine.runs(error="plan_drift") == []
    assert not [*drift(engine.connection)]


def test_a_replan_tells_of_dropping_an_answer_that_came_during_a_drift(app, engine):
    deployed = []

    @app.flow
    async def chat():
        if deployed:
            await hr.emit("hello")
        return await hr.ask("refund", "Refund it?", bool)

    run = engine.start(chat)
    (question,) = run.status().waiting
    deployed.append(True)
    engine.restart()
    assert engine.complete(question.token, True) == "accepted"

    def repeated():
        return verdict_by_id(engine.connection, Snapshot(engine.connection, run.id), question.question, lambda _: True)

    assert repeated() == "duplicate"
    assert forecast(engine.connection, app, [run.id]).endswith("asks again if it gets there: refund.")
    taken_back = TakenBack(engine.connection, [run.id])
    run.retry(replan=True)
    assert taken_back.warning([run.id]).endswith("asks again if it gets there: refund.")
    assert repeated() is None


def test_a_replan_of_all_runs_takes_the_drifted_ones(engine, drifted):
    assert engine.retry_all() == engine.retry_all(state="failed", replan=True) == {}
    assert engine.retry_all(replan=True) == {drifted.id: "accepted"}


def test_a_run_that_drifts_while_a_call_runs_is_found(app, engine):
    seen = []
    target = SimpleNamespace(embedded=False, command=lambda *words: " ".join(words))

    @app.action(tier="compensable")
    def reply():
        seen.append("deployed")
        engine.restart()
        run.signal("stop")
        seen.append([(each.id, each.status().state) for each in engine.runs(error="plan_drift")])
        seen.append(len([*drift(engine.connection)]))
        seen.append("".join(View.of(engine.connection, run.id).waits(target)))
        seen.append(engine.retry_all(state="waiting", replan=True))

    reply.undo(lambda result: None)

    @app.flow
    async def chat():
        if not seen:
            await hr.token("stop")
        await hr.wait_for("go")

        async def replied():
            await reply()

        await hr.first(replied=replied, stopped=lambda: hr.wait_for("stop"))

    run = engine.start(chat)
    run.signal("go")
    assert seen[1:3] == [[(run.id, "running")], 1]
    assert f"retry {run.id} --replan  # A running call" in seen[3]
    assert seen[4] == {run.id: "refused"}


def test_a_question_that_has_its_answer_isnt_shown_as_waiting(app, engine):
    deployed = []

    @app.flow
    async def chat():
        await hr.emit(bool(deployed))
        return await hr.ask("sure", "Sure?", bool)

    def shown():
        view = View.of(engine.connection, run.id)
        return _node_row(view.nodes[-1])[1], view.tallies()[-1].detail

    run = engine.start(chat)
    deployed.append(True)
    engine.restart()
    assert shown() == ("waiting", "waiting")
    run.signal("sure", True)
    assert (shown(), run.status().waiting[0].reason) == (("answered", "answered"), "plan_drift")
    deployed.clear()
    engine.advance(6)
    assert (run.result(1), shown()) == (True, ("succeeded", ""))


def test_a_note_names_a_token_as_it_is_written(drifted):
    assert any('first called `hr.token("stop")`' in note for node in drifted.nodes() for note in node.notes)


@pytest.mark.parametrize("answer", [None, "kept", "refused"])
@pytest.mark.parametrize("paid", [False, True])
def test_status_suggests_a_replan_only_if_it_would_be_accepted(app, engine, answer, paid):
    refund, deployed = app.action(lambda: None, name="refund", tier="irreversible"), []

    @app.flow
    async def chat():
        await hr.emit(bool(deployed))
        if answer:
            await (hr.wait_for("sure") if answer == "kept" else hr.ask("sure", "Sure?", bool))
        if paid:
            await refund()
        await (hr.wait_for("bye", bool) if answer else hr.wait_for("bye"))

    run = engine.start(chat)
    run.signal("sure", True)
    deployed.append(True)
    engine.restart()
    run.signal("bye", True)
    target = SimpleNamespace(embedded=False, command=lambda *words: " ".join(words))
    (said,) = View.of(engine.connection, run.id).waits(target)
    refused = paid and answer == "refused"
    assert ("--replan" not in said, f"cancel {run.id}" in said) == (refused,) * 2
    assert "hr.patched" in said.partition("--replan")[0]
    assert engine.retry_all(replan=True) == {run.id: "refused" if refused else "accepted"}


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize(
    ("broken", "advice", "mended"),
    [
        ("class Message:\n text: str", "`Msg = NewName`", "class Message:\n text: str\nMsg = Message"),
        ("class Msg:\n text: str\n at: int", "Give the field a default", "class Msg:\n text: str\n at: int = 0"),
    ],
)
def test_a_changed_class_gets_advice_that_works(app, engine, monkeypatch, is_async, broken, advice, mended):
    def deploy(source):
        monkeypatch.setitem(sys.modules, "talk", module := ModuleType("talk"))
        exec(f"from dataclasses import dataclass\n@dataclass\n{source}", vars(module))
        monkeypatch.setattr(app.values, "registry", TypeRegistry())
        engine.restart()
        return module

    read = app.action(lambda message: message.text, name="read")

    async def awaiting(message):
        return await read(message) + await hr.receive("say", str)

    def planned(message):
        return hr.apply(lambda a, b: a + b, read(message), hr.receive("say", str))

    chat = app.flow(awaiting if is_async else planned, name="chat")
    run = engine.start(chat, deploy("class Msg:\n text: str").Msg("hi"))
    deploy(broken)
    run.send("say", "!")
    status = run.status()
    assert advice in " ".join(note for node in run.nodes() for note in node.notes)
    assert wait_text.remedy(status, status.waiting[0]) == ["cancel", run.id]
    assert "hr.patched" not in wait_text.advice(status, status.waiting[0])
    with pytest.raises(hr.HeadraceError, match="can't be planned"):
        run.retry(replan=True)
    deploy(mended)
    engine.advance(6)
    assert run.result(1) == "hi!"
