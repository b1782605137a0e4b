"""What the store holds that the database doesn't have yet."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from headrace_broker.batch import Batch
from headrace_broker.shards.store import ask_those_up
from headrace_broker.store import Store
from headrace_core import names

SINCE = "since"
"""The field of the `HISTORY` record that says when copying began. Runs that had ended by then are copied last."""


class Lag(NamedTuple):
    records: int
    seconds: float


def lag(store: Store) -> Lag:
    """Of the shards that are up."""
    lags = list(ask_those_up(store, _lag_of_shard))
    return Lag(sum(each.records for each in lags), max(each.seconds for each in lags))


def _lag_of_shard(store: Store) -> Lag:
    records = sum(store.count([*map(names.unarchived, names.PARTITIONS)]))
    now = store.now()
    return Lag(records, now - archived_until(store, names.PARTITIONS, now) if records else 0)


def archived_until(store: Store, partitions: Iterable[str], now: float) -> float:
    """The database has every change to these partitions' finished runs from before this time."""
    oldest = (store.scan(index, -math.inf, math.inf, 1) for index in filled(store, map(names.unarchived, partitions)))
    return min([now, *(time for found in oldest for _, time in found)])


def filled(store: Store, indexes: Iterable[str]) -> list[str]:
    """Those that have members. One round trip finds them, where a scan of each would take one for each."""
    indexes = list(indexes)
    return [index for index, count in zip(indexes, store.count(indexes), strict=True) if count]


def copying_since(store: Store) -> float:
    (since,) = store.read([names.HISTORY], SINCE)
    return float(since) if since else math.inf


def note_copying(store: Store, copies: bool) -> None:
    """Each scheduler says as it starts whether the app has a history, which clients may have no other way to know."""
    if copies != (copying_since(store) < math.inf):
        batch = Batch()
        batch.puts[names.HISTORY][SINCE] = repr(store.now()).encode() if copies else None
        store.write(batch)
