"""Claiming from the shard that has the best task, and waiting for tasks in all of them."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from headrace_broker.batch import Claimed
from headrace_broker.shards.reaching import Shards, unless_a_shard_is_down
from headrace_broker.store import Reporter
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError

STALE_SECONDS = 0.1
"""How long what is known of a shard's best task may decide which shard is claimed from."""
_WATCH_SECONDS = 3.0
_LAPSED_SECONDS = 0.02
"""The pause before a shard is tried again that has tasks, and gave none. The member may have no lease there."""


class ShardedClaimer:
    """Shards whose best tasks have the same priority take turns. A claim stops where another shard has better ones.

    A blocking read can wait for only one shard, so each has a thread that watches it while it has no tasks.
    """

    def __init__(self, shards: Shards, member: str, subqueues: Sequence[str]) -> None:
        self._shards = shards
        self._subqueues = subqueues
        self._member = member
        self._lock = threading.Lock()
        self._found = threading.Condition(self._lock)
        self._emptied = [threading.Condition(self._lock) for _ in shards.numbers]
        self._best: dict[int, int] = {}
        """For each shard that has tasks: the priority of the best. The one that was claimed from last is last."""
        self._refused: set[int] = set()
        self._looked_at = -math.inf
        self._watching = self._woken = self._closed = False
        self.cautions: Sequence[str] = ()

    def claim(self, limit: int, timeout: float, first: Callable[[Reporter | None], None] | None = None) -> list[bytes]:
        if first:
            first(None)
        if limit <= 0:
            return []
        deadline = time.monotonic() + timeout
        self._look(everywhere=not (timeout and self._watching))
        if timeout and not self._watching:
            self._watching = True
            for number in self._shards.numbers:
                threading.Thread(target=self._watch, args=(number,), name="headrace-watcher", daemon=True).start()
        while (chosen := self._choose(deadline)) is not None:
            if tasks := self._take(chosen, limit):
                return tasks
        return []

    def linger(self, blindly: float, watchfully: float) -> None:
        time.sleep(blindly)

    def wake(self) -> None:
        with self._lock:
            self._woken = True
            self._found.notify_all()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for emptied in self._emptied:
                emptied.notify()

    def _look(self, everywhere: bool) -> None:
        """Bring `_best` up to date. That is needless while there is no choice to make."""
        now = time.monotonic()
        stale = now - self._looked_at >= STALE_SECONDS
        if everywhere and (stale or not (self._watching and self._best)):
            numbers = list(self._shards.numbers)
        elif stale and len(self._best) > 1:
            numbers = list(self._best.copy())
        else:
            return
        self._looked_at = now
        for number in numbers:
            best = None
            with unless_a_shard_is_down():
                best = self._shards.call_briefly(number, lambda shard: shard.top_priority(self._subqueues, 0))
            self._note(number, best)

    def _choose(self, deadline: float) -> int | None:
        with self._lock:
            while not (self._best or self._woken) and (left := deadline - time.monotonic()) > 0:
                self._found.wait(min(left, threading.TIMEOUT_MAX))
            if self._woken:  # Still try the shards that are known to have tasks, but wait for no others.
                self._woken = bool(self._best)
            return max(self._best, key=self._best.__getitem__, default=None)

    def _take(self, number: int, limit: int) -> list[bytes]:
        """If the shard fails after it has given tasks, the worker finds them when it next compares its claims."""
        with self._lock:
            lowest = max((best for other, best in self._best.items() if other != number), default=None)
        claimed = Claimed([], (), None)
        with unless_a_shard_is_down():
            claimed = self._shards.call_briefly(
                number, lambda shard: shard.claim_down_to(self._member, self._subqueues, limit, lowest)
            )
        with self._lock:
            self._best.pop(number, None)
            if claimed.best_left is not None:
                self._best[number] = claimed.best_left
            else:
                self._refused.update(() if claimed.tasks else (number,))
                self._emptied[number].notify()
            if claimed.tasks:
                self.cautions, self._woken = claimed.cautions, False
        return claimed.tasks

    def _note(self, number: int, best: int | None) -> None:
        with self._lock:
            if best is not None:
                self._best[number] = best
                self._found.notify()
            elif self._best.pop(number, None) is not None:
                self._emptied[number].notify()

    def _watch(self, number: int) -> None:
        shard, backoff, refusals = self._shards.stores[number], Backoff(), 0
        while True:
            with self._lock:
                self._emptied[number].wait_for(lambda: self._closed or number not in self._best)
                if self._closed:
                    return
                refusals = refusals + 1 if number in self._refused else 0
                self._refused.discard(number)
            if refusals > 2:
                time.sleep(_LAPSED_SECONDS)
            with suppress(HeadraceError):
                if (best := shard.top_priority(self._subqueues, _WATCH_SECONDS)) is not None:
                    self._note(number, best)
                backoff.reset()
                continue
            time.sleep(backoff.next())
