"""`hr.each`: one leg, run for each item of a list."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast, overload

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.builder import active_builder
from headrace_core.flow.body.planned import is_planned
from headrace_core.flow.graph import Each
from headrace_core.flow.kinds.blocks import record_leg
from headrace_core.flow.kinds.kind import Kind
from headrace_core.values import field_type

T = TypeVar("T")
U = TypeVar("U")


@overload
def each(items: Iterable[T], leg: Callable[[T], Awaitable[U]], *, concurrency: int | None = ...) -> list[U]: ...
@overload
def each(items: Iterable[T], leg: Callable[[T], U], *, concurrency: int | None = ...) -> list[U]: ...
def each(items: Iterable[T], leg: Callable[[T], object], *, concurrency: int | None = None) -> list[Any]:
    """Run the function `leg` for each of `items`, which may be planned, and return the results in order.

    At most `concurrency` legs run at a time. By default there is no limit.
    """
    builder = active_builder("hr.each")
    item_type: object = Any
    is_unchecked = is_planned(items) and items.__source__.unchecked
    if is_planned(items):
        with suppress(HeadraceError):
            annotation = items.__source__.annotation
            item_type = field_type(annotation, 0) if getattr(annotation, "__origin__", None) is list else Any
    elif isinstance(items, str | bytes | dict) or not isinstance(items, Iterable):
        raise checks.invalid("items", items, "a list, or a planned one", "invalid_payload")
    elif not isinstance(items, set | frozenset):
        items = list(items)
    op = Each(0, checks.optional_count("concurrency", concurrency))
    results = builder.step(builder.new_id("each"), op, builder.value(items, "the items of hr.each"))
    results.__source__.annotation = list[record_leg(builder, results, op, leg, item_type, is_unchecked)]  # type: ignore[misc]
    return cast("list[Any]", results)


class EachKind(Kind[Each]):
    def label(self, op: Each, shown: Sequence[str]) -> str:
        return super().label(op, [*shown, f"concurrency={op.concurrency}"] if op.concurrency else shown)

    def leg_end(self, op: Each) -> int:
        return op.last
