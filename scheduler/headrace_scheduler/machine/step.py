"""What the machine is given for one commit, and the writes and instructions that it leaves there."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from msgspec import Struct

from headrace_broker.batch import Batch
from headrace_broker.cache import CacheEntry
from headrace_core import deploys, names
from headrace_core.errors import Failure
from headrace_core.flow.graph import Call, Graph
from headrace_core.incidents import Incident
from headrace_core.messages import (
    AddItems,
    Admission,
    Done,
    EndedDirectly,
    KeyRule,
    Notice,
    StartRun,
    Submission,
    ToCoordinator,
    ToRun,
    Withdraw,
)
from headrace_core.packing import pack
from headrace_core.records import CallRecord
from headrace_core.values import INLINE_BYTES, blobs_in, split_arguments
from headrace_core.values.wire import map_header
from headrace_core.workspace import Manifest
from headrace_scheduler.machine.bounds import Bound
from headrace_scheduler.machine.cells import AnyCell, Cell
from headrace_scheduler.machine.instructions import Instruction, Job, Pending, Store
from headrace_scheduler.machine.room import Room
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.schedule_context import ScheduleContext

STEP_BYTES = 2 << 20
"""Once a step has this much to write, runs make no more moves in it, and are continued in the next."""
_INLINE_NODES = 256 << 10
"""A graph or a turn of up to this many bytes stays in the run's record.

A blob would delay its first task, and its nodes' records will take more room anyway.
"""


class Observer(Protocol):
    """Told of things as they are decided, so a commit that is lost and made again tells of them twice."""

    def settled(self, run: Run, cell: AnyCell) -> None: ...

    def retrying(self, run: Run, cell: AnyCell) -> None: ...

    def finished(self, run: Run) -> None: ...

    def ended_directly(self, event: EndedDirectly) -> None: ...


class Pattern(Protocol):
    """Writes the records of runs that are all alike. See `kinds/call/batches/copies.py`."""

    created: float

    def start(self, origin: Submission, step: "Step") -> "Copy | None":
        """`None` if the start must become an ordinary run."""

    def end(self, event: Done, channel: str, step: "Step") -> None: ...


class Copy(Struct, gc=False):
    """All that a scheduler keeps in memory of a run that a pattern has started."""

    pattern: Pattern
    ticket: bytes
    channel: str


class Grant(Struct, gc=False):
    """A worker has gone on to the next call of a stretch."""

    pace: float
    """The seconds that the last call took, with its report."""
    ends: float
    """When the stretch would end at that pace."""


class Lookup(Struct, gc=False):
    """Asks whether the cache has a node's result. All of a step's are answered together, before its commit."""

    run: Run
    cell: Cell[Call, CallRecord]
    arguments: bytes
    reads: Manifest


class Answer(Struct, gc=False):
    lookup: Lookup
    fingerprint: str
    key: str
    """Empty if the cache must be bypassed."""
    hit: CacheEntry | None
    to_check: bytes = b""
    """The `observed` of an entry that is a hit only if a worker finds its files unchanged."""
    unreachable: bool = False
    """The entry's shard is down, so there may be one all the same."""
    vacant: bool = False
    """The key surely has no entry, not even one that can't be served."""
    has_format_1_entry: bool = False


class TaskIds:
    """Makes ids for tasks and tickets, which sort in the order of their making."""

    def __init__(self, salt: int) -> None:
        self._salt = salt
        self._usual_salt = salt.to_bytes(6)
        self._last = 0
        self._now = 0.0

    def issue(self, run: str, now: float, earlier: bytes = b"", tenant: str = "", weight: int = 1) -> bytes:
        """With an `earlier` id, the new one keeps its place in line, and so needs a salt of its own."""
        if earlier:
            self._salt = (self._salt + 1) % 2**48
            return names.task_id(names.task_order(earlier), self._salt.to_bytes(6), run, tenant, weight)
        if now != self._now:
            self._now, self._last = now, max(self._last, int(now * 1e6) - 1)
        self._last += 1
        return names.task_id(self._last.to_bytes(8), self._usual_salt, run, tenant, weight)

    def issue_many(self, count: int, run: str, now: float, tenant: str, weight: int) -> list[bytes]:
        first = self.issue(run, now, b"", tenant, weight)
        self._last += count - 1
        return names.task_series(first, count)


@dataclass
class Surroundings:
    """What the machine knows beyond its runs, from one step to the next. Losing it costs no run anything."""

    ids: TaskIds
    lone_graph: Callable[[Run], Graph | None]
    """The graph of a run that is a single action. That takes none of the user's code to make."""
    key_rule: Callable[[str], KeyRule | None] = lambda flow: None
    """Gives a flow's `unique` or `debounce`."""
    key_hold: Callable[[str], float] = lambda flow: 0
    """Gives a flow's `keep_key_after_failure`, or 0."""
    bounds: Callable[[str], Collection[Bound]] = lambda semaphore: ()
    """Gives what the app declares for a semaphore."""
    schedules: ScheduleContext = field(init=False)
    failure_hooks: Sequence[str] = ()
    observers: list[Observer] = field(default_factory=list)
    archives: bool = False
    """Whether finished runs are copied to a history database."""
    sharded: bool = False
    """Whether the app has several shards."""
    store_back_at: float = 0
    """When this scheduler first reached the store, or did so again after an outage."""
    room: Room = field(default_factory=Room)
    unserved: frozenset[str] = frozenset()
    """The subqueues that have tasks, and no live worker."""
    probed: OrderedDict[tuple[str, bytes], None] = field(default_factory=OrderedDict)
    """The latest probes that runs have passed on, each with its run."""
    differs: Callable[[str], bool] = lambda flow: False
    """Whether the live schedulers disagree on the arguments that a flow or an action takes."""

    def may_fit_other_code(self, flow: str, why: Failure) -> bool:
        return deploys.is_from_other_code(why) or (deploys.is_misfit(why) and self.differs(flow))


