"""The state of collections, buffers and instances."""

import io
import random
import re
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MemberDescriptorType
from typing import Any, cast

from headrace_core.fingerprint.atoms import SCALARS, pack
from headrace_core.fingerprint.describe.lazy_state import derived_names
from headrace_core.fingerprint.describe.names import is_compiled
from headrace_core.fingerprint.describe.proxies import functions_in
from headrace_core.fingerprint.libraries.state import FROZEN, is_hash_ordered, reads_files_later
from headrace_core.fingerprint.origin import find, namespace_of
from headrace_core.fingerprint.text.references import dotted_names
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.polars_plans import holds_python_function
from headrace_core.fingerprint.traversal.walk import IMMUTABLE_TYPE, Purpose, Walk
from headrace_core.fingerprint.traversal.watch import reduction

MAPPINGS = {dict, OrderedDict, defaultdict, MappingProxyType}
_NO_CONSTRUCTOR = 1 << 7
"""The flag `Py_TPFLAGS_DISALLOW_INSTANTIATION`, which a class written in Python never has."""
_LARGEST_COPY = 64 << 20
"""A bigger buffer is hashed again to see whether it has changed, rather than compared with a copy."""


def describe_collection(walk: Walk, vertex: Vertex, value: Any, kind: Any) -> None:
    vertex.write(kind.__name__)
    if kind in MAPPINGS:
        _link_all(walk, vertex, walk.watch.items(kind.keys(value)))
        _link_all(walk, vertex, walk.watch.items(kind.values(value)))
        if kind is defaultdict:
            walk.link(vertex, walk.watch.attribute(value, "default_factory"))
    elif kind is deque:
        _link_all(walk, vertex, [value.maxlen, *walk.watch.items(value)])
    elif kind in (set, frozenset):
        vertex.unordered = True
        walk.link(vertex, *walk.watch.items(value))
        vertex.content.sort()
    else:
        _link_all(walk, vertex, list(tuple.__iter__(value)) if kind is tuple else walk.watch.items(value))


def _link_all(walk: Walk, vertex: Vertex, items: list[object]) -> None:
    vertex.write(len(items))
    if SCALARS.issuperset(map(type, items)):
        vertex.content.append(pack(items))
        walk.dotted.update(dotted_names(items))
        walk.texts.append(items)
    else:
        walk.link(vertex, *items)


def describe_instance(walk: Walk, vertex: Vertex, value: Any) -> None:
    kind = type(value)
    walk.link(vertex, "instance", kind)
    native, slots = _layout(cast(Hashable, kind))
    own = walk.library_defining(kind) is None
    if not own and "__wrapped__" in _attributes(value):
        vertex.blame = None  # A lock or a connection in a library's decorator is no reason to refuse.
    codec = next((walk.codecs[base] for base in kind.__mro__ if base in walk.codecs), ())
    walk.link(vertex, *codec)
    if _describe_buffer(walk, vertex, value):
        pass
    elif codec:
        walk.link(vertex, walk.watch.result(lambda: codec[0](value)))
        return
    elif _has_no_identity(walk, value, native):
        walk.refuse(vertex, value)
        return
    elif native in (list, tuple, set, frozenset, deque) or native in MAPPINGS:
        vertex.add(content := Vertex(vertex.blame))
        describe_collection(walk, content, value, OrderedDict if issubclass(kind, OrderedDict) else native)
    elif is_hash_ordered(kind):
        _link_unordered(walk, vertex, value)
        return
    elif native is not object or not (own or _is_plain(kind)) or (walk.purpose is Purpose.CACHE and _is_opaque(kind)):
        state = reduction(value) if kind.__module__ in FROZEN else walk.watch.result(lambda: reduction(value))
        walk.link(vertex, state)
        if isinstance(state, str):
            _link_exporters(walk, vertex, value, state)
        elif not own:
            _link_wrapped(walk, vertex, value)
            return
    if own:
        walk.watch.attribute(value, "__class__")
    link_attributes(walk, vertex, value, slots, derived_names(walk, value, _attributes(value)) if own else set())


def _has_no_identity(walk: Walk, value: object, native: type) -> bool:
    kind = type(value)
    if issubclass(kind, random.Random | io.IOBase) or (native is not object and issubclass(kind, Iterator)):
        return True
    return walk.purpose is Purpose.CACHE and (reads_files_later(value) or holds_python_function(value))


def _link_unordered(walk: Walk, vertex: Vertex, value: Any) -> None:
    vertex.add(content := Vertex(vertex.blame))
    pairs = list(value.items()) if isinstance(value, Mapping) else [(member, None) for member in value]
    if all(walk.atom(key) for key, _ in pairs):
        walk.link(
            content, *(part for pair in sorted(pairs, key=lambda pair: walk.atom(pair[0]) or b"") for part in pair)
        )
    else:
        describe_collection(walk, content, pairs, set)


