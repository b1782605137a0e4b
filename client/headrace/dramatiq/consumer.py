"""Feeds Dramatiq's own `Worker`. Each consumer is a member of the fleet, with a lease on the messages that it has."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from weakref import WeakKeyDictionary

import dramatiq
from dramatiq import MessageProxy

from headrace.dramatiq.suspect_turns import SuspectTurns
from headrace.store.connection import Connection
from headrace_broker import fleet
from headrace_broker.blobs import Blobs
from headrace_core import names, suspects
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure_of
from headrace_core.logs import logger, mask_record
from headrace_core.messages import Failed, Task
from headrace_core.records import Pool
from headrace_worker.actors.broker import WorkerBroker
from headrace_worker.actors.delivery import Delivery
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.other_code import Peers, actors_signature
from headrace_worker.scheduler_watch import SchedulerWatch
from headrace_worker.slots.pool import PoolPlan, SlotPool
from headrace_worker.supervision import stand_in
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.deques import pop_all
from headrace_worker.tasks.handed_on import HandedOn
from headrace_worker.tasks.suspects import SuspectGroup

_LONGEST_WAIT_SECONDS = 1.0
_LOOK_SECONDS = 1.0
"""Between looks for suspects, and for tasks that other workers have declined."""
_TURN_SECONDS = 0.05
"""The longest wait for other messages while suspects are waiting for room."""
_turns: WeakKeyDictionary[Connection, SuspectTurns] = WeakKeyDictionary()
_watches: WeakKeyDictionary[Connection, SchedulerWatch] = WeakKeyDictionary()
"""A process has a consumer for each queue, and one warning will do for them all."""


class IdleConsumer(dramatiq.Consumer):
    """For a delay queue, which is always empty: the scheduler keeps delayed messages."""

    def __init__(self, seconds: float) -> None:
        self._seconds = min(seconds, _LONGEST_WAIT_SECONDS)

    def __next__(self) -> None:
        time.sleep(self._seconds)


class _ConsumerPool(SlotPool):
    """It has no threads. The consumer's thread claims for all its pools."""

    def start(self) -> None:
        pass

    def replace_slot(self, stuck: Attempt) -> None:
        pass

    def _select(self, attempts: list[Attempt]) -> list[Attempt]:
        return attempts

    def _serves(self, task: Task) -> bool:
        return True


