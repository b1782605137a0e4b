"""One run's state, and the moves that every kind of node shares: opening, waiting, settling and failing."""

import heapq
from collections import deque
from dataclasses import replace
from itertools import count
from typing import Any

from headrace_core import addresses, names
from headrace_core.errors import Failure
from headrace_core.failures import UNCATCHABLE, failure, is_unknown, matches
from headrace_core.flow.graph import Each, Graph, Guard, Join, Poll, Rescue, Wait
from headrace_core.identity import owner
from headrace_core.messages import Submission
from headrace_core.plan.files.filesets import Declared
from headrace_core.records import SETTLED, Header, Kept, NodeRecord, NodeState
from headrace_core.values import MAX_VALUE_BYTES, fill
from headrace_scheduler.machine.cells import Cell, Frame, Scope
from headrace_scheduler.machine.step import NodeError, Step
from headrace_scheduler.machine.versions import Versions

NO_GRAPH = Graph([], 0)
_TOLERANT = (Join, Rescue)
"""These go on even though a predecessor did not succeed."""
_tiebreak = count()


class Run:
    # Past 30 attributes CPython gives each instance a dict of its own, which costs a tenth of a one-step run.
    __slots__ = (
        "agenda",
        "allowance",
        "changed",
        "children",
        "code",
        "continuing",
        "deferred",
        "dues",
        "expanded",
        "files",
        "graph",
        "header",
        "id",
        "named",
        "origin",
        "owner",
        "parked",
        "questions",
        "record",
        "root",
        "saved_header",
        "saved_state",
        "saved_timer",
        "signals",
        "size",
        "stored",
        "tasks",
        "timer_fired",
        "touched",
        "unwritten",
        "waits",
        "weight",
    )

    def __init__(self, origin: Submission, header: Header) -> None:
        self.id = origin.run
        self.record = names.run_record(origin.run)
        self.origin = origin
        self.header = header
        self.signals: dict[str, Kept] = {}
        self.changed: dict[Cell, None] = {}
        # What the store has, so that a commit writes only what differs.
        self.saved_header = b""
        self.saved_state = header.state
        self.saved_timer: float | None = None
        self.timer_fired = False
        self.continuing = False
        """A `Continue` is on its way."""
        self.allowance = 0
        """How many more cells it may move in this step."""
        # For the scheduler's memory: the room that it is counted as taking, and when it was last used.
        self.weight = 0
        self.touched = 0.0
        self.reset()

    def reset(self) -> None:
        """Forget the round's graph and all that was made from it."""
        self.owner = owner(self.origin.secret, self.header.round)
        self.graph = NO_GRAPH
        self.root = Scope()
        self.stored: dict[str, NodeRecord] = {}
        """By address, the records that no cell has taken up yet."""
        self.agenda: deque[Cell] = deque()
        """Cells that may be able to move. One may be listed twice, or for nothing."""
        self.parked: list[Cell] = []
        """Ready, but the run is paused or hasn't been let go."""
        self.deferred: dict[Cell, deque[Scope]] = {}
        """After a retry, the unfinished legs that each head has yet to let go on."""
        self.unwritten: dict[str, list[tuple[Declared, Cell]]] = {}
        """With `keep_going`: the spoiled writers, by the path that they would have written, or "" if not literal."""
        self.tasks: dict[bytes, Cell] = {}
        """By the task or the gate's ticket that each has out."""
        self.children: dict[bytes, Cell] = {}
        self.waits: dict[str, list[Cell]] = {}
        """By slot."""
        self.questions: list[Cell] = []
        """Those that have been put to a person, among them all that are still open."""
        self.dues: list[tuple[float, int, Cell]] = []
        self.size = 0
        self.expanded: int | None = None
        """The nodes that count toward the limit, once an `each` has needed to know."""
        self.files: Versions | None = None
        self.code: dict[str, dict[str, Any]] | None = None
        self.named: dict[str, list[int]] | None = None
        self.changed.clear()

    def take_cells(self, other: "Run") -> None:
        """Have the round that another object for this run has opened, and not yet moved."""
        self.graph, self.root, self.agenda, self.waits, self.size = (
            other.graph,
            other.root,
            other.agenda,
            other.waits,
            other.size,
        )

    def dissolve(self) -> None:
        """Break the cycles between cells, frames and scopes, so that a small run is freed without the collector."""
        cells = self.root.cells
        if cells:
            cells[0].frame.cells.clear()
            cells.clear()

    @property
    def flow(self) -> str:
        return self.header.flow or self.origin.flow

    @property
    def arguments(self) -> bytes:
        return self.header.arguments or self.origin.arguments

    def node_id(self, cell: Cell) -> str:
        id = addresses.node_id(self.graph.nodes, cell.index, cell.frame.legs) if cell.frame.legs else cell.node.id
        return id if cell.role == "call" else f"{id}:{cell.role}"

    def priority(self, cell: Cell) -> int:
        return self.origin.priority if cell.node.priority is None else cell.node.priority

    def open(self, frame: Frame, scope: Scope) -> None:
        """Make and link a frame's cells. Those with a stored record go on from it."""
        nodes, stored, made = self.graph.nodes, self.stored, []
        index, end = frame.first, frame.first + len(frame.cells)
        while index < end:
            node = nodes[index]
            op = node.op
            address = f"{frame.prefix}{index}"
            guarded = scope
            if type(op) is Rescue and scope.parent:
                scope = scope.parent
            record = stored.pop(address) if address in stored else NodeRecord()
            cell = Cell(node, index, frame, scope, address, record)
            frame.cells[index - frame.first] = cell
            made.append(cell)
            for role in ("undo", "merge") if stored else ():
                if kept := stored.pop(f"{address}:{role}", None):
                    self.assist(cell, role, cell if role == "merge" else None, kept)
            if type(op) is Guard:
                scope = Scope(scope, guard=op)
            elif type(op) is Rescue:
                guarded.owner, cell.inner, cell.open = cell, [guarded], min(guarded.left, 1)
            elif type(op) is Wait and op.slot:
                self.waits.setdefault(addresses.slot(op.slot, frame.legs), []).append(cell)
            elif type(op) is Each or type(op) is Poll:
                index = op.last
            index += 1
        self.size += len(made)
        for cell in made:
            self._link(cell)

    def _link(self, cell: Cell) -> None:
        node, pending = cell.node, cell.record.state == "pending"
        if node.uses or node.after:
            for need in cell.needs():
                need.waiters.append(cell)
                if need.record.state not in SETTLED:
                    cell.missing += pending
                elif need.record.state != "succeeded" and type(node.op) not in _TOLERANT:
                    cell.blocked = True
        for index in node.behind:
            if pending and (earlier := cell.frame[index]).record.state not in SETTLED:
                earlier.followers = earlier.followers or []
                earlier.followers.append(cell)
                cell.missing += 1
        if pending and (cell.blocked or not cell.missing or cell.scope.closed):
            self.agenda.append(cell)

    def assist(self, cell: Cell, role: str, owner: Cell | None, record: NodeRecord | None = None) -> Cell:
        """Give a cell an undo or a merge: a call in a scope of its own, which no failure closes."""
        scope = Scope(owner=owner)
        aide = Cell(cell.node, cell.index, cell.frame, scope, f"{cell.address}:{role}", record or NodeRecord())
        aide.role = role
        cell.aides = {**(cell.aides or {}), role: aide}
        if aide.record.state == "pending":
            self.agenda.append(aide)
        return aide

    def input(self, cell: Cell, step: Step) -> bytes:
        """A node's input, with the results that it uses filled in."""
        node, frame = cell.node, cell.frame
        if not node.uses:
            return node.parts[0]
        values = []
        for use in node.uses:
            source = frame[use.node]
            value = source.record.value
            if use.path:
                value = step.keep(self.owner, step.host.project(self, value, use, self.node_id(source)))
            values.append(value)
        return joined(node.parts, values)

    def update(self, cell: Cell, state: NodeState, reason: str = "", due: float | None = None) -> None:
        record = cell.record
        record.state, record.reason, record.due = state, reason, due
        self.changed[cell] = None
        if reason == "person":
            self.questions.append(cell)
        if due is not None:
            self.watch_clock(cell, due)

    def watch_clock(self, cell: Cell, due: float) -> None:
        if len(self.dues) > 2 * self.size + 64:
            self.dues = sorted(entry for entry in self.dues if entry[2].record.due == entry[0])
        heapq.heappush(self.dues, (due, next(_tiebreak), cell))

    def next_due(self) -> tuple[float, Cell] | None:
        dues = self.dues
        while dues and dues[0][2].record.due != dues[0][0]:
            heapq.heappop(dues)
        return (dues[0][0], dues[0][2]) if dues else None

    def start_over(self, cell: Cell) -> None:
        self.update(cell, "pending")
        self.agenda.append(cell)

    def succeed(self, cell: Cell, value: bytes, step: Step) -> None:
        cell.record.value, cell.record.failure = value, None
        self.settle(cell, "succeeded", step)

    def fail(self, cell: Cell, failure: Failure, step: Step) -> None:
        cell.record.failure = failure = replace(failure, node=self.node_id(cell))
        cell.record.later = not self.route(cell, failure)
        self.settle(cell, "failed", step)

    def settle(self, cell: Cell, state: NodeState, step: Step) -> None:
        self.update(cell, state)
        cell.record.ended = step.now
        for observer in step.observers:
            observer.settled(self, cell)
        agenda, spoiled = self.agenda, state != "succeeded"
        if spoiled:
            self.note_unwritten(cell)
        for waiter in cell.waiters:
            if waiter.record.state == "pending":
                waiter.missing -= 1
                if spoiled and type(waiter.node.op) not in _TOLERANT:
                    waiter.blocked = True
                if waiter.blocked or not waiter.missing:
                    agenda.append(waiter)
        for follower in cell.followers:
            follower.missing -= 1
            agenda.append(follower)
        scope = cell.scope
        scope.left -= 1
        if not scope.left and scope.owner:
            scope.owner.open -= scope.parent is not None
            agenda.append(scope.owner)

    def note_unwritten(self, cell: Cell) -> None:
        if self.graph.keep_going and (files := cell.node.files) and cell.role == "call" and cell.spoiled:
            for entry in (*files.effects.writes, *files.effects.removes):
                self.unwritten.setdefault(entry if isinstance(entry, str) else "", []).append((entry, cell))

    def route(self, cell: Cell, failure: Failure) -> bool:
        """Hand a failure to the nearest `catch` that takes it, or else to the round. Tells if it is the first there."""
        for scope in cell.scope.outwards():
            guard = scope.guard
            if guard and failure.code not in UNCATCHABLE and (not guard.errors or matches(failure, guard.errors)):
                break
            scope.breached = True
        # An unknown outcome needs a person, so no other failure may hide it, least of all from a parent's `catch`.
        if not scope.failure or (is_unknown(failure) and not is_unknown(scope.failure)):
            scope.failure = failure
        if not scope.closed and not self.graph.keep_going:
            self.close(scope)
        return scope.failure is failure

    def close(self, scope: Scope) -> None:
        scope.closed = True
        for cell in scope.cells:
            if cell.record.state not in SETTLED:
                self.agenda.append(cell)
                for inner in cell.inner:
                    self.close(inner)


def joined(parts: tuple[bytes, ...], values: list[bytes]) -> bytes:
    if len(values) > 1000 and (size := sum(map(len, values))) > MAX_VALUE_BYTES:
        message = (
            f"Its inputs come to {size >> 20} MiB, and the limit is {MAX_VALUE_BYTES >> 20}. Gather them in stages."
        )
        raise NodeError(failure("value_too_large", message))
    return fill(parts, values)
