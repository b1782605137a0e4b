"""What a client can see of a run."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from headrace_core.errors import Failure
from headrace_core.messages import RunState
from headrace_core.records import NodeState, Reason


@dataclass(frozen=True)
class Waiting:
    reason: Reason
    name: str = ""
    """Of the wait, the child run, the limit, the action or the flow. For `approval`, the plan's digest.
    For the `timer` between two attempts, `retry`."""
    prompt: str | None = None
    token: str | None = None
    node: str = ""
    until: datetime | None = None
    """When the timer fires, or the wait times out."""
    schema: dict[str, object] | None = None
    """Of the value that a signal or an answer must have."""
    queue: str = ""
    """The one that is paused, or on which no worker has the `action`."""
    key: str = ""
    """The key, if the `limit` has one."""
    bound: str = ""
    """What the `limit` allows, in words."""
    attempts_left: int | None = None
    """How many more answers a question will look at."""


@dataclass(frozen=True)
class Message:
    name: str
    value: Any
    id: str | None
    sent: datetime | None
    """When it was accepted."""


@dataclass(frozen=True)
class Summary:
    id: str
    flow: str
    state: RunState
    created: datetime | None
    """When a scheduler first saw it."""
    ended: datetime | None
    round: int
    """From 1."""
    priority: int
    tags: tuple[str, ...]
    parent: str | None
    failure: Failure | None
    tenant: str | None


@dataclass(frozen=True)
class Status(Summary):
    waiting: list[Waiting]
    """A running run may have waits too, beside the nodes that are at work."""
    digest: str | None
    """Of its plan, if it was started with `approval=True`."""
    unread: list[Message] = field(default_factory=list, kw_only=True)
    """The messages in its mailbox, oldest first."""
    successor: str | None = field(default=None, kw_only=True)
    """The run that took over its unread messages, under `client.send`."""


@dataclass(frozen=True)
class NodeStatus:
    id: str
    action: str
    """Or the function, wait or child flow."""
    kind: str
    """`call`, `apply`, `each`, `poll`, `sleep`, `wait`, `child`, `undo` or `merge`."""
    state: NodeState
    cached: bool
    attempts: int
    queued: datetime | None
    started: datetime | None
    ended: datetime | None
    failure: Failure | None
    """Why it failed or, while it waits to retry, why its last attempt did."""
    progress: tuple[float, float | None] | None
    """What the action has reported. For an `each`, how many of its items are done, and how many it has."""
    worker: str | None
    """Known for attempts that lasted long enough to say that they had started."""
    child: str | None
    notes: tuple[str, ...]
    evidence: tuple[object] | None = None
    """The result, in a tuple, if it was reported after the outcome had been declared unknown."""


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(min(seconds, 253402214400), UTC)
