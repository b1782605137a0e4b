"""A node's record: a head that all kinds share, and a subclass for each kind that has state of its own."""

from typing import Literal

from headrace_core.errors import Failure
from headrace_core.messages import Message, Verdict
from headrace_core.packing import Packed, often_changed
from headrace_core.records.runs import Reason

NodeState = Literal["pending", "queued", "running", "waiting", "succeeded", "failed", "skipped", "cancelled"]
SETTLED = frozenset({"succeeded", "failed", "skipped", "cancelled"})
SETTLED_NOTE = "settled by a person"
"""The note on a node whose unknown outcome someone has recorded."""
NOT_KEPT = "result not cached: "
"""Starts the note on a node that says why its result is not in the cache."""


class NodeRecord(Packed, tag=0):
    """A subclass stores its fields after these, so a field that is added here makes a new store format."""

    state: NodeState = "pending"
    reason: Reason | None = None
    """What it waits for."""
    due: float | None = None
    """When to wake it."""
    ready: float | None = None
    started: float | None = None
    ended: float | None = None
    attempts: int = 0
    earlier_attempts: int = 0
    """How many of `attempts` don't count against it, such as those from before the run was last retried."""
    value: bytes = b""
    failure: Failure | None = None
    """Why it failed, or why its last attempt did."""
    secondary: bool = False
    """Another failure had reached its scope before this node's did."""
    after_failure: bool = False
    """It was skipped because of a failure, and not because it is in an arm that wasn't taken."""
    irreversible: bool = False
    """It has done, or may have done, what can't be undone."""
    notes: tuple[str, ...] = ()

    def is_at_work(self) -> bool:
        """Whether something is being done for it now. A run is running while one of its nodes is, and else waiting."""
        return False


class EffectRecord(NodeRecord, tag=1):
    """What calls and children share: each has effects outside the run, and may write files."""

    generation: int = 0
    """How many times it has been run anew, as after an undo. Each generation has its own idempotency key."""
    changes: bytes = b""
    """What it wrote: packed `Changes`, or a reference to them."""
    version: int = 0
    """The version of the workspace that it was given and, once it has succeeded, the one that it left."""
    rebases: int = 0
    """How many times it has run again because another lane wrote the same path."""


MEMO = "memo:"
"""In front of a cache key, it makes the id of its memo lock."""


class Semaphore(Packed):
    """Names one memo lock, or one key's share of a limit's concurrency or rate."""

    kind: Literal["memo", "limit", "rate"]
    name: str
    key: str = ""

    @property
    def id(self) -> str:
        """What the store and messages know it by."""
        return MEMO + self.name if self.kind == "memo" else f"{self.kind}:{self.name}\n{self.key}"


class Permit(Packed):
    """A place in a semaphore, held or asked for."""

    semaphore: Semaphore
    ticket: bytes


class Need(Packed):
    """A semaphore that a call must pass, with its terms."""

    semaphore: Semaphore
    capacity: int
    cooldown: float = 0.0


class Ahead(Packed):
    """What a call remembers while its task is out, and has yet to be let in."""

    needs: tuple[Need, ...]
    """Those that come after the one that it has asked for."""
    worker: str = ""
    """Who has the task, once its intent is confirmed."""


class Basis(Packed):
    """What a cache key was made from, in short digests, so that a miss can be explained."""

    fingerprint: str
    arguments: dict[str, bytes]
    files: dict[str, str]
    vacant: bool = False
    """The key had no entry. Only the holder of its memo lock adds one, so this call's result replaces nothing."""
    had_format_1_entry: bool = False
    """The key had an entry that 0.1.0 wrote, which is never served."""


