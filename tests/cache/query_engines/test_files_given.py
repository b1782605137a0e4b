"""polars and DuckDB open files in native code. The cache sees what they are given, as they are given it."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl
import pytest

from headrace.testing import Engine
from headrace_worker.caching.observed import duckdb_views
from tests.support.caching import outcome
from tests.support.queries import assert_follows, assert_never_kept


@pytest.mark.parametrize(
    "frame",
    [
        """pl.sql(f"select n from read_csv('{path}')").collect()""",
        """pl.sql(f"select n from read_csv('{path_of(day)}')", eager=True)""",
        """pl.sql(f"select n from read_csv('{os.environ['LAKE']}/{day.lower()}.csv')").collect()""",
        """pl.sql("select n from read_csv('" + path + "')").collect()""",
        """pl.sql(f"select n -- it's a number\\nfrom READ_CSV ( '{path[:4]}*' )").collect()""",
        """pl.SQLContext().execute(query=f"select n from read_csv('{path}')").collect()""",
        """pl.DataFrame().sql(f"select n from read_csv('{path}')")""",
    ],
)
def test_polars_reads_the_file_in_a_finished_query(shop, frame, monkeypatch):
    monkeypatch.setenv("LAKE", os.path.abspath("in"))
    assert_follows(shop(f"return {frame}.item()"))


@pytest.mark.parametrize(
    "rows",
    [
        """duckdb.sql(f"select n from '{path}'")""",
        """duckdb.sql(f'from "{path}"')""",
        """duckdb.connect().execute(f"select n from (select 1), '{path}'")""",
        """duckdb.connect().cursor().sql(f"from read_csv(['{path}'], header = true)")""",
        """duckdb.execute("select n, ? from read_csv(?)", ["in", path])""",
        """duckdb.sql("from read_csv($file)", params={"file": path})""",
        """duckdb.connect().executemany("from read_csv(?)", [[path]])""",
        """duckdb.connect().execute(f"create table t(n int); copy t from '{path}'; from t")""",
        """duckdb.sql("select 1").query("one", f"from '{path}'")""",
        "duckdb.read_csv(path)",
        "duckdb.connect().read_csv(path[:4] + chr(42))",
        "duckdb.connect().table_function('read_csv', [path])",
    ],
)
def test_duckdb_reads_the_file_that_it_is_given(shop, rows):
    assert_follows(shop(f"return {rows}.fetchall()[0][0]", "import duckdb"))


@pytest.mark.parametrize(
    "body",
    [
        "with duckdb.connect(str(out)) as db: return db.sql('from t').fetchall()[0][0]",
        """with duckdb.connect() as db: return db.execute(f"attach '{out}' as o; from o.t").fetchall()[0][0]""",
    ],
)
def test_duckdb_reads_a_database_whose_path_is_computed(shop, body):
    def write(n):
        with duckdb.connect("out/D1.bin") as db:
            db.execute(f"create or replace table t as select {n}")

    assert_follows(shop(body, "import duckdb"), write)


@pytest.mark.parametrize("run", ["duckdb.sql", "duckdb.execute", "duckdb.connect().sql", "duckdb.connect().execute"])
def test_duckdb_still_finds_its_callers_variables(shop, run):
    body = f"rows = pl.read_csv(path); return {run}('select n * m from rows, FACTORS').fetchall()[0][0]"
    assert_follows(shop(body, "import duckdb\nFACTORS = pl.DataFrame({'m': [1]})"))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("""duckdb.sql("from read_csv('in/' || 'd1' || '.csv')")""", "computed the argument of `read_csv`"),
        ("""duckdb.connect().execute("set file_search_path = 'in'; from 'd1.csv'")""", "`file_search_path`"),
        ("remembered()", "`remembered` may hold data from files that are unknown"),
    ],
)
def test_a_result_is_not_kept_if_only_duckdb_knows_its_files(shop, rows, words):
    setup = """import duckdb
@functools.cache
def remembered(): return duckdb.sql("from read_csv(concat('in/d', 1, '.csv'))")"""
    assert_never_kept(shop(f"return {rows}.fetchall()[0][0]", setup), words)


ATTACHING = """db = sqlite3.connect(":memory:"); db.execute({})
    try: return db.execute("select * from o.t").fetchall()[0][0]
    finally: db.close()"""


def put_in_sqlite(n):
    with closing(sqlite3.connect("out/D1.bin")) as db:
        db.executescript(f"drop table if exists t; create table t as select {n}")


@pytest.mark.parametrize(
    "attach",
    [
        """f"attach '{out}' as o\"""",
        """"attach ? as o", [str(out)]""",
        """"ATTACH DATABASE :file AS o", dict(file=str(out))""",
        """f"attach ? as {'o'}", (str(out),)""",
        "ATTACH, [str(out)]",
    ],
)
def test_a_result_is_not_kept_if_sqlite_attaches_a_computed_path(shop, attach):
    put_in_sqlite(1)
    assert_never_kept(shop(ATTACHING.format(attach), "ATTACH = 'attach ?1 as o'"), "path after `attach` is computed")


@pytest.mark.parametrize("attach", ['"attach ? as o", [f"out/{day}.bin"]', '"attach :f as o", {"f": str(OTHER)}'])
def test_sqlite_reads_the_database_that_a_parameter_plainly_names(shop, attach):
    assert_follows(shop(ATTACHING.format(attach), "OTHER = Path('out/D1.bin')"), put_in_sqlite)


IN_A_NEW_PROCESS = """
import pathlib, headrace as hr
from headrace.testing import Engine
{setup}
app = hr.App("shop")
@app.action(cache=True)
def subject(day):
    {body}
with Engine(app) as engine:
    for n in (1, 1, 1, 2):
        pathlib.Path("in", "d1.csv").write_text(f"n\\n{{n}}\\n")
        run = engine.start(subject, "D1")
        assert run.result() == n
    print(run.why("root.subject"))
"""


