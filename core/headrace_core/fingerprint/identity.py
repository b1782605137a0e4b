"""Recognising a small function again in another process, by its own code and what it captured."""

from collections.abc import Callable
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import Any

from headrace_core.fingerprint.atoms import SCALARS, atom, pack
from headrace_core.fingerprint.code.source import source_digest
from headrace_core.fingerprint.code.summary import format_1_digest
from headrace_core.fingerprint.describe.functions import captures, needed_place
from headrace_core.fingerprint.describe.objects import describe
from headrace_core.fingerprint.origin import STDLIB, library_of
from headrace_core.fingerprint.traversal.graph import Vertex, own_digest
from headrace_core.fingerprint.traversal.walk import Purpose, Walk

_REMEMBERED = 4096
_PART_OF_PYTHON = b"python"
"""Stands for the code of a function of the standard library, which counts by name."""
_STATELESS = {type, type(len), type(str.upper), type(int.__add__)}


class _Identities:
    """Bodies are built for every run, so what can't change is remembered: code, and callables that have no state."""

    def __init__(self, purpose: Purpose) -> None:
        self._purpose = purpose
        self._known: dict[int, tuple[object, object, bytes]] = {}
        """By address, the object, its globals and its digest. Holding the object stops the address being reused."""

    def of(self, fn: Callable[..., Any]) -> str | None:
        """None for a function whose source is needed and can't be found."""
        if type(fn) is not FunctionType:
            return sha256(self._value(fn)).hexdigest()
        entry = self._known.get(id(fn.__code__))
        if entry is None or entry[1] is not fn.__globals__:
            entry = self._remember(fn.__code__, fn.__globals__, self._code(fn))
        if entry[2] == _PART_OF_PYTHON:
            return sha256(self._value(fn)).hexdigest()
        if not (content := entry[2]):
            return None
        if fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__:
            content += b"".join([pack(name) + self._value(value) for name, value in captures(fn)])
        return sha256(content).hexdigest()

    def _code(self, fn: FunctionType) -> bytes:
        if self._purpose is Purpose.PLAN and library_of(fn.__globals__) is STDLIB:
            return _PART_OF_PYTHON
        digest = (source_digest if self._purpose is Purpose.PLAN else format_1_digest)(fn.__code__)
        return digest + pack(needed_place(fn)) if digest else b""

    def _value(self, value: Any) -> bytes:
        kind = type(value)
        if (packed := atom(value, {})) is not None:
            return packed
        if kind in (list, dict) and SCALARS.issuperset(map(type, [*value, *value.values()] if kind is dict else value)):
            return pack(value)
        if (entry := self._known.get(id(value))) is not None and entry[1] is None:
            return entry[2]
        walk, root = Walk(describe, purpose=self._purpose, shallow=True), Vertex(None)
        walk.link(root, value)
        walk.finish()
        digest = b"=" + own_digest(root)
        if kind in _STATELESS and isinstance(getattr(value, "__self__", None), ModuleType | None):
            self._remember(value, None, digest)
        return digest

    def _remember(self, owner: object, namespace: object, content: bytes) -> tuple[object, object, bytes]:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        entry = self._known[id(owner)] = owner, namespace, content
        return entry


_by_source = _Identities(Purpose.PLAN)
_by_bytecode = _Identities(Purpose.FORMAT_1_PLAN)


def code_identity(fn: Callable[..., Any]) -> str:
    """A hex digest that is the same in every process. Globals aren't followed, and nothing is refused.

    It is also the same on every Python, unless the function has no source file.
    """
    return _by_source.of(fn) or format_1_identity(fn)


def format_1_identity(fn: Callable[..., Any]) -> str:
    """The same by bytecode, which is how format 1 knew every function."""
    return _by_bytecode.of(fn) or ""