def _attributes(value: object) -> dict[str, Any]:
    found: dict[str, Any] = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    return found


def _link_wrapped(walk: Walk, vertex: Vertex, value: object) -> None:
    """A library's wrapper may give the user's function by name alone, as pickle would."""
    attributes = _attributes(value)
    for name, held in list(attributes.items()):
        if name == "__wrapped__" or (type(held) is FunctionType and walk.library(held.__globals__) is None):
            walk.link(vertex, walk.watch.key(attributes, name))
    if callable(value) and walk.purpose is not Purpose.FORMAT_1_PLAN:
        walk.link(vertex, *(fn for fn in functions_in(value) if walk.library(fn.__globals__) is None))


def _link_exporters(walk: Walk, vertex: Vertex, value: object, name: str) -> None:
    """An object that pickles as a bare name, as a ufunc does, is identified by the modules that export it."""
    holders = [module for key, module in sorted(sys.modules.items()) if find(key, name) is value]
    walk.link(vertex, *(module for module in holders if is_compiled(namespace_of(module))))
    if not holders and "__wrapped__" not in _attributes(value):
        walk.refuse(vertex, value)


def _is_plain(kind: type) -> bool:
    """Whether a library's class leaves it to Python to say what its state is."""
    return all(getattr(kind, name) is getattr(object, name) for name in ("__reduce_ex__", "__reduce__", "__getstate__"))


def _is_opaque(kind: type) -> bool:
    """Whether only native code can make its instances, as with many Rust classes. Their state isn't in attributes."""
    return bool(kind.__flags__ & _NO_CONSTRUCTOR) and kind.__basicsize__ > object.__basicsize__


@lru_cache(maxsize=1024)
def _layout(kind: Any) -> tuple[type, tuple[Any, ...]]:
    """The base written in C that holds state of its own, and the slots on top of it."""
    native = next(base for base in kind.__mro__ if _is_native(base))
    members = (member for base in kind.__mro__ if not _is_native(base) for member in vars(base).values())
    slots = [member for member in members if type(member) is MemberDescriptorType and member.__name__ != "__dict__"]
    return native, tuple(slots)


def _is_native(base: type) -> bool:
    made_in_c = base.__flags__ & IMMUTABLE_TYPE or type(vars(base).get("__new__")) is BuiltinFunctionType
    return base is object or bool(made_in_c and base.__basicsize__ > object.__basicsize__)


def link_attributes(walk: Walk, vertex: Vertex, value: Any, slots: tuple[Any, ...], skipped: set[str]) -> None:
    kind = type(value)
    attributes = _attributes(value)
    skipped |= {name.rpartition(".")[2] for name in walk.ignore if name.startswith(f"{kind.__name__}.")}
    if "__wrapped__" in attributes:
        skipped |= {"__module__", "__doc__", "__annotate__"}
    if skipped:
        state = walk.watch.namespace(attributes, lambda name: name not in skipped)
    else:
        state = dict(zip(walk.watch.items(attributes.keys()), walk.watch.items(attributes.values()), strict=True))
    if kind.__dictoffset__:
        walk.watch.attribute(value, "__dict__")
    state |= {slot.__name__: walk.watch.slot(slot, value) for slot in slots if slot.__name__ not in skipped}
    for name, held in state.items():
        walk.link(vertex, name)
        blame = vertex.blame
        if blame and type(held) not in SCALARS and walk.library_defining(kind) is None:
            blame = blame._replace(attribute=f"{kind.__name__}.{name}")
        walk.link_as(blame, vertex, held)


def _describe_buffer(walk: Walk, vertex: Vertex, value: Any) -> bool:
    """False if the value isn't a buffer of plain data. No view is kept, since that would stop it being resized."""
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return False
    if "O" in re.sub(":[^:]*:", "", view.format):
        return False
    layout, size = (view.format, view.shape), view.nbytes
    digest = sha256(_flat(view)).digest()
    copy = bytearray(_flat(view)) if size <= _LARGEST_COPY else None
    vertex.write("buffer", layout, str(getattr(value, "dtype", "")), digest)

    def unchanged() -> bool:
        now = memoryview(value)
        if (now.format, now.shape) != layout:
            return False
        return sha256(_flat(now)).digest() == digest if copy is None else copy.__eq__(_flat(now))

    walk.watch.probe(unchanged)
    return True


def _flat(view: memoryview) -> memoryview | bytes:
    return view if view.c_contiguous else view.tobytes()
