"""One record for the calls of a fan that were queued together."""

from collections.abc import Mapping

from headrace_core import names
from headrace_core.packing import Packed, decoder
from headrace_core.records.nodes import CallRecord
from headrace_core.records.runs import NODE

FAN = "F"
"""A field of a run's record, followed by the address of the first call."""


class Fan(Packed):
    """It stands for each call that has no record of its own yet, and stays until the round ends or is retried."""

    ready: float
    first_task: bytes
    """The other calls have the ids that follow it in `names.task_series`."""
    addresses: list[str]


_unpack_fan = decoder(Fan, "A fan's record")


def first_queued(ready: float, task: bytes) -> CallRecord:
    return CallRecord("queued", ready=ready, attempts=1, task=task)


def fan_fields(fields: Mapping[str, bytes]) -> list[str]:
    return [name for name in fields if name[:1] == FAN]


def queued_in_fans(fields: Mapping[str, bytes]) -> dict[str, CallRecord]:
    """By address, the records that a run's fans stand for."""
    return {
        address: first_queued(fan.ready, task)
        for fan in (_unpack_fan(fields[name]) for name in fan_fields(fields))
        for address, task in zip(fan.addresses, names.task_series(fan.first_task, len(fan.addresses)), strict=True)
        if NODE + address not in fields
    }
