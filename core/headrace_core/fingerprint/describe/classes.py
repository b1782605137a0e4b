"""Classes: their bases, methods, attributes and fields, without what Python and pydantic fill in as they run."""

import enum
from collections.abc import Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from headrace_core.fingerprint.describe.annotations import link_annotations
from headrace_core.fingerprint.describe.functions import WRAPPERS
from headrace_core.fingerprint.describe.names import link_module
from headrace_core.fingerprint.libraries.pydantic_settings import link_settings
from headrace_core.fingerprint.origin import find, place
from headrace_core.fingerprint.traversal.graph import Blame, Node
from headrace_core.fingerprint.traversal.walk import IMMUTABLE_TYPE, Walk, defining_namespace

_NOTES = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__"),
    *("__slotnames__", "__annotations__", "__signature__", "_abc_impl", "__abstractmethods__"),
    *("_value2member_map_", "_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"),
}
_PYDANTIC_DECLARATIONS = {"fields", "decorators", "generic_metadata", "config"}


def describe_class(walk: Walk, node: Node, cls: type) -> None:
    namespace = defining_namespace(cls)
    library = walk.library(namespace)
    walk.link(node, *walk.codecs.get(cls, ()))
    compiled = cls.__flags__ & IMMUTABLE_TYPE
    if library and (compiled or walk.shallow or find(cls.__module__, cls.__qualname__) is cls):
        node.say("class", cls.__module__, cls.__qualname__)
        walk.link_library(node, library)
        walk.uses_class(cls)
        return
    node.say("class", cls.__qualname__, place(namespace).rpartition("/")[2])
    if walk.shallow:
        return
    walk.link_library(node, library)
    if compiled:
        link_module(walk, node, namespace, "")
        return
    title = node.name = f"class `{cls.__qualname__.replace('<locals>.', '')}` in {place(namespace)}"
    node.blame = None
    walk.classes[node] = cls
    if _is_schema(cls):
        walk.schemas.append(node)
        _complete(cls)
        link_settings(walk, node, cls)
    # A dataclass without a docstring is given its signature, addresses and all.
    doc = vars(cls).get("__doc__")
    walk.documented[node] = None if str(doc).startswith(f"{cls.__name__}(") else doc
    walk.link(node, type(cls), *walk.watch.attribute(cls, "__bases__"))
    members = walk.watch.namespace(vars(cls), lambda name: _counts(walk, cls, name))
    # The order of attributes can be the order of fields. That of methods means nothing.
    for name in sorted(members, key=lambda name: name if _is_method(members[name]) else ""):
        node.say(name)
        blame = None if library else Blame("class attribute", f"{cls.__name__}.{name}", title)
        walk.link_as(blame, node, _declared(name, members[name]))
    link_annotations(walk, node, _annotations(cls), namespace)
    if hasattr(type(cls), "__struct_defaults__"):
        walk.link(node, _struct_declarations(cls))


def _struct_declarations(struct: Any) -> object:
    """msgspec keeps a struct's defaults and options outside its namespace."""
    config = struct.__struct_config__
    defaults = [getattr(default, "factory", default) for default in struct.__struct_defaults__]
    options = [(name, getattr(config, name)) for name in dir(config) if not name.startswith("_")]
    return struct.__struct_fields__, struct.__struct_encode_fields__, defaults, options


def _is_schema(cls: type) -> bool:
    return "__pydantic_fields__" in vars(cls)


def _annotations(cls: type) -> Mapping[str, Any]:
    written = vars(cls).get("__annotations__")
    resolved = {f"={name}": field.annotation for name, field in vars(cls).get("__pydantic_fields__", {}).items()}
    return {**(written if isinstance(written, dict) else {}), **resolved}


def _complete(model: Any) -> None:
    """Resolve a model's forward references now, as its first use would."""
    if not getattr(model, "__pydantic_complete__", True) and hasattr(model, "model_rebuild"):
        model.model_rebuild(raise_errors=False, _parent_namespace_depth=0)


def _counts(walk: Walk, cls: type, name: str) -> bool:
    value = vars(cls)[name]
    if name in _NOTES or f"{cls.__name__}.{name}" in walk.ignore:
        return False
    if name.startswith("__pydantic_"):
        return name[len("__pydantic_") : -2] in _PYDANTIC_DECLARATIONS or _is_method(value)
    if name == "__init__":
        # A subclass of a protocol copies down the one it inherits, when first instantiated.
        return not any(vars(base).get(name) is value for base in cls.__mro__[1:])
    return type(value) not in (MemberDescriptorType, GetSetDescriptorType)


def _is_method(value: object) -> bool:
    return type(value) is FunctionType or type(value) in WRAPPERS


def _declared(name: str, value: Any) -> object:
    if name == "__pydantic_decorators__":
        # Each entry also records the address of its class.
        kinds = [getattr(value, kind) for kind in value.__dataclass_fields__]
        return [(key, entry.info, entry.func) for entries in kinds for key, entry in entries.items()]
    return value


def describe_member(walk: Walk, node: Node, member: enum.Enum) -> None:
    node.say("member", member._name_)
    walk.link(node, type(member))
    if walk.library_defining(type(member)) is None:
        derived = "_inverted_", "_sort_order_", "__objclass__"
        for name, value in walk.watch.namespace(vars(member), lambda name: name not in derived).items():
            walk.link(node, name, value)
    elif member._name_ not in type(member).__members__ or find(member.__module__, type(member).__name__) is None:
        walk.link(node, member._value_)
