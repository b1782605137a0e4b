"""When each partition next has something to wake. The timers themselves stay in the store."""

import math
from collections.abc import Collection

from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import Continue, Refill
from headrace_scheduler.machine.step import Step

_PAGE = 256


class Timers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._next: dict[str, float] = {}
        """By index. It may be too early, which costs one look."""
        self.soonest = math.inf

    def keep_only(self, partitions: Collection[str]) -> None:
        self._next = {index: self._next.get(index, 0) for index in map(names.timers, sorted(partitions))}
        self.soonest = min(self._next.values(), default=math.inf)

    def fire(self, step: Step) -> None:
        for index in [index for index, due in self._next.items() if due <= step.now]:
            page = self._store.scan(index, -math.inf, math.inf, _PAGE)
            self._next[index] = step.now if len(page) == _PAGE else math.inf
            for record, due in page:
                if due > step.now:
                    self._next[index] = due
                    break
                step.batch.scores[index][record] = None
                gate = names.gate_of(record)
                step.send(Continue(names.run_of(record), step.now) if gate is None else Refill(gate))
        self.soonest = min(self._next.values(), default=math.inf)

    def note(self, step: Step) -> None:
        """Learn of the timers that a step has set."""
        for index in self._next.keys() & step.batch.scores.keys():
            dues = [due for due in step.batch.scores[index].values() if due is not None]
            self._next[index] = min([self._next[index], *dues])
            self.soonest = min(self.soonest, self._next[index])
