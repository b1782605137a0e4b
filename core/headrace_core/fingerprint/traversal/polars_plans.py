"""What a polars expression or lazy frame holds. It is kept in native code, and shows only in the serialized plan."""

import re
from typing import Any

_SCANS = (b"\xa5Paths", b"\xaaPythonScan")
"""As they are spelled in the MessagePack of a query's plan."""
_PICKLE = re.compile(rb"\x80[\x04\x05]\xcc*\x95.{1,12}\x00{5}\xcc*\x8c", re.DOTALL)
"""The start of a pickle: protocol, frame length and a module's name. MessagePack puts 0xcc before each high byte."""


def scans_files(value: Any) -> bool:
    if not _is_polars(value, "LazyFrame"):
        return False
    plan = value.__getstate__()
    return any(step in plan for step in _SCANS)


def holds_python_function(value: Any) -> bool:
    """As after `map_elements`. The plan has a pickle of the function, which may be no more than its name."""
    if not _is_polars(value, "Expr", "LazyFrame"):
        return False
    try:
        return bool(_PICKLE.search(value.__getstate__()))
    except Exception as error:  # polars needs cloudpickle for most functions, and has no one class for this error.
        return "pickle" in str(error)


def _is_polars(value: object, *names: str) -> bool:
    return any(base.__name__ in names and base.__module__.startswith("polars.") for base in type(value).__mro__)
