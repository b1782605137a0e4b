"""A result depends on the files that its attempt wrote, as the attempt left them."""

import logging.handlers
import os
import shutil
import tempfile
from pathlib import Path
from types import ModuleType

import duckdb
import pytest

from headrace.testing import Engine
from headrace_worker.caching.observed import outputs, recording
from tests.support.caching import cached, entry_of, finish, outcome, why

SHOP = """
import asyncio, multiprocessing, os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
{setup}
@dataclasses.dataclass
class Report:
    file: Path
@app.action(cache=True)
{kind} export(n):
    path = os.path.join("out", "data" + os.extsep + "csv")
    {body}
"""
WRITE = "Path(path).write_text(str(n))"
APPEND = "file = open(path, 'a'); file.truncate(0); file.write(str(n)); file.close()"
"""Such a file counts only if the result names it."""
POLARS, DUCKDB = "import polars as pl", "import duckdb"


@pytest.fixture(autouse=True)
def folder(in_empty_folder):
    Path("out").mkdir()


@pytest.fixture
def assert_follows(load):
    """The action runs again once another call has replaced its output, and once that has been deleted."""

    def contents():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    def check(body, setup="", kind="def"):
        shop = load(SHOP.format(body=body, setup=setup, kind=kind))
        with Engine(shop.app) as engine:

            def outcomes(*numbers):
                return [outcome(engine, shop.export, n)[1] for n in numbers]

            assert outcomes(1, 1) == ["ran", "hit"]
            first = contents()
            assert outcomes(2, 1, 1) == ["ran", "ran", "hit"]
            shutil.rmtree("out")
            Path("out").mkdir()
            assert outcomes(1, 1) == ["ran", "hit"]
            assert contents() == first != {}

    return check


@pytest.mark.parametrize(
    "result",
    [
        "path",
        "Path(path)",
        "Path(path).resolve()",
        "'./out/../' + path",
        "Path(path).absolute().as_uri()",
        "{'reports': [Report(Path(path))]}",
        "{path: 1}",
        "'out'",
        "'out/'",
        "Path()",
        "path[:4] + '*'",
        "'select * from ' + repr(path)",
    ],
)
def test_the_ways_to_name_an_output(assert_follows, result):
    assert_follows(f"{APPEND}; return {result}")


@pytest.mark.parametrize(
    ("setup", "result"),
    [
        (POLARS, "pl.DataFrame({'n': [n], 'file': [path]})"),
        (POLARS, "pl.Series([[{'file': path, 'n': n}], []])"),
        ("import pandas as pd", "pd.DataFrame({'n': [n], 'file': [path]})"),
        ("import pandas as pd", "pd.Series([n], index=[path])"),
        ("import pyarrow as pa", "pa.table({'n': [n], 'file': [path]})"),
        ("import pyarrow as pa", "pa.array([path])"),
        ("import numpy as np", "np.array([[path]])"),
    ],
)
def test_a_table_or_an_array_names_an_output(assert_follows, setup, result):
    assert_follows(f"{APPEND}; return {result}", setup)


@pytest.mark.parametrize(
    ("setup", "write"),
    [
        ("", "with open(path, 'wb') as file: file.write(b'%d' % n)"),
        ("", "Path(path + '~').write_text(str(n)); os.replace(path + '~', path)"),
        ("", "with ThreadPoolExecutor(1) as pool: pool.submit(Path(path).write_text, str(n)).result()"),
        (
            "def save(path, n): Path(path).write_text(str(n))",
            "with ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as pool: pool.submit(save, path, n)",
        ),
        (POLARS, "pl.DataFrame({'n': [n]}).write_parquet(path)"),
        (POLARS, "pl.LazyFrame({'n': [n]}).sink_csv(path)"),
        (POLARS, "pl.LazyFrame({'n': [n]}).sink_csv(path, lazy=True).collect()"),
        (POLARS, "pl.DataFrame({'k': [0], 'n': [n]}).write_parquet(path, partition_by='k')"),
        (POLARS, "pl.LazyFrame({'k': [0], 'n': [n]}).sink_csv(pl.PartitionBy(path, key='k'), mkdir=True)"),
        (DUCKDB, """duckdb.connect().execute(f"copy (select {n} as n) to {path!r}")"""),
        (DUCKDB, "duckdb.connect().sql(f'select {n} as n').write_csv(path)"),
    ],
)
@pytest.mark.parametrize("result", ["n", "None"])
def test_the_ways_to_write_an_output(assert_follows, setup, write, result):
    assert_follows(f"{write}\n    return {result}", setup)


