"""How the files behind a result are kept with it, and compared before a hit."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from headrace_broker.batch import Batch
from headrace_worker.caching.observed import recording
from tests.support.caching import cache_of, cached, entry_of, finish, key_of, outcome, why

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.mark.parametrize("find", [lambda: Path("a"), lambda: Path.cwd() / "a"])
def test_a_path_means_another_file_in_another_working_folder(app, engine, find, tmp_path, monkeypatch):
    action = cached(app, lambda: find().read_text())
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("a").write_text(name)
        assert outcome(engine, action) == (name, "ran")


def test_a_file_beside_the_code_is_read_again_from_another_checkout(deploy):
    source = (
        "import pathlib\n@app.action(cache=True)\ndef rate(): return (pathlib.Path(__file__).parent / 'r').read_text()"
    )
    for text in ("1", "2"):
        with deploy(source) as (shop, client):
            Path(shop.__file__).with_name("r").write_text(text)
            assert [outcome(client, shop.rate) for _ in range(2)] == [(text, "ran"), (text, "hit")]


@pytest.mark.parametrize("edits", [["new"], ["longer", "old"]])
def test_no_result_is_kept_if_a_file_changed_during_the_attempt(app, engine, edits):
    @app.action(cache=True)
    def read(path):
        text = path.read_text()
        for edit in edits:
            path.write_text(edit)
        return text

    Path("a").write_text("old")
    os.utime("a", (0, 0))
    said = why(finish(engine, read, Path("a")))
    assert "wasn't kept: while it ran, file `a` changed" in said
    assert "something else" not in said
    assert cache_of(engine).usage() == {}


def test_why_says_that_something_else_may_have_changed_an_input(app, engine):
    @app.action(cache=True)
    def read(path, descriptor):
        text = path.read_text()
        os.write(descriptor, b"more")
        return text

    with open("a", "wb") as file:
        assert "something else may have changed it" in why(finish(engine, read, Path("a"), file.fileno()))


def test_an_entry_that_recorded_no_files_is_never_served(app, engine):
    action = cached(app, lambda: 1)
    run = finish(engine, action)
    entry, cache, batch = entry_of(engine, run), cache_of(engine), Batch()
    cache.put(batch, key_of(engine, run), replace(entry, observed=None), entry)
    engine.connection.store.write(batch)
    again = finish(engine, action)
    assert outcome(engine, action) == (1, "hit")
    cache.clear()
    assert why(again).startswith("It ran because Headrace 0.1.0 had cached its result")
    assert "had been dropped" in why(finish(engine, action))


def test_a_long_list_of_files_is_checked_whole(app, engine):
    action = cached(app, lambda folder: sum(len(file.read_text()) for file in folder.iterdir()))
    Path("in").mkdir()
    for number in range(1500):
        Path(f"in/{number:0100}").touch()
    assert [outcome(engine, action, Path("in")) for _ in range(2)] == [(0, "ran"), (0, "hit")]
    Path(f"in/{1499:0100}").write_text("x")
    assert outcome(engine, action, Path("in")) == (1, "ran")


def test_a_folder_with_too_many_files_is_not_cached(app, engine, monkeypatch):
    monkeypatch.setattr(recording, "MAX_FILES", 3)
    for name in "abcd":
        Path(name).touch()
    assert "more than 3 files" in why(finish(engine, cached(app, lambda folder: 1), Path()))


def test_a_huge_file_is_known_by_its_stamp(app, engine):
    action = cached(app, lambda path: path.stat().st_size)
    Path("huge").touch()
    for size in (2**40, 2**40 + 1):
        os.truncate("huge", size)
        assert [outcome(engine, action, Path("huge")) for _ in range(2)] == [(size, "ran"), (size, "hit")]


def test_a_name_that_is_not_utf8_is_explained(app, engine):
    action = cached(app, lambda: len(os.listdir()))
    finish(engine, action)
    Path(os.fsdecode(b"caf\xe9")).touch()
    assert "caf\\xe9` is new" in why(finish(engine, action))


def test_many_runs_share_one_execution_for_each_version_of_a_file(app, serve):
    action = cached(app, lambda path: path.read_text())
    with serve(app) as client:
        for text in ("old", "new"):
            Path("a").write_text(text)
            runs = [client.start(action, Path("a")) for _ in range(20)]
            assert {run.result(30) for run in runs} == {text}
            assert sum(run.nodes()[0].attempts for run in runs) == 1
