"""Finds the `hr.patched` guards that must be true for a history to replay, although it has no marks for them.

Such a history took a new path before that path had its guard. Nothing is stored: the tries depend only on the code and
on the turns up to each difference, so every later replay makes the same ones, and stops at the same one.
"""

from collections import deque
from collections.abc import Mapping

from headrace_core.flow.awaiting.drift import Diverged

_MOST_TRIES = 16


class GuardSearch:
    def __init__(self) -> None:
        self.assumed: dict[str, int] = {}
        """For the try that is under way: by name, the turn from which a guard is true."""
        self._tried = [self.assumed]
        self._untried: deque[dict[str, int]] = deque()
        self._furthest: Diverged | None = None

    def advance(self, diverged: Diverged, unmarked: Mapping[str, tuple[int, int]]) -> Diverged | None:
        """Choose the next try, after one that differed. If none is left, give the difference that came latest.

        `unmarked` has the first and the latest turn in which each guard was false. The nearest are tried first.
        """
        if self._furthest is None or diverged.turn > self._furthest.turn:
            diverged.__traceback__ = diverged.__context__ = None  # Their frames would keep the bodies in memory.
            self._furthest = diverged
            self._untried.clear()
        if diverged.turn == self._furthest.turn:
            places = sorted({(turn, name) for name, turns in unmarked.items() for turn in turns}, reverse=True)
            self._untried.extend(self.assumed | {name: turn} for turn, name in places[:_MOST_TRIES])
        while self._untried and len(self._tried) < _MOST_TRIES:
            if (assumed := self._untried.popleft()) not in self._tried:
                self._tried.append(assumed)
                self.assumed = assumed
                return None
        return self._furthest
