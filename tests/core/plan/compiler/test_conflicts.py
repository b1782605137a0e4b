import pytest

from headrace_core.plan import Conflict, Glob, Pending, Tree
from headrace_core.plan.compiler import conflicts, writers
from tests.support.plans import inferred, plan_of, refused, step

THEN, OTHERWISE = [("if", 0)], [("if", 1)]


def test_writers_take_turns_in_plan_order_and_a_removal_is_a_write():
    plan = plan_of(step("a", writes="f"), step("b", removes="F"), step("c", writes=Glob("*")))
    assert inferred(plan) == {"b": {"a"}, "c": {"b"}}
    assert plan.node("a").conflicts == (Conflict("f", "serialize", "b"),)
    assert {node.verdict for node in plan.nodes} == {"serialize"}


def test_writers_that_a_declared_path_orders_do_not_conflict():
    plan = plan_of(step("a", writes="f", conflict="fail"), step("m", "a"), step("b", inputs=[Pending("m")], writes="f"))
    assert (inferred(plan), plan.diagnostics, plan.node("b").verdict) == ({}, (), None)


def test_lane_beats_serialize_and_the_others_still_take_turns():
    plan = plan_of(step("a", writes="f"), step("lane", writes="f", conflict="lane"), step("b", writes="f"))
    assert inferred(plan) == {"b": {"a"}}
    assert {node.verdict for node in plan.nodes} == {"lane"}
    notes = {note.code: set(note.nodes) for note in plan.diagnostics}
    assert notes == {"laned_writers": {"a", "lane", "b"}, "serialized_writers": {"a", "b"}}


def test_fail_beats_lane_and_an_inferred_edge_does_not_excuse_it():
    with refused("overlap_forbidden", "'b' writes 'out/'") as caught:
        plan_of(
            step("a", writes="out/f", conflict="lane"), step("b", reads="out/f", writes=Tree("out"), conflict="fail")
        )
    assert caught.value.data["nodes"] == ["b", "a"]


def test_an_irreversible_node_is_never_put_in_a_lane():
    lanes = [step(name, writes="f", conflict="lane") for name in "abc"]
    plan = plan_of(*lanes[:2], step("pay", writes="f", tier="irreversible"), lanes[2])
    assert inferred(plan) == {"pay": {"a", "b"}, "c": {"pay"}}
    assert plan.node("pay").verdict == "serialize"


def test_a_reader_waits_for_the_last_in_turn_and_for_every_lane():
    writers = step("a", writes="f"), step("b", writes="f"), step("lane", writes="f", conflict="lane")
    assert inferred(plan_of(step("r", reads="f"), *writers))["r"] == {"b", "lane"}


def test_a_reader_declared_to_precede_a_writer_reads_the_earlier_version():
    plan = plan_of(step("first", writes="f"), step("r", reads="f"), step("second", "r", writes="f"))
    assert inferred(plan)["r"] == {"first"}


def test_nodes_that_both_read_and_write_a_file_follow_their_verdict():
    both = {"reads": "f", "writes": "f"}
    assert inferred(plan_of(step("a", **both), step("b", **both))) == {"b": {"a"}}
    assert inferred(plan_of(step("a", **both, conflict="lane"), step("b", **both))) == {}


def test_an_updater_of_one_file_still_waits_for_the_updater_of_another_that_it_reads():
    plan = plan_of(step("index", reads=Glob("src/*"), writes="src/index"), step("fmt", reads="src/a", writes="src/a"))
    assert inferred(plan) == {"index": {"fmt"}}


def test_contradictory_inferred_edges_are_a_cycle_that_names_the_files():
    with refused("cycle", "'a' -> 'b' (over 'y') -> 'a' (over 'x')"):
        plan_of(step("a", reads="y", writes="x"), step("b", reads="x", writes="y"))
    with refused("cycle"):
        plan_of(step("update", reads="f", writes="f"), step("create", writes="f"))


def test_arms_never_conflict_and_what_follows_waits_for_both():
    plan = plan_of(
        step("before", writes="f"),
        step("then", writes=["f", "g"], arms=THEN),
        step("otherwise", reads="g", writes="f", arms=OTHERWISE),
        step("reader", reads="f"),
        step("after", "reader", writes="f"),
    )
    both = {"then", "otherwise"}
    assert inferred(plan) == {"then": {"before"}, "otherwise": {"before"}, "reader": both, "after": both}
    strict = plan_of(step("a", writes="f", arms=THEN, conflict="fail"), step("b", writes="f", arms=OTHERWISE))
    assert strict.diagnostics == ()


@pytest.mark.parametrize(
    ("options", "edges"),
    [
        (lambda i: {"writes": "f"}, 999),
        (lambda i: {"writes": "f", "conflict": "lane"}, 0),
        (lambda i: {"writes": Glob(f"out/{i}-*")}, 999),
        (lambda i: {"writes": Glob(f"out/{i}/*")}, 0),
        (lambda i: {"writes": f"out/{i}" if i % 2 else Tree("out")}, 1498),
        (lambda i: {"reads" if i % 2 else "writes": "f"}, 999),
        (lambda i: {"writes": "f", "arms": [(f"if{i // 2}", i % 2)]}, 1996),
    ],
    ids=["one file", "lanes", "overlapping globs", "disjoint globs", "trees among files", "readers", "branches"],
)
def test_edges_and_annotations_grow_with_the_nodes_and_not_with_their_pairs(options, edges):
    plan = plan_of(*(step(f"n{i}", **options(i)) for i in range(1000)))
    assert sum(len(node.inferred) for node in plan.nodes) == edges
    assert max(len(node.conflicts) for node in plan.nodes) <= 1


def test_too_many_edges_are_refused_and_the_advised_join_removes_them(monkeypatch):
    monkeypatch.setattr(conflicts, "MAX_INFERRED_EDGES", 100)
    writers = [step(f"w{i}", writes=f"out/{i}") for i in range(20)]
    with refused("graph_too_large", "one node between"):
        plan_of(*writers, *(step(f"r{i}", reads=Glob("out/*")) for i in range(20)))
    join = step("join", *(writer.id for writer in writers))
    assert inferred(plan_of(*writers, join, *(step(f"r{i}", "join", reads=Glob("out/*")) for i in range(20)))) == {}


def test_too_many_distinct_overlaps_are_refused(monkeypatch):
    monkeypatch.setattr(writers, "MAX_OVERLAPS", 100)
    with refused("graph_too_large", "overlap"):
        plan_of(*(step(f"n{i}", writes=Glob(f"d{i}/**" if i % 2 else f"**/*.e{i}")) for i in range(40)))


def test_readers_between_many_writers_and_a_later_one_need_one_edge_each():
    readers = [step(f"r{i}", reads="f") for i in range(300)]
    writers = [step(f"w{i}", writes="f") for i in range(300)]
    edges = inferred(plan_of(*writers, *readers, step("clean", *(reader.id for reader in readers), removes="f")))
    assert all(edges[reader.id] == {"w299"} for reader in readers)
