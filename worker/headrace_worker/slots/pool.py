"""Claiming tasks for one set of slots: the threads, the event loop, or one `DurableQueue`'s own."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection

from headrace_broker.store import Claimer
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.messages import Failed, Lost, Task, unpack_task
from headrace_core.packing import Newer, Unreadable
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.intents import Intents
from headrace_worker.tasks.outbox import BATCH, addressed

_IDLE_SECONDS = 3.0
"""One wait for tasks. After it, the claims that the store has for this worker are checked."""
_STALE_SECONDS = 0.05
"""A task that hasn't started this long after its claim is behind a slow one, and goes back."""
_NEWER_SECONDS = 1.0


class SlotPool(ABC):
    """One thread at a time claims: the one that set `claiming`."""

    def __init__(self, claims: Claims, actions: Collection[str], subqueues: list[str], slots: int) -> None:
        self.claims = claims
        self.actions = actions
        self.subqueues = subqueues
        """Replace it, then `wake`."""
        self.slots = slots
        self.prefetched: deque[Attempt] = deque()
        """Claimed and not started. Whoever pops one owns it."""
        self.claiming = False
        self.siblings: list[SlotPool] = []
        claims.wakers.append(self.wake)
        self._changed = threading.Condition(threading.Lock())
        self._claimer: Claimer = claims.store.claimer(claims.member, subqueues)
        self._claimed_subqueues = subqueues
        self._claimed_at = self._checked_at = time.monotonic()
        self._batch_size = 1
        """Claims start small and grow, so that the first worker to wake doesn't take a whole burst."""
        self._pause = 0.0
        self._newer: deque[tuple[float, Attempt]] = deque()
        self._intents = Intents(claims, self.wake)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
        self._claimer.wake()

    def tick(self, now: float) -> None:
        """Called every few milliseconds while there is work."""
        if self.prefetched and now - self._claimed_at > _STALE_SECONDS:
            self.claims.hand_back_prefetched(self.prefetched)
        self._intents.tick(now)
        while self._newer and (now > self._newer[0][0] or not self.claims.open):
            self.claims.hand_back([self._newer.popleft()[1]])

    def close(self) -> None:
        self._claimer.close()

    @abstractmethod
    def replace_slot(self, stuck: Attempt) -> None: ...

    @abstractmethod
    def _select(self, attempts: list[Attempt]) -> list[Attempt]:
        """Those to keep of what was just claimed. It hands back the others."""

    def _claim(self, limit: int) -> None:
        """Wait for tasks, and put them in `prefetched`."""
        claims = self.claims
        attempts = self._fetch(int(min(limit, self._batch_size, claims.allowance)))
        if not attempts:
            return
        claims.attempts.update(attempts)
        claims.has_claimed = True
        if not claims.activity.is_set():
            claims.activity.set()
        self._batch_size = min(4 * len(attempts), BATCH)
        if claims.draining or claims.alone:
            claims.hand_back(attempts)
            return
        for attempt in attempts:
            if attempt.task.alone:
                self._batch_size = 1
                attempts = self._clear_for(attempt, attempts)
                break
        else:
            attempts = self._select(attempts)
        self._claimed_at = time.monotonic()
        self.prefetched.extend(attempts)
        claims.allowance -= len(attempts)

    def _fetch(self, limit: int) -> list[Attempt]:
        claims, intents = self.claims, self._intents
        try:
            if self._claimed_subqueues is not (claimable := intents.claimable(self.subqueues)):
                self._claimer.close()
                self._claimed_subqueues = claimable
                self._claimer = claims.store.claimer(claims.member, self._claimed_subqueues)
            if self._pause or time.monotonic() - self._checked_at > _IDLE_SECONDS:
                self._reconcile()
            if intents.confirmed and claims.open and (confirmed := intents.take(limit)):
                return confirmed
            found = self._claimer.claim(limit, 0 if intents.confirmed else _IDLE_SECONDS) if claims.open else []
            if self._pause:
                self._pause = 0.0
                claims.log.info("the store is back")
            return self._unpack(found)
        except HeadraceError as error:
            if not self._pause:
                claims.log.warning("waiting for the store", error=str(error))
            self._pause = min(self._pause * 2 or 0.02, 0.5)
            with self._changed:
                self._changed.wait_for(lambda: claims.draining, self._pause)
            return []

    def _unpack(self, found: list[bytes]) -> list[Attempt]:
        attempts, marked = [], False
        for data in found:
            try:
                attempts.append(Attempt(task := unpack_task(data)))
                marked = marked or task.marked
            except Unreadable:
                self._checked_at = 0.0  # Only the store can tell its id.
        if marked:  # A failover that loses a claim offers the task again, and both copies would pass for claimed.
            known = {attempt.task.id for attempt in self.claims.attempts.copy()}
            return self._intents.divert([attempt for attempt in attempts if attempt.task.id not in known])
        return attempts

    def _reconcile(self) -> None:
        """Deal with the claims that nothing here stands for: their reply was lost, or can't be read."""
        claims = self.claims
        # Taken first, or a task that is reported in between would look like a stray.
        known = {attempt.task.id for attempt in claims.attempts.copy()}
        for id, data in claims.store.claims(claims.member).items():
            if id in known:
                continue
            try:
                task = unpack_task(data)
            except Unreadable as error:
                self._refuse(Attempt(Task(id, names.task_run(id), "", "", b"", "")), error)
                continue
            if task.action in self.actions:  # Another pool's may be on its way from the store right now.
                if task.marked:  # It may have run, and a failover lost its report. The scheduler goes by its mark.
                    claims.store.report_lost(claims.member, [addressed(Lost(task.run, task.id))])
                else:
                    claims.attempts.add(stray := Attempt(task))
                    claims.hand_back([stray])
        self._checked_at = time.monotonic()

    def _refuse(self, attempt: Attempt, error: Unreadable) -> None:
        claims, task = self.claims, attempt.task
        claims.attempts.add(attempt)
        claims.activity.set()
        if isinstance(error, Newer):
            claims.log.warning("leaving a task for a newer worker", run=task.run)
            self._newer.append((time.monotonic() + _NEWER_SECONDS, attempt))
        else:
            message = f"The task was damaged in the store ({error}). Retry the run."
            claims.settle(attempt, Failed(task.run, task.id, failure("damaged_message", message)))
            claims.outbox.flush()

    def _clear_for(self, suspect: Attempt, claimed: list[Attempt]) -> list[Attempt]:
        """Empty the process for a task that may kill it."""
        claims = self.claims
        if not claims.seclude(suspect):
            claims.hand_back(claimed)
            return []
        claims.hand_back(attempt for attempt in claimed if attempt is not suspect)
        others = [pool for pool in self.siblings if pool is not self]
        for pool in others:
            pool.wake()
        for pool in self.siblings:
            claims.hand_back_prefetched(pool.prefetched)
        while any(pool.claiming for pool in others) or len(claims.attempts) > 1:
            if claims.draining:
                claims.hand_back([suspect])
                return []
            time.sleep(0.002)
        return [suspect]
