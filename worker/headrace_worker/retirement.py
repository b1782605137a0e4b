"""When a worker process should give way to a fresh one."""

import math
import resource
import sys
from collections.abc import Callable
from time import monotonic

from headrace_worker.slots.pool import SlotPool
from headrace_worker.tasks.claims import Claims

_ANSWER_SECONDS = 1.0
"""How long the process claims nothing after asking to be replaced."""
_GROWTH = 1.5
"""How far its memory may grow while it serves on, as a multiple of what it used when it asked."""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Retirement:
    """A supervised process asks to be replaced, and drains once its supervisor agrees.

    The supervisor allows one draining process for each that serves. Until there is room, this one serves on, past its
    limits, so that one long action doesn't stop the queue.
    """

    def __init__(self, claims: Claims, pools: list[SlotPool], max_memory: int | None, stop: Callable[[], None]) -> None:
        self._claims = claims
        self._pools = pools
        self._max_memory = max_memory
        self._stop = stop
        self._asked_at = 0.0
        self._memory_ceiling = math.inf

    def review(self) -> None:
        """Called often while there is work, and once when it ends."""
        claims = self._claims
        if claims.draining:
            return
        if not self._asked_at and (reason := self._reason()):
            self._ask(reason)
        if not self._asked_at:
            return
        if not (claims.status and claims.attempts) or claims.status.is_spare:
            self._stop()
        elif monotonic() - self._asked_at > _ANSWER_SECONDS:
            self._allow(math.inf if _peak_memory() <= self._memory_ceiling else -math.inf)

    def _reason(self) -> str:
        claims = self._claims
        if claims.damage and claims.status:
            return claims.damage
        if claims.allowance <= 0 and not any(pool.prefetched for pool in self._pools):
            return "max_tasks"
        # A process that starts out over the limit must still get some work done.
        if self._max_memory and claims.has_claimed and _peak_memory() > self._max_memory:
            return "max_memory"
        return ""

    def _ask(self, reason: str) -> None:
        claims = self._claims
        claims.log.info("worker retiring", reason=reason)
        self._asked_at = monotonic()
        if self._max_memory:
            self._memory_ceiling = _GROWTH * max(self._max_memory, _peak_memory())
        self._allow(-math.inf)
        if claims.status:
            claims.status.retire()

    def _allow(self, tasks: float) -> None:
        if self._claims.allowance != tasks:
            self._claims.allowance = tasks
            self._claims.wake()


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
