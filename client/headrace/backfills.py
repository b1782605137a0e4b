"""The range of a backfill, and what it would do there."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.cron import zone_named
from headrace_core.flow.timetable import Timetable, tick_run
from headrace_core.identity import unknown_schedule
from headrace_core.records import ScheduleRecord
from headrace_core.tick_history import TickHistory

MOST_BACKFILLED = 100_000


@dataclass(frozen=True)
class PlannedTick:
    """What a backfill would do for one tick, as `client.schedules.plan_backfill` gives it."""

    tick: datetime
    """When it was due, in the schedule's zone."""
    state: Literal["due", "ran", "covered"]
    """A backfill starts the ticks that are "due". One is "covered" if a tick of an earlier timing ran in its place."""
    run: str
    """The id of the run that it would get, that it had, or that covers it."""


def checked_range(
    name: str, record: ScheduleRecord | None, start: object, end: object, now: float
) -> tuple[float, float]:
    first, last = _bound("start", start, name, record), _bound("end", end, name, record)
    if not 0 <= first <= last:
        raise checks.invalid("start", start, "in 1970 or later, and no later than `end`", "backfill_refused")
    last = min(last, now)
    if record:
        _check_size(name, record, first, last)
    return first, last


def plan(name: str, record: ScheduleRecord, first: float, last: float, repeat: bool) -> list[PlannedTick]:
    table, after = Timetable(record.timing), math.ceil(first) - 1
    history = TickHistory(record, table)
    history.check_remembered(name, after, last)

    def planned(tick: int) -> PlannedTick:
        time = datetime.fromtimestamp(tick, table.zone)
        if history.has_run(tick):
            return PlannedTick(time, "ran", tick_run(name, tick))
        other = None if repeat else history.ran_instead(tick)
        return PlannedTick(time, "covered" if other else "due", tick_run(name, other or tick))

    return [*map(planned, table.between(after, last))]


def _bound(which: Literal["start", "end"], given: object, name: str, record: ScheduleRecord | None) -> float:
    if isinstance(given, datetime) and given.utcoffset() is not None:
        return given.timestamp()
    if isinstance(given, datetime) or not isinstance(given, date):
        raise checks.invalid(which, given, "a date, or a datetime with a time zone", "backfill_refused")
    if record is None:
        raise unknown_schedule(name)
    # Where the clocks go back at midnight, a day's last hour comes twice, and `fold` chooses the second.
    of_day = datetime.min.time() if which == "start" else datetime.max.time().replace(microsecond=0, fold=1)
    return datetime.combine(given, of_day, zone_named(record.timezone)).timestamp()


def _check_size(name: str, record: ScheduleRecord, first: float, last: float) -> None:
    if last - first <= MOST_BACKFILLED:
        return
    ticks = Timetable(replace(record.timing, timezone="UTC")).between(first - 1, last)
    if any(islice(ticks, MOST_BACKFILLED, None)):
        message = f"Schedule {name!r} has over {MOST_BACKFILLED:,} ticks in that time. Backfill it in parts."
        raise HeadraceError("backfill_refused", message)