def partitioned(load, key, more=""):
    write = f"pl.DataFrame({{'k': [{key}], 'j': 0, 'n': n}}).write_parquet(ROOT, partition_by=['k', 'j']){more}"
    return load(SHOP.format(body=write, setup=f"{POLARS}, datetime\nROOT = Path('out', 'hive')", kind="def"))


@pytest.mark.parametrize("key", ["n", "f'day-{n}'", "datetime.date(2030, 1, n)"])
def test_a_result_depends_only_on_the_partitions_that_it_wrote(load, key):
    shop = partitioned(load, key)
    with Engine(shop.app) as engine:

        def outcomes(*numbers):
            return [outcome(engine, shop.export, n)[1] for n in numbers]

        assert outcomes(1, 2, 3, 1, 2, 3) == ["ran"] * 3 + ["hit"] * 3
        first, second, _ = sorted(Path("out").rglob("*.parquet"))
        first.unlink()
        assert outcomes(3, 2, 1, 1) == ["hit", "hit", "ran", "hit"]
        second.write_bytes(first.read_bytes())
        assert outcomes(1, 2, 2) == ["hit", "ran", "hit"]


@pytest.mark.parametrize(
    ("key", "more"),
    [
        ("f'a/{n}'", ""),
        ("n / 2", ""),
        ("n, None", ""),
        ("n", "; pl.LazyFrame({'z': [n]}).sink_parquet(pl.PartitionBy(ROOT, key='z'))"),
    ],
)
def test_the_whole_folder_counts_if_the_partitions_are_in_doubt(load, key, more):
    shop = partitioned(load, key, more)
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.export, n)[1] for n in (1, 1, 2, 1)] == ["ran", "hit", "ran", "ran"]


def test_an_async_actions_output(assert_follows):
    assert_follows("await asyncio.to_thread(Path(path).write_text, str(n)); return path", kind="async def")


