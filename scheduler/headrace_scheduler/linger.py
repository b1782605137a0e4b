"""A scheduler that wakes for each event never batches. This says how long to let events gather first."""

from headrace_broker.batch import Delivery
from headrace_scheduler.stepper import Stepper

_WINDOW_SECONDS = 0.005
_CROWD = 6
_ENOUGH_EVENTS = 128
_SECONDS_PER_RUN = 0.00015
"""About what each run of a crowd makes the others wait anyway, when they are served one by one."""


class Linger:
    """A crowd is runs that are both unfinished and moving: neither slow runs nor one run after another make one."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._moving: set[str] = set()
        self._moved = 0
        self._window_ends = 0.0

    def after(self, stepper: Stepper, delivery: Delivery) -> float:
        unfinished = len(stepper.memory.runs)
        if unfinished < _CROWD or len(delivery.messages) >= _ENOUGH_EVENTS:
            return 0
        if delivery.now > self._window_ends:
            self._moved = len(self._moving) if delivery.now < self._window_ends + _WINDOW_SECONDS else 0
            self._moving, self._window_ends = set(), delivery.now + _WINDOW_SECONDS
        self._moving.update(stepper.touched)
        crowd = min(unfinished, max(self._moved, len(self._moving)))
        # Workers gather their reports themselves, so only a stream of starts is worth waiting for.
        arriving = any(run.header.created == delivery.now for run in stepper.touched.values())
        return min(crowd * _SECONDS_PER_RUN, self._longest) if crowd >= _CROWD and arriving else 0
