"""The folders that polars' `write_parquet(root, partition_by=...)` writes. It makes them in native code."""

import re
import sys
from collections.abc import Sequence
from types import FrameType

from headrace_worker.caching.observed.states import MAX_FILES

_PLAIN = re.compile(r"[A-Za-z0-9_-]+")
"""What polars puts in a folder's name as it is."""


def partitions_written(frames: Sequence[FrameType]) -> list[str]:
    """Relative to the root. Empty if these frames are no such call, or if any of the names is in doubt."""
    call = next((frame.f_locals for frame in frames if _is_write_parquet(frame)), {})
    keys = call.get("partition_by")
    keys = [keys] if isinstance(keys, str) else keys
    if not isinstance(keys, list | tuple) or not keys or call.get("use_pyarrow"):
        return []
    table, polars = call["self"], sys.modules["polars"]
    schema = table.schema
    if not all(type(key) is str and _PLAIN.fullmatch(key) and key in schema for key in keys):
        return []
    has_plain_types = all(schema[key].is_integer() or schema[key] in (polars.String, polars.Date) for key in keys)
    if not has_plain_types or len(set(keys)) < len(keys):
        return []
    values = table.select(keys).unique()
    rows = values.cast(polars.String).rows() if values.height <= MAX_FILES else []
    if not all(value and _PLAIN.fullmatch(value) for row in rows for value in row):
        return []
    return ["/".join(f"{key}={value}" for key, value in zip(keys, row, strict=True)) for row in rows]


def _is_write_parquet(frame: FrameType) -> bool:
    return frame.f_code.co_name == "write_parquet" and frame.f_globals.get("__name__") == "polars.dataframe.frame"
