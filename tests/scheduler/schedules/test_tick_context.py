"""`hr.context().tick`."""

from datetime import UTC, date, datetime, timedelta, tzinfo

import pytest

import headrace as hr
from headrace.testing import Engine

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)
app = hr.App("ticks")


@app.action
def when(_: object = None) -> str:
    tick = hr.context().tick
    return f"{tick:%d %H:%M} {tick.tzinfo}" if tick else "none"


@app.action(cache=True)
def day() -> int:
    tick = hr.context().tick
    return tick.day if tick else 0


@app.flow
def inner():
    return when()


@app.flow
def everywhere():
    return [when(when(when())), inner.child(), *[when(n) for n in range(20)]]


@pytest.fixture(params=[False, True], ids=["remembering", "forgetful"])
def engine(request):
    with Engine(app, now=NOW, forgetful=request.param) as engine:
        yield engine


def test_each_run_has_its_own_tick_in_the_schedules_zone(engine):
    engine.schedules.set("s", when, cron="0 8 * * *", timezone="Asia/Tokyo")
    past = engine.schedules.backfill("s", date(2026, 12, 20), date(2026, 12, 21))
    assert engine.results(past) == ["20 08:00 Asia/Tokyo", "21 08:00 Asia/Tokyo"]
    assert engine.schedules.trigger("s").result() == "01 21:00 Asia/Tokyo"
    engine.advance(timedelta(days=1))
    assert engine.get(engine.schedules.get("s").run).result() == "02 08:00 Asia/Tokyo"
    assert engine.execute(when) == "none"


def test_a_flows_chains_fans_and_children_have_it(engine):
    engine.schedules.set("s", everywhere, cron="0 8 * * *")
    assert engine.schedules.trigger("s").result() == ["01 12:00 UTC"] * 22


def test_a_cached_action_that_reads_it_is_never_served_another_ticks_result(engine):
    assert engine.execute(day) == 0
    engine.schedules.set("s", day, cron="0 8 * * *")
    assert engine.results(engine.schedules.backfill("s", date(2026, 12, 20), date(2026, 12, 22))) == [20, 21, 22]


def test_a_zone_without_a_name_gives_its_offset():
    class Own(tzinfo):
        def utcoffset(self, _):
            return timedelta(hours=2)

        def dst(self, _):
            return timedelta()

    own = hr.App("own")
    own.schedule("s", own.action(when.implementation), cron="0 8 * * *", timezone=Own())
    with Engine(own, now=NOW) as engine:
        assert engine.schedules.trigger("s").result() == "01 14:00 UTC+02:00"
