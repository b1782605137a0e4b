"""A backfill with `repeat` gives each finished tick one new run."""

from datetime import UTC, date, datetime

import pytest

import headrace as hr
from headrace.schedules import Schedules
from headrace.testing import Engine

RANGE = "s", date(2027, 3, 1), date(2027, 3, 3)


@pytest.fixture
def engine():
    app = hr.App("repeated")

    @app.action
    def report():
        assert hr.context().tick.day != 2
        return "old"

    @app.flow
    def slow():
        return hr.sleep(60)

    with Engine(app, now=datetime(2027, 6, 1, tzinfo=UTC), schedules=False) as engine:
        engine.schedules.set("s", report, cron="0 8 * * *")
        yield engine


def states(engine):
    return [each.run_state for each in engine.schedules.plan_backfill(*RANGE)]


def repeated(engine):
    return [run.id.partition("Z")[2] for run in engine.schedules.backfill(*RANGE, repeat=True)]


def test_a_range_runs_again_after_a_fix(engine):
    assert states(engine) == [None] * 3
    engine.schedules.backfill(*RANGE)
    engine.advance(1)
    assert states(engine) == ["succeeded", "failed", "succeeded"]
    with engine.override("report", lambda: f"new {hr.context().tick.day}"):
        runs = engine.schedules.backfill(*RANGE, repeat=True)
        assert engine.results(runs) == ["new 1", "new 2", "new 3"]
    assert states(engine) == ["succeeded"] * 3
    assert [run.id for run in engine.schedules.backfill(*RANGE)] == [run.id for run in runs]


def test_an_unfinished_run_is_left_alone_even_if_it_is_a_repeat(engine):
    engine.schedules.set("s", "slow")
    assert repeated(engine) == repeated(engine) == [""] * 3
    engine.advance(61)
    assert repeated(engine) == repeated(engine) == ["+r1"] * 3
    engine.advance(61)
    assert repeated(engine) == ["+r2"] * 3


def test_requests_that_arrive_twice_repeat_each_tick_of_many_pages_once(engine, monkeypatch):
    engine.schedules.set("s", "report", cron="*/5 * * * *")
    day = "s", date(2027, 3, 1), date(2027, 3, 1)
    engine.results(engine.schedules.backfill(*day))
    ask = Schedules._ask
    monkeypatch.setattr(Schedules, "_ask", lambda self, make: (ask(self, make), engine.advance(1), ask(self, make))[2])
    engine.results(engine.schedules.backfill(*day, repeat=True))
    assert engine.calls("report") == 2 * 288


def test_a_repeat_does_not_join_the_runs_of_a_deleted_namesake(engine):
    for expected in "+r1", "+r2":
        engine.schedules.delete("s")
        engine.schedules.set("s", "report", cron="0 8 * * *")
        engine.schedules.backfill(*RANGE)
        engine.advance(1)
        assert repeated(engine) == [expected] * 3
