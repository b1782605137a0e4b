"""Taking a run back from the history database, when something is asked of it after it has left the store.

The event waits in the store. The archiver reads the run's copy, and sends both back in a `Restore`.
"""

from typing import cast

from headrace_broker.batch import ORIGIN
from headrace_core import names
from headrace_core.failures import failure
from headrace_core.messages import Follow, Request, Restore, ToRun, unpack_event, unpack_submission
from headrace_core.packing import pack
from headrace_core.records import HEADER, Header, unpack_header
from headrace_scheduler.machine import archiving, events
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

EVENT = "e"
"""The one field of the record in which an event waits."""
_FRESH_SECONDS = 86400.0
"""A copy that was read longer ago is read again. A tombstone lasts longer, and tells of any change since."""


def has_left(run: Run | None, event: ToRun) -> bool:
    """Whether an event needs a run that only the database may have."""
    return (run is None or (run.header.expired and run.header.revised > 0)) and isinstance(event, Request | Follow)


def request(event: ToRun, step: Step) -> None:
    """Keep the event in the store, where the archiver finds it."""
    record = names.restore_record(step.ids.issue(event.run, step.now).hex())
    step.batch.puts[record][EVENT] = pack(event)
    step.batch.scores[names.unrestored(names.partition(event.run))][record] = step.now


def restore(run: Run | None, event: Restore, step: Step) -> None:
    """`run` is what the store has now: the run itself, its tombstone, or nothing."""
    if not event.then:
        return _mark(run, event, step)
    then = cast(ToRun, unpack_event(event.then))
    if (run and not run.header.expired) or step.now > event.read_at + _FRESH_SECONDS:
        return step.send(then)
    if not event.records:
        return events.handle(run, then, step) if run else events.handle_absent(then, step)
    header = unpack_header(event.records[names.run_record(event.run)][HEADER])
    if header.expired and header.stop:  # It couldn't be decrypted.
        return events.refuse(then, header.stop, step)
    if run and run.header.revised != header.revised:
        message = "The history database has an older copy of this run than the last, so nothing can be done with it."
        return events.refuse(then, failure("history_stale", message), step)
    if run:  # so that saving the tombstone writes nothing
        run.saved.header = pack(run.header)
    _put_back(event, header, step)
    return step.send(then)


def _put_back(event: Restore, header: Header, step: Step) -> None:
    batch, record = step.batch, names.run_record(event.run)
    origin, header.restored = unpack_submission(event.records[record][ORIGIN]), step.now
    batch.drops.add(record)
    for name, fields in event.records.items():
        batch.puts[name] = dict(fields)
        step.size += sum(map(len, fields.values()))
    batch.puts[record][HEADER] = pack(header)
    step.reference(record, b"", event.blobs)
    batch.scores[names.TOMBSTONES][record] = step.now if header.served_by else None
    if not header.served_by:
        tagged = (names.tag_index(tag, header.state) for tag in origin.tags)
        for index in (names.runs_index(origin.flow, header.state), *tagged):
            batch.scores[index][record] = header.ended
        batch.scores[names.FLOWS][origin.flow] = step.now


def _mark(run: Run | None, event: Restore, step: Step) -> None:
    """A parent is coming back. Its retry would start an absent child anew, but a tombstone has the child restored."""
    record = names.run_record(event.run)
    if run and not run.header.expired:
        run.header.restored = step.now
        return
    if not run:
        fields = event.records[record]
        step.batch.puts[record] = archiving.tombstone(unpack_submission(fields[ORIGIN]), unpack_header(fields[HEADER]))
    step.batch.scores[names.TOMBSTONES][record] = step.now + archiving.PROTECTION_SECONDS
