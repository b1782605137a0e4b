"""A graph's nodes as one run has them: a cell for each, in frames and scopes."""

from collections.abc import Iterator

from headrace_core import addresses
from headrace_core.errors import Failure
from headrace_core.flow.graph import GraphNode, Guard
from headrace_core.records import SETTLED, NodeRecord


class Frame:
    """One instance of a range of nodes: the whole round, or a leg."""

    __slots__ = ("cells", "first", "legs", "parent", "prefix")

    def __init__(self, first: int, last: int, parent: "Frame | None" = None, legs: addresses.Legs = ()) -> None:
        self.first = first
        self.parent = parent
        self.legs = legs
        self.prefix = addresses.prefix(legs) if legs else ""
        self.cells: list[Cell | None] = [None] * (last - first + 1)
        """`None` for the nodes of a leg's template."""

    def __getitem__(self, index: int) -> "Cell":
        frame = self
        while frame.parent and not 0 <= index - frame.first < len(frame.cells):
            frame = frame.parent
        return frame.cells[index - frame.first]  # type: ignore[return-value]


class Scope:
    """Cells that end together: a round, the body of a `catch`, a leg, or a lone undo or merge."""

    __slots__ = ("breached", "cells", "closed", "deferred", "failure", "guard", "left", "owner", "parent", "undoing")

    def __init__(self, parent: "Scope | None" = None, owner: "Cell | None" = None, guard: Guard | None = None) -> None:
        self.parent = parent
        self.owner = owner
        """Goes on once all the cells have settled."""
        self.guard = guard
        self.cells: list[Cell] = []
        self.left = 0
        self.failure: Failure | None = None
        """The first that stopped here."""
        self.breached = False
        """A failure has passed through it, so its `catch` takes no other either."""
        self.deferred: list[Cell] | None = None
        """Its ready cells, while it is a leg that waits for its turn."""
        self.closed: bool = parent.closed if parent else False
        """Nothing new may start."""
        self.undoing: list[Cell] | None = None
        """What is still to undo, last first."""

    def walk(self) -> Iterator["Cell"]:
        """Its cells and those of the scopes inside it, in build order but for a `catch`, which comes at its rescue."""
        for cell in self.cells:
            for inner in cell.inner:
                yield from inner.walk()
            yield cell

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent


class Cell:
    __slots__ = (
        "address",
        "aides",
        "blocked",
        "followers",
        "frame",
        "index",
        "inner",
        "items",
        "missing",
        "node",
        "open",
        "record",
        "role",
        "scope",
        "waiters",
    )

    def __init__(
        self, node: GraphNode, index: int, frame: Frame, scope: Scope, address: str, record: NodeRecord
    ) -> None:
        self.node = node
        self.index = index
        self.frame = frame
        self.scope = scope
        self.address = address
        self.record = record
        self.missing = 0
        """Its unsettled predecessors."""
        self.open = 0
        """How many of its `inner` scopes have unsettled cells."""
        self.blocked = False
        """Something that it needs did not succeed."""
        self.waiters: list[Cell] = []
        self.followers: list[Cell] | tuple[()] = ()
        """Those that wait for it only because of files."""
        self.inner: list[Scope] | tuple[()] = ()
        """The body that a rescue guards, or the legs opened so far."""
        self.items: list[bytes] | None = None
        self.role = "call"
        self.aides: dict[str, Cell] | None = None
        """Its undo and its merge, by role."""
        scope.cells.append(self)
        if record.state not in SETTLED:
            scope.left += 1

    def needs(self) -> list["Cell"]:
        node, frame = self.node, self.frame
        needs = [frame[use.node] for use in node.uses]
        return needs + [frame[index] for index in node.after] if node.after else needs

    def aide(self, role: str) -> "Cell | None":
        return self.aides.get(role) if self.aides else None

    def with_aides(self) -> list["Cell"]:
        return [self, *self.aides.values()] if self.aides else [self]

    @property
    def spoiled(self) -> bool:
        """Whether it failed or, with `keep_going`, was skipped because of a failure."""
        record = self.record
        return record.state == "failed" or (record.state == "skipped" and record.name == "failure")

    @property
    def undone(self) -> bool:
        undo = self.aide("undo")
        return undo is not None and undo.record.state == "succeeded"
