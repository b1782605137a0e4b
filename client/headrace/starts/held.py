"""Starts made inside a database transaction, which are checked at once but sent only when it commits."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256

from headrace.starts.in_action import ActionStarts, action_starts
from headrace.starts.large_arguments import LargeArguments
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace.store.transactions import Send, Transactions
from headrace_core.errors import HeadraceError
from headrace_core.logs import logger
from headrace_core.values import blob_ref

OnStored = Callable[[str], object]
"""Called with a run's id as soon as the store holds it."""


class HeldPromise(Promise):
    """Stands in a run's handle for the promise that the start will get once it is sent."""

    __slots__ = ("_send", "sent")

    def __init__(self, id: str, send: Send) -> None:
        super().__init__(id)
        self._send = weakref.ref(send)
        """Only the transaction refers to it, so it dies with a rollback."""
        self.sent: Promise | HeadraceError | None = None

    @property
    def run(self) -> str:
        return self.sent.run if isinstance(self.sent, Promise) else self.id

    def check_sent(self) -> None:
        if isinstance(self.sent, HeadraceError):
            raise HeadraceError(self.sent.code, self.sent.message, self.sent.data)
        if self.sent is None and self._send() is not None:
            raise not_committed(f"Run {self.id}")
        if self.sent is None:
            raise HeadraceError(
                "start_rolled_back",
                f"Run {self.id} was never sent: the transaction that started it was rolled back. Start it again.",
            )


def not_committed(what: str) -> HeadraceError:
    return HeadraceError(
        "start_not_committed",
        f"{what} is sent only when the transaction that starts it commits, so nothing can be had from it before then. "
        "Start it inside the transaction, and use its handle after the block.",
    )


def after_commit(send: Callable[[], object], earlier: HeadraceError | None) -> HeadraceError | None:
    """With `send` bound, this is a `Send`. Its error's own code tells the caller that the commit was made."""
    if earlier:
        return earlier
    try:
        send()
    except HeadraceError as cause:
        error = HeadraceError(
            "unsent_after_commit",
            "The transaction is committed, so its rows exist, but a start or a schedule's change that waited for it "
            f"may not be stored. Don't write the rows again: repeat only that, once this is fixed: {cause}",
            {**cause.data, "cause": cause.code},
        )
        error.__cause__ = cause
        return error
    return None


class HeldArguments(LargeArguments):
    """Stores large values on commit, just before the start that refers to them is sent."""

    __slots__ = ("_held", "_transactions")

    def __init__(self, connection: Connection, transactions: Transactions) -> None:
        super().__init__(connection)
        self._transactions = transactions
        self._held: dict[str, bytes] = {}

    def keep(self, data: bytes) -> bytes:
        if not self._held:
            self._transactions.on_commit(partial(after_commit, self._store_held))
        self._held[digest := sha256(data).hexdigest()] = data
        return blob_ref(digest, len(data))

    def _store_held(self) -> None:
        for data in self._held.values():
            super().keep(data)
        if self.unstored:
            self.store()


def hold(
    transactions: Transactions,
    runs: list[str],
    start: Callable[[], Iterable[Promise | HeadraceError]],
    stored: OnStored | None = None,
) -> list[Promise]:
    """`start` sends the runs, and gives each one's promise or refusal."""
    unsent: dict[int, HeldPromise] = {}

    def send_all() -> None:
        """It raises only if the store fails. One start's refusal must not keep the transaction's others back."""
        for place, outcome in enumerate(start() if unsent else ()):
            unsent.pop(place).sent = outcome
            if isinstance(outcome, HeadraceError):
                logger().error("a start was refused after its transaction had committed", error=str(outcome))
            elif stored:
                stored(outcome.id)

    def send(earlier: HeadraceError | None) -> HeadraceError | None:
        if error := after_commit(send_all, earlier):
            # A copy, since the error's traceback would keep this function alive, and `_give_back` waits for its end.
            for promise in unsent.values():
                promise.sent = HeadraceError(error.code, error.message, error.data)
        return error

    unsent.update(enumerate(HeldPromise(run, send) for run in runs))
    if starts := action_starts():
        weakref.finalize(send, _give_back, starts, unsent)
    transactions.on_commit(send)
    return [*unsent.values()]


def _give_back(starts: ActionStarts, unsent: dict[int, HeldPromise]) -> None:
    """Free the numbers of starts that were rolled back, so ids don't depend on how often a transaction was tried."""
    starts.give_back(promise.id for promise in unsent.values())
