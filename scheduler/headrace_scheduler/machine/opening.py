"""Making a graph's cells, and linking each to those that it waits for."""

from collections.abc import Mapping
from typing import Any

from headrace_core.flow.graph import Graph
from headrace_core.records import SETTLED, CallRecord, NodeRecord
from headrace_scheduler.machine.cells import AnyCell, Cell, Frame, Role, Scope
from headrace_scheduler.machine.kind import KINDS, Kind
from headrace_scheduler.machine.run import Run

_SIDE_ROLES: tuple[Role, ...] = ("undo", "merge")


def open_round(run: Run, graph: Graph) -> None:
    run.graph = graph
    open_frame(run, Frame(0, (graph.planned or len(graph.nodes)) - 1), run.root)


def open_frame(run: Run, frame: Frame, scope: Scope) -> None:
    link(run, make_cells(run, frame, scope, frame.first, frame.first + len(frame.cells)))


def make_cells(run: Run, frame: Frame, scope: Scope, index: int, end: int) -> list[AnyCell]:
    """For a range of a frame's nodes. Cells that have a stored record go on from it."""
    nodes, stored, cells, first, prefix = run.graph.nodes, run.stored, frame.cells, frame.first, frame.prefix
    made: list[AnyCell] = []
    while index < end:
        node = nodes[index]
        kind, address = KINDS[type(node.op)], prefix + str(index)
        is_stored = address in stored if stored else False
        record = _as_kind(stored.pop(address), kind) if is_stored else kind.record()
        home = (scope.parent or scope) if kind.ends_scope else scope
        cell: Cell[Any, Any] = Cell(node, node.op, index, frame, home, address, record, kind.tolerant, is_stored)
        cells[index - first] = cell
        home.cells.append(cell)
        home.left += record.state not in SETTLED
        made.append(cell)
        if stored:
            for role in _SIDE_ROLES:
                if kept := stored.pop(f"{address}:{role}", None):
                    open_side_call(run, cell, role, cell if role == "merge" else None, kept)
        if kind.opens:
            scope = kind.open(run, cell, scope)
        index = (cell.op.last if kind.has_template else index) + 1
    run.size += len(made)
    return made


def link(run: Run, cells: list[AnyCell]) -> None:
    for cell in cells:
        node, pending = cell.node, cell.record.state == "pending"
        if node.uses or node.after:
            _link_needs(cell, pending)
        if node.behind and pending and run.graph.has_files:  # Any other such edge is to an await that has ended.
            _link_behind(cell)
        if pending and (cell.blocked or not cell.missing or cell.scope.closed):
            run.agenda.append(cell)


def moved(address: str, old: Graph, places: Mapping[str, int]) -> str:
    """An address in another graph, which has its nodes at `places`. Empty if that lacks the node."""
    place, colon, role = address.partition(":")
    parts = place.split(".")
    parts[::2] = [str(places.get(old.nodes[int(index)].id, "")) for index in parts[::2]]
    return ".".join(parts) + colon + role if all(parts) else ""


def open_side_call(
    run: Run, cell: AnyCell, role: Role, owner: AnyCell | None, record: NodeRecord | None = None
) -> AnyCell:
    """Give a cell an undo or a merge: a call in a scope of its own, which no failure closes."""
    address, scope = f"{cell.address}:{role}", Scope(owner=owner)
    side: AnyCell = Cell(cell.node, cell.op, cell.index, cell.frame, scope, address, record or CallRecord(), role=role)
    scope.cells, scope.left = [side], int(side.record.state not in SETTLED)
    cell.side_calls = {**(cell.side_calls or {}), role: side}
    if side.record.state == "pending":
        run.agenda.append(side)
    return side


def _as_kind(record: NodeRecord, kind: Kind[Any, Any]) -> NodeRecord:
    """A new plan may give a node's id to a node of another kind, which then inherits only the head of the record."""
    if type(record) is kind.record:
        return record
    head: NodeRecord = kind.record(*(getattr(record, name) for name in NodeRecord.__struct_fields__))
    return head


def _link_needs(cell: AnyCell, pending: bool) -> None:
    missing = 0
    for need in cell.needs():
        need.waiters.append(cell)
        if need.record.state not in SETTLED:
            missing += pending
        elif need.record.state != "succeeded" and not cell.tolerant:
            cell.blocked = True
    cell.missing += missing


def _link_behind(cell: AnyCell) -> None:
    cells = cell.frame.by_index
    for index in cell.node.behind:
        if (earlier := cells[index]).record.state not in SETTLED:
            earlier.followers = earlier.followers or []
            earlier.followers.append(cell)
            cell.missing += 1
