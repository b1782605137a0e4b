"""A backfill repeats no work that an earlier timing did, and does just what its plan says."""

from datetime import UTC, date, datetime, timedelta

import pytest

import headrace as hr
from headrace.testing import Engine

NOW = datetime(2027, 6, 1, 12, tzinfo=UTC)


@pytest.fixture
def engine():
    app = hr.App("retimed")
    app.action(lambda: f"{hr.context().tick:%d %H:%M}", name="report")
    with Engine(app, now=NOW, schedules=False) as engine:
        yield engine


def march(day):
    """The first is a Monday."""
    return date(2027, 3, day)


def started(engine, first, last, **options):
    before, plan = engine.runs(), engine.schedules.plan_backfill("s", first, last, **options)
    assert len(engine.runs()) == len(before)
    runs = engine.schedules.backfill("s", first, last, **options)
    assert {run.id for run in runs} == {each.run for each in plan}
    new = [run for run in runs if run.id not in {each.id for each in before}]
    assert [run.id for run in new] == [each.run for each in plan if each.state == "due"]
    return engine.results(new)


@pytest.mark.parametrize(
    ("old", "new", "time"),
    [
        ({"cron": "0 8 * * *"}, {"cron": "0 9 * * *"}, "09:00"),
        ({"cron": "0 8 * * *"}, {"cron": "0 7 * * *"}, "07:00"),
        ({"cron": "0 1 * * *"}, {"cron": "30 23 * * *"}, "23:30"),
        ({"cron": "0 8 * * *", "timezone": "Asia/Tokyo"}, {"timezone": "America/Los_Angeles"}, "08:00"),
        ({"cron": "0 2 * * *", "timezone": "Asia/Tokyo"}, {"cron": "0 23 * * *", "timezone": "US/Hawaii"}, "23:00"),
        ({"cron": "0 8 * * *"}, {"every": 86400}, "12:00"),
        ({"every": 86400}, {"cron": "0 8 * * *"}, "08:00"),
    ],
)
def test_only_the_days_that_never_ran_are_started(engine, old, new, time):
    engine.schedules.set("s", "report", **old)
    started(engine, march(2), march(3)), started(engine, march(5), march(5))
    engine.schedules.set("s", "report", **new)
    assert started(engine, march(1), march(6)) == [f"{day} {time}" for day in ("01", "04", "06")]
    assert started(engine, march(1), march(6)) == []
    assert started(engine, march(1), march(6), repeat=True) == [f"0{day} {time}" for day in range(1, 7)]
    assert started(engine, march(1), march(6)) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0 8 * * 1", "0 8 * * 2", ["16 08:00"]),
        ("0 8 * * 1-5", "0 8 1-9 * *", ["06 08:00", "07 08:00", "09 08:00"]),
        ("0 8 1 * *", "0 8 15 * *", []),
    ],
)
def test_other_days_are_covered_only_by_ticks_that_have_moved(engine, old, new, expected):
    engine.schedules.set("s", "report", cron=old)
    started(engine, march(1), march(8))
    engine.schedules.set("s", "report", cron=new)
    assert started(engine, march(1), march(17)) == expected


def test_every_earlier_timing_counts_over_several_pages(engine):
    for minute, day in ((0, 1), (10, 8)):
        engine.schedules.set("s", "report", cron=f"{minute} * * * *")
        started(engine, march(day), march(day + 6))
    engine.schedules.set("s", "report", cron="30 * * * *")
    assert started(engine, march(1), march(15)) == [f"15 {hour:02}:30" for hour in range(24)]


def test_a_tick_that_came_after_the_change_is_due_in_its_own_right(engine):
    engine.schedules.set("s", "report", cron="0 8 * * *")
    started(engine, NOW.date(), NOW)
    engine.schedules.set("s", "report", cron="0 9,15 * * *")
    engine.advance(timedelta(hours=4))
    assert started(engine, NOW.date(), NOW.date()) == ["01 15:00"]


def test_a_plan_refuses_what_a_backfill_would(engine):
    engine.schedules.set("s", "report", cron="0 8 * * *")
    for call in (engine.schedules.plan_backfill, engine.schedules.backfill):
        with pytest.raises(hr.HeadraceError, match="schedule_not_found"):
            call("typo", NOW, NOW)
        with pytest.raises(hr.HeadraceError, match="True or False"):
            call("s", NOW, NOW, repeat="no")
