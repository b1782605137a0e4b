"""`hr.apply`: a small function of planned values, which the scheduler runs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any, ForwardRef, ParamSpec, TypeVar, TypeVarTuple, cast, overload

from headrace_core import fingerprint
from headrace_core.flow.body.builder import active_builder
from headrace_core.flow.body.planned import Planned, refuse_capture, unchecked
from headrace_core.flow.graph import Apply
from headrace_core.flow.kinds.blocks import function_option
from headrace_core.flow.kinds.kind import Kind
from headrace_core.flow.signature import resolved
from headrace_core.lazy_annotations import annotations_of

T = TypeVar("T")
P = ParamSpec("P")
Ts = TypeVarTuple("Ts")


# The first form infers a lambda's parameters, and picks among the overloads of a function such as `sum`.
@overload
def apply(fn: Callable[[*Ts], T], /, *values: *Ts) -> T: ...
@overload
def apply(fn: Callable[P, T], /, *values: P.args, **keywords: P.kwargs) -> T: ...
def apply(fn: Callable[..., object], /, *values: object, **keywords: object) -> Any:
    """Call `fn` with the real values of these arguments, once they are known, and return its result.

    `fn` runs in the scheduler, maybe more than once, so keep it small and pure. It may capture real values, but planned
    ones must be passed as arguments.
    """
    builder = active_builder("hr.apply")
    gives = _result_type(function_option("fn", fn))
    fn = as_of_now(fn)
    for _, captured in fingerprint.captures(fn):
        if type(captured) is Planned:
            refuse_capture(captured)
    name = getattr(fn, "__name__", "")
    op = Apply(fingerprint.code_identity(fn), name if name.isidentifier() else "apply", bool(keywords))
    given = builder.value((*values, keywords) if keywords else values, f"the arguments of {op.name}", optional=True)
    id = builder.new_id(op.name)
    builder.code.setdefault(op.code, {})[id] = fn
    return unchecked(builder.step(id, op, given, gives))


class ApplyKind(Kind[Apply]):
    def label(self, op: Apply, shown: Sequence[str]) -> str:
        return f"{op.name}({shown[0].removeprefix('(').removesuffix(')').removesuffix(',')})"

    def keyed_fields(self, op: Apply) -> dict[str, Any]:
        fields = super().keyed_fields(op)
        if not op.keywords:
            del fields["keywords"]  # A field at its default must not change the keys of saved plans.
        return fields


def _result_type(fn: object) -> object:
    if isinstance(fn, type):
        return fn
    # A decorator's wrapper has the annotations of what it wraps, and may return something else.
    if type(fn) not in (FunctionType, MethodType) or hasattr(fn, "__wrapped__"):
        return Any
    written = annotations_of(fn).get("return", Any)
    hint = resolved(written, cast(FunctionType, fn), {}) if isinstance(written, str | ForwardRef) else written
    return Any if isinstance(hint, TypeVar) else hint


def as_of_now(fn: Callable[..., T]) -> Callable[..., T]:
    """Fix the variables that a function captures: it runs later, when a loop in the body has moved them on."""
    if type(fn) is not FunctionType or not fn.__closure__:
        return fn
    cells = list(fn.__closure__)
    for position, cell in enumerate(cells):
        with suppress(ValueError):  # not assigned yet
            cells[position] = CellType(cell.cell_contents)
    fixed = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, tuple(cells))
    fixed.__kwdefaults__ = fn.__kwdefaults__
    return fixed
