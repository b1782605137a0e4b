"""What the user's program has put into libraries: its own functions, and classes registered with an ABC."""

import abc
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from headrace_core.failures import OWN_PACKAGES
from headrace_core.fingerprint.functions import WRAPPERS
from headrace_core.fingerprint.graph import Blame, Node
from headrace_core.fingerprint.origin import module_name, namespace_of
from headrace_core.fingerprint.subclasses import registered
from headrace_core.fingerprint.walk import Walk, defining_namespace

_HOOKED = {"sys", "builtins", "threading", "warnings", "logging", *OWN_PACKAGES}
"""These hold the user's functions by design, to report errors with. What the action calls in them counts anyway."""
_CALLABLES = {FunctionType, *WRAPPERS}


def link_patches(walk: Walk, root: Node, packages: set[str]) -> None:
    """A library calls its own classes and functions, so a patch counts wherever in the package it sits."""
    wanted = packages - _HOOKED
    found = {}
    for name, module in list(sys.modules.items()) if wanted else ():
        if name.partition(".")[0] in wanted and walk.library(namespace := namespace_of(module)):
            for owner, members in _namespaces(name, namespace):
                for key, value in list(members.items()):
                    if type(value) in _CALLABLES and _is_own(walk, value):
                        found[name, f"{owner}.{key}"] = members, key
    for (module_path, label), (members, key) in sorted(found.items()):
        if label not in walk.ignore:
            title = f"patched `{label}`"
            root.add(node := Node(Blame("function", label, title), title))
            walk.link(node, module_path, label, walk.watch.key(members, key))


def _namespaces(name: str, namespace: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield name, namespace
    for value in list(namespace.values()):
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            yield value.__name__, vars(value)


def _is_own(walk: Walk, value: Any) -> bool:
    while type(value) in WRAPPERS:
        value = getattr(value, WRAPPERS[type(value)][0], None)
    return type(value) is FunctionType and "__file__" in value.__globals__ and not walk.library(value.__globals__)


def link_registered(walk: Walk, root: Node) -> None:
    """Registering only changes what `isinstance` says, so names are enough. Libraries register theirs as they load."""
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
        root.add(node := Node(None, "what is registered with abstract classes"))
        node.say(*found)