def test_an_output_counts_when_more_files_were_written_than_are_noted(assert_follows, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_FILES", 1)
    assert_follows(f"[open(name, 'a').close() for name in 'abc']; {APPEND}; return path")


def save(stem):
    (path := Path("out", stem)).write_text(stem)
    return path


def test_a_worker_checks_an_output_and_why_names_it(app, serve):
    action = cached(app, lambda stem: save(stem))
    with serve(app) as client:
        assert [outcome(client, action, stem)[1] for stem in "aba"] == ["ran", "ran", "hit"]
        Path("out/a").unlink()
        assert "file `out/a` is gone" in why(finish(client, action, "a"))
        assert Path("out/a").read_text() == "a"


def test_a_file_that_is_added_to_a_returned_folder_is_a_change(app, engine):
    action = cached(app, lambda: os.makedirs("out", exist_ok=True) or save("a").parent)
    finish(engine, action)
    Path("out/b").touch()
    assert "file `out/b` is new" in why(finish(engine, action))


def test_a_temporary_file_counts_once_it_is_returned(app, engine):
    @app.action(cache=True)
    def export():
        with tempfile.NamedTemporaryFile(dir="out", delete=False) as file:
            return file.name

    path = engine.execute(export)
    assert outcome(engine, export) == (path, "hit")
    os.remove(path)
    assert os.path.exists(engine.execute(export))


def test_an_output_that_an_argument_names_is_written_again(app, engine):
    action = cached(app, lambda path: save(path.name))
    assert [outcome(engine, action, Path("out/a"))[1] for _ in range(3)] == ["ran", "ran", "hit"]
    Path("out/a").unlink()
    assert engine.execute(action, Path("out/a")).read_text() == "a"


def test_a_file_that_is_only_named_is_left_out(app, engine):
    action = cached(app, lambda: Path("out", "other"))
    Path("out/other").touch()
    assert entry_of(engine, finish(engine, action)).observed == b""


def test_a_result_that_cannot_be_searched_is_returned_but_not_cached(app, engine):
    action = cached(app, lambda: [os.mkdir("out/a"), Path("out", chr(0))])
    assert "couldn't be searched" in why(finish(engine, action))


def test_a_returned_folder_with_too_many_files_is_not_cached(app, engine, monkeypatch):
    monkeypatch.setattr(recording, "MAX_FILES", 3)
    action = cached(app, lambda: [save(stem).parent for stem in "abcd"])
    assert "more than 3 files" in why(finish(engine, action))


def test_a_result_depends_on_no_log_temporary_file_or_neighbour(app, engine):
    @app.action(cache=True)
    def export(stem):
        os.makedirs("out", exist_ok=True)
        with open("log", "a") as log:
            log.write(stem)
        Path(tempfile.mkdtemp(dir="out"), "scratch").write_text(stem)
        save(stem)

    assert [outcome(engine, export, stem)[1] for stem in "aba"] == ["ran", "ran", "hit"]
    for scratch in Path("out").glob("*/scratch"):
        scratch.unlink()
    assert outcome(engine, export, "a") == (None, "hit")
    Path("out/a").write_text("other")
    assert "file `out/a` changed" in why(finish(engine, export, "a"))
    assert Path("out/a").read_text() == "a"


def test_a_result_is_not_cached_after_more_writes_than_are_noted(app, engine, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_FILES", 1)
    action = cached(app, lambda: [save(stem) for stem in "abc"])
    assert "it wrote more than" in why(finish(engine, action))


@pytest.mark.parametrize(
    "write",
    [
        """db.execute(f"copy (select {n} as n) to 'out/a.csv'")""",
        """db.execute(f"copy (select {n} as n) to '{OUT}'")""",
        """db.execute(f"copy (select {n} as n) to '{OUT}'"); db.execute("from 'out/a.csv'")""",
        "db.sql(f'select {n} as n').write_csv('out/a.csv')",
    ],
)
def test_duckdb_overwrites_a_file_that_a_constant_names(load, write):
    body = f"db = duckdb.connect(); {write}; return OUT"
    shop = load(SHOP.format(body=body, setup=f"{DUCKDB}\nOUT = 'out/a.csv'", kind="def"))
    with Engine(shop.app) as engine:
        for n in (1, 2, 1):
            outcomes = [outcome(engine, shop.export, n)[1] for _ in range(3)]
            assert outcomes[::2] == ["ran", "hit"]
            assert Path("out/a.csv").read_text() == f"n\n{n}\n"


@pytest.mark.parametrize("source", ["'out/a.csv'", "earlier"])
def test_a_file_that_duckdb_reads_and_overwrites_gives_no_stale_hit(load, source):
    Path("out/a.csv").write_text("n\n0\n")
    with duckdb.connect("views.db") as db:
        db.execute("create view earlier as from 'out/a.csv'")
    body = f"""with duckdb.connect("views.db", read_only=True) as db:
        db.execute("copy (select n + 1 as n from {source}) to 'out/a.csv'")
    return 'out/a.csv'"""
    shop = load(SHOP.format(body=body, setup=DUCKDB, kind="def"))
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.export, 0)[1] for _ in range(3)] == ["ran"] * 3
    assert Path("out/a.csv").read_text() == "n\n3\n"


