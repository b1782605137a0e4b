"""A client's connection: the store, the codec, and the waiting for outcomes and replies."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from headrace.errors import ResultTimeout, RunCancelled, RunFailed, closed, expired, not_found
from headrace.store.hurry import Hurry
from headrace.store.listener import REQUEST, Listener
from headrace.store.outages import attempt_waits_for, is_away, open_despite_outage, stop_clocks
from headrace.store.promises import Promise
from headrace.store.read_ahead import ReadAhead
from headrace.store.reader import UNREAD, RunReader
from headrace.store.transactions import Outbox, Transactions
from headrace.verdicts import lost_to
from headrace_broker.batch import OPEN, Batch
from headrace_broker.blobs import Blobs
from headrace_broker.bulk import can_share
from headrace_broker.fleet import has_silent_scheduler, live_members
from headrace_broker.history.reading import History, HistoryBlobs
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import Outcome, Reply, Request, ScheduleRequest
from headrace_core.packing import pack
from headrace_core.values import Codec

T = TypeVar("T")
MakeRequest = Callable[[str, str], Request | ScheduleRequest]

PATIENCE_SECONDS = 5.0
"""How long a call keeps trying through an outage, such as a restart of the store."""
_BRIEF_SECONDS = 0.05
"""The same under `briefly`. It is time enough to replace a stale connection."""
_REPLY_SECONDS = 15.0
"""How long a request waits for its verdict. It is longer than one scheduler takes to replace another."""
_SKEW_SECONDS = 30.0
"""How often this machine's clock is compared with the store's."""

_is_brief = ContextVar("is_brief", default=False)


@contextmanager
def briefly() -> Iterator[None]:
    """For a caller that has something better to do in an outage than to wait, even in an attempt."""
    token = _is_brief.set(True)
    try:
        yield
    finally:
        _is_brief.reset(token)


class Connection:
    """The sync client, the async client and the test engine all work through one of these."""

    look_seconds: float | None = 2.0
    """How long the reader of a stream waits for a push before it looks anyway. `None` if no push can be lost."""

    def __init__(
        self, store: Store, app: Registry | None, blobs: str | None = None, history: History | None = None
    ) -> None:
        self.store = store
        self.url: str | None = None
        """Set by `open`. It may have a password."""
        self.history = history
        blobs = app.blobs if app else blobs
        self.blobs = HistoryBlobs(store, blobs, history) if history else Blobs(store, blobs)
        self.runs = RunReader(store, self.blobs, self.patiently, history)
        self._begin(app)
        if history:
            self.resources.callback(history.close)

    def _begin(self, app: Registry | None) -> None:
        """Make all that needs no store."""
        self.app = app
        self.codec = app.values if app else Codec(lenient=True)
        self.transactions: Transactions | None = getattr(app, "transactions", None)
        self.outbox: Outbox | None = None
        """Where a commit leaves what the store can't take. Only a connection to a project's own store has one."""
        self.serving = False
        """Whether this process is the app's worker."""
        self.resources = ExitStack()
        """What `close` closes. The store is among them only if this connection opened it."""
        self.hurry = Hurry()
        self._listener: Listener | None = None
        self._lock = threading.Lock()
        self._refusal: Callable[[], HeadraceError] | None = None
        self._pid = os.getpid()
        self._skew = self._skew_at = 0.0
        if app:
            app.prepare()

    @property
    def has_store(self) -> bool:
        """Whether `store` can be read without connecting."""
        return True

    @staticmethod
    def open(
        url: str, name: str, app: Registry | None, blobs: str | None = None, history: str | None = None
    ) -> "Connection":
        with ExitStack() as on_error:
            store = on_error.enter_context(closing(open_despite_outage(url, name)))
            if check_store := getattr(app, "_check_store", None):
                check_store(store)
            connection = Connection(store, app, blobs, History(history, name, store) if history else None)
            connection.url = url
            connection.resources.push(on_error.pop_all())
        return connection

    def refuse(self, why: Callable[[], HeadraceError]) -> None:
        """Make every call raise from now on, those that are waiting too."""
        self._refusal = why
        if self._listener and self._listener.pid == os.getpid():
            self._listener.close()

    def close(self) -> None:
        self.refuse(closed)
        if self._pid == os.getpid():
            self.resources.close()

    @property
    def listener(self) -> Listener:
        self.check_open()
        if self._listener is None or self._listener.pid != os.getpid():
            if self._pid != os.getpid():  # Another thread may have held the lock at the fork.
                self._lock, self._pid, self.resources = threading.Lock(), os.getpid(), ExitStack()
            _ = self.store  # A lazy connection that has never reached its store fails at once.
            return self.patiently(self._listen_once)  # Not under the lock, since callers differ in their patience.
        return self._listener

    def _listen_once(self) -> Listener:
        with self._lock:
            if self._listener is None or self._listener.pid != os.getpid():
                self._listener = self.listen()
            return self._listener

    def listen(self) -> Listener:
        listener = Listener(self.store, self.runs, self.refuse, self.hurry)
        listener.start()
        return listener

    def unimplemented(self) -> dict[str, Action[..., Any]]:
        return (
            {name: action for name, action in self.app.actions.items() if not action.implementation} if self.app else {}
        )

    def wrote(self) -> None:
        """Called after each write, for the test engine to act on it."""

    def patiently(self, operation: Callable[..., T], *arguments: Any) -> T:
        """Call an operation, and repeat it through a short outage of the store. It must be safe to repeat.

        An attempt goes on for as long as the outage lasts, unless it is cancelled. Its timeout waits too.
        """
        backoff, deadline, since, stopped = None, 0.0, time.monotonic(), None
        try:
            while True:
                self.check_open()
                try:
                    return operation(*arguments)
                except HeadraceError as error:
                    deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                    if not is_away(error) or (time.monotonic() >= deadline and not attempt_waits_for(self.store)):
                        raise
                    if _is_brief.get() and time.monotonic() >= since + _BRIEF_SECONDS:
                        raise
                if backoff:
                    time.sleep(backoff.next())
                else:  # The first repeat is at once, since the usual cause is one stale connection.
                    backoff, stopped = Backoff(), stop_clocks(self.store, since)
        finally:
            if stopped:
                stopped.close()

    def decode(self, value: bytes, ahead: ReadAhead | None = None) -> Any:
        return self.codec.decode(value, lambda digest: self.patiently((ahead or self.blobs).load_value, digest))

    def refresh(self, promises: Sequence[Promise]) -> None:
        """Make sure that these runs' outcomes are here or will come. In an outage that is left to the listener."""
        listener = self.listener
        with suppress(HeadraceError):
            _catch_up_briefly(
                listener,
                [promise for promise in promises if promise.notice is None and promise.epoch is not listener.epoch],
            )

    def reread(self, promise: Promise) -> None:
        """Forget an outcome that may be out of date, as after a retry, and read the run again."""
        promise.notice = promise.epoch = promise.server = None
        self.refresh([promise])

    def settled(self, promise: Promise) -> Outcome | None:
        """The outcome, if it is here. Anything but success is read again first: the run may have been retried."""
        outcome = promise.notice
        if type(outcome) is not Outcome:
            return None
        if outcome.state == "succeeded":
            return outcome
        promise.notice = promise.epoch = None
        try:
            _catch_up_briefly(self.listener, [promise])
            outcome = promise.notice
        except HeadraceError:
            promise.notice = outcome
        return outcome if isinstance(outcome, Outcome) else None

    def results(self, promises: Sequence[Promise], timeout: float | None) -> list[Any]:
        listener, values = self.listener, list[Any]()
        ahead = ReadAhead(self.blobs, promises, values) if len(promises) > 1 and can_share(self.blobs) else None
        deadline = None if timeout is None else self.clock() + timeout
        for position, promise in enumerate(promises):
            while (outcome := self.settled(promise)) is None:
                if promise.epoch is not listener.epoch:
                    self.refresh(promises[position:])
                self.wait(promise, None if deadline is None else deadline - self.clock())
                if promise.notice is None:
                    self.check_open()
                    if deadline is not None and self.clock() >= deadline:
                        raise ResultTimeout(promise.id)
            values.append(self.value(outcome, ahead))
        return values

    def store_time(self) -> float:
        """The store's clock, without a round trip. It orders the starts of clients whose own clocks differ."""
        if abs(time.time() - self._skew_at) > _SKEW_SECONDS:
            self._skew, self._skew_at = self.patiently(self.store.now) - time.monotonic(), time.time()
        return time.monotonic() + self._skew

    def clock(self) -> float:
        return time.monotonic()

    def wait(self, promise: Promise, timeout: float | None) -> None:
        self.listener.wait(promise, timeout)

    def value(self, outcome: Outcome, ahead: ReadAhead | None = None) -> Any:
        if outcome.state == "succeeded":
            return self.decode(outcome.value, ahead)
        if outcome.state == "cancelled" or outcome.failure is None:
            raise RunCancelled(outcome.run)
        if outcome.failure.code == "run_not_found" and not outcome.failure.node:
            raise not_found(outcome.run)
        if outcome.failure.code == "run_expired" and not outcome.failure.node:
            raise expired(outcome.run, "result")
        if outcome.failure.data.get(UNREAD):
            raise HeadraceError(outcome.failure.code, outcome.failure.message)
        raise RunFailed(outcome.run, outcome.failure)

    def open_transactions(self) -> Transactions | None:
        """The app's, if the caller is inside one."""
        transactions = self.transactions
        return transactions if transactions and transactions.is_open() else None

    def block_in_hook(self) -> AbstractContextManager[object] | None:
        """A commit hook's rows are committed too, so its starts go through a transaction that can use the outbox."""
        return self.transactions.block_in_hook() if self.outbox and self.transactions else None

    def request(self, make: MakeRequest, batch: Batch | None = None, *, through_takeover: bool = True) -> str:
        """Send a request (made from a channel and an id) with any other writes, and give the scheduler's verdict.

        With no scheduler to answer, that is "queued": the store holds the request, and the next one will act on it.
        Without `through_takeover`, it doesn't wait for a scheduler that has fallen silent to be replaced. That is for
        messages, signals and answers, whose senders are usually serving a user.
        """
        if (reply := self.ask(make, batch, through_takeover=through_takeover)) is None:
            return "queued"
        if reply.verdict == "closed" and (reply.value or reply.failure):
            return lost_to(reply.failure or self.decode(reply.value))
        return reply.verdict

    def ask(self, make: MakeRequest, batch: Batch | None = None, *, through_takeover: bool = True) -> Reply | None:
        """As `request`, but it gives the whole reply, or `None` if no scheduler answers."""
        (reply,) = self.ask_all([make], batch or Batch(), through_takeover=through_takeover)
        if reply and reply.refusal:
            raise HeadraceError(reply.verdict, reply.refusal)
        return reply

    def ask_all(
        self, makers: Sequence[MakeRequest], batch: Batch, *, through_takeover: bool = True
    ) -> list[Reply | None]:
        """As `ask`, for many requests in one write. A refusal is given like any other reply."""
        listener = self.listener
        promises = [listener.promise(os.urandom(12).hex()) for _ in makers]
        events = {promise: make(listener.channel, promise.id) for promise, make in zip(promises, makers, strict=True)}
        for promise, event in events.items():
            promise.epoch = REQUEST
            if isinstance(event, Request):  # The success of a direct run must not overtake the request.
                batch.puts[names.run_record(event.run)][OPEN] = None
        sent, deadline = None, time.monotonic() + _REPLY_SECONDS
        while unanswered := [promise for promise in promises if not isinstance(promise.notice, Reply)]:
            if sent is not listener.epoch:
                sent = listener.epoch
                batch.sends.clear()
                for event in map(events.__getitem__, unanswered):
                    inbox = names.partition(event.run if isinstance(event, Request) else event.id)
                    batch.sends[inbox].append(pack(event))
                self.patiently(lambda: self.store.write(batch, confirm=True))
                self.wrote()
            elif time.monotonic() > deadline or not self._expects_reply(through_takeover):
                break
            listener.wait(unanswered[-1], 0.1)
        return [promise.notice if isinstance(promise.notice, Reply) else None for promise in promises]

    def _expects_reply(self, through_takeover: bool) -> bool:
        return self.has_scheduler() and (through_takeover or not self.patiently(has_silent_scheduler, self.store))

    def has_scheduler(self) -> bool:
        return any(advert.role == "scheduler" for advert in self.patiently(live_members, self.store).values())

    def check_open(self) -> None:
        if self._refusal:
            raise self._refusal()


def _catch_up_briefly(listener: Listener, promises: Sequence[Promise]) -> None:
    """Outside any attempt's context, so that a wait for a result keeps its timeout in an outage."""
    Context().run(listener.catch_up, promises)
