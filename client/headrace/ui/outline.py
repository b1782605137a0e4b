"""A graph as the few boxes that a run's page draws: no glue, with legs and fans folded.

It reads the stored graph rather than the compiled plan, whose keys cost ten times as much and aren't shown.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from headrace_core.flow.graph import GraphNode, subject
from headrace_core.flow.kinds import kind_of, leg_ends
from headrace_core.plan.draw.folding import fold, implied_edges

_MOST_BOXES = 60
_SMALLEST_FOLD = 6


@dataclass(eq=False)
class Fold:
    number: int
    indexes: list[int]
    after: set[int] = field(default_factory=set)
    """The numbers of the folds that it directly waits for."""
    opener: int | None = None
    """The index of the arm or the handler that it begins."""


def outline(nodes: Sequence[GraphNode]) -> list[Fold]:
    needs = _needs(nodes)
    looks = [None if node.op.glue else (type(node.op), subject(node.op)) for node in nodes]
    boxes = fold(looks, needs, looks, most=_MOST_BOXES, smallest=_SMALLEST_FOLD)
    folds = [Fold(number, indexes) for number, indexes in enumerate(boxes)]
    openers = {index for index, node in enumerate(nodes) if kind_of(node.op).condition(node.op)}
    home = {index: each for each in folds for index in each.indexes}
    behind_glue: dict[int, set[int]] = {}
    for index, node in enumerate(nodes):
        before = set()
        for other in (*needs[index], *node.behind):
            before |= {home[other].number} if other in home else behind_glue.get(other, set())
        if each := home.get(index):
            each.after |= before - {each.number}
            each.opener = next((other for other in node.after if other in openers), each.opener)
        else:
            behind_glue[index] = before
    implied = implied_edges([each.after for each in folds])
    for each in reversed(folds):
        # Every node of an arm waits for its opener, and only the first need say so.
        earlier = implied[each.number] | {other for other in each.after if other < each.number}
        if each.opener in {folds[other].opener for other in earlier}:
            each.opener = None
        each.after -= implied[each.number]
    return folds


def _needs(nodes: Sequence[GraphNode]) -> list[list[int]]:
    """What uses an `each` or a `poll` comes after its leg, and a leg or a handler after the node before it."""
    ends = leg_ends(nodes)
    needs = []
    for index, node in enumerate(nodes):
        named = (*(use.node for use in node.uses), *node.after)
        own = [ends[other] if ends.get(other, index) < index else other for other in named]
        needs.append([*own, index - 1] if kind_of(node.op).follows_previous else own)
    return needs
