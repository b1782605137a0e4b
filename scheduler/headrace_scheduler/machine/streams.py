"""Appending to a run's stream, and keeping it within its bounds."""

from collections.abc import Iterable

from headrace_core import names
from headrace_core.flow.graph import Wait
from headrace_core.messages import Streamed
from headrace_core.packing import pack
from headrace_core.records.streams import STREAM, Segment, StoredItem, Stream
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
        fields[str(stream.end)] = data = pack(StoredItem(node, cell.record.attempts, value, run.header.round))
        step.reference(segment.owner(run.id), value)
        step.size += len(data)
        segment.size += len(data) + sum(size for _, size in blobs_in(value))
        stream.end += 1
    _publish(run, stream, step)


def note_questions(run: Run, step: Step) -> None:
    """Before a save: tell readers if a question has opened, closed or got a new token."""
    changed = (cell.op for cell in run.changed)
    if run.dropped_questions or any(isinstance(op, Wait) and op.attempts for op in changed):
        run.dropped_questions, stream = False, _stream_of(run)
        stream.asked += 1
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
