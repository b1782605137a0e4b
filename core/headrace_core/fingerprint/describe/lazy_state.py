"""State that reading fills in: a `cached_property`, and a `defaultdict`'s defaults. The code already determines it.

An instance keeps no record of whether a property's value was computed or assigned, and computing it again to compare
would repeat its effects. So the getter is wrapped, to note what it gave and from what.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial, update_wrapper
from types import FunctionType
from typing import Any

from headrace_core.fingerprint.code.bytecode import decode
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Walk
from headrace_core.fingerprint.traversal.watch import ABSENT, Watch

_REMEMBERED = 4096
_EMPTIES = int, float, bool, str, bytes, tuple, list, dict, set, frozenset


@dataclass
class _Owner:
    instance: object
    """Held so that its address isn't reused."""
    new_walk: Callable[..., Walk]
    ignore: frozenset[str]
    """What every fingerprint that covers it ignores."""
    fills: dict[str, tuple[object, Watch]] = field(default_factory=dict)

    def is_derived(self, attributes: dict[str, Any], name: str) -> bool:
        """Whether it is unfilled, or holds what the getter gave, with nothing changed since."""
        if (held := attributes.get(name, ABSENT)) is ABSENT:
            return True
        fill = self.fills.get(name)
        return fill is not None and fill[0] is held and fill[1].current()


_owners: dict[int, _Owner] = {}


class _RecordingGetter:
    def __init__(self, compute: Callable[[Any], object], name: str) -> None:
        update_wrapper(self, compute)
        self.compute, self.name = compute, name

    def __call__(self, instance: object) -> object:
        value = self.compute(instance)
        if owner := _owners.get(id(instance)):
            with suppress(Exception):  # With no record, the value counts as data.
                walk = owner.new_walk(ignore=owner.ignore, only_watching=True)
                walk.link(Vertex(None), instance, value)
                walk.finish()
                owner.fills[self.name] = value, walk.watch
        return value


def getter(wrapper: Any) -> Any:
    """The function inside a `cached_property` or a partial, without the recording that is added here."""
    return wrapper.func.compute if type(wrapper.func) is _RecordingGetter else wrapper.func


def derived_names(walk: Walk, instance: object, attributes: dict[str, Any]) -> set[str]:
    """The cached properties of the user's that the instance's state can leave out."""
    properties = {} if walk.shallow else _properties(walk, type(instance))
    if walk.only_watching or not properties:
        # A getter that has just run didn't use those that are still unfilled.
        return properties.keys() - attributes.keys()
    for name, descriptor in properties.items():
        if type(descriptor.func) is not _RecordingGetter:
            descriptor.func = _RecordingGetter(descriptor.func, name)
    if id(instance) not in _owners and len(_owners) >= _REMEMBERED:
        _owners.pop(next(iter(_owners)), None)
    new_walk = partial(Walk, walk.describe, home=walk.home, codecs=walk.codecs)
    owner = _owners.setdefault(id(instance), _Owner(instance, new_walk, frozenset(walk.ignore)))
    owner.ignore &= frozenset(walk.ignore)
    ignored = {name for name in properties if f"{type(instance).__name__}.{name}" in walk.ignore}
    names = {name for name in properties.keys() - ignored if owner.is_derived(attributes, name)}
    others = attributes.keys() - names
    walk.watch.probe(
        lambda: attributes.keys() - names == others and all(owner.is_derived(attributes, name) for name in names)
    )
    return names


def _properties(walk: Walk, kind: type) -> dict[str, Any]:
    if kind not in walk.properties:
        members = {name: (base, member) for base in reversed(kind.__mro__) for name, member in vars(base).items()}
        walk.properties[kind] = {
            name: member
            for name, (base, member) in members.items()
            if type(member) is cached_property and walk.library_defining(base) is None
        }
    return walk.properties[kind]


def fixed_default(value: Any) -> object:
    """What a `defaultdict` gives for every missing key, where that is known without running the user's code."""
    factory = value.default_factory if type(value) is defaultdict else None
    if any(factory is kind for kind in _EMPTIES):
        return factory()  # type: ignore[misc]
    if type(factory) is FunctionType:
        ops = decode(factory.__code__)
        if [op.name for op in ops] == ["LOAD_CONST", "RETURN_VALUE"]:
            return ops[0].arg
    return ABSENT


def link_lookups(walk: Walk, vertex: Vertex, table: Any) -> None:
    """Link a `defaultdict` without the entries that hold its default, which give the same as no entry."""
    default = fixed_default(table)
    kind, spelling = type(default), repr(default)

    def read() -> list[object]:
        entries = list(table.items())
        return [
            part
            for key, held in entries
            if not (type(held) is kind and held == default and repr(held) == spelling)
            for part in (key, held)
        ]

    walk.link(vertex, "lookups", walk.watch.attribute(table, "default_factory"), *walk.watch.same(read))
