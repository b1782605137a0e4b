"""Slots for plain actions.

The thread that claims a task also runs it, so a chain of steps crosses no thread. Tiny tasks stay on that one thread,
since several would only fight over the GIL. Another is woken before a task that isn't known to be tiny, and by
housekeeping when one turns out not to be.
"""

from collections.abc import Callable
from threading import get_ident
from time import monotonic, thread_time

from headrace_worker.attempts.attempt import Attempt, Wait
from headrace_worker.attempts.executor import Executor, Final
from headrace_worker.slots.pool import PoolPlan, SlotPool
from headrace_worker.slots.prefetch import TINY, Prefetch
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.suspects import SuspectGroup

_SLOW_SECONDS = 0.002
_TIME_SLICES_SECONDS = 0.008
"""Among tiny tasks, a stall shorter than this is most likely a wait for the processor. Another thread wouldn't help."""
_SURELY_SLOW_SECONDS = 0.02
"""Longer than a tiny task takes even when it loses the processor."""


class ThreadPool(SlotPool):
    def __init__(
        self,
        claims: Claims,
        plan: PoolPlan,
        subqueues: list[str],
        group: SuspectGroup | None,
        executor: Executor,
        wait: Wait,
        add_thread: Callable[["ThreadPool"], None],
    ) -> None:
        super().__init__(claims, plan, subqueues, group)
        self._executor = executor
        self._wait = wait
        self._add_thread = add_thread
        self._prefetch = Prefetch()
        self._running: set[Attempt] = set()
        self._reporting: set[int] = set()
        """The threads that are sending reports, and will look in `prefetched` next."""

    def start(self) -> None:
        for _ in range(self.slots):
            self._add_thread(self)

    def take(self) -> Attempt | None:
        """Wait for the calling thread's next attempt. `None` once the worker drains."""
        claims = self.claims
        while not claims.draining:
            if attempt := self._take_prefetched():
                return attempt
            # The thread that claims next sends its reports with that claim, unless their answer may bring a task.
            if reported := self.claiming or self.group or bool(claims.outbox.asking) or not self.open:
                self._reporting.add(thread := get_ident())
                claims.outbox.flush()
                self._reporting.discard(thread)
            with self._changed:
                if self.prefetched or claims.draining:
                    continue
                if self.claiming or not self.open:
                    if reported:
                        self._changed.wait()
                    continue
                self.claiming = True
            try:
                self._claim(self._prefetch.worth_claiming(self._free))
            finally:
                self.claiming = False
        return None

    def _take_prefetched(self) -> Attempt | None:
        try:
            attempt = self.prefetched.popleft()
        except IndexError:
            return None
        self._running.add(attempt)
        if (wall := self._prefetch.costs[attempt.task.action].wall) > TINY:
            self._wake_one()
            # Nobody waits for the report of a Dramatiq message, so between quick ones the reports gather.
            if wall > _SLOW_SECONDS or not attempt.task.message:
                self.claims.outbox.flush()
        return attempt

    def perform(self, attempt: Attempt) -> Final:
        cost = self._prefetch.costs[attempt.task.action]
        cpu = thread_time() if cost.wall > TINY else None  # It is a system call, which a tiny task would notice.
        report = self._executor.perform(attempt, self.claims.admit, self._wait)
        # Hashing is left out, or tiny tasks that were once spread over threads would look slow for good.
        wall = monotonic() - attempt.began - attempt.hashing_seconds
        cost.note(wall, wall if cpu is None else thread_time() - cpu)
        return report

    def settle(self, attempt: Attempt, report: Final) -> None:
        self._running.discard(attempt)
        if not (attempt.task.stretch and self._may_keep(attempt) and self._go_on(attempt, report, self._free - 1)):
            self.claims.settle(attempt, report)

    def tick(self, now: float) -> None:
        ages = [(now - attempt.began, attempt) for attempt in self._running.copy() if attempt.began]
        for age, attempt in ages:
            cost = self._prefetch.costs[attempt.task.action]
            if age > _SURELY_SLOW_SECONDS and cost.wall <= TINY:
                cost.wall, cost.tiny_in_a_row = age, 0
        # With nothing running, the thread that claimed last is most likely reporting, and about to claim again.
        waited = min([age for age, _ in ages], default=now - self._claimed_at)
        stalled = waited > (_TIME_SLICES_SECONDS if self._prefetch.is_surely_tiny else _SLOW_SECONDS)
        if stalled and (self.prefetched or (not self.claiming and self.open)):
            self._wake_one()
        super().tick(now)

    def replace_slot(self, stuck: Attempt) -> None:
        if stuck in self._running:
            self._running.discard(stuck)
            self._add_thread(self)

    @property
    def _free(self) -> int:
        return max(1, self.slots - len(self._running))

    def _select(self, attempts: list[Attempt]) -> list[Attempt]:
        kept, surplus = self._prefetch.split(attempts, self._free)
        if surplus:
            self.claims.hand_back(surplus)
        return kept

    def _may_keep(self, attempt: Attempt) -> bool:
        """A stretch that computes beside other attempts is given up, since another process may be idle."""
        return not (self._running and self._prefetch.costs[attempt.task.action].computes)

    def _answered(self, attempt: Attempt, following: Attempt | None) -> None:
        if not following:
            return
        is_quick = len(self.prefetched) <= 1 or self._prefetch.costs[following.task.action].wall <= TINY
        stays_here = is_quick and get_ident() in self._reporting
        # While this thread follows a stretch another claims, since a task that is left waiting would end the stretch.
        if not (stays_here and self.claiming):
            self._wake_one()
        if not stays_here and len(self._running) + len(self.prefetched) >= self.slots:
            self._claimer.wake()

    def _wake_one(self) -> None:
        with self._changed:
            self._changed.notify()
