"""Any value: which kind it is, and the state of those that are data."""

import enum
import io
import os
import random
import re
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from headrace_core.fingerprint.annotations import link_annotations, typing_parts
from headrace_core.fingerprint.atoms import SCALARS, pack
from headrace_core.fingerprint.classes import IMMUTABLE_TYPE, describe_class, describe_member
from headrace_core.fingerprint.code import Read, summarise
from headrace_core.fingerprint.functions import WRAPPERS, describe_function
from headrace_core.fingerprint.graph import Node
from headrace_core.fingerprint.names import Scope, link_module
from headrace_core.fingerprint.origin import module_name, namespace_of
from headrace_core.fingerprint.walk import Walk, defining_namespace
from headrace_core.fingerprint.watch import reduction

_DESCRIPTORS = {
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
}
_MAPPINGS = {dict, OrderedDict, defaultdict, MappingProxyType}
_VIEWS = {type({}.keys()), type({}.values()), type({}.items())}
_LOGGING = {"logging", "structlog", "loguru"}
_LARGEST_COPY = 64 << 20


def describe(walk: Walk, node: Node, value: Any) -> None:
    # By `type`, because `isinstance` asks a proxy for its class, which may wake it.
    kind = type(value)
    if kind in (list, tuple, set, frozenset) or kind in _MAPPINGS:
        _describe_collection(walk, node, value, kind)
    elif kind is FunctionType:
        describe_function(walk, node, value)
    elif issubclass(kind, type):
        describe_class(walk, node, value)
    elif issubclass(kind, ModuleType):
        _describe_module(walk, node, namespace_of(value))
    elif hasattr(kind, "__fingerprint__"):
        own_class = kind if walk.library_defining(kind) is None else None
        walk.link(node, "stand-in", own_class, walk.watch.result(value.__fingerprint__))
    elif issubclass(kind, enum.Enum):
        describe_member(walk, node, value)
    elif any(base.__module__.partition(".")[0] in _LOGGING and "Logger" in base.__name__ for base in kind.__mro__):
        node.say("logger")
    elif (parts := typing_parts(value)) is not None:
        walk.link(node, "type", *parts)
    elif not (_describe_by_name(walk, node, value) or _describe_machinery(walk, node, value)):
        _describe_instance(walk, node, value)


def _describe_collection(walk: Walk, node: Node, value: Any, kind: Any) -> None:
    node.say(kind.__name__)
    if kind in _MAPPINGS:
        _link_all(walk, node, walk.watch.items(kind.keys(value)))
        _link_all(walk, node, walk.watch.items(kind.values(value)))
        if kind is defaultdict:
            walk.link(node, walk.watch.attribute(value, "default_factory"))
    elif kind in (set, frozenset):
        node.unordered = True
        walk.link(node, *walk.watch.items(value))
        node.content.sort()
    else:
        _link_all(walk, node, list(tuple.__iter__(value)) if kind is tuple else walk.watch.items(value))


def _link_all(walk: Walk, node: Node, items: list[object]) -> None:
    node.say(len(items))
    if SCALARS.issuperset(map(type, items)):
        node.content.append(pack(items))
    else:
        walk.link(node, *items)


def _describe_module(walk: Walk, node: Node, namespace: Mapping[str, Any]) -> None:
    library = walk.library(namespace)
    if library or walk.shallow:
        node.say("module", module_name(namespace))
        walk.link_library(node, library)
    else:
        link_module(walk, node, namespace, node.blame.user if node.blame else "")


