"""A schedule that is declared in code."""

from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import Any, Literal

from headrace_core.flow import checks
from headrace_core.flow.cron import checked_zone
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.timetable import checked_timing

Keywords = Mapping[str, Any] | Callable[[datetime], Mapping[str, Any]] | None


class Schedule:
    def __init__(
        self,
        name: str,
        flow: Runnable,
        cron: str | None,
        every: checks.Duration | None,
        timezone: str | tzinfo,
        kwargs: Keywords,
        overlap: Literal["skip", "allow"],
    ) -> None:
        self.name = checked_name(name)
        self.flow = flow
        self.kwargs = kwargs
        self.overlap = checks.choice("overlap", overlap, ("skip", "allow"))
        self.zone = checked_zone(timezone)
        self.timing = checked_timing(cron, every, self.zone)
        if not callable(kwargs):
            flow.signature.check(flow.signature.bind((), kwargs or {}))

    def arguments(self, tick: float) -> dict[str, Any]:
        kwargs = self.kwargs(datetime.fromtimestamp(tick, self.zone)) if callable(self.kwargs) else self.kwargs
        arguments = self.flow.signature.bind((), kwargs or {})
        self.flow.signature.check(arguments)
        return arguments


def checked_name(name: str) -> str:
    """A run's id has at most 512 characters, and that of a schedule's run begins with the schedule's name."""
    if len(checks.label("name", name)) > 480:
        raise checks.invalid("name", name, "at most 480 characters")
    return name
