"""Turns what was awaited in one turn into an addition: the nodes that it needs, numbered as in the graph."""

from typing import NamedTuple

from headrace_core.errors import HeadraceError
from headrace_core.flow.awaiting.recorder import Recorder
from headrace_core.flow.graph import Graph, GraphNode, Result, Use
from headrace_core.flow.locations import Line, point_at
from headrace_core.flow.planning.file_order import order_by_files
from headrace_core.flow.turns import Await, Role, references, renumbered
from headrace_core.values import blob_ref, blobs_in

_MOST_EDGES = 2000
"""For an addition, to what its bodies saw last. They are only drawn, so a fan after a fan needn't have them all."""


class Request(NamedTuple):
    body: int
    node: int
    """Among the recorder's."""
    role: Role
    waiter: object = None
    alerted: int = -1


class Addition(NamedTuple):
    nodes: list[GraphNode]
    awaits: list[Await]
    calls: list[list[int]]
    """For each await, its nodes among the recorder's."""
    lines: list[Line | None]
    """For each node."""
    contents: list[bytes]


class Appender:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.places: dict[int, int] = {}
        """For each of the recorder's nodes that has been appended, its index in the graph."""
        self._ids: set[str] = set()

    def append(self, requests: list[Request], first: int) -> Addition:
        """`first` is the size of the graph."""
        recorder, places, addition = self._recorder, self.places, Addition([], [], [], [], [])
        for request in requests:
            target = self._again(request.node) if request.node in places else request.node
            node = recorder.nodes[target]
            plain = not (node.uses or node.after or node.op.points_to)
            calls = [target] if plain else self._needed_by(target)
            start = first + len(addition.nodes)
            for offset, call in enumerate(calls):
                places[call] = start + offset
            for call in calls:
                node = recorder.nodes[call]
                line = recorder.made.pop(call, (None,))[0]
                self._check_id(node.id, line)
                addition.nodes.append(node if plain else renumbered(node, places.__getitem__))
                addition.lines.append(line)
            addition.awaits.append(
                Await(request.body, len(calls), places[target] - start, request.role, request.alerted)
            )
            addition.calls.append(calls)
        if recorder.contents:
            blobs = (blob for node in addition.nodes for part in node.parts for blob in blobs_in(part))
            addition.contents.extend(filter(None, [recorder.contents.pop(blob_ref(*b), b"") for b in blobs]))
        return addition

    def _again(self, node: int) -> int:
        """An await needs a node of its own, even if its value's node has started for another."""
        recorder = self._recorder
        id = f"{recorder.nodes[node].id}:await#{len(recorder.nodes)}"
        recorder.nodes.append(GraphNode(id, Result(), (b"", b""), (Use(node),)))
        return len(recorder.nodes) - 1

    def _needed_by(self, target: int) -> list[int]:
        """In build order. A block was recorded in one go and is needed whole, so it stays a contiguous range."""
        recorder, found, pending = self._recorder, {target}, [target]
        while pending:
            node = recorder.nodes[pending.pop()]
            if node.after:  # the body has seen how these ended, and has chosen to go on
                node.after = tuple(earlier for earlier in node.after if earlier not in recorder.finished)
            new = {other for other in references(node) if other not in found and other not in self.places}
            found |= new
            pending += new
        return sorted(found)

    def _check_id(self, id: str, line: Line | None) -> None:
        if id in self._ids:
            message = f"Two nodes have the id {id!r}. Give each `options(id=...)` in one body a different one."
            error = HeadraceError("duplicate_node", message, {"node": id})
            raise point_at(error, *line) if line else error
        self._ids.add(id)


def order_files(flow: str, under_way: dict[int, GraphNode], nodes: list[GraphNode], first: int) -> None:
    """Order the nodes that are to begin at `first` by their files: among themselves, and behind those `under_way`.

    The compiler is shown only these two groups, after one node that stands for every other.
    """
    indexes = [*under_way, *range(first, first + len(nodes))]
    places = {index: place for place, index in enumerate(indexes, 1)}
    shown = [renumbered(node, lambda index: places.get(index, 0)) for node in (*under_way.values(), *nodes)]
    for node in shown:
        node.behind = ()
    order_by_files(flow, Graph([GraphNode(":earlier", Result()), *shown], 0))
    for node, ordered in zip(nodes, shown[len(under_way) :], strict=True):
        node.files, node.behind = ordered.files, tuple(indexes[place - 1] for place in ordered.behind if place)
        for name in ordered.op.__struct_fields__ if ordered.op.points_to else ():
            if name not in node.op.points_to:  # an `each` of writers has had its concurrency lowered
                setattr(node.op, name, getattr(ordered.op, name))


def follow_what_was_seen(addition: Addition, seen: dict[int, list[int]]) -> None:
    """Real values leave no edges, so give each await edges to those that have ended since its body last appended."""
    start, room = 0, max(1, _MOST_EDGES // len(addition.awaits))
    for each in addition.awaits:
        addition.nodes[start].behind += tuple(seen.get(each.body, ())[-room:])
        start += each.size
