"""The signature of a function under decorators, which may read, add or take away arguments."""

import dis
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from types import FunctionType
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.signature import Signature
from headrace_core.lazy_annotations import signature_of
from headrace_core.values import Codec
from headrace_core.values.wire import POSITIONAL, without_positional


def declared_signature(name: str, fn: Callable[..., Any], codec: Codec) -> Signature:
    decorated = hasattr(fn, "__wrapped__") and not isinstance(fn, staticmethod)
    return (DecoratedSignature if decorated else Signature)(name, fn, codec)


class DecoratedSignature(Signature):
    """A decorator sees how each argument was passed, so it must be called exactly as the caller wrote it.

    The arguments therefore carry an entry, `POSITIONAL`, that says how many were passed by position. And since a
    decorator may supply any argument, none is required.
    """

    def __init__(self, name: str, fn: Callable[..., Any], codec: Codec) -> None:
        super().__init__(name, fn, codec)
        self.is_simple = False
        self._without_default = self.required
        self._takes_any = _passes_arguments_on(fn)
        self._prepends = _prepends_arguments(fn)
        if self._takes_any:
            self.required = ()

    def _inspect(self, fn: Callable[..., Any]) -> inspect.Signature:
        """A wrapper that lists its parameters has just those. One that takes any may add keywords of its own."""
        inner = super()._inspect(fn)
        if type(fn) is not FunctionType:
            return inner
        outer = signature_of(fn, follow_wrapped=False)
        if not _passes_arguments_on(fn):
            return outer
        own = [p for p in outer.parameters.values() if p.kind is p.KEYWORD_ONLY and p.name not in inner.parameters]
        return inner.replace(parameters=sorted([*inner.parameters.values(), *own], key=lambda p: p.kind))

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """If the call is short of arguments, a decorator may be going to put some in front of the caller's.

        So positional arguments are named after the likeliest run of parameters whose annotations they fit. The names
        matter to key functions, undos and pages. The call itself goes by position, so a wrong guess can't change it.
        """
        if not self._takes_any:
            return super().bind(args, kwargs)
        missing = sum(name not in kwargs for name in self._without_default) - len(args)
        guesses = range(missing + 1) if args and missing > 0 else ()
        for supplied in reversed(guesses) if self._prepends else guesses:
            with suppress(HeadraceError):
                arguments = self._bind_after(supplied, args, kwargs)
                named = without_positional(arguments)
                super().check({name: value for name, value in named.items() if type(value) is not Planned})
                return arguments
        return self._bind_after(0, args, kwargs)

    def _bind_after(self, supplied: int, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        padded = (None,) * supplied + args
        try:
            bound = self._inspected.bind_partial(*padded, **dict(sorted(kwargs.items())))
        except TypeError as error:
            raise self._unbound(error, kwargs) from None
        arguments = dict(list(bound.arguments.items())[supplied:])
        by_position = len(self._inspected.bind_partial(*padded).arguments) - supplied
        return arguments | {POSITIONAL: by_position} if by_position else arguments

    def call(self, fn: Callable[..., Any], arguments: dict[str, Any], *first: object) -> Any:
        named = without_positional(arguments)
        if fn is not self.fn or (POSITIONAL not in arguments and self._spreads(named)):
            return super().call(fn, named, *first)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for place, (name, value) in enumerate(named.items()):
            kind = self.parameters[name].kind
            if kind is Parameter.VAR_POSITIONAL:
                args += value
            elif kind is Parameter.VAR_KEYWORD:
                kwargs |= value
            elif place < arguments.get(POSITIONAL, 0) or kind is Parameter.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[name] = value
        return fn(*args, **kwargs)

    def _spreads(self, arguments: Mapping[str, Any]) -> bool:
        """Whether there are values for `*args`. Everything before them must go by position, even if it came by name."""
        return any(p.kind is p.VAR_POSITIONAL and p.name in arguments for p in self.parameters.values())

    def check(self, arguments: Mapping[str, Any]) -> None:
        super().check(self.checkable(arguments))

    def check_names(self, arguments: Mapping[str, Any]) -> None:
        super().check_names(without_positional(arguments))

    def checkable(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """In a call that a decorator will complete, the names of positional arguments are only a guess."""
        named = without_positional(arguments)
        if all(name in named for name in self._without_default):
            return named
        return dict(list(named.items())[arguments.get(POSITIONAL, 0) :])


def _passes_arguments_on(fn: Callable[..., Any]) -> bool:
    """Whether the outermost wrapper takes whatever it is given. Those that aren't plain functions all do."""
    if type(fn) is not FunctionType:
        return True
    return bool(fn.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))


def _prepends_arguments(fn: Any) -> bool:
    """Whether a wrapper has a call such as `fn(db, *args)`, which compiles to a list of what precedes `*args`."""
    while type(fn) is FunctionType and hasattr(fn, "__wrapped__"):
        leading = 0
        for instruction in dis.get_instructions(fn):
            if instruction.opname == "BUILD_LIST":
                leading = instruction.argval
            elif instruction.opname == "LIST_EXTEND" and leading > fn.__code__.co_argcount:
                return True
        fn = fn.__wrapped__
    return False
