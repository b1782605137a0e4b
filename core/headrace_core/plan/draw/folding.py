"""Which nodes share a box, so that a plan of any size stays readable."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache

from headrace_core.plan.model.node import Node

MAX_BOXES = 120
_SMALLEST_FOLD = 8
_DEEPEST_GROUP = 8
_COUNTER = re.compile(r"#\d+|\d+")


def stem(name: str) -> str:
    """What `fetch`, `fetch#2` and `fetch#3` share."""
    return _COUNTER.sub(lambda match: "" if match[0][0] == "#" else "*", name)


def callee(node: Node) -> str:
    """The label without its arguments, in which the nodes of one fan differ."""
    return node.label.partition("(")[0]


def scopes(node: Node) -> tuple[str, ...]:
    return (node.group or tuple(f"{branch} arm {arm}" for branch, arm in node.arms))[:_DEEPEST_GROUP]


def fold_nodes(nodes: Sequence[Node]) -> list[list[Node]]:
    """At most `MAX_BOXES` lists, in plan order. Each step folds more boldly, and is taken only if still needed."""
    stem_of = lru_cache(maxsize=None)(stem)
    looks = [(stem_of(callee(node) or node.id), node.kind, node.tier, node.priority, node.verdict) for node in nodes]
    folds = _folds(nodes, _fans_and_runs(nodes, looks))
    if len(folds) > MAX_BOXES:
        alike = ((look, *map(stem_of, scopes(node))) for node, look in zip(nodes, looks, strict=True))
        folds = _folds(nodes, alike)
    if len(folds) > MAX_BOXES:
        folds[MAX_BOXES - 1 :] = [[node for fold in folds[MAX_BOXES - 1 :] for node in fold]]
    return folds


def _fans_and_runs(nodes: Sequence[Node], looks: Sequence[Hashable]) -> Iterable[Hashable]:
    """Like nodes of one scope go together if one depends on another, or if they are equally deep in the plan."""
    placed: dict[str, tuple[Hashable, int, int]] = {}
    for node, look in zip(nodes, looks, strict=True):
        like = (look, scopes(node))
        parents = [placed[name] for name in node.depends_on[: len(node.depends_on) - len(node.inferred)]]
        depth = 1 + max((depth for _, depth, _ in parents), default=0)
        start = next((start for other, _, start in parents if other == like), depth)
        placed[node.id] = like, depth, start
        yield like, start


def _folds(nodes: Sequence[Node], keys: Iterable[Hashable]) -> list[list[Node]]:
    members: dict[Hashable, list[Node]] = {}
    homes = [members.setdefault(key, []) for key in keys]
    for node, home in zip(nodes, homes, strict=True):
        home.append(node)
    return [
        home if len(home) >= _SMALLEST_FOLD else [node]
        for node, home in zip(nodes, homes, strict=True)
        if len(home) < _SMALLEST_FOLD or home[0] is node
    ]
