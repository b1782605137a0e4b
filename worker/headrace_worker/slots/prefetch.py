"""How long each action has been taking, and so how many tasks are worth claiming ahead."""

from collections import defaultdict
from operator import attrgetter

from headrace_worker.attempts.attempt import Attempt

_BUDGET = 0.005
"""Seconds of work to claim beyond the free slots."""
TINY = 0.00025
"""Below this many seconds, waking another thread costs more than it saves."""
_WEIGHT = 0.25
_LONGEST = 4 * _BUDGET
"""Anything longer counts as this, so that one slow attempt is soon forgotten."""
_TRUSTED_AFTER = 32
"""Tiny attempts in a row, after which a slower one is put down to the process having lost the processor."""
_SAMPLED = 8
"""From then on, one tiny attempt in so many goes into the averages."""
_wall, _cpu = attrgetter("wall"), attrgetter("cpu")


class Cost:
    """Moving averages, in seconds. An action that has never run is assumed to be slow, and to use the processor."""

    __slots__ = ("cpu", "known", "tiny_in_a_row", "wall")

    def __init__(self) -> None:
        self.wall = self.cpu = _BUDGET
        self.known = False
        self.tiny_in_a_row = 0

    @property
    def computes(self) -> bool:
        return self.cpu >= _BUDGET

    @property
    def is_surely_tiny(self) -> bool:
        return self.tiny_in_a_row >= _TRUSTED_AFTER

    def note(self, wall: float, cpu: float) -> None:
        if wall <= TINY:
            self.tiny_in_a_row += 1
            if self.tiny_in_a_row > _TRUSTED_AFTER and self.tiny_in_a_row % _SAMPLED:
                return
        else:
            trusted, self.tiny_in_a_row = self.is_surely_tiny, 0
            if trusted and wall < _LONGEST:
                return
        if wall > _LONGEST:
            wall, cpu = _LONGEST, min(cpu, _LONGEST)
        weight = _WEIGHT if self.known else 1.0
        self.known = True
        self.wall += (wall - self.wall) * weight
        self.cpu += (cpu - self.cpu) * weight


class Prefetch:
    """Tasks that compute are claimed one at a time. Threads can't run them in parallel, but other processes can."""

    def __init__(self) -> None:
        self.costs: defaultdict[str, Cost] = defaultdict(Cost)
        self._recent = [Cost()]
        """The costs of the last batch of tasks, which are the best guess for the next."""

    @property
    def is_surely_tiny(self) -> bool:
        """Whether the actions of the last batch's first and last tasks have long been tiny."""
        return self._recent[0].is_surely_tiny and self._recent[-1].is_surely_tiny

    def worth_claiming(self, free: int) -> int:
        recent = self._recent
        wall = max(sum(map(_wall, recent)) / len(recent), 1e-6)
        cpu = max(sum(map(_cpu, recent)) / len(recent), 1e-6)
        return max(1, int(min(free + _BUDGET / wall, _BUDGET / cpu)))

    def split(self, attempts: list[Attempt], free: int) -> tuple[list[Attempt], list[Attempt]]:
        """Those to keep, and those that are more work than the guess allowed for."""
        actions = [attempt.task.action for attempt in attempts]
        if actions and actions.count(actions[0]) == len(actions) and (cost := self.costs[actions[0]]).wall <= TINY:
            self._recent = [cost]
            return attempts, []
        self._recent = costs = [self.costs[action] for action in actions]
        if max(map(_wall, costs)) <= TINY:
            return attempts, []
        kept, surplus = [], []
        cpu = queued = 0.0
        for attempt, cost in zip(attempts, costs, strict=True):
            if cost.wall > TINY:
                if cpu >= _BUDGET or (free <= 0 and queued + cost.wall > 2 * _BUDGET):
                    surplus.append(attempt)
                    continue
                cpu += cost.cpu
                queued += cost.wall if free <= 0 else 0
                free -= 1
            kept.append(attempt)
        return kept, surplus
