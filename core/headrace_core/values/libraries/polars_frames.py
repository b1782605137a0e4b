"""polars' frames, series and dtypes, in polars' own Arrow streams. They need neither pyarrow nor numpy.

A stream of a whole frame would show its chunks, what lies under its nulls, and category codes that differ between
processes. So each column is first taken apart into flat series that have no nulls.
"""

import io
from collections.abc import Callable
from typing import Any

import polars as pl

from headrace_core.values.libraries.formats import Format, column_summary, table_summary
from headrace_core.values.wire import Buffer


def _write(series: Any) -> Buffer:
    # Slicing drops a null mask that marks nothing, which would otherwise be written.
    frame, stream = series.rename("").rechunk().slice(0, len(series)).to_frame(), io.BytesIO()
    # The oldest level writes text in one piece, where the newest keeps the layout that it has in memory.
    frame.write_ipc_stream(stream, compat_level=pl.CompatLevel.oldest())
    return Buffer(stream.getbuffer())


def _read(stream: Buffer) -> Any:
    return pl.read_ipc_stream(bytes(stream.view)).to_series()


def _lower_dtype(dtype: Any, lower_inner: Callable[[Any], Any] | None = None) -> Any:
    lower_inner = lower_inner or _lower_dtype
    if dtype == pl.Object:
        return None
    if dtype == pl.Struct:
        return {field.name: lower_inner(field.dtype) for field in dtype.fields}
    if dtype in (pl.List, pl.Array):
        return [lower_inner(dtype.inner), dtype.size if dtype == pl.Array else None]
    stream = io.BytesIO()
    pl.DataFrame(schema={"": dtype}).write_ipc_stream(stream)
    return Buffer(stream.getbuffer())


def _build_dtype(payload: Any) -> Any:
    if type(payload) is str:
        return getattr(pl, payload)
    if type(payload) is dict:
        return pl.Struct({name: _build_dtype(field) for name, field in payload.items()})
    if type(payload) is list:
        inner, size = _build_dtype(payload[0]), payload[1]
        return pl.List(inner) if size is None else pl.Array(inner, size)
    return pl.Object() if payload is None else _read(payload).dtype


def _lower_values(series: Any) -> list[Any]:
    """The length, which items are present, and those items."""
    dtype, length = series.dtype, len(series)
    if series.null_count() == length:
        return [length, None, None]
    if dtype == pl.Object:
        return [length, None, series.to_list()]
    present = _write(series.is_not_null().cast(pl.UInt8)) if series.null_count() else None
    series = series.drop_nulls()
    items: Any
    if dtype == pl.Struct:
        items = [_lower_values(series.struct.field(name)) for name in series.struct.fields]
    elif dtype in (pl.List, pl.Array):
        lists = series.arr.to_list() if dtype == pl.Array else series
        sizes = lists.list.len()
        items = [_write(sizes.cast(pl.Int64)), _lower_values(lists.filter(sizes > 0).explode().head(sizes.sum()))]
    elif dtype in (pl.Categorical, pl.Enum):
        items = _write(series.cast(pl.String))
    else:
        items = _write(series.cast(pl.UInt8) if dtype == pl.Boolean else series)
    return [length, present, items]


def _build_values(dtype: Any, payload: list[Any]) -> Any:
    length, present, items = payload
    if items is None:
        return pl.Series(dtype=dtype).clear(length)
    if dtype == pl.Object:
        return pl.Series(items, dtype=dtype)
    if dtype == pl.Struct and not dtype.fields:
        series = pl.Series([{}] * length, dtype=dtype)
    elif dtype == pl.Struct:
        fields = zip(dtype.fields, items, strict=True)
        series = pl.DataFrame({field.name: _build_values(field.dtype, part) for field, part in fields}).to_struct()
    elif dtype in (pl.List, pl.Array):
        series = _lists(_read(items[0]), _build_values(dtype.inner, items[1]))
    else:
        series = _read(items)
    series = series.cast(dtype)
    return series if present is None else _spread(series, _read(present) == 1, None)


