"""`hr.first`: several arms that run at once, of which the first to succeed gives the result."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast, overload

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import Builder, Input, active_builder
from headrace_core.flow.body.planned import Planned, Source, refuse
from headrace_core.flow.graph import Call, Contender, Finish, First, GraphNode, Use
from headrace_core.flow.kinds.blocks import block_headings, without_argument
from headrace_core.flow.kinds.kind import Kind

T = TypeVar("T")


@overload
def first(arm: Callable[[], Awaitable[T]], /, *arms: Callable[[], Awaitable[T]]) -> T: ...
@overload
def first(arm: Callable[[], Awaitable[T] | T], /, *arms: Callable[[], Awaitable[T] | T]) -> T: ...
@overload
def first(**named: Callable[[], object]) -> tuple[str, Any]: ...
def first(*arms: Callable[[], object], **named: Callable[[], object]) -> Any:
    """Run several arms at once, and return the result of the first to succeed.

    An arm is a function of no arguments. If the arms are given by keyword, the race returns `(name, result)`. The other
    arms are cancelled and undone. The race fails once every arm has failed, or has only been waiting for a signal or a
    message without a timeout.
    """
    builder = active_builder("hr.first")
    if bool(arms) == bool(named):
        raise HeadraceError("invalid_declaration", "hr.first needs arms: either all by position, or all by keyword.")
    id, after = builder.new_id("first"), builder.predecessors()
    results, finishes = [], []
    for place, (name, body) in enumerate((named or {str(n): arm for n, arm in enumerate(arms, 1)}).items(), 1):
        start = len(builder.nodes)
        opener = GraphNode(f"{id}.{name if name.isidentifier() else place}", Contender(name), after=after)
        results.append(result := builder.block(opener, without_argument(name if named else "arm", body)))
        _check_can_lose(builder, builder.nodes[start:])
        given = _with_name(builder, name, result) if named else ((b"", b""), (Use(result.node),))
        finishes.append(builder.add(GraphNode(f"{opener.id}:finish", Finish(0), *given)))
    for index in finishes:
        cast(Finish, builder.nodes[index].op).race = len(builder.nodes)
    shared = results[0].annotation if all(each.annotation == results[0].annotation for each in results) else Any
    annotation = tuple[str, shared] if named else shared  # type: ignore[valid-type]
    winner = builder.step(id, First(), ((), tuple(map(Use, finishes))), annotation, after=())
    winner.__source__.hands_over = any(result.hands_over for result in results)
    winner.__source__.unchecked = any(result.unchecked for result in results)
    return winner


def irreversible_in_race(node: str) -> HeadraceError:
    message = (
        f"`{node}` is irreversible, and it is in an arm of hr.first, which is undone if it loses. "
        "Make the call after the race, with the winner's result."
    )
    return HeadraceError("irreversible_in_race", message, {"node": node})


class ContenderKind(Kind[Contender]):
    def headings(self, node: GraphNode, previous: GraphNode, shown: Sequence[str]) -> tuple[str, ...]:
        return block_headings(node, f"arm {cast(Contender, node.op).name}")


class FinishKind(Kind[Finish]):
    passes_on = True


class FirstKind(Kind[First]):
    passes_on = True

    def label(self, op: First, shown: Sequence[str]) -> str:
        return "first to succeed"


def _with_name(builder: Builder, name: str, result: Source) -> Input:
    if result.hands_over:
        refuse(Planned(result), "ended with `to`", "An arm with a name can't end the round: give the arms by position.")
    parts, _ = builder.codec.template((name, Planned(result)), Planned, f"the result of {result.id}")
    return parts, (Use(result.node),)


def _check_can_lose(builder: Builder, nodes: Sequence[GraphNode]) -> None:
    for node in nodes:
        if isinstance(node.op, Call) and node.op.tier == "irreversible":
            raise builder.remember(irreversible_in_race(node.id))
