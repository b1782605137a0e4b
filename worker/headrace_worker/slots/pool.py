"""Claiming tasks for one pool of slots: the threads, the event loop, or one `DurableQueue`'s own."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from headrace_broker.bulk import can_share
from headrace_broker.shards.store import shards_of
from headrace_broker.store import Claimer
from headrace_core import names, suspects
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure
from headrace_core.messages import Done, Failed, Lost, Task, unpack_task
from headrace_core.packing import Newer, Unreadable
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Final
from headrace_worker.slots.linger import Linger
from headrace_worker.tasks import small_blobs, stretches
from headrace_worker.tasks.cautions import selected_runs
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.intents import Intents
from headrace_worker.tasks.outbox import BATCH, addressed
from headrace_worker.tasks.suspects import SuspectGroup

_IDLE_SECONDS = 3.0
"""The longest wait for tasks, and how often this process's claims are compared with the store's."""
_STALE_SECONDS = 0.05
"""A task that hasn't started this long after its claim is behind a slow one, and goes back."""
_GROWTH = 16
"""A claim takes at most so many times the tasks of the one before."""
_WITHHELD_SECONDS = 1.0
_SKIP_SECONDS = 0.002
"""The pause for each withheld task. Racing through a doomed backlog would slow the scheduler that is removing it."""


@dataclass(frozen=True)
class PoolPlan:
    """What a pool serves."""

    name: str
    slots: int
    actions: frozenset[str]
    is_async: bool


