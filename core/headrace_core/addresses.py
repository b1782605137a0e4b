"""How a node of a leg, which is one of many made from a template, is told from the others."""

from collections.abc import Sequence

from headrace_core.flow.graph import GraphNode

Legs = tuple[tuple[int, int], ...]
"""For each `each` or `poll` around a node, outermost first: its index, and the number of the leg."""


def prefix(legs: Legs) -> str:
    """What comes before a node's index in its address."""
    return "".join([f"{head}.{leg}." for head, leg in legs])


def node_id(nodes: Sequence[GraphNode], index: int, legs: Legs) -> str:
    """`root.each.fetch`, in the fourth leg, is `root.each[3].fetch`."""
    id = nodes[index].id
    for head, leg in reversed(legs):
        cut = len(nodes[head].id)
        id = f"{id[:cut]}[{leg}]{id[cut:]}"
    return id


def signal_key(base: str, legs: Legs) -> str:
    """Where the signal for a wait is kept. No name has a line break in it."""
    return f"{base}\n{'.'.join(str(leg) for _, leg in legs)}"


def signal_key_base(signal_key: str) -> str:
    return signal_key.partition("\n")[0]
