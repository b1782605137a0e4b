"""The plan of an async flow, which goes as far as its first await."""

from typing import Any

from headrace_core.flow.awaiting.interpreter import Setting
from headrace_core.flow.awaiting.unloading import Loaded, unload_abandoned
from headrace_core.flow.graph import Graph
from headrace_core.flow.turns import Cue, append


def append_first(graph: Graph, arguments: object, setting: Setting) -> dict[str, dict[str, Any]]:
    """`graph` has only the flow's body. What that raises is raised here. Gives what it has captured."""
    loaded = Loaded(setting)
    interpreter, node = loaded.interpreter, graph.nodes[0]
    try:
        with interpreter.loop:
            turn = interpreter.take(Cue("begin", 0, 0, node=node, template=node.id), [arguments], 1, [])
        code = dict(interpreter.recorder.code)
    finally:
        del loaded
        unload_abandoned()
    if turn.endings and interpreter.error:
        raise interpreter.error
    append(graph, turn)
    return code
