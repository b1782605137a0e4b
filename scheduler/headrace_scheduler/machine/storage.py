"""A run as fields in the store: writing what changed, and loading it back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

from headrace_broker.batch import OPEN, ORIGIN
from headrace_core import names
from headrace_core.errors import is_outage
from headrace_core.failures import failure
from headrace_core.flow.graph import Call, Graph
from headrace_core.flow.turns import append
from headrace_core.messages import FINISHED, CountHeld, Submission, unpack_submission
from headrace_core.packing import Damaged, Newer, Unreadable, pack
from headrace_core.records import (
    BACKLOG,
    GRAPH,
    HEADER,
    NODE,
    SETTLED,
    SIGNAL,
    CallRecord,
    Header,
    NodeRecord,
    Reason,
    format1,
    op_at,
    unpack_graph,
    unpack_header,
    unpack_node,
    unpack_signal,
)
from headrace_core.records.fans import fan_fields, queued_in_fans
from headrace_core.records.mailboxes import MAILBOX
from headrace_core.records.streams import STREAM, unpack_stream
from headrace_core.records.turns import DECIDED, SPARE, TURN, numbered, unpack_spare, unpack_turn
from headrace_scheduler.machine import archiving, filing, rounds, streams
from headrace_scheduler.machine.backlog import Backlog
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.declined import Declined, awaits_offer
from headrace_scheduler.machine.growth import Grown
from headrace_scheduler.machine.kind import kind_of
from headrace_scheduler.machine.kinds.body import telling, turns
from headrace_scheduler.machine.mailbox import Mailbox
from headrace_scheduler.machine.opening import open_round
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import note_unwritten, route
from headrace_scheduler.machine.step import Step


def save(run: Run, step: Step) -> None:
    batch = step.batch
    fields = batch.puts[run.record]
    if run.backlog:
        run.backlog.save(fields)
        run.backlog = run.backlog if run.backlog.events else None
    if run.unread is None:
        if run.drifted or (run.stream and run.stream.stalled):
            streams.note_drift(run, step)
        if run.stream:
            streams.note_attempts(run, step)
        if run.questions or run.dropped_questions:
            streams.note_questions(run, step)
        at_work = run.at_work
        for cell in run.changed:
            fields[NODE + cell.address] = pack(record := cell.record)
            cell.is_stored = True
            if record.state not in SETTLED and record.is_at_work():
                at_work.add(cell)
            else:
                at_work.discard(cell)
        if run.declined:
            run.declined.save(run.changed, batch, step.now)
        run.changed.clear()
        if run.mailbox:
            run.mailbox.save(run.id, batch)
        filing.file_by_state(run, step)
        if step.surroundings.archives and _needs_archiving(run, fields):
            archiving.revise(run.id, run.header, step)
        if (packed := pack(run.header)) != run.saved.header:
            fields[HEADER] = run.saved.header = packed
    if not fields:
        del batch.puts[run.record]
    filing.arrange_waking(run, step)
    if run.origin.batch and run.header.state == "succeeded":  # its callers have all that it had
        batch.puts.pop(run.record, None)
        batch.drops.add(run.record)
        batch.blob_refs.pop(run.owner, None)
        batch.released_owners.add(run.owner)


def _needs_archiving(run: Run, changes: Mapping[str, object]) -> bool:
    if run.header.state not in FINISHED or run.header.expired or run.origin.batch:
        return False
    return bool(changes) or pack(run.header) != run.saved.header


def load(id: str, fields: Mapping[str, bytes], step: Step) -> Run | None:
    """A run without its round, which `restore` adds. One whose submission is still in the inbox isn't here yet."""
    if HEADER not in fields or ORIGIN not in fields:
        return None
    origin = Submission(id, b"", "", b"")
    try:
        origin = unpack_submission(fields[ORIGIN])
        run = Run(origin, unpack_header(fields[HEADER]))
        run.saved.header = fields[HEADER]
    except Unreadable:  # `restore` meets the same error, and deals with it
        run = Run(origin, Header("running", step.now))
    run.unread = fields
    run.steps_after_timer = 0  # A timer may have fired just before it left memory.
    if any(name.startswith(BACKLOG) for name in fields):
        run.backlog = Backlog(fields)
    return run


