import asyncio
import threading

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_scheduler.machine import dead_ends
from tests.support.stage import refusal, states
from tests.support.waiting import eventually


def after(seconds, make):
    with hr.after(hr.sleep(seconds)):
        return hr.apply(lambda value: value, make())


def test_the_first_arm_to_succeed_wins_and_the_losers_waits_close(app, stage):
    broken, quick = stage.step("broken", fails=1), stage.step("quick")

    @app.flow
    def race():
        return hr.first(broken, lambda: hr.ask("why", "Why?"), lambda: after(0.02, quick), lambda: hr.sleep(3600))

    run = stage.start(race)
    assert run.result(20) == "quick"
    assert run.signal("why", "because") == "closed"
    assert states(run).items() >= {"first.1.broken": "failed", "first.2.why": "cancelled"}.items()
    assert run.why("first.2.why") == ["It was called off: its arm lost the race."]
    assert "arm 3" in str(race.plan())


def test_arms_with_names_give_the_name_too(app, virtual):
    @app.flow
    def race():
        name, value = hr.first(late=lambda: hr.sleep(20), early=lambda: after(10, lambda: 7))
        return [name, value, hr.first(only=lambda: 1)]

    assert virtual.execute(race) == ["early", 7, ("only", 1)]


def test_the_earlier_timer_wins_when_both_are_noticed_together(app, virtual):
    run = virtual.start(app.flow(lambda: hr.first(a=lambda: hr.sleep(9), b=lambda: hr.sleep(5)), name="race"))
    virtual.client.connection.time += 10
    assert run.result() == ("b", None)


def test_it_fails_only_if_all_arms_do(app, virtual):
    key, value = virtual.step("key", fails=9, error=KeyError), virtual.step("value", fails=9)

    @app.flow
    def race(mixed: bool, both: bool):
        errors = (KeyError, ValueError) if both else ValueError
        return hr.catch(lambda: hr.first(value, key if mixed else value), lambda why: why.code, errors=errors)

    assert virtual.execute(race, False, False) == "action_failed"
    assert virtual.execute(race, True, True) == "all_arms_failed"
    failure = virtual.failure(virtual.start(race, True, False))
    assert "ValueError: value" in failure.message
    assert "KeyError: 'key'" in failure.message


def test_a_race_that_every_arm_failed_is_run_again_by_a_retry(app, virtual):
    hold, a, b = virtual.step("hold", tier="compensable"), virtual.step("a", fails=1), virtual.step("b", fails=2)
    run = virtual.start(app.flow(lambda: hr.first(lambda: a(hold()), b), name="race"))
    virtual.failure(run)
    run.retry()
    assert run.result() == "a"
    assert [entry for entry in virtual.log if "hold" in entry] == ["hold", "undo hold", "hold"]


def test_losers_are_undone_before_the_run_goes_on_and_the_winner_survives_a_retry(app, virtual):
    hold, then = virtual.step("hold", tier="compensable"), virtual.step("then", fails=1)

    @app.flow
    def race():
        return then(hr.first(lambda: [hold(), hr.wait_for("never")], lambda: after(1, lambda: "timer")))

    run = virtual.start(race)
    virtual.failure(run)
    run.retry()
    assert run.result() == "then"
    assert virtual.log == ["hold", "undo hold", "then", "then"]


@pytest.mark.parametrize("kind", ["step", "agent"])
def test_the_run_does_not_wait_for_a_sealed_loser_which_keeps_its_limit(app, threaded, kind):
    began, told, may_end = threading.Event(), threading.Event(), threading.Event()

    @app.action(kind=kind, limit=hr.Limit("one", concurrency=1) if kind == "agent" else ())
    def slow() -> str:
        began.set()
        eventually(lambda: hr.context().cancelled or told.is_set())
        told.set()
        may_end.wait(20)
        return "slow"

    run = threaded.start(app.flow(lambda: hr.first(slow, lambda: hr.wait_for("go", str)), name="race"))
    assert began.wait(20)
    run.signal("go", "signal")
    assert run.result(20) == "signal"
    assert told.wait(20)
    next_in_line = threaded.start(slow)
    if kind == "agent":
        threaded.waits(next_in_line, "limit")
    may_end.set()
    assert next_in_line.result(20) == "slow"


def test_an_irreversible_call_is_refused_in_an_arm_and_in_its_children(app, virtual):
    charge = virtual.step("charge", tier="irreversible")
    child = app.flow(lambda: charge(), name="child")
    parent = app.flow(lambda: child.child(), name="parent")
    direct = app.flow(lambda: hr.first(charge, lambda: 1), name="direct")
    indirect = app.flow(lambda: hr.first(parent.child, lambda: hr.sleep(5)), name="indirect")
    assert refusal(direct.plan) == virtual.failure(virtual.start(indirect)).code == "irreversible_in_race"
    assert virtual.log == []


