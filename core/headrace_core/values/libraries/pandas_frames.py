"""pandas' frames, series, indexes and scalars."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from headrace_core.values.libraries.formats import Format, column_summary, table_summary
from headrace_core.values.libraries.numpy_arrays import build_array, lower_array
from headrace_core.values.libraries.pandas_columns import build_column, lower_column

_MOST_BLOCKS = 64
"""pandas warns of a frame with over 100 separate columns in memory, so a wide one is copied into blocks."""


def _lower_index(index: Any) -> list[Any]:
    if isinstance(index, pd.RangeIndex):
        return ["range", index.name, index.start, index.stop, index.step]
    if isinstance(index, pd.MultiIndex):
        levels = list(map(_lower_index, index.levels))
        return ["levels", list(index.names), levels, list(map(lower_array, index.codes))]
    freq = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    return ["values", index.name, lower_column(index), freq]


def _build_index(payload: list[Any]) -> Any:
    match payload:
        case ["range", name, start, stop, step]:
            return pd.RangeIndex(start, stop, step, name=name)
        case ["levels", names, levels, codes]:
            return pd.MultiIndex(list(map(_build_index, levels)), list(map(build_array, codes)), names=names)
    _, name, column, freq = payload
    values = build_column(column)
    index = pd.Index(values, dtype=values.dtype, name=name, copy=False, tupleize_cols=False)
    return index if freq is None else type(index)(index, freq=freq)


def _lower_labels(value: Any) -> list[Any]:
    return [_lower_index(value.index), value.attrs, value.flags.allows_duplicate_labels]


def _labelled(value: Any, labels: list[Any]) -> Any:
    index, value.attrs, duplicates = labels
    value.index = _build_index(index)
    value.flags.allows_duplicate_labels = duplicates
    return value


def _series(column: list[Any], name: Any = None) -> Any:
    """Without the dtype, pandas would infer another one for objects."""
    values = build_column(column)
    return pd.Series(values, dtype=values.dtype, name=name, copy=False)


def _lower_series(series: Any) -> list[Any]:
    return [series.name, lower_column(series), _lower_labels(series)]


def _lower_frame(frame: Any) -> list[Any]:
    columns = [lower_column(column) for _, column in frame.items()]
    return [len(frame), _lower_index(frame.columns), columns, _lower_labels(frame)]


def _build_frame(payload: list[Any]) -> Any:
    rows, names, columns, labels = payload
    # Numbered at first, since two columns may have one name.
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), pd.RangeIndex(rows), copy=len(columns) > _MOST_BLOCKS)
    frame.columns = _build_index(names)
    return _labelled(frame, labels)


def _build_array(payload: list[Any]) -> Any:
    return _series(payload).array


def _lower_dtype(dtype: Any) -> list[Any]:
    if (empty := pd.array([], dtype)).dtype != dtype:
        raise ValueError("it leaves its categories or its subtype to be inferred")
    return lower_column(empty)


def _lower_timestamp(moment: Any) -> list[Any]:
    return [int(moment.asm8.view("i8")), moment.unit, moment.tz]


def _build_timestamp(payload: list[Any]) -> Any:
    count, unit, zone = payload
    moment = pd.Timestamp(np.datetime64(count, unit))
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _lower_offset(offset: Any) -> list[Any]:
    # A business calendar is made again from the holidays and the week mask beside it.
    options = {name: value for name, value in sorted(offset.kwds.items()) if name != "calendar"}
    payload = [type(offset).__name__, offset.n, offset.normalize, options]
    if _build_offset(payload) != offset:
        raise ValueError("its arguments don't describe it in full")
    return payload


def _build_offset(payload: list[Any]) -> Any:
    name, count, normalize, options = payload
    cls = vars(pd.offsets)[name]
    if not issubclass(cls, pd.offsets.BaseOffset):
        raise ValueError(f"{name} is no offset")
    return cls(count, normalize, **options)


def _is_labelled(value: Any) -> bool:
    """Whether its index says more than the position of each row."""
    return any(name is not None for name in value.index.names) or value.index.dtype.kind not in "iu"


def _plain_column(column: Any) -> list[Any]:
    if isinstance(column, pd.MultiIndex):
        return list(column)
    return [None if missing else item for item, missing in zip(column.tolist(), pd.isna(column), strict=True)]


def _plain_series(series: Any) -> Any:
    items = _plain_column(series)
    if not _is_labelled(series) and series.index.equals(pd.RangeIndex(len(series))):
        return items
    pairs = zip(series.index, items, strict=True)
    return dict(pairs) if series.index.is_unique else [{label: item} for label, item in pairs]


def _plain_frame(frame: Any) -> list[dict[Any, Any]]:
    """One dict a row, with the index first."""
    levels = map(frame.index.get_level_values, range(frame.index.nlevels)) if _is_labelled(frame) else ()
    columns = {}
    for name, column in [*(("index" if each.name is None else each.name, each) for each in levels), *frame.items()]:
        while name in columns:
            name = f"{name}'"
        columns[name] = _plain_column(column)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _reader(cls: Any, *kinds: type) -> Any:
    def read(data: Any) -> Any:
        if type(data) not in kinds or type(value := cls(data)) is not cls:
            raise ValueError(data)
        return value

    return read


def _constant(name: str, value: Any) -> Format:
    return Format(f"pandas:{name}", type(value), lambda _: None, lambda _: value, lambda _: None)


def _texts(column: Any) -> list[Any]:
    labels = _texts(column.index) if isinstance(column, pd.Series) else []
    return [*labels, column.tolist()] if column.dtype.kind in "OU" else labels


def _frame_texts(frame: Any) -> list[Any]:
    return [_texts(frame.index), _texts(frame.columns), *(_texts(column.array) for _, column in frame.items())]


_column = partial(
    Format,
    plain=_plain_column,
    summary=lambda column: column_summary(type(column).__name__, len(column), column.dtype),
    indexed=True,
    items=list,
    texts=_texts,
)

FORMATS = [
    Format(
        "pandas:DataFrame",
        pd.DataFrame,
        _lower_frame,
        _build_frame,
        _plain_frame,
        lambda frame: table_summary("DataFrame", *frame.shape),
        read=_reader(pd.DataFrame, list, dict),
        indexed=True,
        columns=lambda frame: frame.columns,
        texts=_frame_texts,
    ),
    _column(
        "pandas:Series",
        pd.Series,
        _lower_series,
        lambda payload: _labelled(_series(payload[1], payload[0]), payload[2]),
        plain=_plain_series,
        read=_reader(pd.Series, list, dict),
    ),
    _column("pandas:Index", pd.Index, _lower_index, _build_index, family=True),
    _column("pandas:array", pd.api.extensions.ExtensionArray, lower_column, _build_array, family=True),
    Format(
        "pandas:dtype",
        pd.api.extensions.ExtensionDtype,
        _lower_dtype,
        lambda payload: _build_array(payload).dtype,
        family=True,
    ),
    Format(
        "pandas:Timestamp",
        pd.Timestamp,
        _lower_timestamp,
        _build_timestamp,
        pd.Timestamp.isoformat,
        read=_reader(pd.Timestamp, str),
    ),
    Format(
        "pandas:Timedelta",
        pd.Timedelta,
        lambda span: [int(span.asm8.view("i8")), span.unit],
        lambda payload: pd.Timedelta(np.timedelta64(*payload)),
        pd.Timedelta.total_seconds,
        read=lambda data: pd.Timedelta(data) if type(data) is str else pd.Timedelta(seconds=data),
    ),
    Format(
        "pandas:Period",
        pd.Period,
        lambda period: [period.ordinal, period.freq],
        lambda payload: pd.Period(ordinal=payload[0], freq=payload[1]),
        read=_reader(pd.Period, str),
    ),
    Format("pandas:Interval", pd.Interval, lambda i: [i.left, i.right, i.closed], lambda parts: pd.Interval(*parts)),
    Format("pandas:offset", pd.offsets.BaseOffset, _lower_offset, _build_offset, family=True),
    _constant("NaT", pd.NaT),
    _constant("NA", pd.NA),
]
