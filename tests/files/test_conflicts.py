"""Writers of one path. The engine queues all ready lanes before it runs any, so they really do clash."""

import pytest

import headrace as hr
from tests.support.files import failure_of, fill, refused

LANE = {"conflict": "lane"}
MERGE = {"conflict": "lane", "runtime": "stop-merge"}


def merge_appends(bench):
    @bench.append.merge
    def both(path, base, first, second):
        return first + second.removeprefix(base or b"")


def test_serialized_writers_go_in_plan_order(bench):
    run = bench.run(lambda: [bench.add(text) for text in "abcde"], {"log": ">"})
    assert bench.output(run) == {"log": ">abcde"}
    assert bench.engine.calls(bench.append) == 5


def test_legs_that_write_take_turns_and_a_reader_waits_for_all(bench):
    run = bench.run(lambda: [bench.read("log"), hr.each(list("abcde"), bench.add)])
    assert run.result()[0] == {"log": "abcde"}


def test_an_each_without_legs_keeps_the_order_around_it(bench):
    def body():
        first = bench.add("a")
        return [bench.read("log"), hr.each([], lambda _: bench.add(first))]

    assert bench.run(body).result()[0] == {"log": "a"}


def test_legs_that_forbid_overlap_are_refused(steady):
    with refused("overlap_forbidden", "concurrency=1"):
        steady.run(lambda: hr.each(["a"], lambda text: steady.add(text, conflict="fail")))


@pytest.mark.parametrize("options", [{}, LANE], ids=["serialize", "lane"])
def test_legs_fill_one_tree_together(bench, options):
    def leg(name):
        return bench.append.options(writes=hr.Tree("t"), **options)(name, "x")

    run = bench.run(lambda: hr.each(["t/a", "t/b", "t/c"], leg))
    assert bench.output(run) == {"t/a": "x", "t/b": "x", "t/c": "x"}
    assert bench.engine.calls(bench.append) == 3


def test_lanes_that_change_different_files_run_once(bench):
    def body():
        every = hr.Glob("*")
        return [bench.write({name: "new"}, reads=every, writes=every, **LANE) for name in "abc"]

    run = bench.run(body, dict.fromkeys("abcd", "old"))
    assert bench.output(run) == {"a": "new", "b": "new", "c": "new", "d": "old"}
    assert bench.engine.calls(bench.edit) == 3


@pytest.mark.parametrize("cache", [False, True])
def test_later_lanes_run_again_on_the_new_file(make_bench, cache):
    bench = make_bench(cache=cache)
    flow = bench.app.flow(name="main")(lambda: [bench.add(text, **LANE) for text in "abcd"])
    for _ in range(2):
        assert sorted(bench.output(bench.start(flow))["log"]) == list("abcd")


def test_lanes_that_make_the_same_change_lose_neither(bench):
    run = bench.run(lambda: hr.each(list("xxx"), lambda text: bench.add(text, **LANE)))
    assert bench.output(run) == {"log": "xxx"}


def test_a_lane_gives_up_after_three_rebases_and_a_retry_finishes_it(bench):
    run = bench.run(lambda: [bench.add(text, **LANE) for text in "abcde"])
    why = failure_of(run)
    assert why.code == "lane_conflict"
    assert bench.output(run) == {"log": "abcd", why.data["kept"][0]: "abce"}
    run.retry()
    assert bench.output(run)["log"] == "abcde"


def test_a_lane_that_gives_up_is_undone(make_bench):
    bench, undone = make_bench(tier="compensable"), []
    bench.append.undo(lambda result, path, text: undone.append(result))
    assert failure_of(bench.run(lambda: [bench.add(text, **LANE) for text in "abcde"])).code == "lane_conflict"
    assert sorted(undone) == list("abcde")


@pytest.mark.parametrize("lanes", ["ab", "abcdef"])
def test_stop_merge_merges_every_lane_and_runs_none_twice(bench, lanes):
    merge_appends(bench)
    run = bench.run(lambda: [bench.read("log"), *(bench.add(text, **MERGE) for text in lanes)], {"log": ">"})
    seen, *results = run.result()
    assert (sorted(seen["log"]), results) == ([">", *lanes], list(lanes))
    assert bench.output(run) == seen
    assert bench.engine.calls(bench.append) == len(lanes)
    assert sum(node.kind == "merge" for node in run.nodes()) == len(lanes) - 1


def test_without_a_merge_function_both_versions_can_be_downloaded(bench):
    run = bench.run(lambda: [bench.add(text, **MERGE) for text in "ab"])
    why = failure_of(run)
    (kept,) = why.data["kept"]
    assert (why.code, kept in why.message) == ("merge_conflict", True)
    assert bench.output(run) == {"log": "a", kept: "b"}


def test_a_merge_function_that_raises_keeps_both_versions_too(bench):
    bench.append.merge(lambda path, base, first, second: 1 / 0)
    run = bench.run(lambda: [bench.add(text, **MERGE) for text in "ab"])
    assert failure_of(run).type == "ZeroDivisionError"
    assert sorted(bench.output(run).values()) == ["a", "b"]


@pytest.mark.parametrize(("options", "texts"), [(LANE, ["ab"]), (MERGE, ["a", "b"])], ids=["rebase", "merge"])
def test_children_in_lanes_lose_no_write(bench, options, texts):
    @bench.app.flow
    def child(text: str):
        return bench.add(text)

    run = bench.run(lambda: [child.options(reads="log", writes="log", **options).child(text) for text in "ab"])
    assert sorted("".join(sorted(text)) for text in bench.output(run).values()) == texts


def test_a_cached_lane_that_runs_after_all_is_not_shown_as_cached(make_bench):
    bench = make_bench(cache=True)

    @bench.app.flow
    def main(texts: str):
        return [bench.add(text, **LANE) for text in texts]

    fill(bench.folder, {"log": ">"})
    for texts in "ab":
        bench.start(main, texts=texts)
    run = bench.start(main, texts="ab")
    assert [node.cached for node in run.nodes()] == [True, False]
    assert bench.output(run) == {"log": ">ab"}
