"""What goes into a store, and what comes out of it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct, field

ORIGIN = "o"
"""The field that a `Creation` writes."""
DEFERRED = "~"
"""The field in which a `Deferral` leaves its member."""
OPEN = "d"
"""The field that a `Launch` adds. An `Ending` takes effect only while the record has it."""
ROUTES = "routes"
"""A record that has a field for each licence that a `Launch` or an `Ending` may have."""
ENDING_SECONDS = 1.0
"""`shared/endings.lua` has the same figure."""
PAUSED = "paused"
"""An index of the queues that `Store.pause` has paused, by since when."""
CAUTIONS = "cautions"
"""An index of texts that claimers are given with their tasks, each until the time that is its score."""


class Deferral(Struct, gc=False):
    """Puts a new record in an index in place of its inbox, for a reader that chooses which to take next."""

    index: str
    member: str
    score: float
    notice: bytes
    """Goes to the inbox instead. Of the notices in one write, each inbox gets only the first."""


class QueuedTask(Struct, gc=False):
    """A task in a subqueue. Higher priorities are claimed first, and equal ones in the byte order of their ids.

    Within a priority, ids that begin with different tenants take turns, as `headrace_core.turns` describes.
    """

    id: bytes
    priority: int
    data: bytes


class Launch(Struct, gc=False):
    """Queues a task for a new record, in place of the message to its inbox, if `licence` is on offer.

    The record then gets `fields` and `OPEN`, and `flow` joins the index of flows. A store may ignore the launches in
    a write that has anything else: other creations, a record that exists, or references to blobs.
    """

    licence: str
    fields: tuple[str | bytes, ...]
    """Names and values, alternating."""
    flow: str
    subqueue: str
    task: QueuedTask
    in_streak: bool = False
    """A hint that many more are likely to follow, and that no one waits for this one yet."""


class Ending(Struct, gc=False):
    """Takes `OPEN` from a record. If it was there and `licence` is on offer, this replaces a final report's message.

    The record then gets `fields`, and moves from one index to another, scored by `time`. That must be within
    `ENDING_SECONDS` of the store's own.
    """

    licence: str
    record: str
    fields: tuple[str | bytes, ...] = ()
    """Names and values, alternating."""
    time: float = 0
    leaves: str = ""
    joins: str = ""
    channel: str = ""
    notice: bytes = b""
    """It is published in a MessagePack array, with those of like endings in the same write."""
    message: bytes = b""
    """If there is one, it goes to the report's inbox."""


class Creation(Struct, gc=False):
    """A record that only its first creator gets to write.

    If `record` has no `ORIGIN` field: `data` becomes that field, is appended to `inbox`, and `record` joins
    `index`, scored by the store's time. Otherwise nothing happens.
    """

    record: str
    data: bytes
    inbox: str
    index: str
    deferral: Deferral | None = None
    launch: Launch | None = None
    """Only for `Store.create`."""


class Recall(Struct, gc=False):
    """Takes a task back. If it is still in its subqueue, it is removed and `receipt` is appended to `inbox`.

    If a worker has claimed it, the claim stands, but leads to no `Onward` task. With `abort`, the task also shows in
    `Store.aborted` until the claim ends. Recalling a task that is gone does nothing.
    """

    subqueue: str
    id: bytes
    inbox: str
    receipt: bytes
    abort: bool = False


class Onward(Struct, gc=False):
    """Asks that a final report also claim a new task for its member, which then never waits in `subqueue`.

    The store refuses if the reported task has been recalled, the member's lease has ended, the queue is paused, a
    caution is in force, or any of the fields below says so. If it agrees, it writes its time in place of the last byte
    of the report's data, which must be a MessagePack nil.
    """

    subqueue: str
    task: QueuedTask
    rivals: Sequence[str]
    """A task that could be claimed from one of these subqueues goes first, unless its priority is lower."""
    until: float | None
    """The store's time must be before this."""
    unless: tuple[str, str]
    """A record, and a field that it must not have."""


class Report(Struct, gc=False):
    """A message about a claimed task. A `final` one ends the claim and deletes the task."""

    id: bytes
    inbox: str
    data: bytes
    final: bool = True
    onward: Onward | None = None
    ending: Ending | None = None


