"""A blob travels in chunks, so that no single write stalls the server."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

from headrace_broker.store import CHUNK_BYTES


def split(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces that are neither empty nor over `CHUNK_BYTES`."""
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK_BYTES):
            yield chunk[start : start + CHUNK_BYTES]


def read_chunks(stream: BinaryIO) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")
