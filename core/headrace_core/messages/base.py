"""What messages have in common: whom each is for."""

from typing import ClassVar, Literal

from headrace_core.packing import Packed

RunState = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]


FINISHED: tuple[RunState, ...] = ("succeeded", "failed", "cancelled")


class ToRun(Packed):
    run: str


class Author(Packed):
    """Who starts or steers a run, as their client says, and why."""

    by: str
    note: str = ""


class AboutTask(ToRun):
    task: bytes


class Request(ToRun):
    """Gets a `Reply` on `channel`. It may arrive twice."""

    channel: str
    id: str


class ToCoordinator(Packed):
    """For a record that isn't a run's, but lives in a partition all the same. The record is called `prefix + id`."""

    prefix: ClassVar[str]

    id: str
