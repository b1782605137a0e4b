"""What a scheduler reads at each roll call."""

import math

from headrace_broker.batch import PAUSED, ROUTES, Roll
from headrace_broker.shards.view import ShardView
from headrace_broker.store import Store
from headrace_core import names

_INDEXES = (names.STUCK, PAUSED)
_MOST = 100_000


def read_roll(store: Store) -> Roll:
    """A process has a roll call for each shard, so there it takes one round trip if all goes well."""
    if isinstance(store, ShardView) and (roll := store.roll_promptly(_INDEXES, _MOST)):
        return roll
    members, (routes,) = store.members(), store.load([ROUTES])
    indexes = {index: dict(store.scan(index, -math.inf, math.inf, _MOST, reverse=True)) for index in _INDEXES}
    return Roll(members, routes, indexes, store.subqueues(), store.now())
