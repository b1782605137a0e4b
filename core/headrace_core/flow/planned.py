"""The stand-in for a result that doesn't exist yet."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard

from headrace_core.errors import HeadraceError
from headrace_core.values import field_type

if TYPE_CHECKING:
    from headrace_core.flow.builder import Block


class Source:
    """Which result a planned value stands for, and which part of it."""

    __slots__ = ("annotation", "block", "hands_over", "id", "node", "path")

    def __init__(self, block: "Block", node: int, id: str, annotation: object, path: tuple[Any, ...] = ()) -> None:
        self.block = block
        self.node = node
        self.id = id
        self.annotation = annotation
        self.path = path
        self.hands_over = False
        """Whether it may be the `to` that ends the round."""

    def __str__(self) -> str:
        return describe(self.id, self.path)


def describe(node: str, path: tuple[Any, ...]) -> str:
    return node + "".join(f".{step}" if type(step) is str and step.isidentifier() else f"[{step!r}]" for step in path)


class Planned:
    """Reading a field or an item gives another planned value. Anything else is refused."""

    __slots__ = ("__source__",)
    __source__: Source

    def __init__(self, source: Source) -> None:
        _set_source(self, source)

    def __getattr__(self, name: str) -> "Planned":
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return _read(self, name, item=False)

    def __getitem__(self, step: object) -> "Planned":
        if type(step) is Planned or type(step) is slice:
            refuse(self, "sliced" if type(step) is slice else "indexed by another planned value", _COMPUTE)
        return _read(self, step, item=True)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.__source__.block.builder.building:
            refuse(self, "given to `isinstance` or `match`", _DECIDE)
        return Planned

    def __repr__(self) -> str:
        if self.__source__.block.builder.building:
            refuse(self, "turned into text", _FORMAT)
        return f"<planned {self.__source__}>"


_set_source = vars(Planned)["__source__"].__set__

_COMPUTE = "Compute with it in an action, or with hr.apply(lambda value: ..., value)."
_DECIDE = "Decide with hr.branch(condition, then=..., otherwise=...), and compute the condition with hr.apply."
_FORMAT = 'Pass it on as it is, or format it with hr.apply(lambda value: f"...{value}...", value).'
_ITERATE = "Fan out over it with hr.each(items, lambda item: ...), or read single items, as in value[0]."


def is_planned(value: object) -> TypeGuard[Planned]:
    """Narrows a value that type checkers take for the result itself."""
    return type(value) is Planned


def _read(value: Planned, step: object, *, item: bool) -> Planned:
    source = value.__source__
    if source.hands_over:
        refuse(value, "read", "Return the result of `to` as it is.")
    try:
        annotation = field_type(source.annotation, step, item=item)
    except HeadraceError as error:
        raise HeadraceError(error.code, f"`{source}`: {error.message}", {"node": source.id}) from None
    return Planned(Source(source.block, source.node, source.id, annotation, (*source.path, step)))


def refuse(value: Planned, operation: str, fix: str) -> NoReturn:
    source = value.__source__
    error = HeadraceError(
        "planned_value_computed",
        f"`{source}` was {operation}, but it has no value while the flow is being planned. {fix}",
        {"node": source.id, "path": list(source.path), "operation": operation},
    )
    # Remembered, so that an `except` in the body or in a library can't turn the refusal into a wrong plan.
    source.block.builder.refusal = error
    raise error


def _trap(operation: str, fix: str) -> Callable[..., NoReturn]:
    return lambda self, *_, **__: refuse(self, operation, fix)


_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
for _names, _operation, _fix in [
    ("bool", "used as a condition (`if`, `and`, `or`, `not`)", _DECIDE),
    ("eq ne lt le gt ge", "compared", _DECIDE),
    ("contains", "searched with `in`", _DECIDE),
    ("len", "given to `len`", _COMPUTE),
    ("iter reversed next", "iterated or unpacked", _ITERATE),
    ("str format bytes fspath", "turned into text", _FORMAT),
    ("int float complex index round trunc floor ceil", "used as a number", _COMPUTE),
    ("hash", "used as a dict key or in a set", _COMPUTE),
    ("call", "called", _COMPUTE),
    ("await enter exit", "awaited or entered", _COMPUTE),
    ("setattr delattr setitem delitem", "changed", _COMPUTE),
    ("reduce_ex", "copied", "Pass it on as it is."),
    (f"neg pos abs invert {_ARITHMETIC} r{_ARITHMETIC.replace(' ', ' r')}", "used in arithmetic", _COMPUTE),
]:
    for _name in _names.split():
        setattr(Planned, f"__{_name}__", _trap(_operation, _fix))
