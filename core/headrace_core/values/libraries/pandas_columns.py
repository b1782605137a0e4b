"""The values of one pandas column or index, by dtype.

They are stored as numpy arrays, so pandas needs no pyarrow. Going through Arrow would also change columns of objects,
and give bytes that depend on how the frame was put together.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from headrace_core.values.libraries.numpy_arrays import build_array, lower_array
from headrace_core.values.wire import Buffer

_NULLABLE = {"i": pd.arrays.IntegerArray, "u": pd.arrays.IntegerArray, "f": pd.arrays.FloatingArray}
_NULLABLE["b"] = pd.arrays.BooleanArray


def lower_column(column: Any) -> list[Any]:
    """`column` is a series, an index or one of pandas' arrays."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return ["numpy", lower_array(np.asarray(column))]
    array = getattr(column, "array", column)
    if type(array) is pd.arrays.NumpyExtensionArray:
        return ["numpy", lower_array(np.asarray(array))]
    if isinstance(dtype, pd.StringDtype):
        return ["text", *_lower_text(array)]
    if isinstance(dtype, pd.CategoricalDtype):
        return ["category", lower_array(array.codes), array.categories, bool(dtype.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", lower_array(np.asarray(array.tz_convert(None))), dtype.tz]
    if isinstance(dtype, pd.PeriodDtype):
        return ["period", lower_array(array.asi8), dtype.freq]
    if isinstance(dtype, pd.IntervalDtype):
        return ["interval", lower_column(array.left), lower_column(array.right), array.closed]
    if type(array) in _NULLABLE.values():
        # What lies under a missing value is left over from earlier work, so it is zeroed.
        return ["nullable", lower_array(array.to_numpy(dtype.numpy_dtype, na_value=0)), lower_array(array.isna())]
    if isinstance(dtype, pd.SparseDtype):
        places = array.sp_index.to_int_index().indices
        return ["sparse", lower_array(array.sp_values), lower_array(places), len(array), dtype.fill_value, array.kind]
    if isinstance(dtype, pd.ArrowDtype):
        return ["arrow", array.__arrow_array__()]
    raise ValueError(f"the dtype {dtype} is not one of pandas' own")


def build_column(payload: list[Any]) -> Any:
    """A numpy array, or one of pandas' own."""
    match payload:
        case ["numpy", values]:
            return build_array(values)
        case ["text", *parts]:
            return _build_text(*parts)
        case ["category", codes, categories, ordered]:
            return pd.Categorical.from_codes(build_array(codes), dtype=pd.CategoricalDtype(categories, ordered))
        case ["zoned", instants, zone]:
            return pd.array(build_array(instants), copy=False).tz_localize("UTC").tz_convert(zone)
        case ["period", ordinals, freq]:
            return pd.arrays.PeriodArray(build_array(ordinals), dtype=pd.PeriodDtype(freq))
        case ["interval", left, right, closed]:
            return pd.arrays.IntervalArray.from_arrays(build_column(left), build_column(right), closed)
        case ["nullable", values, missing]:
            array = build_array(values)
            return _NULLABLE[array.dtype.kind](array, build_array(missing))
        case ["sparse", values, places, length, fill, kind]:
            return _build_sparse(build_array(values), build_array(places), length, fill, kind)
        case ["arrow", chunks]:
            return pd.arrays.ArrowExtensionArray(chunks)
    raise ValueError("a pandas column of an unknown kind")


def _lower_text(array: Any) -> list[Any]:
    """UTF-8 and the offset of each item in it, whether pandas keeps the text in Python or in Arrow."""
    dtype, missing = array.dtype, np.asarray(array.isna())
    if missing.any():
        array = array.fillna("")
    if dtype.storage == "python":
        encoded = [text.encode(errors="surrogatepass") for text in np.asarray(array).tolist()]
        offsets, data = np.cumsum([0, *map(len, encoded)], dtype=np.int64), b"".join(encoded)
    else:
        chunks = array.__arrow_array__().cast("large_string")
        whole = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        _, ends, text = whole.buffers()
        offsets = np.frombuffer(ends, np.int64, len(whole) + 1, whole.offset * 8) if len(whole) else np.zeros(1, "i8")
        data = text[offsets[0] : offsets[-1]] if offsets[0] < offsets[-1] else b""
        offsets = offsets - offsets[0] if offsets[0] else offsets
    # The default storage depends on whether pyarrow is installed, so each process uses its own default.
    storage = None if dtype.storage == pd.StringDtype().storage else dtype.storage
    gaps = lower_array(missing) if missing.any() else None
    return [storage, dtype.na_value is pd.NA, lower_array(offsets), Buffer(data), gaps]


def _build_text(storage: str | None, has_na: bool, ends: list[Any], data: Buffer, gaps: list[Any] | None) -> Any:
    dtype = pd.StringDtype(storage) if has_na else pd.StringDtype(storage, na_value=np.nan)
    offsets, text = build_array(ends), bytes(data.view)
    if dtype.storage == "python":
        items = [text[start:end].decode(errors="surrogatepass") for start, end in pairwise(offsets.tolist())]
        array = pd.array(items, dtype)
    else:
        import pyarrow as pa

        whole = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        whole.validate(full=True)  # Arrow would follow damaged offsets out of the buffer
        array = dtype.__from_arrow__(whole)
    if gaps:
        array[build_array(gaps)] = dtype.na_value
    return array


def _build_sparse(values: Any, places: Any, length: int, fill: Any, kind: str) -> Any:
    # pandas 2 and 3 have no public way in common to make a sparse array from its parts.
    index = type(pd.arrays.SparseArray([], kind="integer").sp_index)(length, places)
    index = index.to_block_index() if kind == "block" else index
    return pd.arrays.SparseArray._simple_new(values, index, pd.SparseDtype(values.dtype, fill))
