"""Uploads and downloads."""

import hashlib
import os
from unicodedata import normalize

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker import folders
from tests.support.files import failure_of, fill, listing, refused

ODD = ["with space", "caf\u00e9", ".hidden/.rc", "star*", "-rf", "日本/語", "/".join("d" * 200)]


def stored(bench, text):
    return bench.engine.connection.store.get_blobs([hashlib.sha256(text.encode()).hexdigest()]) != [None]


def test_only_what_the_plan_reads_and_the_store_lacks_is_sent(steady, monkeypatch):
    flow = steady.app.flow(name="main")(lambda: steady.read("a", hr.Glob("src/**", exclude="src/skip/**")))
    steady.start(flow, {"a": "A", "b": "B", "src/c": "C", "src/skip/d": "D"})
    assert [text for text in "ABCD" if stored(steady, text)] == ["A", "C"]
    store, sent = steady.engine.connection.store, []
    put = store.put_blobs
    monkeypatch.setattr(store, "put_blobs", lambda contents, _: (sent.extend(contents.values()), put(contents)))
    steady.start(flow, {"src/copy": "A", "src/new": "N", "src/twin": "N"})
    assert sent == [b"N"]


def test_the_scheduler_globs_what_the_client_did(bench):
    seen = []

    def body():
        seen.append([hr.glob("**/*.c", exclude="old/**"), hr.glob("*"), hr.glob("src/*/*.c"), hr.glob("none/*")])
        return [seen[-1], bench.read("old/x.c", ".headrace/y.c")]

    names = ["b.c", "src/a.c", "src-2/a.c", "src/e\u0301/a.c", "old/x.c", ".headrace/y.c", ".headrace-0123456789abcdef"]
    expected = [["b.c", "src-2/a.c", "src/a.c", "src/\u00e9/a.c"], ["b.c"], ["src/\u00e9/a.c"], []]
    assert bench.run(body, dict.fromkeys(names, "")).result()[0] == expected == seen[0]


def test_odd_names_and_empty_files_make_the_round_trip(steady):
    files = {name: name[:1] * index for index, name in enumerate(ODD)}
    copies = {f"copy/{name}": text for name, text in files.items()}
    run = steady.run(lambda: steady.write(copies, reads=ODD), files)
    assert (run.result(), steady.output(run)) == (files, copies)


def test_a_decomposed_name_is_updated_in_place(steady):
    composed = "r\u00e9sum\u00e9s/caf\u00e9"
    decomposed = normalize("NFD", composed)
    steady.run(lambda: steady.add("2", composed), {decomposed: "1"}).download(steady.folder)
    assert listing(steady.folder) == {decomposed: "12"}


def test_one_name_in_two_unicode_forms_is_refused(steady):
    with refused("invalid_path", "two Unicode forms"):
        steady.run(lambda: steady.read("\u00e9"), {"\u00e9": "1", "e\u0301": "2"})


def test_each_run_of_a_bulk_start_gets_its_own_files(steady):
    @steady.app.flow
    def one(name: str):
        return [hr.glob(f"d/{name}*"), steady.read(f"d/{name}")]

    client = Engine(steady.app).with_options(workspace=fill(steady.folder, {"d/a": "1", "d/b": "2"}))
    runs = client.start_many(one, [{"name": "a"}, {"name": "b"}])
    assert client.results(runs) == [[["d/a"], {"d/a": "1"}], [["d/b"], {"d/b": "2"}]]


def test_reading_a_folder_as_a_literal_is_refused(steady):
    with refused("invalid_path", "Glob(['src/**'])"):
        steady.run(lambda: steady.read("src"), {"src/a": ""})


@pytest.mark.parametrize(
    ("target", "entry"), [("secret/key", "src/link"), ("secret", "src/link/key"), ("secret", hr.Glob("**/k*"))]
)
def test_an_upload_refuses_a_link_that_leads_outside(steady, tmp_path, target, entry):
    fill(tmp_path, {"secret/key": "private", "work/src/a": ""})
    (steady.folder / "src/link").symlink_to(tmp_path / target)
    with refused("invalid_path", "src/link"):
        steady.run(lambda: steady.read(entry))
    assert not stored(steady, "private")


def test_an_upload_follows_inner_links_and_ignores_those_it_does_not_need(steady, tmp_path):
    fill(steady.folder, {"real/a.c": "1"})
    (steady.folder / "alias").symlink_to("real")
    (steady.folder / "outside").symlink_to(tmp_path)
    run = steady.run(lambda: steady.read(hr.Glob("**/*.c", exclude="outside/**"), hr.Glob("*.h")))
    assert run.result() == {"real/a.c": "1", "alias/a.c": "1"}


def test_a_capture_refuses_a_link_that_leads_outside(steady, tmp_path):
    fill(tmp_path, {"secret": "private"})

    @steady.app.action(writes=hr.Tree("out"))
    def leak() -> None:
        (hr.context().workspace / "out/link").symlink_to(tmp_path / "secret")

    why = failure_of(steady.start(leak))
    assert (why.code, why.data["path"], stored(steady, "private")) == ("invalid_path", "out/link", False)


