"""What the machine is given for one commit, and the instructions that it leaves there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from headrace_broker.batch import Batch
from headrace_broker.cache import CacheEntry
from headrace_core import names
from headrace_core.errors import Failure
from headrace_core.flow.graph import Apply, Call, Child, Graph, GraphNode, Use, Wait
from headrace_core.messages import Outcome, Reply, ToGate, ToRun
from headrace_core.packing import pack
from headrace_core.values import INLINE_BYTES, blobs_in, split_arguments
from headrace_core.values.wire import map_header
from headrace_core.workspace import Manifest

if TYPE_CHECKING:
    from headrace_scheduler.machine.cells import Cell
    from headrace_scheduler.machine.run import Run


class NodeError(Exception):
    """The node that is being started, or the run that is being planned, fails."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Drift(Exception):
    """This scheduler doesn't have the code that a run was planned with."""


class Planning(NamedTuple):
    graph: Graph
    deadline: float | None = None
    code: dict[str, dict[str, Any]] | None = None
    kept: Sequence[bytes] = ()
    """References to the blobs that it needs."""
    # For a large plan, the work that has been done ahead:
    stowed: bytes = b""
    digest: str = ""
    opened: "Run | None" = None


class Observer(Protocol):
    """Told of things as they are decided, so a commit that is lost and made again tells of them twice."""

    def settled(self, run: "Run", cell: "Cell") -> None: ...

    def retrying(self, run: "Run", cell: "Cell") -> None: ...

    def finished(self, run: "Run") -> None: ...


class Host(Protocol):
    """Runs the user's pure functions on encoded values. Any of these may raise `NodeError` or `Drift`."""

    short_of_room: bool
    """Whether the store is too full to take new work."""

    def plan(self, run: "Run", *, wait: bool) -> Planning | None:
        """Unless told to `wait`, `None` means that it takes a while: ask again."""

    def checked_result(self, run: "Run", action: str, value: bytes) -> bytes: ...

    def apply(self, run: "Run", node: GraphNode, op: Apply, arguments: bytes) -> bytes: ...

    def project(self, run: "Run", value: bytes, use: Use, source: str) -> bytes: ...

    def split(self, run: "Run", value: bytes) -> list[bytes]: ...

    def decode(self, run: "Run", value: bytes) -> Any: ...

    def truth(self, run: "Run", value: bytes) -> bool: ...

    def coerce(self, run: "Run", node: GraphNode, op: Wait, value: bytes) -> bytes:
        """Read a signal as the wait's type."""

    def idempotency_key(self, run: "Run", op: Call, arguments: bytes) -> str: ...

    def pool_key(self, run: "Run", op: Call, pool: str, arguments: bytes) -> str: ...

    def child_identity(self, run: "Run", op: Child, arguments: bytes) -> tuple[str, str]:
        """The id that a child's idempotency key gives it, and the digest of its payload."""

    def keep(self, data: bytes) -> bytes: ...

    def load(self, digest: str) -> bytes: ...

    def present(self, digests: Sequence[str]) -> bool: ...


class Lookup(NamedTuple):
    """Asks whether the cache has a node's result. `calls.looked_up` takes the answer, before the commit."""

    run: "Run"
    cell: "Cell"
    arguments: bytes
    reads: Manifest


class Answer(NamedTuple):
    lookup: Lookup
    fingerprint: str
    key: str
    """Empty if the cache must be bypassed."""
    hit: CacheEntry | None
    to_check: bytes = b""
    """The `observed` of an entry that will be a hit if a worker finds those files unchanged."""


class Tickets:
    """Makes task ids that sort in the order of their making."""

    def __init__(self, salt: int) -> None:
        self._salt = salt
        self._last = 0

    def issue(self, run: str, now: float, earlier: bytes = b"") -> bytes:
        """With an `earlier` id, the new one keeps its place in line."""
        self._salt = (self._salt + 1) % 2**48
        micros = int(now * 1e6)
        self._last = micros if micros > self._last else self._last + 1
        return names.task_id(earlier[:8] or self._last.to_bytes(8), self._salt.to_bytes(6), run)


class Step:
    def __init__(self, now: float, host: Host, tickets: Tickets, observers: Sequence[Observer] = ()) -> None:
        self.now = now
        self.observers = observers
        self.host = host
        self.tickets = tickets
        self.batch = Batch()
        self.lookups: list[Lookup] = []
        self.results: dict[str, CacheEntry] = {}
        """For the cache, by dispatch key."""
        self.notices: defaultdict[str, list[Outcome | Reply]] = defaultdict(list)
        self.log: list[tuple[str, dict[str, object]]] = []
        self.work = 0
        """Nodes touched and KiB written, which keep the commit small."""

    def send(self, message: ToRun | ToGate) -> None:
        target = message.run if isinstance(message, ToRun) else message.gate
        self.batch.sends[names.partition(target)].append(pack(message))

    def notify(self, channel: str, notice: Outcome | Reply) -> None:
        if channel:
            self.notices[channel].append(notice)

    def keep(self, owner: str, data: bytes) -> bytes:
        """A value as it may be stored for `owner`, who then holds its blobs.

        One that refers to blobs stays inline whatever its size, so a blob never depends on another.
        """
        if len(data) > INLINE_BYTES and not blobs_in(data):
            data = self.host.keep(data)
        self.reference(owner, data)
        return data

    def keep_arguments(self, owner: str, data: bytes) -> bytes:
        """As `keep`, for each argument by itself, which is how a client sends them and the cache hashes them."""
        if len(data) <= INLINE_BYTES:
            self.reference(owner, data)
            return data
        kept = [pack(name) + self.keep(owner, value) for name, value in split_arguments(data).items()]
        return b"".join([map_header(len(kept)), *kept])

    def stash(self, owner: str, record: bytes) -> bytes:
        """As `keep`, for one of Headrace's own records."""
        reference = self.host.keep(record)
        self.reference(owner, reference)
        return reference

    def reference(self, owner: str, data: bytes, files: Iterable[str] = ()) -> None:
        if digests := [*(digest for digest, _ in blobs_in(data)), *files]:
            self.batch.blob_refs[owner].update(digests)
