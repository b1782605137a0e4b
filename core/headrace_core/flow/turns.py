"""The history of an `async def` body: what it was told, in order, and the nodes that it appended each time.

A body that the plan starts has a history of its own, which the async flows and arms that it starts share. Within a
history, bodies are numbered in the order in which they began, and awaits in the order in which they were appended.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from headrace_core.errors import Failure
from headrace_core.flow.graph import Call, Graph, GraphNode, Use
from headrace_core.packing import Packed
from headrace_core.plan import Pin

Event = Literal["begin", "cancel", "value", "handover", "failure", "cancelled", "halt", "leftovers"]
"""`begin` and `cancel` concern a body, and the next four say how an await ended. No body is told of the last two.
A `halt` ends the history. `leftovers` belongs to none: it appends calls from before a retry, to be undone."""

Role = Literal["call", "timer", "result", "unawaited"]
"""An ordinary await, one of asyncio's timers, what the body returns, or a call that needs no await."""


class Await(Packed):
    """Some consecutive nodes of an addition, which end together."""

    body: int
    size: int
    target: int
    """Which of them gives the value."""
    role: Role = "call"
    alerted: int = -1
    """The latest turn in which its task had met an exception, or -1. It tells an await that cleans up after a failure
    from one whose task hadn't heard of that failure."""
    joins: bool = False
    """It is in the same `asyncio.gather` as the await before it, so their results can be told together."""


class Ending(Packed):
    """A body that raised."""

    body: int
    failure: Failure | None
    """`None` for a cancellation."""
    since: int
    """The turn in which the trouble began."""


class Turn(Packed):
    """One event, and all that the bodies did about it until each was waiting again."""

    event: Event
    subject: int
    """The number of the body or of the await."""
    time: float
    nodes: tuple[GraphNode, ...] = ()
    """The addition. Its edges are indexes into the round's graph, as that stands once it has been appended."""
    awaits: tuple[Await, ...] = ()
    cancels: tuple[int, ...] = ()
    endings: tuple[Ending, ...] = ()
    patches: tuple[str, ...] = ()
    pins: dict[str, Pin] | None = None
    needs_approval: bool = False
    root: str = ""
    """The address of the history's first body."""
    begun: str = ""
    """For a `begin`, the address of the body."""
    also: tuple[int, ...] = ()
    """More awaits of the same `gather` that gave their values."""


class Cue(Struct, gc=False):
    """An event with its contents. A turn doesn't store those, since the nodes' records have them."""

    event: Event
    subject: int
    time: float
    values: Sequence[bytes] = (b"",)
    """Each await's result, or a body's input. Empty bytes stand for none."""
    failure: Failure | None = None
    node: GraphNode | None = None
    """For a `begin`, the body's node, under the id that it has in its leg."""
    template: str = ""
    """That node's id in the graph."""
    also: tuple[int, ...] = ()


def append(graph: Graph, turn: Turn) -> None:
    graph.planned = graph.planned or len(graph.nodes)
    graph.nodes += turn.nodes
    for node in turn.nodes:
        if node.files:
            graph.has_files = True
    if turn.pins:
        graph.pins = graph.pins or {}
        graph.pins.update(turn.pins)


def prefix(graph: Graph, size: int) -> Graph:
    """The graph as it was when it had `size` nodes."""
    return replace(graph, nodes=graph.nodes[:size])


def is_sealed(nodes: Iterable[GraphNode]) -> bool:
    """A child counts as sealed, since it asks for approval itself."""
    return not any(isinstance(node.op, Call) and node.op.tier != "sealed" for node in nodes)


def references(node: GraphNode) -> list[int]:
    """The nodes that it can't do without."""
    return [*(use.node for use in node.uses), *node.after, *(getattr(node.op, name) for name in node.op.points_to)]


def renumbered(node: GraphNode, place: Callable[[int], int]) -> GraphNode:
    op = node.op
    return replace(
        node,
        op=replace(op, **{name: place(getattr(op, name)) for name in op.points_to}) if op.points_to else op,
        uses=tuple([Use(place(use.node), use.path, use.optional) for use in node.uses]),
        after=tuple(map(place, node.after)),
        behind=tuple(map(place, node.behind)),
    )
