"""The user's classes whose instances may stand where a type is declared."""

import abc
from collections.abc import Iterable
from typing import Any

from headrace_core.fingerprint.origin import find, place
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Walk, defining_namespace
from headrace_core.lazy_annotations import annotations_of

_children: Any = type.__subclasses__


def link_subclasses(walk: Walk, parent: Vertex, base: type) -> None:
    """Depend on what inherits from a class, is registered with it or, for a protocol, implements it."""

    def fill(vertex: Vertex) -> None:
        direct, token = _children(base), abc.get_cache_token()
        found = _declared(base)
        walk.watch.probe(
            lambda: (_children(base) == direct and abc.get_cache_token() == token) or _declared(base) == found
        )
        for subclass in (*found, *_implementers(walk, base)):
            walk.link(vertex, subclass)
            if walk.library_defining(subclass) is None:
                link_subclasses(walk, vertex, subclass)

    parent.add(walk.vertex((base, "subclasses"), fill))


def _declared(base: type) -> list[type]:
    return _lasting([*_children(base), *_registry(base)])


def registered(base: type) -> list[type]:
    """The classes that are registered with an abstract class, or with any that inherits from it."""
    return [cls for each in _family(base) for cls in _registry(each)]


def _registry(base: type) -> list[type]:
    registry = vars(abc)["_get_dump"](base)[0] if isinstance(base, abc.ABCMeta) else ()
    return [cls for reference in registry if (cls := reference()) is not None]


def _family(base: type) -> list[type]:
    family, seen = [base], {id(base)}
    for cls in family:
        fresh = [child for child in _children(cls) if id(child) not in seen]
        seen.update(map(id, fresh))
        family += fresh
    return family


def _implementers(walk: Walk, protocol: type) -> list[type]:
    if not vars(protocol).get("_is_protocol"):
        return []
    layers = [base for base in protocol.__mro__ if walk.library_defining(base) is None]
    wanted = {name for name in _members(layers) if name == "__call__" or not name.startswith("_")}
    named = (cls for cls in _family(object) if find(cls.__module__, cls.__qualname__) is cls)
    own = (cls for cls in named if walk.library_defining(cls) is None and not vars(cls).get("_is_protocol"))
    return _lasting(cls for cls in own if wanted and wanted <= _members(cls.__mro__))


def _members(layers: Iterable[type]) -> set[str]:
    return {name for layer in layers for name in (*vars(layer), *annotations_of(layer))}


def _lasting(classes: Iterable[type]) -> list[type]:
    """Leave out parametrised generics, which appear on use, and replaced classes, which linger until collected."""
    found = [cls for cls in classes if "[" not in cls.__name__ and not _is_replaced(cls)]
    return sorted(found, key=lambda cls: (cls.__qualname__, place(defining_namespace(cls))))


def _is_replaced(cls: type) -> bool:
    """`dataclass(slots=True)` replaces a class with a copy that has slots."""
    successor = find(cls.__module__, cls.__qualname__)
    if not isinstance(successor, type) or successor is cls:
        return False
    return "__slots__" in vars(successor) and "__slots__" not in vars(cls)
