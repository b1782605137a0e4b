"""Encoding a long list of similar values field by field, which keeps the loops over its items in C.

It gives the same bytes as writing the items one by one. It keeps no track of where a value sits, so when anything is
wrong the writer starts again one by one, and that gives the error.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, chain, pairwise, repeat
from operator import length_hint
from typing import Any

from headrace_core.values.wire import (
    INLINE_BYTES,
    MAX_VALUE_BYTES,
    NOT_QUICK,
    SCALARS,
    array_header,
    map_header,
    pack_quickly,
)

LEVELS = 6
"""How far below the list it goes. The bound keeps shared or circular values from multiplying."""
_ROWS = 1024
_MOST_ITEMS = 100_000

Lowering = tuple[bytes, Callable[[Any], Any]]
"""A class's tag, and the function that gives a value's payload."""


class Unsuitable(Exception):
    """The list must be written one item at a time."""


class ColumnWriter:
    def __init__(self, write: Callable[[Any, int], bytes], lowering: Callable[[type], Lowering | None]) -> None:
        """`write` takes one value and its depth. It gets the values for whose class there is no `lowering`."""
        self._write = write
        self._lowering = lowering

    def items(self, items: list[Any], depth: int) -> bytes:
        """The encoded items, one after another."""
        starts = range(0, len(items), _ROWS)
        blocks = ([b"".join(self._column(items[start : start + _ROWS], depth, LEVELS))] for start in starts)
        return b"".join(chain.from_iterable(_bounded(blocks)))

    def _column(self, values: Sequence[Any], depth: int, levels: int) -> list[bytes]:
        return _bounded([self._encoded(values, depth, levels)])[0]

    def _encoded(self, values: Sequence[Any], depth: int, levels: int) -> list[bytes]:
        types = set(map(type, values))
        if types <= SCALARS:
            if types.isdisjoint((str, bytes)) or sum(map(length_hint, values)) <= INLINE_BYTES * 16:
                try:
                    return list(map(pack_quickly, values))
                except NOT_QUICK:
                    pass
        elif len(types) > 1:
            groups = ([value for value in values if type(value) is cls] for cls in types)
            encoded = _bounded(self._encoded(group, depth, levels) for group in groups)
            return list(
                map(next, map(dict(zip(types, map(iter, encoded), strict=True)).__getitem__, map(type, values)))
            )
        elif len(distinct := dict(zip(map(id, values), values, strict=True))) * 2 <= len(values):
            # Members of enums and time zones repeat.
            once = dict(zip(distinct, self._encoded(list(distinct.values()), depth, levels), strict=True))
            return list(map(once.__getitem__, map(id, values)))
        elif levels and (rows := self._of_one_type(values, types.pop(), depth, levels)) is not None:
            return rows
        return list(chain.from_iterable(_bounded([self._write(value, depth)] for value in values)))

    def _of_one_type(self, values: Sequence[Any], cls: type, depth: int, levels: int) -> list[bytes] | None:
        start = b""
        if cls is not list and cls is not dict:
            if (lowering := self._lowering(cls)) is None:
                return None
            start, values = lowering[0], list(map(lowering[1], values))
            cls = type(values[0])
        if cls is dict:
            return self._dicts(start, values, depth + 1, levels - 1)
        if cls is list:
            return self._lists(start, values, depth + 1, levels - 1)
        return list(map(start.__add__, self._column(values, depth, 0)))

    def _dicts(self, start: bytes, dicts: Sequence[Any], depth: int, levels: int) -> list[bytes] | None:
        keys = list(chain.from_iterable(dicts)) if sum(map(len, dicts)) <= _MOST_ITEMS else []
        names = list(dicts[0])
        if not keys or not {str, int}.issuperset(map(type, keys)) or keys != names * len(dicts):
            return None
        columns = zip(*map(dict.values, dicts), strict=True)
        return self._rows(start + map_header(len(names)), self._column(names, depth, 0), columns, depth, levels)

    def _lists(self, start: bytes, lists: Sequence[Any], depth: int, levels: int) -> list[bytes] | None:
        sizes = list(map(len, lists))
        if sum(sizes) > _MOST_ITEMS:
            return None
        if 0 < min(sizes) == max(sizes) <= len(lists):
            columns = zip(*lists, strict=True)
            return self._rows(start + array_header(sizes[0]), [b""] * sizes[0], columns, depth, levels)
        flat = self._column(list(chain.from_iterable(lists)), depth, levels)
        spans = pairwise(accumulate(sizes, initial=0))
        return [start + array_header(end - first) + b"".join(flat[first:end]) for first, end in spans]

    def _rows(self, start: bytes, keys: list[bytes], columns: Iterable[Any], depth: int, levels: int) -> list[bytes]:
        encoded = _bounded(self._encoded(column, depth, levels) for column in columns)
        if sum(map(len, keys)) * len(encoded[0]) > MAX_VALUE_BYTES:
            raise Unsuitable
        parts = chain.from_iterable(zip(map(repeat, [start + keys[0], *keys[1:]]), encoded, strict=True))
        return list(map(b"".join, zip(*parts, strict=False)))


def _bounded(columns: Iterable[list[bytes]]) -> list[list[bytes]]:
    """Stops as soon as the columns pass the limit for one value."""
    taken, size = [], 0
    for column in columns:
        taken.append(column)
        if (size := size + sum(map(len, column))) > MAX_VALUE_BYTES:
            raise Unsuitable
    return taken
