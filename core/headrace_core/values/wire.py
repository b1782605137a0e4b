"""The wire format, and what can be done to encoded values without decoding them.

A value is one MessagePack object. Whatever MessagePack lacks is the array `[tag, payload]`, where the tag is an
extension. Nothing records a length in bytes of what it contains, so one encoded value can take another's place.
"""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgpack
import msgspec

from headrace_core.errors import HeadraceError

CODEC_VERSION = 1
INLINE_BYTES = 64 * 1024
MAX_VALUE_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 200

SCALARS: frozenset[type] = frozenset({type(None), bool, int, float, str, bytes})
PLAIN = SCALARS | {list, dict}


class Kind(IntEnum):
    """The extension codes. A blob and a buffer stand alone. The others are tags, and most hold a class's name."""

    STANDARD = 0
    DATACLASS = 1
    NAMED_TUPLE = 2
    MODEL = 3
    ENUM = 4
    REGISTERED = 5
    BLOB = 6
    URL = 7
    SECRET = 8
    SUBCLASS = 9
    LIBRARY = 10
    BUFFER = 11


RECORDS = (Kind.DATACLASS, Kind.NAMED_TUPLE, Kind.MODEL)
"""The kinds whose payload is a dict of fields."""


class Buffer:
    """Raw memory in the payload of a library's value, such as an array's items. Making one copies nothing."""

    __slots__ = ("view",)

    def __init__(self, memory: Any) -> None:
        self.view = memoryview(memory).cast("B")

    def __eq__(self, other: object) -> bool:
        return type(other) is Buffer and self.view == other.view


class _Packers(threading.local):
    """A packer costs more to make than a small value does to pack, so each thread keeps one."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        """Let go of a buffer that a large value has grown."""
        self.pack: Callable[[Any], bytes] = msgpack.Packer(strict_types=True, unicode_errors="surrogatepass").pack


packers = _Packers()

pack_quickly = msgspec.msgpack.Encoder().encode
"""For data that is known to be plain. It gives the bytes that msgpack does in a third of the time, but takes other
types too, and raises one of `NOT_QUICK` for a huge int or a lone surrogate."""
NOT_QUICK = (OverflowError, UnicodeEncodeError)


def tag(kind: Kind, data: bytes) -> bytes:
    """The start of a tagged value: the encoded payload completes it."""
    return b"\x92" + packers.pack(msgpack.ExtType(int(kind), data))


@lru_cache(maxsize=64)
def array_header(count: int) -> bytes:
    return _header(count, 0x90, b"\xdc", b"\xdd")


@lru_cache(maxsize=64)
def map_header(count: int) -> bytes:
    return _header(count, 0x80, b"\xde", b"\xdf")


def _header(count: int, short: int, medium: bytes, long: bytes) -> bytes:
    if count < 16:
        return (short + count).to_bytes()
    return medium + count.to_bytes(2) if count < 65536 else long + count.to_bytes(4)


def damaged(reason: object) -> HeadraceError:
    return HeadraceError(
        "damaged_value",
        f"A stored value can't be read ({str(reason)[:200] or type(reason).__name__}). Its bytes were changed, or "
        "weren't written by Headrace. Run the step that produced it again.",
    )


def fill(fragments: Sequence[bytes], values: Sequence[bytes]) -> bytes:
    """Complete a template with one encoded value for each of its holes."""
    if len(fragments) != len(values) + 1:
        raise ValueError(f"a template with {len(fragments) - 1} holes was given {len(values)} values")
    if not values:
        return fragments[0]
    parts = [b""] * (2 * len(values) + 1)
    parts[::2] = fragments
    parts[1::2] = values
    return b"".join(parts)


# An extension of 44 bytes: a mark that makes chance matches rare, 32 bytes of digest and 8 of size.
_BLOB_START = b"\xc7\x2c\x06blob"
# The lookahead keeps a chance match from swallowing the start of a real reference.
_BLOB = re.compile(re.escape(_BLOB_START) + b"(?=(.{32})(.{8}))", re.DOTALL)


def blob_ref(digest: str, size: int) -> bytes:
    """An encoded value that stands for the encoded value stored under a hex SHA-256."""
    raw = bytes.fromhex(digest)
    if len(raw) != 32:
        raise ValueError(f"{digest!r} is not a hex SHA-256")
    return _BLOB_START + raw + size.to_bytes(8)


def blob_digest(extension: bytes) -> str:
    if len(extension) != 44:
        raise damaged("a malformed blob reference")
    return extension[4:36].hex()


def blobs_in(data: bytes) -> list[tuple[str, int]]:
    """The digest and size of each reference. A user's bytes that look like a reference are listed too."""
    start = data.find(_BLOB_START)  # much faster than the pattern, over a large value that has none
    return [(digest.hex(), int.from_bytes(size)) for digest, size in _BLOB.findall(data, start)] if start >= 0 else []


def scanner(data: bytes) -> msgpack.Unpacker:
    """An unpacker over `data`, whose `skip` checks a value's structure without building it."""
    unpacker = msgpack.Unpacker(
        max_buffer_size=len(data) or 1, read_size=len(data) or 1, max_array_len=0, unicode_errors="surrogatepass"
    )
    unpacker.feed(data)
    return unpacker


POSITIONAL = "*"
"""Among the arguments of a decorated function, the entry that says how many of them were passed by position."""


def without_positional(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != POSITIONAL}


def split_arguments(data: bytes) -> dict[str, bytes]:
    """Each argument's encoded bytes, from an encoded dict of arguments."""
    unpacker = scanner(data)
    arguments = {}
    try:
        for _ in range(unpacker.read_map_header()):
            name = unpacker.unpack()
            if type(name) is not str:
                raise ValueError("an argument without a name")
            start = unpacker.tell()
            unpacker.skip()
            arguments[name] = data[start : unpacker.tell()]
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise damaged(error) from error
    if unpacker.tell() != len(data):
        raise damaged("bytes after its end")
    return arguments


def split_list(data: bytes) -> list[bytes]:
    """Each item's encoded bytes, from an encoded list."""
    unpacker = scanner(data)
    try:
        count, bounds = unpacker.read_array_header(), [unpacker.tell()]
        for _ in range(count):
            unpacker.skip()
            bounds.append(unpacker.tell())
    except (ValueError, msgpack.UnpackException) as error:
        raise damaged(error) from error
    return [data[start:end] for start, end in pairwise(bounds)]