class _Suspects(_ConsumerPool):
    """They don't wait for other messages to make room, and take half the slots at most, so that neither starves."""

    def __init__(self, usual: SlotPool, turns: SuspectTurns) -> None:
        self._group, self._turns = SuspectGroup(usual.claims), turns
        super().__init__(usual.claims, usual.plan, usual.subqueues, self._group)

    def take(self) -> list[Attempt]:
        self.tick(time.monotonic())
        if self.open and (room := max(1, self.slots // 2) - len(self._group.members)) > 0:
            self._turns.take(self._group, partial(self._claim, room))
        return pop_all(self.prefetched)


class _Prefetched(_ConsumerPool):
    """Its slots are the messages that Dramatiq may hold at once."""

    def __init__(
        self,
        claims: Claims,
        plan: PoolPlan,
        subqueue: str,
        signatures: dict[str, str],
        schedulers: SchedulerWatch,
        turns: SuspectTurns,
        seconds: float,
    ) -> None:
        super().__init__(claims, plan, [subqueue], None)
        self._handed_on = HandedOn(claims.store, lambda: signatures)
        self._schedulers = schedulers
        self._look_at = 0.0
        self._turns = turns
        self._suspects: _Suspects | None = None
        """Opened when the first suspect appears."""
        self.patience = self._usual_patience = min(seconds, _LONGEST_WAIT_SECONDS)

    def next(self) -> Attempt | None:
        claims = self.claims
        claims.outbox.flush()
        if not self.prefetched:
            self.tick(now := time.monotonic())
            if now >= self._look_at:
                self._look_at = now + _LOOK_SECONDS
                with suppress(HeadraceError):  # The claim logs an outage.
                    self._look(now)
            if self._suspects and self._take_suspects(self._suspects):
                return self.prefetched.popleft()
            with self._changed:
                has_room = self._changed.wait_for(lambda: len(claims.attempts) < self.slots, self.patience)
            if has_room and claims.open:
                self._claim(self.slots - len(claims.attempts))
            elif has_room:
                time.sleep(claims.outbox.backoff.pause)
        return self.prefetched.popleft() if self.prefetched else None

    def made_room(self) -> None:
        with self._changed:
            self._changed.notify()

    def release_withheld(self) -> None:
        for pool in filter(None, (self, self._suspects)):
            pool.tick(time.monotonic())

    def close(self) -> None:
        super().close()
        if self._suspects:
            self._suspects.close()

    def _look(self, now: float) -> None:
        waiting = fleet.claimable(self.claims.store)
        if suspects.subqueue(self.subqueues[0]) in waiting:
            self._suspects = self._suspects or _Suspects(self, self._turns)
            self._suspects.suspects_waiting = True
        self.serve_also(self._handed_on.look(waiting))
        self._schedulers.look(now)

    def _take_suspects(self, pool: _Suspects) -> bool:
        self.prefetched.extend(pool.take())
        self.patience = min(self._usual_patience, _TURN_SECONDS) if pool.suspects_waiting else self._usual_patience
        return bool(self.prefetched)


class Consumer(dramatiq.Consumer):
    def __init__(
        self,
        broker: WorkerBroker,
        connection: Connection,
        app_name: str,
        queue: str,
        prefetch: int,
        seconds: float,
        frozen_seconds: float,
    ) -> None:
        store, member = connection.store, fleet.new_member("worker")
        subqueue = names.subqueue(queue, names.ACTORS, "sealed")
        plan = PoolPlan(fleet.DRAMATIQ_POOL, prefetch, frozenset([names.ACTORS]), is_async=False)
        pools = (Pool(plan.name, prefetch, (names.ACTORS,)),)
        signatures = actors_signature(actors := broker.advertised())
        advert = fleet.advertise("worker", subqueues=(subqueue,), pools=pools, actors=actors, signatures=signatures)
        self._actors = broker.actors
        self._peers = Peers(store)
        self._codec = connection.codec
        self._blobs = Blobs(store, connection.app.blobs if connection.app else None, settling=True)
        self._claims = Claims(store, self._blobs, member, None, lambda: None)
        schedulers = _watches.setdefault(connection, SchedulerWatch(store, logger(), time.monotonic()))
        turns = _turns.setdefault(connection, SuspectTurns())
        self._pool = _Prefetched(self._claims, plan, subqueue, signatures, schedulers, turns, seconds)
        for name in ("WorkerThread", f"ConsumerThread({queue})"):
            logging.getLogger(f"dramatiq.worker.{name}").addFilter(_without_secrets)
        self._closed = False
        self._leaving = threading.Lock()
        self._resources = ExitStack()
        self._resources.callback(self._pool.close)
        lease = fleet.Lease(store, member, advert)
        if connection.url and frozen_seconds > fleet.LEASE_SECONDS:
            beat = stand_in.Beat(connection.url, app_name, member, frozen_seconds)
            lease = fleet.Lease(store, member, advert, partial(stand_in.tell, beat))
            self._resources.callback(stand_in.tell, beat._replace(patience=0))
        try:
            self._resources.enter_context(lease)
        except HeadraceError as error:
            if not is_outage(error):
                raise
            raise dramatiq.ConnectionFailed(error) from None  # type: ignore[no-untyped-call]

    @property
    def outstanding_message_count(self) -> int:
        return len(self._claims.attempts)

    def __next__(self) -> MessageProxy | None:
        if (attempt := self._pool.next()) is None:
            return None
        attempt.began = time.monotonic()
        try:
            message = _Claimed(attempt, self)
            if not (report := message.declined(self._actors.get(message.actor_name), self._peers)):
                return message
        except Exception as error:
            report = Failed(attempt.task.run, attempt.task.id, failure_of(error))
        self._claims.settle(attempt, report)
        return None

    def ack(self, message: MessageProxy) -> None:
        """After a pause Dramatiq has a new consumer, so a message goes back through the one that claimed it."""
        if isinstance(message, _Claimed) and message.is_unfinished:
            self.requeue([message])
        elif isinstance(message, _Claimed) and not message.attempt.ended:
            message.consumer._claims.settle(message.attempt, message.report())
            message.consumer._send_reports()

    def nack(self, message: MessageProxy) -> None:
        if isinstance(message, _Claimed):
            message.fail()
            self.ack(message)

    def requeue(self, messages: Iterable[MessageProxy]) -> None:
        for message in messages:
            if isinstance(message, _Claimed) and not message.attempt.ended:
                message.consumer._claims.hand_back([message.attempt])
                message.consumer._send_reports()

    def close(self) -> None:
        """The lease lasts until the last message is settled, since Dramatiq may still be processing some."""
        self._closed = self._claims.draining = True
        self._claims.hand_back(pop_all(self._pool.prefetched))
        self._pool.release_withheld()
        self._send_reports()

    def _send_reports(self) -> None:
        self._claims.outbox.flush()
        self._pool.made_room()
        # In an outage the reports may never leave. The end of the lease then brings their messages back.
        if self._closed and (not self._claims.attempts or self._claims.outbox.backoff.pause):
            with self._leaving:
                self._resources.close()


class _Claimed(Delivery):
    def __init__(self, attempt: Attempt, consumer: Consumer) -> None:
        super().__init__(attempt, consumer._codec, consumer._blobs)
        self.consumer = consumer

    @property
    def member(self) -> str:
        return self.consumer._claims.member


def _without_secrets(record: logging.LogRecord) -> bool:
    """Dramatiq's worker logs a failed message with its arguments and its exception."""
    for message in record.args if isinstance(record.args, tuple) else ():
        if isinstance(message, _Claimed) and (masker := message.attempt.log_masker).has_secrets:
            mask_record(record, masker)
    return True
