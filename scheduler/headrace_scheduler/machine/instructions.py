"""The work that the machine can't do itself: the user's functions, and the contents of blobs.

The machine gets an instruction's answer from `Run.ask`. The first time, that raises `Pending`, and the move that asked
is dropped. It is made again from its beginning once the answer is there. So a move must ask for all that it needs
before it changes anything that it can't change twice.
"""

import threading
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct, field

from headrace_core.errors import Failure
from headrace_core.flow.graph import Graph
from headrace_core.flow.planning.pinning import CODE_GONE
from headrace_core.flow.turns import Cue, Turn
from headrace_core.messages import Submission

T = TypeVar("T")
Blob = tuple[str, int]
"""A digest and a size."""
Code = dict[str, dict[str, Any]]
"""What a body captured and a graph can't store, such as `apply` functions: by identity, and then by node."""


class Instruction(Struct, Generic[T], frozen=True, gc=False):
    """`T` is the type of its answer. Equal instructions of one run share an answer."""


class Pending(BaseException):
    """The move can't go on yet. It isn't an `Exception`, so that nothing takes it for the node's failure."""

    __slots__ = ("instruction",)

    def __init__(self, instruction: Instruction[Any] | None = None) -> None:
        self.instruction = instruction
        """`None` if the move waits for something that has been asked for already."""


class NodeError(Exception):
    """The node that is being started, or the run that is being planned, fails."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Drift(Exception):
    """This scheduler doesn't have the code that a run was planned with."""

    def __init__(self, note: str = CODE_GONE, turn: int = 0, summary: str = "") -> None:
        self.note = note
        self.summary = summary or note
        """The note without the run's own values."""
        self.turn = turn
        """For an async body, the first that it doesn't take as it did."""
        self.unplannable = False
        """Whether this scheduler couldn't plan the round afresh either."""


class Script:
    """One history of async bodies, as jobs need it. The machine only adds to it, so other threads may read it."""

    def __init__(self) -> None:
        self.lines: list[tuple[Cue, Turn]] = []
        self.firsts: dict[int, int] = {}
        """By turn, where its addition begins in the graph."""
        self.lock = threading.Lock()
        self.loaded: dict[int, object] = {}
        """The bodies, while they are in memory. Only jobs look inside."""

    def unload(self) -> None:
        self.loaded = {}


class Round(Struct):
    """What the user's functions need to know of a round. Unlike a run, other threads may use it."""

    origin: Submission
    number: int
    flow: str
    arguments: bytes
    changes: bytes
    graph: Graph
    code: Code | None = None
    """`None` until the body has been run in this process."""
    build_error: str = ""
    """What the body raised when it was run again for `code`."""
    scripts: dict[str, Script] = field(default_factory=dict)
    """By node id, the history that has each function of an async body."""
    overseen: bool = False
    """Whether its plan needs approval unless it is sealed."""
    edition: str = ""

    @property
    def needs_approval(self) -> bool:
        return self.origin.approval and not self.number


# Blobs


class Transfer(Instruction[T], frozen=True):
    """An instruction that waits for the blob store."""


class Load(Transfer[dict[str, bytes]], frozen=True):
    """Gives the contents, by digest."""

    blobs: tuple[Blob, ...]


class Store(Transfer[list[bytes]], frozen=True):
    """Gives a reference to each."""

    contents: tuple[bytes, ...]


class FindMissing(Transfer[set[str]], frozen=True):
    """Gives those of the blobs that are gone."""

    digests: tuple[str, ...]


class Verify(Transfer[bool], frozen=True):
    """Tells whether all are there, and read back as they were stored."""

    digests: tuple[str, ...]


# The user's code. Any of these may raise `NodeError` or `Drift`. A `node` is an index into the round's graph.


class Planning(NamedTuple):
    graph: Graph
    packed: bytes
    deadline: float | None = None
    code: Code | None = None
    contents: Sequence[bytes] = ()
    """The large values that the graph refers to. They have yet to be stored."""
    digest: str = ""
    """Of the whole plan, if that needs approval."""
    opened: Any = None
    """For a large graph, a `Run` in which its cells have been made ahead."""


