"""What the store keeps of a schedule."""

from typing import Literal

from headrace_core.messages import Submission, Timing
from headrace_core.packing import Packed

SCHEDULE = "s"
"""The one field of a schedule's record."""

GapReason = Literal["skipped", "missed", "paused", "failed"]


class StoredGap(Packed):
    """Ticks in a row that started no run, all for one reason."""

    reason: GapReason
    first: int
    last: int
    count: int
    note: str


class Era(Packed):
    """The ticks that ran under one timetable."""

    timing: Timing
    spans: list[tuple[int, int]]
    """In order. Every tick from the first time of a pair to the second has run."""


class StoredBackfill(Packed):
    """A backfill that has started some runs. They are found by its tag."""

    tag: str
    repeat: bool
    began: float
    end: float
    """The end of the range that was asked for."""
    first: int
    last: int = -1
    """`first` and `last` are of the ticks that it has started."""
    count: int = 0
    moved: float = 0
    """When its latest page was handled."""
    resume: int | None = None
    """The first tick of its range that no backfill has come to."""


class ScheduleRecord(Packed):
    flow: str
    cron: str
    timezone: str
    seen: float
    """No tick up to this time is still to fire."""
    next: float | None = None
    run: str = ""
    """The latest that a tick or a trigger started."""
    note: str = ""
    """Why its latest tick started none."""
    every: int = 0
    anchor: int = 0
    overlap: Literal["skip", "allow"] = "skip"
    declared: str = "format 1"
    """The `Advert.schedules` of the code that declares it. Empty if it was made at run time."""
    template: Submission | None = None
    """What the runs of a schedule that was made at run time are copied from."""
    blobs: tuple[str, ...] = ()
    """The digests that the template refers to."""
    paused: bool = False
    retired: float | None = None
    """When its code went away. It is kept for a while, unlisted, so that a rollback finds it as it was."""
    started: float = 0
    """When `run` was started."""
    skipped: int = 0
    missed: int = 0
    gaps: list[StoredGap] = []  # noqa: RUF012  (msgspec copies an empty default)
    """The latest, oldest first."""
    eras: list[Era] = []  # noqa: RUF012
    forgotten: tuple[float, float] | None = None
    """The times between which it is no longer known which ticks ran."""
    retimed: float = 0
    """When it got its present timing."""
    repeats: dict[int, tuple[int, int]] = {}  # noqa: RUF012
    """By number, the first and last tick that each of the latest repeated backfills started again."""
    backfills: list[StoredBackfill] = []  # noqa: RUF012
    """The latest, oldest first."""

    @property
    def timing(self) -> Timing:
        return Timing(self.cron, self.timezone, self.every, self.anchor)


class BackfillPage(Packed):
    """The answer to a `Backfill`."""

    started: list[int]
    earlier: list[int]
    """The ticks that had run before."""
    resume: int | None
    """The tick to go on from, if there are more."""
    covered: dict[int, int] = {}  # noqa: RUF012
    """For each tick that was left out, the tick of an earlier timing that ran in its place."""
