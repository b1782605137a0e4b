"""What the store keeps of runs, schedules, fingerprints and live processes."""

from typing import Any, Literal

import msgspec

from headrace_core.errors import Failure
from headrace_core.flow.graph import Graph
from headrace_core.messages import Follow, RunState, Verdict
from headrace_core.packing import Packed

# The fields of a run's record, beside the submission that it began with.
HEADER = "h"
GRAPH = "g"
"""A packed `Graph`, or a reference to one."""
NODE = "n"
"""Followed by the node's address: its index, after the index and leg number of each `each` or `poll` around it.
A node's undo or merge has the node's address, then `:undo` or `:merge`."""
SIGNAL = "s"
"""Followed by the slot."""
HALT = "x"
"""Written by `cancel` itself, so that no irreversible attempt starts while the request waits for a scheduler."""

CODE = "c"
"""The one field of the record that says what a fingerprint was made of."""

NodeState = Literal["pending", "queued", "running", "waiting", "succeeded", "failed", "skipped", "cancelled"]
SETTLED = frozenset({"succeeded", "failed", "skipped", "cancelled"})
SETTLED_NOTE = "settled by a person"
"""On a node whose unknown outcome someone has recorded."""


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
    hold: Literal["", "timer", "approval", "flow", "room", "plan"] = ""
    """What keeps the round from beginning."""
    due: float | None = None
    """When to look at `hold` again."""
    paused: bool = False
    digest: str = ""
    """Of the plan that needs, or got, approval."""
    deadline: float | None = None
    stop: Failure | None = None
    """Why the run as a whole must end: it was cancelled, or ran out of time."""
    channels: tuple[str, ...] = ()
    followers: tuple[Follow, ...] = ()
    changes: bytes = b""
    """What its earlier rounds did to the workspace: packed `Changes`, or a reference to them."""
    request: str = ""
    """The last retry or settlement, so that a repeat of it is recognised."""
    irreversible: bool = False
    """Whether an irreversible node has finished in it, or in a child of it."""
    expired: bool = False
    """All but this header is gone."""
    heard: tuple[str, ...] = ()
    """The latest signals that earlier rounds used, so that one sent twice doesn't settle a later round's wait too."""
    abandoned: bool = False
    """It was ended without its nodes, whose records may say anything."""
    reissued: dict[str, int] = {}  # noqa: RUF012  (msgspec copies an empty default)
    """By slot: how many times a retry has made its earlier tokens void."""


class Basis(Packed):
    """What a dispatch key was made from, in short digests, so that a miss can be explained."""

    fingerprint: str
    arguments: dict[str, bytes]
    files: dict[str, str]


class NodeRecord(Packed):
    state: NodeState = "pending"
    attempts: int = 0
    ready: float | None = None
    task: bytes = b""
    """The task, ticket or child that it has out."""
    started: float | None = None
    ended: float | None = None
    value: bytes = b""
    cached: bool = False
    dispatch: str = ""
    """Its key in the cache."""
    failure: Failure | None = None
    """Why it failed, or why its last attempt did."""
    reason: str = ""
    """What it waits for: timer, signal, person, child, limit, lock, cache, merge, room or plan_drift."""
    name: str = ""
    """The slot, gate or child run behind `reason`."""
    due: float | None = None
    legs: int = 0
    """How many an `each` or a `poll` has opened."""
    width: int = 0
    """How many nodes an `each` stands for, with all its legs."""
    basis: Basis | None = None
    gates: tuple[tuple[str, bytes], ...] = ()
    """The gates that it holds, each with its ticket."""
    worker: str = ""
    progress: tuple[float, float | None] | None = None
    losses: int = 0
    key: str = ""
    prompt: str = ""
    doubt: bool = False
    """Some attempt may have had its effect without reporting it."""
    irreversible: bool = False
    """It has done, or may have done, what can't be undone."""
    life: int = 0
    """How many times it was undone and then run anew."""
    spent: int = 0
    """The attempts from before the run was last retried, which its retry policy doesn't count."""
    evidence: bytes = b""
    """The result that arrived after the outcome had been declared unknown."""
    changes: bytes = b""
    version: int = 0
    """Of the workspace: as its attempt saw it and, once it has succeeded, as it left it."""
    rebases: int = 0
    notes: tuple[str, ...] = ()
    later: bool = False
    """Another failure had reached its scope first."""
    verdict: Verdict | None = None
    """On the files behind its cache entry. One that found changes stays, to explain why the node ran."""


class Kept(Packed):
    """A signal, from its arrival until its round ends."""

    request: str
    value: bytes
    failure: Failure | None = None
    checked: bool = False
    carried: bool = False
    """Sent by name and not yet used, so it outlives the round."""
    answer: bool = False
    """It came while its question was open."""


class Code(Packed):
    """The identity of a cached action in one process."""

    fingerprint: str
    """Empty if the process can't fingerprint its code, so that the cache must be bypassed."""
    parts: dict[str, str]
    reason: str = ""
    """Why the fingerprint is empty."""


class FlowAdvert(Packed):
    """What a client without the app's code needs to start a flow."""

    parameters: dict[str, dict[str, Any]]
    """The JSON Schema of each, in order."""
    required: tuple[str, ...]
    keyed: bool = False
    types: bytes = b""
    """What `Parameters.published` gives, by which it derives the same run ids as a client with the code."""


class Pool(Packed):
    """Some of a worker's slots, and the actions that share them."""

    name: str
    """`threads`, `coroutines`, or `queue:` and the name of a `DurableQueue`."""
    slots: int
    actions: tuple[str, ...]


class Advert(Packed):
    role: Literal["scheduler", "worker"]
    host: str
    pid: int
    version: str
    subqueues: tuple[str, ...] = ()
    slots: int = 0
    code: dict[str, Code] = {}  # noqa: RUF012  (msgspec copies an empty default)
    flows: dict[str, FlowAdvert] = {}  # noqa: RUF012
    classes: dict[str, str] = {}  # noqa: RUF012
    """As `Done.classes`, for the classes that cache entries depend on and this process knows."""
    draining: bool = False
    """It finishes what it has and claims nothing more, so it offers no subqueues and no slots."""
    pools: tuple[Pool, ...] = ()


class ScheduleRecord(Packed):
    flow: str
    cron: str
    timezone: str
    seen: float
    """No tick up to this time is still to fire."""
    next: float | None = None
    run: str = ""
    """The latest that it started."""
    note: str = ""
    """Why its latest tick started none."""


unpack_schedule = msgspec.msgpack.Decoder(ScheduleRecord).decode
unpack_header = msgspec.msgpack.Decoder(Header).decode
unpack_graph = msgspec.msgpack.Decoder(Graph).decode
unpack_node = msgspec.msgpack.Decoder(NodeRecord).decode
unpack_kept = msgspec.msgpack.Decoder(Kept).decode
unpack_code = msgspec.msgpack.Decoder(Code).decode
unpack_advert = msgspec.msgpack.Decoder(Advert).decode
