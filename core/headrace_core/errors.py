"""What Headrace raises, and what it records when a node fails."""

from dataclasses import dataclass, field
from typing import Any


class HeadraceError(Exception):
    """A refusal. `code` is stable, and `docs/troubleshooting.md` lists each with its cause and fix."""

    def __init__(self, code: str, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data or {}

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


def is_outage(error: BaseException) -> bool:
    """Whether the store is away or full. That is nobody's failure, and passes."""
    return isinstance(error, HeadraceError) and error.code in ("store_unavailable", "store_full")


@dataclass(frozen=True)
class Failure:
    """Why a node or a run failed. It is a value like any other, so a `catch` handler can pass it on."""

    code: str
    message: str
    type: str = ""
    """The name of the exception's class."""
    node: str = ""
    traceback: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    """The exception's own attributes, as far as they are plain data."""
    bases: tuple[str, ...] = ()
    """The qualified names of the exception's class and its ancestors, which `catch` matches against."""
    members: tuple[tuple[str, ...], ...] = ()
    """For an `ExceptionGroup`, the same for each kind of exception inside it, at any depth."""

    def __str__(self) -> str:
        what = f"{self.type}: {self.message}" if self.type else self.message
        return f"{self.node}: {what}" if self.node else what


class NodeFailed(Exception):
    """What awaiting a failed call raises. It is also of the class that the action raised, if that is known here."""

    failure: Failure

    def __str__(self) -> str:
        return self.failure.message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.failure.message!r})"
