"""A flow that starts by the calendar."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, tzinfo
from itertools import islice
from typing import Any, Literal

from headrace_core.flow import checks
from headrace_core.flow.declarations.cron import checked_zone, standard_cron, zone_name
from headrace_core.flow.declarations.flow import Runnable

Keywords = Mapping[str, Any] | Callable[[datetime], Mapping[str, Any]] | None


class Schedule:
    def __init__(
        self,
        name: str,
        flow: Runnable,
        cron: str,
        timezone: str | tzinfo,
        kwargs: Keywords,
        overlap: Literal["skip", "allow"],
    ) -> None:
        from cronsim import CronSimError

        self.name = checks.label("name", name)
        self.flow = flow
        self.cron = checks.label("cron", cron)
        self.kwargs = kwargs
        self.overlap = checks.choice("overlap", overlap, ("skip", "allow"))
        self.zone = checked_zone(timezone)
        self.zone_name = zone_name(self.zone)
        self._standard_cron = standard_cron(cron)
        try:
            self._ticks(0)
        except CronSimError as error:
            raise checks.invalid("cron", cron, f"a cron line, such as '30 2 * * *' ({error})") from None
        if not callable(kwargs):
            flow.signature.check(flow.signature.bind((), kwargs or {}))

    def next_tick(self, after: float) -> float | None:
        return next(self._ticks(after), None)

    def latest_tick(self, after: float, now: float) -> float | None:
        """Step back a few ticks, then count forwards, since counting backwards differs when the clocks change."""
        recent = list(islice(self._ticks(now, reverse=True), 3))
        latest = None
        for tick in self._ticks(max(after, recent[-1] - 1) if recent else after):
            if tick > now:
                break
            latest = tick
        return latest

    def arguments(self, tick: float) -> dict[str, Any]:
        kwargs = self.kwargs(datetime.fromtimestamp(tick, self.zone)) if callable(self.kwargs) else self.kwargs
        arguments = self.flow.signature.bind((), kwargs or {})
        self.flow.signature.check(arguments)
        return arguments

    def _ticks(self, start: float, *, reverse: bool = False) -> Iterator[float]:
        from cronsim import CronSim

        times = CronSim(self._standard_cron, datetime.fromtimestamp(start, self.zone), reverse)
        ticks = (time.timestamp() for time in times)
        # In the hour that repeats, the next time on the clock can be one that has passed.
        return ticks if reverse else (tick for tick in ticks if tick > start)
