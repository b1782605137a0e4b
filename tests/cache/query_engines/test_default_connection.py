"""DuckDB's default connection outlives an attempt, so what it holds may come from an earlier one."""

import duckdb
import pytest

from tests.support.queries import assert_follows, assert_never_kept


@pytest.fixture
def default_connection():
    earlier = duckdb.default_connection()
    with duckdb.connect() as fresh:
        duckdb.set_default_connection(fresh)
        yield
    duckdb.set_default_connection(earlier)


@pytest.mark.parametrize(
    "setup",
    [
        """duckdb.sql("create table rates as from 'in/d1.csv'")""",
        """duckdb.sql("create temp view rates as select 1")""",
        """duckdb.register("rates", pl.DataFrame({"n": [1]}))""",
        """duckdb.sql("attach 'out/other.db'; create table other.rates as select 1; use other")""",
    ],
)
def test_a_result_is_not_kept_if_it_came_from_duckdbs_default_connection(shop, default_connection, setup):
    body = "return duckdb.sql('from rates').fetchall()[0][0]"
    assert_never_kept(shop(body, f"import duckdb\n{setup}"), "`rates`, which DuckDB's default connection")


@pytest.mark.parametrize(
    "making",
    [
        """duckdb.sql(f"create or replace temp table rates as from '{path}'")""",
        """duckdb.sql(f"drop view if exists main.rates; create view rates as from '{path}'")""",
        "duckdb.sql('select 1'); duckdb.register('rates', pl.read_csv(path))",
        "duckdb.read_csv(path).create_view('rates')",
        "duckdb.read_csv(path).to_view('d1'); duckdb.sql('from d1').to_view('rates')",
        "return duckdb.read_csv(path).query('rates', 'from rates').fetchall()[0][0]",
    ],
)
def test_an_attempt_may_replace_what_an_earlier_one_left_in_the_default_connection(shop, default_connection, making):
    assert_follows(shop(f"{making}; return duckdb.sql('from rates').fetchall()[0][0]", "import duckdb"))


@pytest.mark.parametrize("cursor", ["duckdb.cursor()", "duckdb.default_connection().cursor().cursor()"])
def test_a_cursor_of_the_default_connection_counts_as_that(shop, default_connection, cursor):
    setup = """import duckdb; duckdb.sql("create table rates as from 'in/d1.csv'")"""
    assert_never_kept(shop(f"return {cursor}.execute('from rates').fetchall()[0][0]", setup), "`rates`, which")


def test_the_default_connection_may_be_an_attribute_as_in_duckdb_1_1(shop, default_connection, monkeypatch):
    monkeypatch.setattr(duckdb, "default_connection", duckdb.default_connection())
    assert_follows(shop("""return duckdb.sql(f"from '{path}'").fetchall()[0][0]""", "import duckdb"))


@pytest.mark.parametrize(
    "query",
    [
        "create or replace table rates as from rates",
        "create or replace table rates as from 'rates'",
        "create or replace table rates as from query('select * from rates')",
        "create or replace temp table old as from rates; create or replace table rates as from old",
        "select 'drop table rates' -- drop table rates",
    ],
)
def test_a_table_made_from_the_inherited_one_is_no_replacement(shop, default_connection, query):
    body = f"duckdb.sql({query!r}); return duckdb.sql('from rates').fetchall()[0][0]"
    setup = """import duckdb; duckdb.sql("create table rates as select 1")"""
    assert_never_kept(shop(body, setup), "which DuckDB's default connection")


def test_a_replaced_table_may_have_the_name_of_its_file(shop, default_connection):
    body = """return duckdb.sql(f"create or replace table d1 as from '{path}'; from d1").fetchall()[0][0]"""
    assert_follows(shop(body, "import duckdb"))


REPLACE = "create or replace table rates as select 2"


@pytest.mark.parametrize(
    "miss",
    [
        """with suppress(duckdb.Error): duckdb.sql("create or replace table rates as select error('no')")""",
        "with suppress(duckdb.Error): duckdb.sql('select 2').create_view('rates', replace=False)",
        f"duckdb.connect().sql('{REPLACE}')",
        "duckdb.connect().register('rates', pl.DataFrame({'n': [2]}))",
        "duckdb.connect().sql('select 2').create_view('rates')",
        "duckdb.connect().values(duckdb.ConstantExpression(2)).create_view('rates')",
        "duckdb.cursor().sql('create or replace temp table rates as select 2')",
        "duckdb.sql('create or replace table other.rates as select 2')",
        f"duckdb.sql('use other; {REPLACE}; use memory.main')",
        "duckdb.sql('create or replace temp table rates as select 2; drop table rates')",
        "duckdb.sql('create or replace macro rates() as 2')",
        f"duckdb.sql('explain {REPLACE}')",
        f"duckdb.sql('begin; {REPLACE}; rollback')",
        f"duckdb.begin(); duckdb.sql('{REPLACE}'); duckdb.rollback()",
    ],
)
def test_a_replacement_that_leaves_the_inherited_table_does_not_count(shop, default_connection, miss):
    setup = """import duckdb; from contextlib import suppress
duckdb.sql("create schema other; create table rates as select 1")"""
    body = f"{miss}\n    return duckdb.sql('from rates').fetchall()[0][0]"
    assert_never_kept(shop(body, setup), "which DuckDB's default connection")


@pytest.mark.parametrize("name", ["other.rates", "memory.other.rates", "memory.rates", '"Rates"'])
def test_an_inherited_table_may_be_replaced_by_its_full_name(shop, default_connection, name):
    query = f"create or replace table {name} as from '{{path}}'; from {name}"
    body = f"return duckdb.sql(f{query!r}).fetchall()[0][0]"
    assert_follows(shop(body, "import duckdb; duckdb.sql('create schema other')"))