@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
def test_why_says_how_to_cache_a_rebuilt_database(load, library):
    setup = f"""import {library}
def build(path, n):
    db = {library}.connect(path)
    db.execute("drop table if exists t")
    db.execute(f"create table t as select {{n}}")
    db.close()
@app.action(cache=True)
def in_place(n): build("out/a.db", n)"""
    body = "build('out/new.db', n); os.replace('out/new.db', 'out/a.db'); return 'out/a.db'"
    shop = load(SHOP.format(body=body, setup=setup, kind="def"))
    with Engine(shop.app) as engine:
        for n in (1, 2):
            assert "build it under another name and `os.replace` it" in why(finish(engine, shop.in_place, n))
        assert [outcome(engine, shop.export, n)[1] for n in (1, 1, 2, 1, 1)] == ["ran", "hit", "ran", "ran", "hit"]


def test_duckdb_is_cached_at_once_if_its_output_is_moved_into_place(assert_follows):
    write = """duckdb.connect().execute(f"copy (select {n} as n) to 'out/new.csv'")"""
    assert_follows(f"{write}; os.replace('out/new.csv', 'out/a.csv'); return 'out/a.csv'", DUCKDB)


def test_a_logging_handlers_files_are_left_out(app, engine):
    @app.action(cache=True)
    def export():
        logging.FileHandler("out/log", "w").close()
        handler = logging.handlers.RotatingFileHandler("out/log", backupCount=1)
        handler.doRollover()
        handler.close()

    assert entry_of(engine, finish(engine, export)).observed == b""
    assert sorted(os.listdir("out")) == ["log", "log.1"]


@pytest.mark.parametrize(("call", "then"), [("save()", "hit"), ("save(path)", "ran")])
def test_a_file_in_the_cache_folder_counts_only_if_the_action_chose_it(load, monkeypatch, call, then):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("out"))
    source = "def save(path=None): open(path or 'out/own', 'w').close()"
    library = ModuleType("library")
    exec(compile(source, "/site-packages/library.py", "exec"), vars(library))
    monkeypatch.setattr(os, "library", library, raising=False)
    shop = load(SHOP.format(body=f"vars(os)['library'].{call}; return n", setup="", kind="def"))
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.export, 1)[1] for _ in range(2)] == ["ran", "hit"]
        next(Path("out").iterdir()).unlink()
        assert outcome(engine, shop.export, 1)[1] == then


@pytest.mark.parametrize("target", ["path", "Path(path)", "'out/report.xlsx'", "f'out/{1}'"])
def test_a_workbook_that_polars_writes_is_an_output(load, target):
    pytest.importorskip("xlsxwriter")
    body = f"pl.DataFrame({{'n': [n]}}).write_excel({target})"
    shop = load(SHOP.format(body=body, setup=POLARS, kind="def"))
    with Engine(shop.app) as engine:
        outcomes = [outcome(engine, shop.export, n)[1] for n in (1, 1, 2, 2, 1, 1)]
        next(Path("out").iterdir()).unlink()
        outcomes += [outcome(engine, shop.export, 1)[1] for _ in range(2)]
    assert outcomes == ["ran", "hit"] * 4


@pytest.mark.parametrize("name", ["out", "new"])
@pytest.mark.parametrize("write", ["(out / 'r').write_text('1')", "pl.DataFrame({'n': [1]}).write_csv(out / 'r')"])
def test_the_advice_for_an_output_folder_in_an_argument_works(load, name, write):
    shop = load(f"""
from pathlib import Path
{POLARS}
def report(out):
    out.mkdir(exist_ok=True)
    {write}
@app.action(cache=True)
def given(out): report(out)
@app.action(cache=True)
def built(): report(Path("built"))
""")
    with Engine(shop.app) as engine:
        assert "build the path inside the action" in why(finish(engine, shop.given, Path(name)))
        assert [outcome(engine, shop.built)[1] for _ in range(2)] == ["ran", "hit"]
