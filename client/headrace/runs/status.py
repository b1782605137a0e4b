"""What a client can see of a run."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from headrace_core.errors import Failure
from headrace_core.messages import RunState
from headrace_core.records import NodeState, Reason

HANDED_BACK = "handed back"
OLD_CODE = "old code"
FITTING_CODE = "fitting code"
EARLIER_CALL = "earlier call"


@dataclass(frozen=True)
class Waiting:
    """One thing that a run waits for."""

    reason: Reason
    """What kind of thing it is.

    One of `timer`, `signal`, `person`, `message`, `child`, `limit`, `lock`, `key`, `approval`, `paused`, `plan_drift`,
    `room`, `action`, `queue` and `flow`. The troubleshooting page says what to do about each.
    """
    name: str = ""
    """The name of the wait, the child run, the limit, the action or the flow.

    For an `approval` it is the plan's digest. For the `timer` between two attempts it is `retry`, or `handed back` if
    the call didn't fit a process's code. For a `plan_drift` it is `earlier call` if the body has yet to repeat a call
    from before a retry, and `old code` if a replan is known to put an effect at risk, and so would be refused.
    It is `fitting code` if a replan would be refused and no guard would help: the flow can't be planned, or a stored
    value can't be read.
    """
    prompt: str | None = None
    """The text of a question."""
    token: str | None = field(default=None, repr=False)
    """The wait's address, for `client.complete`. Anyone who has it can settle the wait."""
    node: str = ""
    """The id of the node that waits."""
    until: datetime | None = None
    """When the timer fires, the wait times out, or a call that was handed back is next offered, unless it is now."""
    schema: dict[str, object] | None = None
    """The JSON Schema of the value that a signal or an answer must have."""
    queue: str = ""
    """The queue that is paused, or on which no worker has the `action`."""
    key: str = ""
    """The key, if the `limit` has one."""
    bound: str = ""
    """What the `limit` allows, in words."""
    attempts_left: int | None = None
    """How many more answers a question will look at."""
    misfit: str = ""
    """For a call that was handed back, or a `flow` whose scheduler refuses the run's arguments: what doesn't fit."""
    fails_at: datetime | None = None
    """With `misfit`: roughly when it fails, unless a process with other code takes it."""
    question: str = ""
    """A question's id, such as `refund@5d1c09e2`, which `headrace answer` takes. Unlike its token, it is no secret."""
    answered: bool = False
    """An answer to the question is stored, with the verdict `queued`. The next scheduler reads it before later ones."""


@dataclass(frozen=True)
class Message:
    """A message in a run's mailbox."""

    name: str
    """The name that it was sent under."""
    value: Any
    """What was sent."""
    id: str | None
    """The id that its sender gave it, if any."""
    sent: datetime | None
    """When it was accepted."""


@dataclass(frozen=True)
class Summary:
    id: str
    """The run's id."""
    flow: str
    """The name of its flow or action."""
    state: RunState
    """`queued`, `running`, `waiting`, `succeeded`, `failed` or `cancelled`."""
    created: datetime | None
    """When a scheduler first saw it."""
    ended: datetime | None
    """When it ended, if it has."""
    round: int
    """The number of its current round, from 1."""
    priority: int
    """The priority that it was started with."""
    tags: tuple[str, ...]
    """The tags that it was started with."""
    parent: str | None
    """If it is a child, the id of the run that started it."""
    failure: Failure | None
    """Why it failed. For a cancelled run, any outcome that is unknown."""
    tenant: str | None
    """The tenant that it was started for."""


@dataclass(frozen=True)
class Status(Summary):
    """A run at one moment, as `Run.status` gives it.

    It holds the tokens of the run's waits and the traceback of its failure, so don't show all of it to the public.
    """

    waiting: list[Waiting]
    """What it waits for. A running run may have waits too, beside the nodes that are at work."""
    digest: str | None
    """The digest of its plan, if it was started with `approval=True`."""
    unread: list[Message] = field(default_factory=list, kw_only=True)
    """The messages in its mailbox, oldest first."""
    successor: str | None = field(default=None, kw_only=True)
    """The run that took over its unread messages, under `client.send`."""
    held: bool = field(default=False, kw_only=True)
    """It has failed and waits for a retry: at an unknown outcome, or under its flow's `keep_key_after_failure`."""
    hold_ended: bool = field(default=False, kw_only=True)
    """It was `held` under `client.send`, and no longer keeps its key for a retry."""


@dataclass(frozen=True)
class NodeStatus:
    """One node of a run at one moment, as `Run.nodes` gives it."""

    id: str
    """The node's id, such as `root.check#2`."""
    action: str
    """The name of its action, function, wait or child flow."""
    kind: str
    """What sort of node it is, such as `call`, `apply`, `each`, `poll`, `sleep`, `wait`, `child`, `undo` or `merge`."""
    state: NodeState
    """`pending`, `queued`, `running`, `waiting`, `succeeded`, `failed`, `cancelled` or `skipped`."""
    cached: bool
    """Whether its result came from the cache."""
    attempts: int
    """How many attempts it has had. One counts once it is queued, even if it is cancelled before a worker takes it."""
    queued: datetime | None
    """When it was queued for a worker."""
    started: datetime | None
    """When it started to run."""
    ended: datetime | None
    """When it ended."""
    failure: Failure | None
    """Why it failed or, while it waits to retry, why its last attempt did."""
    progress: tuple[float, float | None] | None
    """What the action has reported. For an `each`, how many of its items are done, and how many it has."""
    worker: str | None
    """The worker that ran it. It is known only for attempts that lasted long enough to say that they had started."""
    child: str | None
    """The id of the child run that it started, if it is a `child`."""
    notes: tuple[str, ...]
    """Remarks on it, such as why its result wasn't cached or why it drifted."""
    evidence: tuple[object] | None = None
    """The result, in a tuple, if it was reported after the outcome had been declared unknown."""


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(min(seconds, 253402214400), UTC)
