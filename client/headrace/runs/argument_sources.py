"""Which nodes a call's argument, or another node's input, came from, according to the run's graph."""

from headrace.runs.nodes import Row
from headrace.runs.snapshot import Snapshot
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Apply, Each, Item, Join, Result
from headrace_core.values import fill, split_arguments
from headrace_core.values.wire import blob_ref, blobs_in

_MOST_NAMED = 3
_MOST_VISITED = 50
"""Each visit may scan all of the run's rows."""


def argument_sources(snapshot: Snapshot, row: Row, argument: str) -> str:
    """The nearest steps behind an argument, in words. Empty if the flow gave it as a plain value."""
    return _nearest_steps(snapshot, _given_as(snapshot, row, argument))


def input_sources(snapshot: Snapshot, row: Row) -> str:
    """The same for all that a node is given, such as the items of an `each`."""
    return _nearest_steps(snapshot, snapshot.sources_of(row) if row.node.uses else [])


def _nearest_steps(snapshot: Snapshot, sources: list[Row]) -> str:
    pending, visited = _stacked(sources), set[str]()
    found: list[str] = []
    while pending and len(found) < _MOST_NAMED and len(visited) < _MOST_VISITED:
        source = pending.pop()
        if source.id in visited or source.state != "succeeded":
            continue
        visited.add(source.id)
        if behind := _behind(snapshot, source):
            pending += _stacked(behind)
        elif not source.node.op.glue:
            found.append(source.id)
    more = " and others" if found and any(each.id not in visited for each in pending) else ""
    return ", ".join(found) + more


def _stacked(rows: list[Row]) -> list[Row]:
    """In the order to pop them: cache hits last, since a node that ran is more likely to have made the difference."""
    return sorted(rows, key=lambda row: row.cached)[::-1]


def _given_as(snapshot: Snapshot, row: Row, argument: str) -> list[Row]:
    """Fills each hole in the node's input with a mark of its own, to see which of them land in the argument."""
    if not row.node.uses:
        return []
    marks = {f"{number:064x}": source for number, source in enumerate(snapshot.sources_of(row))}
    try:
        arguments = split_arguments(fill(row.node.parts, [blob_ref(mark, 0) for mark in marks]))
    except HeadraceError:  # Together they are one value.
        return []
    return [marks[mark] for mark, _ in blobs_in(arguments.get(argument, b"")) if mark in marks]


def _behind(snapshot: Snapshot, row: Row) -> list[Row]:
    """For a node that only passes values on or reshapes them, the rows that gave it those."""
    op = row.node.op
    if isinstance(op, Item):
        head = snapshot.visible_from(row)[row.legs[-1][0]]
        return snapshot.sources_of(head) if isinstance(head.node.op, Each) else []
    if isinstance(op, Each):
        depth = len(row.legs) + 1
        ran = {each.legs[:depth] for each in snapshot.rows if each.attempts and not each.cached}
        ends = (each for each in snapshot.rows if each.index == op.last and each.legs[:-1] == row.legs)
        return [end for end in ends if end.legs in ran]
    return snapshot.sources_of(row) if isinstance(op, Apply | Join | Result) else []
