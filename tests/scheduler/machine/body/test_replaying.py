import asyncio
import gc
import random
import subprocess
import sys
import time

import pytest

import headrace as hr


def test_the_body_stays_in_memory_while_the_run_moves(app, threaded, echo):
    entered = []

    @app.flow
    async def flow():
        entered.append(1)
        return [await echo(n) for n in range(20)]

    assert (threaded.execute(flow), entered) == (list(range(20)), [1])


def test_a_replay_sees_the_recorded_order_and_repeats_no_call(app, echo, engine):
    @app.flow
    async def flow():
        order = []

        async def after(name):
            await hr.wait_for(name)
            order.append(await echo(name))

        await asyncio.gather(*map(after, "abc"))
        done, _ = await asyncio.wait([asyncio.create_task(echo(n)) for n in range(20)])
        await echo([task.result() for task in done])
        await hr.wait_for("end")
        return order

    run = engine.start(flow)
    for name in ("c", "a", "b", "end"):
        engine.restart()
        run.signal(name)
    assert (run.result(), len(engine.calls(echo))) == (["c", "a", "b"], 24)


def test_a_different_call_drifts_with_the_line_and_both_calls(app, echo, engine):
    code = {"before": "old", "ahead": "old"}

    @app.flow
    async def flow():
        await echo(code["before"])
        await hr.wait_for("go")
        return await echo(code["ahead"])

    run = engine.start(flow)
    code.update(before="new", ahead="new")
    engine.restart()
    run.signal("go")
    assert [wait.reason for wait in run.status().waiting] == ["plan_drift"]
    (note,) = (note for node in run.nodes() for note in node.notes)
    line = flow.fn.__code__.co_firstlineno + 2
    assert all(part in note for part in (f"test_replaying.py:{line}", "echo(value='new')", "echo(value='old')"))
    code["before"] = "old"
    assert run.result(20) == "new"


@pytest.mark.parametrize("way_out", ["cancel", "replan"])
def test_a_run_that_has_drifted_can_be_cancelled_or_replanned(app, echo, engine, way_out):
    code = ["old"]

    @app.flow
    async def flow():
        await echo("first")
        value = await echo(code[0])
        await asyncio.sleep(1)
        return value

    run = engine.start(flow)
    code[0] = "new"
    engine.restart()
    engine.advance(2)
    if way_out == "cancel":
        run.cancel()
        assert run.status().state == "cancelled"
    else:
        run.retry(replan=True)
        assert (run.result(), len(engine.calls(echo))) == ("new", 3)


def test_once_records_a_value(app, echo, engine):
    @app.flow
    async def flow():
        values = [await hr.once(time.time), await hr.once(random.random)]
        await echo(values)
        await hr.wait_for("go")
        return values

    run = engine.start(flow)
    engine.restart()
    run.signal("go")
    assert run.result() == engine.calls(echo)[0]["value"]


def test_patched_is_false_only_for_what_went_by_without_it(app, echo, engine):
    deployed = []

    @app.flow
    async def flow():
        seen = []
        for _ in range(2):
            seen.append(await echo("new" if deployed and hr.patched("v2") else "old"))
            await hr.wait_for("go")
        return seen

    old = engine.start(flow)
    deployed.append(True)
    new = engine.start(flow)
    for run in (old, old, new, new):
        engine.restart()
        run.signal("go")
    assert (old.result(), new.result()) == (["old", "new"], ["new", "new"])


def test_the_engine_catches_a_body_that_would_not_replay(app, echo, engine):
    @app.flow
    async def flow():
        return await echo(random.random())

    with pytest.raises(hr.ResultTimeout, match=r"test_replaying\.py.*hr\.once"):
        engine.execute(flow)


def test_a_body_that_leaves_memory_calls_no_action(app, engine):
    called = []
    refund = app.action(lambda: called.append(1), name="refund")

    @app.flow
    async def flow():
        try:
            await hr.wait_for("go")
        finally:
            await refund()

    for _ in range(3):
        engine.start(flow)
        engine.restart()
        gc.collect()
    assert not called


def test_nor_does_one_that_is_in_memory_at_exit():
    program = """
import headrace as hr
from headrace.testing import Engine
app = hr.App("exiting")
refund = app.action(lambda: print("refunded"), name="refund")
@app.flow
async def flow():
    try:
        await hr.wait_for("go")
    finally:
        await refund()
Engine(app).start(flow)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr) == ("", "")


def test_a_difference_that_the_calls_are_too_long_to_show_is_named(app, echo, engine):
    ending = ["old"]

    @app.flow
    async def flow():
        await echo("x" * 70_000 + ending[0])
        await hr.wait_for("go")

    run = engine.start(flow)
    ending[0] = "new"
    engine.restart()
    run.signal("go")
    (note,) = (note for node in run.nodes() for note in node.notes)
    assert "with another `value`" in note


def test_a_reworded_question_is_called_that(app, engine):
    ending = ["old"]

    @app.flow
    async def flow():
        await hr.ask("ok", "x" * 200 + ending[0] + "x" * 200, bool)

    run = engine.start(flow)
    (wait,) = run.status().waiting
    ending[0] = "new"
    engine.restart()
    engine.complete(wait.token, True)
    note, _that_it_is_answered = (note for node in run.nodes() for note in node.notes)
    assert "as root.ok with the question's text changed" in note


def test_an_attribute_that_stayed_in_the_worker_is_explained(app, engine):
    @app.action
    def fetch():
        error = LookupError("down")
        error.status, error.response = 503, object()
        raise error

    @app.flow
    async def flow():
        try:
            await fetch()
        except LookupError as error:
            return error.status == 503 and error.response

    assert "Catch it in the action" in engine.start(flow).status().failure.message
