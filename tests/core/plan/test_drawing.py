import re
from itertools import combinations
from xml.etree import ElementTree

import pytest

from headrace_core.plan import Glob, compile_plan
from tests.support.plans import plan_of, refused, step

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = '"]\n%%{init}%% <script>&\x1b[2J\u202e`$$x$$` fa:fa-car direction LR'


def release():
    return plan_of(
        step("build", writes="log", priority=5),
        step("lint", reads=Glob("src/**"), writes="log"),
        step("if", "build", kind="control", group=["if"]),
        step("ship", "if", tier="irreversible", label="wait ship", group=["if", "if.then"], arms=[("if", 0)]),
        step("skip", "if", group=["if", "if.otherwise"], arms=[("if", 1)]),
    )


def boxes(svg):
    return {group.get("data-node"): group for group in ElementTree.fromstring(svg).iterfind(".//*[@data-node]")}


def test_the_tree_nests_scopes_and_looks_through_control_nodes():
    plan = release()
    assert str(plan) == plan.tree()
    assert plan.tree({"build": "cached"}).splitlines() == [
        "flow: 4 nodes",
        f"digest {plan.digest}",
        "├─ build  (sealed, priority 5)  [cached]",
        "│    writes log",
        "│    conflict on log with lint: serialize",
        "├─ lint  (sealed)",
        "│    after build (for files)",
        "│    reads src/**",
        "│    writes log",
        "│    conflict on log with build: serialize",
        "└─ if:",
        "   ├─ then:",
        "   │  └─ ship  wait ship  (irreversible)",
        "   │       after build",
        "   └─ otherwise:",
        "      └─ skip  (sealed)",
        "           after build",
    ]


@pytest.mark.parametrize("form", ["mermaid", "svg"])
def test_diagrams_show_what_a_reviewer_needs(form):
    plan = release()
    drawing = getattr(plan, form)({"build": "cached"})
    for fact in (plan.digest, "irreversible", "then", "otherwise", "priority 5", "writes log", "serialize", "cached"):
        assert fact in drawing


def test_mermaid_dots_inferred_edges():
    assert re.findall(r"n0 (\S+) n(\d)", release().mermaid()) == [("-.->", "1"), ("-->", "2")]


def test_svg_boxes_carry_ids_and_marks_and_lie_apart_below_what_they_wait_for():
    plan = release()
    drawn = boxes(plan.svg({"ship": "waiting", "not in the plan": "failed"}))
    assert "hr-waiting" in drawn["ship"].get("class").split()
    rects = {name: group.find(f"{SVG}rect") for name, group in drawn.items()}
    frames = {name: [int(rect.get(side)) for side in ("x", "y", "width", "height")] for name, rect in rects.items()}
    for (x, y, width, height), (x2, y2, width2, height2) in combinations(frames.values(), 2):
        assert x + width < x2 or x2 + width2 < x or y + height < y2 or y2 + height2 < y
    assert all(frames[name][1] < frames[node.id][1] for node in plan.nodes for name in node.depends_on)


SHAPES = {
    "fan": lambda i: step(f"leaf#{i}", writes=f"out/{i}"),
    "calls": lambda i: step(f"get#{i}", label=f"get(key={chr(0x4E00 + i)!r})"),
    "chain": lambda i: step(f"link#{i}", *[f"link#{i - 1}"][:i]),
    "alternating": lambda i: step(f"n{i}", *[f"n{i - 1}"][:i], label="ab"[i % 2]),
    "branches": lambda i: step(f"n{i}", arms=[(f"if#{i // 2}", i % 2)]),
    "all unlike": lambda i: step(f"n{i}", *(f"n{j}" for j in range(max(i - 9, 0), i)), priority=i),
    "deep scopes": lambda i: step(f"n{i}", group=[f"g{depth}" for depth in range(i % 40)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_large_plans_fold_and_lose_no_node_or_failure(shape):
    plan = plan_of(*map(SHAPES[shape], range(600)))
    marks = {node.id: "succeeded" for node in plan.nodes} | {plan.nodes[400].id: "failed"}
    drawn = boxes(plan.svg(marks)).values()
    assert len(drawn) <= (120 if shape == "all unlike" else 10)
    assert sum(int(box.get("data-count")) for box in drawn) == 600
    assert sum("hr-failed" in box.get("class") for box in drawn) == 1
    assert "1 failed" in plan.tree(marks)
    assert plan.mermaid().count("->") <= 400


def test_an_irreversible_node_is_not_folded_in_with_sealed_ones():
    plan = plan_of(*(step(f"n{i}", tier="irreversible" if i == 50 else "sealed") for i in range(100)))
    assert "n50  (irreversible)" in plan.tree()


def test_users_text_stays_text():
    drafts = [step(HOSTILE, label=HOSTILE, group=[HOSTILE], writes="<b>\x9b"), step("end", HOSTILE, reads="<b>\x9b")]
    plan = compile_plan("plan", HOSTILE, drafts)
    for text in (plan.tree(), plan.mermaid(), plan.svg(), str(plan_of().diff(plan))):
        assert all(line.isprintable() for line in text.split("\n"))
    tags = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(plan.svg()).iter()}
    assert tags == {"svg", "title", "style", "rect", "text", "g", "path"}
    labels = re.findall(r'"([^"\n]*)"', plan.mermaid())
    assert len(labels) == 4
    assert not re.search(r"[<>&%`$\[\]]|fa:|direction LR", "".join(labels).replace("<br/>", ""))


def test_an_unknown_mark_is_refused():
    with refused("invalid_mark", "cached"):
        release().svg({"build": '" onload="'})


def test_an_empty_plan_draws():
    plan = plan_of()
    assert boxes(plan.svg()) == {}
    assert plan.digest in plan.tree()
    assert plan.digest in plan.mermaid()
