"""Running a body to get its graph, with every refusal pointing at the user's line."""

import sys
import traceback
from collections.abc import Callable, Collection, Iterable
from hashlib import sha256
from typing import Any, NamedTuple, NoReturn, Protocol

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import Builder, current_builder, too_deep
from headrace_core.flow.body.planned import untrapped
from headrace_core.flow.graph import Graph, GraphNode, Result
from headrace_core.flow.locations import point_at, point_at_user
from headrace_core.flow.planning.finishing import finish
from headrace_core.flow.planning.pinning import pin_functions
from headrace_core.flow.signature import Signature
from headrace_core.flow.watching.watcher import Watcher
from headrace_core.plan import Glob, overlaps
from headrace_core.plan.files.filesets import Declared
from headrace_core.values import Keep, blob_ref

Find = Callable[[Glob], list[str]]

_DEEP = 20
"""Past this much nesting, a `RecursionError` is put down to the flow and not to the code that it calls."""


class Plannable(Protocol):
    """A flow, or an action, which is planned as a flow of one node."""

    name: str
    signature: Signature
    placement: str | None
    keep_going: bool

    def run_body(self, builder: Builder, arguments: dict[str, Any]) -> Any: ...

    def look_ahead(self, graph: Graph, arguments: dict[str, Any], glob: Find | None) -> dict[str, dict[str, Any]]:
        """Append what an async body does up to its first await, and give what that captured, as `Builder.code`."""


class Built(NamedTuple):
    graph: Graph
    code: dict[str, dict[str, Any]]
    """As `Builder.code`."""


def reference_only(data: bytes) -> bytes:
    """A `Keep` for plans that will be looked at, and not run."""
    return blob_ref(sha256(data).hexdigest(), len(data))


def graph_to_review(flow: Plannable, arguments: dict[str, Any], glob: Find | None = None) -> Graph:
    """What a scheduler would make for approval. The arguments go through the codec, as on their way there."""
    flow.signature.check(arguments)
    codec = flow.signature.codec
    received = {name: codec.decode(codec.encode(value, f"argument {name!r}")) for name, value in arguments.items()}
    graph, code = build(flow, received, reference_only, glob)
    pin_functions(graph, code, codec)
    flow.look_ahead(graph, received, glob)
    return graph


def build(
    flow: Plannable,
    arguments: dict[str, Any],
    keep: Keep,
    glob: Find | None = None,
    *,
    rebuilding: bool = False,
    queue: str = "",
) -> Built:
    """With `rebuilding`, the body isn't watched: its run has a plan already, and must go on whatever is refused now."""
    # A thread has one tracer. If a debugger or a coverage tool has it, they see the body first, and it is run again.
    traced, wanted = sys.gettrace() is not None, set[str]()
    builder, result = _run(flow, arguments, keep, glob, watch=wanted.add if rebuilding or traced else None, queue=queue)
    if wanted and not rebuilding:
        _run(flow, arguments, reference_only, glob)
    graph = Graph(builder.nodes, result, flow.keep_going, builder.has_files)
    try:
        finish(flow.name, builder, graph)
    except HeadraceError as error:
        # Noting the line of every call would slow every plan, so only a refused one is built again to find it.
        culprits = [index for index, node in enumerate(graph.nodes) if node.id == error.data.get("node")]
        if culprits:
            _run(flow, arguments, reference_only, glob, (culprits[-1], error), watch=wanted.add)
        raise
    builder.dissolve()
    return Built(graph, builder.code)


def build_without_files(
    flow: Plannable, arguments: dict[str, Any], keep: Keep, *, rebuilding: bool = False, queue: str = ""
) -> Built:
    """Build for a run with no workspace, and refuse a flow that reads input files: it would silently find none."""

    def refuse(wanted: object) -> NoReturn:
        raise workspace_required(flow.name, wanted)

    built = build(flow, arguments, keep, refuse, rebuilding=rebuilding, queue=queue)
    if built.graph.has_files:
        writes = {entry: None for node in built.graph.nodes if node.files for entry in node.files.effects.writes}
        check_inputs(flow.name, built.graph.nodes, writes)
    return built


def check_inputs(flow: str, nodes: Iterable[GraphNode], writes: Collection[Declared]) -> None:
    """In a run with no workspace, a node may read only what some node writes."""
    for entry in dict.fromkeys(entry for node in nodes if node.files for entry in node.files.effects.reads):
        if entry not in writes and not any(overlaps(entry, write) for write in writes):
            raise workspace_required(flow, entry)


def workspace_required(flow: str, wanted: object) -> HeadraceError:
    return HeadraceError(
        "workspace_required",
        f"Flow {flow!r} reads {str(wanted)!r}, but its run has no workspace. "
        "Start it with a folder as its `workspace` option (--workspace on a command line).",
    )


def _run(
    flow: Plannable,
    arguments: dict[str, Any],
    keep: Keep,
    glob: Find | None,
    trap: tuple[int, HeadraceError] | None = None,
    watch: Callable[[str], None] | None = None,
    queue: str = "",
) -> tuple[Builder, int]:
    """If `watch` is given, it is called in place of watching the body."""
    builder = Builder(flow.signature.codec, keep, flow.placement)
    builder.trap, builder.queue = trap, queue
    if glob:
        builder.glob = glob
    watcher = Watcher(builder)
    builder.watch = watch or watcher.start
    outer = current_builder.set(builder)
    try:
        try:
            value = flow.run_body(builder, arguments)
        finally:
            watcher.stop()
        if problem := builder.refusal or watcher.refusal:
            raise problem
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
        if body := getattr(flow.signature.fn, "__code__", None):
            point_at(refusal, body.co_filename, body.co_firstlineno)
        raise refusal from None
    finally:
        builder.building = False
        current_builder.reset(outer)
