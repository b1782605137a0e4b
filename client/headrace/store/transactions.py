"""What a client asks of a database's transactions, so that a run starts only if the caller's writes are committed."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from headrace_core.errors import HeadraceError

T = TypeVar("T")

Send = Callable[[HeadraceError | None], HeadraceError | None]
"""Sends what waited for a commit, and returns the error if the store failed it.

It is given the error of an earlier send of that commit, if there was one. Then it gives up without trying the store,
and returns an error that covers both.
"""


class Transactions(Protocol):
    """An integration with a database library sets `app.transactions` to one of these."""

    def is_open(self) -> bool:
        """Whether the caller is inside a transaction. It raises for one whose commit can't be waited for."""

    def on_commit(self, send: Send) -> None:
        """Call `send` once the caller's transaction commits, and raise the error that it returns.

        Sends are called in the order in which they came. On a rollback, drop every reference to `send`.
        """

    def in_callers_thread(self, fn: Callable[[], T]) -> Awaitable[T]:
        """For a coroutine: call `fn` in the thread that holds its connections."""

    def under_test(self) -> AbstractContextManager[object]:
        """Entered while a test engine is open. The transaction that wraps a test must not hold starts back."""
