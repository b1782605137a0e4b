"""What can be settled and checked only once a body has returned, and all its nodes are known."""

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import Builder
from headrace_core.flow.graph import Graph, GraphNode
from headrace_core.flow.kinds import kind_of, leg_ends
from headrace_core.flow.kinds.waits import assign_signal_keys
from headrace_core.flow.planning.file_order import order_by_files


def finish(flow: str, builder: Builder, graph: Graph) -> None:
    """Refusals name their node in `data["node"]`, from which the caller finds the line."""
    nodes = graph.nodes
    if len({node.id for node in nodes}) < len(nodes):
        _refuse_repeated_id(nodes)
    if builder.named:
        assign_signal_keys(builder)
    if graph.has_files:
        order_by_files(flow, graph)
        for node in nodes:
            for earlier in node.behind:
                builder.loose.pop(earlier, None)
    if builder.loose:
        unused = nodes[next(iter(builder.loose))].id
        raise HeadraceError(
            "unused_node",
            f"Nothing uses or waits for `{unused}`, so it has no place in the order. Return its result, "
            "pass it on, wait for it with `with hr.after(...)`, or put the calls in a `with hr.in_order()` block.",
            {"node": unused},
        )
    if builder.code or builder.hands_over:
        _check_values_are_used(graph)


def _refuse_repeated_id(nodes: list[GraphNode]) -> None:
    seen: set[str] = set()
    for node in nodes:
        if node.id in seen:
            message = f"Two nodes have the id {node.id!r}. Give each `options(id=...)` in one scope a different one."
            raise HeadraceError("duplicate_node", message, {"node": node.id})
        seen.add(node.id)


def _check_values_are_used(graph: Graph) -> None:
    """For some nodes, such as an answer or a `to`, being waited for is not enough: something must use the value."""
    nodes, ends = graph.nodes, leg_ends(graph.nodes)
    used = {end for head, end in ends.items() if kind_of(nodes[head].op).reads_leg}
    used.add(ends.get(graph.result, graph.result))
    for index in reversed(range(len(nodes))):
        node, kind = nodes[index], kind_of(nodes[index].op)
        if index not in used and (refusal := kind.if_unused(node.op, node.id)):
            raise HeadraceError("unused_node", refusal, {"node": node.id})
        if index in used or not kind.passes_on:
            used.update(ends.get(use.node, use.node) for use in node.uses)
