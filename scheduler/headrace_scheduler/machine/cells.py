"""A graph's nodes as one run has them: a cell for each, in frames and scopes."""

from collections.abc import Iterator
from typing import ClassVar, Generic, Literal, TypeVar, cast

from msgspec import Struct, field

from headrace_core import addresses
from headrace_core.errors import Failure
from headrace_core.failures import UNCATCHABLE, matches
from headrace_core.flow.graph import GraphNode, Guard, Op
from headrace_core.packing import often_changed
from headrace_core.records import CallRecord, NodeRecord

Op_co = TypeVar("Op_co", bound=Op, covariant=True)
Record_co = TypeVar("Record_co", bound=NodeRecord, covariant=True)
Role = Literal["call", "undo", "merge"]
ANY_FAILURE = Guard(0)
_NEED_A_PERSON = ("outcome_unknown", "undo_failed", "irreversible_in_race")
"""The failures that another arm's success must not hide."""


class Frame:
    """One instance of a range of nodes: the whole round, or a leg."""

    __slots__ = ("cells", "first", "legs", "parent", "prefix")

    def __init__(self, first: int, last: int, parent: "Frame | None" = None, legs: addresses.Legs = ()) -> None:
        self.first = first
        self.parent = parent
        self.legs = legs
        self.prefix = addresses.prefix(legs) if legs else ""
        self.cells: list[AnyCell | None] = [None] * (last - first + 1)
        """`None` for the nodes of a leg's template."""

    @property
    def by_index(self) -> "Frame | list[AnyCell]":
        """Gives cells by their nodes' indexes, as the frame does. For a round it is a plain list, which is quicker."""
        return self if self.parent else self.cells  # type: ignore[return-value]

    def __getitem__(self, index: int) -> "AnyCell":
        if self.parent is None:
            return self.cells[index]  # type: ignore[return-value]
        frame = self
        while frame.parent and not 0 <= index - frame.first < len(frame.cells):
            frame = frame.parent
        return frame.cells[index - frame.first]  # type: ignore[return-value]


class Scope:
    """Cells that end together: a round, the body of a `catch`, a leg, or a lone undo or merge."""

    __slots__ = (
        "breached",
        "cells",
        "closed",
        "deferred",
        "dismissed",
        "failure",
        "guard",
        "left",
        "owner",
        "parent",
        "undoing",
    )

    of_body: ClassVar[bool] = False
    """It is an await of an async body. The body decides when that closes, and not the scopes around it."""

    def __init__(
        self, parent: "Scope | None" = None, owner: "AnyCell | None" = None, guard: Guard | None = None
    ) -> None:
        self.parent = parent
        self.owner = owner
        """The cell that goes on once all of these have settled."""
        self.guard = guard
        """Which failures it catches, if it is the body of a `catch`."""
        self.cells: list[AnyCell] = []
        self.left = 0
        """How many of its cells are unsettled."""
        self.failure: Failure | None = None
        """The first failure that stopped here."""
        self.breached = False
        """A failure that it doesn't catch has passed through it. Its `catch` then handles no other failure either."""
        self.deferred: list[AnyCell] | None = None
        """Its ready cells, while it is a leg that waits for its turn."""
        self.closed: bool = parent.closed if parent else False
        """Nothing new may start."""
        self.dismissed = False
        """Its result is no longer wanted, so what is under way in it is told to stop."""
        self.undoing: list[AnyCell] | None = None
        """The cells that are still to be undone. The last goes first."""

    def walk(self) -> Iterator["AnyCell"]:
        """Its cells and those of the scopes inside it, in build order but for a `catch`, which comes at its rescue."""
        for cell in self.cells:
            for inner in cell.inner:
                yield from inner.walk()
            yield cell

    def drained(self) -> bool:
        """Its last cell has settled. Tells whether its owner has anything to do about that."""
        return True

    def takes(self, failure: Failure) -> bool:
        """Whether a failure inside it stops here."""
        guard = self.guard
        return bool(guard and failure.code not in UNCATCHABLE and (not guard.errors or matches(failure, guard.errors)))

    def came_to_nothing(self) -> bool:
        """Once it, or a scope around it, has been undone: whether nothing outside it was given its result."""
        return self.dismissed

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent


class ArmScope(Scope):
    """One arm of a race. Its owner is the arm's `Finish`."""

    __slots__ = ("beaten_by", "obstacle", "unsearched")

    def __init__(self, parent: Scope) -> None:
        super().__init__(parent, guard=ANY_FAILURE)
        self.beaten_by: AnyCell | None = None
        """The `Finish` of another arm, if that has won."""
        self.obstacle: AnyCell | None = None
        """The cell that last showed `dead_ends.py` that the arm is no dead end."""
        self.unsearched: Iterator[AnyCell] = iter(())
        """The cells that come after that one."""

    def takes(self, failure: Failure) -> bool:
        return failure.code not in _NEED_A_PERSON

    def came_to_nothing(self) -> bool:
        return self.owner is None or self.owner.record.state != "succeeded"


@often_changed  # Safe, since the collector tracks it from the start for its list of waiters.
class Cell(Struct, Generic[Op_co, Record_co], eq=False):
    """One instance of a node: its record, and its links to the other cells. Only `opening.py` makes them."""

    node: GraphNode
    op: Op_co
    index: int
    frame: Frame
    scope: Scope
    address: str
    record: Record_co
    tolerant: bool = False
    """It starts once its predecessors have settled, whether or not they succeeded."""
    is_stored: bool = False
    """Whether the store may have a record of its own for it."""
    missing: int = 0
    """How many of its predecessors are unsettled."""
    open: int = 0
    """How many of its `inner` scopes have unsettled cells."""
    blocked: bool = False
    """Something that it needs did not succeed."""
    promised: int = 0
    """If it is in a stretch, how many calls that has from here on. A worker may start it before the machine hears."""
    waiters: "list[AnyCell]" = field(default_factory=list)
    followers: "list[AnyCell] | tuple[()]" = ()
    """The cells that wait for it only because of files."""
    inner: list[Scope] | tuple[()] = ()
    """The body that a rescue guards, or the legs opened so far."""
    role: Role = "call"
    side_calls: "dict[Role, AnyCell] | None" = None
    """Its undo and its merge, which are cells of the same node."""

    def __repr__(self) -> str:
        return f"<cell {self.address}>"

    def needs(self) -> list["AnyCell"]:
        node, cells = self.node, self.frame.by_index
        needs = [cells[use.node] for use in node.uses]
        return needs + [cells[index] for index in node.after] if node.after else needs

    def side_call(self, role: Role) -> "Cell[Op_co, CallRecord] | None":
        return cast("Cell[Op_co, CallRecord] | None", self.side_calls.get(role)) if self.side_calls else None

    def with_side_calls(self) -> list["AnyCell"]:
        return [self, *self.side_calls.values()] if self.side_calls else [self]

    @property
    def catches(self) -> bool:
        """Whether its inner scope is the body of a `catch`, or an arm of a race."""
        return any(scope.guard and not scope.of_body for scope in self.inner[:1])

    @property
    def spoiled(self) -> bool:
        """Whether it failed or, with `keep_going`, was skipped because of a failure."""
        return self.record.state == "failed" or self.record.after_failure

    @property
    def undone(self) -> bool:
        undo = self.side_call("undo")
        return undo is not None and undo.record.state == "succeeded"


AnyCell = Cell[Op, NodeRecord]


def ended_by(cell: AnyCell) -> Scope:
    return next(iter(cell.inner))


def arm_of(finish: AnyCell) -> ArmScope:
    return cast(ArmScope, ended_by(finish))
