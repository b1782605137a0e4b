import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker.batch import Batch
from headrace_core import names
from headrace_core.messages import Emitted
from headrace_core.packing import pack
from headrace_scheduler.machine import streams
from tests.support.stage import refusal
from tests.support.waiting import eventually


def told(run, after=None):
    return [(item.offset, item.node.removeprefix("root."), item.attempt, item.value) for item in run.stream(after)]


@pytest.fixture
def count(app):
    @app.action
    def count(n: int) -> Iterator[int]:
        yield from range(n)

    return count


def test_actions_generators_and_flows_share_one_stream_across_rounds(app, everywhere, count):
    @app.action
    async def spell(after: list[int]) -> AsyncIterator[str]:
        hr.context().emit("aside")
        yield "a" * 70_000

    @app.flow
    def story(again: bool):
        if not again:
            hr.emit("the end")
            return None
        with hr.after(hr.emit(hr.apply(len, spell(count(2))))):
            return story.to(False)

    run = everywhere.start(story, True)
    assert told(run) == [
        *[(0, "count", 1, 0), (1, "count", 1, 1), (2, "spell", 1, "aside"), (3, "spell", 1, "a" * 70_000)],
        *[(4, "emit", 1, 1), (5, "emit", 1, "the end")],
    ]
    assert (told(run, 4), told(run, 5), run.arguments()) == ([(5, "emit", 1, "the end")], [], {"again": True})
    assert [item.round for item in run.stream()] == [1, 1, 1, 1, 1, 2]
    assert refusal(run.stream, "4") == "invalid_offset"


def test_a_retry_is_told_from_the_first_attempt_and_a_flow_emits_once(app, stage):
    @app.action(retry=hr.Retry(attempts=2, initial=0.01))
    def flaky():
        yield "hello"
        if hr.context().attempt < 3:
            raise ConnectionError

    @app.flow
    def greet():
        with hr.after(hr.emit("begun")):
            return flaky()

    run = stage.start(greet)
    assert told(run) == [(0, "emit", 1, "begun"), (1, "flaky", 1, "hello"), (2, "flaky", 2, "hello")]
    assert refusal(run.node_result, "flaky") == "no_result"
    run.retry()
    assert told(run, 2) == [(3, "flaky", 3, "hello")]
    assert run.result(20) == run.node_result("flaky") == ["hello"]


def test_a_cache_hit_emits_nothing(app, virtual):
    @app.action(cache=True)
    def words():
        yield "once"

    runs = [virtual.start(words), virtual.start(words)]
    assert [(len(told(run)), run.result()) for run in runs] == [(1, ["once"]), (0, ["once"])]


def test_values_that_are_reported_twice_are_added_once(app, virtual):
    @app.action
    def echo():
        attempt, batch = hr.context(), Batch()
        attempt.emit(1)
        batch.sends[names.partition(attempt.run_id)] = [pack(Emitted(attempt.run_id, attempt.task.id, 0, [pack(1)]))]
        virtual.client.connection.store.write(batch)
        attempt.emit(2)
        virtual.log.append(attempt)

    assert [item.value for item in virtual.start(echo).stream()] == [1, 2]
    assert refusal(virtual.log[0].emit, 3) == "outside_action"


def test_a_full_stream_drops_its_oldest_items_and_tells_who_missed_them(virtual, count, monkeypatch):
    monkeypatch.setattr(streams, "MAX_ITEMS", 128)
    run = virtual.start(count, 200)
    kept = [item.value for item in run.stream()]
    assert kept == list(range(70, 200))
    assert refusal(told, run, 3) == "stream_trimmed"
    (stored,) = virtual.client.connection.store.load([names.stream_record(run.id)])
    assert len(stored) == len(kept)


