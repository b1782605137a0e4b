"""`hr.catch`: a block, and the handler that runs if a call in it fails."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast, overload

from headrace_core.errors import Failure
from headrace_core.flow import checks
from headrace_core.flow.body.builder import active_builder
from headrace_core.flow.graph import GraphNode, Guard, Rescue
from headrace_core.flow.kinds.blocks import block_headings, function_option, record_join, without_argument
from headrace_core.flow.kinds.kind import Kind

T = TypeVar("T")
U = TypeVar("U")


@overload
def catch(
    body: Callable[[], Awaitable[T]], handler: Callable[[Failure], Awaitable[U]], *, errors: checks.Errors = ...
) -> T | U: ...
@overload
def catch(
    body: Callable[[], Awaitable[T]], handler: Callable[[Failure], U], *, errors: checks.Errors = ...
) -> T | U: ...
@overload
def catch(
    body: Callable[[], T], handler: Callable[[Failure], Awaitable[U]], *, errors: checks.Errors = ...
) -> T | U: ...
@overload
def catch(body: Callable[[], T], handler: Callable[[Failure], U], *, errors: checks.Errors = ...) -> T | U: ...
def catch(body: Callable[[], object], handler: Callable[[Failure], object], *, errors: checks.Errors = ()) -> Any:
    """Return the result of `body` or, if a call in it fails, undo its compensable calls and return that of `handler`.

    Args:
        body: A function of no arguments, whose calls are guarded.
        handler: A function of the `Failure`.
        errors: The exception classes or failure codes to catch. By default, every failure that can be caught.
    """
    builder = active_builder("hr.catch")
    guard = Guard(0, checks.error_names("errors", errors))
    id = builder.new_id("catch")
    tried = builder.block(GraphNode(f"{id}.try", guard, after=builder.predecessors()), without_argument("body", body))
    guard.rescue = len(builder.nodes)
    rescue = GraphNode(f"{id}.except", Rescue(), after=(tried.node,))
    return record_join(builder, id, tried, builder.block(rescue, function_option("handler", handler), Failure))


class GuardKind(Kind[Guard]):
    def headings(self, node: GraphNode, previous: GraphNode, shown: Sequence[str]) -> tuple[str, ...]:
        errors = ", ".join(re.split("[.:]", name)[-1] for name in cast(Guard, node.op).errors)
        return block_headings(node, f"try, catching {errors}" if errors else "try")


class RescueKind(Kind[Rescue]):
    follows_previous = True

    def headings(self, node: GraphNode, previous: GraphNode, shown: Sequence[str]) -> tuple[str, ...]:
        return block_headings(node, "except")

    def condition(self, op: Rescue) -> str:
        return "on failure"
