"""Telling which kind of thing a value is, and describing the kinds that are neither code nor data."""

import decimal
import enum
import random
import sys
import weakref
from collections.abc import Mapping
from functools import WRAPPER_ASSIGNMENTS, cached_property, cmp_to_key
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint.code.summary import Read, summarise
from headrace_core.fingerprint.describe.annotations import link_annotations, typing_parts
from headrace_core.fingerprint.describe.classes import describe_class, describe_member
from headrace_core.fingerprint.describe.functions import WRAPPERS, describe_function
from headrace_core.fingerprint.describe.instances import (
    MAPPINGS,
    describe_collection,
    describe_instance,
    link_attributes,
)
from headrace_core.fingerprint.describe.lazy_state import getter
from headrace_core.fingerprint.describe.names import ENVIRONMENT, LRU_WRAPPER, Resolver, link_module
from headrace_core.fingerprint.describe.portable import describe_pythons_own
from headrace_core.fingerprint.describe.proxies import describe_proxy, functions_in, held_by, is_disguised, is_wrapper
from headrace_core.fingerprint.libraries import django_models, dramatiq_actors, pydantic_models
from headrace_core.fingerprint.libraries.loaders import as_loader
from headrace_core.fingerprint.libraries.state import describe_decimal_context, is_logger
from headrace_core.fingerprint.origin import STDLIB, exported_name, module_name, namespace_of
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.refusals import chosen_at_run_time
from headrace_core.fingerprint.traversal.walk import Purpose, Walk, defining_namespace

_DESCRIPTORS = {
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
}
_VIEWS = {type({}.keys()), type({}.values()), type({}.items())}
_SORT_KEY: type = type(cmp_to_key(max))
_WRAPPER_NOTES = {*WRAPPER_ASSIGNMENTS, "lock", "cache_parameters", "_method_cache"}


def describe(walk: Walk, vertex: Vertex, value: Any) -> None:
    # `isinstance` would ask a lazy proxy for its class, and so make it load its target.
    kind = type(value)
    if vertex.blame and (loader := as_loader(value)) and loader[1] not in walk.ignore:
        raise chosen_at_run_time(vertex.blame.user, loader[1])
    if walk.portable and describe_pythons_own(walk, vertex, value):
        return
    if id(value) in ENVIRONMENT and not walk.shallow:
        Resolver(walk, vertex, {}, "").follow(value, Read(""))
    elif kind in (list, tuple, set, frozenset) or kind in MAPPINGS:
        describe_collection(walk, vertex, value, kind)
    elif kind is FunctionType:
        describe_function(walk, vertex, value)
    elif issubclass(kind, type):
        describe_class(walk, vertex, value)
    elif issubclass(kind, ModuleType):
        _describe_module(walk, vertex, namespace_of(value))
    else:
        try:
            _describe_object(walk, vertex, value)
        except HeadraceError:
            raise
        except Exception:  # Each library, hook and codec has its own way of saying that it can't give the state.
            if is_disguised(kind):
                describe_proxy(walk, vertex, value)
            else:
                walk.refuse(vertex, value)


def _describe_object(walk: Walk, vertex: Vertex, value: Any) -> None:
    kind = type(value)
    if walk.purpose is Purpose.FLOW and hasattr(kind, "_fingerprint_in_flow"):
        walk.link(vertex, "declared", value._fingerprint_in_flow())
    elif hasattr(kind, "__fingerprint__"):
        own_class = kind if walk.library_defining(kind) is None else None
        walk.link(vertex, "stand-in", own_class, walk.watch.result(value.__fingerprint__))
    elif issubclass(kind, enum.Enum):
        describe_member(walk, vertex, value)
    elif is_logger(kind):
        vertex.write("logger")
    elif (parts := typing_parts(value)) is not None:
        walk.link(vertex, "type", *parts)
    elif _describe_by_name(walk, vertex, value) or _describe_machinery(walk, vertex, value):
        pass
    elif is_wrapper(kind) and not any(base in walk.codecs for base in kind.__mro__):
        describe_proxy(walk, vertex, value)
    else:
        describe_instance(walk, vertex, value)


