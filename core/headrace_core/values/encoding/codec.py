"""The codec: an app's one entry point for encoding and decoding values."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from headrace_core.values.encoding.lone_bytes import LoadValue
from headrace_core.values.encoding.reader import read
from headrace_core.values.encoding.registry import Convert, TypeRegistry
from headrace_core.values.encoding.shapes import Shape
from headrace_core.values.encoding.writer import HOLE, Writer
from headrace_core.values.faults import Fault
from headrace_core.values.wire import INLINE_BYTES, NOT_QUICK, array_header, map_header, pack_quickly, packers

Keep = Callable[[bytes], bytes]
"""Stores a large encoded value as a blob, and gives the reference that stands for it."""

H = TypeVar("H")
T = TypeVar("T")


def _quick(value: Any) -> bool:
    """Whether this is a scalar that msgpack takes as it is, and that is sure to stay inline."""
    cls = type(value)
    if cls is int:
        return -(2**63) <= value < 2**64  # type: ignore[no-any-return]
    if cls is str or cls is bytes:
        return len(value) < INLINE_BYTES // 8
    return value is None or cls is float or cls is bool


class Codec:
    """Keeps each value and its exact type. It may be shared between threads.

    A `lenient` codec decodes an instance of a class that it doesn't know to plain data, where another refuses.
    """

    def __init__(self, lenient: bool = False) -> None:
        self.lenient = lenient
        self.registry = TypeRegistry()

    @property
    def registered(self) -> Mapping[type, tuple[Convert, Convert]]:
        return MappingProxyType(self.registry.registered)

    def register(self, cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
        """Store instances of exactly `cls` as whatever supported value `encode` gives."""
        self.registry.register(cls, encode, decode)

    def learn(self, annotation: Any) -> None:
        """Note the classes that an annotation can reach, so that they can be decoded wherever they were defined."""
        self.registry.learn(annotation)

    def encode(self, value: Any, where: str = "the value", met: set[Shape] | None = None) -> bytes:
        """`where` starts the message of a refusal. `met` gathers the classes that are stored by name."""
        if _quick(value):
            return packers.pack(value)
        try:
            return Writer(self.registry, None, met).encode(value)
        except Fault as fault:
            raise fault.refusal(where) from fault.__cause__

    def decode(self, data: bytes, load: LoadValue | None = None, met: set[Shape] | None = None) -> Any:
        """`load` gives the bytes stored under a digest. Whatever it raises passes through."""
        return read(data, self.registry, self.lenient, load, met)

    def template(
        self, value: Any, hole: type[H], where: str = "the value", met: set[Shape] | None = None
    ) -> tuple[tuple[bytes, ...], list[H]]:
        """Encode around the instances of `hole`: gives n + 1 fragments for `fill`, and the n holes in order."""
        if type(value) is hole:
            return (b"", b""), [value]
        if type(value) is list and value and type(value[0]) is hole and len(set(map(type, value))) == 1:
            return (array_header(len(value)), *[b""] * len(value)), value.copy()  # how a fan is gathered
        writer = Writer(self.registry, hole, met)
        try:
            data = writer.encode(value)
        except Fault as fault:
            raise fault.refusal(where) from fault.__cause__
        return tuple(data.split(HOLE)) if writer.holes else (data,), writer.holes

    def scalars(self, arguments: dict[str, Any]) -> bytes | None:
        """Named arguments in one go, if all are small scalars."""
        for value in arguments.values():
            if type(value) is not int and not _quick(value):
                return None
        try:
            return pack_quickly(arguments)
        except NOT_QUICK:
            return None

    def arguments(
        self, arguments: dict[str, Any], hole: type[H], keep: Keep, nested: set[int] | None = None
    ) -> tuple[tuple[bytes, ...], list[H]]:
        """`template` for named arguments. One without holes that is over `INLINE_BYTES` becomes `keep(encoded)`.

        `nested` gathers the `id` of each that has a hole somewhere inside it.
        """
        pack = packers.pack
        fragments: list[bytes] = []
        holes: list[H] = []
        current = map_header(len(arguments))
        for name, value in arguments.items():
            current += pack(name)
            if type(value) is hole:
                fragments.append(current)
                holes.append(value)
                current = b""
            elif _quick(value):
                current += pack(value)
            else:
                (first, *rest), found = self.template(value, hole, f"argument {name!r}")
                current += keep(first) if not found and len(first) > INLINE_BYTES else first
                if found:
                    fragments += (current, *rest[:-1])
                    holes += found
                    current = rest[-1]
                    if nested is not None:
                        nested.add(id(value))
        fragments.append(current)
        return tuple(fragments), holes
