"""Python's own functions, classes and objects, described so that the digest is the same on every Python."""

import dataclasses
import inspect
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, UnionType
from typing import Annotated, Any, Union
from zoneinfo import ZoneInfo

from headrace_core.fingerprint.origin import STDLIB, find
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Walk

_FIELD_OPTIONS = "name", "default", "default_factory", "init", "repr", "hash", "compare", "metadata", "kw_only"
_BOOKKEEPING = {
    *("__dataclass_params__", "__match_args__", "__replace__", "__orig_bases__", "__parameters__", "__type_params__"),
    *("__protocol_attrs__", "__non_callable_proto_members__", "__class_getitem__", "__subclasshook__", "__total__"),
    *("__readonly_keys__", "__mutable_keys__", "__classcell__", "_is_runtime_protocol"),
}


def describe_pythons_own(walk: Walk, vertex: Vertex, value: Any) -> bool:
    """False for a value that isn't part of Python, or that is described in the same way on every version."""
    kind = type(value)
    if value is Union or value is UnionType:
        vertex.write("union")
    elif value is Annotated:
        vertex.write("annotated")
    elif kind is ZoneInfo and value.key:
        vertex.write("zone", value.key)
    elif kind is dataclasses.Field:
        walk.link(vertex, *(getattr(value, option) for option in _FIELD_OPTIONS))
    elif value is dataclasses.MISSING:
        vertex.write("missing")
    elif kind is FunctionType and walk.library(value.__globals__) is STDLIB and _is_made_for_user(walk, value):
        return _describe_made(walk, vertex, value)
    elif _is_named(value) and walk.library_defining(value) is STDLIB:
        # Definitions move between a package's modules, and between those and the module in C behind them.
        vertex.write("python", value.__module__.partition(".")[0].lstrip("_"), value.__qualname__)
    else:
        return False
    return True


def _is_named(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, type):
        return value.__module__ == "builtins" or find(value.__module__, value.__qualname__) is value
    return kind is FunctionType or (kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType))


def _is_made_for_user(walk: Walk, fn: FunctionType) -> bool:
    return walk.library_defining(fn) is not STDLIB or "<locals>" in fn.__qualname__


def _describe_made(walk: Walk, vertex: Vertex, fn: FunctionType) -> bool:
    """A wrapper, such as `contextmanager` makes, counts by its maker and by what it was made from."""
    vertex.write("python", fn.__code__.co_qualname.partition(".")[0])
    held = [vars(fn)["registry"]] if "registry" in vars(fn) else inspect.getclosurevars(fn).nonlocals.values()
    for value in held:
        walk.link_as(None, vertex, value)
    return True


def written_members(walk: Walk, members: Mapping[str, Any]) -> dict[str, Any]:
    """A class's attributes, without those that Python adds for dataclasses, enums, protocols and named tuples."""

    def is_added(name: str, value: Any) -> bool:
        function = value.__func__ if type(value) in (staticmethod, classmethod, MethodType) else value
        if type(function) is FunctionType and function.__code__.co_filename.startswith("<"):
            return name == "__replace__"
        if type(function) is FunctionType:
            return name.startswith("_") and walk.library(function.__globals__) is STDLIB
        if "_member_map_" in members and name != "_member_map_":
            return name in members["_member_map_"] or name[0] == name[-1] == "_"
        return name in _BOOKKEEPING

    return {name: value for name, value in members.items() if not is_added(name, value)}