def restore(run: Run, fields: Mapping[str, bytes], step: Step) -> None:
    """Make a loaded run's round from its fields. A damaged run ends, and one from a newer release stays unread."""
    if OPEN in fields:
        # A worker may end this direct run at any moment. Close it to that first, and read it again after the commit.
        step.batch.puts[run.record][OPEN] = None
        rounds.carry_on(run, step)
        return
    try:
        if not run.saved.header:  # `load` couldn't read one of these two. Raise its error again.
            unpack_submission(fields[ORIGIN])
            unpack_header(fields[HEADER])
        run.mailbox = Mailbox(fields) if MAILBOX in fields else None
        graph = unpack_graph(*run.unstow(fields[GRAPH])) if GRAPH in fields else None
        grown = _grown(run, graph, fields) if graph and run.header.grew else None
        run.fans = fan_fields(fields)
        records: dict[str, NodeRecord] = {**queued_in_fans(fields)} if run.fans else {}
        for name, data in fields.items():
            if name.startswith(NODE) and graph:
                records[name[1:]] = record = unpack_node(data, op := op_at(graph.nodes, name[1:]))
                if type(record) is CallRecord and record.wanted and isinstance(op, Call) and format1.is_node(data):
                    subqueue = names.subqueue(op.queue, op.action, op.tier)
                    step.send(CountHeld(record.wanted.semaphore.id, record.task, subqueue))
            elif name.startswith(SIGNAL):
                run.signals[name[1:]] = unpack_signal(data)
            elif name == STREAM:
                run.stream = unpack_stream(data)
        if graph:
            resume(run, graph, records, grown)
        filing.restore(run)
    except Newer as error:
        step.log.append(("run left for a newer scheduler", {"run": run.id, "error": error.message}))
        return
    except Exception as error:
        if is_outage(error):
            raise
        _end_damaged(run, fields, error, step)
    run.unread = None


def resume(run: Run, graph: Graph, records: dict[str, NodeRecord], grown: Grown | None = None) -> None:
    """Make a round's cells from their records. No user code is run, so this costs the same for any flow."""
    run.reset()
    run.stored = records
    open_round(run, graph)
    failed: list[AnyCell] = []
    for cells in chain([run.root.cells], turns.reopen(run, grown) if grown else ()):
        pending = cells[::-1]
        while pending:
            cell = pending.pop()
            for each in cell.with_side_calls():
                _take_up(run, each)
            for scope in reversed(cell.inner):
                pending += reversed(scope.cells)
            if cell.record.state == "failed":
                failed.append(cell)
    for cell in sorted(failed, key=lambda cell: cell.record.secondary):
        if cell.record.failure:
            route(run, cell, cell.record.failure)
    if run.header.stop:
        run.close(run.root)
    if run.growth:
        telling.take_up(run, run.growth)


def _grown(run: Run, graph: Graph, fields: Mapping[str, bytes]) -> Grown:
    """Read the turns of the round's async bodies, and append their nodes to its graph."""
    stored = numbered(fields, TURN)
    taken = dict(zip(stored, map(unpack_turn, run.unstow(*stored.values())), strict=True))
    for turn in taken.values():
        append(graph, turn)
    decided = {serial: digest.decode() for serial, digest in numbered(fields, DECIDED).items()}
    return Grown(taken, decided, {serial: unpack_spare(data) for serial, data in numbered(fields, SPARE).items()})


def _take_up(run: Run, cell: AnyCell) -> None:
    record = cell.record
    kind_of(cell).restore(run, cell)
    note_unwritten(run, cell)
    if record.state == "running":
        run.agenda.append(cell)
    if record.due is not None:
        run.watch_clock(cell, record.due)
        if awaits_offer(cell):
            run.declined = run.declined or Declined(run.record)
            run.declined.restore(cell)
    if record.is_at_work():
        run.at_work.add(cell)
    if record.reason is Reason.PLAN_DRIFT:
        run.drifted.add(cell)


def _end_damaged(run: Run, fields: Mapping[str, bytes], error: Exception, step: Step) -> None:
    detail = error.message if isinstance(error, Damaged) else f"What the store has of this run can't be read: {error}"
    step.log.append(("damaged run", {"run": run.id, "error": detail}))
    if not run.saved.header:
        filing.unlist(run, step)
    run.reset()
    run.woken = True
    step.batch.scores[names.ATTENTION][run.record] = None
    rounds.abandon(run, failure("damaged_record", detail), _readable(fields), step)


def _readable(fields: Mapping[str, bytes]) -> Iterator[NodeRecord]:
    for name, data in fields.items():
        if name.startswith(NODE):
            with suppress(Unreadable):
                yield unpack_node(data)
