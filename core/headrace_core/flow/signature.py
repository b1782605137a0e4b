"""A function's parameters: binding arguments to their names, and checking them against their annotations."""

import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from headrace_core.deploys import UNKNOWN_PARAMETER
from headrace_core.errors import HeadraceError
from headrace_core.failures import is_own
from headrace_core.flow import checks
from headrace_core.lazy_annotations import signature_of
from headrace_core.values import Checker, Codec
from headrace_core.values.wire import SCALARS

if TYPE_CHECKING:
    from headrace_core.values.arguments.parameters import Parameters

_OTHER_CODE = (
    " The call was made by other code than this process has, so it waits ten minutes for a process that takes it. "
    "Deploy that code to the schedulers and workers, and retry the run if it has failed."
)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_YIELDING = (abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)


class Signature:
    """Arguments are kept by name, in the order of the parameters, however they were passed. `**kwargs` are sorted:
    the order of keywords is in no key, and a function must receive exactly what was hashed.

    Annotations are resolved on first use, so they may name classes that are defined further down.
    """

    def __init__(self, name: str, fn: Callable[..., Any], codec: Codec) -> None:
        self.name = name
        self.fn = fn
        self.codec = codec
        self._locals = _declaring_locals()
        self._inspected = self._inspect(fn)
        self.parameters = self._inspected.parameters
        self._names = tuple(self.parameters)
        self._plain = all(p.kind is inspect.Parameter.POSITIONAL_OR_KEYWORD for p in self.parameters.values())
        self.is_simple = self._plain
        """Whether every argument may go by position or by name, and the function can't tell which way it came."""
        self.defaults = {name: p.default for name, p in self.parameters.items() if p.default is not p.empty}
        self.required = tuple(
            name for name, p in self.parameters.items() if p.default is p.empty and p.kind not in _VARIADIC
        )

    def _inspect(self, fn: Callable[..., Any]) -> inspect.Signature:
        return signature_of(fn)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self._plain:
            if not kwargs and len(args) == len(names := self._names):
                return {names[0]: args[0]} if len(args) == 1 else dict(zip(names, args))  # noqa: B905  (it is slow)
            if not args and tuple(kwargs) == self._names:
                return dict(kwargs)
        try:
            return self._inspected.bind(*args, **dict(sorted(kwargs.items()))).arguments
        except TypeError as error:
            raise self._unbound(error, kwargs) from None

    def _unbound(self, error: TypeError, kwargs: Mapping[str, Any]) -> HeadraceError:
        unknown = kwargs.keys() - set(self._names) if self._plain else ()
        return self._refusal(f"it has no parameter {min(unknown)!r}" if unknown else str(error))

    def call(self, fn: Callable[..., Any], arguments: dict[str, Any], *first: object) -> Any:
        """Call a function that has these parameters, after any `first` ones of its own."""
        if self.defaults and fn is not self.fn:
            arguments = self._defaults_for(fn) | arguments
        if self._plain:
            return fn(*first, **arguments)
        # A client without the app's code names every argument, and may leave a gap before one that goes by position.
        gaps = {name: self.defaults[name] for name in self._gaps(arguments)}
        bound = inspect.BoundArguments(self._inspected, gaps | arguments)
        return fn(*first, *bound.args, **bound.kwargs)

    def key_from(self, fn: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Call a key function. An int that is given for a float must make the key that the float would."""
        widened = {name: self.sameness.normal(name, each) for name, each in arguments.items() if type(each) is int}
        return self.call(fn, arguments | widened)

    def _gaps(self, arguments: Mapping[str, Any]) -> list[str]:
        by_position = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)
        places = [at for at, p in enumerate(self.parameters.values()) if p.kind in by_position and p.name in arguments]
        return [name for name in self._names[: max(places, default=0)] if name in self.defaults]

    def _defaults_for(self, fn: Callable[..., Any]) -> dict[str, Any]:
        """An implementation, an undo or a key function needn't repeat the defaults, so it is passed them.

        If it is decorated and does repeat one, that one is left out, so that its decorators may supply the argument.
        """
        if not hasattr(fn, "__wrapped__"):
            return self.defaults
        own = signature_of(fn).parameters
        repeated = {name for name, p in own.items() if name in self.defaults and _same(p.default, self.defaults[name])}
        return {name: value for name, value in self.defaults.items() if name not in repeated}

    def adapted(self, option: str, fn: Callable[..., Any], *first: str) -> Callable[..., Any]:
        """Fit a function of the arguments to `call`. It may name those that it wants, or take them all in order."""
        checks.function(option, fn)
        if not self._plain:
            return fn
        try:
            own = signature_of(fn)
        except ValueError:  # a builtin, such as `str`
            return _passing(fn, self._names, ())
        declared = tuple(own.parameters)
        leading, wanted = declared[: len(first)], declared[len(first) :]
        # An undo that forgot its result must not get it in place of the first argument.
        # A `key` that takes nothing gives all calls one key.
        picks = (wanted or option == "key") and set(wanted) < set(self._names) and set(leading).isdisjoint(self._names)
        for names in (self._names, wanted) if picks else (self._names,):
            with suppress(TypeError):
                own.bind(*first, **dict.fromkeys(names))
                return fn if names is self._names else _passing(fn, (), names)
        with suppress(TypeError):
            given = own.bind(*first, *self._names).arguments
            if all(given[name] == name for name in self._names if isinstance(given.get(name), str)):
                return _passing(fn, self._names, ())
        raise checks.invalid(option, fn, f"a function of ({', '.join([*first, *self._names])})")

    def check(self, arguments: Mapping[str, Any]) -> None:
        checkers = self.checkers
        for name, value in arguments.items():
            if name not in checkers:
                raise self._from_other_code(name)
            checker, where = checkers[name]
            if type(value) not in checker.exact:
                checker.check(value, where)

    def check_names(self, arguments: Mapping[str, Any]) -> None:
        if unknown := arguments.keys() - self.parameters.keys():
            raise self._from_other_code(min(unknown))

    def check_returned_nothing(self) -> None:
        """Refuse a flow's body that gave `None`, unless its annotation allows that."""
        self.result.check(None, f"the result of flow {self.name} (is a `return` missing?)", "invalid_result")

    def checkable(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Those of the arguments that annotations apply to."""
        return arguments

    def coerce(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Read arguments that may come from a client without the app's types."""
        checkers = self.checkers
        if self._plain:
            arguments = self.bind((), arguments)
        elif unknown := arguments.keys() - checkers.keys():
            raise self._refusal(f"it has no parameter {min(unknown)!r}")
        elif missing := [name for name in self.required if name not in arguments]:
            raise self._refusal(f"missing a required argument: {missing[0]!r}")
        return {name: checkers[name][0].coerce(value, checkers[name][1]) for name, value in arguments.items()}

    @cached_property
    def checkers(self) -> dict[str, tuple[Checker, str]]:
        """For each parameter, its checker, and what to call it in a refusal."""
        return {name: (Checker(self.hints[name]), f"argument {name!r} of {self.name}") for name in self._names}

    @cached_property
    def scalar_types(self) -> dict[str, frozenset[type]]:
        """For each parameter, those that pass its checker whatever their value."""
        return {name: SCALARS.intersection(checker.exact) for name, (checker, _) in self.checkers.items()}

    @cached_property
    def sameness(self) -> "Parameters":
        """Tells which arguments are the same, for runs whose ids are chosen."""
        from headrace_core.values.arguments.parameters import Parameters

        return Parameters({name: each for name, (each, _) in self.checkers.items()}, self.codec, self.defaults)

    @cached_property
    def result(self) -> Checker:
        return Checker(self.hints["return"])

    @cached_property
    def hints(self) -> dict[str, Any]:
        hints = {"return": _collected(self._resolve(self._inspected.return_annotation), self.fn)}
        for name, parameter in self.parameters.items():
            hint = self._resolve(parameter.annotation)
            if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            elif parameter.kind is inspect.Parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            hints[name] = hint
        for hint in hints.values():
            self.codec.learn(hint)
        return hints

    def _refusal(self, what: str, advice: str = "") -> HeadraceError:
        return HeadraceError("invalid_payload", f"{self.name}: {what}. It takes ({', '.join(self._names)}).{advice}")

    def _from_other_code(self, name: str) -> HeadraceError:
        refusal = self._refusal(f"it has no parameter {name!r}", _OTHER_CODE)
        return HeadraceError(refusal.code, refusal.message, {UNKNOWN_PARAMETER: name})

    def _resolve(self, annotation: object) -> Any:
        return Any if annotation is inspect.Parameter.empty else resolved(annotation, self.fn, self._locals)


def _collected(annotation: Any, fn: Callable[..., Any]) -> Any:
    """The result of a generator is the list of what it yields."""
    origin = typing.get_origin(annotation) or annotation
    if origin in _YIELDING or (origin is abc.Iterable and inspect.isgeneratorfunction(inspect.unwrap(fn))):
        return list[(*typing.get_args(annotation), Any)[0]]  # type: ignore[misc]
    return annotation


def resolved(annotation: object, fn: Callable[..., Any], local_names: dict[str, Any]) -> Any:
    """One of a function's annotations, with any text in it evaluated."""
    module = getattr(inspect.unwrap(fn), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, module, local_names, include_extras=True)["hint"]
    except NameError:  # imported under TYPE_CHECKING only
        return Any


def _same(one: object, other: object) -> bool:
    """Only scalars are compared by value: an array's `==` gives no bool."""
    return one is other or (type(one) is type(other) and isinstance(one, int | float | str | bytes) and one == other)


def _passing(fn: Callable[..., Any], in_order: tuple[str, ...], by_name: tuple[str, ...]) -> Callable[..., Any]:
    def call(*first: object, **given: object) -> Any:
        return fn(
            *first, *(given[name] for name in in_order), **{name: given[name] for name in by_name if name in given}
        )

    async def call_async(*first: object, **given: object) -> Any:
        return await call(*first, **given)

    passing = call_async if inspect.iscoroutinefunction(fn) else call
    if by_name and hasattr(fn, "__wrapped__"):
        vars(passing)["__wrapped__"] = fn  # so that `_defaults_for` sees which defaults it repeats
    return passing


def _declaring_locals() -> dict[str, Any]:
    """The names of a function in which an app is declared: postponed annotations can't reach them later."""
    frame: FrameType | None = sys._getframe()
    while frame and is_own(frame):
        frame = frame.f_back
    return dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else {}
