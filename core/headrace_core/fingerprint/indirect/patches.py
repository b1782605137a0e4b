"""What the user's program has put into libraries: patches, entries in their registries, subclasses of their ABCs."""

import abc
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from headrace_core.fingerprint.describe.subclasses import registered
from headrace_core.fingerprint.indirect.registries import HOOKED, Registered, Search
from headrace_core.fingerprint.libraries.state import REGISTRY_KEPT_IN, link_csv_dialects
from headrace_core.fingerprint.origin import module_name, namespace_of
from headrace_core.fingerprint.traversal.graph import Blame, Vertex
from headrace_core.fingerprint.traversal.walk import Walk, defining_namespace


def link_patches(walk: Walk, root: Vertex, packages: set[str]) -> None:
    """Link the user's code that has been put anywhere in these packages, since a library calls its own parts."""
    wanted = (packages | {REGISTRY_KEPT_IN.get(name, name) for name in packages}) - HOOKED
    search = Search(walk)
    found: dict[tuple[str, str], tuple[Mapping[str, Any], str, list[Registered]]] = {}
    modules = sys.modules.copy() if wanted else {}
    for name in sorted(name for name in modules if name.partition(".")[0] in wanted):
        if walk.library(namespace := namespace_of(modules[name])):
            for owner, members in _namespaces(name, namespace):
                for key, value in search.candidates(members):
                    if search.is_own(value):
                        found[name, f"{owner}.{key}"] = members, key, []
                    elif entries := search.entries(name, str(key), value):
                        found[name, f"{owner}.{key}"] = members, key, entries
    for (module_path, label), (members, key, entries) in sorted(found.items()):
        if label not in walk.ignore:
            title = f"what is registered in `{label}`" if entries else f"patched `{label}`"
            root.add(vertex := Vertex(Blame("function", label, title), title))
            value = walk.watch.key(members, key)
            walk.link(vertex, module_path, label, *([] if entries else [value]))
            _link_entries(walk, vertex, entries)
    if "csv" in wanted:
        link_csv_dialects(walk, root)


def _link_entries(walk: Walk, vertex: Vertex, entries: list[Registered]) -> None:
    for entry in entries:
        walk.link_as(None, vertex, entry.keys)
        walk.link(vertex, entry.value)
    for holder in {id(holder): holder for entry in entries for holder in entry.holders}.values():
        walk.watch.items(holder)


def _namespaces(name: str, namespace: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield name, namespace
    for value in list(namespace.values()):
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            yield value.__name__, vars(value)


def link_registered(walk: Walk, root: Vertex) -> None:
    """Link by name what the user's code has passed to `ABC.register`, which only changes what `isinstance` says."""
    bases = [cls for cls in (*walk.classes.values(), *walk.foreign.values()) if isinstance(cls, abc.ABCMeta)]

    def read() -> list[tuple[str, str, str]]:
        return sorted(
            {
                (base.__qualname__, module_name(defining_namespace(cls)), cls.__qualname__)
                for base in bases
                for cls in registered(base)
                if walk.library_defining(base) is None or walk.library_defining(cls) is None
            }
        )

    if bases and (found := walk.watch.gated(abc.get_cache_token, read)):
        root.add(vertex := Vertex(None, "what is registered with abstract classes"))
        vertex.write(*found)
