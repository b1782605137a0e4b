"""An inbox keeps its messages in bundles, so that the store pays once for many."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, zip_longest
from typing import TypeVar

import msgpack

BUNDLE_MESSAGES = 64
BUNDLE_BYTES = 1 << 16
"""A bundle is closed once it reaches either size. `shared/inboxes.lua` has the same figures."""

DELIVERY_BYTES = 4 << 20
_MAX_DEPTH = 512
_DAMAGE = (ValueError, TypeError, msgpack.UnpackException)

Id = TypeVar("Id")

pack = partial(msgpack.packb, use_bin_type=False, buf_size=1024)  # type: ignore[call-arg]
"""Packs bytes as msgpack strings, because Redis's Lua can't read the binary type."""


def wrap(messages: Sequence[bytes]) -> Iterator[bytes]:
    start = 0
    while bundle := messages[start : start + BUNDLE_MESSAGES]:
        bundle = bundle[: bisect_left(list(accumulate(map(len, bundle))), BUNDLE_BYTES) + 1]
        start += len(bundle)
        yield pack(bundle)


def unwrap(bundle: bytes) -> list[bytes]:
    """A damaged bundle gives the messages before the damage, and then its rest as one, for its reader to refuse."""
    try:
        messages = msgpack.unpackb(bundle, raw=True)
        if type(messages) is list and set(map(type, messages)) == {bytes}:
            return messages
    except _DAMAGE:
        pass
    reader = msgpack.Unpacker(raw=True, max_buffer_size=len(bundle) + 1)
    reader.feed(bundle)
    messages, end = [], 0
    with suppress(*_DAMAGE):
        reader.read_array_header()
        while type(message := reader.unpack()) is bytes:
            messages.append(message)
            end = reader.tell()
    return [*messages, bundle[end:]]


class Interleaver:
    """Makes deliveries of the wanted size from bundles whose sizes aren't known until they are read.

    Bundles that don't fit are read again next time, which is waste. So it adapts how many to read from each inbox.
    """

    def __init__(self, shallowest: int = 64) -> None:
        self._shallowest = self.depth = shallowest
        """How many bundles to read from each inbox."""
        self._turn = 0

    def take(self, inboxes: list[list[tuple[Id, bytes]]], limit: int) -> tuple[list[bytes], list[Id]]:
        """Open one bundle of each inbox in turn, until there is enough. Gives the messages and the bundles' ids."""
        messages: list[bytes] = []
        opened: list[Id] = []
        size = depth = 0
        first = self._turn % len(inboxes) if inboxes else 0
        for layer in zip_longest(*inboxes[first:], *inboxes[:first]):
            depth += 1
            for bundle_id, bundle in filter(None, layer):
                messages += unwrap(bundle)
                opened.append(bundle_id)
                size += len(bundle)
                if len(messages) >= limit or size >= DELIVERY_BYTES:
                    self._turn += len(opened)
                    self.depth = depth + depth // 4
                    return messages, opened
        if depth >= self.depth:
            room = min(limit // len(messages), DELIVERY_BYTES // max(size, 1))
            self.depth = min(depth * max(room, 2), _MAX_DEPTH)
        elif limit > 0:  # The inboxes are drained, and what comes next may be far larger.
            self.depth = max(min(self.depth, 4 * depth), self._shallowest)
        return messages, opened
