import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.library_values import assert_same, pandas_columns, polars_frame


@attrs.frozen
class Report:
    frame: pd.DataFrame
    weights: np.ndarray


@pytest.fixture
def app(app_name):
    return hr.App(app_name)


def test_values_pass_through_fields_columns_and_apply(app):
    @app.action
    def load(rows: int) -> Report:
        return Report(pd.DataFrame({"n": np.arange(rows)}), np.ones(rows))

    @app.action
    def total(column: pd.Series, weights: np.ndarray) -> float:
        weights *= 2
        return (column * weights).sum()

    @app.flow
    def summary(rows: int):
        report = load(rows)
        return total(report.frame["n"], report.weights), hr.apply(lambda frame: frame.tail(1), report.frame)

    for rows in (3, 100_000):
        weighted, last = Engine(app).execute(summary, rows)
        assert_same(weighted, np.float64(rows * (rows - 1)))
        assert_same(last, pd.DataFrame({"n": np.arange(rows)}).tail(1))


def test_a_cached_action_knows_equal_contents(app, tmp_path):
    @app.action(cache=True)
    def size(value):
        return np.int64(len(value))

    engine, frame, grid = Engine(app), polars_frame(), np.arange(6).reshape(2, 3)
    values = [grid, np.asfortranarray(grid), grid + 1, frame, pl.concat([frame[:1], frame[1:]], rechunk=False)]
    assert [engine.start(size, value).nodes()[0].cached for value in values] == [False, True, False, False, True]


def test_a_plan_summarises_a_frame(app):
    @app.action
    def count(frame) -> int:
        return len(frame)

    @app.flow
    def counted(frame: pd.DataFrame) -> int:
        return count(frame)

    assert "count(frame=DataFrame(2 rows, 1 column))" in str(counted.plan(pd.DataFrame({"a": [1, 2]})))


def test_a_client_without_the_code_sends_and_receives_them(app, store_url):
    @app.action
    def same(frame: pd.DataFrame, count: int):
        return frame, count

    frame = pd.DataFrame(pandas_columns())
    with app.serve(store_url), hr.connect(store_url, app=app.name) as client:
        back, count = client.start("same", frame, 2.0).result(30)
        assert_same(back, frame)
        assert repr(count) == "2"
        with pytest.raises(hr.HeadraceError, match="invalid_payload"):
            client.start("same", frame, 2.5)


@pytest.mark.parametrize("items", [np.array([3, 1]), pd.Series([3, 1], ["a", "b"]), pl.Series([3, 1])])
def test_each_goes_through_an_array_or_a_series(app, items):
    @app.action
    def same(value):
        return value

    @app.action
    def double(n: int) -> int:
        return 2 * n

    @app.flow
    def doubled(items):
        return hr.each(same(items), double)

    assert Engine(app).execute(doubled, items) == [6, 2]
