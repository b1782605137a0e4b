"""The stand-in for a result that doesn't exist yet."""

import re
import sys
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn, TypeGuard, TypeVar, get_args, get_origin

from msgspec import Struct

from headrace_core.errors import HeadraceError
from headrace_core.failures import is_own
from headrace_core.values import field_type

E = TypeVar("E", bound=Exception)


class Build:
    """The part of a builder that its planned values report their misuse to."""

    awaits = False
    """Whether it is for async bodies."""
    gathered: Sequence[object] = ()
    """It isn't empty only while `asyncio.gather` goes through calls, when none of the user's code runs."""

    def __init__(self) -> None:
        self.building = True
        self.refusal: Exception | None = None
        self.on_deferred: Callable[[str], None] | None = None
        """While the body is watched, this is told of each call or read that happens, and may fail, only in the run."""

    def remember(self, error: E) -> E:
        """Fail the build with the first error given here, even if the body catches it and goes on."""
        self.refusal = self.refusal or error
        return error

    def wait(self, value: "Planned") -> Generator[Any, None, Any]:
        refuse(value, "awaited", "Only the body of an `async def` flow can await it.")


class Block:
    """The whole body, an arm or a leg. Its planned values can be used only while it is open."""

    __slots__ = ("build", "legs", "open")

    def __init__(self, build: Build, legs: tuple[int, ...] = ()) -> None:
        self.build = build
        self.legs = legs
        """The `each` and `poll` nodes around it."""
        self.open = True


class Source(Struct, eq=False):
    """Which result a planned value stands for, and which part of it."""

    block: Block
    node: int
    id: str
    annotation: object
    path: tuple[Any, ...] = ()
    hands_over: bool = False
    """Whether it may be the `to` that ends the round."""
    unchecked: bool = False
    """Whether the annotation may be false. Nothing checks the results of flows and `apply` functions."""

    def __str__(self) -> str:
        return describe(self.id, self.path)


def describe(node: str, path: tuple[Any, ...]) -> str:
    return node + "".join(f".{step}" if type(step) is str and step.isidentifier() else f"[{step!r}]" for step in path)


class Planned:
    """Reading a field or an item gives another planned value, and an async body can await it. The rest is refused."""

    __slots__ = ("__source__",)
    __source__: Source

    def __init__(self, source: Source) -> None:
        set_source(self, source)

    def __getattr__(self, name: str) -> "Planned":
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return _read(self, name, item=False)

    def __getitem__(self, step: object) -> "Planned":
        if type(step) is Planned or type(step) is slice:
            refuse(self, "sliced" if type(step) is slice else "indexed by another planned value", _COMPUTE)
        return _read(self, step, item=True)

    def __iter__(self) -> Iterator["Planned"]:
        """Only a tuple whose annotation gives its length can be unpacked, as in `name, value = hr.first(...)`."""
        annotation = self.__source__.annotation
        if get_origin(annotation) is not tuple or not (items := get_args(annotation)) or ... in items:
            _misused(self, "iterated or unpacked", _ITERATE)
        return iter([self[place] for place in range(len(items))])

    def __await__(self) -> Generator[Any, None, Any]:
        return self.__source__.block.build.wait(self)

    def __aiter__(self) -> NoReturn:
        fix = (
            "Write `for item in await ...`: a generator action gives a list, and `run.stream()` its items as they come."
        )
        raise misuse(self, "used in `async for`", fix, await_helps=False)

    def __hash__(self) -> int:
        source = self.__source__
        if not (source.block.build.gathered or _for_asyncio(self)):
            _misused(self, "used as a dict key or in a set", _COMPUTE)
        return source.node

    def __eq__(self, other: object) -> bool:
        if not _for_asyncio(self):
            _misused(self, "compared", _DECIDE)
        return self is other

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        build = self.__source__.block.build
        if build.gathered or not build.building or _for_asyncio(self):
            return Planned
        if _module(sys._getframe(1)).startswith("pydantic"):
            # Its compiled core would print an exception from here as "ignored". The build fails all the same.
            misuse(self, "validated by pydantic", _VALIDATED)
        else:
            _misused(self, "inspected, by `isinstance`, `match` or a function such as `json.dumps`", INSPECT)
        return Planned

    def __repr__(self) -> str:
        if self.__source__.block.build.building:
            _misused(self, "turned into text", _FORMAT)
        return f"<planned {self.__source__}>"


set_source = vars(Planned)["__source__"].__set__
Coroutine.register(Planned)  # so that asyncio makes a task of it wherever it would of a coroutine

_COMPUTE = "Compute with it in an action, or with hr.apply(lambda value: ..., value)."
_DECIDE = "Decide with hr.branch(condition, then=..., otherwise=...), and compute the condition with hr.apply."
INSPECT = "Compute with it in hr.apply(lambda value: ..., value), and decide on that with hr.branch."
_FORMAT = 'Pass it on as it is, or format it with hr.apply(lambda value: f"...{value}...", value).'
_ITERATE = "Fan out over it with hr.each(items, lambda item: ...), or read single items, as in value[0]."
_REAL = "Options, names and file declarations are part of the plan: take them from the flow's own arguments."
_CAPTURED = "Pass it as an argument instead: hr.apply(lambda value: ..., value)."
_VALIDATED = "Build the model once the value is real, with hr.apply(Model, field=value)."


