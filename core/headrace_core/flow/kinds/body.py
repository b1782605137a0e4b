"""The node of an `async def` body, and the functions that such a body needs."""

from collections.abc import Callable, Coroutine, Sequence
from inspect import iscoroutinefunction
from typing import Any, TypeVar, cast

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.body.builder import Builder, active_builder
from headrace_core.flow.body.planned import is_planned, unchecked
from headrace_core.flow.graph import ONCE, Apply, AsyncCall, Body, Result
from headrace_core.flow.kinds.blocks import function_option
from headrace_core.flow.kinds.kind import Kind
from headrace_core.flow.signature import Signature

T = TypeVar("T")


def value(planned: T) -> Coroutine[Any, Any, T]:
    """In an async flow, `await hr.value(planned)` is `await planned`, in a form that type checkers accept.

    `planned` may also be a container that holds planned values.
    """
    builder = active_builder("hr.value")
    if is_planned(planned):
        return cast("Coroutine[Any, Any, T]", planned)
    given = builder.value(planned, "the argument of hr.value")
    return cast("Coroutine[Any, Any, T]", builder.step(builder.new_id(":value"), Result(), given))


def once(fn: Callable[[], T]) -> Coroutine[Any, Any, T]:
    """Call `fn`, a quick plain function such as `time.time`, and record its result. Every replay gets that result."""
    builder = active_builder("hr.once")
    name = getattr(function_option("fn", fn), "__name__", "")
    if iscoroutinefunction(fn):
        message = f"hr.once takes a plain function, but `{name}` is async. Make it an action, and await that."
        raise HeadraceError("invalid_declaration", message)
    op = Apply(ONCE, name if name.isidentifier() else "once")
    id = builder.new_id(op.name)
    builder.code.setdefault(ONCE, {})[id] = fn
    return cast("Coroutine[Any, Any, T]", builder.step(id, op, builder.value((), "")))


def patched(name: str) -> bool:
    """Tell old runs from new ones, so that an async flow can change a part that some runs have already passed.

    It is false only while replaying a part of a run that went by before this call, with this `name`, was in the code.
    Even there it is true if the run can't be replayed otherwise, as when it took the new path before that had a guard.
    """
    return active_builder("hr.patched").patched(checks.label("name", name))


def record_body(
    builder: Builder, id: str, op: Body, signature: Signature, arguments: dict[str, Any], priority: int | None = None
) -> Any:
    given = builder.arguments(signature, arguments)
    return unchecked(builder.step(id, op, given, signature.hints["return"], priority))


class BodyKind(Kind[Body]):
    """The body of a whole flow, or of an arm."""


class AsyncCallKind(Kind[AsyncCall]):
    named_arguments = True

    def label(self, op: AsyncCall, shown: Sequence[str]) -> str:
        return f"async {super().label(op, shown)}"
