"""How many runs ended, and how long tasks waited, in each five minutes of the last day.

A scheduler counts the runs in their indexes now and then, so this adds no work to a run. The figures outlast the runs.
"""

import math

from headrace_broker.batch import Batch
from headrace_broker.flows import stored_flows
from headrace_broker.shards.store import ask_those_up
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import RunState
from headrace_core.packing import Packed, decoder, pack

PERIOD_SECONDS = 300
_PERIODS = 288
_RECORD = "activity"
"""It has a field for each period of a day, which the same period of the next day replaces."""
_COUNTED = "counted"
"""The field that says up to when runs have been counted."""
COUNTED_UNTIL = (_RECORD, _COUNTED)
"""Each shard that an app is copied to needs this field, or it would count the latest runs again."""
_SETTLING_SECONDS = 2.0
"""Newer runs are left to the next sample, since another scheduler may still be committing some that ended earlier."""
_NOTABLE_AGE = 1.0
_MOST_FLOWS = 2000


class Period(Packed):
    start: int
    succeeded: int = 0
    failed: int = 0
    queue_age: float = 0
    """The greatest age that a queue's next task was seen to have."""


_unpack_period = decoder(Period, "period of activity")


def sample(store: Store, now: float, batch: Batch) -> None:
    """Add what has happened since the last sample to the present period. An idle app writes nothing."""
    start, until = _start_of(now), now - _SETTLING_SECONDS
    counted, stored = store.pick(_RECORD, [_COUNTED, _field(start)])
    since = math.nextafter(float(counted), math.inf) if counted else until - PERIOD_SECONDS
    flows = stored_flows(store, _MOST_FLOWS)

    def ended(state: RunState) -> int:
        return sum(store.count([names.runs_index(flow, state) for flow in flows], since, until))

    succeeded, failed = ended("succeeded"), ended("failed")
    age = max((now - names.task_time(task) for _, task in store.subqueues().values()), default=0)
    if succeeded or failed or age >= _NOTABLE_AGE:
        old = _period(start, stored)
        new = Period(start, old.succeeded + succeeded, old.failed + failed, max(old.queue_age, age))
        batch.puts[_RECORD] |= {_field(start): pack(new), _COUNTED: repr(max(since, until)).encode()}


def recent(store: Store, now: float, seconds: int) -> list[Period]:
    """The oldest first, and the present one last."""
    last = _start_of(now)
    starts = range(last, last - min(seconds, _PERIODS * PERIOD_SECONDS), -PERIOD_SECONDS)[::-1]
    stored = ask_those_up(store, lambda shard: shard.pick(_RECORD, list(map(_field, starts))))
    return [_sum(each) for each in zip(*(map(_period, starts, fields) for fields in stored), strict=True)]


def _sum(shards: tuple[Period, ...]) -> Period:
    succeeded, failed = sum(each.succeeded for each in shards), sum(each.failed for each in shards)
    return Period(shards[0].start, succeeded, failed, max(each.queue_age for each in shards))


def _period(start: int, stored: bytes | None) -> Period:
    return period if stored and (period := _unpack_period(stored)).start == start else Period(start)


def _start_of(time: float) -> int:
    return int(time // PERIOD_SECONDS) * PERIOD_SECONDS


def _field(start: int) -> str:
    return str(start // PERIOD_SECONDS % _PERIODS)
