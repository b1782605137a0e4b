"""pyarrow's tables, arrays, scalars and schemas, as Arrow streams. A table comes back in one chunk."""

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace_core.values.libraries.formats import Format, column_summary, table_summary
from headrace_core.values.wire import Buffer


def _compacted(column: Any) -> Any:
    """A fresh copy. A stream would otherwise show the chunks, a slice's neighbours, and what lies under nulls."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        return _compacted(array.cast(pa.large_binary())).cast(array.type)
    positions = pc.cumulative_sum(pa.repeat(1, len(array)), start=-1)
    return array.take(pc.if_else(array.is_valid(), positions, None) if array.null_count else positions)


def _lower_table(table: Any) -> Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        columns = list(map(_compacted, table.columns))
        writer.write(pa.record_batch(columns, schema=table.schema) if columns else table)
    return Buffer(sink.getvalue())


def _build_table(stream: Buffer) -> Any:
    table = pa.ipc.open_stream(bytes(stream.view)).read_all()
    table.validate(full=True)  # Arrow would follow damaged offsets out of the buffer
    return table


def _lower_column(column: Any) -> Buffer:
    return _lower_table(pa.table({"": column}))


def _build_array(stream: Buffer) -> Any:
    return _build_table(stream).column(0).chunk(0)


def _build_batch(stream: Buffer) -> Any:
    table = _build_table(stream)
    return pa.record_batch([column.chunk(0) for column in table.columns], schema=table.schema)


def _plain(value: Any) -> Any:
    return value.to_pylist()


def _texts(column: Any) -> list[Any]:
    return [] if pa.types.is_primitive(column.type) else [column.to_pylist()]


_table = partial(
    Format,
    lower=_lower_table,
    plain=_plain,
    summary=lambda table: table_summary(type(table).__name__, table.num_rows, table.num_columns),
    indexed=True,
    columns=lambda table: table.column_names,
    texts=lambda table: list(map(_texts, table.columns)),
)
_column = partial(
    Format,
    lower=_lower_column,
    plain=_plain,
    summary=lambda column: column_summary(type(column).__name__, len(column), column.type),
    indexed=True,
    items=list,
    texts=_texts,
)

FORMATS = [
    _table("pyarrow:Table", pa.Table, build=_build_table),
    _table("pyarrow:RecordBatch", pa.RecordBatch, build=_build_batch),
    _column("pyarrow:ChunkedArray", pa.ChunkedArray, build=lambda stream: _build_table(stream).column(0)),
    _column("pyarrow:Array", pa.Array, build=_build_array, family=True),
    Format(
        "pyarrow:Scalar",
        pa.Scalar,
        lambda scalar: _lower_column(pa.repeat(scalar, 1)),
        lambda stream: _build_array(stream)[0],
        lambda scalar: scalar.as_py(),
        family=True,
    ),
    Format("pyarrow:Schema", pa.Schema, lambda s: _lower_table(s.empty_table()), lambda s: _build_table(s).schema),
]
