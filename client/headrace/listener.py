"""Receives the outcomes and replies that schedulers push to one client."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from headrace_broker.batch import ORIGIN, Batch
from headrace_broker.store import Store, Subscription
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.messages import FINISHED, Outcome, Reply, Watch, unpack_notices
from headrace_core.packing import pack
from headrace_core.records import HEADER, unpack_header

_AUDIT_SECONDS = 5.0
"""How often runs that someone is waiting for are read anyway. A failover can lose a push without a disconnection."""
_PAGE = 2000


class Slot:
    """Where one run's outcome, or one request's reply, arrives. It is forgotten with its last user."""

    __slots__ = ("__weakref__", "epoch", "id", "notice", "wakers")

    def __init__(self, id: str, epoch: object = None) -> None:
        self.id = id
        self.epoch = epoch
        """The connection that is sure to get its push."""
        self.notice: Outcome | Reply | None = None
        self.wakers: tuple[Callable[[], object], ...] = ()


class Listener:
    """A push is lost while there is no connection, so after each new one the runs are read from the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.pid = os.getpid()
        self.channel = os.urandom(8).hex()
        self.slots: WeakValueDictionary[str, Slot] = WeakValueDictionary()
        self.epoch = object()
        self.closed = threading.Event()
        self._awaited: set[Slot] = set()
        self._lock = threading.Lock()
        self._subscription: Subscription | None = store.subscribe(self.channel)

    def start(self) -> None:
        threading.Thread(target=self._listen, name="headrace-listener", daemon=True).start()

    def close(self) -> None:
        self.closed.set()
        if subscription := self._subscription:
            subscription.close()
        with self._lock:
            for slot in self._awaited:
                for wake in slot.wakers:
                    wake()

    def slot(self, id: str) -> Slot:
        with self._lock:
            return self.slots.setdefault(id, Slot(id))

    def wait(self, slot: Slot, timeout: float | None) -> None:
        gate = threading.Lock()
        gate.acquire()

        def wake() -> None:
            with suppress(RuntimeError):  # woken twice
                gate.release()

        try:
            if self.enlist(slot, wake):
                gate.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))
        finally:
            self.delist(slot, wake)

    def enlist(self, slot: Slot, wake: Callable[[], object]) -> bool:
        """Have `wake` called when the slot is filled. `False` if there is nothing to wait for."""
        with self._lock:
            slot.wakers += (wake,)
            self._awaited.add(slot)
            return slot.notice is None and not self.closed.is_set()

    def delist(self, slot: Slot, wake: Callable[[], object]) -> None:
        with self._lock:
            slot.wakers = tuple(other for other in slot.wakers if other is not wake)
            if not slot.wakers:
                self._awaited.discard(slot)

    def catch_up(self, slots: Sequence[Slot]) -> int:
        """Read these runs, and ask for the outcomes that aren't there yet to be pushed. Tells how many were there."""
        epoch, found = self.epoch, 0
        for start in range(0, len(slots), _PAGE):
            page = slots[start : start + _PAGE]
            outcomes = self._read([slot.id for slot in page])
            batch = Batch()
            for slot, outcome in zip(page, outcomes, strict=True):
                if outcome is None and slot.epoch is not epoch:
                    batch.sends[names.partition(slot.id)].append(pack(Watch(slot.id, self.channel)))
            if batch.sends:
                self._store.write(batch)
            for slot in page:
                slot.epoch = epoch
            found += self._fill([outcome for outcome in outcomes if outcome])
        return found

    def receive(self, timeout: float) -> None:
        for data in self._subscription.receive(timeout) if self._subscription else ():
            self._fill(unpack_notices(data))

    def _read(self, runs: list[str]) -> list[Outcome | None]:
        headers = self._store.read([names.run_record(run) for run in runs], HEADER)
        unplanned = [run for run, header in zip(runs, headers, strict=True) if header is None]
        origins = self._store.read([names.run_record(run) for run in unplanned], ORIGIN) if unplanned else []
        gone = {run for run, origin in zip(unplanned, origins, strict=True) if origin is None}
        return [_outcome(run, header, run in gone) for run, header in zip(runs, headers, strict=True)]

    def _fill(self, notices: Sequence[Outcome | Reply]) -> int:
        with self._lock:
            for notice in notices:
                slot = self.slots.get(notice.run if type(notice) is Outcome else notice.request)  # type: ignore[union-attr]
                if slot and (slot.notice is None or type(notice) is Outcome):
                    slot.notice = notice
                    for wake in slot.wakers:
                        wake()
        return len(notices)

    def _listen(self) -> None:
        pause, audit_at = 0.0, time.monotonic() + _AUDIT_SECONDS
        while not self.closed.wait(pause) if pause else not self.closed.is_set():
            try:
                if self._subscription is None:
                    self._subscription, self.epoch, audit_at = self._store.subscribe(self.channel), object(), 0
                if time.monotonic() >= audit_at:
                    self._audit()
                    pause, audit_at = 0, time.monotonic() + _AUDIT_SECONDS
                self.receive(1)
            except HeadraceError:
                if subscription := self._subscription:
                    subscription.close()
                self._subscription, pause = None, min(2 * pause + 0.02, 0.5)
        if subscription := self._subscription:
            subscription.close()

    def _audit(self) -> None:
        with self._lock:
            waited = [slot for slot in self._awaited if slot.notice is None and slot.epoch is not REQUEST]
        if self.catch_up(waited):
            self.epoch = object()  # one push was lost, so others may have been


REQUEST = object()
"""The epoch of a slot that waits for a reply, which can't be read from the store."""


def _outcome(run: str, data: bytes | None, gone: bool) -> Outcome | None:
    if gone:
        return Outcome(run, "failed", failure=failure("run_not_found", ""))
    if data is None or (header := unpack_header(data)).state not in FINISHED:
        return None
    if header.expired:
        return Outcome(run, "failed", failure=failure("run_expired", ""))
    return Outcome(run, header.state, header.value, header.failure)