def _lists(sizes: Any, flat: Any) -> Any:
    filled = sizes.filter(sizes > 0)
    rows = pl.select(pl.int_range(len(filled)).repeat_by(filled).explode()).to_series().head(len(flat))
    lists = pl.DataFrame({"row": rows, "item": flat}).group_by("row", maintain_order=True).agg("item")["item"]
    return _spread(pl.concat([lists, flat.clear().implode()]), sizes > 0, len(lists))


def _spread(series: Any, places: Any, otherwise: int | None) -> Any:
    """The items in order at the places that are true. The others get the item at index `otherwise`, or null."""
    positions = pl.when(places).then(places.cum_sum().cast(pl.Int64) - 1).otherwise(otherwise)
    return series.gather(pl.select(positions).to_series())


def _lower_series(series: Any) -> list[Any]:
    return [series.name, _lower_dtype(series.dtype), _lower_values(series)]


def _build_series(payload: list[Any]) -> Any:
    name, dtype, values = payload
    return _build_values(_build_dtype(dtype), values).rename(name)


def _lower_frame(frame: Any) -> list[Any] | int:
    """A frame with rows but no columns is stored as its height."""
    return list(map(_lower_series, frame.get_columns())) if frame.width or not frame.height else int(frame.height)


def _build_frame(payload: list[Any] | int) -> Any:
    if isinstance(payload, int):
        return pl.Series("rows", dtype=pl.Null).clear(payload).to_frame().drop("rows")
    return pl.DataFrame({column[0]: _build_series(column) for column in payload})


def _lower_declared(dtype: Any) -> Any:
    """A dtype as a user writes it. It may be a bare class such as `pl.Datetime`, which is stored by name."""
    if isinstance(dtype, type):
        name = dtype.__name__
        if getattr(pl, name, None) is not dtype:
            raise ValueError("it isn't one of polars' own dtypes")
        return name
    payload = _lower_dtype(dtype, _lower_declared)
    if _build_dtype(payload) != dtype:
        raise ValueError("no column can have this dtype")
    return payload


def _texts(series: Any) -> list[Any]:
    dtype = series.dtype
    if dtype == pl.Struct:
        return [_texts(series.struct.field(name)) for name in series.struct.fields]
    if dtype in (pl.List, pl.Array):
        return _texts(series.explode())
    return [series.to_list()] if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Object) else []


def _from_json(cls: Any, data: Any) -> Any:
    if type(data) is not list and (cls is pl.Series or type(data) is not dict):
        raise ValueError(data)
    return cls(data)


FORMATS = [
    Format(
        "polars:DataFrame",
        pl.DataFrame,
        _lower_frame,
        _build_frame,
        pl.DataFrame.to_dicts,
        lambda frame: table_summary("DataFrame", *frame.shape),
        read=lambda data: _from_json(pl.DataFrame, data),
        indexed=True,
        columns=lambda frame: frame.columns,
        texts=lambda frame: list(map(_texts, frame.get_columns())),
    ),
    Format(
        "polars:Series",
        pl.Series,
        _lower_series,
        _build_series,
        pl.Series.to_list,
        lambda series: column_summary("Series", len(series), series.dtype),
        read=lambda data: _from_json(pl.Series, data),
        indexed=True,
        items=list,
        texts=_texts,
    ),
    Format("polars:DataType", pl.DataType, _lower_declared, _build_dtype, family=True),
    Format("polars:DataTypeClass", type(pl.DataType), _lower_declared, _build_dtype),
    Format(
        "polars:Schema",
        pl.Schema,
        lambda schema: {name: _lower_declared(dtype) for name, dtype in schema.items()},
        lambda payload: pl.Schema({name: _build_dtype(dtype) for name, dtype in payload.items()}, check_dtypes=False),
        dict,
    ),
]
