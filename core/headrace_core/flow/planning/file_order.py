"""Gives a graph the edges and lanes that the compiler infers from its files."""

from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Each, Graph, GraphNode
from headrace_core.flow.kinds import leg_ends
from headrace_core.flow.planning.review import review


def order_by_files(flow: str, graph: Graph) -> None:
    """Legs don't exist until the run, so an edge to a node in a leg goes to its `each` or `poll` instead."""
    nodes = graph.nodes
    plan = review(flow, graph)
    positions = {node.id: index for index, node in enumerate(nodes)}
    around = _heads_around(nodes)
    behind: list[dict[int, None]] = [{} for _ in nodes]
    for index, node in enumerate(nodes):
        compiled = plan.node(node.id)
        if node.files:
            node.files = replace(node.files, laned=compiled.verdict == "lane")
            _order_legs(node, [nodes[head] for head in around[index]])
        inferred = dict.fromkeys(positions[id] for id in compiled.inferred)
        # The compiler leaves out edges that a leg's own inputs imply, but an `each` may turn out to have no legs.
        stated = [*node.after, *(use.node for use in node.uses)] if around[index] else []
        for other in (*inferred, *stated):
            first, second = _as_siblings((*around[other], other), (*around[index], index))
            if first != second and second != index:
                behind[second][first] = None
            if first != second and other in inferred:  # in a leg too, so that a reader sees that its writer failed
                behind[index][first] = None
    for node, edges in zip(nodes, behind, strict=True):
        node.behind = tuple(edges)
    if any(around):
        _refuse_cycles(nodes)


def _heads_around(nodes: list[GraphNode]) -> list[tuple[int, ...]]:
    """For each node, the `each` and `poll` nodes whose legs it is in, outermost first."""
    around: list[tuple[int, ...]] = [()] * len(nodes)
    for head, end in leg_ends(nodes).items():
        around[head + 1 : end + 1] = [(*around[head], head)] * (end - head)
    return around


def _as_siblings(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, int]:
    """Given each node's path of enclosing `each` and `poll` nodes, the first place where the two paths part."""
    return next((pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]), (0, 0))


def _order_legs(node: GraphNode, heads: list[GraphNode]) -> None:
    """All the legs of an `each` declare the same files, so a writer among them conflicts with itself."""
    files = node.files
    if not files or not (files.effects.writes or files.effects.removes):
        return
    for op in (head.op for head in heads):
        if not isinstance(op, Each) or op.concurrency == 1:
            continue
        if files.conflict == "fail":
            message = f"`{node.id}` writes the same files in every leg, with conflict='fail'. Use concurrency=1."
            raise HeadraceError("overlap_forbidden", message, {"node": node.id})
        if files.conflict == "lane":
            files.laned = True
        else:
            op.concurrency = 1


def _refuse_cycles(nodes: list[GraphNode]) -> None:
    edges = {i: [*node.after, *node.behind, *(use.node for use in node.uses)] for i, node in enumerate(nodes)}
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        loop = [nodes[index].id for index in error.args[1]]
        raise HeadraceError(
            "cycle",
            f"Files put a node in the middle of an `each` or a `poll`, which runs as a whole: {' -> '.join(loop)}. "
            "Order the two with hr.after, or give them different files.",
            {"node": loop[0], "path": loop},
        ) from None
