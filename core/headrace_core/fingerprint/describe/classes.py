"""Classes: their bases, methods, attributes and fields, without what Python and pydantic fill in as they run."""

import enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType

from headrace_core.fingerprint.describe.annotations import link_annotations
from headrace_core.fingerprint.describe.functions import WRAPPERS
from headrace_core.fingerprint.describe.names import link_module
from headrace_core.fingerprint.describe.portable import written_members
from headrace_core.fingerprint.libraries import pydantic_models
from headrace_core.fingerprint.libraries.generated_classes import struct_declarations
from headrace_core.fingerprint.libraries.pydantic_settings import link_settings
from headrace_core.fingerprint.origin import find, place
from headrace_core.fingerprint.traversal.graph import Blame, Vertex
from headrace_core.fingerprint.traversal.walk import IMMUTABLE_TYPE, Walk, defining_namespace
from headrace_core.lazy_annotations import annotations_of

_NOTES = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__"),
    *("__slotnames__", "__annotations__", "__signature__", "_abc_impl", "__abstractmethods__"),
    *("_value2member_map_", "_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"),
    *("__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"),
}


def describe_class(walk: Walk, vertex: Vertex, cls: type) -> None:
    namespace = defining_namespace(cls)
    library = walk.library(namespace)
    walk.link(vertex, *walk.codecs.get(cls, ()))
    compiled = cls.__flags__ & IMMUTABLE_TYPE
    if library and (compiled or walk.shallow or find(cls.__module__, cls.__qualname__) is cls):
        vertex.write("class", cls.__module__, cls.__qualname__)
        walk.link_library(vertex, library)
        walk.uses_class(cls)
        return
    vertex.write("class", cls.__qualname__, place(namespace).rpartition("/")[2])
    if walk.shallow:
        return
    walk.link_library(vertex, library)
    if compiled:
        link_module(walk, vertex, namespace, "")
        return
    title = vertex.name = f"class `{cls.__qualname__.replace('<locals>.', '')}` in {place(namespace)}"
    vertex.blame = None
    walk.classes[vertex] = cls
    if pydantic_models.is_model(cls):
        walk.schemas.append(vertex)
        pydantic_models.complete(cls)
        link_settings(walk, vertex, cls)
    # A dataclass without a docstring is given its signature, addresses and all.
    doc = vars(cls).get("__doc__")
    walk.documented[vertex] = None if str(doc).startswith(f"{cls.__name__}(") else doc
    walk.link(vertex, type(cls), *walk.watch.attribute(cls, "__bases__"))
    members = walk.watch.namespace(vars(cls), lambda name: _counts(walk, cls, name))
    if walk.portable:
        members = written_members(walk, members)
    # The order of attributes can be the order of fields. That of methods means nothing.
    for name in sorted(members, key=lambda name: name if _is_method(members[name]) else ""):
        vertex.write(name)
        blame = None if library else Blame("class attribute", f"{cls.__name__}.{name}", title)
        walk.link_as(blame, vertex, pydantic_models.declared(name, members[name]))
    link_annotations(walk, vertex, {**annotations_of(cls), **pydantic_models.field_types(cls)}, namespace)
    walk.link(vertex, *struct_declarations(cls))


def _counts(walk: Walk, cls: type, name: str) -> bool:
    value = vars(cls)[name]
    if name in _NOTES or f"{cls.__name__}.{name}" in walk.ignore:
        return False
    if pydantic_models.is_built(name):
        return _is_method(value)
    if name == "__init__":
        # A subclass of a protocol copies down the one it inherits, when first instantiated.
        return not any(vars(base).get(name) is value for base in cls.__mro__[1:])
    return type(value) not in (MemberDescriptorType, GetSetDescriptorType)


def _is_method(value: object) -> bool:
    return type(value) is FunctionType or type(value) in WRAPPERS


def describe_member(walk: Walk, vertex: Vertex, member: enum.Enum) -> None:
    vertex.write("member", member._name_)
    walk.link(vertex, type(member))
    if walk.library_defining(type(member)) is None:
        derived = "_inverted_", "_sort_order_", "__objclass__"
        for name, value in walk.watch.namespace(vars(member), lambda name: name not in derived).items():
            walk.link(vertex, name, value)
    elif member._name_ not in type(member).__members__ or find(member.__module__, type(member).__name__) is None:
        walk.link(vertex, member._value_)
