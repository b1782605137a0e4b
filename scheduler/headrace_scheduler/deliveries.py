"""From the messages of a delivery to events, in the order in which they are to be handled."""

from contextlib import suppress
from hashlib import sha256
from operator import attrgetter
from typing import Any

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import (
    ChildEnded,
    Continue,
    Emitted,
    EndedDirectly,
    Event,
    Failed,
    StartRun,
    Submission,
    ToRun,
    unpack_event,
)
from headrace_core.packing import Damaged, Newer, Unreadable, decoder
from headrace_core.records import HEADER
from headrace_scheduler.machine.kinds.call.attempts import DAMAGED_REPORT
from headrace_scheduler.machine.step import Step

_STARTS = frozenset({Submission, StartRun})
_order = attrgetter("order")
_unpack_fields = decoder(list[Any], "A message")


def unpack(messages: list[bytes], store: Store, step: Step) -> list[Event]:
    events = []
    for data in messages:
        try:
            events.append(unpack_event(data))
        except Newer:
            step.batch.puts[names.PARKED][sha256(data).hexdigest()] = data
            step.log.append(("message parked for a newer scheduler", {}))
        except Damaged:
            step.log.append(("damaged message", {"start": data[:64].hex()}))
            with suppress(Unreadable, ValueError):
                events += _salvaged(data, store)
    if EndedDirectly in map(type, events):
        events = _observe_endings(events, step)
    return _in_order(events) if len(events) > 1 else events


def _observe_endings(events: list[Event], step: Step) -> list[Event]:
    """Show the observers the endings of direct runs, and give the other events. An ending changes no record."""
    for observer in step.observers:
        for event in events:
            if type(event) is EndedDirectly:
                observer.ended_directly(event)
    return [event for event in events if type(event) is not EndedDirectly]


def _salvaged(data: bytes, store: Store) -> list[Event]:
    """What stands in for a damaged message, if it still says which run or task it is about."""
    tag, run, task, *_ = _unpack_fields(data)
    if type(run) is not str or tag == Emitted.__struct_config__.tag:
        return []
    if tag == Submission.__struct_config__.tag:
        (fields,) = store.load([names.run_record(run)])
        return [] if HEADER in fields else [unpack_event(fields.get(ORIGIN, b""))]
    if type(task) is not bytes:
        return [Continue(run)]
    if tag == ChildEnded.__struct_config__.tag:
        return [ChildEnded(run, task, "failed", failure=DAMAGED_REPORT)]
    return [Failed(run, task, DAMAGED_REPORT)]


def _in_order(events: list[Event]) -> list[Event]:
    """New runs first, as they were started. One stays in place behind a message for an earlier run with its id."""
    kinds = set(map(type, events))
    if kinds.isdisjoint(_STARTS):
        return events
    if kinds <= _STARTS:
        return sorted(events, key=_order)
    starts: list[Event] = []
    others: list[Event] = []
    addressed = set()
    for event in events:
        if (type(event) is Submission or type(event) is StartRun) and event.run not in addressed:
            starts.append(event)
        else:
            others.append(event)
            addressed.add(event.run if isinstance(event, ToRun) else "")
    return [*sorted(starts, key=_order), *others]
