"""Running a body to get its graph, with every refusal pointing at the user's line."""

import traceback
from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import Builder, current_builder, too_deep
from headrace_core.flow.body.planned import untrapped
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.graph import Each, Graph, GraphNode, Join, Next, Poll, Result, Wait
from headrace_core.flow.kinds.waits import assign_slots
from headrace_core.flow.locations import point_at, point_at_user
from headrace_core.flow.planning.file_order import order_by_files
from headrace_core.flow.planning.pinning import pin_functions
from headrace_core.plan import MAX_NODES, Glob, overlaps
from headrace_core.values import Keep, blob_ref

if TYPE_CHECKING:
    from headrace_core.flow.declarations.flow import Runnable


Find = Callable[[Glob], list[str]]

_DEEP = 20
"""Past this much nesting, a `RecursionError` is put down to the flow and not to the code that it calls."""


class Built(NamedTuple):
    graph: Graph
    code: dict[str, dict[str, Any]]
    """As `Builder.code`."""


def reference_only(data: bytes) -> bytes:
    """A `Keep` for plans that will be looked at, and not run."""
    return blob_ref(sha256(data).hexdigest(), len(data))


def graph_to_review(flow: "Runnable", arguments: dict[str, Any], glob: Find | None = None) -> Graph:
    """What a scheduler would make for approval. The arguments go through the codec, as on their way there."""
    flow.signature.check(arguments)
    codec = flow.app.values
    received = {name: codec.decode(codec.encode(value, f"argument {name!r}")) for name, value in arguments.items()}
    graph, code = build(flow, received, reference_only, glob)
    pin_functions(graph, code, codec)
    return graph


def build(
    flow: "Runnable", arguments: dict[str, Any], keep: Keep, glob: Find | None = None, budget: int = MAX_NODES
) -> Built:
    builder, result = _run(flow, arguments, keep, glob, budget=budget)
    graph = Graph(builder.nodes, result, not isinstance(flow, Action) and flow.keep_going, builder.has_files)
    try:
        _check(flow.name, builder, graph)
    except HeadraceError as error:
        # Noting the line of every call would slow every plan, so only a refused one is built again to find it.
        culprits = [index for index, node in enumerate(graph.nodes) if node.id == error.data.get("node")]
        if culprits:
            _run(flow, arguments, reference_only, glob, (culprits[-1], error))
        raise
    return Built(graph, builder.code)


def build_without_files(flow: "Runnable", arguments: dict[str, Any], keep: Keep, budget: int) -> Built:
    """For a run that was given no workspace. One that expects input files would quietly go on without them."""

    def refuse(wanted: object) -> NoReturn:
        raise HeadraceError(
            "workspace_required",
            f"Flow {flow.name!r} reads {str(wanted)!r}, but its run has no workspace. "
            "Start it with a folder as its `workspace` option (--workspace on a command line).",
        )

    built = build(flow, arguments, keep, refuse, budget)
    if built.graph.has_files:
        effects = [node.files.effects for node in built.graph.nodes if node.files]
        writes = dict.fromkeys(entry for each in effects for entry in each.writes)
        for entry in dict.fromkeys(entry for each in effects for entry in each.reads):
            if entry not in writes and not any(overlaps(entry, write) for write in writes):
                refuse(entry)
    return built


def _run(
    flow: "Runnable",
    arguments: dict[str, Any],
    keep: Keep,
    glob: Find | None,
    trap: tuple[int, HeadraceError] | None = None,
    budget: int = MAX_NODES,
) -> tuple[Builder, int]:
    builder = Builder(flow.app.values, keep, None if isinstance(flow, Action) else flow.placement)
    builder.trap, builder.budget = trap, budget
    if glob:
        builder.glob = glob
    outer = current_builder.set(builder)
    try:
        if isinstance(flow, Action):
            value = flow.record(builder, flow.usage, arguments)
        else:
            value = flow.run_body(builder, arguments)
        if builder.refusal:
            raise builder.refusal
        (parts, uses), _ = builder.returned(value)
        if parts == (b"", b"") and not uses[0].path:
            return builder, uses[0].node
        return builder, builder.add(GraphNode("root:result", Result(), parts, uses))
    except Exception as error:
        builder.building = False
        cause = builder.refusal or error
        if isinstance(cause, RecursionError) and builder.deepest > _DEEP:
            cause = too_deep().with_traceback(cause.__traceback__)
        refusal = cause if isinstance(cause, HeadraceError) else untrapped(cause)
        if refusal is None:
            if cause is error:
                raise
            raise cause from None
        point_at_user(refusal, reversed(list(traceback.walk_tb(refusal.__traceback__ or error.__traceback__))))
        if body := getattr(getattr(flow, "__wrapped__", None), "__code__", None):
            point_at(refusal, body.co_filename, body.co_firstlineno)
        raise refusal from None
    finally:
        builder.building = False
        current_builder.reset(outer)


def _check(flow: str, builder: Builder, graph: Graph) -> None:
    nodes = graph.nodes
    if len({node.id for node in nodes}) < len(nodes):
        _refuse_repeated_id(nodes)
    if builder.named:
        assign_slots(builder)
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
    """Waiting for an answer or a `to` is not enough. Results and joins use a value only if something uses theirs."""
    results = {index: node.op.last for index, node in enumerate(graph.nodes) if isinstance(node.op, Each)}
    used = {node.op.last for node in graph.nodes if isinstance(node.op, Poll)}
    used.add(results.get(graph.result, graph.result))
    for index in reversed(range(len(graph.nodes))):
        node = graph.nodes[index]
        if isinstance(node.op, Wait) and node.op.schema and index not in used:
            raise HeadraceError(
                "unused_node",
                f"Nothing uses the answer to `{node.id}`, so any answer would do, even a no. Decide on it with "
                "hr.branch, or pass it on. If any signal will do, use hr.wait_for without a type.",
                {"node": node.id},
            )
        if isinstance(node.op, Next) and index not in used:
            message = f"`{node.id}` is not returned, so its round would never start. Write `return flow.to(...)`."
            raise HeadraceError("unused_node", message, {"node": node.id})
        if index in used or type(node.op) not in (Result, Join):
            used.update(results.get(use.node, use.node) for use in node.uses)
