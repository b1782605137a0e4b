import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from hashlib import sha256

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz

from headrace_core.errors import HeadraceError
from headrace_core.values import MISSING, Checker, Codec, canonical, field_type, project, to_json
from headrace_core.values.display.masking import BY_NAME_ONLY, secrets_in
from headrace_core.values.libraries.formats import format_of
from tests.support import library_values as samples
from tests.support.library_values import EASTERN, PADDED, assert_same

VALUES = [
    *samples.numpy_values(),
    *samples.pandas_values(),
    *samples.polars_values(),
    *samples.arrow_values(),
    *samples.zoned_values(),
]
encode = Codec().encode
# Compiled code takes a `None` in `sys.modules` for the module itself, so a finder hides the libraries.
HIDING = """
import sys
class Hider:
    def find_spec(name, *_):
        if name in {!r}: raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Hider)
from headrace_core.values import *
"""


def in_another_process(script, data=b"", without=(), **variables):
    start = HIDING.format(without)
    command = [sys.executable, "-c", start + script]
    done = subprocess.run(command, input=data, capture_output=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_exactly_and_encodes_alike_again(value):
    data = encode({"nested": [value]})
    (back,) = Codec().decode(data)["nested"]
    assert_same(back, value)
    assert encode({"nested": [back]}) == data
    assert canonical(back) == canonical(value)
    Checker(type(value)).check(back)
    assert "..." not in json.dumps(to_json(back), allow_nan=False)


@pytest.mark.filterwarnings("error")
def test_every_table_and_array_can_be_searched_for_text():
    found = [known.texts(value) for value in VALUES if (known := format_of(type(value))) and known.texts]
    assert set(map(type, found)) == {list}


@pytest.mark.parametrize("length", [3, 100_000])
def test_arrays_and_frames_arrive_writable(length):
    array, frame = Codec().decode(encode([np.zeros(length), pd.DataFrame({"n": np.zeros(length), "s": "a"})]))
    array[0] = frame.loc[0, "n"] = 1
    frame.loc[0, "s"] = "b"
    assert (array[0], frame.iloc[0].tolist(), array.flags.aligned) == (1, [1, "b"], True)


def test_the_layout_of_an_array_is_not_in_its_bytes():
    grid = np.arange(12).reshape(3, 4)
    assert encode(grid) == encode(np.asfortranarray(grid)) == encode(np.repeat(grid, 2, 1)[:, ::2])
    assert encode(grid) not in (encode(grid.reshape(4, 3)), encode(grid.astype("u8")))
    dirty = np.full(32, 255, "u1").view(PADDED)
    dirty["n"] = dirty["w"] = 0
    assert encode(dirty) == encode(np.zeros(2, PADDED))


def test_the_way_a_pandas_frame_was_made_is_not_in_its_bytes():
    frame = pd.DataFrame(samples.pandas_columns()).drop(columns=["block"])
    assert encode(pd.concat([frame[:1], frame[1:]])) == encode(frame)
    assert encode(pd.concat([frame, frame])[3:].reset_index(drop=True)) == encode(frame)
    assert encode(pd.DataFrame(np.eye(2), columns=["a", "b"])) == encode(pd.DataFrame({"a": [1.0, 0], "b": [0, 1.0]}))
    assert encode(pd.Series([1, 7], dtype="Int8").mask([False, True])) == encode(pd.Series([1, None], dtype="Int8"))


def test_chunks_slices_and_what_lies_under_nulls_are_not_in_the_bytes():
    frame, table = samples.polars_frame(), samples.arrow_table()
    assert encode(pl.concat([frame[:1], frame[1:]], rechunk=False)) == encode(frame)
    assert encode(pl.concat([frame, frame], rechunk=True)[3:]) == encode(frame)
    assert encode(pl.Series([1, None, 3])[2:]) == encode(pl.Series([3]))
    assert encode(pl.Series([1, 7]).scatter(1, None)) == encode(pl.Series([1, None]))
    assert encode(pl.Series([2, 1]).sort()) == encode(pl.Series([1, 2]))
    assert encode(pa.concat_tables([table.slice(0, 1), table.slice(1)])) == encode(table)
    assert encode(pa.array([1, None, 3], pa.int8())[:1]) == encode(pa.array([1], pa.int8()))
    assert encode(pa.array(np.array([1, 7]), mask=np.array([False, True]))) == encode(pa.array([1, None]))


def test_another_process_gives_the_same_bytes():
    script = (
        "import polars as pl; from hashlib import sha256\n"
        "earlier = pl.Series(['z', 'y', 'a'], dtype=pl.Categorical)\n"
        "from tests.core.values.libraries.test_formats import VALUES\n"
        "print(*(sha256(Codec().encode(value)).hexdigest() for value in VALUES))"
    )
    digests = in_another_process(script, PYTHONHASHSEED="7").decode().split()
    assert digests == [sha256(encode(value)).hexdigest() for value in VALUES]


@pytest.mark.parametrize(
    ("value", "without"),
    [
        (pd.DataFrame(samples.pandas_columns()).drop(columns="python"), ("pyarrow",)),
        (samples.polars_frame(), ("pyarrow", "numpy")),
    ],
    ids=["pandas", "polars"],
)
def test_a_frame_needs_only_its_own_library(value, without):
    script = "sys.stdout.buffer.write(Codec().encode(Codec().decode(sys.stdin.buffer.read())))"
    assert in_another_process(script, encode(value), without) == encode(value)


def test_no_library_is_imported_until_it_is_met():
    script = (
        "import headrace; Codec().decode(Codec().encode([{1, 2}, (1.5,)]))\n"
        "print(*{'numpy', 'pandas', 'polars', 'pyarrow', 'pytz', 'pendulum'} & set(sys.modules))"
    )
    assert in_another_process(script).strip() == b""


def test_a_process_without_the_library_says_so_and_passes_the_value_on():
    script = (
        "data = sys.stdin.buffer.read(); value = Codec(lenient=True).decode(data)\n"
        "print(to_json(value), Codec().encode(value) == data)\n"
        "try: Codec().decode(data)\n"
        "except Exception as error: print(error)"
    )
    shown = in_another_process(script, encode(np.zeros(100_000)), ("numpy",)).decode()
    assert "<ndarray: install numpy to read it> True" in shown
    assert "Install numpy. [unknown_type]" in shown


def test_a_datetime_keeps_its_instant_where_its_zone_is_absent_or_means_something_else():
    moments = [datetime(2025, 7, 1, tzinfo=tz.tzlocal()), EASTERN.localize(datetime(2025, 7, 1))]
    script = "print(*(each.timestamp() for each in Codec(lenient=True).decode(sys.stdin.buffer.read())))"
    shown = in_another_process(script, encode(moments), ("pytz",), TZ="XXX-13:07")
    assert list(map(float, shown.split())) == [each.timestamp() for each in moments]


def test_a_users_codec_wins_and_never_sees_the_inside_of_a_frame():
    codec, frame = Codec(), pd.DataFrame({"a": [1, 2]})
    built_in = codec.encode(np.arange(2))
    codec.register(np.ndarray, lambda array: array.tolist(), tuple)
    assert codec.decode(codec.encode(np.arange(2))) == (0, 1)
    assert_same(codec.decode(built_in), np.arange(2))
    assert_same(codec.decode(codec.encode(frame)), frame)
    # As release 0.1.0 stored it.
    assert codec.encode(np.arange(2)) == b"\x92\xc7\x0d\x05numpy:ndarray\x92\x00\x01"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (pd.DataFrame({"a": [object()]}), "the value holds an item that is a object"),
        (type("Mine", (pd.DataFrame,), {})(), "app.codec(Mine"),
        (np.zeros(1).view(type("Units", (np.ndarray,), {})), "app.codec(Units"),
        (pl.LazyFrame(), "collect()"),
        (pl.col("a") > 1, "pl.sql_expr"),
        (pd.CategoricalDtype(), "to be inferred"),
    ],
    ids=["item", "frame", "array", "lazy", "expression", "dtype"],
)
def test_what_cannot_be_kept_exactly_is_refused(value, words):
    with pytest.raises(HeadraceError) as caught:
        encode(value)
    assert (caught.value.code, words in caught.value.message) == ("unencodable_value", True)


