"""A finished pattern counts in place of its f-string's pieces, unless one may have gone to a reader that isn't seen."""

from pathlib import Path

import pytest

from headrace.testing import Engine
from tests.support.caching import outcome

SHOP = """
import duckdb, glob, polars as pl
from pathlib import Path
from headrace_worker.caching.observed.recording import unobserved
RAW = Path("raw")
def native(pattern):
    with unobserved():
        return sum(int(Path(path).read_text().split()[1]) for path in glob.glob(str(pattern)))
def read(day, other="d2"):
    {body}
@app.action(cache=True)
def subject(day): return read(day)
"""
POLARS = "pl.read_csv(RAW / f'sales_{day}*.csv')['n'].sum()"


def put(path, n):
    Path(path).write_text(f"n\n{n}\n")


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    Path("raw").mkdir()
    for path in ("raw/sales_d1.csv", "raw/sales_d2.csv", "report.csv"):
        put(path, 1)


def assert_follows(engine, shop, day):
    for path in (f"raw/sales_{day}.csv", f"raw/sales_{day}_late.csv"):
        before = engine.execute(shop.subject, "d1")
        assert outcome(engine, shop.subject, "d1") == (before, "hit")
        put(path, 5)
        assert engine.execute(shop.subject, "d1") == shop.read("d1") != before


@pytest.mark.parametrize(
    "body",
    [
        f"return {POLARS}",
        f"print(f'[{{day}}] reading'); return {POLARS}",
        "return pl.read_csv(f'raw/sales_{day}*.csv')['n'].sum()",
        "path = RAW / f'sales_{day}*.csv'; return pl.scan_csv(source=path).collect()['n'].sum()",
        "return duckdb.read_csv(str(RAW / f'sales_{day}*.csv')).sum('n').fetchall()[0][0]",
        "return sum(native(path) for path in RAW.glob(f'sales_{day}*.csv'))",
        "return sum(map(native, glob.glob(str(RAW / f'sales_{day}*.csv'))))",
    ],
)
def test_only_the_finished_pattern_counts(load, body):
    shop = load(SHOP.format(body=body))
    with Engine(shop.app) as engine:
        engine.execute(shop.subject, "d1")
        for path in ("raw/sales_d2.csv", "raw/sales_d3.csv", "report.csv", "new.csv"):
            put(path, 2)
        assert outcome(engine, shop.subject, "d1") == (1, "hit")
        assert_follows(engine, shop, "d1")


@pytest.mark.parametrize(
    "body",
    [
        "return native(RAW / f'sales_{other}*.csv')",
        f"return {POLARS} + native(RAW / f'sales_{{other}}*.csv')",
        f"return {POLARS} + native(RAW / '*.csv')",
        f"return {POLARS} + native(RAW / '*s_d2*.csv')",
        f"return {POLARS} + pl.read_csv(RAW / f'sales_{{other}}*.csv')['n'].sum()",
        "return len([*RAW.glob(f'sales_{day}*.csv')]) + native(RAW / f'sales_{other}*.csv')",
        "name = lambda d: RAW / f'sales_{d}*.csv'; return len(pl.read_csv(name(day))) + native(name(other))",
        "return [str(use(RAW / f'sales_{d}*.csv')) for use, d in ((pl.read_csv, day), (native, other))]",
        "for d in (day, other): p = RAW / f'sales_{d}*.csv'; n = len(pl.read_csv(p)) if d == day else native(p)\n"
        "    return n",
    ],
)
def test_another_days_files_count_if_anything_may_read_them(load, body):
    shop = load(SHOP.format(body=body))
    with Engine(shop.app) as engine:
        assert_follows(engine, shop, "d2")


@pytest.mark.parametrize("reader", ["native(f'raw/sales_{day}*.csv')", "native(f'{RAW}/sales_{day}*.csv')"])
def test_an_actions_own_f_string_counts_whole_for_a_reader_that_isnt_seen(load, reader):
    shop = load(SHOP.format(body=f"return {reader}").replace("return read(day)", f"return {reader}"))
    with Engine(shop.app) as engine:
        assert_follows(engine, shop, "d1")
