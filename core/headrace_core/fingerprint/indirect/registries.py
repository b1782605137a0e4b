"""The user's code that a library holds on to: adapters, accessors, representers, `singledispatch` overloads."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import FunctionType, GetSetDescriptorType, ModuleType
from typing import Any, NamedTuple

from headrace_core.failures import OWN_PACKAGES
from headrace_core.fingerprint.atoms import SCALARS
from headrace_core.fingerprint.describe.functions import WRAPPERS
from headrace_core.fingerprint.describe.instances import MAPPINGS
from headrace_core.fingerprint.describe.lazy_state import getter
from headrace_core.fingerprint.describe.proxies import functions_in, is_wrapper
from headrace_core.fingerprint.libraries import django_models
from headrace_core.fingerprint.libraries.state import LOGGING
from headrace_core.fingerprint.traversal.walk import Walk, defining_namespace

HOOKED = {"sys", "builtins", "threading", "warnings", "logging", *OWN_PACKAGES}
"""The packages that hold the user's functions only to report errors with, so that those are not patches."""
_UNSEARCHED = {*HOOKED, "typing", "typing_extensions", *LOGGING, "weakref", "_weakrefset", "asyncio"}
"""The packages whose registries can't affect a result. They hold log formats, type stubs and live objects."""
_LISTS = {list, tuple, set, frozenset}
_COLLECTIONS = {*_LISTS, *MAPPINGS}
_DEEPEST = 3


class Registered(NamedTuple):
    keys: tuple[object, ...]
    value: object
    holders: tuple[Any, ...]
    """The collections on the way to it."""


class Search:
    """Looks inside each of a library's objects once, under the first of its names."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._seen: dict[int, object] = {}
        self._own: dict[int, bool] = {}
        """By the address of a class, or of a function's globals."""
        self._is_wrapper: Callable[[type], bool] = cache(is_wrapper)
        self._is_searched = cache(_is_searched)
        self._is_lasting = cache(_is_lasting)
        self._dict_slot: Callable[[type], GetSetDescriptorType | None] = cache(_dict_slot)
        self._is_opaque: Callable[[type], bool] = cache(_is_opaque)

    def candidates(self, members: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Quickly leave out most of a library's tens of thousands of members, such as its own plain functions."""
        own, is_opaque = self._own, self._is_opaque
        return [
            (name, value)
            for name, value in list(members.items())
            if (
                own.get(id(value.__globals__), True) or value.__dict__
                if type(value) is FunctionType
                else not is_opaque(type(value))
            )
        ]

    def is_own(self, value: Any) -> bool:
        """Whether it is a function or a class of the user's, or a wrapper that holds such a function."""
        while type(value) in WRAPPERS:
            first = WRAPPERS[type(value)][0]
            value = getter(value) if first == "func" else getattr(value, first, None)
        if type(value) is FunctionType:
            if (own := self._own.get(id(value.__globals__))) is None:
                own = self._own[id(value.__globals__)] = self._walk.is_from_users_file(value)
            return own
        if not issubclass(type(value), type):
            return self._is_wrapper(type(value)) and any(map(self.is_own, functions_in(value)))
        if id(value) not in self._own:
            namespace = defining_namespace(value)
            self._own[id(value)] = "__file__" in namespace and not self._walk.library(namespace)
        return self._own[id(value)]

    def entries(self, module: str, name: str, value: object) -> list[Registered]:
        if self._is_searched(module) and (contents := self._contents(value)) and self._is_lasting(name):
            return list(self._within(value, contents, (), ()))
        return []

    def _contents(self, value: Any) -> Any:
        """A collection itself, or else an object's attributes. Most of a library's members have none."""
        kind = type(value)
        if kind in _COLLECTIONS:
            return value
        return slot.__get__(value) if (slot := self._dict_slot(kind)) else None

    def _within(
        self, value: object, contents: Any, keys: tuple[object, ...], holders: tuple[Any, ...]
    ) -> Iterator[Registered]:
        kind = type(value)
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        items: list[tuple[object, object]]
        if kind in _LISTS:
            held, items = contents, [(None, item) for item in list(contents) if type(item) not in SCALARS]
            if kind in (set, frozenset):
                items = sorted((item for item in items if self.is_own(item[1])), key=lambda item: _title(item[1]))
        else:
            held = contents.values()
            items = [] if SCALARS.issuperset(map(type, held)) else list(contents.items())
        for key, item in items:
            if type(item) in SCALARS or (kind not in MAPPINGS and type(key) is str and not self._is_lasting(key)):
                continue
            # A key of another type may be a memory address, which differs between processes.
            named = issubclass(type(key), str | type | tuple)
            path = (*keys, key if named else None)
            if self.is_own(item) or (named and kind in MAPPINGS and self._is_for_own(key, item)):
                yield Registered(path, item, (*holders, held))
            elif len(path) < _DEEPEST and (inside := self._contents(item)):
                yield from self._within(item, inside, path, (*holders, held))

    def _is_for_own(self, key: Any, item: object) -> bool:
        """An object of the user's, or a library's function that was chosen for a class of theirs."""
        classes = key if type(key) is tuple else (key,)
        return self.is_own(type(item)) or (callable(item) and any(map(self.is_own, classes)))


def _title(value: object) -> tuple[str, str]:
    return str(getattr(value, "__module__", "")), getattr(value, "__qualname__", "")


def _is_searched(module: str) -> bool:
    return module.partition(".")[0] not in _UNSEARCHED


def _is_lasting(name: str) -> bool:
    """False for the name of a cache, whose contents depend on what the process has done so far."""
    lower = name.lower()
    return name == "__wrapped__" or not (name.startswith("__") or "cache" in lower or "memo" in lower)


def _is_opaque(kind: type) -> bool:
    """Whether its instances can't be the user's code, and hold nothing that is searched."""
    if kind in WRAPPERS or kind in _COLLECTIONS or issubclass(kind, type):
        return False
    return not (is_wrapper(kind) or _dict_slot(kind))


def _dict_slot(kind: type) -> GetSetDescriptorType | None:
    """What reads an object's attributes without running its code, which might make a lazy proxy load its target."""
    if not kind.__dictoffset__ or issubclass(kind, type | ModuleType):
        return None
    if kind is not FunctionType and not _is_searched(str(kind.__module__)):
        return None
    if django_models.reader_of(kind):  # What these hold of the user's, they have cached.
        return None
    slot = next((vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base)), None)
    return slot if type(slot) is GetSetDescriptorType else None
