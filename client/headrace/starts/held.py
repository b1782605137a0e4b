"""Starts made inside a database transaction, which are checked at once but sent only when it commits."""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256

from headrace.starts.in_action import ActionStarts, action_starts
from headrace.starts.large_arguments import LargeArguments
from headrace.starts.places import keep_places
from headrace.starts.sender import BlobRefs, conflict_between
from headrace.store import connection as connections
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace.store.transactions import AwaitSent, Held, Transactions, Unsent
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.messages import Submission
from headrace_core.values import blob_ref

OnStored = Callable[[str], object]
"""Called with a run's id as soon as the store or the outbox holds it."""
Outcomes = Iterable[Promise | HeadraceError]


class HeldPromise(Promise):
    """Stands in a run's handle for the promise that the start will get once it is sent."""

    __slots__ = ("_held", "sent")

    def __init__(self, id: str, held: Held) -> None:
        super().__init__(id)
        self._held = weakref.ref(held)
        """Only the transaction refers to it, so it dies with a rollback."""
        self.sent: Promise | HeadraceError | Callable[[], Promise | HeadraceError] | None = None
        """A function means that the start went to the outbox. It waits for that to send it."""

    @property
    def run(self) -> str:
        return self.sent.run if isinstance(self.sent, Promise) else self.id

    def check_sent(self) -> None:
        if callable(sent := self.sent):
            self.sent = sent()
        if isinstance(self.sent, HeadraceError):
            raise HeadraceError(self.sent.code, self.sent.message, self.sent.data)
        if self.sent is None and self._held() is not None:
            raise not_committed(f"Run {self.id}")
        if self.sent is None:
            raise HeadraceError(
                "start_rolled_back",
                f"Run {self.id} was never sent: the transaction that started it was rolled back. Start it again.",
            )


def raise_refusal(promises: Iterable[Promise]) -> None:
    """For held starts whose caller is still there when they have been sent."""
    for promise in promises:
        if isinstance(promise, HeldPromise) and isinstance(promise.sent, HeadraceError):
            raise promise.sent


def not_committed(what: str) -> HeadraceError:
    return HeadraceError(
        "start_not_committed",
        f"{what} is sent only when the transaction that starts it commits, so nothing can be had from it before then. "
        "Start it inside the transaction, and use its handle after the block.",
    )


class HeldRuns(Held):
    """Something held that gives its caller handles."""

    def __init__(
        self, connection: Connection, runs: Iterable[str], stored: OnStored | None = None, schedule: str = ""
    ) -> None:
        super().__init__(connection.outbox, schedule)
        self._connection = connection
        self._stored = stored
        self._unsent = {place: HeldPromise(run, self) for place, run in enumerate(runs)}

    def hold(self, transactions: Transactions) -> list[Promise]:
        if starts := action_starts():
            weakref.finalize(self, _give_back, starts, self._unsent)
        transactions.on_commit(self)
        return [*self._unsent.values()]

    @abstractmethod
    def _start(self) -> Outcomes:
        """Send the runs that are left, and give each one's promise or refusal."""

    @abstractmethod
    def _refusal_once_sent(self, place: int) -> HeadraceError | None:
        """Any process may empty the outbox, so what became of a run has to be read from the store."""

    def send(self) -> None:
        for place, outcome in zip([*self._unsent], self._start() if self._unsent else (), strict=True):
            self._unsent.pop(place).sent = outcome
            if isinstance(outcome, HeadraceError):
                logger().error("a start was refused after its transaction had committed", error=str(outcome))
            elif self._stored:
                self._stored(outcome.id)

    def end(self, outcome: AwaitSent | HeadraceError) -> None:
        if isinstance(outcome, HeadraceError):
            # A copy, since the error's traceback would keep this object alive, and `_give_back` waits for its end.
            for promise in self._unsent.values():
                promise.sent = HeadraceError(outcome.code, outcome.message, outcome.data)
            return

        def once_sent(place: int, run: str) -> Promise | HeadraceError:
            if not outcome(connections.PATIENCE_SECONDS):
                raise still_kept(run)
            return self._refusal_once_sent(place) or self._connection.listener.promise(run)

        kept = dict(self._unsent)
        self._unsent.clear()
        for place, promise in kept.items():
            promise.sent = partial(once_sent, place, promise.id)
        for promise in kept.values():
            if self._stored:
                self._stored(promise.id)


def still_kept(run: str) -> HeadraceError:
    return HeadraceError(
        "start_kept",
        f"Run {run} isn't in the store yet. It is kept in the database, and is sent as soon as the store can take it. "
        "Don't start it again: use this handle later.",
    )


def _give_back(starts: ActionStarts, unsent: dict[int, HeldPromise]) -> None:
    """Free the numbers of starts that were rolled back, so ids don't depend on how often a transaction was tried."""
    starts.give_back(promise.id for promise in unsent.values())


class HeldStarts(HeldRuns):
    def __init__(
        self,
        connection: Connection,
        submissions: list[Submission],
        blob_refs: BlobRefs,
        send: Callable[[list[Submission], BlobRefs], Outcomes],
        stored: OnStored | None,
    ) -> None:
        super().__init__(connection, (each.run for each in submissions), stored)
        self._submissions = submissions
        self._blob_refs = blob_refs
        self._send = send
        self.in_order = any(each.message for each in submissions)

    def _start(self) -> Outcomes:
        outcomes = self._send(starts := self._left(), self._blob_refs)
        if self.in_order:  # A commit waits for no receipt.
            outcomes = [*outcomes]
            keep_places(self._connection, starts)
        return outcomes

    def _refusal_once_sent(self, place: int) -> HeadraceError | None:
        start = self._submissions[place]
        if not start.payload:  # Its id was made for it, so no other start can have taken that.
            return None
        (origin,) = self._connection.runs.origins([start.run])
        return conflict_between(origin, start) if origin else None

    def _left(self) -> list[Submission]:
        return [self._submissions[place] for place in self._unsent]

    def left(self) -> list[Unsent]:
        return [{"flow": each.flow, "run": each.run} for each in self._left()]

    def to_keep(self) -> Iterator[tuple[Submission, dict[str, set[str]]]]:
        for start in self._left():
            digests = self._blob_refs.get(record := names.run_record(start.run))
            yield start, {record: digests} if digests else {}


class HeldArguments(LargeArguments):
    """Stores large values on commit, just before the start that refers to them is sent."""

    __slots__ = ("_held", "_transactions")

    def __init__(self, connection: Connection, transactions: Transactions) -> None:
        super().__init__(connection)
        self._transactions = transactions
        self._held = _HeldBlobs(connection)

    def keep(self, data: bytes) -> bytes:
        if not self._held.blobs:
            self._transactions.on_commit(self._held)
        self._held.blobs[digest := sha256(data).hexdigest()] = data
        return blob_ref(digest, len(data))


class _HeldBlobs(Held):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection.outbox)
        self._connection = connection

    def send(self) -> None:
        store_blobs(self._connection, self.blobs.values())


def store_blobs(connection: Connection, contents: Iterable[bytes]) -> None:
    large = LargeArguments(connection)
    for data in contents:
        large.keep(data)
    if large.unstored:
        large.store()
