"""Values of numpy, pandas, polars, pyarrow and the time zone libraries, and a strict way to compare them."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pendulum
import polars as pl
import polars.testing
import pyarrow as pa
import pytz
from dateutil import tz

EASTERN = pytz.timezone("US/Eastern")
DTYPES = ["?", "i1", "u8", "f2", ">f4", "c16", "g", "G", "M8[D]", "m8[ns]", "S3", "U2"]
PADDED = np.dtype([("n", "i1"), ("w", "f8")], align=True)


def objects(*items):
    return np.fromiter(items, object)


def numpy_values():
    nested = np.dtype([(("Title", "at"), "M8[s]"), ("xy", "f4", (2,)), ("inner", [("o", "O"), ("s", "U3")])])
    return [
        *(np.arange(6).astype(code).reshape(2, 3) for code in DTYPES),
        np.array(5),
        np.empty((0, 3)),
        np.array([np.nan, -0.0, np.inf]),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.arange(100_000.0)[::-2],
        np.broadcast_to(1, (2, 2)),
        np.array([(1, 2.5)], PADDED),
        np.array([("2025-01-02", [1, 2], ({"a": 1}, "é"))], nested),
        np.zeros(2, "V3"),
        np.zeros(2, np.dtype("i4", metadata={"unit": "m"})),
        np.rec.array([(1, "a")], names="n,s"),
        np.arange(4).reshape(2, 2).view(np.matrix),
        objects([1, 2], [3, 4]),
        objects(None, Decimal("1.10"), (1,), np.float32(2)).reshape(2, 2),
        np.array(["a", None], np.dtypes.StringDType(na_object=None)),
        np.ma.array([1, 2], mask=[0, 1], dtype="i1"),
        np.ma.array([1.0, 2.0], mask=[0, 0], fill_value=-1, hard_mask=True),
        np.ma.array(["a"]),
        np.ma.array(np.zeros(2, PADDED), mask=[(0, 1), (1, 0)]),
        np.ma.masked,
        *(cls(1) for cls in (np.bool_, np.int8, np.uint64, np.longlong, np.float16, np.float64, np.longdouble)),
        np.complex64(1j),
        np.str_("é"),
        np.bytes_(b"\xff"),
        np.datetime64("2025-02-03T04:05:06.000000007"),
        np.datetime64("NaT", "s"),
        np.timedelta64(3, "M"),
        np.zeros(1, PADDED)[0],
        np.rec.array([(1, "a")], names="n,s")[0],
        np.dtype("f4"),
        PADDED,
    ]


def pandas_columns():
    days = pd.date_range("2025-03-29", periods=3, tz="Europe/Paris")
    return {
        "int": [1, 2, 3],
        "float": np.array([1.5, np.nan, 3], "f4"),
        "text": ["é", None, ""],
        "python": pd.array(["a", None, "\N{SNOWMAN}"], "string[python]"),
        "string": pd.array(["a", None, "c"], "string"),
        "objects": pd.Series(["a", "b", None], dtype=object),
        "mixed": [1, "a", {"b": (2,)}],
        "dates": [date(2025, 1, 2), None, date(2025, 1, 3)],
        "moments": pd.Series([datetime(2025, 1, 2)] * 3, dtype=object),
        "decimals": [Decimal("1.10"), Decimal(2), None],
        "nullable": pd.array([1, None, 2**62], "Int64"),
        "fraction": pd.array([1.5, None, 2], "Float32"),
        "flag": pd.array([True, None, False], "boolean"),
        "kind": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "cut": pd.cut([1, 5, 9], 2),
        "naive": np.array(["2025-01-02", "NaT", "1500-01-01"], "M8[s]"),
        "zoned": days,
        "pytz": days.tz_convert(EASTERN),
        "dateutil": days.tz_convert(tz.gettz("Asia/Tokyo")),
        "span": pd.to_timedelta([1, None, 3], unit="s"),
        "period": pd.PeriodIndex(["2025Q1", None, "2025Q3"], freq="Q"),
        "interval": pd.interval_range(0, 3, closed="left"),
        "sparse": pd.arrays.SparseArray([0, 7, 0], fill_value=0),
        "block": pd.arrays.SparseArray([np.nan, 7, 1], kind="block"),
    }


def pandas_values():
    frame = pd.DataFrame(pandas_columns())
    noted = pd.DataFrame([[1, "a"]], columns=["x", "x"])
    noted.attrs["source"] = {"file": "a.csv"}
    holidays = pd.offsets.CustomBusinessDay(holidays=["2025-01-02"], weekmask="Mon Tue Thu")
    return [
        frame,
        frame.iloc[:0],
        frame.iloc[1:],
        frame.set_index(["text", "zoned"]),
        frame[["int", "float", "kind"]].groupby("kind", observed=True).agg(["sum", "max"]),
        noted,
        pd.DataFrame(),
        pd.DataFrame(index=["a", "b"]),
        pd.DataFrame(np.arange(400).reshape(2, 200)),
        pd.DataFrame({"a": [1]}).set_flags(allows_duplicate_labels=False),
        *(frame[name] for name in frame),
        *(pd.Index(frame[name]) for name in frame if name not in ("sparse", "block")),
        *(frame[name].array for name in ("int", "nullable", "kind", "text", "zoned", "naive")),
        *(frame[name].dtype for name in ("nullable", "kind", "text", "zoned")),
        pd.Series([1, 2], pd.date_range("2025-01-31", periods=2, freq="ME", tz="UTC"), name=("a", 1)),
        pd.date_range("2025-01-06", periods=3, freq=holidays),
        pd.timedelta_range("1h", periods=2, freq="90min"),
        pd.RangeIndex(10, 0, -3, name="n"),
        pd.Index([(1, 2), (3, 4)], tupleize_cols=False),
        pd.Timestamp("2025-02-03 04:05:06.000000007"),
        pd.Timestamp("2025-02-03").as_unit("s"),
        pd.Timestamp("2025-10-26 01:30Z").tz_convert("Europe/Paris"),
        pd.Timestamp("2025-07-01", tz=EASTERN),
        pd.Timedelta(1, "ns"),
        pd.Period("2025-02", "M"),
        pd.Interval(1, 2.5, "both"),
        pd.DateOffset(months=2),
        pd.offsets.Week(2, weekday=1),
        pd.offsets.BusinessHour(),
        pd.NaT,
        pd.NA,
    ]


def polars_frame():
    return pl.DataFrame(
        [
            pl.Series("int", [1, None, 3], pl.Int16),
            pl.Series("wide", [1, 2, 2**100], pl.Int128),
            pl.Series("float", [1.5, float("nan"), None]),
            pl.Series("flag", [True, None, False]),
            pl.Series("text", ["a text longer than twelve bytes", None, "é"]),
            pl.Series("bytes", [b"\xff", b"", None]),
            pl.Series("kind", ["b", None, "a"], pl.Categorical),
            pl.Series("enum", ["b", "a", None], pl.Enum(["b", "a", "unused"])),
            pl.Series("money", [Decimal("1.10"), None, Decimal(2)], pl.Decimal(10, 2)),
            pl.Series("day", [date(2025, 1, 2), None, date(1, 1, 1)]),
            pl.Series("clock", [time(1, 2), None, time(3)]),
            pl.Series("at", [datetime(2025, 1, 2), None, datetime(2025, 7, 2)], pl.Datetime("ms", "Europe/Paris")),
            pl.Series("span", [timedelta(1), None, timedelta(0)]),
            pl.Series("lists", [[[1, None], [], None], None, []]),
            pl.Series("empties", [[], [], None], pl.List(pl.String)),
            pl.Series("kinds", [["x"], None, ["y", None]], pl.List(pl.Categorical)),
            pl.Series("pairs", [[1, 2], None, [None, 4]], pl.Array(pl.Int8, 2)),
            pl.Series("grids", [[[1, 2]], None, [[3, 4]]], pl.Array(pl.Int8, (1, 2))),
            pl.Series("records", [{"a": 1, "b": [{"c": "x"}]}, None, {"a": None, "b": None}]),
            pl.Series("nothing", [None] * 3),
            pl.Series("absent", [None] * 3, pl.Float32),
        ]
    )


def polars_values():
    frame = polars_frame()
    frames = [frame, frame.clear(), frame[1:], pl.DataFrame(), frame.drop(frame.columns)]
    dtypes = [pl.Int64, pl.Datetime, pl.List, pl.Object(), pl.List(pl.Datetime), pl.Struct({"a": pl.Int8})]
    return [*frames, pl.Series([{}, {}]), *frame.get_columns(), frame.schema, pl.Schema(), *dtypes, *frame.dtypes]


def arrow_table():
    columns = {
        "int": [1, None, 3],
        "flag": [True, False, None],
        "text": ["a", None, "é"],
        "view": pa.array(["a text longer than twelve bytes", None, "b"], pa.string_view()),
        "kind": pa.array(["b", "a", None]).dictionary_encode(),
        "lists": [[1, None], None, []],
        "records": [{"a": 1}, None, {"a": None}],
        "nothing": [None] * 3,
    }
    return pa.table(columns, metadata={"source": "a.csv"})


def arrow_values():
    table = arrow_table()
    backed = pd.DataFrame({"a": pd.array([[1], None], pd.ArrowDtype(pa.list_(pa.int8())))})
    others = [table.to_batches()[0], table["text"], table["lists"].chunk(0), table["int"][0], table.schema]
    return [table, table.slice(1), table.slice(0, 0), pa.table({}), *others, backed]


def zoned_values():
    zones = [pytz.UTC, pytz.FixedOffset(-90), pytz.timezone("Etc/GMT+3"), EASTERN]
    zones += [tz.UTC, tz.tzlocal(), tz.tzoffset("X", 60), tz.tzstr("EST5EDT"), tz.tzstr("UTC+3", posix_offset=True)]
    zones += [tz.gettz("Europe/Paris"), pendulum.timezone("Europe/Paris"), pendulum.UTC, pendulum.FixedTimezone(60)]
    twice = datetime(2025, 10, 26, 2, 30, fold=1)
    return [
        *zones,
        *(twice.replace(tzinfo=zone) for zone in zones),
        *(EASTERN.localize(datetime(2025, 11, 2, 1, 30), is_dst=summer) for summer in (True, False)),
        time(1, tzinfo=pytz.UTC),
        time(1, tzinfo=tz.gettz("Europe/Paris")),
        *(pendulum.datetime(2025, 10, 26, 2, 30, tz="Europe/Paris", fold=fold) for fold in (0, 1)),
        pendulum.DateTime(2025, 1, 2, tzinfo=ZoneInfo("UTC")),
        pendulum.naive(2025, 1, 2),
        pendulum.date(2025, 1, 2),
        pendulum.time(1, 2),
        pendulum.duration(years=1, months=2, days=10, seconds=4000, microseconds=5),
        pendulum.duration(days=-1, seconds=-5, microseconds=-7),
        pendulum.datetime(2025, 1, 2) - pendulum.datetime(2024, 1, 1),
    ]


def assert_same(back, value):
    assert type(back) is type(value)
    if isinstance(value, np.ma.MaskedArray):
        assert (repr(back), back.hardmask) == (repr(value), value.hardmask)
        assert_same(np.asarray(back.data), np.asarray(value.data))
    elif isinstance(value, np.ndarray | np.generic):
        assert (back.dtype, back.dtype.metadata, back.shape) == (value.dtype, value.dtype.metadata, value.shape)
        assert repr(back.tolist()) == repr(value.tolist())
    elif isinstance(value, pd.DataFrame):
        pd.testing.assert_frame_equal(back, value, check_index_type=True, check_column_type=True, check_exact=True)
        assert back.attrs == value.attrs
    elif isinstance(value, pd.Series):
        pd.testing.assert_series_equal(back, value, check_index_type=True, check_exact=True)
    elif isinstance(value, pd.Index):
        pd.testing.assert_index_equal(back, value, exact=True)
        assert getattr(back, "freq", None) == getattr(value, "freq", None)
    elif isinstance(value, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(back, value)
    elif isinstance(value, pl.DataFrame):
        polars.testing.assert_frame_equal(back, value, check_exact=True)
        assert back.shape == value.shape
    elif isinstance(value, pl.Series):
        polars.testing.assert_series_equal(back, value, check_exact=True)
    elif isinstance(value, pa.Table | pa.RecordBatch | pa.Schema):
        assert back.equals(value, check_metadata=True)
    elif isinstance(value, pa.Array | pa.ChunkedArray):
        assert back.equals(value)
    else:
        assert back is value or back == value
        details = ("unit", "fold", "tzinfo")
        assert [getattr(back, name, None) for name in details] == [getattr(value, name, None) for name in details]
        assert repr(back) == repr(value)
