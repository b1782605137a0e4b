"""What attempts emit, on its way to the store. A thread sends it, so an action waits only if it is far ahead."""

import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from headrace_broker.batch import Report
from headrace_broker.blobs import Blobs
from headrace_broker.shards.store import ShardedStore
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import Emitted
from headrace_core.packing import pack
from headrace_core.values import Codec
from headrace_worker.attempts.attempt import Attempt

_BATCH_ITEMS = 500
_BATCH_BYTES = 256 << 10
_MOST_BYTES = 16 << 20
"""With more than this unsent, `emit` waits for the store."""
_ITEM_BYTES = 128
"""What an unsent value takes in memory, beside its own bytes."""
_IDLE_SECONDS = 1.0
"""The thread ends after this long with nothing to send, so nobody needs to stop it."""


class _Unsent(NamedTuple):
    attempt: Attempt
    number: int
    value: bytes


class Emitter:
    def __init__(self, blobs: Blobs, codec: Codec, member: str, most_bytes: int = _MOST_BYTES) -> None:
        self._blobs = blobs
        self._codec = codec
        self._member = member
        self._most_bytes = most_bytes
        self._unsent: deque[_Unsent] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        """Guards the two above, and `_has_thread`."""
        self._has_thread = False
        self._sending = threading.Lock()

    def emit(self, attempt: Attempt, value: object) -> bytes:
        """Gives the value as it was encoded."""
        data = self._codec.encode(value, "the emitted value")
        with self._changed:
            self._unsent.append(_Unsent(attempt, attempt.emitted, data))
            self._bytes += len(data) + _ITEM_BYTES
            attempt.emitted += 1
            if attempt.has_neighbours and not self._has_thread:
                threading.Thread(target=self._run, name="headrace-emitter", daemon=True).start()
                self._has_thread = True
            self._changed.notify()
        if self._bytes > self._most_bytes or not attempt.has_neighbours:
            attempt.despite_outages(self._send_all_of, attempt)
        return data

    def finish(self, attempt: Attempt) -> None:
        """Wait until the store has all that an attempt emitted, since its final report must come after that."""
        with suppress(HeadraceError):  # The store is away, and the attempt has been cancelled or abandoned.
            attempt.despite_outages(self._send_all_of, attempt)

    def _send_all_of(self, attempt: Attempt) -> None:
        while attempt.emitted_and_sent < attempt.emitted:
            self._send_batch()

    def _run(self) -> None:
        backoff = Backoff()
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._unsent, _IDLE_SECONDS):
                    self._has_thread = False
                    return
            try:
                self._send_batch()
                backoff.reset()
            except HeadraceError:
                time.sleep(backoff.next())

    def _send_batch(self) -> None:
        """Values leave the queue only once they have been sent. The scheduler recognises any that come twice."""
        with self._sending:
            batch = self._next_batch()
            try:
                self._report([each for each in batch if not (each.attempt.abandoned or each.attempt.ended)])
            except Exception as error:
                if is_outage(error):
                    raise
                batch[0].attempt.log.error("emitted values are lost", values=len(batch), error=str(error))
            with self._changed:
                for each in batch:
                    each.attempt.emitted_and_sent = each.number + 1
                    self._bytes -= len(self._unsent.popleft().value) + _ITEM_BYTES

    def _next_batch(self) -> list[_Unsent]:
        batch, size = list[_Unsent](), 0
        with self._changed:
            for each in self._unsent:
                if len(batch) == _BATCH_ITEMS or size > _BATCH_BYTES:
                    break
                batch.append(each)
                size += len(each.value)
        return batch

    def _report(self, batch: list[_Unsent]) -> None:
        """A large value's blob stays reserved until the scheduler refers to it in the stream's name."""
        events: dict[Attempt, Emitted] = {}
        for attempt, number, value in batch:
            if attempt not in events:
                events[attempt] = Emitted(attempt.task.run, attempt.task.id, number, [])
            events[attempt].values.append(self._blobs.keep(value))
        if reports := [Report(each.task, names.partition(each.run), pack(each), False) for each in events.values()]:
            self._blobs.store.report(self._member, reports)


class ShardedEmitter:
    """Each shard has a queue of its own, so values that wait for a shard that is down hold up no other's."""

    def __init__(self, store: ShardedStore, blobs: Blobs, codec: Codec, member: str) -> None:
        self._layout = layout = store.layout
        self._emitters = [Emitter(blobs, codec, member, _MOST_BYTES // layout.count) for _ in range(layout.count)]

    def emit(self, attempt: Attempt, value: object) -> bytes:
        return self._of(attempt).emit(attempt, value)

    def finish(self, attempt: Attempt) -> None:
        self._of(attempt).finish(attempt)

    def _of(self, attempt: Attempt) -> Emitter:
        return self._emitters[self._layout.of_name(attempt.task.run)]


def emitter_for(blobs: Blobs, codec: Codec, member: str) -> Emitter | ShardedEmitter:
    if isinstance(store := blobs.store, ShardedStore):
        return ShardedEmitter(store, blobs, codec, member)
    return Emitter(blobs, codec, member)
