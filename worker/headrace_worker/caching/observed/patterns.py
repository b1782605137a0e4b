"""The files that a glob pattern may stand for. Readers expand one differently, so this covers what any of them finds.

polars and DuckDB both match hidden names and follow links to folders. Neither expands braces, and pyarrow expands
nothing.
"""

import glob
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, product

_MOST_SPELLINGS = 3**6
"""Enough for six folders like `.*` in one pattern. Text with more is a regular expression."""


def matches(pattern: str, folder: str, most: int) -> list[str]:
    """A relative pattern starts in `folder`, and its matches are relative too."""
    found: dict[str, None] = {}
    for spelling in _spellings(pattern):
        paths = glob.iglob(spelling, root_dir=folder, recursive=True, include_hidden=True)
        found |= dict.fromkeys(islice((path for path in paths if path not in found), most - len(found)))
    return list(found)


def _spellings(pattern: str) -> Iterator[str]:
    """Patterns for Python's `glob`."""
    *folders, name = pattern.split("/")
    for chosen in islice(product(*map(_with_dots, folders)), _MOST_SPELLINGS):
        yield "/".join([*chosen, name])
    if "\\" in pattern and not pattern.startswith("\\"):  # To DuckDB, a backslash separates folders on any system.
        yield pattern.replace("\\", "/")


def _with_dots(folder: str) -> list[str]:
    """To polars, a folder's pattern that starts with a dot can match `.` and `..` too."""
    return [
        folder,
        *(dots for dots in (".", "..") if folder[:1] == "." and folder != dots and fnmatchcase(dots, folder)),
    ]