def why_in_a_new_process(body, setup=""):
    Path("shop.py").write_text(IN_A_NEW_PROCESS.format(body=body, setup=setup))
    done = subprocess.run([sys.executable, "shop.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_engine_is_seen_when_the_action_is_the_first_to_import_it():
    body = """import polars; return polars.sql(f"from read_csv('{'in/' + day.lower() + '.csv'}')").collect().item()"""
    assert "file `in/d1.csv` changed" in why_in_a_new_process(body)


def test_a_result_is_not_kept_if_duckdb_is_called_by_a_name_imported_earlier():
    body = "return read_csv('in/' + day.lower() + '.csv').fetchall()[0][0]"
    assert "Import the module" in why_in_a_new_process(body, "from duckdb import read_csv")


@pytest.mark.parametrize(
    "write",
    [
        *(f"collect().write_{kind}(out)" for kind in ("parquet", "csv", "ipc", "ipc_stream", "json", "ndjson", "avro")),
        *(f"sink_{kind}(out)" for kind in ("parquet", "csv", "ipc", "ndjson")),
        "collect().write_parquet(out, use_pyarrow=True)",
        "collect().write_parquet(out, partition_by='n')",
        "sink_parquet(out, lazy=True).collect()",
        "sink_parquet('out/constant.parquet')",
        "sink_parquet(out); pl.read_parquet(out)",
    ],
)
def test_a_file_that_polars_only_writes_is_left_out(shop, write):
    assert_follows(shop(f"pl.scan_csv(path).{write}; return pl.read_csv(path).item()"))


@pytest.mark.parametrize(
    "read", ["pl.read_csv(path)", "pl.scan_csv(path[:4] + '*')", """pl.sql(f"from read_csv('{path}')")"""]
)
@pytest.mark.parametrize("write", ["more.write_csv(path)", "Path(path).write_text(more.write_csv())"])
def test_a_file_that_polars_reads_still_counts_once_it_is_overwritten(shop, read, write):
    module = shop(f"more = {read}.lazy().collect() + 1; {write}; return more.item()")
    with Engine(module.app) as engine:
        assert [engine.execute(module.subject, "D1") for _ in range(3)] == [2, 3, 4]
    assert pl.read_csv("in/d1.csv").item() == 4


def test_an_output_that_native_code_may_have_read_points_to_the_workspace(shop):
    body = "pq.write_table(pl.DataFrame({'n': [os.urandom(8)]}).to_arrow(), out); return 1"
    assert_never_kept(shop(body, "import pyarrow.parquet as pq"), "write it in the action's workspace")


@pytest.mark.parametrize(
    ("dump", "restore"),
    [(pl.LazyFrame.serialize, "pl.LazyFrame.deserialize('plan')"), (pickle.dumps, "pickle.load(file)")],
)
def test_a_deserialized_plan_is_cached_only_if_it_scans_no_files(shop, dump, restore):
    module = shop(f"with open('plan', 'rb') as file: return {restore}.collect().item()", "import pickle")
    Path("plan").write_bytes(dump(pl.scan_csv("in/d1.csv")))
    assert_never_kept(module, "deserialized a polars `LazyFrame`")
    assert_follows(module, lambda n: Path("plan").write_bytes(dump(pl.LazyFrame({"n": [n]}))))


@pytest.mark.parametrize(
    "read",
    [
        "pl.read_csv(late).item()",
        "pl.read_csv(Path(late)).item()",
        "pl.read_csv('~/' + late).item()",
        "pl.scan_csv([late]).collect().item()",
        "pl.scan_csv(os.path.dirname(late)).collect().item()",
        "pl.scan_csv(late[:-3] + '*').collect().item()",
        "duckdb.connect().read_csv(late).fetchall()[0][0]",
        "duckdb.connect().sql('select n from range(1), ' + repr(late)).fetchall()[0][0]",
        "duckdb.connect().execute('create table t(n int)').execute('copy t from ?', [late]).fetchone()[0]",
    ],
)
def test_a_file_in_a_missing_folder_counts_as_missing(shop, read, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    setup = "import duckdb" if "duckdb" in read else ""
    module = shop(f"late = os.path.join(day * 2, path)\n    try: return {read}\n    except Exception: return 0", setup)
    with Engine(module.app) as engine:
        assert [outcome(engine, module.subject, "D1") for _ in range(2)] == [(0, "ran"), (0, "hit")]
        shutil.copytree("in", "D1D1/in")
        assert [outcome(engine, module.subject, "D1") for _ in range(2)] == [(1, "ran"), (1, "hit")]


def test_a_missing_path_in_a_global_counts(shop):
    module = shop("return ctypes.CDLL(None).access(bytes(LATE), 0)", "import ctypes\nLATE = Path('late/in/d1.csv')")
    with Engine(module.app) as engine:
        assert [outcome(engine, module.subject, "D1") for _ in range(2)] == [(-1, "ran"), (-1, "hit")]
        shutil.copytree("in", "late/in")
        assert outcome(engine, module.subject, "D1") == (0, "ran")


def test_an_uncached_action_lists_no_views(shop, monkeypatch):
    uncached = "import duckdb\n@app.action\ndef uncached(): return duckdb.connect().sql('select 1').fetchall()[0][0]"
    listings, shop = [], shop("return 1", uncached)
    monkeypatch.setattr(duckdb_views._Catalog, "add", lambda *args: listings.append(args))
    with Engine(shop.app) as engine:
        assert outcome(engine, shop.subject, "D1") == (1, "ran")
        assert (engine.execute(shop.uncached), listings) == (1, [])
