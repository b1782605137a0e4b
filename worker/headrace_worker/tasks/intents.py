"""Irreversible tasks that wait, without taking a slot, until the store has confirmed the intent to start them.

A server may take a second to get a write onto its disk. So the worker confirms its intents ahead, many at once, and
then doesn't wait for each start mark. If only the worker dies, the marks tell which attempts had started. If the store
may have lost marks too, each intent counts as one: see `Store.report_lost`.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.admissions import Admissions
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.start_mark import start_mark

_WIDEST_WINDOW = 1024
_GATHER_SECONDS = 0.1
"""While one batch is being confirmed, the next gathers for this long."""
_STALE_SECONDS = 1.5
"""A confirmed task that has found no slot in this time goes back, for a worker that has one."""
_TURN_SECONDS = 0.02
"""How long confirmed tasks may go ahead of those in the store, which may be more urgent."""
_RECHECK_SECONDS = 0.1
"""How long to go without asking again, once the store has said that it needs no intents."""
_NOTHING: list[str] = []


class Intents:
    """For one pool. Its claiming thread calls `claimable`, `take` and `divert`, in that order."""

    def __init__(self, claims: Claims, wake: Callable[[], None]) -> None:
        self._claims = claims
        self._wake = wake
        self._lock = threading.Lock()
        self._gathering: list[Attempt] = []
        self._unconfirmed: set[Attempt] = set()
        """Those that are gathering, and those that are being confirmed."""
        self.confirmed: deque[tuple[float, Attempt]] = deque()
        """Each with the time of its confirmation, or of its admission."""
        self._admissions = Admissions(claims, self._admitted)
        self._may_go_ahead = False
        """Whether to have limits queue tasks ahead. Not if a death here would make all their outcomes unknown."""
        self._window = _WIDEST_WINDOW
        """How many to keep at once. It shrinks when they go stale, and grows when the slots keep up."""
        self._starved = False
        """Confirmed tasks went stale because others had every slot. So claim nothing while the next are confirmed."""
        self._taken_at = self._turn_ends = self._needless_until = 0.0
        self._owed_a_turn = False
        self._others: tuple[list[str], list[str]] = ([], [])
        """The pool's subqueues, and those of them that aren't irreversible."""
        self._backoff = Backoff(0.1, 3)

    def claimable(self, subqueues: list[str]) -> list[str]:
        """Which of the pool's subqueues to claim from now. Equal answers are the same list."""
        if not (count := len(self._unconfirmed) + len(self.confirmed)):
            return subqueues
        if self._starved:
            return _NOTHING
        if count < min(self._window, self._claims.allowance, _WIDEST_WINDOW - len(self._admissions.waiting)):
            return subqueues
        if self._others[0] is not subqueues:
            others = [name for name in subqueues if not names.usual_subqueue(name).endswith("/irreversible")]
            self._others = subqueues, others
        return self._others[1]

    def take(self, limit: int) -> list[Attempt]:
        """Attempts that may start. It gives none when it is the turn of the tasks in the store."""
        now = time.monotonic()
        if now > self._turn_ends and not self._owed_a_turn:
            self._turn_ends, self._owed_a_turn = now + _TURN_SECONDS, True
            return []
        with self._lock:
            taken = [self.confirmed.popleft()[1] for _ in range(min(limit, len(self.confirmed)))]
            self._taken_at, self._owed_a_turn, self._starved = now, False, False
            if not self.confirmed:
                self._window = min(4 * self._window, _WIDEST_WINDOW)
        return taken

    def divert(self, claimed: list[Attempt]) -> list[Attempt]:
        """Keep those that need an intent, and give the rest."""
        marked = [attempt for attempt in claimed if attempt.task.marked]
        if not marked or not (self._unconfirmed or self._needed() or any(each.task.ahead for each in marked)):
            return claimed
        self._claims.attempts.update(marked)
        self._claims.activity.set()
        with self._lock:
            if not self._gathering:
                pause = _GATHER_SECONDS if self._unconfirmed else 0
                threading.Thread(target=self._confirm, args=[pause], name="headrace-intents", daemon=True).start()
            self._gathering += marked
            self._unconfirmed.update(marked)
        return [attempt for attempt in claimed if not attempt.task.marked]

    def tick(self, now: float) -> None:
        """Hand back what has gone stale, or everything if the worker drains."""
        if self._admissions.waiting:
            self._admissions.tick(now)
        if not (self.confirmed or self._unconfirmed):
            return
        draining, stale = self._claims.draining, []
        with self._lock:
            while self.confirmed and (draining or now - self.confirmed[0][0] > _STALE_SECONDS):
                stale.append(self.confirmed.popleft()[1])
            if stale:
                self._window = max(len(self.confirmed) + len(self._unconfirmed), 1)
                self._starved = now - self._taken_at > _STALE_SECONDS
            if draining:
                stale += self._unconfirmed
                self._unconfirmed.clear()
        if stale:
            self._claims.hand_back(stale)
            self._wake()

    def _needed(self) -> bool:
        if time.monotonic() < self._needless_until:
            return False
        try:
            durability = self._claims.store.durability()
        except HeadraceError:  # Confirming will meet the same error, and report it.
            return True
        self._may_go_ahead = not (durability.immediate or durability.problem or durability.hides_failovers)
        if durability.immediate or (durability.problem and self._claims.allow_volatile):
            self._needless_until = time.monotonic() + _RECHECK_SECONDS
            return False
        return True

    def _confirm(self, pause: float) -> None:
        time.sleep(pause)
        with self._lock:
            batch, self._gathering = self._gathering, []
        confirmed = set[bytes]()
        try:
            confirmed = self._write(batch)
        finally:
            with self._lock:
                kept = [attempt for attempt in batch if attempt in self._unconfirmed]
                self._unconfirmed.difference_update(kept)
                safe = [attempt for attempt in kept if attempt.task.id in confirmed]
                for attempt in safe:
                    attempt.intended = self._may_go_ahead
                self.confirmed.extend((time.monotonic(), each) for each in safe if not each.task.ahead)
                if not confirmed:
                    self._window, self._starved = max(self._window // 4, 1), False
            self._claims.hand_back(each for each in kept if each.task.id not in confirmed)
            if ahead := [attempt for attempt in safe if attempt.task.ahead]:
                self._admissions.add(ahead)
            self._wake()

    def _admitted(self, attempts: list[Attempt]) -> None:
        with self._lock:
            self.confirmed.extend((time.monotonic(), attempt) for attempt in attempts)
        self._wake()

    def _write(self, batch: list[Attempt]) -> set[bytes]:
        claims = self._claims
        marks = {attempt.task.id: start_mark(claims.member, attempt).data for attempt in batch}
        try:
            confirmed = claims.store.confirm_intents(claims.member, marks)
        except HeadraceError as error:
            claims.log.warning("start not confirmed", run=batch[0].task.run, tasks=len(batch), error=str(error))
            time.sleep(self._backoff.next())
            return set()
        self._backoff.reset()
        return confirmed
