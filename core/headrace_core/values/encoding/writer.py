"""Encoding one value. Plain data goes to msgpack whole; everything else is walked."""

import os
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime, time
from itertools import chain, repeat
from operator import length_hint
from types import CoroutineType
from typing import Any

import msgpack
from msgspec.msgpack import Ext

from headrace_core.errors import HeadraceError
from headrace_core.values.django_types import advice_for, is_lazy_text
from headrace_core.values.dramatiq_types import CALL_THE_ACTOR, is_composition
from headrace_core.values.encoding import buffers
from headrace_core.values.encoding.columns import LEVELS, ColumnWriter, Lowering, Unsuitable
from headrace_core.values.encoding.registry import TypeRegistry
from headrace_core.values.encoding.shapes import Record, Shape, lower_record
from headrace_core.values.encoding.standard import LOWERINGS
from headrace_core.values.faults import Fault, Field, too_deep
from headrace_core.values.introspection.hints import is_model
from headrace_core.values.libraries.formats import Unopened
from headrace_core.values.wire import (
    INLINE_BYTES,
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    NOT_QUICK,
    PLAIN,
    RECORDS,
    SCALARS,
    Buffer,
    Kind,
    array_header,
    map_header,
    pack_quickly,
    packers,
    tag,
)

HOLE = b"\xc1" + os.urandom(23)
"""Marks a planned value until the bytes are cut into fragments. It never leaves the process, so no data has it."""

_CONVERTED = (Kind.REGISTERED, Kind.URL, Kind.SECRET)
_FEW = 16
_SCAN_LEVELS = 6
_SCAN_ITEMS = 4_000_000
_UNSIZED = SCALARS - {str, bytes}
_all_scalars = SCALARS.issuperset


def _too_large() -> Fault:
    return Fault(
        f"takes more than {MAX_VALUE_BYTES >> 20} MiB, the limit for one value. Write it to a file and pass the path.",
        "value_too_large",
    )


def _unencodable(cls: type, why: str = "") -> Fault:
    name = cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
    if advice := CALL_THE_ACTOR if is_composition(cls) else advice_for(cls):
        return Fault(f"is a {name}, which can't be stored. {advice}", "unencodable_value")
    if issubclass(cls, Awaitable):
        kind = "coroutine" if cls is CoroutineType else "future or another awaitable"
        return Fault(f"is a {kind}, which can't be stored. Put `await` before it.", "unencodable_value")
    instead = "Call `collect()` on it" if cls.__name__ == "LazyFrame" else "Use plain data, a dataclass or a model"
    if cls.__module__.startswith("polars.") and any(base.__name__ == "Expr" for base in cls.__mro__):
        instead = "Build it inside the action, from plain arguments or from text with `pl.sql_expr`"
    return Fault(
        f"is a {name}, which can't be stored{why and f' ({why})'}. {instead}, or "
        f"teach the app the type with `app.codec({cls.__name__}, encode, decode)`.",
        "unencodable_value",
    )


def _unvalidated(cls: type) -> Fault:
    return Fault(
        f"is a {cls.__name__} that holds a planned value, which pydantic would never validate. "
        f"Build the model once the value is real, with hr.apply({cls.__name__}, field=value).",
        "planned_value_computed",
    )


def _is_plain(container: Any, depth: int, room: int = MAX_VALUE_BYTES) -> bool:
    """Whether msgpack can be given all of a list or dict, judged a level at a time to keep the loops in C.

    msgpack can't be left to judge: it takes a bytearray for bytes, passes a user's ExtType through, and has no
    limit on size. The bounds on levels and items keep shared or circular containers from multiplying.
    """
    if type(container) is list and type(container[0]) not in PLAIN:
        return False
    lists, dicts = ([container], []) if type(container) is list else ([], [container])
    size = 0
    for below in range(min(_SCAN_LEVELS, MAX_DEPTH - depth)):
        if below and sum(map(len, lists)) + sum(map(len, dicts)) > _SCAN_ITEMS:
            return False
        level = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
        types = set(map(type, level))
        if not types <= PLAIN or not _all_scalars(map(type, chain.from_iterable(dicts))):
            return False
        size += len(level) + sum(sum(map(len, _only(cls, level, types))) for cls in types - _UNSIZED)
        if size > room:
            return False
        if types <= SCALARS:
            return True
        lists, dicts = (_only(list, level, types), _only(dict, level, types))
    return False


