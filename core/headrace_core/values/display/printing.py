"""Values as JSON, for people and for other programs to read. Types are not kept."""

import base64
import json
import math
import reprlib
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from headrace_core.values.introspection.hints import field_names, is_model, is_secret_type, is_url, record_kind
from headrace_core.values.introspection.projection import project
from headrace_core.values.libraries.formats import format_of
from headrace_core.values.missing import MISSING
from headrace_core.values.numerals import Numeral
from headrace_core.values.wire import MAX_DEPTH, PLAIN

# Python refuses to print an int of more than 4,300 digits in decimal.
_DECIMAL_BITS = 14_000
_ADDRESSES = (IPv4Address, IPv6Address, IPv4Network, IPv6Network)


def to_json(value: Any, summaries: bool = False) -> Any:
    """Data that `json.dumps(..., allow_nan=False)` accepts. It never raises.

    Text is unchanged, so whoever writes it as UTF-8 must escape lone surrogates.
    With `summaries`, an array or a table becomes a few words instead of its contents.
    """
    return _convert(value, set(), summaries)


def brief(value: Any) -> str:
    """A repr that is short, and never raises."""
    try:
        return reprlib.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _convert(value: Any, around: set[int], summaries: bool) -> Any:
    if value is None or type(value) is bool:
        return value
    if id(value) in around or len(around) > MAX_DEPTH:
        return "..."
    around.add(id(value))
    try:
        known = format_of(type(value)) if summaries else None
        parts = known.summary(value) if known and known.summary else _parts(value)
        if type(parts) is list:
            return [_convert(item, around, summaries) for item in parts]
        if type(parts) is not dict:
            return parts
        converted = {}
        for key, item in parts.items():
            name = _convert(key, around, summaries)
            name = name if isinstance(name, str) else json.dumps(name)
            while name in converted:  # 1 and "1" are two keys.
                name += "'"
            converted[name] = _convert(item, around, summaries)
        return converted
    except Exception:
        return brief(value)
    finally:
        around.discard(id(value))


def _parts(value: Any) -> Any:
    """A JSON scalar, or a list or dict whose members are still to be converted."""
    cls = type(value)
    if cls not in PLAIN and (known := format_of(cls)):
        return _parts(known.plain(value))
    if cls is bool:
        return value
    if isinstance(value, Enum):
        return _parts(value.value) if isinstance(value.value, str | int | float | tuple) else value.name
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value) if value.bit_length() < _DECIMAL_BITS else hex(value)
    if isinstance(value, Numeral) and value.is_rounded:  # as the Decimal that it may be meant for
        return value.text
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if is_model(cls):
        if value.__pydantic_root_model__:
            return _parts(value.root)
        return _fields(value) | (value.__pydantic_extra__ or {})
    if record_kind(cls):
        return _fields(value)
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value) if {type(member) for member in value} in ({int}, {str}) else sorted(value, key=repr)
    return _parts(_text(value)) if value is not None and value is not MISSING else None


def _fields(value: Any) -> dict[str, Any]:
    return {name: project(value, [name]) for name in field_names(type(value))}


def _text(value: Any) -> str | float:
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"base64:{base64.b64encode(value).decode()}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    spelled = isinstance(value, (Decimal, UUID, PurePath, Fraction, complex, tzinfo, *_ADDRESSES))
    return str(value) if spelled or is_url(type(value)) or is_secret_type(type(value)) else repr(value)
