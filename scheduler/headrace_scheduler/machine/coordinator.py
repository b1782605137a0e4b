"""What semaphores, keys, batchers and schedules share: each is a record in a partition, which gets messages."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from headrace_core import names
from headrace_core.messages import ToCoordinator
from headrace_scheduler.machine.step import Step

COORDINATORS: dict[str, type["Coordinator"]] = {}
"""By the prefix of their records' names."""


class Coordinator:
    """Decides among runs that may belong to different schedulers. With nothing to remember, it has no record.

    A subclass names the message that its timer sends, as in `class SemaphoreState(Coordinator, alarm=Refill)`.
    """

    alarm: ClassVar[Callable[[str], ToCoordinator]]
    prefix: ClassVar[str]

    def __init_subclass__(cls, alarm: type[ToCoordinator]) -> None:
        cls.alarm, cls.prefix = alarm, alarm.prefix
        COORDINATORS[alarm.prefix] = cls

    def __init__(self, id: str, fields: Mapping[str, bytes]) -> None:
        self.id = id
        self.record = self.prefix + id
        self.touched = 0.0
        """When it last had a message."""

    def handle(self, event: Any, step: Step) -> None:
        raise NotImplementedError

    def is_worth_keeping(self) -> bool:
        """Whether it should stay in memory after a step, because it would be slow to load again."""
        return False

    def set_timer(self, due: float | None, step: Step) -> None:
        step.batch.scores[names.timers(names.partition(self.id))][self.record] = due


def alarm_for(record: str) -> ToCoordinator | None:
    """The message for a coordinator whose timer is due, or `None` if the record is a run's."""
    kind, colon, id = record.partition(":")
    coordinator = COORDINATORS.get(kind + colon)
    return coordinator.alarm(id) if coordinator else None
