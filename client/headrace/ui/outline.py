"""A graph as the few boxes that a run's page draws: no glue, with legs and fans folded.

It reads the stored graph rather than the compiled plan, whose keys cost ten times as much and aren't shown.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from headrace_core.flow.graph import GLUE, Arm, Each, GraphNode, Item, Poll, Rescue, subject

_MOST_BOXES = 60
_SMALLEST_FOLD = 6


@dataclass(eq=False)
class Fold:
    number: int
    indexes: list[int]
    after: set[int] = field(default_factory=set)
    """The numbers of the folds that it directly waits for."""
    gate: int | None = None
    """The index of the arm or the handler that it begins."""


def outline(nodes: Sequence[GraphNode]) -> list[Fold]:
    needs = _needs(nodes)
    folds = [Fold(number, indexes) for number, indexes in enumerate(_fold(nodes, needs))]
    home = {index: fold for fold in folds for index in fold.indexes}
    behind_glue: dict[int, set[int]] = {}
    for index, node in enumerate(nodes):
        before = set()
        for other in (*needs[index], *node.behind):
            before |= {home[other].number} if other in home else behind_glue.get(other, set())
        if fold := home.get(index):
            fold.after |= before - {fold.number}
            fold.gate = next((other for other in node.after if type(nodes[other].op) in (Arm, Rescue)), fold.gate)
        else:
            behind_glue[index] = before
    ancestors: dict[int, set[int]] = {}
    for fold in folds:
        implied = set().union(*(ancestors.get(other, ()) for other in fold.after))
        ancestors[fold.number] = implied | {other for other in fold.after if other < fold.number}
        fold.after -= implied
    for fold in reversed(folds):  # every node of an arm waits for its gate, and only the first need say so
        if fold.gate in {folds[other].gate for other in ancestors[fold.number]}:
            fold.gate = None
    return folds


def _needs(nodes: Sequence[GraphNode]) -> list[list[int]]:
    """What uses an `each` or a `poll` comes after its leg, and a leg or a handler after the node before it."""
    ends = {index: node.op.last for index, node in enumerate(nodes) if isinstance(node.op, Each | Poll)}
    needs = []
    for index, node in enumerate(nodes):
        named = (*(use.node for use in node.uses), *node.after)
        own = [ends[other] if ends.get(other, index) < index else other for other in named]
        needs.append([*own, index - 1] if type(node.op) in (Item, Rescue) else own)
    return needs


def _fold(nodes: Sequence[GraphNode], needs: list[list[int]]) -> list[list[int]]:
    """Like nodes share a box if they are equally deep, or in a chain. If that leaves too many, all like nodes do."""
    looks = [(type(node.op), subject(node.op)) for node in nodes]
    depths: list[int] = []
    starts: list[int] = []
    for index, look in enumerate(looks):
        earlier = [other for other in needs[index] if other < index]
        depths.append(max((depths[other] for other in earlier), default=0) + (look[0] not in GLUE))
        starts.append(next((starts[other] for other in earlier if looks[other] == look), depths[index]))
    steps = [index for index, look in enumerate(looks) if look[0] not in GLUE]
    groups = _grouped(steps, list(zip(looks, starts, strict=True)))
    if len(groups) > _MOST_BOXES:
        groups = _grouped(steps, looks)
    if len(groups) > _MOST_BOXES:
        groups[_MOST_BOXES - 1 :] = [[index for group in groups[_MOST_BOXES - 1 :] for index in group]]
    return groups


def _grouped(indexes: list[int], keys: Sequence[Hashable]) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = {}
    for index in indexes:
        alike.setdefault(keys[index], []).append(index)
    small = [[index] for group in alike.values() if len(group) < _SMALLEST_FOLD for index in group]
    return sorted(small + [group for group in alike.values() if len(group) >= _SMALLEST_FOLD])
