"""Whether a library that looks at a path is about to read it or to write it, judging by its functions' names."""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import PurePath
from types import FrameType

from headrace_worker.caching.observed.naming import is_within

_READS = re.compile(r"_?(?:read|scan|load|dataset)")
_POLARS_WRITES = re.compile(r"_to_sink_target|(?:write|sink)_(?:parquet|csv|ipc|ipc_stream|json|ndjson|avro)")


class Intent(Enum):
    UNKNOWN = auto()
    READ = auto()
    REPLACE = auto()
    """It overwrites the file before it returns."""
    WRITE = auto()
    """It writes later, or only to parts of a folder. What is there now may still be read."""


def intent_of(frames: Sequence[FrameType]) -> Intent:
    """`frames` are those of one call to a library, innermost first."""
    names = [frame.f_code.co_name for frame in frames]
    if len(names) > 1 and names[0] == "normalize_filepath" and _POLARS_WRITES.fullmatch(names[1]):
        options = [frame.f_locals for frame in frames if _POLARS_WRITES.fullmatch(frame.f_code.co_name)][-1]
        partly = options.get("partition_by") is not None or options.get("pyarrow_options")
        return Intent.WRITE if partly or options.get("lazy") else Intent.REPLACE
    if "_xl_setup_workbook" in names:  # polars' `write_excel` resolves the path here, and later writes through `open`.
        return Intent.WRITE
    return Intent.READ if any(map(_READS.match, names)) else Intent.UNKNOWN


def was_given(call: FrameType, absolute: str) -> bool:
    """Whether a call to a library holds a path, or a folder above it. If not, the library chose the path itself."""
    values = list(call.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    values += [item for value in values if type(value) is dict for item in value.values()]
    paths = (os.fspath(value) for value in values if issubclass(type(value), str | PurePath))
    return is_within(
        absolute, {os.path.abspath(os.path.expanduser(path)) for path in paths if path and "\0" not in path}
    )
