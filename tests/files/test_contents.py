"""How long the contents of files are kept, and what happens when they are damaged."""

import hashlib
import uuid

import headrace as hr
from headrace.testing import Engine
from headrace_broker.blobs import GRACE_SECONDS, RESERVE_SECONDS
from headrace_scheduler.service import SchedulerSettings
from tests.support.files import failure_of, fill, listing, refused

DAY = 86400


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def surviving(bench, *texts):
    """Those that are left once everything that nothing needs has been collected."""
    for _ in range(2):
        bench.engine.advance(RESERVE_SECONDS + GRACE_SECONDS + 1)
        bench.engine.connection.blobs.sweep(1000)
    found = bench.engine.connection.store.get_blobs([digest(text) for text in texts])
    return [data.decode() for data in found if data is not None]


def damage(bench, text):
    store = bench.engine.connection.store
    store.drop_blob(digest(text))
    store.put_blob(digest(text), [text[::-1].encode()])


def test_a_waiting_run_keeps_its_files_and_lets_go_of_what_earlier_rounds_overwrote(bench):
    @bench.app.flow
    def child():
        return bench.write({"c": "child's"})

    @bench.app.flow
    def loop(left: int = 2):
        with hr.in_order():
            if left:
                bench.write({"f": f"round {left}"})
                child.options(writes="c").child()
                return loop.to(left - 1)
            hr.wait_for("go")
            return bench.read()

    run = bench.start(loop, {"in": "input"})
    assert surviving(bench, "input", "round 2", "round 1", "child's") == ["input", "round 1", "child's"]
    run.signal("go")
    assert run.result() == {"in": "input", "f": "round 1", "c": "child's"}


def test_both_sides_of_a_conflict_are_kept(bench):
    run = bench.run(lambda: [bench.add(text, conflict="lane", runtime="stop-merge") for text in "ab"])
    assert failure_of(run).code == "merge_conflict"
    assert surviving(bench, "a", "b") == ["a", "b"]


def test_when_a_run_expires_only_what_the_cache_needs_stays(make_bench, monkeypatch):
    monkeypatch.setattr("headrace.testing.SchedulerSettings", lambda **_: SchedulerSettings(retention=DAY))
    bench = make_bench(cache=True)

    @bench.app.action(writes="plain")
    def plain() -> None:
        fill(hr.context().workspace, {"plain": "uncached"})

    flow = bench.app.flow(name="main")(lambda: [bench.write({"out": "cached"}, reads="in"), plain()])
    bench.start(flow, {"in": "input"})
    assert surviving(bench, "input", "cached", "uncached") == ["input", "cached", "uncached"]
    bench.engine.advance(DAY)
    assert surviving(bench, "input", "cached", "uncached") == ["cached"]
    run = bench.start(flow)
    assert (run.nodes()[0].cached, bench.output(run)["out"]) == (True, "cached")


def test_a_damaged_input_fails_its_reader_and_the_next_upload_mends_it(steady):
    text = uuid.uuid4().hex  # which no worker in this process has kept

    @steady.app.flow
    def main():
        with hr.in_order():
            hr.wait_for("go")
            return steady.read("in")

    run = steady.start(main, {"in": text})
    damage(steady, text)
    run.signal("go")
    assert failure_of(run).code == "blob_damaged"
    steady.start(main)
    run.retry()
    assert run.result() == {"in": text}


def test_a_damaged_output_is_never_downloaded_and_is_a_miss_from_then_on(make_bench):
    bench = make_bench(cache=True)
    flow = bench.app.flow(name="main")(lambda: bench.write({"out": "good"}))
    run = bench.start(flow)
    damage(bench, "good")
    with refused("blob_damaged", digest("good")[:12]):
        run.download(bench.out)
    assert listing(bench.out) == {}
    assert bench.output(bench.start(flow)) == {"out": "good"}


def test_an_action_that_edits_its_input_harms_no_later_reader(bench):
    def body():
        with hr.in_order():
            bench.write({"in": "spoilt"}, reads="in", writes=(), boundary="expected")
            return bench.read("in")

    assert bench.run(body, {"in": "good"}).result() == {"in": "good"}


def test_small_and_large_files_go_to_a_blob_url(tmp_path):
    app = hr.App("elsewhere", blobs=f"file://{tmp_path}/blobs")

    @app.action(reads="in", writes="out")
    def double() -> None:
        folder = hr.context().workspace
        fill(folder, {"out": (folder / "in").read_text() * 20_000})

    text = uuid.uuid4().hex
    Engine(app).with_options(workspace=fill(tmp_path / "work", {"in": text})).start(double).download(tmp_path / "out")
    assert listing(tmp_path / "out") == {"out": text * 20_000}
    assert sorted(listing(tmp_path / "blobs").values()) == [text, text * 20_000]
