"""The test engine's clock, for the parts of Dramatiq that decide by the time whether an actor runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from dramatiq import Message
from dramatiq.common import current_millis
from dramatiq.middleware import age_limit
from dramatiq.rate_limits import bucket, window


class VirtualTime:
    """A sent message keeps the timestamp that the real clock gave it. A flow's call has one from the virtual clock."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._leads: dict[tuple[str, int], int] = {}
        """By a message's id and timestamp, the milliseconds by which its clock is ahead of the virtual one."""

    def note_sent(self, fields: Mapping[str, Any]) -> None:
        """The rest of a pipeline and a group's callbacks are made with it, so they age from now too."""
        self._leads.setdefault((fields["message_id"], fields["message_timestamp"]), current_millis() - self._millis())
        options = fields["options"]
        for later in (options.get("pipe_target"), *(options.get("group_completion_callbacks") or ())):
            if isinstance(later, dict) and later.keys() >= {"message_id", "message_timestamp", "options"}:
                self.note_sent(later)

    def note_retried(self, message: Message[Any], at: int) -> None:
        """Its age counts from `at`. Its delivery takes that as the timestamp, unless its own is later."""
        self._leads[message.message_id, message.message_timestamp] = max(message.message_timestamp - at, 0)

    @contextmanager
    def applied(self, message: Message[Any] | None) -> Iterator[None]:
        """For one attempt. Dramatiq has no setting for its clock, so this replaces the names that it reads it by."""
        lead = self._leads.get((message.message_id, message.message_timestamp), 0) if message else 0
        time = SimpleNamespace(time=self._clock)
        with (
            _replaced(age_limit, "current_millis", lambda: self._millis() + lead),
            _replaced(bucket, "time", time),
            _replaced(window, "time", time),
        ):
            yield

    def _millis(self) -> int:
        return round(self._clock() * 1000)


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
