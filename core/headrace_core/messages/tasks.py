"""What a worker is given."""

from typing import Literal

from headrace_core.messages.submissions import TickTime
from headrace_core.packing import Packed
from headrace_core.plan import Effects


class TaskFiles(Packed):
    effects: Effects
    reads: bytes
    """A packed `Manifest` of the files to lay out, or a reference to one."""


class Link(Packed):
    """One call of a stretch."""

    node: str
    action: str
    parts: tuple[bytes, ...]
    """Its encoded arguments, cut where the result of the call before it goes."""
    timeout: float | None


class Stretch(Packed):
    """The calls that follow a task, one after another. Its worker may go on to each without a scheduler's turn."""

    links: list[Link]
    priority: int
    until: float | None
    """None of them may be granted after this time, since a deadline or a timeout may have passed."""


class Direct(Packed):
    """What a worker needs to end a direct run."""

    licence: str
    flow: str
    channel: str
    created: float
    streak: int
    """As in its submission."""
    counted: bool


class Task(Packed, tag=32):
    id: bytes
    run: str
    node: str
    action: str
    arguments: bytes
    owner: str
    """The owner that holds the blobs of its result. With `node`, it identifies the node for all time."""
    attempt: int = 1
    fingerprint: str = ""
    """Set if the result is to be cached."""
    key: str = ""
    """The idempotency key, where it isn't the node's own."""
    timeout: float | None = None
    marked: bool = False
    """Irreversible: the store must confirm its `Started` before it starts."""
    alone: bool = False
    """Unused. It holds a place in the array, so that tasks stored in format 1 can be read."""
    role: Literal["call", "undo", "merge", "check"] = "call"
    """A `check` runs no action. Its `arguments` are a cache entry's `observed`, to compare with the disk."""
    result: bytes = b""
    """For an undo: the encoded result to undo."""
    files: TaskFiles | None = None
    trace: dict[str, str] | None = None
    losses: int = 0
    """How many workers have died with it. See `suspects`."""
    batch: tuple[str, ...] = ()
    """For a batch: the run that each item came from. Its one argument is the list of items."""
    queue: str = "default"
    message: bytes = b""
    """For a Dramatiq actor: its message. A flow's call has none at first, and the worker makes one of `arguments`."""
    stretch: Stretch | None = None
    starts_under: str = ""
    """What names the runs that it starts, if `owner` doesn't."""
    direct: Direct | None = None
    """Set if the run's start has queued this task, and its success may end the run."""
    items: tuple[str, ...] = ()
    """For a batch: a name for each item, which it keeps when it is tried again among others."""
    given_secrets: bool = False
    """Its arguments may hold a secret of its run, or of a batch's callers, under a name that doesn't show that."""
    tick: TickTime | None = None
    retried: bool = False
    """Its `message` is a dead letter that someone has retried, so that message's age counts from this task."""
    last_chance: bool = False
    """Workers have declined it for so long that it fails if it doesn't fit this one either."""
    key_holders: tuple[str, ...] = ()
    """Those of its run and that run's nearest ancestors that have a `unique` or `debounce` key."""
    ahead: bool = False
    """It is `marked`, and was queued before it had its places in limits. It may start only on an `Admission`."""
    given_up: bool = False
    """Its actor kills workers, and mustn't be called. The task only shows Dramatiq's middleware that failure."""
    item_key_holders: dict[str, tuple[str, ...]] | None = None
    """For a batch: by the name in `items`, the `key_holders` of each caller that has any."""