def is_planned(value: object) -> TypeGuard[Planned]:
    """Narrows a value that type checkers take for the result itself."""
    return type(value) is Planned


def unchecked(value: Any) -> Any:
    """Mark a new planned value as `Source.unchecked`."""
    value.__source__.unchecked = True
    return value


def _read(value: Planned, step: object, *, item: bool) -> Planned:
    source = value.__source__
    if source.hands_over:
        refuse(value, "read", "Return the result of `to` as it is.")
    try:
        annotation = field_type(source.annotation, step, item=item)
    except HeadraceError as error:
        data = {"node": source.id, "path": [*source.path, step], "operation": "read"}
        raise source.block.build.remember(HeadraceError(error.code, f"`{source}`: {error.message}", data)) from None
    path = (*source.path, step)
    if (notify := source.block.build.on_deferred) and (item or source.annotation is Any):
        notify(describe(source.id, path))
    return Planned(Source(source.block, source.node, source.id, annotation, path, unchecked=source.unchecked))


def refuse(value: Planned, operation: str, fix: str) -> NoReturn:
    raise misuse(value, operation, fix)


def misuse(value: Planned, operation: str, fix: str, *, await_helps: bool = True) -> HeadraceError:
    """The refusal for an operation on a planned value. The build fails with it, whether or not it is raised."""
    source = value.__source__
    if await_helps and source.block.build.awaits and not source.hands_over:
        fix = f"In an async body, await it first. Otherwise: {fix}"
    error = HeadraceError(
        "planned_value_computed",
        f"`{source}` was {operation}, but it has no value while the flow is being planned. {fix}",
        {"node": source.id, "path": list(source.path), "operation": operation},
    )
    return source.block.build.remember(error)


def refuse_capture(value: Planned) -> NoReturn:
    refuse(value, "captured by a function for hr.apply", _CAPTURED)


def untrapped(error: Exception) -> HeadraceError | None:
    """C code such as `str.join` rejects a planned value without calling it, so recognise that by the error's text."""
    if not isinstance(error, TypeError | ValueError) or not re.search(r"(?<![\w.])Planned\b", str(error)):
        return None
    validating = type(error).__module__.startswith("pydantic")
    operation = "validated by pydantic" if validating else f"given to code that needs a real one ({error})"
    message = f"A planned value was {operation}, but it has no value while the flow is being planned. "
    refusal = HeadraceError(
        "planned_value_computed", message + (_VALIDATED if validating else _COMPUTE), {"operation": operation}
    )
    return refusal.with_traceback(error.__traceback__)


def _misused(value: Planned, operation: str, fix: str) -> NoReturn:
    """Refuse a special method. If a library or Headrace called it, describe what the user did to cause that."""
    caller = sys._getframe(2)
    module = _module(caller)
    if module.startswith("headrace_core.fingerprint"):
        refuse_capture(value)
    if module.startswith("pydantic"):
        refuse(value, "validated by pydantic", _VALIDATED)
    if is_own(caller):
        refuse(value, "given as an option", _REAL)
    refuse(value, operation, fix)


def _for_asyncio(value: Planned) -> bool:
    """Whether asyncio called a special method, as `gather` does to tell its arguments apart."""
    if not value.__source__.block.build.awaits:
        return False
    caller = sys._getframe(2)
    return caller.f_globals.get("__package__") == "asyncio" or _is_asyncio(caller)


def _is_asyncio(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] == "asyncio"


def _module(frame: FrameType) -> str:
    """Whose code this is. `isinstance` with an abstract class passes through a frame of `abc`."""
    name = str(frame.f_globals.get("__name__"))
    return _module(frame.f_back) if name == "abc" and frame.f_back else name


def _trap(operation: str, fix: str) -> Callable[..., NoReturn]:
    return lambda self, *_, **__: _misused(self, operation, fix)


_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
for _names, _operation, _fix in [
    ("bool", "used as a condition (`if`, `and`, `or`, `not`)", _DECIDE),
    ("ne lt le gt ge", "compared", _DECIDE),
    ("contains", "searched with `in`", _DECIDE),
    ("len", "given to `len`", _COMPUTE),
    ("reversed next", "iterated or unpacked", _ITERATE),
    ("str format bytes fspath", "turned into text", _FORMAT),
    ("int float complex index round trunc floor ceil", "used as a number", _COMPUTE),
    ("call", "called", _COMPUTE),
    ("enter exit", "entered", _COMPUTE),
    ("setattr delattr setitem delitem", "changed", _COMPUTE),
    ("reduce_ex", "copied", "Pass it on as it is."),
    (f"neg pos abs invert {_ARITHMETIC} r{_ARITHMETIC.replace(' ', ' r')}", "used in arithmetic", _COMPUTE),
]:
    for _name in _names.split():
        setattr(Planned, f"__{_name}__", _trap(_operation, _fix))
