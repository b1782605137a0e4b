import hashlib
import os
import tracemalloc

import pytest

from headrace_broker import folders
from headrace_broker.blobs import Blobs
from headrace_core.context import context
from headrace_core.errors import HeadraceError
from headrace_core.messages import TaskFiles
from headrace_core.plan.files.filesets import Effects, Glob, Tree
from headrace_core.workspace import File, stow_files, unstow_files
from headrace_worker.attempts.executor import Executor
from headrace_worker.files.contents import Contents
from tests.support.stand_in_scheduler import make_task


@pytest.fixture
def blobs(store):
    return Blobs(store)


def stored(blobs, data, executable=False):
    digest = hashlib.sha256(data).hexdigest()
    blobs.put({digest: lambda: [data]})
    return File(digest, len(data), executable)


@pytest.fixture
def attempt(app, blobs):
    """Runs a function of the folder, which holds `src/in` and `tool`, and checks that the folder is then gone."""
    app.declare(lambda: None, name="work")
    executor = Executor(app, blobs)
    reads = stow_files({"src/in": stored(blobs, b"input"), "tool": stored(blobs, b"#!", True)}, blobs.keep)

    def attempt(work, **effects):
        seen = []
        executor.overrides["work"] = lambda: seen.append(context().workspace) or (work(seen[0]) and None)
        report, attempt.blob_refs = executor.run(make_task("work", files=TaskFiles(Effects(**effects), reads)))
        assert not seen[0].exists()
        return report

    return attempt


def test_declared_writes_and_removals_are_captured(attempt, blobs):
    def work(folder):
        assert os.access(folder / "tool", os.X_OK)
        (folder / "bin/a b").write_bytes((folder / "src/in").read_bytes())
        (folder / "bin/a b").chmod(0o755)
        (folder / "site/deep").mkdir()
        (folder / "site/deep/.e\u0301").touch()
        (folder / "site/link").symlink_to("../src/in")
        (folder / "site/deep").chmod(0o555)
        (folder / "x.o").write_text("object")
        (folder / "tool").unlink()

    report = attempt(work, writes=["bin/a b", Tree("site"), Glob(["*.o"])], removes=["tool"])
    assert {blobs.load(digest) for digest in attempt.blob_refs} == {b"input", b"", b"object"}
    assert unstow_files(report.changes, blobs.load) == {
        "bin/a b": stored(blobs, b"input", True),
        "site/deep/.\u00e9": stored(blobs, b""),
        "site/link": stored(blobs, b"input"),
        "x.o": stored(blobs, b"object"),
        "tool": None,
    }


@pytest.mark.parametrize(
    ("work", "effects", "code", "path"),
    [
        (lambda folder: (folder / "extra").touch(), {}, "undeclared_write", "extra"),
        (lambda folder: (folder / "src/in").write_text("INPUT"), {}, "undeclared_write", "src/in"),
        (lambda folder: (folder / "src/in").unlink(), {}, "undeclared_write", "src/in"),
        (lambda folder: (folder / "extra").symlink_to(folder.parent), {}, "undeclared_write", "extra"),
        (lambda folder: None, {"writes": ["out"]}, "missing_output", "out"),
        (lambda folder: None, {"removes": ["tool"]}, "surviving_removal", "tool"),
    ],
)
def test_straying_fails_a_hard_boundary_and_is_noted_at_an_expected_one(attempt, work, effects, code, path):
    failure = attempt(work, **effects).failure
    assert (failure.code, failure.data["path"]) == (code, path)
    report = attempt(work, **effects, boundary="expected")
    assert (report.notes, report.changes) == ((f"{code}: {path}",), b"")
    assert attempt(lambda folder: None).notes == ()


@pytest.mark.parametrize("kind", ["file", "folder", "loop", "nowhere", "pipe"])
def test_an_output_that_is_no_ordinary_file_of_the_workspace_is_refused_by_name(attempt, tmp_path, kind):
    (tmp_path / "outside").touch()
    targets = {"file": tmp_path / "outside", "folder": tmp_path, "loop": "..", "nowhere": "absent"}

    def work(folder):
        os.mkfifo(folder / "out/odd") if kind == "pipe" else (folder / "out/odd").symlink_to(targets[kind])

    failure = attempt(work, writes=[Tree("out")]).failure
    assert (failure.code, failure.data["path"]) == ("invalid_path", "out/odd")
    assert (tmp_path / "outside").exists()


def test_a_large_file_streams_both_ways(attempt, blobs, tmp_path):
    def work(folder):
        with open(folder / "large", "wb") as file:
            file.truncate(24 * 2**20)

    tracemalloc.start()
    try:
        file = unstow_files(attempt(work, writes=["large"]).changes, blobs.load)["large"]
        Contents(tmp_path / "contents").copy(file, tmp_path / "copy", blobs)
        assert tracemalloc.get_traced_memory()[1] < 12 * 2**20
    finally:
        tracemalloc.stop()
    assert folders.measure(tmp_path / "copy", "copy") == file


def test_kept_contents_need_no_store_and_stay_within_their_budget(blobs, store, tmp_path):
    contents = Contents(tmp_path / "contents", budget=50_000)
    files = [stored(blobs, bytes([n]) * 10_000) for n in range(10)]
    for file in files:
        contents.copy(file, tmp_path / file.digest, blobs)
        (tmp_path / file.digest).write_text("edited by an action")
        store.drop_blob(file.digest)
    contents.copy(files[-1], tmp_path / "again", blobs)
    assert folders.measure(tmp_path / "again", "again") == files[-1]
    assert sum(file.stat().st_size for file in (tmp_path / "contents").iterdir()) <= 50_000


def test_a_walk_looks_only_where_it_is_asked_to(tmp_path):
    for path in ("a/b/in.c", "a/b/skip.h", "a/other.c", "elsewhere/x.c"):
        folders.write_atomically(tmp_path / path, [])
    (tmp_path / "elsewhere/link.c").symlink_to(tmp_path.parent)
    found = folders.walk(tmp_path, lambda path: path.endswith(".c"), {"a", "a/b"}.__contains__)
    assert sorted(path for path, _ in found) == ["a/b/in.c", "a/other.c"]


def test_a_download_is_whole_or_absent_and_stays_in_its_folder(tmp_path):
    def interrupted():
        yield b"half"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        folders.write_atomically(tmp_path / "out/file", interrupted())
    assert list((tmp_path / "out").iterdir()) == []
    (tmp_path / "out/link").symlink_to(tmp_path)
    with pytest.raises(HeadraceError, match="link/file"):
        folders.Places(tmp_path / "out").of("link/file")
