"""A limit's bound. What the scheduler's code declares wins over what a call was planned with."""

from collections.abc import Collection
from typing import NamedTuple


class Bound(NamedTuple):
    capacity: int
    cooldown: float = 0


def in_force(planned: Bound, declared: Collection[Bound]) -> Bound:
    """If actions disagree, a call keeps a bound that one of them still gives, and otherwise gets the strictest."""
    if not declared or planned in declared:
        return planned
    return min(declared, key=lambda bound: (bound.capacity / (bound.cooldown or 1), bound))