def _are_plain(records: list[dict[Any, Any]], depth: int) -> bool:
    """`_is_plain` for records' fields, which is quicker a column at a time, since most columns have one type."""
    width = len(records[0])
    if len(records) * width > _SCAN_ITEMS or set(map(len, records)) != {width} or depth + 1 >= MAX_DEPTH:
        return False
    values = [*chain.from_iterable(map(dict.values, records))]
    return all(_is_plain(values[field::width], depth + 1, MAX_VALUE_BYTES // width) for field in range(width))


def _only(cls: type, level: list[Any], types: set[type]) -> list[Any]:
    if cls not in types:
        return []
    return level if len(types) == 1 else [item for item in level if type(item) is cls]


class Writer:
    """Encodes one value. A depth is the number of containers around a part of it."""

    __slots__ = ("_buffers", "_by_columns", "_held", "_hole", "_met", "_open", "_registry", "_repeats", "holes", "pack")

    def __init__(self, registry: TypeRegistry, hole: type | None = None, met: set[Shape] | None = None) -> None:
        self._registry = registry
        self._hole = hole
        self._met = met
        self.holes: list[Any] = []
        self.pack = packers.pack
        self._buffers: list[bytes | memoryview] = []
        self._held = 0
        self._by_columns = True
        self._open: set[int] = set()
        self._repeats: dict[tuple[int, int], tuple[Any, bytes] | None] = {}

    def encode(self, value: Any) -> bytes:
        """Raises `Fault`."""
        try:
            data = self.write(value, 0)
        except RecursionError:
            raise too_deep() from None
        except Fault:
            packers.renew()
            raise
        if len(data) > INLINE_BYTES:
            packers.renew()
            if len(data) > MAX_VALUE_BYTES:
                raise _too_large()
        return self.finished(data)

    def _large(self, start: bytes, memory: bytes | memoryview, code: bytes = b"") -> bytes:
        """Leave a placeholder, so that the memory is copied once, and not again for each container around it."""
        self._held += len(memory)
        if self._held > MAX_VALUE_BYTES:
            raise _too_large()
        self._buffers.append(memory)
        return start + len(memory).to_bytes(4) + code + buffers.placeholder(len(self._buffers) - 1)

    def finished(self, data: bytes) -> bytes:
        """The data with its placeholders filled."""
        if not self._buffers:
            return data
        pieces = buffers.pieces(data, self._buffers)
        if sum(map(len, pieces)) > MAX_VALUE_BYTES:
            raise _too_large()
        return b"".join(pieces)

    def write(self, value: Any, depth: int) -> bytes:
        cls = type(value)
        if cls in SCALARS:
            return self.scalar(value)
        if cls is self._hole:
            self.holes.append(value)
            return HOLE
        if cls is Buffer:
            return self._buffer(value.view)
        # A large part that appears again and again is encoded twice at most, so the size limit is met quickly.
        if self._repeats and (known := self._repeats.get((id(value), depth))):
            return known[1]
        # A value that contains itself soon gets this deep, so shallow ones needn't pay for the check.
        if watched := depth > 4:
            if id(value) in self._open:
                raise too_deep()
            self._open.add(id(value))
        holes = len(self.holes)
        if cls is list:
            data = self.sequence(value, depth)
        elif cls is dict:
            data = self.mapping(value, depth)
        else:
            start, payload, write = self._lower(value, cls)
            data = start + write(payload, depth)
            if holes != len(self.holes) and is_model(cls):
                raise _unvalidated(cls)
        if watched:
            self._open.discard(id(value))
        if len(data) > 1024 and holes == len(self.holes):
            key = (id(value), depth)
            self._repeats[key] = (value, data) if key in self._repeats else None
        return data

    def scalar(self, value: Any) -> bytes:
        if length_hint(value) > INLINE_BYTES:
            return self._large(buffers.BYTES_START, value) if type(value) is bytes else self._large_text(value)
        try:
            return self.pack(value)
        except OverflowError:
            start, lower = LOWERINGS[int]
            return start + self.pack(lower(value))

    def _large_text(self, text: str) -> bytes:
        # The same text may appear many times, and each appearance must not cost a copy.
        if (known := self._repeats.get((id(text), -1))) is None:
            if len(text) > MAX_VALUE_BYTES:
                raise _too_large()
            data = self._large(buffers.TEXT_START, text.encode(errors="surrogatepass"))
            known = self._repeats[id(text), -1] = (text, data)
        return known[1]

    def _buffer(self, view: memoryview) -> bytes:
        if len(view) > INLINE_BYTES:
            return self._large(buffers.EXTENSION_START, view, Kind.BUFFER.to_bytes())
        return self.pack(msgpack.ExtType(int(Kind.BUFFER), bytes(view)))

    def _clock(self, value: datetime | time) -> list[Any]:
        """A library's zone is followed by its offset, for a reader to whom the zone means something else."""
        parts: list[Any] = LOWERINGS[datetime][1](value)
        zone = type(parts[2])
        if parts[2] is None or zone in LOWERINGS or zone in self._registry.registered:
            return parts
        return parts if (offset := value.utcoffset()) is None else [*parts, offset]

    def _lower(self, value: Any, cls: type) -> tuple[bytes, Any, Callable[[Any, int], bytes]]:
        """The tag, the payload, and what writes the payload."""
        shape = self._registry.shapes.get(cls)
        if shape is None:
            if cls in LOWERINGS:
                start, lower = self._standard_lowering(cls)
                try:
                    return start, lower(value), self._standard(cls)
                except ValueError as error:
                    raise _unencodable(cls, str(error)) from None
            if cls is Record:
                return value.__tag__, lower_record(value), self.fields
            if cls is Unopened:
                return tag(Kind.LIBRARY, value.name.encode()), value.payload, self.library
            shape = self._registry.shape(cls)
            if shape is None:
                if is_lazy_text(cls):
                    return b"", str(value), self.write
                raise _unencodable(cls)
        if self._met is not None:
            self._met.add(shape)
        if shape.kind is Kind.LIBRARY:
            return shape.tag, self._convert(shape, value), self.library
        if shape.kind in _CONVERTED:
            return shape.tag, self._convert(shape, value), self._converted
        return shape.tag, shape.lower(value), self._member if shape.kind is Kind.ENUM else self.fields

    def _standard_lowering(self, cls: type) -> Lowering:
        return (LOWERINGS[cls][0], self._clock) if cls is datetime or cls is time else LOWERINGS[cls]

    def _column_lowering(self, cls: type) -> Lowering | None:
        """For the classes whose payload is written like any other list, dict or scalar."""
        if cls is self._hole:
            raise Unsuitable
        if cls in LOWERINGS and cls not in self._registry.shapes:
            return None if cls is set or cls is frozenset else self._standard_lowering(cls)
        shape = self._registry.shape(cls)
        if shape is None or shape.kind not in RECORDS:
            return None
        if self._met is not None:
            self._met.add(shape)
        return shape.tag, shape.lower

    def plain_records(self, items: list[Any], depth: int) -> bytes | None:
        """A long list of one class's records in one call to msgpack, if their fields are plain."""
        cls = type(items[0])
        shape = None if cls in PLAIN or cls is self._hole or cls in LOWERINGS else self._registry.shape(cls)
        if shape is None or shape.kind not in RECORDS or not _is_plain([shape.lower(items[0])], depth):
            return None
        if len(set(map(type, items))) > 1 or not _are_plain(payloads := shape.lower_all(items), depth):
            return None
        if self._met is not None:
            self._met.add(shape)
        try:
            return pack_quickly(list(zip(repeat(Ext(int(shape.kind), shape.name.encode())), payloads, strict=False)))
        except NOT_QUICK:
            return None

    def by_columns(self, items: list[Any], depth: int) -> bytes | None:
        """A long list, written field by field. None if it must be written item by item after all."""
        if not self._by_columns or depth + LEVELS + 2 >= MAX_DEPTH:
            return None
        holes, held, opened = len(self.holes), self._held, set(self._open)
        # Off for the lists inside this one, and for good after a failure, so that no value is written many times.
        self._by_columns = False
        try:
            data = ColumnWriter(self.write, self._column_lowering).items(items, depth + 1)
            if len(self.holes) == holes:  # holes must be listed in the order of the items
                self._by_columns = True
                return array_header(len(items)) + data
        except (Unsuitable, Fault, ValueError):
            pass
        del self.holes[holes:]
        self._held, self._open = held, opened
        return None

    def _standard(self, cls: type) -> Callable[[Any, int], bytes]:
        if cls is tuple:
            return self.sequence
        if cls is set or cls is frozenset:
            return self._set
        if cls is OrderedDict:
            return self.entries
        return self.mapping if cls is Counter else self._parts

    def _parts(self, payload: Any, depth: int) -> bytes:
        """A standard type's payload. Its list isn't the user's, so it adds no depth, and no step to a fault's path."""
        if type(payload) is not list:
            return self.scalar(payload)
        return array_header(len(payload)) + b"".join([self.write(part, depth) for part in payload])

    def _member(self, payload: list[Any], depth: int) -> bytes:
        """A member is found by its name, so a value that can't be stored is left out."""
        try:
            return self._parts(payload, min(depth, MAX_DEPTH - _SCAN_LEVELS))
        except Fault:
            self._open.clear()
            return self._parts([payload[0], None], depth)

    def _convert(self, shape: Shape, value: Any) -> Any:
        try:
            return shape.lower(value)
        except (HeadraceError, RecursionError):
            raise
        except Exception as error:
            why = f"its `encode` raised {type(error).__name__}: {error}"
            raise _unencodable(type(value), str(error) if shape.kind is Kind.LIBRARY else why) from error

    def library(self, payload: Any, depth: int) -> bytes:
        """The path through a payload would mean nothing to the user, so a fault names the value as a whole."""
        try:
            return self._converted(payload, depth)
        except Fault as fault:
            if fault.code == "unencodable_value" and not fault.problem.startswith("holds"):
                fault.problem = f"holds an item that {fault.problem}"
            fault.steps = []
            raise

    def _converted(self, payload: Any, depth: int) -> bytes:
        if depth >= MAX_DEPTH:
            raise too_deep()
        return self.write(payload, depth + 1)

    def whole(self, container: Any, items: Iterable[Any], depth: int) -> bytes | None:
        """A list or dict in one call to msgpack, if it is plain."""
        if len(container) > _FEW:
            plain = _is_plain(container, depth)
        else:
            plain = _all_scalars(map(type, items)) and (items is container or _all_scalars(map(type, container)))
            plain = plain and sum(map(length_hint, items)) <= INLINE_BYTES
        try:
            return pack_quickly(container) if plain else None
        except NOT_QUICK:
            return None

    def sequence(self, items: list[Any], depth: int) -> bytes:
        if depth >= MAX_DEPTH:
            raise too_deep()
        if data := self.whole(items, items, depth):
            return data
        if len(items) > _FEW and (data := self.plain_records(items, depth) or self.by_columns(items, depth)):
            return data
        parts: list[bytes] = []
        size = 0
        for item in items:
            try:
                data = self.write(item, depth + 1)
            except Fault as fault:
                raise fault.at(len(parts)) from fault.__cause__
            parts.append(data)
            if (size := size + len(data)) > MAX_VALUE_BYTES:
                raise _too_large()
        return array_header(len(parts)) + b"".join(parts)

    def _set(self, members: list[Any], depth: int) -> bytes:
        if depth >= MAX_DEPTH:
            raise too_deep()
        encoded = [self.key(member, depth + 1) for member in members]
        return array_header(len(members)) + b"".join(sorted(encoded))

    def key(self, key: Any, depth: int) -> bytes:
        """A dict's key or a set's member."""
        holes = len(self.holes)
        try:
            data = self.write(key, depth)
            if len(self.holes) != holes:
                raise Fault("is planned, and so can't be hashed yet. Build it in `hr.apply`.", "planned_value_computed")
        except Fault as fault:
            fault.steps = []
            fault.problem = f"has a key or member that {fault.problem}"
            raise
        return self.finished(data)  # keys are sorted by their real bytes

    def entries(self, entries: dict[Any, Any], depth: int, attributes: bool = False) -> bytes:
        """A dict in its own order."""
        if depth >= MAX_DEPTH:
            raise too_deep()
        if data := self.whole(entries, entries.values(), depth):
            return data
        parts: list[bytes] = []
        size = 0
        for key, item in entries.items():
            name = self.scalar(key) if type(key) is str else self.key(key, depth + 1)
            try:
                if attributes and type(key) is int and type(item) is dict:
                    data = self.entries(item, depth, True)
                else:
                    data = self.write(item, depth + (not attributes or type(key) is str))
            except Fault as fault:
                if not attributes or type(key) is str:
                    fault.at(Field(key) if attributes else key)
                raise
            parts += (name, data)
            if (size := size + len(name) + len(data)) > MAX_VALUE_BYTES:
                raise _too_large()
        return map_header(len(parts) // 2) + b"".join(parts)

    mapping = entries

    def fields(self, payload: dict[Any, Any], depth: int) -> bytes:
        return self.entries(payload, depth, True)
