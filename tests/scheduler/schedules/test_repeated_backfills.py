"""A backfill with `repeat` gives each finished tick one new run."""

from datetime import UTC, date, datetime

import pytest

import headrace as hr
from headrace.schedules import Schedules
from headrace.testing import Engine
from headrace_broker.batch import Batch
from headrace_core.messages import StartRun
from headrace_core.names import partition
from headrace_core.packing import pack
from headrace_scheduler.machine.step import Step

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


@pytest.mark.parametrize("earlier", ["", "+r1"])
def test_a_run_whose_start_is_still_in_an_inbox_is_not_repeated(engine, monkeypatch, earlier):
    engine.schedules.set("s", "slow")
    if earlier:
        repeated(engine), engine.advance(61)
    starts, send = Batch(), Step.send

    def hold_starts(step, message):
        if not isinstance(message, StartRun):
            return send(step, message)
        return starts.sends[partition(message.run)].append(pack(message))

    with monkeypatch.context() as patch:
        patch.setattr(Step, "send", hold_starts)
        assert repeated(engine) == [earlier] * 3
    engine.connection.store.write(starts)
    monkeypatch.setattr("headrace.schedules.time.sleep", lambda _: engine.connection.wrote())
    assert repeated(engine) == [earlier] * 3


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


def test_a_schedule_shows_how_far_its_backfills_have_got(engine, monkeypatch):
    def shown():
        return [(each.state, each.started, each.runs) for each in engine.schedules.get("s").backfills]

    def interrupt(*_):
        raise KeyboardInterrupt

    engine.schedules.set("s", "slow")
    monkeypatch.setattr("headrace_scheduler.machine.schedules.ticks.BACKFILL_PAGE", 2)
    with monkeypatch.context() as patch:
        patch.setattr(Schedules, "_await_creation", interrupt)
        with pytest.raises(KeyboardInterrupt):
            engine.schedules.backfill(*RANGE)
    engine.advance(1)
    assert shown() == [("starting", 2, {"waiting": 2})]
    engine.advance(90)
    assert shown() == [("interrupted", 2, {"succeeded": 2})]
    (stopped,) = engine.schedules.get("s").backfills
    engine.schedules.backfill("s", stopped.resume, stopped.end)
    engine.schedules.backfill(*RANGE)  # It starts nothing, so it isn't listed.
    engine.advance(1)
    assert shown() == [("running", 1, {"waiting": 1}), ("finished", 2, {"succeeded": 2})]
    engine.advance(90)
    runs = engine.schedules.backfill(*RANGE, repeat=True)
    latest = engine.schedules.get("s").backfills[0]
    assert (latest.started, latest.first.day, latest.last.day, latest.resume) == (3, 1, 3, None)
    assert {run.id for run in engine.runs(tag=latest.tag)} == {run.id for run in runs}
