"""What a client asks of a database's transactions, so that a run starts only if the caller's writes are committed."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

T = TypeVar("T")


class Transactions(Protocol):
    """An integration with a database library sets `app.transactions` to one of these."""

    def is_open(self) -> bool:
        """Whether the caller is inside a transaction."""

    def on_commit(self, send: Callable[[], None]) -> None:
        """Call `send` once the caller's transaction commits. On a rollback, drop every reference to it."""

    def in_callers_thread(self, fn: Callable[[], T]) -> Awaitable[T]:
        """For a coroutine: call `fn` in the thread that holds its connections."""

    def under_test(self) -> AbstractContextManager[object]:
        """Entered while a test engine is open. The transaction that wraps a test must not hold starts back."""
