"""What every drawing shows: boxes in nested groups, and the edges between them. All its text is printable."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from headrace_core.errors import HeadraceError
from headrace_core.plan.compiler.compiled import CompiledPlan
from headrace_core.plan.draw.folding import implied_edges
from headrace_core.plan.draw.likeness import callee, fold_nodes, scopes, stem
from headrace_core.plan.model.node import Node
from headrace_core.plan.text import printable, some

MARKS = {
    "failed": "#d1242f",
    "waiting": "#bf8700",
    "running": "#218bff",
    "queued": "#6e8fb8",
    "pending": "#8c959f",
    "cancelled": "#a8705a",
    "succeeded": "#2da44e",
    "outdated": "#bc4c00",
    "unchecked": "#c8aafb",
    "cached": "#a475f9",
    "skipped": "#8c959f",
}
"""Each state with its colour. A folded box takes the first that any of its nodes has."""

_WORDS = {"unchecked": "cached if files are unchanged", "outdated": "changed, needs a restart"}
_MAX_EDGES = 400
_LEG = re.compile(r"\[\d+\](?=\.)")


@dataclass(eq=False)
class Box:
    number: int
    nodes: Sequence[Node]
    title: str
    label: str
    traits: str
    """The tier, kind, cache and priority."""
    notes: list[str]
    """Files and conflicts."""
    state: str
    mark: str | None
    after: dict["Box", bool] = field(default_factory=dict)
    """The boxes it waits for. `True` where the edge is only inferred."""

    @property
    def control(self) -> bool:
        return all(node.kind == "control" for node in self.nodes)

    @property
    def irreversible(self) -> bool:
        return any(node.tier == "irreversible" for node in self.nodes)

    @property
    def caption(self) -> str:
        """The few words that a control node is drawn with."""
        first = self.nodes[0]
        name = printable(first.label or first.id.rpartition(".")[2] or first.id, 24)
        return name if len(self.nodes) == 1 else f"{name} ({len(self.nodes):,})"

    @property
    def lines(self) -> list[str]:
        return [line for line in (self.title, self.label, self.traits, *self.notes, self.state) if line]


@dataclass(eq=False)
class Group:
    title: str
    children: dict[str | int, "Group | Box"] = field(default_factory=dict)

    def boxes(self) -> Iterator[Box]:
        for child in self.children.values():
            yield from child.boxes() if isinstance(child, Group) else (child,)


@dataclass
class Sketch:
    title: str
    digest: str
    root: Group
    boxes: list[Box]


def sketch(plan: CompiledPlan, marks: Mapping[str, str]) -> Sketch:
    for node_id, mark in marks.items():
        if mark not in MARKS:
            raise HeadraceError(
                "invalid_mark", f"Node {node_id!r} is marked {mark!r:.80}. Use one of: {', '.join(MARKS)}."
            )
    root, boxes, by_node = Group(""), [], _by_node(plan, marks)
    for number, nodes in enumerate(fold_nodes(plan.nodes)):
        box = _box(number, nodes, by_node)
        boxes.append(box)
        group, outer = root, ""
        for scope in _shared_scopes(nodes):
            inner = group.children.setdefault(scope, Group(printable(scope.removeprefix(f"{outer}."), 60)))
            assert isinstance(inner, Group)
            group, outer = inner, scope
        group.children[number] = box
    _connect(boxes)
    count = sum(node.kind != "control" for node in plan.nodes)
    title = f"{printable(plan.flow, 60)}: {count:,} {'node' if count == 1 else 'nodes'}"
    return Sketch(title + (f", generation {plan.generation}" if plan.generation else ""), plan.digest, root, boxes)


def _by_node(plan: CompiledPlan, marks: Mapping[str, str]) -> Mapping[str, list[str]]:
    """A node inside an `each` has a mark for each leg: `root.each[3].fetch` is one of `root.each.fetch`."""
    ids, found = {node.id for node in plan.nodes}, defaultdict(list)
    for id, mark in marks.items():
        found[id if id in ids else without_legs(id)].append(mark)
    return found


def without_legs(id: str) -> str:
    return _LEG.sub("", id)


def _shared_scopes(nodes: Sequence[Node]) -> Sequence[str]:
    paths = set(map(scopes, nodes))
    if len(paths) > 1:
        paths = {tuple(map(stem, path)) for path in paths}
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))]


def _box(number: int, nodes: Sequence[Node], marks: Mapping[str, list[str]]) -> Box:
    first = nodes[0]
    if len(nodes) == 1:
        title = printable(first.id, 80)
    else:
        title = f"{len(nodes):,} nodes: {printable(first.id, 40)} … {printable(nodes[-1].id, 40)}"
    counts = Counter(mark for node in nodes for mark in marks.get(node.id, ()))
    present = [mark for mark in MARKS if counts[mark]]
    said = [(counts[mark], _WORDS.get(mark, mark)) for mark in present]
    state = ", ".join(words if len(nodes) == counts.total() == 1 else f"{count:,} {words}" for count, words in said)
    mark = present[0] if present else None
    return Box(number, nodes, title, _label(nodes), _traits(nodes), list(_notes(nodes)), state, mark)


def _label(nodes: Sequence[Node]) -> str:
    """What the nodes do, unless their ids already say so."""
    labels = list({node.label: None for node in nodes if node.label})
    if len(labels) > 1:
        labels = list({f"{callee(node)}(…)" if "(" in node.label else node.label: None for node in nodes if node.label})
    redundant = len(labels) == 1 and stem(nodes[0].id).rpartition(".")[2] == stem(labels[0]).removesuffix("()")
    return "" if redundant else some(labels, 2)


def _traits(nodes: Sequence[Node]) -> str:
    low, high = min(node.priority for node in nodes), max(node.priority for node in nodes)
    cached = sum(node.cache for node in nodes)
    traits = [
        *sorted({node.tier for node in nodes}),
        *sorted({node.kind for node in nodes} - {"step"}),
        "cache=True" if cached == len(nodes) else f"{cached:,} with cache=True" if cached else "",
        f"priority {low} to {high}" if low != high else f"priority {low}" if low else "",
    ]
    return ", ".join(filter(None, traits))


def _notes(nodes: Sequence[Node]) -> Iterator[str]:
    for verb in ("reads", "writes", "removes"):
        if entries := {entry: None for node in nodes for entry in getattr(node.effects, verb)}:
            yield f"{verb} {some(list(map(str, entries)))}"
    if any(node.effects.boundary == "expected" for node in nodes):
        yield "boundary expected"
    if capabilities := {name for node in nodes for name in node._material.capabilities}:
        yield f"capabilities {some(sorted(capabilities))}"
    for verdict in ("lane", "serialize"):
        conflicts = [each for node in nodes for each in node.conflicts if each.verdict == verdict]
        if conflicts:
            paths = some(list({each.path: None for each in conflicts}), 2)
            rival = f" with {printable(conflicts[0].rival, 60)}" if len(nodes) == 1 else ""
            runtime = f" ({', '.join(sorted({node.runtime for node in nodes}))})" if verdict == "lane" else ""
            yield f"conflict on {paths}{rival}: {verdict}{runtime}"


def _connect(boxes: Sequence[Box]) -> None:
    home = {node.id: box for box in boxes for node in box.nodes}
    for box in boxes:
        for node in box.nodes:
            declared = len(node.depends_on) - len(node.inferred)
            for index, name in enumerate(node.depends_on):
                if home[name] is not box and box.after.get(home[name], True):
                    box.after[home[name]] = index >= declared
    if sum(len(box.after) for box in boxes) > _MAX_EDGES:
        _drop_implied_edges(boxes)


def _drop_implied_edges(boxes: Sequence[Box]) -> None:
    edges = [[other.number for other in box.after] for box in boxes]
    for box, implied in zip(boxes, implied_edges(edges), strict=True):
        box.after = {other: inferred for other, inferred in box.after.items() if other.number not in implied}