class Batch(Struct):
    """Writes that take effect together or not at all, in the order of these fields."""

    drops: set[str] = field(default_factory=set)
    """Records to delete whole."""
    creations: list[Creation] = field(default_factory=list)
    puts: defaultdict[str, dict[str, bytes | None]] = field(default_factory=partial(defaultdict, dict))
    """Record, field, value. `None` deletes the field, and a record without fields doesn't exist."""
    scores: defaultdict[str, dict[str, float | None]] = field(default_factory=partial(defaultdict, dict))
    """Index, member, score. `None` removes the member."""
    tasks: defaultdict[str, list[QueuedTask]] = field(default_factory=partial(defaultdict, list))
    """By subqueue. An id is unique across subqueues: adding one that is still waiting or claimed does nothing.

    A consumer's commit takes effect only once, so it must have only new ids, and a store needn't check those.
    """
    recalls: list[Recall] = field(default_factory=list)
    sends: defaultdict[str, list[bytes]] = field(default_factory=partial(defaultdict, list))
    """By inbox, in order."""
    released_owners: set[str] = field(default_factory=set)
    """Owners whose references to blobs are all dropped."""
    blob_refs: defaultdict[str, set[str]] = field(default_factory=partial(defaultdict, set))
    """By owner, the digests to reference. A blob stays while any owner references it.

    A digest that names no blob is harmless.
    """
    notices: dict[str, bytes] = field(default_factory=dict)
    """By channel. Only a subscriber that is connected now gets one."""
    homes: dict[str, str] = field(default_factory=dict)
    """For an owner in `blob_refs` that may be in another shard, and whose name doesn't say which: its run."""
    hurried: Sequence[str] = ()
    """Subqueues whose tasks someone has begun to wait for. It is a hint, for `Claimer.linger`."""


class Delivery(NamedTuple):
    """The oldest messages of a consumer's inboxes, in order within each inbox, and the store's time on reading them."""

    messages: list[bytes]
    now: float


class Member(NamedTuple):
    """A process with a lease. It stays listed, no longer `alive`, until someone calls `Store.leave` for it."""

    id: str
    advert: bytes
    alive: bool


class Roll(NamedTuple):
    """What a scheduler looks at each second. It is read in the order of these fields."""

    members: list[Member]
    routes: dict[str, bytes]
    """The record `ROUTES`."""
    indexes: dict[str, dict[str, float]]
    """Of each index that was asked for, the members with the highest scores."""
    subqueues: dict[str, tuple[int, bytes]]
    now: float


class Claimed(NamedTuple):
    """What a claim in one of several shards gives."""

    tasks: list[bytes]
    cautions: Sequence[str]
    best_left: int | None
    """The priority of the best task that the member could still claim there."""


class PrimaryMemory(NamedTuple):
    name: str
    used_bytes: int | None
    max_bytes: int | None


class Health(NamedTuple):
    """What a store says of itself. A figure that the server won't give is `None`."""

    server: str
    """Kind and version."""
    used_bytes: int | None
    max_bytes: int | None
    """The most that it may use: its own limit, or failing that most of its host's memory."""
    hazards: tuple[str, ...]
    """Each setting that may lose data, with its one-line fix."""
    by_host: bool = False
    """Whether `max_bytes` comes from the host's memory. The server won't refuse writes at that size by itself."""
    silent: tuple[str, ...] = ()
    """The primaries of a cluster that didn't answer. The figures leave them out."""
    fullest: PrimaryMemory | None = None
    """Of a cluster. `max_bytes` is then no server's limit, but the total at which this one would reach its own."""


class Durability(NamedTuple):
    """How a store can confirm that a write would survive a crash."""

    immediate: bool
    """A report with `confirm` is safe as soon as it returns. If not, use `Store.confirm_intents` beforehand."""
    problem: str = ""
    """If it can't confirm anything: the setting that is the cause, with its one-line fix."""
    hides_failovers: bool = False
    """Nothing shows whether it has lost writes, so each intent of a worker that dies counts as a start."""
