"""A run's record: its fields, its header, and the signals that it keeps."""

from enum import StrEnum

from headrace_core.errors import Failure
from headrace_core.messages import Follow, KeyRule, KeyStatus, Release, RunState
from headrace_core.packing import Packed

# The fields of a run's record, beside the submission that it began with.
HEADER = "h"
GRAPH = "g"
"""A packed `Graph`, or a reference to one."""
NODE = "n"
"""Followed by the node's address: its index, after the index and leg number of each `each` or `poll` around it.
A node's undo or merge has the node's address, then `:undo` or `:merge`."""
SIGNAL = "s"
"""Followed by the signal's key."""
BACKLOG = "e"
"""Followed by a serial number. It is an event that has left the inbox, and that the run can't take yet."""
HALT = "x"
"""Written by `cancel` itself, so that no irreversible attempt starts while the request waits for a scheduler."""


class Reason(StrEnum):
    """What a run or a node waits for. Each member equals the string that the manual gives for it."""

    TIMER = "timer"
    SIGNAL = "signal"
    PERSON = "person"
    MESSAGE = "message"
    CHILD = "child"
    LIMIT = "limit"
    LOCK = "lock"
    """Another node that is computing the same cached result."""
    KEY = "key"
    """Its turn, under `unique` or `debounce`."""
    APPROVAL = "approval"
    PAUSED = "paused"
    PLAN_DRIFT = "plan_drift"
    """The code that the run was planned with."""
    ROOM = "room"
    """Free memory in the store."""
    ACTION = "action"
    """A live worker that has the action."""
    QUEUE = "queue"
    """Its task's queue to be resumed."""
    FLOW = "flow"
    """A live scheduler that has the flow."""
    CACHE = "cache"
    """The answer to a cache look-up. That comes before the commit, so users never see it."""
    MERGE = "merge"
    """The merge of its files with another lane's. Users see the merge as a node instead."""

    def __repr__(self) -> str:
        return repr(self.value)


class Standing(Packed):
    """Where a run stands with its key."""

    key: str
    rule: KeyRule
    ticket: bytes
    """What the key knows this claim by."""
    state: KeyStatus = "asking"
    behind: str = ""
    """The run that had the key when this one asked."""
    until: float | None = None
    """When its quiet period ends."""
    has_client: bool = False
    """It serves a start that no parent made, so no parent's cancellation may stop it."""
    joins: int = 0
    """How many claims with a message the key has passed to it."""


class Header(Packed):
    state: RunState
    created: float
    ended: float | None = None
    value: bytes = b""
    failure: Failure | None = None
    round: int = 0
    flow: str = ""
    """With `arguments`: what this round was started with. In round 0 the submission says."""
    arguments: bytes = b""
    hold: Reason | None = None
    """What keeps the round from beginning."""
    due: float | None = None
    """When to look at `hold` again."""
    paused: bool = False
    digest: str = ""
    """The digest of the plan that needs, or got, approval."""
    deadline: float | None = None
    stop: Failure | None = None
    """Why the run as a whole must end: it was cancelled, or ran out of time."""
    channels: tuple[str, ...] = ()
    followers: tuple[Follow, ...] = ()
    """The nodes of other runs that wait for this one."""
    changes: bytes = b""
    """What its earlier rounds did to the workspace: packed `Changes`, or a reference to them."""
    request: str = ""
    """The last retry, so that a repeat of it is recognised."""
    irreversible: bool = False
    """Whether an irreversible node has finished in it, or in a child of it."""
    expired: bool = False
    """All but this header is gone."""
    heard: tuple[str, ...] = ()
    """The ids of the latest approvals, cancels and pauses, and of the signals that earlier rounds used.

    One that is sent twice gets its first verdict, and doesn't settle a later round's wait too.
    """
    abandoned: bool = False
    """It was ended without its nodes, whose records may say anything."""
    reissued: dict[str, int] = {}  # noqa: RUF012  (msgspec copies an empty default)
    """By signal key: how many times a retry has made its earlier tokens void."""
    unreleased: dict[bytes, tuple[Release, ...]] | None = None
    """By task, the places in limits of the attempts that the run no longer waits for. Each goes when its task ends."""
    key: Standing | None = None
    served_by: str = ""
    """The run that serves this start. If there is one, the record is only a pointer to it."""
    grew: bool = False
    """Whether an async body has begun, in any round."""
    proposal: int = 0
    """If an addition waits for approval, the size of the graph with it. `digest` is of that much of the graph."""
    rewinds: int = 0
    """How many retries have cut back its async bodies."""
    cancellation: str = ""
    """The request that cancelled a run with async bodies, so that a second is told from a repeat."""
    forced: bool = False
    """It was cancelled while it was stopping, so its async bodies get no further with their clean-up."""
    journal: dict[str, int] | None = None
    """How many entries of each kind its journal has been given."""
    revised: float = 0
    """With a history database: when it last changed after it had ended. This tells its copies apart."""
    restored: float = 0
    """When it, or its parent, last came back from that database."""
    sharded: bool = False
    """It began in an app of several shards, so its unkeyed children have ids that keep them in its own."""
    sent_secrets: bool = False
    """It has taken a signal or a message that may hold a secret."""
    misfit: str = ""
    """While it is held for its flow: why its scheduler's code refuses its arguments, if that is the cause."""
    prompts: dict[str, bytes] | None = None
    """For the first few names of its questions, in any round: a digest of the prompt, or nothing if it has varied."""


class KeptSignal(Packed):
    """A signal, from its arrival until its round ends."""

    request: str
    value: bytes
    failure: Failure | None = None
    checked: bool = False
    """Whether `value` has been read as the type of its wait."""
    carried: bool = False
    """It was sent by name and hasn't been used, so it outlives the round."""
    answer: bool = False
    """It came while its question was open."""