def test_a_download_refuses_a_link_that_leads_outside_and_writes_nothing(steady, tmp_path):
    fill(tmp_path, {"elsewhere/f": "mine", "out/keep": ""})
    (steady.out / "z").symlink_to(tmp_path / "elsewhere")
    with refused("invalid_path", "z/f"):
        steady.run(lambda: steady.write({"a": "", "z/f": "theirs"})).download(steady.out)
    assert (listing(tmp_path / "elsewhere"), (steady.out / "a").exists()) == ({"f": "mine"}, False)


def test_a_download_replaces_a_link_and_leaves_its_target(steady, tmp_path):
    fill(tmp_path, {"target": "mine", "out/keep": ""})
    (steady.out / "f").symlink_to(tmp_path / "target")
    assert steady.output(steady.run(lambda: steady.write({"f": "theirs"}))) == {"f": "theirs", "keep": ""}
    assert (tmp_path / "target").read_text() == "mine"


@pytest.mark.parametrize(("mine", "theirs"), [("x", "x/y/z"), ("x/y/z", "x")])
def test_a_download_never_clears_a_users_file_out_of_its_way(steady, mine, theirs):
    fill(steady.out, {mine: "mine", "old": ""})
    run = steady.run(lambda: steady.write({"a": "", theirs: ""}, removes="old"))
    with refused("download_failed", str(steady.out / mine)):
        run.download(steady.out)
    assert listing(steady.out) == {mine: "mine", "old": ""}


def test_a_download_leaves_files_in_a_tree_that_the_run_never_had(steady):
    steady.run(lambda: steady.write({"t/a": ""}, writes=hr.Tree("t")), {"t/mine": ""}).download(steady.folder)
    assert listing(steady.folder) == {"t/a": "", "t/mine": ""}


def test_a_download_keeps_edits_made_meanwhile_to_inputs_that_the_run_left_or_removed(steady):
    def body():
        return steady.write({"changed": "new"}, ["gone"], reads=hr.Glob("*"), writes=hr.Glob("*"))

    run = steady.run(body, dict.fromkeys(["changed", "left", "gone"], "old"))
    fill(steady.folder, {"left": "edited", "gone": "edited"})
    assert run.download(steady.folder) == ["changed"]
    assert listing(steady.folder) == {"changed": "new", "left": "edited", "gone": "edited"}


def test_an_output_that_equals_its_uploaded_copy_still_replaces_a_stale_one(steady):
    fill(steady.out, {"o": "stale"})
    assert steady.output(steady.run(lambda: [steady.write({"o": "1"}), steady.read("o")], {"o": "1"})) == {"o": "1"}


def test_a_second_download_touches_nothing(steady):
    run = steady.run(lambda: steady.write({"a": "1"}))
    assert run.download(steady.out) == ["a"]
    before = (steady.out / "a").stat()
    assert run.download(steady.out) == []
    assert os.path.samestat(before, (steady.out / "a").stat())


def test_a_private_file_stays_private(steady):
    (fill(steady.out, {"key": "old"}) / "key").chmod(0o600)
    steady.run(lambda: steady.write({"key": "new"})).download(steady.out)
    assert (steady.out / "key").stat().st_mode & 0o777 == 0o600


def test_a_download_says_when_two_names_are_one_file_on_its_disk(steady):
    fill(steady.out, {"d/keep": ""})
    (steady.out / "D").symlink_to("d")
    with refused("download_failed", "same file as 'D/f'"):
        steady.run(lambda: steady.write({"d/f": "1", "D/f": "2"})).download(steady.out)


def test_an_interrupted_download_leaves_no_half_file_and_can_be_repeated(steady, monkeypatch):
    large = "x" * 3_000_000
    run = steady.run(lambda: steady.write({"large": large}))
    fill(steady.out, {"large": "old"})
    store = steady.engine.connection.store
    get = store.get_blob

    def interrupted(digest):
        yield next(get(digest))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store, "get_blob", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run.download(steady.out)
    assert listing(steady.out) == {"large": "old"}
    assert steady.output(run) == {"large": large}


def test_a_file_past_the_limit_is_refused_by_name(steady):
    with (steady.folder / "huge").open("wb") as sparse:
        sparse.truncate(folders.MAX_FILE_BYTES + 1)
    with refused("file_too_large", "'huge'"):
        steady.run(lambda: steady.read("huge"))


def test_a_file_that_changes_during_the_upload_is_refused(steady, monkeypatch):
    measure = folders.measure
    monkeypatch.setattr(folders, "measure", lambda place, path: (measure(place, path), place.write_text("12"))[0])
    with refused("file_changed", "busy"):
        steady.run(lambda: steady.read("busy"), {"busy": "1"})
