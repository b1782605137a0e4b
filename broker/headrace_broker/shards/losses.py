"""Noticing that a shard has lost all its keys, since the services would otherwise just set it up again.

Each shard gets a mark of its own. Once that would survive a failover, the other shards record that it has one. So a
shard that lacks its mark, while another has recorded it, has been emptied. A start that is cut short can't look so.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from headrace_broker.batch import Batch
from headrace_broker.shards.reaching import Shards
from headrace_core import names
from headrace_core.packing import Unreadable, decoder, pack

_LOSS = "loss"
"""The record's other fields are the numbers of the shards that have marks, with the shard's own."""

Records = dict[int, dict[str, bytes]]


class _Loss(NamedTuple):
    found: float
    reported_until: float


_unpack = decoder(_Loss, "The record of a shard's loss")


def look(shards: Shards, report_seconds: float, on_loss: Callable[[int], object]) -> None:
    """Mark the shards that have no mark, and tell of each that was emptied. It does nothing while any is down."""
    records = _records(shards)
    if len(records) < len(shards.numbers):
        return
    emptied = _emptied(shards, records)
    for number in shards.numbers:
        if number in emptied:
            on_loss(number)
            now = shards.call_briefly(number, lambda shard: shard.now())
            _put(shards, number, {str(number): b"1", _LOSS: pack(_Loss(now, now + report_seconds))})
        elif not any(str(number) in record for record in records.values()):
            _put(shards, number, {str(number): b"1"})
    if any(str(number) not in record for number in records for record in records.values()):
        _spread(shards)


def recent(shards: Shards) -> dict[int, float | None]:
    """By emptied shard: how many seconds ago a scheduler found it so, or `None` if none has yet."""
    records = _records(shards)
    ages: dict[int, float | None] = dict.fromkeys(_emptied(shards, records))
    for number, record in records.items():
        with suppress(Unreadable):
            if _LOSS in record and number not in ages:
                loss, now = _unpack(record[_LOSS]), shards.call_briefly(number, lambda shard: shard.now())
                if now < loss.reported_until:
                    ages[number] = max(now - loss.found, 0)
    return dict(sorted(ages.items()))


def _records(shards: Shards) -> Records:
    return dict(shards.each_up(lambda number, shard: (number, shard.load([names.SHARD_MARKS])[0])))


def _marked(records: Records) -> set[int]:
    return {number for number, record in records.items() if str(number) in record}


def _emptied(shards: Shards, records: Records) -> list[int]:
    """It reads again, since a mark may have been made and recorded between the reads of two shards."""
    recorded = set[str]().union(*records.values())
    if not (suspects := {number for number in records.keys() - _marked(records) if str(number) in recorded}):
        return []
    again = _records(shards)
    return sorted(suspects.intersection(again) - _marked(again))


def _spread(shards: Shards) -> None:
    before = _marked(_records(shards))
    confirmed = shards.together(lambda _, shard: shard.confirm(), before)
    marks = {str(number): b"1" for number in _marked(_records(shards)).intersection(confirmed)}
    for number in shards.numbers:  # A shard that has just been emptied mustn't get its own mark back unnoticed.
        _put(shards, number, {field: mark for field, mark in marks.items() if field != str(number)})


def _put(shards: Shards, number: int, fields: dict[str, bytes]) -> None:
    batch = Batch()
    for field, value in fields.items():
        batch.puts[names.SHARD_MARKS][field] = value
    shards.call_briefly(number, lambda shard: shard.write(batch))
