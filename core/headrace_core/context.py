"""What a running action can know and say."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from headrace_core.errors import HeadraceError

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class Context(Protocol):
    """What a running action can know about its attempt, and can report. `hr.context()` gives it."""

    @property
    def run_id(self) -> str:
        """The id of the run that this attempt belongs to."""

    @property
    def node_id(self) -> str:
        """The id of the node that this is an attempt of."""

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this node. Hand it to the system that the action changes."""

    @property
    def tick(self) -> datetime | None:
        """The tick of a schedule that the run is for, in the schedule's zone, or `None` if no schedule started it.

        A backfilled run has its past tick, and a triggered one the time of the trigger. The result of an attempt that
        reads this is never cached.
        """

    @property
    def workspace(self) -> Path:
        """A folder of this attempt's own, which holds the files that the node declares it reads."""

    @property
    def cancelled(self) -> bool:
        """Whether the result is no longer wanted. A long action should look now and then, and stop."""

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger whose events carry the run and the node."""

    def progress(self, done: float, total: float | None = None) -> None:
        """Report that `done` of `total` is done, for `run.nodes()` and the dashboard.

        It is cheap enough to call for every item, since only the latest is sent, a few times a second.
        """

    def emit(self, value: object) -> None:
        """Add `value` to the run's stream, for `run.stream()`. It doesn't wait for the store."""

    def item(self, index: int) -> AbstractContextManager[None]:
        """In a batch, begin a `with` block whose starts belong to the item at `index` of the function's list.

        Each happens once for that item, whichever other items it is retried with. Outside such a block, a batch's
        start needs a `run_id`, a key, `unique` or `debounce`.
        """


current_context: ContextVar[Context] = ContextVar("headrace_context")
submitting_context: ContextVar[Context | None] = ContextVar("headrace_submitter", default=None)
"""In a thread pool, the attempt that submitted the function which is running."""


def acting_context() -> Context | None:
    """The attempt to which this thread's starts and log lines belong."""
    return current_context.get(None) or submitting_context.get()


def context() -> Context:
    """In an action, return the `Context` of the attempt that is running in this thread or task."""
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
