"""Whatever polars, DuckDB or pyarrow reads for a path or a pattern is watched."""

import os
from pathlib import Path

import pytest

from headrace.testing import Engine
from tests.support.caching import outcome

SHOP = """
import duckdb, polars as pl, pyarrow.dataset as ds
def read(reversed_path):
    path = reversed_path[::-1]  # so that only the reader names it
    try: return sorted({reader})
    except Exception: return []
@app.action(cache=True)
def subject(reversed_path): return read(reversed_path)
"""
POLARS = "pl.scan_csv(path).collect()['n']"
DUCKDB = "n for n, in duckdb.connect().execute('select n from read_csv(?)', [path]).fetchall()"
ARROW = "ds.dataset(path, format='csv').to_table()['n'].to_pylist()"
BOTH = [
    ("d/*.csv", "d/.b.csv"),
    ("d/**/*.csv", "d/.ipynb_checkpoints/a.csv"),
    ("**/b.csv", ".old/s/b.csv"),
    ("d/*/*.csv", "d/link/b.csv"),
    ("d/[!a]?.csv", "d/.b.csv"),
    ("d/[x].csv", "d/x.csv"),
    ("d/{a,b}*.csv", "d/{a,b}.csv"),
    ("~/d/*.csv", "d/.b.csv"),
    ("late/*/*.csv", "late/.s/b.csv"),
    ("file://HERE/d/b#c.csv", "d/b#c.csv"),
    ("d", "d/s/b.csv"),
]


def put(path, n):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"n\n{n}\n")


@pytest.fixture(autouse=True)
def files(in_empty_folder, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    for path in ("d/a.csv", "d/[x].csv", "elsewhere/a.csv"):
        put(path, 0)
    Path("d/link").symlink_to("../elsewhere")


@pytest.mark.parametrize(
    ("reader", "pattern", "file"),
    [
        *((reader, *case) for case in BOTH for reader in (POLARS, DUCKDB)),
        (POLARS, "d/.*/b.csv", "d/b.csv"),
        (POLARS, "d/.*/b.csv", "b.csv"),
        (POLARS, "d/**/*.csv", "d/link/b.csv"),
        (POLARS, "file://HERE/d/b%20c.csv", "d/b c.csv"),
        (DUCKDB, "file://HERE/d/b%20c.csv", "d/b%20c.csv"),
        (DUCKDB, "file://HERE/d/b?.csv", "d/bc.csv"),
        (DUCKDB, "d\\s\\*.csv", "d/s/b.csv"),
        (POLARS.replace("path", "path, glob=False"), "d/[y].csv", "d/[y].csv"),
        (DUCKDB, "d/[y].csv", "d/[y].csv"),
        (DUCKDB, "d/**", "d/.s/b.csv"),
        (ARROW, "d", "d/link/b.csv"),
        (ARROW, "d/[y].csv", "d/[y].csv"),
        (ARROW, "file://HERE/d/b%20c.csv", "d/b c.csv"),
    ],
    ids={POLARS: "polars", DUCKDB: "duckdb", ARROW: "pyarrow"}.get,
)
def test_a_file_that_a_reader_finds_counts_when_added_edited_or_deleted(load, reader, pattern, file):
    shop, given = load(SHOP.format(reader=reader)), pattern.replace("HERE", os.getcwd())[::-1]
    with Engine(shop.app) as engine:
        for n in (None, 1, 2, None):
            put(file, n) if n else Path(file).unlink(missing_ok=True)
            rows = shop.read(given)
            assert not n or n in rows
            assert [outcome(engine, shop.subject, given) for _ in range(2)] == [(rows, "ran"), (rows, "hit")]


@pytest.mark.parametrize(("reader", "pattern"), [(POLARS, "e/*.csv"), (POLARS, "e"), (DUCKDB, "e/*.csv")])
@pytest.mark.parametrize("file", ["e/a.csv", "e/new.csv"])
def test_a_loader_that_holds_old_matches_leaves_no_result(load, reader, pattern, file):
    source = SHOP.format(reader=reader).replace("def read(", "@functools.cache\ndef read(")
    shop, given = load(source), pattern[::-1]
    put("e/a.csv", 1)
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.subject, given) for _ in range(2)] == [([1], "ran"), ([1], "hit")]
        put(file, 2)
        assert engine.execute(shop.subject, given) == [1]
        shop.read.cache_clear()
        assert 2 in engine.execute(shop.subject, given)
