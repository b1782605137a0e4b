"""What Headrace raises, and what it records when a node fails."""

from dataclasses import dataclass, field
from typing import Any


class HeadraceError(Exception):
    """The base of the errors that Headrace raises, other than `NodeFailed`."""

    def __init__(self, code: str, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        """A stable name for the kind of error. `docs/troubleshooting.md` lists each with its cause and fix."""
        self.message = message
        """What went wrong, and how to fix it."""
        self.data = data or {}
        """Details for a program to read, such as the id of a node."""

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


def is_outage(error: BaseException) -> bool:
    """Whether the store is away or full. That is nobody's failure, and passes."""
    return isinstance(error, HeadraceError) and error.code in ("store_unavailable", "store_full")


@dataclass(frozen=True)
class Failure:
    """Why a node or a run failed. It is a value like any other, so a `catch` handler can pass it on."""

    code: str
    """A stable name for the kind of failure, such as `action_failed` or `attempt_timed_out`."""
    message: str
    """The exception's text, or Headrace's own account of the failure."""
    type: str = ""
    """The name of the exception's class."""
    node: str = ""
    """The id of the node that failed."""
    traceback: str = ""
    """The exception's traceback, as text."""
    data: dict[str, Any] = field(default_factory=dict)
    """The exception's own attributes, as far as they are plain data, up to 64 KiB in all."""
    bases: tuple[str, ...] = ()
    """The qualified names of the exception's class and its ancestors, which `catch` matches against."""
    members: tuple[tuple[str, ...], ...] = ()
    """For an `ExceptionGroup`, the same for each kind of exception inside it, at any depth."""

    def __str__(self) -> str:
        what = f"{self.type}: {self.message}" if self.type else self.message
        return f"{self.node}: {what}" if self.node else what


class NodeFailed(Exception):
    """Raised in an async flow by awaiting a call that has failed.

    It is also an instance of the class that the action raised, if the scheduler has imported that class. It isn't a
    `HeadraceError` unless that class is.
    """

    failure: Failure
    """Why the call failed."""

    def __str__(self) -> str:
        return self.failure.message or self.failure.type

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"
