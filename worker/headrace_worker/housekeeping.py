"""What must happen on time while the slots are busy: stray reports, news of slow attempts, and stopping them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from headrace_core.errors import HeadraceError
from headrace_core.messages import Started
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.slots.dramatiq_host import raise_in_thread
from headrace_worker.slots.pool import SlotPool
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.outbox import BATCH, addressed

_TICK_SECONDS = 0.005
_WATCH_SECONDS = 0.025
_ANNOUNCE_SECONDS = 0.05
_POLL_SECONDS = 0.2
_STUCK_SECONDS = 2.0


class Housekeeper:
    """It ticks fast while tasks are being claimed, slowly while long ones run, and not at all when idle."""

    def __init__(
        self, claims: Claims, pools: list[SlotPool], review: Callable[[], None], give_up: Callable[[Attempt], None]
    ) -> None:
        """`review` is called after each stretch of work, and `give_up` with an attempt that won't stop."""
        self._claims = claims
        self._pools = pools
        self._review = review
        self._give_up = give_up
        self._watched_at = self._polled_at = 0.0
        self._stopping = False
        self._thread = threading.Thread(target=self._keep, name="headrace-housekeeping", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._claims.activity.set()
        self._thread.join(_POLL_SECONDS)

    def _keep(self) -> None:
        claims = self._claims
        while True:
            idle, busy = not claims.attempts, claims.activity.is_set()
            claims.activity.clear()
            if self._stopping:
                return
            now = time.monotonic()
            claims.outbox.flush()
            for pool in self._pools:
                pool.tick(now)
            if idle or now - self._watched_at >= _WATCH_SECONDS:
                self._watch(now)
            # While claims keep coming it only ticks, since waking it would delay the very task that did.
            if not busy and not any(pool.prefetched for pool in self._pools):
                claims.activity.wait(None if idle and not claims.attempts else _WATCH_SECONDS)
            time.sleep(_TICK_SECONDS)

    def _watch(self, now: float) -> None:
        claims = self._claims
        self._watched_at = now
        running = [attempt for attempt in claims.attempts.copy() if attempt.began and not attempt.ended]
        lasting = [attempt for attempt in running if now - attempt.began >= _ANNOUNCE_SECONDS]
        polling = bool(lasting) and now - self._polled_at >= _POLL_SECONDS
        with suppress(HeadraceError):  # The pools log an outage, and all of this is tried again.
            self._announce(lasting, now, progress=polling)
            if polling:
                self._polled_at = now
                self._cancel_aborted(lasting)
        for attempt in lasting:
            if attempt.interrupted:
                if now - attempt.interrupted > _STUCK_SECONDS and not attempt.ended:
                    self._give_up(attempt)
            elif attempt.cancelled and attempt.deadline and now >= attempt.deadline:
                attempt.interrupt(raise_in_thread)
        self._review()

    def _announce(self, lasting: list[Attempt], now: float, *, progress: bool) -> None:
        claims = self._claims
        news = [
            (attempt, attempt.last_progress)
            for attempt in lasting
            # For a task with a mark or a timeout, the first `Started` is that mark, or starts that clock.
            if (
                progress and attempt.last_progress != attempt.reported_progress
                if attempt.announced
                else not _announces_itself(attempt)
            )
        ]
        for at in range(0, len(news), BATCH):
            batch = news[at : at + BATCH]
            events = [Started(a.task.run, a.task.id, claims.member, now - a.began, latest) for a, latest in batch]
            claims.store.report(claims.member, [addressed(event, final=False) for event in events])
            for attempt, latest in batch:
                attempt.announced, attempt.reported_progress = True, latest

    def _cancel_aborted(self, lasting: list[Attempt]) -> None:
        claims = self._claims
        if wanted := [attempt for attempt in lasting if not attempt.cancelled]:
            aborted = set(claims.store.aborted(claims.member, [attempt.task.id for attempt in wanted]))
            now = time.monotonic()
            for attempt in wanted:
                if attempt.task.id not in aborted:
                    continue
                if attempt.deadline and now >= attempt.deadline:
                    attempt.interrupt(raise_in_thread)
                else:
                    attempt.cancel()


def _announces_itself(attempt: Attempt) -> bool:
    """As `Claims.admit` does for these, just before they start."""
    return bool(attempt.task.marked or attempt.task.timeout)
