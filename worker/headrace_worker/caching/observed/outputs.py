"""Where an attempt has written. A hit writes nothing outside the workspace, so a result depends on these products.

A temporary file, a log, a library's cache and a folder that was only made are no products. They count only if the
result names them.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from headrace_worker.caching.observed.exclusions import is_excluded
from headrace_worker.caching.observed.naming import folders_above, is_pattern, is_within, paths_among
from headrace_worker.caching.observed.states import MAX_FILES, Location

_SEPARATOR = re.compile(r"[/']")
"""Between the parts of a path, or around one in a query."""


class Outputs:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._others: set[str] = set()
        self._products: dict[str, str] = {}
        """As the attempt named them, by absolute path."""
        self._parts: dict[str, set[str]] = {}
        """For each product that is a folder and was written only in known parts, those parts."""

    def add(self, path: str, *, is_product: bool, parts: Sequence[str] = ()) -> None:
        absolute = self._location.absolute(path)
        if is_product and not self.has_too_many_products():
            if parts and absolute not in self._products:
                self._parts[absolute] = set()
            if parts and absolute in self._parts and len(self._parts[absolute]) <= MAX_FILES:
                self._parts[absolute].update(parts)
            else:
                self._parts.pop(absolute, None)
            self._products.setdefault(absolute, path)
        elif not is_product and len(self._others) <= MAX_FILES:
            self._others.add(absolute)

    def has(self, absolute: str) -> bool:
        return absolute in self._products or absolute in self._others

    def has_too_many_products(self) -> bool:
        return len(self._products) > MAX_FILES

    def products(self) -> list[str]:
        """The products that are still on the disk."""
        left = (absolute for absolute in self._products if os.path.lexists(absolute))
        return [path for absolute in left for path in self._written_in(absolute)]

    def covers(self, absolute: str) -> bool:
        """Whether the attempt was seen to write there, in it, or to a product that holds it."""
        written = (*self._products, *self._others)
        return is_within(absolute, set(self._products)) or any(is_within(path, {absolute}) for path in written)

    def _written_in(self, absolute: str) -> list[str]:
        """If a part isn't where it was expected, the whole folder counts."""
        path, parts = self._products[absolute], sorted(self._parts.get(absolute, ()))
        if parts and all(os.path.isdir(os.path.join(absolute, part)) for part in parts):
            return [os.path.join(path, part) for part in parts]
        return [path]

    def named_among(self, values: Iterable[object]) -> Iterator[str]:
        """The paths and patterns that lead to an output that is no product, into one, or to a folder that holds one.

        It doesn't go through `values` unless the attempt has left such an output on the disk.
        """
        if not self._others:
            return
        if len(self._others) > MAX_FILES:  # Some weren't noted, so any path may be one of them.
            yield from paths_among(values)
            return
        left = [path for path in self._others if os.path.lexists(path)]
        outputs = {real for real in map(os.path.realpath, left) if not is_excluded(real)}
        if not outputs:
            return
        folders = folders_above(outputs)
        parts = {part for path in (*left, *outputs) for part in _SEPARATOR.split(path)} - {""}
        for name in paths_among(value for value in values if _may_name(value, parts)):
            if is_pattern(name):
                named = any(is_within(self._real(match), outputs) for match in self._location.matches(name))
            else:
                named = (real := self._real(name)) in folders or is_within(real, outputs)
            if named:
                yield name

    def _real(self, path: str) -> str:
        return os.path.realpath(self._location.absolute(path))


def _may_name(value: object, parts: set[str]) -> bool:
    """A result may hold millions of texts. Only those with a part of an output's path are looked up on the disk."""
    if not isinstance(value, str):
        return isinstance(value, PurePath)
    if "/" in value or "'" in value:
        return value.startswith("file:") or not parts.isdisjoint(_SEPARATOR.split(value))
    return str.__str__(value) in parts or "*" in value
