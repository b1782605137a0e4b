"""Bytes for deeply immutable values. Python may or may not share equal ones, so only their content counts."""

import marshal
import re
import struct
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from hashlib import sha256
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from types import EllipsisType, NoneType
from typing import Any

SCALARS = frozenset({NoneType, bool, int, float, complex, str, bytes, EllipsisType})

_SPELLINGS: dict[type, Callable[[Any], object]] = {
    re.Pattern: lambda pattern: (pattern.pattern, pattern.flags),
    struct.Struct: lambda layout: layout.format,
    **dict.fromkeys([Decimal, date, timedelta, range, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath], repr),
}


def pack(value: Any) -> bytes:
    """Self-delimiting bytes for scalars and sequences of them. Later marshal formats would record sharing too."""
    return marshal.dumps(value, 2)


def atom(value: Any, seen: dict[int, tuple[object, bytes | None]], depth: int = 100) -> bytes | None:
    """None if the value holds anything mutable, or any code. `seen` keeps shared tuples from being read twice."""
    kind = type(value)
    if kind in SCALARS:
        return pack(value)
    if kind in _SPELLINGS:
        return b"@" + pack((kind.__name__, _SPELLINGS[kind](value)))
    if (kind is not tuple and kind is not frozenset) or not depth:
        return None
    if id(value) not in seen:
        seen[id(value)] = value, _collection(value, seen, depth - 1)
    return seen[id(value)][1]


def _collection(value: Any, seen: dict[int, tuple[object, bytes | None]], depth: int) -> bytes | None:
    items = []
    for item in value:
        if (packed := atom(item, seen, depth)) is None:
            return None
        items.append(packed)
    if type(value) is frozenset:
        return b"#" + sha256(b"".join(sorted(items))).digest()
    return b"&" + sha256(b"".join(items)).digest()
