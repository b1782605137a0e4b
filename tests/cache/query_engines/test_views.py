"""The files behind DuckDB's views and macros count for the queries that name them."""

import pytest

from headrace.testing import Engine
from headrace_worker.caching.observed import duckdb_views
from tests.support.caching import outcome
from tests.support.queries import assert_follows, assert_never_kept, put


@pytest.mark.parametrize(
    "rows",
    [
        "db.sql('from PLAIN')",
        """db.execute('select n from "in a list"')""",
        "db.cursor().sql('from matched')",
        "db.sql('from deep.nested')",
        "db.sql('select newest()')",
        "db.sql('from listed()')",
        "db.execute('from query_table(?)', ['plain'])",
        "db.view('plain')",
        "db.table('stored').query('one', 'select n from one, plain')",
        "db.table('stored').project('newest()')",
        "db.table('stored').filter('exists (from plain)').aggregate('max(newest())')",
        "duckdb.sql('from plain', connection=db)",
        """duckdb.connect().execute(f"attach '{out}' as o (read_only); from o.plain")""",
        """duckdb.connect().execute(f"attach '{out}' as o (read_only)").sql("from o.plain")""",
    ],
)
def test_duckdb_reads_the_files_behind_a_view_or_a_macro(shop, catalog, rows):
    body = f"with duckdb.connect(str(out), read_only=True) as db: return {rows}.fetchall()[0][0]"
    assert_follows(shop(body, "import duckdb"))


def test_a_view_that_a_query_does_not_name_does_not_count(shop, catalog):
    body = "with duckdb.connect(str(out), read_only=True) as db: return db.sql('from stored').fetchall()[0][0]"
    shop = shop(body, "import duckdb")
    with Engine(shop.app) as engine:
        assert outcome(engine, shop.subject, "D1") == (1, "ran")
        put(2)
        assert outcome(engine, shop.subject, "D1") == (1, "hit")


def test_a_result_is_not_kept_if_a_macro_is_given_its_file(shop, catalog):
    body = "with duckdb.connect(str(out)) as db: return db.execute('from taken(?)', [path]).fetchall()[0][0]"
    assert_never_kept(shop(body, "import duckdb"), "computed the argument of `read_csv`")


def test_views_are_listed_once_for_all_the_cursors_of_a_connection(shop, catalog, monkeypatch):
    listings, add = [], duckdb_views._Catalog.add
    monkeypatch.setattr(duckdb_views._Catalog, "add", lambda *args: listings.append(add(*args)))
    body = """with duckdb.connect(str(out), read_only=True) as db:
        return [db.cursor().execute(f"from {name}").fetchall()[0][0] for name in ("stored", "stored", "plain")][-1]"""
    assert_follows(shop(body, "import duckdb"))
    assert len(listings) == 2  # one for each attempt


def test_looking_for_views_leaves_a_result_that_is_being_fetched(shop):
    body = """db = duckdb.connect(); db.execute("from range(100000)").fetchone(); db.sql("select 1")
    return len(db.fetchall())"""
    shop = shop(body, "import duckdb")
    with Engine(shop.app) as engine:
        assert outcome(engine, shop.subject, "D1") == (shop.subject.fn("D1"), "ran")


UNCACHED = """
import duckdb, functools
DB = functools.cache(lambda: duckdb.connect("out/D1.bin", read_only=True))
@functools.cache
def loaded(): return DB().sql("from plain").fetchall()[0][0]
@app.action
def uncached(direct, loading):
    return (direct and DB().sql("select 1").fetchall()[0][0]) + (loading and loaded())
"""


@pytest.mark.parametrize("direct", [False, True])
def test_a_loader_that_an_uncached_action_filled_through_a_view_gives_no_stale_hit(shop, catalog, direct):
    shop = shop("return loaded() if day else 0", UNCACHED)
    with Engine(shop.app) as engine:
        outcome(engine, shop.subject, "")
        assert engine.execute(shop.uncached, direct, True) == 1 + direct
        assert outcome(engine, shop.subject, "D1") == (1, "ran")
        put(2)
        shop.loaded.cache_clear()
        assert outcome(engine, shop.subject, "D1") == (2, "ran")
    shop.DB().close()
