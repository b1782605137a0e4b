"""Which nodes share a box, and which edges go without saying, so that a drawing of any size stays readable.

Nodes are given by their positions, so this serves a compiled plan and a run's stored graph alike.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence


def fold(
    looks: Sequence[Hashable | None],
    parents: Iterable[Sequence[int]],
    rough_looks: Iterable[Hashable],
    *,
    most: int,
    smallest: int,
) -> list[list[int]]:
    """At most `most` boxes, in order, each with one node or at least `smallest`. A node with no look isn't drawn.

    Nodes that look alike share a box if they form a fan or a chain. If that leaves too many boxes, all nodes with the
    same rough look share one. If there are still too many, the last box takes the rest.
    """
    boxes = _grouped(looks, _fans_and_chains(looks, parents), smallest)
    if len(boxes) > most:
        boxes = _grouped(looks, rough_looks, smallest)
    if len(boxes) > most:
        boxes[most - 1 :] = [[node for box in boxes[most - 1 :] for node in box]]
    return boxes


def implied_edges(after: Sequence[Collection[int]]) -> list[set[int]]:
    """For each box, those that it waits for by way of another. Folding can make edges point ahead, which imply none."""
    ancestors: list[set[int]] = []
    implied: list[set[int]] = []
    for box, others in enumerate(after):
        earlier = {other for other in others if other < box}
        implied.append(set().union(*(ancestors[other] for other in earlier)))
        ancestors.append(implied[box] | earlier)
    return implied


def _fans_and_chains(looks: Sequence[Hashable | None], parents: Iterable[Sequence[int]]) -> Iterable[Hashable]:
    """Each node's look, with the depth at which its chain of like nodes starts. All the nodes of a fan share both."""
    depths: list[int] = []
    starts: list[int] = []
    for node, (look, own) in enumerate(zip(looks, parents, strict=True)):
        earlier = [other for other in own if other < node]
        depths.append(max((depths[other] for other in earlier), default=0) + (look is not None))
        starts.append(next((starts[other] for other in earlier if looks[other] == look), depths[node]))
        yield look, starts[node]


def _grouped(looks: Sequence[Hashable | None], keys: Iterable[Hashable], smallest: int) -> list[list[int]]:
    alike: dict[Hashable, list[int]] = {}
    for node, key in enumerate(keys):
        if looks[node] is not None:
            alike.setdefault(key, []).append(node)
    alone = [[node] for group in alike.values() if len(group) < smallest for node in group]
    return sorted(alone + [group for group in alike.values() if len(group) >= smallest])