def test_an_arm_by_position_may_end_the_round(app, virtual):
    @app.flow
    def loop(n: int):
        return n if n == 2 else hr.first(lambda: loop.to(n + 1), lambda: hr.sleep(5))

    assert virtual.execute(loop, 0) == 2
    assert refusal(app.flow(lambda: hr.first(a=lambda: loop.to(1)), name="a").plan) == "planned_value_computed"
    assert refusal(app.flow(lambda: hr.first(lambda: 1, b=lambda: 2), name="b").plan) == "invalid_declaration"


async def awaits_stop():
    await hr.wait_for("stop")


def stops_later():
    with hr.after(hr.sleep(5)):
        return hr.wait_for("stop")


async def sleeps_beside():
    await asyncio.gather(hr.wait_for("stop"), hr.sleep(5))


def in_legs(**options):
    return lambda: hr.each([1, 2, 3], lambda _: stops_later(), **options)


@pytest.mark.parametrize(
    "rival",
    [
        lambda: hr.wait_for("stop"),
        lambda: hr.receive("stop"),
        awaits_stop,
        stops_later,
        sleeps_beside,
        in_legs(),
        in_legs(concurrency=1),
        lambda: hr.each([1, 2], lambda _: [hr.sleep(5), hr.wait_for("stop")]),
    ],
)
def test_a_failure_ends_a_race_in_which_only_endless_waits_are_left(app, virtual, rival):
    reply = virtual.step("reply", fails=1)

    @app.flow
    async def race():
        return await hr.first(replied=reply, stopped=rival)

    run = virtual.start(race)
    failure = virtual.failure(run)
    assert (failure.code, failure.type) == ("action_failed", "ValueError")
    run.retry()
    assert run.result() == ("replied", "reply")


def test_an_arm_that_wakes_as_its_rival_fails_goes_on(app, virtual):
    work = virtual.step("work")

    async def late():
        stop = asyncio.ensure_future(hr.wait_for("stop"))
        await hr.sleep(5)
        done = await work()
        stop.cancel()
        return done

    @app.flow
    async def race():
        return await hr.first(lambda: hr.wait_for("never", timeout=5), late)

    assert virtual.execute(race) == "work"


@pytest.mark.parametrize("rival", ["timeout", "question", "webhook"])
def test_a_wait_that_is_bounded_or_asked_for_may_still_win_after_a_failure(app, virtual, rival):
    broken, request = virtual.step("broken", fails=1), virtual.step("request")
    arms = {
        "timeout": lambda: hr.wait_for("go", str, timeout=60),
        "question": lambda: hr.ask("go", "Go?"),
        "webhook": lambda: hr.apply(lambda _, said: said, request(), hr.wait_for("go", str)),
    }
    run = virtual.start(app.flow(lambda: hr.first(broken, arms[rival]), name="race"))
    assert (run.signal("go", "yes"), run.result()) == ("accepted", "yes")


def test_an_arms_legs_are_not_all_searched_each_time_that_one_moves(app, monkeypatch):
    broken, looks, look = app.action(lambda: 1 / 0, name="broken"), [], dead_ends._is_obstacle
    monkeypatch.setattr(dead_ends, "_is_obstacle", lambda *args: looks.append(None) or look(*args))

    @app.flow
    def race():
        return hr.first(broken, lambda: hr.each(range(200), lambda _: hr.sleep(1), concurrency=1))

    engine = Engine(app)
    run = engine.start(race)
    engine.advance(201)
    assert run.result(1) == [None] * 200
    assert 0 < len(looks) < 200 * 10


@pytest.mark.parametrize("concurrency", [None, 1])
def test_a_failure_ends_a_race_whose_legs_come_to_endless_waits_later(app, virtual, concurrency):
    broken = virtual.step("broken", fails=1)

    def leg(_):
        with hr.in_order():
            return [hr.receive("go", timeout=60), hr.wait_for("stop")]

    run = virtual.start(
        app.flow(lambda: hr.first(broken, lambda: hr.each([1, 2], leg, concurrency=concurrency)), name="race")
    )
    assert states(run)["first.1.broken"] == "failed"
    for _ in range(concurrency or 2):
        run.send("go")
    assert run.status().state == "failed"
    assert virtual.failure(run).type == "ValueError"
