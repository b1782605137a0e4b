"""The standard library's types that MessagePack lacks. The numbers are part of the stored format."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from headrace_core.values.missing import MISSING, Missing
from headrace_core.values.numerals import Numeral, digits
from headrace_core.values.wire import Kind, tag


class Standard(NamedTuple):
    number: int
    cls: type
    lower: Callable[[Any], Any]
    """Gives the payload, or raises ValueError with the reason why this value has none."""
    build: Callable[[Any], Any]


_FACTORIES = {"None": None} | {cls.__name__: cls for cls in (list, dict, set, int, float, str, bool, tuple, Counter)}


def _lower_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return [name, dict(value)]
    raise ValueError("its default_factory is code, which isn't stored; pass dict(...) of it")


def _lower_clock(value: datetime | time) -> list[Any]:
    zone = value.tzinfo
    # pydantic parses offsets into a class of its own, which is nothing more than a fixed offset.
    if zone is not None and type(zone).__module__.startswith("pydantic_core"):
        zone = timezone(zone.utcoffset(None) or timedelta())
    return [(value if zone is None else value.replace(tzinfo=None)).isoformat(), value.fold, zone]


def _clock_builder(cls: type[datetime] | type[time]) -> Callable[[Any], Any]:
    def build(parts: list[Any]) -> Any:
        value, fold, zone = cls.fromisoformat(parts[0]), parts[1], parts[2]
        if len(parts) == 3:
            return value.replace(fold=fold, tzinfo=zone) if fold or zone is not None else value
        # A library's zone comes with the offset that it had. That keeps the instant right in a process that lacks the
        # library, or where the zone means something else, as dateutil's `tzlocal` does on another machine.
        value = value.replace(fold=fold, tzinfo=zone if isinstance(zone, tzinfo) else None)
        return value if value.utcoffset() == parts[3] else value.replace(tzinfo=timezone(parts[3]))

    return build


def _lower_timezone(value: timezone) -> list[Any]:
    offset, name = value.utcoffset(None), value.tzname(None)
    microseconds = offset // timedelta(microseconds=1)
    return [microseconds] if name == timezone(offset).tzname(None) else [microseconds, name]


@lru_cache(maxsize=256)
def _timezone(microseconds: int, *name: str) -> timezone:
    return timezone(timedelta(microseconds=microseconds), *name)


def _lower_zone(value: ZoneInfo) -> str:
    if not value.key:
        raise ValueError("it was read from a file, and has no key")
    return value.key


def _lower_int(value: int) -> bytes:
    return value.to_bytes(value.bit_length() // 8 + 1, signed=True)


STANDARD = (
    Standard(0, Missing, lambda _: None, lambda _: MISSING),
    Standard(1, tuple, list, tuple),
    Standard(2, set, list, set),
    Standard(3, frozenset, list, frozenset),
    Standard(4, int, _lower_int, lambda data: int.from_bytes(data, signed=True)),
    # Through a memoryview, because bytearray(n) would allocate whatever a damaged payload says.
    Standard(5, bytearray, bytes, lambda data: bytearray(memoryview(data))),
    Standard(6, complex, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    Standard(7, Decimal, lambda number: str(number).replace("e", "E"), Decimal),
    Standard(8, UUID, lambda uuid: uuid.bytes, lambda data: UUID(bytes=data)),
    Standard(9, date, date.isoformat, date.fromisoformat),
    Standard(10, time, _lower_clock, _clock_builder(time)),
    Standard(11, datetime, _lower_clock, _clock_builder(datetime)),
    Standard(12, timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
    Standard(13, timezone, _lower_timezone, lambda parts: _timezone(*parts)),
    Standard(14, ZoneInfo, _lower_zone, ZoneInfo),
    Standard(15, PurePosixPath, str, PurePosixPath),
    Standard(16, PureWindowsPath, str, PureWindowsPath),
    Standard(17, PosixPath, str, PosixPath),
    Standard(18, WindowsPath, str, WindowsPath),
    Standard(19, OrderedDict, lambda ordered: dict(ordered.items()), OrderedDict),
    Standard(20, Counter, dict, Counter),
    Standard(21, defaultdict, _lower_defaultdict, lambda p: defaultdict(_FACTORIES[p[0]], p[1])),
    Standard(22, deque, lambda queue: [list(queue), queue.maxlen], lambda parts: deque(*parts)),
    Standard(23, Fraction, lambda ratio: [ratio.numerator, ratio.denominator], lambda p: Fraction(p[0], p[1])),
    Standard(24, IPv4Address, str, IPv4Address),
    Standard(25, IPv6Address, str, IPv6Address),
    Standard(26, IPv4Network, str, IPv4Network),
    Standard(27, IPv6Network, str, IPv6Network),
    Standard(28, IPv4Interface, str, IPv4Interface),
    Standard(29, IPv6Interface, str, IPv6Interface),
    Standard(30, Numeral, digits, Numeral),
)

LOWERINGS = {entry.cls: (tag(Kind.STANDARD, entry.number.to_bytes()), entry.lower) for entry in STANDARD}
