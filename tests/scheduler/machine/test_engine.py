from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.stage import refusal

NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def fetch(app):
    @app.declare
    def fetch(url: str) -> int: ...

    return fetch


def test_time_passes_only_when_asked_to_and_stops_at_each_timer(app):
    @app.action
    def stamp(after) -> datetime:
        return engine.now

    year = app.flow(lambda: stamp(hr.sleep(timedelta(days=365))), name="year")
    engine = Engine(app, now=NEW_YEAR)
    run = engine.start(year)
    engine.advance(timedelta(days=364))
    engine.restart()
    assert not run.done()
    engine.advance(timedelta(days=10))
    assert (run.result(0), engine.now) == (NEW_YEAR + timedelta(days=365), NEW_YEAR + timedelta(days=374))


def test_waiting_for_a_result_skips_to_its_timeout_or_says_why_it_never_comes(app):
    flow = app.flow(lambda: [hr.sleep(100), hr.wait_for("go")], name="parked")
    engine = Engine(app, now=NEW_YEAR)
    run = engine.start(flow)
    with pytest.raises(TimeoutError):
        run.result(30)
    assert engine.now == NEW_YEAR + timedelta(seconds=30)
    with pytest.raises(TimeoutError, match="signal 'go'"):
        run.result()


def test_overrides_nest_are_checked_and_are_counted(app, fetch):
    engine = Engine(app)
    with engine.override(fetch, lambda url: 1):
        with engine.override(fetch, lambda url: "not a number"):
            assert refusal(engine.execute, fetch, "a") == "invalid_result"
        assert engine.execute(fetch, "b") == 1
    assert refusal(engine.start, fetch, "c") == refusal(engine.calls, "nonesuch") == "unresolved_action"
    assert engine.calls(fetch) == [{"url": "a"}, {"url": "b"}]
    assert engine.calls(fetch) == 2


def test_a_fake_is_neither_served_from_the_cache_nor_kept_in_it(app):
    @app.action(cache=True)
    def answer() -> int:
        return 42

    engine = Engine(app)
    for _ in range(2):
        with engine.override(answer, lambda: 0):
            assert engine.execute(answer) == 0
        assert engine.execute(answer) == 42
    assert engine.calls(answer) == 3


def test_an_action_may_be_async_and_may_wait_for_another_run(app):
    @app.action
    async def inner() -> int:
        return 1

    @app.action
    def outer() -> int:
        return engine.execute(inner) + 1

    engine = Engine(app)
    assert engine.execute(outer) == 2


def test_flows_and_actions_see_context_variables_as_they_were_when_the_engine_was_made():
    app, user = hr.App("variables"), ContextVar("user")

    @app.action
    def plain() -> str:
        return user.get()

    @app.action
    async def awaited() -> str:
        return user.get()

    @app.flow
    def everywhere() -> list[str]:
        return [user.get(), plain(), awaited()]

    user.set("nobody")
    with Engine(app) as engine:
        user.set("ada")
        assert (engine.execute(everywhere), user.get()) == (["nobody"] * 3, "ada")
