"""A scheduler that wakes for each event never batches. This says how long to let events gather first."""

from collections.abc import Collection
from itertools import islice

from headrace_broker.batch import Delivery
from headrace_core import names
from headrace_core.messages import LONG_STREAK
from headrace_scheduler.machine.step import Step
from headrace_scheduler.stepper import Stepper

_WINDOW_SECONDS = 0.005
_MANY_RUNS = 6
_SEVERAL = 3
_ENOUGH_EVENTS = 128
"""A delivery of this size is batch enough for runs whose callers may be waiting."""
_PLENTY_OF_EVENTS = 512
_FEW_FOR_ONE_INBOX = 4
_SECONDS_PER_RUN = 0.00015
"""The pause for each active run. It is about what that run would cost the others if they were served one by one."""
_SECONDS_PER_START = 0.00002
"""A small part of what a start takes its sender, so that a short streak isn't kept waiting for long."""
_QUICK_PACE = 0.001
_LONGEST_FOR_STRETCHES = 0.003
_LATELY_SECONDS = 0.05


class Linger:
    """Delays the next read, to fill a batch, while starts, failed messages or the reports of stretches stream in."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._moving: set[str] = set()
        self._moved = 0
        self._window_ends = 0.0
        self._others_until = 0.0

    def after(self, stepper: Stepper, delivery: Delivery) -> float:
        """Workers gather their reports themselves, so only a stream of starts is worth waiting for."""
        events = len(delivery.messages)
        if events >= _PLENTY_OF_EVENTS or stepper.intake.is_busy:
            return 0
        if len(stepper.memory.runs) < _MANY_RUNS and not self._is_pouring(stepper, delivery):
            return 0
        active = self._active_runs(stepper, delivery) if events < _ENOUGH_EVENTS else 0
        streaks = [run.origin.streak for run in stepper.touched.values() if run.header.created == delivery.now]
        if not streaks or _is_part_of_bulk(stepper.touched):
            return 0
        return min(max(active * _SECONDS_PER_RUN, min(streaks) * _SECONDS_PER_START), self._longest)

    def behind_stretches(self, stepper: Stepper, step: Step, delivery: Delivery) -> float:
        """Nothing waits for the reports of a stretch until it ends, and waking for each would only slow its worker."""
        grants = step.grants
        if len(grants) < len(delivery.messages) or min(grant.pace for grant in grants) > _QUICK_PACE:
            return 0
        moved = stepper.touched.values()
        other = next(islice(reversed(stepper.memory.runs.values()), len(moved), None), None)
        if (other and other.touched > step.now - _LATELY_SECONDS) or any(len(run.at_work) > 1 for run in moved):
            return 0  # other work is moving too, and each of its steps would be kept waiting
        half_way = (min(grant.ends for grant in grants) - step.now) / 2
        return max(min(half_way, _LONGEST_FOR_STRETCHES, self._longest), 0)

    def behind_failures(self, stepper: Stepper, delivery: Delivery) -> float:
        """While only Dramatiq messages move, and several fail or are put off at once, more are likely to follow."""
        moved = stepper.touched.values()
        if not all(run.origin.actor_message for run in moved):
            self._others_until = delivery.now + _LATELY_SECONDS
        if delivery.now <= self._others_until or len(delivery.messages) >= _ENOUGH_EVENTS or stepper.intake.is_busy:
            return 0
        return self._longest if sum(run.header.state in ("failed", "waiting") for run in moved) >= _SEVERAL else 0

    def _is_pouring(self, stepper: Stepper, delivery: Delivery) -> bool:
        """Whether one sender's starts come quickly. Workers that keep up with them leave few runs unfinished."""
        for run in stepper.touched.values():
            if run.origin.streak >= LONG_STREAK:
                return self._moved_lately(stepper, delivery) >= _MANY_RUNS
        return False

    def _active_runs(self, stepper: Stepper, delivery: Delivery) -> int:
        """How many unfinished runs have just moved, or 0 if they are few.

        So neither many slow runs nor quick ones that are started one after another make the scheduler wait.
        """
        active = min(len(stepper.memory.runs), self._moved_lately(stepper, delivery))
        return active if active >= _MANY_RUNS else 0

    def _moved_lately(self, stepper: Stepper, delivery: Delivery) -> int:
        if delivery.now > self._window_ends:
            self._moved = len(self._moving) if delivery.now < self._window_ends + _WINDOW_SECONDS else 0
            self._moving, self._window_ends = set(), delivery.now + _WINDOW_SECONDS
        self._moving.update(stepper.touched)
        return max(self._moved, len(self._moving))


def _is_part_of_bulk(runs: Collection[str]) -> bool:
    """Redis may end a wait with one inbox's share of a large write. The rest is then waiting in the others."""
    return len(runs) > _FEW_FOR_ONE_INBOX and len(set(map(names.partition, islice(runs, _ENOUGH_EVENTS)))) == 1