def test_damaged_bytes_never_become_pointers():
    data = encode(np.arange(2)).replace(b"\xa3<i8", b"\xa3|O8")
    with pytest.raises(HeadraceError, match="damaged_value"):
        Codec().decode(data)


def test_values_print_as_json():
    frame = pd.DataFrame(
        {"at": [pd.Timestamp(2025, 1, 2, tz=UTC), None], "n": [1.5, None]}, pd.Index(["a", "b"], name="id")
    )
    rows = [{"id": "a", "at": "2025-01-02T00:00:00+00:00", "n": 1.5}, {"id": "b", "at": None, "n": None}]
    assert to_json([frame, frame["n"]]) == [rows, {"a": 1.5, "b": None}]
    assert to_json([pd.Series([1, 2]), pd.Series([3, 3]).value_counts(), np.ma.array(1, mask=True)]) == [
        [1, 2],
        {"3": 2},
        None,
    ]
    assert to_json(pl.DataFrame({"a": [1]})) == to_json(pa.table({"a": [1]})) == [{"a": 1}]
    assert to_json([np.eye(1), np.ma.array([1, 2], mask=[0, 1]), np.zeros(1, PADDED)]) == [
        [[1]],
        [1, None],
        [{"n": 0, "w": 0}],
    ]
    assert json.dumps(to_json([np.bool_(1), np.int8(1), np.float32(0.1), pd.NA])) == "[true, 1, 0.1, null]"


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_summarised_and_its_secret_columns_are_known(make):
    table = make({"user": ["ann"], "password": ["hunter22"]})
    assert BY_NAME_ONLY.brief([table]) == f"[{type(table).__name__}(1 row, 2 columns)]"
    assert set(secrets_in(table)) == {"hunter22"}
    assert BY_NAME_ONLY.data(to_json(table)) == [{"user": "ann", "password": "***"}]