def _describe_module(walk: Walk, vertex: Vertex, namespace: Mapping[str, Any]) -> None:
    library = walk.library(namespace)
    if library or walk.shallow:
        vertex.write("module", module_name(namespace))
        walk.uses(module_name(namespace))
        walk.link_library(vertex, library)
    else:
        link_module(walk, vertex, namespace, vertex.blame.user if vertex.blame else "")


def _describe_by_name(walk: Walk, vertex: Vertex, value: Any) -> bool:
    """Handle what a library itself holds under a name, such as `dataclasses.MISSING` or `random.choice`."""
    kind = type(value)
    if id(value) in map(id, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)) or kind is random.SystemRandom:
        vertex.write("device")
        return True
    if is_wrapper(kind) and any(walk.library(fn.__globals__) is None for fn in functions_in(value)):
        return False  # The user has patched it into the library.
    if kind in (MethodType, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
        homes = [defining_namespace(type(value.__self__)), namespace_of(random)]
    else:
        homes = [defining_namespace(value)] if callable(value) and kind.__module__ != "typing" else []
        homes.append(defining_namespace(kind))
    for home in homes:
        name = exported_name(home, value) if (library := walk.library(home)) else None
        # A library's private global may hold an object that the user configured, so its name is not enough.
        if name and (library is STDLIB or not name.startswith("_")):
            vertex.write("named", home["__name__"], name)
            walk.uses(home["__name__"])
            walk.link_library(vertex, library)
            return True
    return False


def _describe_machinery(walk: Walk, vertex: Vertex, value: Any) -> bool:
    kind = type(value)
    if wrapper := next((base for base in kind.__mro__ if base in WRAPPERS), None):
        # A bound method can't be changed, so it needs no watching.
        read = walk.watch.attribute if kind.__dictoffset__ else getattr
        if wrapper is cached_property:
            walk.link(vertex, kind, *walk.watch.same(lambda: [getter(value)]))
        else:
            walk.link(vertex, kind, *(read(value, name) for name in WRAPPERS[wrapper]))
        link_attributes(walk, vertex, value, (), {*_WRAPPER_NOTES, *WRAPPERS[wrapper]})
        if wrapper is LRU_WRAPPER:  # They decide which calls share a result.
            vertex.write(*value.cache_parameters().values())
    elif kind is BuiltinFunctionType:
        walk.link(vertex, "builtin", value.__qualname__, value.__self__)
        walk.link_library(vertex, walk.library_defining(value))
    elif kind in _DESCRIPTORS:
        walk.link(vertex, "descriptor", value.__name__, value.__objclass__)
    elif kind.__name__ == "_tuplegetter":
        vertex.write("field", value.__reduce__()[1][0])
    elif kind is _SORT_KEY:
        walk.link(vertex, "sort key", *held_by(value))
    elif kind in _VIEWS:
        walk.link(vertex, kind, value.mapping)
    elif kind is decimal.Context:
        describe_decimal_context(walk, vertex, value)
    elif kind is CodeType:
        vertex.write("code", summarise(value).digest)
    elif issubclass(kind, weakref.ref):
        walk.link(vertex, "weak", walk.watch.result(value))
    elif dramatiq_actors.is_on_own_broker(value):
        walk.link(vertex, kind)
        link_attributes(walk, vertex, value, (), {"broker"})
        walk.if_mentioned.append(("broker", lambda: walk.link(vertex, value.broker)))  # It leads to other actors.
    elif pydantic_models.is_type_adapter(kind):
        config, annotation, module = pydantic_models.adapter_parts(value)
        walk.link(vertex, kind, config)
        link_annotations(walk, vertex, {"type": annotation}, namespace_of(sys.modules.get(module)))
    elif (parts := pydantic_models.parts_of(walk, value)) is not None:
        walk.link(vertex, kind, *parts)
    elif walk.purpose is not Purpose.FORMAT_1_PLAN and (declared := django_models.declared_parts(value)) is not None:
        walk.link(vertex, kind, *declared)
    else:
        return False
    return True
