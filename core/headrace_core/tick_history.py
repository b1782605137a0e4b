"""What a schedule's record tells of a past tick. Schedulers backfill by it, and clients show their plan by it."""

import math
from bisect import bisect_right
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from headrace_core.errors import HeadraceError
from headrace_core.flow.timetable import Timetable, tick_text
from headrace_core.records.schedules import Era, ScheduleRecord


class TickHistory:
    def __init__(self, record: ScheduleRecord, table: Timetable) -> None:
        """`table` is the schedule's present timing."""
        self._record = record
        self._table = table

    def has_run(self, tick: int) -> bool:
        eras = (era for era in self._record.eras if _in_span(era, tick))
        return any(era.timing == self._table.timing or _was_tick(era, tick) for era in eras)

    def ran_instead(self, tick: int) -> int | None:
        """The tick of an earlier timing that did this one's work, as 08:00 did for 09:00 before the hour was changed.

        A tick that has come since the change was due in its own right, so none stands for it.
        """
        if tick > self._record.retimed:
            return None
        return next((found for era in self._earlier if (found := era.ran_instead(tick, self._table))), None)

    def check_remembered(self, name: str, after: float, end: float) -> None:
        if not self._record.forgotten:
            return
        first, last = self._record.forgotten
        if any(self._table.between(max(after, first - 1), min(end, last))):
            message = (
                f"Schedule {name!r} no longer knows which of its ticks up to {tick_text(last)} ran, so a "
                "backfill could repeat one. Begin after that time, or backfill a paused copy under another name."
            )
            raise HeadraceError("backfill_refused", message)

    @cached_property
    def _earlier(self) -> "list[_EarlierTiming]":
        found = []
        for era in reversed(self._record.eras):
            if era.timing != self._table.timing:
                with suppress(HeadraceError):  # Its zone is gone, so `has_run` counts all of its spans.
                    found.append(_EarlierTiming(era))
        return found


class _EarlierTiming:
    def __init__(self, era: Era) -> None:
        self._era = era
        self._table = table = Timetable(era.timing)
        self._after = max(table.latest_ticks(0, era.spans[0][0] - 1), default=-math.inf)
        self._before = table.next_tick(era.spans[-1][1]) or math.inf
        """Outside these two, neither of the ticks around a time has run."""

    def ran_instead(self, tick: int, present: Timetable) -> int | None:
        """One of this timing's two ticks around `tick`, if it ran and the present timing has dropped it.

        If either is on the same day, only that day's count. Cron lines are compared by the time on their clocks, so
        that a day is still the same day after a change of zone.
        """
        table, local = self._table, datetime.fromtimestamp(tick, present.zone)
        by_clock = table.timing.cron and present.timing.cron
        local = local.replace(tzinfo=table.zone) if by_clock else local.astimezone(table.zone)
        if not self._after < (time := int(local.timestamp())) < self._before or table.is_tick(tick):
            return None
        around = [time] if table.is_tick(time) else [*table.latest_ticks(0, time)[-1:], table.next_tick(time)]
        ticks = [each for each in around if each is not None]
        same_day = [each for each in ticks if datetime.fromtimestamp(each, table.zone).date() == local.date()]
        ran = (each for each in same_day or ticks if _in_span(self._era, each) and not present.is_tick(each))
        return min(ran, key=lambda each: abs(each - time), default=None)


def _in_span(era: Era, tick: int) -> bool:
    place = bisect_right(era.spans, (tick, math.inf))
    return bool(place) and tick <= era.spans[place - 1][1]


def _was_tick(era: Era, tick: int) -> bool:
    try:
        return Timetable(era.timing).is_tick(tick)
    except HeadraceError:  # Its zone was a class of the app's own. In doubt, nothing is repeated.
        return True
