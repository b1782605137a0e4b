"""What a running action can know and say."""

from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from headrace_core.errors import HeadraceError

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class Context(Protocol):
    @property
    def run_id(self) -> str: ...

    @property
    def node_id(self) -> str: ...

    @property
    def attempt(self) -> int:
        """From 1."""

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this node. Hand it to the system that the action changes."""

    @property
    def workspace(self) -> Path:
        """A folder of this attempt's own, which holds the files that the node declares it reads."""

    @property
    def cancelled(self) -> bool:
        """Whether the result is no longer wanted. A long action should look now and then, and stop."""

    @property
    def log(self) -> "FilteringBoundLogger": ...

    def progress(self, done: float, total: float | None = None) -> None:
        """Cheap enough to call for every item: only the latest is sent, a few times a second."""

    def emit(self, value: object) -> None:
        """Add a value to the run's stream, for `run.stream()`. It doesn't wait for the store."""


current_context: ContextVar[Context] = ContextVar("headrace_context")


def context() -> Context:
    """The attempt that is running in this thread or task."""
    try:
        return current_context.get()
    except LookupError:
        raise HeadraceError(
            "outside_action",
            "hr.context() only works inside an action that a worker is running. "
            "A thread that the action starts doesn't inherit it: pass hr.context() to the thread as an argument, or "
            "carry it there with `pool.submit(contextvars.copy_context().run, function)`. "
            "In a test, run the action with headrace.testing.Engine.",
        ) from None
