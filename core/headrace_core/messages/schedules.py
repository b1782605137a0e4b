"""What clients and schedulers send to schedules."""

from typing import Literal

from headrace_core.messages.base import Author, ToCoordinator
from headrace_core.messages.submissions import Submission
from headrace_core.packing import Packed

Needed = Literal["timing", "kwargs"]


class Timing(Packed):
    """A timetable as it is stored. It has either `cron` or `every`."""

    cron: str
    timezone: str
    every: int = 0
    anchor: int = 0
    """The time from which `every` counts, forwards and backwards."""


class Definition(Packed):
    """Its fields are those of a `ScheduleRecord`."""

    flow: str
    timing: Timing
    overlap: Literal["skip", "allow"]
    declared: str
    template: Submission | None = None
    blobs: tuple[str, ...] = ()


class ToSchedule(ToCoordinator):
    prefix = "schedule:"


class ScheduleRequest(ToSchedule):
    """Gets a `Reply` on `channel`. It may arrive twice."""

    channel: str
    request: str


class SetSchedule(ScheduleRequest, tag=90):
    definition: Definition
    left_out: tuple[str, ...] = ()
    """Which of "timing", "timezone", "overlap", "kwargs" and the start's options it lacks. A change keeps those."""
    needed: tuple[Needed, ...] = ()
    """Which of those the schedule must have already, if its sender couldn't check that."""


class PauseSchedule(ScheduleRequest, tag=91):
    paused: bool


class DeleteSchedule(ScheduleRequest, tag=92):
    pass


class Trigger(ScheduleRequest, tag=93):
    run: str
    tick: int
    """The time that a `kwargs` function is given."""
    author: Author | None = None


BACKFILL_PAGE = 256
"""The most ticks that one `Backfill` goes through."""


class Backfill(ScheduleRequest, tag=94):
    start: float
    end: float
    author: Author | None = None
    again: frozenset[int] = frozenset()
    """The ticks to start even though they have run, or are covered."""
    repeat: int = 0
    """The number in the ids of their runs, by which a request that arrives twice starts nothing more."""
    tag: str = ""
    """For the runs that it starts. All the pages of one backfill have the same."""


class Tick(ToSchedule, tag=95):
    """Its ticks up to `until` are due. With no time, it is only to be compared with the scheduler's code."""

    until: float = 0


class DeclareSchedule(ToSchedule, tag=96):
    """From a scheduler that has the schedule in its code, to one that may not."""

    definition: Definition


class Prepared(ToSchedule, tag=97):
    """A message again, with the arguments that the app's code gave for its ticks, or else why it gave none."""

    cause: Tick | Trigger | Backfill
    arguments: dict[int, bytes]
    problem: str = ""
