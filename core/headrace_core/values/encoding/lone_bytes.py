"""A large value that is just `bytes` is stored and loaded without being copied to add or remove its header."""

import io
from collections.abc import Callable, Iterable

from headrace_core.values.encoding.buffers import BYTES_START
from headrace_core.values.wire import INLINE_BYTES, MAX_VALUE_BYTES

_HEADER_BYTES = len(BYTES_START) + 4


class LoneBytes:
    """Stands for the encoding of `value`, which is `header` and then the value itself.

    Other buffers get no such shortcut. They could change between being hashed and being stored.
    """

    __slots__ = ("value",)

    def __init__(self, value: bytes) -> None:
        self.value = value

    @classmethod
    def of(cls, value: bytes, least: int) -> "LoneBytes | None":
        """`None` unless the value is longer than `least`, and small enough to store."""
        return cls(value) if max(least, INLINE_BYTES) < len(value) <= MAX_VALUE_BYTES - _HEADER_BYTES else None

    @property
    def header(self) -> bytes:
        return BYTES_START + len(self.value).to_bytes(4)

    def __len__(self) -> int:
        return _HEADER_BYTES + len(self.value)


Encoded = bytes | LoneBytes
LoadValue = Callable[[str], Encoded]
"""Gives the encoded value in the blob that has a digest."""


def assemble(chunks: Iterable[bytes]) -> Encoded:
    """An encoded value from its chunks. Each is copied as it comes, so that they aren't all in memory."""
    chunks = iter(chunks)
    first = next(chunks, b"")
    header = first[:_HEADER_BYTES] if first.startswith(BYTES_START) else b""
    rest = io.BytesIO()
    rest.write(memoryview(first)[len(header) :])
    rest.writelines(chunks)
    lone = LoneBytes(rest.getvalue())
    if not header:
        return lone.value
    return lone if lone.header == header else header + lone.value
