"""What each node sees of the workspace, and what it leaves there."""

import pytest

import headrace as hr
from tests.support.files import failure_of, fill, listing


def test_an_attempt_gets_only_what_it_declares(bench):
    run = bench.run(lambda: [bench.read("a"), bench.read(hr.Glob("d/*"))], {"a": "1", "b": "2", "d/c": "3"})
    assert run.result() == [{"a": "1"}, {"d/c": "3"}]


def test_a_reader_waits_for_a_writer_declared_after_it(bench):
    assert bench.run(lambda: [bench.read("a"), bench.write({"a": "new"})], {"a": "old"}).result()[0] == {"a": "new"}


def test_a_literal_that_does_not_exist_is_absent(bench):
    assert bench.run(lambda: bench.read("a", "nowhere/b"), {"a": "1"}).result() == {"a": "1"}


def test_names_that_differ_in_case_are_two_files(bench):
    run = bench.run(lambda: [bench.write({"A": "1"}), bench.write({"a": "2"}), bench.read()])
    assert run.result()[2] == {"A": "1", "a": "2"}


@pytest.mark.parametrize(
    ("act", "code", "path"),
    [
        (lambda b, **o: b.write({"out": "", "stray": ""}, writes="out", **o), "undeclared_write", "stray"),
        (lambda b, **o: b.write({"out": "", "in": "edited"}, reads="in", writes="out", **o), "undeclared_write", "in"),
        (lambda b, **o: b.write({"out": ""}, writes=["out", "lost"], **o), "missing_output", "lost"),
        (lambda b, **o: b.write({"out": ""}, reads="in", removes="in", **o), "surviving_removal", "in"),
    ],
)
class TestStraying:
    def test_fails_at_a_hard_boundary(self, steady, act, code, path):
        run = steady.run(lambda: act(steady), {"in": "1"})
        assert (failure_of(run).code, failure_of(run).data["path"]) == (code, path)
        assert steady.output(run) == {}

    def test_is_noted_and_not_cached_at_an_expected_one(self, make_bench, act, code, path):
        bench = make_bench(cache=True)
        flow = bench.app.flow(name="main")(lambda: act(bench, boundary="expected"))
        runs = [bench.start(flow, {"in": "1"}) for _ in range(2)]
        assert [(node.notes, node.cached) for run in runs for node in run.nodes()] == [
            ((f"{code}: {path}",), False)
        ] * 2
        assert bench.output(runs[1]) == {"out": ""}


def test_a_tree_replaces_what_was_in_it_and_a_glob_adds(bench):
    def body():
        tree = bench.write({"t/new": "2"}, writes=hr.Tree("t"))
        return [tree, bench.write({"g/new": "2"}, writes=hr.Glob("g/*")), bench.read()]

    run = bench.run(body, {"t/deep/old": "1", "t-beside": "1", "g/old": "1"})
    expected = {"t/new": "2", "t-beside": "1", "g/old": "1", "g/new": "2"}
    assert run.result()[2] == expected
    run.download(bench.folder)
    assert listing(bench.folder) == expected


def test_an_empty_tree_clears_a_large_one(bench):
    many = {f"t/{number}": "" for number in range(600)}
    run = bench.run(
        lambda: [bench.write(many, writes=hr.Tree("t")), bench.write({}, writes=hr.Tree("t")), bench.read()]
    )
    assert run.result()[2] == {}


def test_a_cached_tree_replaces_what_this_run_has(make_bench):
    bench = make_bench(cache=True)
    flow = bench.app.flow(name="main")(lambda: [bench.write({"t/new": "2"}, writes=hr.Tree("t")), bench.read()])
    bench.start(flow)
    run = bench.start(flow, {"t/old": "1"})
    assert run.result()[1] == {"t/new": "2"}
    assert all(node.cached for node in run.nodes())


def test_a_file_becomes_a_folder_and_back(bench):
    @bench.app.flow
    def to_folder():
        return bench.write({"x/y": "in"}, ["x"], reads="x", removes="x")

    @bench.app.flow
    def to_file():
        return bench.write({"x": "again"}, ["x"], reads="x/y", removes="x/y")

    assert bench.start(to_folder, {"x": "file"}).download(bench.folder) == ["x", "x/y"]
    assert listing(bench.folder) == {"x/y": "in"}
    bench.start(to_file).download(bench.folder)
    assert listing(bench.folder) == {"x": "again"}


@pytest.mark.parametrize(("first", "second"), [("x", "x/y/z"), ("x/y/z", "x")])
def test_no_name_is_both_a_file_and_a_folder(bench, first, second):
    def body():
        with hr.in_order():
            bench.write({first: ""})
            return bench.write({second: ""})

    why = failure_of(bench.run(body))
    assert why.code == "invalid_path"
    assert f"Add {first!r} to `removes`" in why.message


@pytest.mark.parametrize(("taken", "seen"), [(True, {"a": "arm"}), (False, {"a": "old"})])
def test_a_reader_follows_a_writer_in_an_arm_whether_or_not_it_is_taken(bench, taken, seen):
    def body():
        condition = hr.apply(lambda _: taken, bench.write({"other": ""}))
        return [bench.read("a"), hr.branch(condition, then=lambda: bench.write({"a": "arm"}))]

    assert bench.run(body, {"a": "old"}).result()[0] == seen


def test_a_caught_scope_keeps_the_files_of_the_nodes_that_succeeded(bench):
    def attempt():
        with hr.in_order():
            bench.write({"kept": "1"})
            bench.write({"half": "1"}, writes=["half", "missing"])
            return bench.write({"never": "1"})

    run = bench.run(lambda: [bench.read(), hr.catch(attempt, lambda _: bench.write({"handled": "1"}))])
    assert run.result()[0] == bench.output(run) == {"kept": "1", "handled": "1"}