@pytest.mark.parametrize("style", ["sync", "async"])
def test_another_client_is_pushed_each_item_while_the_action_runs(app, threaded, redis_url, style, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.Connection.look_seconds", 60)
    heard = threading.Semaphore(0)

    @app.action
    def talk():
        for word in ("one", "two", "three"):
            yield word
            assert heard.acquire(timeout=20)

    async def listen():
        async with app.aconnect(redis_url) as client:
            return [heard.release() or item.value async for item in (await client.get(run.id)).stream()]

    run = threaded.start(talk)
    with app.connect(redis_url) as other:
        items = (heard.release() or item.value for item in other.get(run.id).stream())
        assert (asyncio.run(listen()) if style == "async" else list(items)) == run.result(20)


def test_a_generator_that_loses_a_race_is_closed_at_its_next_yield(app, threaded):
    closed = threading.Event()

    @app.action
    def endless():
        try:
            while not closed.wait(0.01):
                yield "more"
        finally:
            closed.set()

    run = threaded.start(app.flow(lambda: hr.first(endless, lambda: hr.wait_for("enough", str)), name="race"))
    assert next(run.stream()).value == "more"
    run.signal("enough", "stop")
    assert (run.result(20), closed.wait(20)) == ("stop", True)


@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_a_generators_result_has_each_value_as_it_was_yielded(app, stage, name):
    @dataclass
    class Draft:
        parts: list[str]

    @app.action
    def plain():
        reply = {"draft": Draft([])}
        for letter in "ab":
            reply["draft"].parts.append(letter)
            yield reply

    @app.action
    async def awaited():
        for reply in plain.fn():
            yield reply

    action, expected = (
        {"plain": plain, "awaited": awaited}[name],
        [{"draft": Draft(["a"])}, {"draft": Draft(["a", "b"])}],
    )
    run = stage.start(action)
    assert run.result(20) == [item.value for item in run.stream()] == expected
    assert asyncio.run(action.acall()) == expected


def test_an_attempt_that_loses_a_race_is_logged_as_cancelled(app, threaded, caplog):
    @app.action
    async def speak():
        yield "well"
        await asyncio.Event().wait()

    @app.flow
    def reply():
        return hr.first(speak, lambda: hr.wait_for("stop"))

    caplog.set_level("INFO", "headrace")
    run = threaded.start(reply)
    next(iter(run.stream()))
    run.signal("stop")
    lines = eventually(lambda: [each for each in caplog.records if "headrace: attempt" in each.getMessage()])
    assert [(each.levelname, "attempt cancelled" in each.getMessage()) for each in lines] == [("INFO", True)]


def test_a_reader_follows_questions_across_a_replan_a_retry_and_rounds(app):
    prompts, broken = ["Pay?"], [True]

    @app.action(tier="compensable")
    def hold() -> None: ...

    hold.undo(lambda result: None)
    pay = app.action(lambda: 1 / (not broken), name="pay")

    @app.flow
    async def chat(is_last: bool = False):
        if is_last:
            return await hr.wait_for("bye")
        await hold()
        await hr.emit("asking")
        if await hr.ask("approve", prompts[-1], bool):
            await pay()
        return chat.to(True)

    def following(after):
        return (item.open for item in run.stream(after, questions=True))

    run = (engine := Engine(app)).start(chat)
    seen = following(0)
    (first,) = next(seen)
    prompts.append("Pay now?")
    engine.restart()
    run.retry(replan=True)
    (second,) = next(seen)
    assert (first.prompt, second.prompt) == ("Pay?", "Pay now?")
    engine.complete(second.token, True)
    assert list(seen) == [[]]

    run.retry()
    seen = following(0)
    (third,) = next(seen)
    assert third.token != second.token
    engine.complete(third.token, False)
    assert (next(seen), run.status().round) == ([], 2)
    run.signal("bye")
    assert (list(seen), [item.value for item in run.stream()]) == ([], ["asking"])


@pytest.mark.parametrize("cure", ["replan", "old code"])
def test_a_reader_that_follows_questions_learns_of_drift_and_of_its_end(app, cure):
    greetings = ["hello"]

    @app.flow
    async def chat():
        await hr.emit(greetings[-1])
        await hr.wait_for("go")
        await hr.wait_for("bye")

    def following():
        return (item.stalled for item in run.stream(questions=True) if isinstance(item, hr.Questions))

    run = (engine := Engine(app)).start(chat)
    live = following()
    assert next(live) is False
    greetings.append("hi")
    engine.restart()
    run.signal("go")
    assert (next(live), next(following())) == (True, True)
    engine.restart()
    engine.advance(120)
    assert next(following()) is True
    if cure == "replan":
        run.retry(replan=True)
    else:
        greetings.pop()
        engine.restart()
        engine.advance(120)
    assert (next(live), next(following()), run.done()) == (False, False, False)
