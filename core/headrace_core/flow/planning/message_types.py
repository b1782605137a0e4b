"""Whether a message suits a flow that hasn't been started yet."""

from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Receive
from headrace_core.flow.planning.build import Built, Plannable, build, reference_only


def opening(flow: Plannable, arguments: dict[str, Any]) -> Built:
    """What a run would begin with: the flow's plan or, if it is async, as far as its first await."""
    graph, code = build(flow, arguments, reference_only, rebuilding=True)
    return Built(graph, code | flow.look_ahead(graph, arguments, None))


def objection(built: Built, name: str, value: Any) -> str:
    """Why the value suits none of the plan's receives of that name. Empty if it suits one, or if there is none."""
    why = ""
    for node in built.graph.nodes:
        if isinstance(op := node.op, Receive) and op.name == name:
            try:
                if op.schema:
                    built.code[op.schema][node.id].coerce(value, f"the value for {name!r}")
            except HeadraceError as error:
                why = error.message
            else:
                return ""
    return why
