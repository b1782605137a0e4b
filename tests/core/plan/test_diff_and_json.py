import json

import pytest

from headrace_core.plan import (
    Changed,
    Draft,
    Effects,
    Glob,
    Literal,
    Material,
    Pending,
    Plan,
    Ref,
    Rewired,
    Tree,
    compile_plan,
)
from headrace_core.values import Codec
from tests.support.plans import plan_of, refused, step


def pricing(rate=1, version=1, **options):
    return plan_of(
        step("load"),
        step("tax", "load", body={"action": "tax", "version": version}, inputs=[Literal(rate, "rate")], **options),
        step("report", "tax"),
    )


@pytest.mark.parametrize("saved", [False, True])
def test_a_diff_blames_the_argument_and_tells_own_changes_from_inherited_ones(saved):
    old = Plan.from_json(pricing().to_json()) if saved else pricing()
    diff = old.diff(pricing(rate=2, version=2))
    tax, report = diff.rekeyed
    assert (tax.own, tax.fields, tax.body_fields) == (True, ("body", "argument `rate`"), ("version",))
    assert (report.own, report.upstream, diff.unchanged) == (False, ("tax",), ("load",))
    assert str(diff).splitlines()[1:] == ["~ tax: body (version), argument `rate` changed", "~ report: follows tax"]


def test_the_receiver_is_the_old_side():
    diff = plan_of(step("gone"), step("kept")).diff(plan_of(step("kept"), step("new")))
    assert (diff.added, diff.removed, diff.unchanged) == (("new",), ("gone",), ("kept",))
    assert str(diff).splitlines()[1:] == ["+ new", "- gone"]


def test_tiers_effects_and_inputs_are_blamed_by_name():
    assert pricing().diff(pricing(tier="compensable", writes="f")).rekeyed[0].fields == ("tier", "effects")
    sources = step("a", body=1), step("b", body=2)
    old = plan_of(*sources, step("c", "a"))
    for inputs, blamed in [([Ref("b")], 0), ([Ref("a", ["x"])], 0), ([Pending("a")], 0), ([], 0), ([Ref("a")] * 2, 1)]:
        assert old.diff(plan_of(*sources, step("c", inputs=inputs))).rekeyed[0].fields == (f"inputs[{blamed}]",)


def test_named_inputs_are_matched_by_name():
    x, y = Literal(1, "x"), Literal(2, "y")
    old = plan_of(step("a", inputs=[x, y]))
    assert old.diff(plan_of(step("a", inputs=[Literal(0, "w"), x, y]))).rekeyed[0].fields == ("argument `w`",)
    assert old.diff(plan_of(step("a", inputs=[y, x]))).rekeyed[0].fields == ("the order of inputs",)


def test_changes_outside_keys_are_reported_too():
    old = plan_of(step("a", reads="f"))
    diff = old.diff(plan_of(step("a", reads="f", priority=5, conflict="lane"), step("w", writes="f")))
    assert diff.unchanged == ("a",)
    assert diff.priorities == (Changed("a", "priority", 0, 5),)
    assert diff.settings == (Changed("a", "conflict", "serialize", "lane"),)
    assert diff.edges == (Rewired("a", ("w",), ()),)
    assert "* a: now waits for w" in str(diff)


def test_equal_plans_have_a_false_diff():
    diff = pricing().diff(pricing())
    assert not diff
    assert str(diff).startswith("No changes")


def elaborate():
    inputs = [Literal("hunter2", "password"), Ref("a", ["x", 0]), Ref("a", [(1, 2), 2**70]), Pending("a")]
    material = Material({"k": 1}, inputs, "compensable", True, ["l"], ["net"], {"queue": "gpu"})
    effects = Effects(Glob("*.c", "x.c"), Tree("out"), "old", "expected")
    rich = Draft("b", material, effects, "agent", -3, "lane", "stop-merge", [("if", 1)], "label", ["g"])
    return plan_of(step("a", writes="a.c"), rich).append([]).append([step("c", writes="out/f")])


def test_a_saved_plan_comes_back_whole_without_holding_any_argument():
    plan = elaborate()
    text = plan.to_json()
    loaded = Plan.from_json(text)
    assert "hunter2" not in text
    assert (loaded, loaded.to_json(), loaded.tree()) == (plan, text, plan.tree())
    assert loaded.append([step("d", "b")]) == plan.append([step("d", "b")])


def test_literals_of_an_app_s_own_types_are_keyed_and_diffed_with_its_codec():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    codec = Codec()
    codec.register(Money, lambda money: money.cents, Money)
    old, new = (compile_plan("p", "f", [step("a", inputs=[Literal(Money(n), "price")])], codec=codec) for n in (1, 2))
    assert Plan.from_json(old.to_json()).diff(new).rekeyed[0].fields == ("argument `price`",)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 1}', '{"format": 2}', b"\xff", "\ud800"])
def test_what_is_not_a_saved_plan_is_refused(text):
    with refused("invalid_plan"):
        Plan.from_json(text)


@pytest.mark.parametrize(
    "change",
    [
        {"key": "0" * 64},
        {"body": "0" * 64},
        {"body": "xyz"},
        {"priority": 9},
        {"tier": "other"},
        {"id": "a"},
        {"inferred": []},
        {"conflicts": []},
        {"generation": 7},
        {"inputs": []},
        {"surprise": 1},
        {"inputs": [{"type": "ref", "node": "a", "encoded_path": "wQ=="}]},
        {"inputs": [{"type": "ref", "node": "a", "encoded_path": "AQ=="}]},
    ],
)
def test_an_edited_plan_is_refused(change):
    saved = json.loads(plan_of(step("a", writes="f"), step("b", inputs=[Literal(1)], writes="f")).to_json())
    saved["nodes"][1].update(change)
    with refused("invalid_plan"):
        Plan.from_json(json.dumps(saved))


def test_a_diff_counts_the_nodes_that_a_drawing_counts():
    def joined(*names):
        return plan_of(step("item", kind="control"), *map(step, names), step("join", *names, kind="control"))

    diff = joined("a").diff(new := joined("a", "b"))
    assert new.tree().splitlines()[0].endswith(": 2 nodes")
    assert "1 added, 0 removed, 0 rekeyed, 1 unchanged (1 control node also changed)" in str(diff)
    assert (diff.unchanged, diff.rekeyed[0].id) == (("item", "a"), "join")
