"""When a schedule ticks: by a cron line in a time zone, or at a fixed interval. Ticks are whole seconds."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import count, islice, takewhile

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.cron import standard_cron, zone_name, zone_named
from headrace_core.messages import Timing
from headrace_core.messages.submissions import TickTime


class Timetable:
    def __init__(self, timing: Timing, zone: tzinfo | None = None) -> None:
        """Only a zone that can't be found by its name need be given."""
        self.timing = timing
        self.zone = zone or zone_named(timing.timezone)
        self._line = standard_cron(timing.cron) if timing.cron else ""

    def after(self, start: float) -> Iterator[int]:
        if every := self.timing.every:
            return count(math.floor(start) - (math.floor(start) - self.timing.anchor) % every + every, every)
        # In the hour that repeats, the next time on the clock can be one that has passed.
        return (tick for tick in self._by_cron(start) if tick > start)

    def between(self, after: float, until: float) -> Iterator[int]:
        return takewhile(lambda tick: tick <= until, self.after(after))

    def next_tick(self, after: float) -> int | None:
        return next(self.after(after), None)

    def is_tick(self, time: int) -> bool:
        return self.next_tick(time - 1) == time

    def latest_ticks(self, after: float, until: float) -> list[int]:
        """The last two ticks in the span, without going through all the earlier ones.

        A search backwards only finds where to start, since it gives other ticks when the clocks change.
        """
        if self.timing.every:
            start = until - 2 * self.timing.every
        else:
            start = min(islice(self._by_cron(until, reverse=True), 4), default=after) - 1
        return list(self.between(max(after, start), until))[-2:]

    def time_of(self, tick: int) -> TickTime:
        return TickTime(datetime.fromtimestamp(tick, self.zone).isoformat(), self.timing.timezone)

    def _by_cron(self, start: float, *, reverse: bool = False) -> Iterator[int]:
        from cronsim import CronSim

        times = CronSim(self._line, datetime.fromtimestamp(start, self.zone), reverse)
        return (int(time.timestamp()) for time in times)


def checked_timing(cron: str | None, every: checks.Duration | None, zone: tzinfo) -> Timing:
    from cronsim import CronSimError

    if (cron is None) == (every is None):
        raise checks.invalid("cron", cron, "given if `every` is not, and left out if it is")
    if every is not None:
        if not (seconds := checks.seconds("every", every)).is_integer():
            raise checks.invalid("every", every, "a whole number of seconds")
        return Timing("", zone_name(zone), int(seconds))
    timing = Timing(checks.label("cron", cron), zone_name(zone))
    try:
        Timetable(timing, zone).after(0)
    except CronSimError as error:
        raise checks.invalid("cron", cron, f"a cron line, such as '30 2 * * *' ({error})") from None
    return timing


def tick_run(schedule: str, tick: float, repeat: int = 0) -> str:
    """The id of a tick's run, or of the one that a repeated backfill gives it."""
    return f"{schedule}@{tick_text(tick)}{_repeat_suffix(repeat)}"


def tick_of_run(run: str) -> tuple[str, str] | None:
    """The schedule and the `tick_text` in an id that `tick_run` made."""
    found = re.fullmatch(r"(.+)@([0-9-]+T[0-9:]+Z)(?:\+r[0-9]+)?", run)
    return (found[1], found[2]) if found else None


def earlier_tick_runs(run: str) -> Iterator[str]:
    """The ids that the same tick's runs had before the repeat `run`, latest first. Any other run has none."""
    if repeated := re.fullmatch(r"(.+@.+Z)\+r([0-9]+)", run):
        for repeat in reversed(range(int(repeated[2]))):
            yield repeated[1] + _repeat_suffix(repeat)


def _repeat_suffix(repeat: int) -> str:
    return f"+r{repeat}" if repeat else ""


def tick_text(tick: float) -> str:
    return f"{datetime.fromtimestamp(tick, UTC):%Y-%m-%dT%H:%M:%SZ}"


def tick_datetime(tick: TickTime) -> datetime:
    time = datetime.fromisoformat(tick.local)
    try:
        return time.astimezone(zone_named(tick.zone))
    except HeadraceError:  # The zone is a class of the app's own, which has no name to be found by.
        return time