def test_a_plan_reads_columns_and_items():
    frame = pd.DataFrame({"a": [5, 6]})
    assert project({"frame": frame}, ["frame", "a", 1]) == project(np.array([[5, 6]]), [0, -1]) == 6
    assert project(frame, ["b"]) is project(np.zeros(1), [1]) is MISSING
    assert field_type(pd.DataFrame, "shape", item=True) is field_type(npt.NDArray[np.int8], 0, item=True)
    with pytest.raises(HeadraceError, match=r"hr\.apply"):
        field_type(pd.DataFrame, "shape")


def test_numpy_numbers_pass_for_pythons():
    for annotation, value in [(int, np.int8(1)), (float, np.float32(1)), (float, np.int8(1)), (bool, np.bool_(1))]:
        Checker(list[annotation]).check([value])
    for annotation, value in [
        (int, np.float64(1)),
        (int, np.bool_(1)),
        (int, np.timedelta64(1, "s")),
        (int, np.array(1)),
    ]:
        with pytest.raises(HeadraceError, match="must be int"):
            Checker(annotation).check(value)


@pytest.mark.parametrize(
    ("annotation", "text", "value", "wrong"),
    [
        (npt.NDArray[np.int64], "[[1, 2]]", np.array([[1, 2]]), "5"),
        (np.int8, "2", np.int8(2), "2.5"),
        (pd.DataFrame, '[{"a": 1}]', pd.DataFrame({"a": [1]}), "5"),
        (pl.DataFrame, '{"a": [1]}', pl.DataFrame({"a": [1]}), "5"),
        (pd.Timestamp, "2025-02-03T04:05", pd.Timestamp("2025-02-03T04:05"), "soon"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_json_is_read_by_the_annotation(annotation, text, value, wrong):
    assert_same(Checker(annotation).parse(text), value)
    with pytest.raises(HeadraceError, match="invalid_payload"):
        Checker(annotation).parse(wrong)
