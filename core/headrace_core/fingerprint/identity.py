"""Recognising a small function again in another process, by its own code and what it captured."""

from collections.abc import Callable
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import Any

from headrace_core.fingerprint.atoms import SCALARS, atom, pack
from headrace_core.fingerprint.code.summary import summarise
from headrace_core.fingerprint.describe.functions import captures, needed_place
from headrace_core.fingerprint.describe.objects import describe
from headrace_core.fingerprint.traversal.graph import Vertex, own_digest
from headrace_core.fingerprint.traversal.walk import Walk

_REMEMBERED = 4096
_FIXED = {type, type(len), type(str.upper), type(int.__add__)}
_known: dict[int, tuple[object, object, bytes]] = {}
"""By address: a code object and its globals, or a callable that has no state. The entry keeps the address taken."""


def code_identity(fn: Callable[..., Any]) -> str:
    """A hex digest that is the same in every process. Globals aren't followed, and nothing is refused."""
    if type(fn) is not FunctionType:
        return sha256(_value(fn)).hexdigest()
    code = fn.__code__
    entry = _known.get(id(code))
    if entry is None or entry[1] is not fn.__globals__:
        entry = _remember(code, fn.__globals__, summarise(code).digest + pack(needed_place(fn)))
    content = entry[2]
    if fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__:
        content += b"".join([pack(name) + _value(value) for name, value in captures(fn)])
    return sha256(content).hexdigest()


def _value(value: Any) -> bytes:
    kind = type(value)
    if (packed := atom(value, {})) is not None:
        return packed
    if kind in (list, dict) and SCALARS.issuperset(map(type, [*value, *value.values()] if kind is dict else value)):
        return pack(value)
    if (entry := _known.get(id(value))) is not None and entry[1] is None:
        return entry[2]
    walk, root = Walk(describe, shallow=True), Vertex(None)
    walk.link(root, value)
    walk.finish()
    digest = b"=" + own_digest(root)
    if kind in _FIXED and isinstance(getattr(value, "__self__", None), ModuleType | None):
        _remember(value, None, digest)
    return digest


def _remember(owner: object, namespace: object, content: bytes) -> tuple[object, object, bytes]:
    if len(_known) >= _REMEMBERED:
        _known.clear()
    entry = _known[id(owner)] = owner, namespace, content
    return entry
