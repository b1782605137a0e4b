"""The range of a backfill, and what it would do there."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from itertools import islice
from typing import Literal, NamedTuple

from msgspec.structs import replace

from headrace.schedule_status import serving_heads
from headrace.store.connection import Connection
from headrace_broker.shards.store import await_relays
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.cron import zone_named
from headrace_core.flow.timetable import Timetable, tick_run
from headrace_core.identity import unknown_schedule
from headrace_core.messages import FINISHED, RunState
from headrace_core.records import ScheduleRecord
from headrace_core.tick_history import TickHistory

MOST_BACKFILLED = 100_000
_PAGE = 1000


@dataclass(frozen=True)
class PlannedTick:
    """What a backfill would do for one tick, as `client.schedules.plan_backfill` gives it."""

    tick: datetime
    """When it was due, in the schedule's zone."""
    state: Literal["due", "ran", "covered"]
    """A backfill starts the ticks that are "due". One is "covered" if a tick of an earlier timing ran in its place."""
    run: str
    """The id of the run that it would get, the latest that it had, or the one that covers it."""
    run_state: RunState | Literal["expired"] | None
    """The state of the latest run that it had, or that covers it. `None` if there has been none."""


class TickRun(NamedTuple):
    id: str
    state: RunState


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


class Survey:
    """What has become of each tick in a range."""

    def __init__(self, connection: Connection, name: str, record: ScheduleRecord, first: float, last: float) -> None:
        self._name, self._table = name, Timetable(record.timing)
        history, after = TickHistory(record, self._table), math.ceil(first) - 1
        history.check_remembered(name, after, last)
        ticks = self._table.between(after, last)
        self._ran_as = {tick: tick if history.has_run(tick) else history.ran_instead(tick) for tick in ticks}
        ran = (ran_as for ran_as in self._ran_as.values() if ran_as is not None)
        self._latest = latest_runs(connection, name, record, ran)
        self.repeat = max(record.repeats, default=0) + 1
        """The number for a repeat of this range."""
        # The record doesn't know of a repeat that has begun since it was read, or of a deleted namesake's.
        done = [tick for tick, ran_as in self._ran_as.items() if ran_as is not None]
        while found := _existing(connection, name, done, self.repeat):
            self._latest.update(found)
            self._ran_as.update((tick, tick) for tick in found)
            self.repeat += 1

    def finished(self) -> list[int]:
        """The ticks that a repeat starts again, in order."""
        ran = ((tick, ran_as) for tick, ran_as in self._ran_as.items() if ran_as is not None)
        return [tick for tick, ran_as in ran if ran_as not in self._latest or self._latest[ran_as].state in FINISHED]

    def latest(self) -> dict[int, str]:
        """By tick, the id of its newest run, unless all its runs have expired."""
        return {tick: run.id for tick, run in self._latest.items()}

    def plan(self, repeat: bool) -> list[PlannedTick]:
        again = set(self.finished() if repeat else ())
        return [self._planned(tick, ran_as, tick in again) for tick, ran_as in self._ran_as.items()]

    def _planned(self, tick: int, ran_as: int | None, again: bool) -> PlannedTick:
        time = datetime.fromtimestamp(tick, self._table.zone)
        if ran_as is None:
            return PlannedTick(time, "due", tick_run(self._name, tick), None)
        run, state = self._latest.get(ran_as) or (tick_run(self._name, ran_as), None)
        if again:
            return PlannedTick(time, "due", tick_run(self._name, tick, self.repeat), state or "expired")
        return PlannedTick(time, "ran" if ran_as == tick else "covered", run, state or "expired")


def latest_runs(
    connection: Connection, name: str, record: ScheduleRecord | None, ticks: Iterable[int]
) -> dict[int, TickRun]:
    """The newest run of each tick, unless all its runs have expired."""
    connection.patiently(await_relays, connection.store)
    left, found = set(ticks), dict[int, TickRun]()
    for repeat, (first, last) in sorted(record.repeats.items() if record else (), reverse=True):
        found |= _existing(connection, name, [tick for tick in left if first <= tick <= last], repeat)
        left -= found.keys()
    return found | _existing(connection, name, list(left), 0)


def _existing(connection: Connection, name: str, ticks: list[int], repeat: int) -> dict[int, TickRun]:
    found = {}
    for start in range(0, len(ticks), _PAGE):
        runs = {tick: tick_run(name, tick, repeat) for tick in ticks[start : start + _PAGE]}
        heads = serving_heads(connection, [*runs.values()])
        found.update({tick: TickRun(run, head.state) for tick, run in runs.items() if (head := heads[run])})
    return found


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
