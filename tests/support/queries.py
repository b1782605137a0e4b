"""An action that queries `in/d1.csv`, and what the cache should make of it."""

from pathlib import Path

from headrace.testing import Engine
from tests.support.caching import finish, outcome, why

SHOP = """
import os, sqlite3
from pathlib import Path
import polars as pl
{setup}
def path_of(day): return os.path.join("in", day.lower() + os.extsep + "csv")
@app.action(cache=True)
def subject(day):
    path, out = path_of(day), Path("out") / (day + ".bin")
    {body}
"""


def put(n):
    Path("in/d1.csv").write_text(f"n\n{n}\n")


def assert_follows(shop, write=put):
    with Engine(shop.app) as engine:
        for n in (1, 2):
            write(n)
            assert [outcome(engine, shop.subject, "D1") for _ in range(2)] == [(n, "ran"), (n, "hit")]
        Path("in/other.txt").write_text("n\n9\n")
        assert outcome(engine, shop.subject, "D1") == (2, "hit")


def assert_never_kept(shop, words):
    with Engine(shop.app) as engine:
        for _ in range(2):
            assert outcome(engine, shop.subject, "D1") == (1, "ran")
        assert words in why(finish(engine, shop.subject, "D1"))
