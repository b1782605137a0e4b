"""Which of a plan's nodes look alike, and so may share a box."""

import re
from collections.abc import Sequence
from functools import lru_cache

from headrace_core.plan.draw.folding import fold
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
    """At most `MAX_BOXES` lists, in plan order. Like nodes of different scopes go together only if they must."""
    stem_of = lru_cache(maxsize=None)(stem)
    looks = [
        ((stem_of(callee(node) or node.id), node.kind, node.tier, node.priority, node.verdict), scopes(node))
        for node in nodes
    ]
    position = {node.id: index for index, node in enumerate(nodes)}
    declared = (node.depends_on[: len(node.depends_on) - len(node.inferred)] for node in nodes)
    parents = ([position[id] for id in ids] for ids in declared)
    rough_looks = ((look, *map(stem_of, around)) for look, around in looks)
    boxes = fold(looks, parents, rough_looks, most=MAX_BOXES, smallest=_SMALLEST_FOLD)
    return [[nodes[index] for index in box] for box in boxes]
