"""Moves one cell on. What is the same for every kind is decided here, and the rest by the cell's `Kind`."""

from collections.abc import Callable
from typing import Any

from headrace_core.errors import Failure, is_outage
from headrace_core.failures import failure_of
from headrace_core.flow.planning.pinning import DRIFT_NOTES, NO_REPLAN
from headrace_core.plan import overlaps
from headrace_core.records import SETTLED, Reason
from headrace_scheduler.machine import grounds, reuse, spares
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Growth
from headrace_scheduler.machine.instructions import Drift, NodeError, Pending
from headrace_scheduler.machine.kind import KINDS, kind_of
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import fail, settle
from headrace_scheduler.machine.step import Step

DRIFT_SECONDS = 5.0
"""How often a node whose code is gone looks for it again, in case it has been deployed."""


def attempt(move: Callable[[Run, Any, Step], None], run: Run, cell: AnyCell, step: Step) -> None:
    """Make a move for a cell. If it lacks an answer, the cell goes back on the agenda when that comes."""
    try:
        move(run, cell, step)
    except Pending as pending:
        return step.suspend(run, cell, pending)
    except Exception as error:
        went_wrong(run, cell, error, step)
    if run.asked:
        run.forget_jobs(cell)
    return None


def went_wrong(run: Run, cell: AnyCell, error: Exception, step: Step) -> None:
    """Whatever goes wrong in a move is that node's failure, unless it is the store's.

    A head with open legs can't settle yet. It moves again when they have ended, and fails then.
    """
    if isinstance(error, Drift):
        return _drifted(run, cell, error, step)
    why = blame(error)
    if cell.record.state in SETTLED:
        raise error
    if not cell.open:
        kind_of(cell).release(run, cell, step)
        fail(run, cell, why, step)
    elif cell.record.state == "pending":
        _close_legs(run, cell)
    return None


def blame(error: Exception) -> Failure:
    """An outage of the store is nobody's failure, so it is raised again."""
    if is_outage(error):
        raise error
    return error.failure if isinstance(error, NodeError) else failure_of(error, "internal_error")


def move(run: Run, cell: AnyCell, step: Step) -> None:
    state = cell.record.state
    if state != "pending":
        if state not in SETTLED:
            KINDS[type(cell.op)].move(run, cell, step)
    elif cell.missing and run.growth and cell in run.growth.watched:
        run.growth.due.append(cell)
    elif cell.blocked or cell.scope.closed:
        skip(run, cell, step)
    elif cell.missing or (run.deferred and _defer(cell)):
        return
    elif run.header.hold or run.header.paused:
        kind_of(cell).release(run, cell, step)
        run.allowance += 1
        run.parked.append(cell)
    elif run.unwritten and _writer_failed(run, cell):
        cell.record.after_failure = cell.blocked = True
        skip(run, cell, step)
    elif not (run.growth and run.growth.spares and _was_done_before(run, run.growth, cell, step)):
        KINDS[type(cell.op)].start(run, cell, step)


def _was_done_before(run: Run, growth: Growth, cell: AnyCell, step: Step) -> bool:
    return reuse.stand_in(run, growth, cell, step) or spares.stand_in(run, growth, cell, step)


def wake(run: Run, cell: AnyCell, step: Step) -> None:
    if cell.record.reason in (Reason.PLAN_DRIFT, Reason.ROOM) and kind_of(cell).starts_over:
        run.start_over(cell)
    else:
        kind_of(cell).wake(run, cell, step)


def skip(run: Run, cell: AnyCell, step: Step) -> None:
    # Files order nodes through chains of edges, so a skipped link must still wait its turn.
    # A promised call waits too: the report of the one before it tells whether it has started.
    if cell.missing and (run.graph.has_files or cell.promised):
        return
    if cell.open:
        _close_legs(run, cell)
        return
    if kind_of(cell).must_start(cell) and not cell.blocked and not cell.missing:
        kind_of(cell).start(run, cell, step)
        run.agenda.append(cell)
        return
    kind_of(cell).release(run, cell, step)
    stopped = cell.scope.closed and (run.header.stop or cell.record.ready)
    after_failure = cell.record.after_failure or (run.graph.keep_going and _lost_to_failure(cell))
    cell.record.after_failure = after_failure and not stopped
    settle(run, cell, "cancelled" if stopped else "skipped", step)


def _drifted(run: Run, cell: AnyCell, drift: Drift, step: Step) -> None:
    record, note = cell.record, drift.note
    kind_of(cell).release(run, cell, step)
    is_new = note not in record.notes
    others = (old for old in record.notes if not old.startswith((*DRIFT_NOTES, NO_REPLAN)))
    record.notes = (*others, note, *grounds.warnings(run, cell, drift))
    if is_new:
        details: dict[str, object] = {"run": run.id, "node": run.node_id(cell), "code": "plan_drift", "reason": note}
        step.log.append(("plan drifted", details))
    run.update(cell, "waiting", Reason.PLAN_DRIFT, step.now + DRIFT_SECONDS)
    run.drifted.add(cell)


def _defer(cell: AnyCell) -> bool:
    """Set a ready cell aside, if it is in a leg whose turn hasn't come."""
    for scope in cell.scope.outwards():
        if scope.deferred is not None:
            scope.deferred.append(cell)
            return True
    return False


def _close_legs(run: Run, cell: AnyCell) -> None:
    for inner in cell.inner:
        if not inner.closed:
            run.close(inner)


def _lost_to_failure(cell: AnyCell) -> bool:
    """Whether it would have run but for a failure, unlike a node in an arm that wasn't taken."""
    unmet = [need.spoiled for need in cell.needs() if need.record.state in ("failed", "skipped")]
    # A cell that joins arms is skipped with all of them, and only one of those was ever meant to run.
    return any(unmet) if cell.tolerant and not cell.catches else bool(unmet) and all(unmet)


def _writer_failed(run: Run, reader: AnyCell) -> bool:
    """A reader has an edge only to the last writer, which may have succeeded after an earlier one failed.

    A failure that a `catch` has dealt with doesn't stop it, nor does one in another leg.
    """
    if not reader.node.files or reader.role != "call":
        return False
    reads, ours, place = reader.node.files.effects.reads, set(reader.scope.outwards()), dict(reader.frame.legs)
    return any(
        next((scope for scope in writer.scope.outwards() if scope.failure), None) in ours
        and all(place.get(head, leg) == leg for head, leg in writer.frame.legs)
        for read in reads
        for path in ((read, "") if isinstance(read, str) else run.unwritten)
        for entry, writer in run.unwritten.get(path, ())
        if overlaps(read, entry)
    )