class Step:
    def __init__(self, now: float, surroundings: Surroundings) -> None:
        self.now = now
        self.surroundings = surroundings
        self.observers = surroundings.observers
        self.ids = surroundings.ids
        self.batch = Batch()
        self.jobs: deque[Job] = deque()
        """New instructions, for the stepper to carry out or send off."""
        self.lookups: list[Lookup] = []
        self.items: dict[str, AddItems] = {}
        """By batcher. The stepper hands these on last, when no more can join them."""
        self.handed: list[AddItems | Withdraw | StartRun] = []
        """Messages that needn't wait behind any others. The stepper handles those that are for its own partitions."""
        self.patterns: dict[str, Pattern] = {}
        """By batch action: what its further plain starts in this step are copied from."""
        self.results: dict[str, CacheEntry] = {}
        """For the cache, by key."""
        self.replacing: list[str] = []
        """Those of these keys that may have an entry already."""
        self.notices: defaultdict[str, list[Notice | Admission]] = defaultdict(list)
        self.log: list[tuple[str, dict[str, object]]] = []
        self.incidents: list[Incident] = []
        """Last failures, to be logged once the commit has been made."""
        self.moves = 0
        self.cut_short: list[Run] = []
        """Wide runs whose first step this is. The next step may go on with them before their `Continue` has come."""
        self.spent: list[AnyCell] = []
        """The cells of wide runs that have ended. Freeing them takes long enough that the commit should go first."""
        self.stretches = 0
        """How many of its tasks have been looked at for a stretch."""
        self.grants: list[Grant] = []
        self.size = 0
        """Roughly how many bytes the commit will have."""
        self.limit: float = STEP_BYTES

    @property
    def is_full(self) -> bool:
        return self.size > self.limit

    def send(self, message: ToRun | ToCoordinator) -> None:
        """The only way to affect another run, or a coordinator. Either may belong to another scheduler."""
        target = message.run if isinstance(message, ToRun) else message.id
        self.batch.sends[names.partition(target)].append(data := pack(message))
        self.size += len(data)

    def notify(self, channel: str, notice: Notice | Admission) -> None:
        if channel:
            self.notices[channel].append(notice)

    def suspend(self, run: Run, asker: object, pending: Pending) -> None:
        """Note that a move was dropped, and have its instruction carried out."""
        if pending.instruction is None:
            run.asked.setdefault(asker, [])
        else:
            self.instruct(run, asker, pending.instruction)

    def instruct(self, run: Run, asker: object, instruction: Instruction[Any]) -> None:
        asked = run.asked.setdefault(asker, [])
        if (job := run.jobs.get(instruction)) is None:
            job = run.jobs[instruction] = Job(instruction, run.round)
            run.unanswered += 1
            self.jobs.append(job)
        if asker not in job.askers:
            job.askers[asker] = None
            asked.append(job)

    def keep(self, run: Run, value: bytes, owner: str = "") -> bytes:
        """A value in the form that a record may have: itself or, if it is large, a reference to a blob.

        `owner`, by default the run's round, then needs its blobs. A value that refers to blobs stays inline whatever
        its size, so that a blob never depends on another.
        """
        if _needs_blob(value):
            (value,) = run.ask(Store((value,)))
        self.reference(owner or run.owner, value)
        return value

    def keep_arguments(self, run: Run, data: bytes, owner: str = "") -> bytes:
        """As `keep`, for each argument by itself, which is how a client sends them and the cache hashes them."""
        if len(data) > INLINE_BYTES:
            arguments = split_arguments(data)
            if large := {name: value for name, value in arguments.items() if _needs_blob(value)}:
                arguments.update(zip(large, run.ask(Store(tuple(large.values()))), strict=True))
                data = b"".join([map_header(len(arguments)), *(pack(name) + kept for name, kept in arguments.items())])
        self.reference(owner or run.owner, data)
        return data

    def stow(self, run: Run, record: bytes, owner: str = "") -> bytes:
        """As `keep`, for one of Headrace's own packed records."""
        if len(record) > INLINE_BYTES:
            (record,) = run.ask(Store((record,)))
            self.reference(owner or run.owner, record)
        return record

    def stow_nodes(self, run: Run, records: list[bytes]) -> list[bytes]:
        """As `stow`, for graphs and turns. They may be larger before they become blobs, and share one instruction."""
        for record in records:
            if len(record) > _INLINE_NODES:
                break
        else:
            return records
        large = [record for record in records if len(record) > _INLINE_NODES]
        references = dict(zip(large, run.ask(Store(tuple(large))), strict=True))
        for reference in references.values():
            self.reference(run.owner, reference)
        return [references.get(record, record) for record in records]

    def reference(self, owner: str, data: bytes, files: Iterable[str] = ()) -> None:
        """Note that `owner` needs the blobs that `data` refers to, and those with the digests in `files`."""
        if ((blobs := blobs_in(data)) or files) and (digests := [*(digest for digest, _ in blobs), *files]):
            self.batch.blob_refs[owner].update(digests)
            self.size += 70 * len(digests)


def _needs_blob(value: bytes) -> bool:
    return len(value) > INLINE_BYTES and not blobs_in(value)
