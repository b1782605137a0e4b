"""Turns what was awaited in one turn into an addition: the nodes that it needs, numbered as in the graph."""

from collections.abc import Sequence
from itertools import count

from msgspec import Struct

from headrace_core.errors import HeadraceError
from headrace_core.flow.awaiting.loop import Gathering, Timer
from headrace_core.flow.awaiting.outcomes import Outcome
from headrace_core.flow.awaiting.recorder import Made, Recorder
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.graph import Graph, GraphNode, Result, Use
from headrace_core.flow.locations import Line, point_at
from headrace_core.flow.planning.file_order import order_by_files
from headrace_core.flow.turns import Await, Role, Turn, references, renumbered
from headrace_core.values import blob_ref, blobs_in

_MOST_EDGES = 2000
"""The most edges from one addition to the awaits that ended before it. Such edges only serve drawings, and a fan that
follows a fan would otherwise have one for each pair of calls."""


class Request(Struct):
    """An await. Once it has been appended, it knows its nodes."""

    body: int
    node: int
    """The index of the awaited node among the recorder's."""
    role: Role
    waiter: Outcome | Timer | None = None
    alerted: int = -1
    value: Planned | None = None
    """The planned value, if it was given to `asyncio.gather`."""
    gathering: Gathering | None = None
    target: int = 0
    """The index of `node` in the graph."""
    calls: Sequence[int] = ()
    """Its nodes, among the recorder's. This and the next two stay empty for a lone node without files."""
    nodes: Sequence[GraphNode] = ()
    first: int = 0


class Appender:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.places: dict[int, int] = {}
        """For each of the recorder's nodes that has been appended, its index in the graph."""
        self._made: list[Made | None] = []
        """Where and when each node of the latest addition was made."""
        self._ids: set[str] = set()

    @property
    def lines(self) -> list[Line | None]:
        return [made.line if made else None for made in self._made]

    def append(self, turn: Turn, requests: list[Request], first: int, contents: list[bytes]) -> None:
        """Give a turn its addition. `first` is the size of the graph."""
        recorder, places = self._recorder, self.places
        nodes: list[GraphNode] = []
        awaits, before = [], None
        made = self._made = []
        for request in requests:
            if request.node in places:
                request.node = self._again(request.node)
            call, gathering = request.node, request.gathering
            node = recorder.nodes[call]
            if node.uses or node.after or node.files or node.op.points_to:
                nodes += self._needed_by(request, first + len(nodes))
                size, place = len(request.calls), request.target - request.first
            else:
                size, place = 1, 0
                request.target = places[call] = first + len(nodes)
                nodes.append(node)
                made.append(recorder.made.pop(call, None))
            joins = gathering is before and gathering is not None
            awaits.append(Await(request.body, size, place, request.role, request.alerted, joins))
            before = gathering
        for node in nodes:
            if node.id in self._ids:
                raise _repeated(node.id, self.lines[[each is node for each in nodes].index(True)])
            self._ids.add(node.id)
        turn.nodes, turn.awaits = tuple(nodes), tuple(awaits)
        if recorder.contents:
            blobs = (blob for node in nodes for part in node.parts for blob in blobs_in(part))
            contents += filter(None, [recorder.contents.pop(blob_ref(*blob), b"") for blob in blobs])

    def _again(self, node: int) -> int:
        """An await needs a node of its own, even if its value's node has started for another."""
        recorder = self._recorder
        id = f"{recorder.nodes[node].id}:await#{len(recorder.nodes)}"
        recorder.nodes.append(GraphNode(id, Result(), (b"", b""), (Use(node),)))
        return len(recorder.nodes) - 1

    def _needed_by(self, request: Request, first: int) -> Sequence[GraphNode]:
        """The awaited node and those that it needs, in build order, less any that are in the graph already.

        A block was recorded in one go and is needed whole, so it stays a contiguous range.
        """
        recorder, places, found, pending = self._recorder, self.places, {request.node}, [request.node]
        while pending:
            node = recorder.nodes[pending.pop()]
            if node.after:  # the body has seen how these ended, and has chosen to go on
                node.after = tuple(earlier for earlier in node.after if earlier not in recorder.finished)
            new = {other for other in references(node) if other not in found and other not in places}
            found |= new
            pending += new
        request.calls, request.first = sorted(found), first
        places.update(zip(request.calls, count(first)))
        request.target = places[request.node]
        request.nodes = [renumbered(recorder.nodes[call], places.__getitem__) for call in request.calls]
        self._made += [recorder.made.pop(call, None) for call in request.calls]
        return request.nodes


def _repeated(id: str, line: Line | None) -> HeadraceError:
    message = f"Two nodes have the id {id!r}. Give each `options(id=...)` in one body a different one."
    error = HeadraceError("duplicate_node", message, {"node": id})
    return point_at(error, *line) if line else error


def order_files(flow: str, under_way: dict[int, GraphNode], nodes: Sequence[GraphNode], first: int) -> None:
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


def follow_what_was_seen(turn: Turn, seen: dict[int, list[int]]) -> None:
    """Real values leave no edges, so give each await edges to those that have ended since its body last appended."""
    if len(turn.awaits) == 1:
        turn.nodes[0].behind += tuple(seen.pop(turn.awaits[0].body, ())[-_MOST_EDGES:])
        return
    start, room = 0, _MOST_EDGES // len(turn.awaits) or 1
    edges: dict[int, tuple[int, ...]] = {}
    for each in turn.awaits:
        if (body := each.body) not in edges:
            edges[body] = tuple(seen.pop(body, ())[-room:])
        if edges[body]:
            turn.nodes[start].behind += edges[body]
        start += each.size
