"""A scheduler that wakes for each event never batches. This says how long to let events gather first."""

from headrace_broker.batch import Delivery
from headrace_scheduler.stepper import Stepper

_WINDOW_SECONDS = 0.005
_CROWD = 6
_ENOUGH_EVENTS = 128
"""For a crowd, whose callers may be waiting."""
_PLENTY_OF_EVENTS = 512
_SECONDS_PER_RUN = 0.00015
"""About what each run of a crowd makes the others wait anyway, when they are served one by one."""
_SECONDS_PER_START = 0.00002
"""A small part of what a start takes its sender, so that a short streak isn't kept waiting for long."""


class Linger:
    """A crowd is runs that are both unfinished and moving: neither slow runs nor one run after another make one."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._moving: set[str] = set()
        self._moved = 0
        self._window_ends = 0.0

    def after(self, stepper: Stepper, delivery: Delivery) -> float:
        """Workers gather their reports themselves, so only a stream of starts is worth waiting for."""
        events = len(delivery.messages)
        if len(stepper.memory.runs) < _CROWD or events >= _PLENTY_OF_EVENTS:
            return 0
        crowd = self._crowd(stepper, delivery) if events < _ENOUGH_EVENTS else 0
        streaks = [run.origin.streak for run in stepper.touched.values() if run.header.created == delivery.now]
        if not streaks:
            return 0
        return min(max(crowd * _SECONDS_PER_RUN, min(streaks) * _SECONDS_PER_START), self._longest)

    def _crowd(self, stepper: Stepper, delivery: Delivery) -> int:
        if delivery.now > self._window_ends:
            self._moved = len(self._moving) if delivery.now < self._window_ends + _WINDOW_SECONDS else 0
            self._moving, self._window_ends = set(), delivery.now + _WINDOW_SECONDS
        self._moving.update(stepper.touched)
        crowd = min(len(stepper.memory.runs), max(self._moved, len(self._moving)))
        return crowd if crowd >= _CROWD else 0
