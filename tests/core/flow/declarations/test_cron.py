from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
import pytz
from dateutil import tz

import headrace as hr
from headrace.testing import Engine
from headrace_core.flow.timetable import Timetable
from tests.support.bodies import refused

NEW_YEAR = datetime(2027, 1, 1, 0, 30, tzinfo=UTC)


def scheduled(cron, zone="UTC"):
    app = hr.App("cron")
    app.schedule("s", app.action(lambda: None, name="tick"), cron=cron, timezone=zone)
    return app


def ticks(cron, zone="UTC", count=30):
    schedule, times = scheduled(cron, zone).schedules["s"], [NEW_YEAR.timestamp()]
    for _ in range(count):
        times.append(Timetable(schedule.timing, schedule.zone).next_tick(times[-1]))
    return times[1:]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("@hourly", "0 * * * *"),
        (" @Daily ", "0 0 * * *"),
        ("@midnight", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
        ("0 9 * * Sat-Sun", "0 9 * * 0,6"),
        ("0 9 * * Mon-Sun", "0 9 * * *"),
        ("0 9 * * 6-0", "0 9 * * 0,6"),
        ("0 9 * * Friday-Tuesday/2", "0 9 * * 5,0,2"),
        ("0 9 * * Monday,Thurs", "0 9 * * 1,4"),
        ("0 9 * * Monday#2", "0 9 * * 1#2"),
        ("0 9 L November-February *", "0 9 L 1,2,11,12 *"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("50-10/10 0 30-2 * *", "0,10,50 0 1,2,30,31 * *"),
        ("0 9, 17 * * Mon, Wed", "0 9,17 * * 1,3"),
        ("30 0 9 1 Sept *", "30 0 9 1 9 *"),
    ],
)
def test_a_line_as_people_write_it(written, meant):
    assert ticks(written) == ticks(meant)


@pytest.mark.parametrize(
    "cron", ["@reboot", "0 9 * * Mondays", "0 9 * * 9-1", "0 9 * Monday *", "daily", "0 24-2 * * *"]
)
def test_a_line_that_means_nothing_is_refused(cron):
    with refused("invalid_declaration", "a cron line", "app.schedule"):
        scheduled(cron)


def test_a_zone_in_the_line_is_refused_with_the_fix():
    with refused("invalid_declaration", "`timezone`", "app.schedule"):
        scheduled("CRON_TZ=Asia/Tokyo 0 9 * * *")


@pytest.mark.parametrize("zone", [ZoneInfo, pytz.timezone, tz.gettz])
def test_any_librarys_zone_follows_daylight_saving(zone):
    assert ticks("30 2 * * *", zone("Europe/Paris"), 365) == ticks("30 2 * * *", "Europe/Paris", 365)


@pytest.mark.parametrize(("zone", "hour"), [(UTC, 6), (pytz.utc, 6), (timezone(timedelta(hours=2)), 4)])
def test_a_fixed_offset_is_a_zone(zone, hour):
    assert ticks("0 6 * * *", zone) == ticks(f"0 {hour} * * *")
    with Engine(scheduled("0 6 * * *", zone), now=NEW_YEAR) as engine:
        engine.advance(timedelta(days=2))
        assert len(engine.runs("tick")) == 2
