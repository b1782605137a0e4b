"""Values as bytes, with their types kept, and checks of values against annotations. See `docs/values.md`."""

from headrace_core.values.checking.checker import Checker
from headrace_core.values.checking.field_types import field_type
from headrace_core.values.display.printing import to_json
from headrace_core.values.encoding.canonical_form import canonical
from headrace_core.values.encoding.codec import Codec, Keep
from headrace_core.values.encoding.reader import Load
from headrace_core.values.encoding.shapes import Record
from headrace_core.values.introspection.projection import items_of, project
from headrace_core.values.missing import MISSING, Missing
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
    "items_of",
    "project",
    "split_arguments",
    "to_json",
]
