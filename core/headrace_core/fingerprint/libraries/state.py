"""Libraries whose state can't be read in the usual way, or doesn't affect a result."""

import csv
import decimal
from collections.abc import Mapping, Set
from typing import Any

from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.polars_plans import scans_files
from headrace_core.fingerprint.traversal.walk import Walk

FROZEN = {"datetime", "fractions", "uuid", "zoneinfo"}
"""The modules whose objects can't change, and need no watching."""
LOGGING = {"logging", "structlog", "loguru"}
REGISTRY_KEPT_IN = {"pickle": "copyreg", "_pickle": "copyreg", "_csv": "csv"}
"""For a package that keeps its registrations in another, that other package."""
_HASH_ORDERED = {"rpds", "immutables", "pyrsistent"}
_ARROW_FILES = {("pyarrow", "FileSystemDataset"), ("pyarrow", "FileFragment")}
_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict".split()  # noqa: SIM905


def is_logger(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in LOGGING and "Logger" in base.__name__ for base in kind.__mro__)


def is_hash_ordered(kind: type) -> bool:
    """Whether it is an immutable map or set that lists its items in an order that differs between processes."""
    return kind.__module__.partition(".")[0] in _HASH_ORDERED and issubclass(kind, Mapping | Set)


def reads_files_later(value: Any) -> bool:
    """Whether it stands for files that it reads in native code, as a polars scan or an Arrow dataset does.

    Noting those files wouldn't do. It remembers their list and layout, so its answer may not match what they now hold.
    """
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(value).__mro__}
    return scans_files(value) or not classes.isdisjoint(_ARROW_FILES)


def describe_decimal_context(walk: Walk, vertex: Vertex, context: decimal.Context) -> None:
    """Arithmetic sets a context's flags but never reads them, so they count only if the user's code does."""

    def raised(signals: Mapping[Any, bool]) -> list[str]:
        return sorted(signal.__name__ for signal, on in signals.items() if on)

    def settings() -> object:
        limits = context.prec, context.Emin, context.Emax, context.clamp
        return *limits, context.rounding, context.capitals, raised(context.traps)

    vertex.write("decimal context", walk.watch.result(settings))
    walk.if_mentioned.append(("flags", lambda: vertex.write(walk.watch.result(lambda: raised(context.flags)))))


def link_csv_dialects(walk: Walk, root: Vertex) -> None:
    def read() -> object:
        dialects = {name: csv.get_dialect(name) for name in sorted(csv.list_dialects())}
        return [(name, *(getattr(dialect, option) for option in _DIALECT)) for name, dialect in dialects.items()]

    if "csv.list_dialects" not in walk.ignore:
        root.add(vertex := Vertex(None, "what is registered in `csv.list_dialects`"))
        vertex.write(walk.watch.result(read))
