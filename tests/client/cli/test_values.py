from pathlib import Path

import pytest

APP = """
import numpy as np
import pandas as pd

import headrace as hr

app = hr.App("tables")


@app.action
def table(rows: int) -> pd.DataFrame:
    return pd.DataFrame({"n": np.arange(rows), "at": pd.Timestamp("2030-01-31")})
"""


@pytest.fixture
def run(headrace):
    Path("tables.py").write_text(APP)
    return lambda *words: headrace("-A", "tables.py", "run", "table", *words)


def test_a_frame_prints_as_rows_and_a_whole_number_may_have_a_point(run):
    assert run("rows=2.0").json == [{"n": n, "at": "2030-01-31T00:00:00"} for n in range(2)]
    assert "must be int, but is 2.5" in run("rows=2.5").err
