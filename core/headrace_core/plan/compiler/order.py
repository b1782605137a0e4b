"""Plan order, and the refusal of loops."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from headrace_core.errors import HeadraceError

_SHOWN_EDGES = 12


def plan_order(parents: Sequence[Sequence[int]], refusal: Callable[[list[int]], Exception]) -> list[int]:
    """The nodes as declared, except that each is preceded by those it depends on.

    For a loop, raises what `refusal` makes of its nodes: each waits for the next, and the last is the first again.
    """
    order: list[int] = []
    next_edge = [0] * len(parents)
    done, opened = bytearray(len(parents)), bytearray(len(parents))
    for root in range(len(parents)):
        path = [] if done[root] else [root]
        while path:
            node = path[-1]
            opened[node] = True
            if next_edge[node] == len(parents[node]):
                done[node] = True
                order.append(path.pop())
                continue
            parent = parents[node][next_edge[node]]
            next_edge[node] += 1
            if not opened[parent]:
                path.append(parent)
            elif not done[parent]:
                raise refusal([*path[path.index(parent) :], parent])
    return order


def refuse_cycles(
    ids: Sequence[str], parents: Sequence[Sequence[int]], inferred: Mapping[int, Mapping[int, object]]
) -> None:
    """Checks the declared and the inferred edges together."""
    edges = [(*declared, *inferred.get(node, ())) for node, declared in enumerate(parents)]
    plan_order(edges, lambda loop: cycle(ids, loop, inferred))


def cycle(ids: Sequence[str], loop: Sequence[int], inferred: Mapping[int, Mapping[int, object]]) -> HeadraceError:
    reasons = [inferred.get(node, {}).get(parent) for node, parent in pairwise(loop)]
    steps = [
        f"{ids[parent]!r}" + ("" if reason is None else f" (over {str(reason)!r})")
        for parent, reason in zip(loop[1:], reasons, strict=True)
    ]
    if len(steps) > _SHOWN_EDGES:
        steps[_SHOWN_EDGES - 2 : -1] = [f"{len(steps) - _SHOWN_EDGES + 1:,} more"]
    fix = (
        "A reader waits for every writer of its files, and writers go in plan order. To read a file before it is "
        "written, make the writer depend on the reader; or declare the writer first; or narrow the declarations."
        if any(reasons)
        else "Remove one of these dependencies."
    )
    return HeadraceError(
        "cycle",
        f"Nodes wait for each other in a loop: {' -> '.join([repr(ids[loop[0]]), *steps])}. {fix}",
        {"path": [ids[node] for node in loop]},
    )
