"""Starts made inside a database transaction, which are checked at once but sent only when it commits."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256
from typing import cast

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
Unsent = dict[str, str]
"""A start has "flow" and "run", a trigger "schedule" and "run", and a schedule's change "schedule"."""

_MOST_LISTED = 100
_MOST_NAMED = 5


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


def after_commit(
    send: Callable[[], object], left: Callable[[], list[Unsent]], earlier: HeadraceError | None
) -> HeadraceError | None:
    """With `send` and `left` bound, this is a `Send`. Its error's own code tells the caller that the commit was made.

    `left` gives what `send` has not sent, which the error adds to what `earlier` lists.
    """
    if earlier:
        cause = cast(HeadraceError, earlier.__cause__)
        return _unsent_error(cause, left(), earlier.data["unsent"], earlier.data["unsent_count"])
    try:
        send()
    except HeadraceError as cause:
        return _unsent_error(cause, left(), [], 0)
    return None


def _unsent_error(cause: HeadraceError, added: list[Unsent], listed: list[Unsent], count: int) -> HeadraceError:
    listed, count = [*listed, *added][:_MOST_LISTED], count + len(added)
    named = [" ".join(f"{kind} {name}" for kind, name in each.items()) for each in listed[:_MOST_NAMED]]
    named += [f"and {count - _MOST_NAMED:,} more"] if count > _MOST_NAMED else []
    error = HeadraceError(
        "unsent_after_commit",
        "The transaction is committed, so its rows exist, but what waited for it may not be stored: "
        f"{', '.join(named)}. Don't write the rows again: repeat only that, once this is fixed: {cause}",
        {**cause.data, "cause": cause.code, "unsent": listed, "unsent_count": count},
    )
    error.__cause__ = cause
    return error


class HeldArguments(LargeArguments):
    """Stores large values on commit, just before the start that refers to them is sent."""

    __slots__ = ("_held", "_transactions")

    def __init__(self, connection: Connection, transactions: Transactions) -> None:
        super().__init__(connection)
        self._transactions = transactions
        self._held: dict[str, bytes] = {}

    def keep(self, data: bytes) -> bytes:
        if not self._held:
            self._transactions.on_commit(partial(after_commit, self._store_held, list))
        self._held[digest := sha256(data).hexdigest()] = data
        return blob_ref(digest, len(data))

    def _store_held(self) -> None:
        for data in self._held.values():
            super().keep(data)
        if self.unstored:
            self.store()


def hold(
    transactions: Transactions,
    runs: list[Unsent],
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
        if error := after_commit(send_all, lambda: [runs[place] for place in unsent], earlier):
            # A copy, since the error's traceback would keep this function alive, and `_give_back` waits for its end.
            for promise in unsent.values():
                promise.sent = HeadraceError(error.code, error.message, error.data)
        return error

    unsent.update(enumerate(HeldPromise(each["run"], send) for each in runs))
    if starts := action_starts():
        weakref.finalize(send, _give_back, starts, unsent)
    transactions.on_commit(send)
    return [*unsent.values()]


def _give_back(starts: ActionStarts, unsent: dict[int, HeldPromise]) -> None:
    """Free the numbers of starts that were rolled back, so ids don't depend on how often a transaction was tried."""
    starts.give_back(promise.id for promise in unsent.values())