@pytest.mark.parametrize("in_leg", [False, True])
def test_a_reader_whose_writer_failed_does_not_run(bench, in_leg):
    def body():
        writer = bench.write({}, writes="log")
        return [writer, hr.each([1], lambda _: bench.add("x")) if in_leg else bench.add("x")]

    assert failure_of(bench.run(body, keep_going=True)).code == "missing_output"
    assert bench.engine.calls(bench.append) == 0


def test_later_rounds_have_the_files_of_earlier_ones(bench):
    @bench.app.flow
    def loop(left: int = 2):
        if not left:
            return [hr.glob("**"), bench.read()]
        with hr.after(bench.add(str(left)), bench.remove(f"old{left}")):
            return loop.to(left - 1)

    run = bench.start(loop, {"log": "0", "old1": "", "old2": "", "late": "L", ".git/config": ""})
    assert run.result() == [["late", "log"], {"late": "L", "log": "021"}]
    assert run.download(bench.folder) == ["log", "old1", "old2"]


def test_credentials_are_uploaded_only_if_the_first_round_asks_for_them(bench):
    @bench.app.flow
    def later():
        return hr.glob("**")

    @bench.app.flow
    def first():
        hr.glob(".npmrc")
        return later.to()

    kept = [".env.example", ".npmrc", "a.env.py"]
    with pytest.warns(RuntimeWarning, match=r"leaves out \.env, \.ssh/id, web/\.env\.local, which"):
        run = bench.start(first, dict.fromkeys([*kept, ".env", ".ssh/id", "web/.env.local"], ""))
    assert run.result() == kept


def test_a_hit_replays_outputs_and_only_what_an_edit_reaches_runs_again(make_bench):
    bench = make_bench(cache=True)

    @bench.app.flow
    def main():
        return [bench.write({"mid": "same"}, ["gone"], reads="in", removes="gone"), bench.add("!", "mid")]

    def ran():
        return [node.action for node in bench.start(main).nodes() if not node.cached]

    assert ran() == ["edit", "append"]
    assert ran() == []
    fill(bench.folder, {"in": "1"})
    assert ran() == ["edit"]
    (bench.folder / "in").chmod(0o755)
    assert ran() == ["edit"]
    fill(bench.out, {"gone": ""})
    assert bench.output(bench.start(main)) == {"mid": "same!"}


def test_a_new_scheduler_carries_on_with_the_files_so_far(steady):
    def body():
        with hr.in_order():
            steady.add("1")
            steady.remove("old")
            hr.wait_for("go")
            steady.add("2")
            return steady.read()

    run = steady.run(body, {"log": "0", "old": ""})
    steady.engine.restart()
    run.signal("go")
    assert run.result() == {"log": "012"}


def test_a_retried_run_keeps_the_files_of_what_had_succeeded(bench):
    def body():
        with hr.in_order():
            bench.add("1")
            bench.fail()
            return bench.add("2")

    run = bench.run(body)
    assert (failure_of(run).type, bench.output(run)) == ("ValueError", {"log": "1"})
    with bench.engine.override(bench.fail, lambda: None):
        run.retry()
        run.result()
    assert bench.output(run) == {"log": "12"}


class TestChildren:
    def child(self, bench, body, **files):
        flow = bench.app.flow(name="child")(lambda: body())
        return lambda: flow.options(**files).child()

    def test_one_works_on_the_files_that_its_node_declares(self, bench):
        child = self.child(
            bench,
            lambda: [hr.glob("**"), bench.add("c"), bench.remove("x")],
            reads=["log", "x"],
            writes="log",
            removes="x",
        )
        run = bench.run(lambda: [bench.read(), child()], {"log": "p", "x": "", "private": "s"})
        assert run.result()[0] == {"log": "pc", "private": "s"}
        assert run.result()[1][0] == ["log", "x"]

    def test_a_write_beyond_them_fails_the_node(self, bench):
        run = bench.run(self.child(bench, lambda: bench.write({"a": "", "b": ""}), writes="a"))
        assert (failure_of(run).code, failure_of(run).data["path"]) == ("undeclared_write", "b")

    def test_or_is_dropped_at_an_expected_boundary(self, bench):
        run = bench.run(self.child(bench, lambda: bench.write({"a": "", "b": ""}), writes="a", boundary="expected"))
        assert (run.status().state, bench.output(run)) == ("succeeded", {"a": ""})

    def test_its_own_temporary_file_is_no_business_of_the_parent(self, bench):
        child = self.child(bench, lambda: [bench.write({"a": "", "tmp": ""}), bench.remove("tmp")], writes="a")
        run = bench.run(lambda: [bench.read(), child()], {"tmp": "parent's"})
        assert run.result()[0] == {"a": "", "tmp": "parent's"}

    def test_a_tree_only_bounds_it(self, bench):
        child = self.child(bench, lambda: bench.write({"t/new": ""}), writes=hr.Tree("t"))
        assert bench.run(lambda: [bench.read(), child()], {"t/old": ""}).result()[0] == {"t/old": "", "t/new": ""}

    def test_one_that_declares_nothing_has_a_workspace_to_itself(self, bench):
        child = self.child(bench, lambda: [bench.write({"own": ""}), bench.read()])
        run = bench.run(lambda: [bench.read(), child()], {"a": ""})
        assert run.result() == [{"a": ""}, [{}, {"own": ""}]]
        assert bench.output(run) == {}
