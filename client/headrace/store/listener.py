"""Receives the outcomes and replies that schedulers push to one client."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakSet, WeakValueDictionary

from headrace.store.hurry import Hurry
from headrace.store.promises import Promise, Promises
from headrace.store.reader import RunReader
from headrace_broker.batch import Batch
from headrace_broker.shards.store import by_shard, shards_of
from headrace_broker.store import Store, Subscription
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.messages import Notice, Outcome, Reply, Served, Streamed, Submission, Watch, unpack_notices
from headrace_core.packing import pack

_AUDIT_SECONDS = 5.0
"""How often runs that someone is waiting for are read anyway. A failover can lose a push without a disconnection."""
_LOOK_SECONDS = 0.2
"""Even with no one waiting, notices are taken this often, so that they don't pile up in the store."""
_PAGE = 2000
_NO_RECORD = "nothing"
REQUEST = object()
"""Used as the `epoch` of a promise for a reply. A reply isn't stored, so it can't be caught up on."""


class Waits(NamedTuple):
    begun: int
    """It is 0 if the only waits are older ones that still go on."""
    by_asker: bool
    """Whether the asking thread has waited since any asker last had."""


class Listener:
    """A push is lost while there is no connection, so after each new one the runs are read from the store."""

    def __init__(
        self, store: Store, runs: RunReader, refuse: Callable[[Callable[[], HeadraceError]], None], hurry: Hurry
    ) -> None:
        """`refuse` is `Connection.refuse`, for when the app has left the store."""
        self._refuse = refuse
        self._hurry = hurry
        self._store = store
        self._runs = runs
        self.pid = os.getpid()
        self.channel = "c" + os.urandom(8).hex()
        """The letter lets `headrace copy` tell this client from one of 0.1.0."""
        self.promises = Promises()
        self._streams: WeakValueDictionary[str, Promise] = WeakValueDictionary()
        self.epoch = object()
        """Replaced whenever a push may have been lost. A promise with another epoch must `catch_up`."""
        self.closed = threading.Event()
        self._awaited: set[Promise] = set()
        self._waits = 0
        self._waiters: set[int | None] = set()
        """Threads that have begun to wait, and `None` for coroutines, whose starts are made in any thread."""
        self._lock = threading.Lock()
        self._receiving = threading.Lock()
        self._needed = threading.Event()
        self._subscription: Subscription | None = store.subscribe(self.channel)

    def start(self) -> None:
        threading.Thread(target=self._listen, name="headrace-listener", daemon=True).start()

    def close(self) -> None:
        self.closed.set()
        self._needed.set()
        if subscription := self._subscription:
            subscription.close()
        with self._lock:
            for promise in self._awaited:
                for wake in promise.wakers:
                    wake()

    def promise(self, id: str) -> Promise:
        with self._lock:
            return self.promises.get_or_add(id)

    def promises_of(self, starts: Sequence[Submission]) -> list[Promise]:
        with self._lock:
            return [self.promises.get_or_add(start.run) for start in starts]

    def news_of(self, run: str) -> Promise:
        """A promise that is filled once: when the run's stream next grows, or the run ends."""
        with self._lock:
            return self._streams.setdefault(run, Promise(run, REQUEST))

    def waits(self) -> Waits | None:
        """Who has been waiting since this was last asked, if anyone has."""
        if not (self._waiters or self._awaited):
            return None
        begun, self._waits = self._waits, 0
        if by_asker := not self._waiters.isdisjoint((None, threading.get_ident())):
            self._waiters.clear()
        return Waits(begun, by_asker) if begun or by_asker or self._awaited else None

    def wait(self, promise: Promise, timeout: float | None) -> None:
        asleep = threading.Lock()
        asleep.acquire()

        def wake() -> None:
            with suppress(RuntimeError):  # woken twice
                asleep.release()

        deadline = time.monotonic() + (threading.TIMEOUT_MAX if timeout is None else timeout)
        try:
            if self._enlist(promise, wake, threading.get_ident()):
                self._hurry.send(self._store)
                self._lead(promise, deadline)
                if promise.notice is None:
                    self._needed.set()
                    asleep.acquire(timeout=min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX))
        finally:
            self.delist(promise, wake)
            if self._awaited:
                self._needed.set()

    def enlist(self, promise: Promise, wake: Callable[[], object]) -> bool:
        """Have `wake` called when the promise is filled. `False` if there is nothing to wait for."""
        waiting = self._enlist(promise, wake, None)
        if not self._needed.is_set():
            self._needed.set()
        return waiting

    def _enlist(self, promise: Promise, wake: Callable[[], object], waiter: int | None) -> bool:
        with self._lock:
            self._waits += 1
            self._waiters.add(waiter)
            promise.wakers += (wake,)
            self._awaited.add(promise)
            return promise.notice is None and not self.closed.is_set()

    def delist(self, promise: Promise, wake: Callable[[], object]) -> None:
        with self._lock:
            promise.wakers = tuple(other for other in promise.wakers if other is not wake)
            if not promise.wakers:
                self._awaited.discard(promise)

    def catch_up(self, promises: Sequence[Promise]) -> int:
        """Read these runs, and ask for the outcomes that aren't there yet to be pushed. Tells how many were there."""
        found, outage = 0, None
        for some in by_shard(self._store, promises, lambda promise: promise.run):
            try:
                found += self._catch_up(some)
            except HeadraceError as error:  # One shard that is down mustn't keep the others' outcomes back.
                outage = error
        if outage:
            raise outage
        return found

    def _catch_up(self, promises: Sequence[Promise]) -> int:
        epoch, found = self.epoch, 0
        for start in range(0, len(promises), _PAGE):
            page = promises[start : start + _PAGE]
            outcomes = self._read(page)
            batch = Batch()
            for promise, outcome in zip(page, outcomes, strict=True):
                if outcome is None and promise.epoch is not epoch:
                    batch.sends[names.partition(promise.run)].append(pack(Watch(promise.run, self.channel)))
            if batch.sends:
                self._store.write(batch)
            for promise in page:
                promise.epoch = epoch
            found += self._fill([outcome for outcome in outcomes if outcome])
        return found

    def receive(self, timeout: float) -> None:
        for data in self._subscription.receive(timeout) if self._subscription else ():
            self._fill(unpack_notices(data))

    def _read(self, promises: Sequence[Promise]) -> list[Outcome | Served | None]:
        """The outcomes of the runs that serve these starts. A run that serves others is never served itself."""
        self._fill([Served(promise.id, promise.server.id) for promise in promises if promise.server])
        outcomes = self._runs.outcomes([promise.run for promise in promises])
        if self._fill([outcome for outcome in outcomes if type(outcome) is Served]):
            outcomes = self._runs.outcomes([promise.run for promise in promises])
        return outcomes

    def _fill(self, notices: Sequence[Notice]) -> int:
        with self._lock:
            for notice in notices if self._streams else ():
                if not isinstance(notice, Reply) and (news := self._streams.pop(notice.run, None)):
                    news.notice = notice
                    for wake in news.wakers:
                        wake()
            for notice in notices:
                promise = self.promises.get(notice.request if isinstance(notice, Reply) else notice.run)
                if promise is None or type(notice) is Streamed:
                    continue
                if type(notice) is Served:
                    server = promise.server = self.promises.get_or_add(notice.by)
                    server.served = server.served or WeakSet()
                    server.served.add(promise)
                elif promise.notice is None or type(notice) is Outcome:
                    served, promise.served = promise.served, None
                    for each in (promise, *served) if served else (promise,):
                        each.notice = notice
                        for wake in each.wakers:
                            wake()
        return len(notices)

    def _lead(self, promise: Promise, deadline: float) -> None:
        """Receive in the waiting thread itself if no other thread is receiving, which saves a switch of threads."""
        if self._receiving.acquire(blocking=False):
            try:
                left = 1.0
                while promise.notice is None and self._subscription and left > 0:
                    left = max(deadline - time.monotonic(), 0)  # At 0 it still takes what has arrived.
                    self._pump(min(left, _LOOK_SECONDS))
            finally:
                self._receiving.release()

    def _pump(self, timeout: float) -> None:
        try:
            self.receive(timeout)
        except BaseException as error:  # Even Ctrl-C may lose notices that had been read, so reconnect.
            subscription, self._subscription = self._subscription, None
            if subscription:
                subscription.close()
            if not isinstance(error, HeadraceError):
                raise

    def _unserved(self) -> bool:
        with self._lock:
            return any(promise.notice is None for promise in self._awaited)

    def _listen(self) -> None:
        """The background thread: it reconnects, audits, and receives when no waiting thread is doing so."""
        audit_at = time.monotonic() + _AUDIT_SECONDS
        while not self.closed.is_set():
            self._needed.clear()
            if self._awaited:
                self._hurry.send(self._store)
            try:
                if self._subscription is None:
                    self._subscription, self.epoch, audit_at = self._store.subscribe(self.channel), object(), 0
                if time.monotonic() >= audit_at:
                    self._audit()
                    audit_at = time.monotonic() + _AUDIT_SECONDS
            except HeadraceError as error:
                if error.code == "store_moved":
                    self._refuse(partial(HeadraceError, error.code, error.message, error.data))
            if self._subscription and self._receiving.acquire(blocking=False):
                try:
                    self._pump(_LOOK_SECONDS if self._unserved() else 0)
                finally:
                    self._receiving.release()
                if self._subscription and self._unserved():
                    continue
            self._needed.wait(_LOOK_SECONDS)
        if subscription := self._subscription:
            subscription.close()

    def _audit(self) -> None:
        with self._lock:
            self.promises.sweep()
            waited = [promise for promise in self._awaited if promise.notice is None and promise.epoch is not REQUEST]
        if self.catch_up(waited):
            self.epoch = object()  # one push was lost, so others may have been
        if self._awaited and len(shards_of(self._store)) == 1:
            # A Redis that `headrace copy` has closed refuses only writes. An app with several shards can't move.
            self._store.write(Batch(drops={_NO_RECORD}))
