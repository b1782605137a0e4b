"""One replan takes a body back to its first difference, and keeps its messages, signals and unchanged calls."""

import asyncio

import pytest

import headrace as hr

WAITS = {
    "receive": lambda: hr.receive("say", str),
    "signal": lambda: hr.wait_for("say", str),
    "gate": lambda: hr.wait_for("say"),
}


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


@pytest.mark.parametrize("way_on", ["old code", "replan"])
def test_the_stop_button_of_a_drifted_run_stops_its_call(app, engine, echo, code, deploy, way_on):
    states = []

    @app.action
    def reply():
        deploy()
        run.signal("stop")
        states.extend(node.state for node in run.nodes() if node.action == "reply")

    async def replied():
        await reply()

    @app.flow
    async def chat():
        await hr.wait_for("go")
        await echo(code["new"])
        return await hr.first(replied=replied, stopped=lambda: hr.wait_for("stop"))

    run = engine.start(chat)
    run.signal("go")
    assert (states, reasons(run)) == (["cancelled"], ["plan_drift"])
    if way_on == "replan":
        run.retry(replan=True)
    else:
        code["new"] = False
        engine.restart()
    assert (run.result(10), len(engine.calls(reply))) == (("stopped", None), 1)


@pytest.mark.parametrize("edit", ["before", "after"])
def test_a_replan_calls_off_a_running_sealed_call_if_it_drops_that(app, engine, echo, code, deploy, edit):
    verdicts = []

    @app.action(limit=hr.Limit("model", concurrency=1))
    def reply(prompt):
        if not code["new"]:
            deploy()
            verdicts.extend(engine.retry_all(state="running", replan=True).values())
        return prompt

    @app.flow
    async def chat():
        await hr.wait_for("go")
        return await reply(edit == "before" and code["new"])

    run = engine.start(chat)
    run.signal("go")
    assert (verdicts, run.result(1)) == ((["accepted"], True) if edit == "before" else (["refused"], False))


EDITS = {
    "an emit is added": ("emit write hear read", []),
    "a call is removed": ("hear read", []),
    "a call beside it is added": ("write hear both", ["other"]),
    "an earlier call is added": ("other write hear read", ["other", "write", "read"]),
    "a call in between is added": ("emit write hear other read", ["other", "read"]),
    "a call in its await is added": ("write hear after", ["other", "read"]),
    "a sleep is added": ("write hear sleep read", ["read"]),
    "the order changes": ("read write hear", ["write"]),
    "it now follows what came later": ("hear write read", ["write", "read"]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_finished_call_runs_again_only_after_something_new(app, engine, code, deploy, edit):
    ran, (steps, expected) = [], EDITS[edit]
    write, read, other = (app.action(lambda n=n: ran.append(n) or n, name=n) for n in ("write", "read", "other"))

    def after():
        with hr.after(other()):
            return read()

    async def both():
        await asyncio.gather(other(), read())

    known = {"write": write, "read": read, "other": other, "both": both}
    known |= {
        "emit": lambda: hr.emit(1),
        "hear": lambda: hr.receive("say"),
        "sleep": lambda: hr.sleep(1),
        "after": after,
    }

    @app.flow
    async def flow():
        for step in (steps if code["new"] else "write hear read").split():
            await known[step]()
        await hr.wait_for("bye")

    run = engine.start(flow)
    run.send("say")
    deploy()
    run.retry(replan=True)
    run.signal("bye")
    assert (run.result(5), ran[2:]) == (None, expected)
