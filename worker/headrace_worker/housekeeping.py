"""What must happen on time while the slots are busy: sending reports and progress, and stopping late attempts."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from headrace_broker.shards.reaching import unless_a_shard_is_down
from headrace_broker.shards.store import by_shard
from headrace_core.errors import HeadraceError
from headrace_core.messages import Started
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.retirement import Retirement
from headrace_worker.slots.dramatiq_host import raise_in_thread
from headrace_worker.slots.event_loop import EventLoop
from headrace_worker.slots.pool import SlotPool
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.outbox import BATCH, addressed

_TICK_SECONDS = 0.005
_WATCH_SECONDS = 0.025
_ANNOUNCE_SECONDS = 0.05
_POLL_SECONDS = 0.2
_STUCK_SECONDS = 2.0
"""An attempt that goes on this long after its interruption is given up on."""
_BLOCKED_LOOP_SECONDS = 30.0
"""If such an attempt blocks the event loop for this long, every attempt on the loop is reported as lost."""


class Housekeeper:
    """It ticks fast while tasks are being claimed, slowly while long ones run, and not at all when idle."""

    def __init__(self, claims: Claims, pools: list[SlotPool], events: EventLoop, retirement: Retirement) -> None:
        self._claims = claims
        self._pools = pools
        self._events = events
        self._retirement = retirement
        self._stuck_on_loop: list[Attempt] = []
        self._watched_at = self._polled_at = 0.0
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="headrace-housekeeping", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._claims.activity.set()
        self._thread.join(_POLL_SECONDS)

    def _run(self) -> None:
        with self._claims.vital("housekeeping"):
            self._tick_until_stopped()

    def _tick_until_stopped(self) -> None:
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
            # While tasks keep coming it doesn't wait on the event, since waking it would delay each of them.
            if not busy and not any(pool.prefetched for pool in self._pools):
                claims.activity.wait(None if idle and not claims.attempts else _WATCH_SECONDS)
            time.sleep(_TICK_SECONDS)

    def _watch(self, now: float) -> None:
        claims = self._claims
        self._watched_at = now
        running = [attempt for attempt in claims.attempts.copy() if attempt.began and not attempt.ended]
        lasting = [attempt for attempt in running if now - attempt.began >= _ANNOUNCE_SECONDS]
        polling = bool(lasting) and now - self._polled_at >= _POLL_SECONDS
        self._move_deadlines(lasting, now)
        with suppress(HeadraceError):  # The pools log an outage, and all of this is tried again.
            for attempts in by_shard(claims.store, lasting, lambda attempt: attempt.task.run):
                with unless_a_shard_is_down():
                    self._announce(attempts, now, progress=polling)
            if polling:
                self._polled_at = now
                self._cancel_aborted(lasting)
        for attempt in lasting:
            if attempt.interrupted or _is_late(attempt, now):
                attempt.interrupt(raise_in_thread, self._events.thread.ident)
                if now - max(attempt.interrupted, attempt.put_off) > _STUCK_SECONDS and not attempt.ended:
                    self._give_up(attempt)
        self._stuck_on_loop = [attempt for attempt in self._stuck_on_loop if attempt.blocks_loop]
        if any(now - attempt.interrupted > _BLOCKED_LOOP_SECONDS for attempt in self._stuck_on_loop):
            self._stuck_on_loop.clear()
            self._events.broken = True
            claims.crash("event loop", cause="an async action blocks it, long past its timeout")
        self._retirement.review()

    def _move_deadlines(self, lasting: Sequence[Attempt], now: float) -> None:
        """Tell the supervisor of the time that attempts have spent waiting for the store."""
        if status := self._claims.status:
            for attempt in lasting:
                if (waits := attempt.store_waits) and (deadline := attempt.deadline):
                    status.move_deadline(attempt, attempt.native_thread, deadline + waits.seconds(now))

    def _give_up(self, attempt: Attempt) -> None:
        attempt.stuck = True
        self._claims.damage = "an attempt ignores its timeout"
        self._retirement.review()  # First, so that the new slot doesn't claim for a process that is about to go.
        self._claims.settle(attempt, attempt.timed_out())
        if attempt.on_loop:
            self._stuck_on_loop.append(attempt)
        for pool in self._pools:
            pool.replace_slot(attempt)

    def _announce(self, lasting: Sequence[Attempt], now: float, *, progress: bool) -> None:
        claims = self._claims
        news = [(each, each.last_progress, each.clock) for each in lasting if _has_news(each, progress=progress)]
        for at in range(0, len(news), BATCH):
            batch = news[at : at + BATCH]
            events = [
                Started(a.task.run, a.task.id, claims.member, now - a.began, latest, *clock)
                for a, latest, clock in batch
            ]
            claims.store.report(claims.member, [addressed(event, final=False) for event in events])
            for attempt, latest, clock in batch:
                attempt.announced, attempt.reported_progress, attempt.reported_clock = True, latest, clock

    def _cancel_aborted(self, lasting: list[Attempt]) -> None:
        claims = self._claims
        if wanted := [attempt for attempt in lasting if not attempt.cancelled]:
            aborted = set(claims.store.aborted(claims.member, [attempt.task.id for attempt in wanted]))
            now = time.monotonic()
            for attempt in wanted:
                if attempt.task.id not in aborted:
                    continue
                if attempt.is_past_deadline(now):
                    attempt.interrupt(raise_in_thread, self._events.thread.ident)
                else:
                    attempt.cancel()


def _is_late(attempt: Attempt, now: float) -> bool:
    """The scheduler decides when a task's timeout is over, and cancels it. Middleware's limit is the worker's own."""
    if attempt.time_limit and attempt.own_time(now) - attempt.began >= attempt.time_limit:
        return True
    return attempt.cancelled and attempt.is_past_deadline(now)


def _has_news(attempt: Attempt, *, progress: bool) -> bool:
    """Whether to send a `Started` for it: that it runs, how far it has got, or that it has waited for the store."""
    task = attempt.task
    if not attempt.announced:  # With a start mark or a timeout, `Claims.admit` sends the first.
        return not (task.marked or task.timeout)
    if progress and attempt.last_progress != attempt.reported_progress:
        return True
    return bool(task.timeout) and attempt.clock != attempt.reported_clock
