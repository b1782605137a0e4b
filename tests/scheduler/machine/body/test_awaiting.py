"""What an await starts, and what it gives."""

import asyncio
import dataclasses

import pytest

import headrace as hr
from headrace_core.failures import failure_of
from headrace_core.flow.awaiting.outcomes import exception_for
from headrace_core.flow.awaiting.unloading import Unloaded
from tests.support.stage import states


@dataclasses.dataclass
class Reply:
    text: str
    calls: list[str]


def test_the_body_goes_on_with_real_values(app, everywhere):
    @app.action
    def think(messages: list[str]) -> Reply:
        return Reply(" ".join(messages), ["a", "b"] if len(messages) == 1 else ["sudo"] if len(messages) == 3 else [])

    @app.action
    def run_tool(call: str) -> str:
        if call == "sudo":
            raise PermissionError(call)
        return call.upper()

    @app.flow
    async def agent(question: str) -> str:
        messages = [question]
        while (reply := await think(messages)).calls:
            try:
                messages += await asyncio.gather(*map(run_tool, reply.calls))
            except PermissionError:
                messages.append(await hr.ask("help", "What now?"))
        return reply.text

    run = everywhere.start(agent, "why")
    everywhere.waits(run, "person")
    assert list(states(run)) == ["think", "run_tool", "run_tool#2", "think#2", "run_tool#3", "help"]
    run.signal("help", "stop")
    assert run.result(20) == "why A B stop"
    assert "think" in run.plan().tree()


def test_any_planned_value_can_be_awaited(app, stage):
    @app.action
    def reply(text: str) -> Reply:
        return Reply(text, [text])

    @app.action
    def double(n: int) -> int:
        return 2 * n

    @app.flow
    def planned(n: int):
        return {"twice": double(n)}

    @app.flow
    async def flow():
        shared = double(1)
        return [
            await reply("x").text,
            await double(double(1)),
            await asyncio.gather(double(shared), double(shared), shared),
            await shared,
            await hr.value((double(2), 5)),
            await double.acall(3),
            await planned(4),
            await planned.child(5),
            await hr.each(hr.apply(list, range(2) and [1, 2]), double),
            await hr.branch(double(0), then=lambda: 1, otherwise=lambda: double(7)),
            await hr.catch(lambda: double(8), lambda _: 0),
            await hr.first(lambda: double(9)),
            double(10),
        ]

    expected = ["x", 4, [4, 4, 2], 2, (4, 5), 6, {"twice": 8}, {"twice": 10}, [2, 4], 14, 16, 18, 20]
    assert stage.execute(flow) == expected


def test_a_call_starts_only_when_it_is_awaited(app, stage):
    first, second = stage.step("first"), stage.step("second")

    @app.flow
    async def flow():
        later = first()
        await second()
        await later

    stage.execute(flow)
    assert stage.log == ["second", "first"]


def test_a_failed_call_raises_its_own_class_and_node_failed(app, stage):
    class Declined(LookupError):
        def __init__(self, card, code):
            super().__init__(f"{card} was declined")
            self.code = code

    @app.action
    def charge():
        raise Declined("visa", 51)

    @app.flow
    async def flow():
        try:
            await charge()
        except Declined as error:
            seen = [isinstance(error, hr.NodeFailed), str(error), error.code, error.failure.node]
        try:
            await hr.wait_for("never", timeout=0.01)
        except TimeoutError as error:
            return [*seen, error.code]

    assert stage.execute(flow) == [True, "visa was declined", 51, "root.charge", "wait_timed_out"]


class Quit(SystemExit):
    pass


@pytest.mark.parametrize("cls", [SystemExit, Quit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, Unloaded])
def test_an_exception_that_would_stop_the_body_is_only_a_node_failed(cls):
    copy = exception_for(failure_of(cls()))
    assert (type(copy), repr(copy)) == (hr.NodeFailed, f"NodeFailed('{cls.__name__}')")


def test_a_token_is_not_taken_for_a_name(app, stage):
    @app.flow
    async def flow():
        return await hr.wait_for(await hr.token("hook"), int)

    assert "Pass it as token=" in stage.failure(stage.start(flow)).message


def test_a_name_can_be_waited_for_again_and_again(app, stage):
    note = stage.step("note")

    @app.flow
    async def flow():
        await hr.wait_for("begin")
        got = [await hr.wait_for("n", int) for _ in range(2)]
        for _ in range(2):
            token = await hr.token("hook")
            await note()
            got.append(await hr.wait_for(token=token, type=int))
        return got

    run = stage.start(flow)
    assert run.signal("n", 1) == "accepted"
    run.signal("begin")
    assert run.signal("n", 2) == "accepted"
    assert run.signal("n", 7) == "closed"
    first = stage.waits(run, "signal")[0].token
    stage.client.complete(first, 3)
    second = stage.waits(run, "signal")[0].token
    assert stage.client.complete(first, 9) == "closed"
    stage.client.complete(second, 4)
    assert run.result(20) == [1, 2, 3, 4]


def test_the_plan_goes_as_far_as_the_first_await(app, virtual):
    a, b, c = map(virtual.step, "abc")

    @app.flow
    async def flow():
        await asyncio.gather(a(), b())
        await c()

    tree = flow.plan().tree()
    assert ([f"root.{name}" in tree for name in "abc"], virtual.log) == ([True, True, False], [])
