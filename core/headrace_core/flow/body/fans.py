"""Recording a fan's calls as copies of an earlier one, without going through the decisions that it has been through."""

from typing import Any

from headrace_core.flow.body.builder import Builder
from headrace_core.flow.body.planned import Planned, Source, set_source
from headrace_core.flow.graph import Call, GraphNode
from headrace_core.flow.signature import Signature
from headrace_core.plan import MAX_NODES

FEWEST = 8
"""An action's calls in one scope, after which more are expected."""
_new = object.__new__


def offer_copier(builder: Builder, action: object, signature: Signature) -> None:
    """Call it just after a call of `action`. The copier gives `None` for a call that isn't like that one.

    A like call has a small scalar for each parameter, by position, and is made in the same `with` blocks.
    """
    nodes, scope, inherited = builder.nodes, builder.scope, builder.priority
    like, name = nodes[-1], signature.name
    if builder.awaits or builder.trap or scope.ordered or like.uses or like.files or type(like.op) is not Call:
        return
    if not signature.is_simple:
        return
    op, after, priority, waits, barrier = like.op, like.after, like.priority, scope.waits, scope.barrier
    annotation, prefix = signature.hints["return"], like.id.removesuffix(str(scope.counts[name]))
    counts, sinks, loose, block = scope.counts, scope.sinks, builder.loose, scope.block
    places, encode = [*enumerate(signature.scalar_types.items())], builder.codec.scalars

    def copy(args: tuple[Any, ...]) -> Planned | None:
        if builder.scope is not scope or scope.waits is not waits or scope.barrier is not barrier or scope.ordered:
            return None
        if builder.priority != inherited or builder.on_deferred or builder.steps >= MAX_NODES:
            return None
        if len(args) != len(places):
            return None
        arguments, passes = {}, True
        for place, (parameter, types) in places:
            arguments[parameter] = value = args[place]
            passes = passes and type(value) in types
        if not (data := encode(arguments)):
            return None
        if not passes:
            signature.check(arguments)
        builder.steps += 1
        counts[name] = count = counts[name] + 1
        index, id = len(nodes), f"{prefix}{count}"
        nodes.append(GraphNode(id, op, (data,), (), after, priority))
        sinks[index] = loose[index] = None
        set_source(planned := _new(Planned), Source(block, index, id, annotation))
        return planned

    builder.copiers[action] = copy