class Plan(Instruction[Planning], frozen=True):
    """Run the flow's body."""

    again: bool = False
    """The round has a graph already, and a retry is to replace it."""


class Resumed(Struct):
    turns: list[Turn]
    """For as many of the cues as were taken, which may be none."""
    contents: list[bytes]
    """The large values that they refer to."""
    size: int = 0
    """How many nodes they append."""


class Resume(Instruction[Resumed], frozen=True, eq=False):
    """Tell async bodies some events, after replaying them if they aren't in memory."""

    script: Script
    cues: list[Cue]


class Replay(Instruction[object], frozen=True, eq=False):
    """Only replay them, to see whether they drift."""

    script: Script


class FindDifferences(Instruction[list[int | None]], frozen=True):
    """For each script, gives the first turn that today's code doesn't take as it was taken, if there is one.

    Each comes with the nodes whose functions or types are still needed, and for each the turn that appended it.
    """

    scripts: tuple[tuple[Script, tuple[tuple[int, int], ...]], ...]


class Digest(Instruction[str], frozen=True):
    """Gives the digest of the round's plan, as far as its first `size` nodes."""

    size: int
    edition: str


class Apply(Instruction[bytes], frozen=True):
    node: int
    address: str
    arguments: bytes


class FindCode(Instruction[Any], frozen=True):
    """Gives what the body captured for an `apply` or a wait."""

    node: int


class Read(NamedTuple):
    value: bytes
    path: bytes
    optional: bool
    source: str
    """The id of the node whose result `value` is."""


class Project(Instruction[list[bytes]], frozen=True):
    """Read a field or an item of each of some results."""

    reads: tuple[Read, ...]


class Split(Instruction[list[bytes]], frozen=True):
    """Gives the items of a list."""

    value: bytes


class Decode(Instruction[Any], frozen=True):
    value: bytes


class Truth(Instruction[bool], frozen=True):
    value: bytes


class ReadSignal(Instruction[bytes], frozen=True):
    """Read a value as the type of a wait or a receive."""

    node: int
    value: bytes


class CheckFirstMessage(Instruction[str], frozen=True):
    """Tells why the message that started the run suits none of the receives that its flow begins with, if so."""


class CheckEarly(Instruction[str | None], frozen=True):
    """Tells why a value suits none of the receives or waits in the flow's source. `None` if that doesn't tell."""

    name: str
    value: bytes
    is_signal: bool


class SameSignal(Instruction[bool], frozen=True):
    """Whether two values mean the same to a wait. `node` is `None` if the round has no such wait."""

    node: int | None
    values: tuple[bytes, bytes]


class ReadResult(Instruction[bytes], frozen=True):
    """Read a value as the result of an action."""

    action: str
    value: bytes


class IdempotencyKey(Instruction[str], frozen=True):
    action: str
    arguments: bytes


class LimitKey(Instruction[str], frozen=True):
    action: str
    limit: str
    arguments: bytes


class BatchKey(Instruction[str], frozen=True):
    action: str
    arguments: bytes


class ChildIdentity(Instruction[tuple[str, str]], frozen=True):
    """Gives the id that a child's idempotency key gives it, and the digest of its payload."""

    flow: str
    arguments: bytes


class RunKey(Instruction[str], frozen=True):
    """Gives the key that the run's flow has for its arguments, under `unique` or `debounce`."""


class TickArguments(Instruction[dict[int, bytes]], frozen=True):
    schedule: str
    ticks: tuple[int, ...]


class Job(Struct, eq=False):
    """An instruction on its way to an answer. Whoever carries it out sets `value` or `error`."""

    instruction: Instruction[Any]
    round: Round
    askers: dict[object, None] = field(default_factory=dict)
    """Whatever waits for it. With none left, it needn't be carried out."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    """The contents that have been loaded for it."""
    fetched: bool = False
    """Whether it has been sent off for its blobs before."""
    value: Any = None
    error: Exception | None = None
    done: bool = False
    """The machine has been given the answer."""
