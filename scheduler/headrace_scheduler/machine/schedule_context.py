"""What a schedule needs to know that its own record can't tell it."""

from datetime import tzinfo
from typing import Protocol

from headrace_core.messages import Backfill, Definition, Tick, Trigger


class ScheduleContext(Protocol):
    def declaration(self, name: str) -> tuple[Definition, tzinfo] | None:
        """The schedule as this scheduler's own code has it."""

    def is_deployed(self, code: str) -> bool:
        """Whether some live scheduler has this `Advert.schedules`."""

    def is_unfinished(self, run: str) -> bool | None:
        """Asked only of the latest run of a schedule that has a `Tick` in this step. `None` if its shard is down."""

    def afford(self, ticks: int) -> bool:
        """Charge the step for going through some ticks. Tells whether it has time for more."""

    def prepare(self, cause: Tick | Trigger | Backfill, ticks: list[int]) -> None:
        """Have the app's code give these ticks' arguments. They come back, with `cause`, in a `Prepared`."""

    def secret(self) -> bytes:
        """A new run's `Submission.secret`."""

    def set_timer(self, name: str, due: float | None) -> None: ...

    def take_format_1_record(self, name: str) -> bytes | None: ...