@often_changed
class CallRecord(EffectRecord, tag=2):
    task: bytes = b""
    """The id of its task or of its latest ticket. The next one takes the same place in line."""
    worker: str = ""
    progress: tuple[float, float | None] | None = None
    losses: int = 0
    """How many times its worker died."""
    idempotency_key: str = ""
    """The key that its arguments gave, if the action has a key function."""
    in_doubt: bool = False
    """Some attempt may have had its effect without reporting it."""
    evidence: bytes = b""
    """The result that arrived after the outcome had been declared unknown."""
    permits: tuple[Permit, ...] = ()
    """Those that it holds."""
    wanted: Permit | None = None
    """The one that it has asked for."""
    in_line: bool = False
    """The semaphore of `wanted` has said that it is full."""
    cached: bool = False
    cache_key: str = ""
    basis: Basis | None = None
    verdict: Verdict | None = None
    """A worker's word on the files behind its cache entry. One that found changes stays, to explain the miss."""
    settlements: tuple[str, ...] = ()
    """The latest requests that recorded its unknown outcome. Until a retry clears them, another may correct that."""
    emitted: tuple[bytes, int] | None = None
    """The task that last added to the stream, and how many values it has added."""
    batcher: str = ""
    """For an item of a batch: where it was last sent."""
    message: bytes = b""
    """For a Dramatiq actor: its message, as it was last enqueued again."""
    undos: int = 0
    """How many times it has been undone. Only after an undo does an equal start make a new run."""
    declines: int = 0
    """How many times in a row it has reached code that it doesn't fit."""
    taker: str = ""
    """The signature of the workers that its task is for, after another has declined it."""
    ahead: Ahead | None = None
    usable_from: float | None = None
    """For an attempt with an intent: since when it counts as using its places in limits."""
    given_up: bool = False
    """As `Task.given_up`."""

    def is_at_work(self) -> bool:
        if self.state == "waiting":
            return self.wanted is not None and not self.in_line
        return self.state == "queued" or (self.state == "running" and self.reason is None)


class ChildRecord(EffectRecord, tag=3):
    child: str = ""
    """The id of its run."""
    ticket: bytes = b""
    """What the messages about that run name this node by."""
    joined: bool = False
    """That run has confirmed that it exists, and will report its end."""
    replan: bool = False
    """When the node next starts, its run is to be replanned too."""
    settled: bool = False
    """That run ended with an unknown outcome, which a person has since recorded."""
    half_undone: bool = False
    """An undo failed in that run, so it is to be retried even if its result is no longer wanted."""

    def is_at_work(self) -> bool:
        return self.reason is Reason.CHILD and not self.joined


class LegsRecord(NodeRecord, tag=4):
    """What `each` and `poll` share."""

    legs: int = 0
    """How many it has opened."""


class EachRecord(LegsRecord, tag=5):
    width: int = 0
    """How many nodes it stands for, with all its legs."""
    items: int = 0
    """How many legs it has to open."""


class PollRecord(LegsRecord, tag=6):
    earlier_legs: int = 0
    """How many of `legs` were spent before a retry of the run gave it new attempts."""


class WaitRecord(NodeRecord, tag=7):
    signal_key: str = ""
    """Where its signal is kept."""
    prompt: str = ""
    refused: str = ""
    """The request of the last answer that it refused, so that a repeat of it costs no second attempt."""
    former_key: str = ""
    """The signal key that it had before a retry made it anew."""
    asked: bytes = b""
    """For a question: a digest of its text and type."""
    open_since: int = 0
    """If it has stayed open through a replan: the earliest attempt whose token still answers it."""
    grounds: bytes = b""
    """With `open_since`: a digest of the outcomes that came before it then."""


class ReceiveRecord(NodeRecord, tag=15):
    message: Message | None = None
    """The one that it took. Its value is left out, since that is the node's result."""
    given_back: bool = False
    late: bool = False
    """Its timeout has passed, so it fails unless a message is there already."""


class BodyRecord(NodeRecord, tag=10):
    arguments: bytes = b""
    """Its input, if that came from other nodes."""
    drifted: int | None = None
    """The turn in which its replay differs, while it does."""


StoredNode = NodeRecord | BodyRecord | CallRecord | ChildRecord | EachRecord | PollRecord | WaitRecord | ReceiveRecord
