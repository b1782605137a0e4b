"""Appending to a run's stream, saying which of its items stand, and keeping it within its bounds."""

from collections.abc import Iterable, Mapping

from headrace_core import names
from headrace_core.flow.graph import Emit, Wait
from headrace_core.messages import Streamed
from headrace_core.packing import pack
from headrace_core.records import CallRecord, NodeRecord, Reason
from headrace_core.records.streams import STREAM, Revised, Segment, StoredItem, Stream
from headrace_core.values import blobs_in
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

MAX_ITEMS = 100_000
MAX_BYTES = 64 << 20
_SEGMENTS = 64
"""A full stream has about this many, so dropping one is little work and loses little."""


def append(run: Run, cell: AnyCell, values: Iterable[bytes], step: Step) -> None:
    """The items are in the same commit as whatever the cell's record says of them."""
    stream = _stream_of(run)
    fields, node = step.batch.puts[names.stream_record(run.id)], run.node_id(cell)
    for value in values:
        segment = stream.segments[-1]
        if stream.end - segment.first >= MAX_ITEMS // _SEGMENTS or segment.size >= MAX_BYTES // _SEGMENTS:
            _make_room(run, stream, step)
            stream.segments.append(segment := Segment(stream.end))
        item, stream.revised = StoredItem(node, cell.record.attempts, value, run.header.round, stream.revised), None
        fields[str(stream.end)] = data = pack(item)
        step.reference(segment.owner(run.id), value)
        step.size += len(data)
        segment.size += len(data) + sum(size for _, size in blobs_in(value))
        stream.end += 1
    _publish(run, stream, step)


def note_attempts(run: Run, step: Step) -> None:
    """Before a save: withdraw the items of each call that has been given another attempt."""
    retried = []
    for cell in run.changed:
        record = cell.record
        if isinstance(record, CallRecord) and record.emitted and record.task and record.task != record.emitted[0]:
            record.emitted = None
            retried.append(cell)
    _revise(run, dict.fromkeys(retried, 0), step)


def withdraw(run: Run, cells: Iterable[AnyCell], records: Mapping[str, NodeRecord], step: Step) -> None:
    """At a retry: withdraw the items of those cells that begin again or leave the graph. `records` are the new ones."""
    emitters = (each for cell in cells for each in cell.with_side_calls() if _has_items(each, each.record))
    _revise(run, {cell: 0 for cell in emitters if not _has_items(cell, records.get(cell.address))}, step)


def reinstate(run: Run, cell: AnyCell, step: Step) -> None:
    """A cell has got its outcome from before a retry back. It won't emit again, so its old items stand."""
    if _has_items(cell, cell.record):
        _revise(run, {cell: cell.record.attempts}, step)


def _has_items(cell: AnyCell, record: NodeRecord | None) -> bool:
    if isinstance(record, CallRecord):
        return record.emitted is not None
    return isinstance(cell.op, Emit) and record is not None and record.state == "succeeded"


def _revise(run: Run, kept: Mapping[AnyCell, int], step: Step) -> None:
    """Only nodes that have emitted in this round are revised, so what awaits the next item is all of one round."""
    if kept:
        stream = _stream_of(run)
        stream.revised = stream.revised or Revised(run.header.round, {})
        stream.revised.kept.update((run.node_id(cell), attempt) for cell, attempt in kept.items())
        _publish(run, stream, step)


def note_questions(run: Run, step: Step) -> None:
    """Before a save: tell readers if a question has opened, closed or got a new token."""
    changed = (cell.op for cell in run.changed)
    if run.dropped_questions or any(isinstance(op, Wait) and op.attempts for op in changed):
        run.dropped_questions, stream = False, _stream_of(run)
        stream.asked += 1
        _publish(run, stream, step)


def note_drift(run: Run, step: Step) -> None:
    """Before a save: tell readers if the run has stalled or resumed."""
    # A drifted cell tries again every so often. It has resumed only once the code that it asked for has answered.
    run.drifted = {cell for cell in run.drifted if cell.record.reason is Reason.PLAN_DRIFT or cell in run.asked}
    if (stream := _stream_of(run)).stalled != bool(run.drifted):
        stream.stalled = not stream.stalled
        _publish(run, stream, step)


def _stream_of(run: Run) -> Stream:
    run.stream = run.stream or Stream(0, [Segment(0)])
    return run.stream


def _publish(run: Run, stream: Stream, step: Step) -> None:
    step.batch.puts[run.record][STREAM] = pack(stream)
    for channel in (run.origin.channel, *run.header.channels):
        announce(run, channel, step)


def announce(run: Run, channel: str, step: Step) -> None:
    if channel and (notice := Streamed(run.id)) not in step.notices[channel][-1:]:
        step.notify(channel, notice)


def _make_room(run: Run, stream: Stream, step: Step) -> None:
    """Drop the oldest segments, as long as those after them fill the stream."""
    segments, fields = stream.segments, step.batch.puts[names.stream_record(run.id)]
    while len(segments) > 1 and (
        stream.end - segments[1].first >= MAX_ITEMS or sum(each.size for each in segments[1:]) >= MAX_BYTES
    ):
        dropped = segments.pop(0)
        fields.update(dict.fromkeys(map(str, range(dropped.first, segments[0].first))))
        step.batch.blob_refs.pop(dropped.owner(run.id), None)
        step.batch.released_owners.add(dropped.owner(run.id))
