"""Finding the format of a library's type, by its class or by its stored name."""

import importlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

_MODULES = {
    "numpy": "numpy_arrays",
    "pandas": "pandas_frames",
    "polars": "polars_frames",
    "pyarrow": "arrow_tables",
    "pytz": "pytz_zones",
    "dateutil": "dateutil_zones",
    "pendulum": "pendulum_times",
}


class Format(NamedTuple):
    """All that Headrace does with one type. Each library's module lists its own in `FORMATS`."""

    name: str
    """`library:Type`. It is stored with each value, so it never changes."""
    cls: type
    lower: Callable[[Any], Any]
    """Gives the payload, which must be the same for equal contents. It raises if the value can't be stored exactly."""
    build: Callable[[Any], Any]
    plain: Callable[[Any], Any] = str
    """Gives the contents as built-in values, to be printed as JSON."""
    summary: Callable[[Any], str] | None = None
    """Describes a container in a few words. Its `repr` could take many lines, and show a column of secrets."""
    read: Callable[[Any], Any] | None = None
    """Makes a value from JSON."""
    indexed: bool = False
    """Whether a plan may read `value[key]`."""
    items: Callable[[Any], list[Any]] | None = None
    """Gives what `hr.each` goes through."""
    columns: Callable[[Any], Any] | None = None
    """Gives the names of a table's columns."""
    texts: Callable[[Any], list[Any]] | None = None
    """Gives the parts that may hold text, as built-in values, so that the cache can find paths in a result."""
    family: bool = False
    """Whether it also covers the library's own subclasses of `cls`."""


class Unopened:
    """A value whose library this process lacks. It can be passed on, and encodes to the same bytes again."""

    __slots__ = ("name", "payload")

    def __init__(self, name: str, payload: Any) -> None:
        self.name = name
        self.payload = payload

    def __repr__(self) -> str:
        library, _, cls = self.name.partition(":")
        return f"<{cls}: install {library} to read it>"


def format_of(cls: type) -> Format | None:
    library = str(cls.__module__).partition(".")[0]
    return _format_in(library, cls) if library in _MODULES else None


def format_named(name: str) -> Format | None:
    """Raises `ImportError` if the library isn't installed."""
    library = name.partition(":")[0]
    return next((each for each in _formats(library) if each.name == name), None) if library in _MODULES else None


def table_summary(kind: str, rows: int, columns: int) -> str:
    return f"{kind}({rows:,} row{'s' * (rows != 1)}, {columns:,} column{'s' * (columns != 1)})"


def column_summary(kind: str, length: int, dtype: object) -> str:
    return f"{kind}({length:,} of {dtype!s:.40})"


@lru_cache(maxsize=1024)
def _format_in(library: str, cls: type) -> Format | None:
    formats = {each.cls: each for each in _formats(library)}
    inherited = (formats[base] for base in cls.__mro__ if base in formats and formats[base].family)
    return formats.get(cls) or next(inherited, None)


def _formats(library: str) -> list[Format]:
    formats: list[Format] = importlib.import_module(f"{__package__}.{_MODULES[library]}").FORMATS
    return formats