def _describe_by_name(walk: Walk, node: Node, value: Any) -> bool:
    """Handle what a library itself holds under a name, such as `dataclasses.MISSING` or `random.choice`."""
    kind = type(value)
    if value is os.environ and not walk.shallow:
        return Scope(walk, node, {}, "").follow(value, Read(""))
    if kind is io.TextIOWrapper and any(value is stream for stream in (sys.__stdout__, sys.__stderr__)):
        node.say("console")
        return True
    if kind in (MethodType, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
        homes = [defining_namespace(type(value.__self__)), namespace_of(random)]
    else:
        homes = [defining_namespace(value)] if callable(value) and kind.__module__ != "typing" else []
        homes.append(defining_namespace(kind))
    for home in homes:
        if (library := walk.library(home)) and (name := walk.exports(home).get(id(value))):
            node.say("named", home["__name__"], name)
            walk.link_library(node, library)
            return True
    return False


def _describe_machinery(walk: Walk, node: Node, value: Any) -> bool:
    kind = type(value)
    if kind in WRAPPERS:
        # A method makes its attributes afresh, but can't be changed.
        read = walk.watch.attribute if hasattr(value, "__dict__") and kind is not MethodType else getattr
        walk.link(node, kind, *(read(value, name) for name in WRAPPERS[kind]))
    elif kind is BuiltinFunctionType:
        walk.link(node, "builtin", value.__qualname__, value.__self__)
        walk.link_library(node, walk.library_defining(value))
    elif kind in _DESCRIPTORS:
        walk.link(node, "descriptor", value.__name__, value.__objclass__)
    elif kind.__name__ == "_tuplegetter":
        node.say("field", value.__reduce__()[1][0])
    elif kind in _VIEWS:
        walk.link(node, kind, value.mapping)
    elif kind is CodeType:
        node.say("code", summarise(value).digest)
    elif issubclass(kind, weakref.ref):
        walk.link(node, "weak", walk.watch.result(value))
    elif (kind.__module__, kind.__name__) == ("pydantic.type_adapter", "TypeAdapter"):
        walk.link(node, kind, value._config)
        link_annotations(walk, node, {"type": value._type}, namespace_of(sys.modules.get(value._module_name)))
    else:
        return False
    return True


def _describe_instance(walk: Walk, node: Node, value: Any) -> None:
    kind = type(value)
    walk.link(node, "instance", kind)
    native, slots = _layout(kind)
    own = walk.library_defining(kind) is None
    if _describe_buffer(walk, node, value):
        pass
    elif codec := next((walk.codecs[base] for base in kind.__mro__ if base in walk.codecs), None):
        walk.link(node, *codec, walk.watch.result(lambda: codec[0](value)))
        return
    elif issubclass(kind, random.Random | io.IOBase) or (native is not object and issubclass(kind, Iterator)):
        walk.refuse(node, value)
        return
    elif native in (list, tuple, set, frozenset, deque) or native in _MAPPINGS:
        node.add(content := Node(node.blame))
        _describe_collection(walk, content, value, OrderedDict if issubclass(kind, OrderedDict) else native)
    elif native is not object or not (own or _is_plain(kind)):
        try:
            state = walk.watch.result(lambda: reduction(value))
        except Exception:  # Each library has its own way of saying that an object can't be copied.
            walk.refuse(node, value)
            return
        walk.link(node, state)
        if not own:
            return
    _link_attributes(walk, node, value, slots)


def _is_plain(kind: type) -> bool:
    """Whether a library's class leaves it to Python to say what its state is."""
    return all(getattr(kind, name) is getattr(object, name) for name in ("__reduce_ex__", "__reduce__", "__getstate__"))


@lru_cache(maxsize=1024)
def _layout(kind: type) -> tuple[type, tuple[Any, ...]]:
    """The base written in C that holds state of its own, and the slots on top of it."""
    native = next(base for base in kind.__mro__ if _is_native(base))
    members = (member for base in kind.__mro__ if not _is_native(base) for member in vars(base).values())
    slots = [member for member in members if type(member) is MemberDescriptorType and member.__name__ != "__dict__"]
    return native, tuple(slots)


def _is_native(base: type) -> bool:
    made_in_c = base.__flags__ & IMMUTABLE_TYPE or type(vars(base).get("__new__")) is BuiltinFunctionType
    return base is object or bool(made_in_c and base.__basicsize__ > object.__basicsize__)


def _link_attributes(walk: Walk, node: Node, value: Any, slots: tuple[Any, ...]) -> None:
    kind = type(value)
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
    skipped = {name.rpartition(".")[2] for name in walk.ignore if name.startswith(f"{kind.__name__}.")}
    if "__wrapped__" in attributes:
        skipped |= {"__module__", "__doc__"}
    if skipped:
        state = walk.watch.namespace(attributes, lambda name: name not in skipped)
    else:
        state = dict(zip(walk.watch.items(attributes.keys()), walk.watch.items(attributes.values()), strict=True))
    if kind.__dictoffset__:
        walk.watch.attribute(value, "__dict__")
    state |= {slot.__name__: walk.watch.slot(slot, value) for slot in slots if slot.__name__ not in skipped}
    for name, held in state.items():
        walk.link(node, name)
        blame = node.blame
        if blame and type(held) not in SCALARS and walk.library_defining(kind) is None:
            blame = blame._replace(attribute=f"{kind.__name__}.{name}")
        walk.link_as(blame, node, held)


def _describe_buffer(walk: Walk, node: Node, value: Any) -> bool:
    """No view is kept, since that would stop the buffer from being resized."""
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return False
    if "O" in re.sub(":[^:]*:", "", view.format):
        return False
    layout, size = (view.format, view.shape), view.nbytes
    digest = sha256(_flat(view)).digest()
    copy = bytearray(_flat(view)) if size <= _LARGEST_COPY else None
    node.say("buffer", layout, str(getattr(value, "dtype", "")), digest)

    def unchanged() -> bool:
        now = memoryview(value)
        if (now.format, now.shape) != layout:
            return False
        return sha256(_flat(now)).digest() == digest if copy is None else copy == _flat(now)

    walk.watch.probe(unchanged)
    return True


def _flat(view: memoryview) -> memoryview | bytes:
    return view if view.c_contiguous else view.tobytes()
