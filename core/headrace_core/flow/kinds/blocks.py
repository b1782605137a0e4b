"""What the kinds that hold other nodes share: the start of a leg, the end of a block, and the join of two."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from headrace_core.flow import checks
from headrace_core.flow.body.builder import Builder
from headrace_core.flow.body.planned import Planned, Source, is_planned, misuse, refuse
from headrace_core.flow.graph import Each, GraphNode, Item, Join, Poll, Result, Use
from headrace_core.flow.kinds.kind import Kind

T = TypeVar("T")


class ResultKind(Kind[Result]):
    passes_on = True


class JoinKind(Kind[Join]):
    passes_on = True


class ItemKind(Kind[Item]):
    follows_previous = True

    def headings(self, node: GraphNode, previous: GraphNode, shown: Sequence[str]) -> tuple[str, ...]:
        return (f"{previous.id}, each {'leg' if isinstance(previous.op, Each) else 'attempt'}",)


def block_headings(opener: GraphNode, title: str) -> tuple[str, ...]:
    """One group for the whole `branch` or `catch`, and one inside it for this block."""
    owner = opener.id.rpartition(".")[0]
    return owner, f"{owner}.{title}"


def record_join(builder: Builder, id: str, first: Source, second: Source) -> Any:
    annotation = first.annotation if first.annotation == second.annotation else Any
    joined = builder.step(id, Join(), ((), (Use(first.node), Use(second.node))), annotation, after=())
    joined.__source__.hands_over = first.hands_over or second.hands_over
    joined.__source__.unchecked = first.unchecked or second.unchecked
    return joined


def record_leg(
    builder: Builder,
    head: Planned,
    op: Each | Poll,
    body: Callable[[Any], object],
    given: object,
    unchecked: bool = False,
) -> object:
    item = GraphNode(f"{head.__source__.id}:item", Item())
    result = builder.block(item, function_option("leg", body), given, leg=True, unchecked=unchecked)
    if result.hands_over:
        refuse(Planned(result), "ended with `to`", "A leg can't end the round: return `to` from the flow's body.")
    op.last = result.node
    head.__source__.unchecked |= result.unchecked
    return result.annotation


def function_option(option: str, body: T) -> T:
    if is_planned(body):
        fix = f"`{option}` takes a function, so put `lambda` before the call."
        raise misuse(body, f"given as `{option}`", fix, await_helps=False)
    return checks.function(option, body)


def without_argument(option: str, body: Callable[[], object]) -> Callable[[object], object]:
    function_option(option, body)
    return lambda _: body()
