"""A run as fields in the store: writing what changed, and loading it back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from headrace_broker.batch import ORIGIN, Batch
from headrace_core import names
from headrace_core.flow.graph import Graph, Wait
from headrace_core.messages import FINISHED, unpack_submission
from headrace_core.packing import pack, unstow
from headrace_core.records import (
    GRAPH,
    HEADER,
    NODE,
    SETTLED,
    SIGNAL,
    NodeRecord,
    unpack_graph,
    unpack_header,
    unpack_kept,
    unpack_node,
)
from headrace_scheduler.machine import legs, rounds
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Step


def save(run: Run, step: Step) -> None:
    header, batch = run.header, step.batch
    fields = batch.puts[run.record]
    for cell in run.changed:
        fields[NODE + cell.address] = pack(cell.record)
    run.changed.clear()
    finished = header.state in FINISHED
    if not finished:
        unplanned = run.graph is NO_GRAPH and header.hold in ("", "plan")
        header.state = "running" if run.tasks or run.continuing or unplanned else "waiting"
    if (packed := pack(header)) != run.saved_header:
        fields[HEADER] = run.saved_header = packed
    if not fields:
        del batch.puts[run.record]
    if header.state != run.saved_state:
        if (run.saved_state, header.state) != ("queued", "running"):
            _relist(run, header.ended if finished else header.created, batch)
        run.saved_state = header.state
    if run.waits or run.origin.approval or header.round:
        batch.scores[names.ATTENTION][run.record] = _wants_person_since(run)
    if (timer := None if finished else _timer(run)) != run.saved_timer or run.timer_fired:
        batch.scores[names.timers(names.partition(run.id))][run.record] = run.saved_timer = timer
        run.timer_fired = False


def load(fields: Mapping[str, bytes]) -> Run | None:
    """A run without its round, which `restore` adds. One whose submission is still in the inbox isn't here yet."""
    if HEADER not in fields or ORIGIN not in fields:
        return None
    run = Run(unpack_submission(fields[ORIGIN]), unpack_header(fields[HEADER]))
    run.saved_header = fields[HEADER]
    return run


def restore(run: Run, fields: Mapping[str, bytes], step: Step) -> None:
    records = {}
    for name, data in fields.items():
        if name.startswith(NODE):
            records[name[1:]] = unpack_node(data)
        elif name.startswith(SIGNAL):
            run.signals[name[1:]] = unpack_kept(data)
    if GRAPH in fields:
        resume(run, unpack_graph(unstow(fields[GRAPH], step.host.load)), records)
    run.saved_timer = None if run.header.state in FINISHED else _timer(run)


def readable(fields: Mapping[str, bytes]) -> Iterator[NodeRecord]:
    """What can be saved of a damaged run."""
    for name, data in fields.items():
        if name.startswith(NODE):
            with suppress(msgspec.DecodeError, ValueError):
                yield unpack_node(data)


def resume(run: Run, graph: Graph, records: dict[str, NodeRecord]) -> None:
    """Make a round's cells from their records. Nothing is replayed, so the order of past events doesn't matter."""
    run.reset()
    run.stored = records
    rounds.open_round(run, graph)
    failed: list[Cell] = []
    pending = run.root.cells[::-1]
    while pending:
        cell = pending.pop()
        if cell.record.legs:
            legs.reattach(run, cell)
        for scope in reversed(cell.inner):
            pending += reversed(scope.cells)
        for each in cell.with_aides():
            _take_up(run, each)
        if cell.record.state == "failed":
            failed.append(cell)
    for cell in sorted(failed, key=lambda cell: cell.record.later):
        if cell.record.failure:
            run.route(cell, cell.record.failure)
    if run.header.stop:
        run.close(run.root)


def _take_up(run: Run, cell: Cell) -> None:
    record, op = cell.record, cell.node.op
    if isinstance(op, Wait) and not op.slot and record.name:
        run.waits.setdefault(record.name, []).append(cell)
    run.note_unwritten(cell)
    if record.state in SETTLED or record.state == "pending":
        return
    if record.state == "running":
        run.agenda.append(cell)
    if record.reason == "person":
        run.questions.append(cell)
    if record.due is not None:
        run.watch_clock(cell, record.due)
    if record.reason == "child":
        run.children[record.task] = cell
    elif record.task and record.reason in ("", "lock", "limit"):
        run.tasks[record.task] = cell


def _relist(run: Run, score: float | None, batch: Batch) -> None:
    was, now, scores = run.saved_state, run.header.state, batch.scores
    scores[names.runs_index(run.origin.flow, was)][run.record] = None
    scores[names.runs_index(run.origin.flow, now)][run.record] = score
    for tag in run.origin.tags:
        scores[names.tag_index(tag, was)][run.record] = None
        scores[names.tag_index(tag, now)][run.record] = score


def _wants_person_since(run: Run) -> float | None:
    if run.header.hold == "approval":
        return run.header.created
    while run.questions and run.questions[-1].record.reason != "person":
        run.questions.pop()
    return run.questions[-1].record.ready if run.questions else None


def _timer(run: Run) -> float | None:
    header = run.header
    if not run.dues and header.due is None:
        return header.deadline
    next_due = run.next_due()
    return min(
        (due for due in (next_due and next_due[0], header.due, header.deadline) if due is not None), default=None
    )