class SlotPool(ABC):
    """One thread at a time claims: the one that set `claiming`."""

    patience = _IDLE_SECONDS
    """The seconds that a claim waits for tasks."""

    def __init__(self, claims: Claims, plan: PoolPlan, subqueues: list[str], group: SuspectGroup | None) -> None:
        """With a `group`, it serves the suspects of those subqueues and nothing else."""
        self.claims = claims
        self.plan = plan
        self.slots = plan.slots
        self.subqueues = subqueues
        """Those that the worker advertises. Replace it, then call `serve_also`."""
        self._served = subqueues
        self.group = group
        self.suspects_waiting = False
        """Set it, then `wake`. A pool for suspects doesn't wait for tasks, since its group claims in turns."""
        self.prefetched: deque[Attempt] = deque()
        """Claimed and not started. The thread that pops one must run it or hand it back."""
        self.claiming = False
        self._changed = threading.Condition(threading.Lock())
        self._claimer = self._open_claimer(subqueues)
        self._claimed_at, self._checked_at = time.monotonic(), -math.inf
        self._batch_size = 1
        """Claims start small and grow, so that the first worker to wake doesn't take a whole burst."""
        self._linger = Linger()
        self._has_one_shard = len(shards_of(claims.store)) == 1
        self._shares_blobs = can_share(claims.blobs)
        self._backoff = Backoff()
        self._withheld: deque[tuple[float, Attempt]] = deque()
        """Tasks that mustn't start here, each with when it goes back. Sent back at once, it would be claimed again."""
        self._intents = Intents(claims, self.wake)
        claims.wakers.append(self.wake)

    @property
    def open(self) -> bool:
        """Whether it may claim."""
        if self.group and not ((self.suspects_waiting or self._intents.confirmed) and self.group.room > 0):
            return False
        return self.claims.open

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
        self._claimer.wake()

    def serve_also(self, handed_on: Sequence[str]) -> None:
        """Claim from `subqueues`, and from any of these that has their declined tasks. Suspects are never in one."""
        extra = [] if self.group else [name for name in handed_on if names.usual_subqueue(name) in self.subqueues]
        if (served := [*self.subqueues, *extra]) != self._served:
            self._served = served
            self.wake()

    def tick(self, now: float) -> None:
        """Called every few milliseconds while there is work."""
        if self.prefetched and now - self._claimed_at > _STALE_SECONDS:
            self.claims.hand_back_prefetched(self.prefetched)
        self._intents.tick(now)
        due = []
        while self._withheld and (now > self._withheld[0][0] or not self.claims.open):
            due.append(self._withheld.popleft()[1])
        if due:
            self.claims.hand_back(due)

    def close(self) -> None:
        self._claimer.close()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def replace_slot(self, stuck: Attempt) -> None:
        """Make up for the slot of an attempt that won't stop, if it is one of this pool's."""

    @abstractmethod
    def _select(self, attempts: list[Attempt]) -> list[Attempt]:
        """Gives the newly claimed attempts that the pool keeps, and hands back the others."""

    def _answered(self, attempt: Attempt, following: Attempt | None) -> None:
        """The store has answered `_go_on`, in any thread. An attempt that it has granted is in `prefetched`."""
        self.wake()

    def _go_on(self, attempt: Attempt, report: Final, free: int) -> bool:
        """Settle an attempt with a report that asks for the next call of its stretch. Tells whether it could.

        A shard knows nothing of urgent work in the others. So where there are several, another slot must be `free`.
        """
        task, claims = attempt.task, self.claims
        if not (task.stretch and type(report) is Done and claims.open and (free > 0 or self._has_one_shard)):
            return False
        if not (asked := stretches.go_on(task, task.stretch, report, self.subqueues)):
            return False
        claims.attempts.add(following := Attempt(asked[0]))  # Added now, or `_reconcile` might take it for a stray.
        claims.settle(attempt, report, (asked[1], partial(self._take_grant, attempt, following)))
        return True

    def _take_grant(self, attempt: Attempt, following: Attempt, granted: bool, repeated: bool) -> None:
        claims = self.claims
        if granted:
            self._claimed_at = time.monotonic()
            self.prefetched.append(following)
            claims.allowance -= 1
            if not claims.activity.is_set():
                claims.activity.set()
        else:
            claims.attempts.discard(following)
            if repeated:  # The first may have been granted, and its reply lost.
                self._checked_at = 0.0
                self.wake()
        self._answered(attempt, following if granted else None)

    def _open_claimer(self, served: list[str]) -> Claimer:
        self._claimed_subqueues = served
        return self.claims.store.claimer(
            self.claims.member, [*map(suspects.subqueue, served)] if self.group else served
        )

    def _claim(self, limit: int) -> None:
        """Wait for tasks, and put them in `prefetched`."""
        claims = self.claims
        if self._linger.seconds:
            claims.outbox.flush()
            self._linger.wait(self._claimer, limit)
        limit = int(max(1, min(limit, self._batch_size, claims.allowance)))
        attempts = self.group.claim(self._fetch, limit) if self.group else self._fetch(limit)
        self._linger.note(attempts, limit)
        if not attempts:
            return
        self._batch_size = BATCH if self._linger.seconds else min(_GROWTH * len(attempts), BATCH)
        if claims.draining:
            claims.hand_back(attempts)
            return
        attempts = self._select(attempts)
        if len(attempts) > 1 and self._shares_blobs:
            self._batch_size = min(self._batch_size, small_blobs.fetch_arguments(claims.blobs, attempts) or BATCH)
        self._claimed_at = time.monotonic()
        self.prefetched.extend(attempts)
        claims.allowance -= len(attempts)

    def _fetch(self, limit: int) -> list[Attempt]:
        claims, intents, backoff = self.claims, self._intents, self._backoff
        try:
            if self._claimed_subqueues is not (claimable := intents.claimable(self._served)):
                self._claimer.close()
                self._claimer = self._open_claimer(claimable)
            if backoff.pause or time.monotonic() - self._checked_at > _IDLE_SECONDS:
                self._reconcile()
            if intents.confirmed and claims.open and (confirmed := intents.take(limit)):
                return confirmed
            timeout = 0 if intents.confirmed or self.group else self.patience
            found = self._claimer.claim(limit, timeout, claims.outbox.flush) if claims.open else []
        except HeadraceError as error:
            if not is_outage(error):
                raise
            if not backoff.pause:
                claims.log.warning("waiting for the store", error=str(error))
            with self._changed:
                self._changed.wait_for(lambda: claims.draining, backoff.next())
            return []
        if backoff.pause:
            backoff.reset()
            claims.log.info("the store is back")
        if not found:
            self.suspects_waiting = False
            return []
        claims.attempts.update(attempts := self._unpack(found))
        claims.has_claimed = True
        if not claims.activity.is_set():
            claims.activity.set()
        return attempts

    def _unpack(self, found: list[bytes]) -> list[Attempt]:
        attempts, marked = [], False
        for data in found:
            try:
                attempts.append(Attempt(task := unpack_task(data)))
                marked = marked or task.marked
            except Unreadable:
                self._checked_at = 0.0  # `_reconcile` will find its id in the store, and report it.
        if marked:  # After a failover, the store may offer a task that is running here already. Don't run it twice.
            known = {attempt.task.id for attempt in self.claims.attempts.copy()}
            attempts = [attempt for attempt in attempts if attempt.task.id not in known]
        if cautions := self._claimer.cautions:
            attempts = self._heed(cautions, attempts)
        return self._intents.divert(attempts) if marked else attempts

    def _heed(self, cautions: Sequence[str], attempts: list[Attempt]) -> list[Attempt]:
        """Withhold the calls of runs that are about to be cancelled or paused. Gives the rest."""
        selected = selected_runs(self.claims.store, cautions, (attempt.task.run for attempt in attempts))
        kept = []
        for attempt in attempts:
            if attempt.task.run in selected and attempt.task.role == "call":
                self.claims.attempts.add(attempt)
                self._withheld.append((time.monotonic() + _WITHHELD_SECONDS, attempt))
            else:
                kept.append(attempt)
        if not kept:
            time.sleep(min(_SKIP_SECONDS * len(attempts), _STALE_SECONDS))
        return kept

    def _reconcile(self) -> None:
        """Settle the claims that the store has but this process doesn't: their reply was lost, or is unreadable."""
        claims = self.claims
        # Taken before and after, or a task that is reported or granted in between would look like a stray.
        before, stored = claims.attempts.copy(), claims.store.claims(claims.member)
        known = {attempt.task.id for attempt in before | claims.attempts.copy()}
        for id, data in stored.items():
            if id in known:
                continue
            try:
                task = unpack_task(data)
            except Unreadable as error:
                self._refuse(Attempt(Task(id, names.task_run(id), "", "", b"", "")), error)
                continue
            # Another pool's task may be on its way from the store right now, so each pool looks only at its own.
            if self._serves(task):
                if task.marked:  # It may have run, and a failover lost its report. The scheduler goes by its mark.
                    claims.store.report_lost(claims.member, [addressed(Lost(task.run, task.id))])
                else:
                    claims.attempts.add(stray := Attempt(task))
                    claims.hand_back([stray])
        claims.outbox.skew = claims.store.now() - time.monotonic()
        self._checked_at = time.monotonic()

    def _serves(self, task: Task) -> bool:
        is_own = names.served_as(task.action) in self.plan.actions
        return is_own and suspects.is_suspect(task.losses) == bool(self.group)

    def _refuse(self, attempt: Attempt, error: Unreadable) -> None:
        claims, task = self.claims, attempt.task
        claims.attempts.add(attempt)
        claims.activity.set()
        if isinstance(error, Newer):
            claims.log.warning("leaving a task for a newer worker", run=task.run)
            self._withheld.append((time.monotonic() + _WITHHELD_SECONDS, attempt))
        else:
            message = f"The task was damaged in the store ({error}). Retry the run."
            claims.settle(attempt, Failed(task.run, task.id, failure("damaged_message", message)))
            claims.outbox.flush()
