"""Values as bytes, with their types kept, and checks of values against annotations. See `docs/values.md`."""

from headrace_core.values.canonical_form import canonical
from headrace_core.values.checker import Checker
from headrace_core.values.codec import Codec, Keep
from headrace_core.values.field_types import field_type
from headrace_core.values.missing import MISSING, Missing
from headrace_core.values.printing import to_json
from headrace_core.values.projection import project
from headrace_core.values.reader import Load
from headrace_core.values.records import Record
from headrace_core.values.wire import (
    CODEC_VERSION,
    INLINE_BYTES,
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    blob_ref,
    blobs_in,
    fill,
    split_arguments,
)

__all__ = [
    "CODEC_VERSION",
    "INLINE_BYTES",
    "MAX_DEPTH",
    "MAX_VALUE_BYTES",
    "MISSING",
    "Checker",
    "Codec",
    "Keep",
    "Load",
    "Missing",
    "Record",
    "blob_ref",
    "blobs_in",
    "canonical",
    "field_type",
    "fill",
    "project",
    "split_arguments",
    "to_json",
]
