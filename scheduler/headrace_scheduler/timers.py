"""When each partition next has something to wake. The timers themselves stay in the store."""

import math
from collections.abc import Collection

from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import Continue
from headrace_scheduler.machine.coordinator import alarm_for
from headrace_scheduler.machine.step import Step

_PAGE = 256


class Timers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._next: dict[str, float] = {}
        """By index, when its first timer is due. A time that is too early only costs one read."""
        self._taken_over: dict[str, float] = {}
        """The indexes of interrupted runs that are still to be gone through, each up to a time."""
        self.soonest = math.inf

    def keep_only(self, partitions: Collection[str]) -> None:
        self._taken_over = {
            index: self._taken_over.get(index, math.inf)
            for partition in sorted(partitions)
            if (index := names.interrupted(partition)) in self._taken_over or names.timers(partition) not in self._next
        }
        self._next = {index: self._next.get(index, 0) for index in map(names.timers, sorted(partitions))}
        self._find_soonest()

    @property
    def is_taking_over(self) -> bool:
        return bool(self._taken_over)

    def fire(self, step: Step) -> None:
        """Send a message for each timer that is due. Call `note` afterwards.

        It may be called after the step's work, so it skips the timers that the step has moved or removed.
        """
        if self._taken_over:
            self._wake_interrupted(step)
        for index in [index for index, due in self._next.items() if due <= step.now]:
            page = self._store.scan(index, -math.inf, math.inf, _PAGE)
            self._next[index] = step.now if len(page) == _PAGE else math.inf
            for record, due in page:
                if due > step.now:
                    self._next[index] = due
                    break
                if (latest := step.batch.scores[index].get(record, due)) is not None and latest <= step.now:
                    step.batch.scores[index][record] = None
                    step.send(alarm_for(record) or Continue(names.run_of(record), step.now))
        self._find_soonest()

    def note(self, step: Step) -> None:
        """Learn of the timers that a step has set."""
        for index, scores in step.batch.scores.items():
            if index in self._next:
                self._next[index] = min([self._next[index], *(due for due in scores.values() if due is not None)])
                self.soonest = min(self.soonest, self._next[index])

    def _wake_interrupted(self, step: Step) -> None:
        """Wake the runs whose jobs were lost with the partition's last scheduler, or whose flow it lacked.

        The limits that have waiters are woken too, since this scheduler may declare other bounds.
        """
        taken_over, self._taken_over = self._taken_over, {}
        for (index, until), count in zip(taken_over.items(), self._store.count(list(taken_over)), strict=True):
            page = self._store.scan(index, -math.inf, until, _PAGE) if count else []
            for record, listed in page:
                if listed == math.nextafter(step.now, math.inf):  # a limit that was looked at this very moment
                    continue
                step.batch.scores[index][record] = None
                step.send(alarm_for(record) or Continue(names.run_of(record), step.now))
            if len(page) == _PAGE:  # the runs that have been woken may join the index again, with later times
                self._taken_over[index] = min(until, step.now)

    def _find_soonest(self) -> None:
        self.soonest = 0 if self._taken_over else min(self._next.values(), default=math.inf)
