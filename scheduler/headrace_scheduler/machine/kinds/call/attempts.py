"""What becomes of a task: it starts, ends, comes back, is lost or takes too long."""

from dataclasses import replace
from typing import cast
from zlib import crc32

from headrace_core import names, suspects
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import failure, had_no_effect, involves, is_unknown, matches
from headrace_core.flow.timing import USUAL_RETRY, retry_wait
from headrace_core.identity import owner
from headrace_core.messages import (
    FINISHED,
    AboutTask,
    Checked,
    Done,
    Emitted,
    Failed,
    Lost,
    Requeued,
    Settle,
    Started,
    Stepped,
)
from headrace_core.records import SETTLED_NOTE, CallRecord, Reason
from headrace_core.values import blobs_in
from headrace_scheduler.machine import files, incidents, streams, undo
from headrace_scheduler.machine.instructions import ReadResult
from headrace_scheduler.machine.kinds.call import ahead, caching, permits, stretches, tasks
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import fail, settle, succeed
from headrace_scheduler.machine.step import Grant, Step

_LATE_ROUNDS = 10_000
_SETTLEMENTS_KEPT = 15
_SPARED_SECONDS = 3.0
DAMAGED_REPORT = failure("damaged_message", "The report of this attempt was damaged in the store. Retry the run.")
_CANNOT_ASK = failure(
    "irreversible_retry_requires_idempotency_key",
    "It raised hr.RetryAfter, but it is irreversible, so another attempt could do it twice. If nothing has happened "
    "yet, raise hr.NoEffect(retry_after=...). Or declare `idempotency_key`, and hand hr.context().idempotency_key to "
    "the system that it changes.",
)
_LOST_ONCE = failure("worker_lost", "Its worker died, so it will be attempted again.")
_ENDINGS = {
    "cancelled": "It was cancelled after it had started",
    "attempt_timed_out": "It timed out after it had started",
    "worker_lost": "It was lost, with its worker or in a failover of the store, and may have started",
}


def started(run: Run, cell: CallCell, event: Started, step: Step) -> None:
    record = cell.record
    timeout = None if record.batcher else cell.op.timeout  # a batch's own run keeps the time
    record.worker, record.progress = event.worker, event.progress
    run.changed[cell] = None
    if record.state == "queued":
        record.started = step.now - event.seconds
        ahead.stop_waiting(run, cell, step)
        if event.intended and record.permits:
            ahead.note_start(cell, record.started)
        run.update(cell, "running", due=None if timeout is None else record.started + timeout)
        permits.release(record, step, only=lambda held: held.kind == "rate")
    if event.storing and record.state == "running":
        run.update(cell, "running", due=None)
    elif event.waited and timeout is not None and record.state == "running":
        run.update(cell, "running", due=(record.started or step.now) + timeout + event.waited)


def emitted(run: Run, cell: CallCell, event: Emitted, step: Step) -> None:
    task, count = cell.record.emitted or (b"", 0)
    if new := event.values[max(count - event.first, 0) if task == event.task else 0 :]:
        streams.append(run, cell, new, step)
        cell.record.emitted = (event.task, event.first + len(event.values))
        run.changed[cell] = None


def done(run: Run, cell: CallCell, event: Done, step: Step) -> None:
    op, record = cell.op, cell.record
    record.started = step.now - event.seconds
    if event.notes or record.notes:
        record.notes = event.notes
    if op.tier == "irreversible":
        record.irreversible = run.header.irreversible = True
        ahead.stop_waiting(run, cell, step)
    entry = None
    if op.cache and event.cacheable and record.cache_key:
        entry = caching.entry_for(run, cell, op.cache, event, step)
    if cell.node.files:
        files.succeed(run, cell, event.value, event.changes, tasks.WRITING, step)
    else:
        succeed(run, cell, event.value, step)
    del run.expecting[event.task]
    record.task = b""
    if record.state == "pending":  # its files clashed with another lane's, which is no fault of the attempt
        record.earlier_attempts += 1
    if entry:
        step.results[record.cache_key] = entry
        if not (record.permits and record.basis and record.basis.vacant):
            step.replacing.append(record.cache_key)
    if record.permits:
        permits.release(record, step, published=entry is not None)


def stepped(run: Run, cell: CallCell, event: Stepped, step: Step) -> None:
    """Many reports of a stretch may come in one step, so each takes effect as of when it was stored."""
    if event.granted is None:
        return done(run, cell, event, step)
    now, step.now = step.now, min(max(event.granted, cell.record.ready or 0), step.now)
    try:
        done(run, cell, event, step)
        if (follower := stretches.follower(cell)) and follower.record.state == "pending":
            tasks.expect(run, follower, step, names.next_task(event.task))
            pace = step.now - (cell.record.ready or 0)
            step.grants.append(Grant(pace, step.now + pace * follower.promised))
    finally:
        step.now = now
    return None


def failed(run: Run, cell: CallCell, event: Failed, step: Step) -> None:
    record = cell.record
    if ahead.lost_its_answer(run, cell, event, step):
        return
    if record.ahead:
        ahead.stop_waiting(run, cell, step)
    if event.failure == DAMAGED_REPORT and any(stretches.tasks_ahead(cell)):  # its worker may have gone on
        tasks.recall(run, cell, step, abort=True)
    del run.expecting[event.task]
    if event.declined and tasks.decline(run, cell, event.failure, step, event.taker):
        record.attempts, record.started = record.attempts - 1, None
        return
    record.task, record.started = b"", step.now - event.seconds
    record.declines, record.taker = record.declines if event.declined else 0, ""
    if record.wanted:  # what was damaged is a semaphore's answer
        _retry_or_fail(run, cell, event.failure, None, step)
    elif event.returned:
        _result_refused(run, cell, event.failure, step)
    elif event.failure.code in ("attempt_timed_out", "cancelled") or event.failure == DAMAGED_REPORT:
        _cut_short(run, cell, event.failure, step)
    elif had_no_effect(event.failure):
        _retry_or_fail(run, cell, event.failure, event.delay, step)
        if record.state != "failed":  # An irreversible call that has started counts as having acted.
            record.started = None
    else:
        # An attempt that was told to stop may have stopped anywhere.
        record.in_doubt |= cell.op.tier == "compensable" and (run.header.stop is not None or run.is_stopping(cell))
        if event.retry_after and not cell.op.repeatable:
            _retry_or_fail(run, cell, replace(_CANNOT_ASK, traceback=event.failure.traceback), None, step)
        else:
            _retry_or_fail(run, cell, event.failure, event.delay, step, insists=event.retry_after)


def returned(run: Run, cell: CallCell, event: AboutTask, step: Step) -> None:
    del run.expecting[event.task]
    cell.record.attempts -= 1
    if cell.record.ahead:
        ahead.came_back(run, cell, step)
    else:
        run.start_over(cell)


def checked(run: Run, cell: CallCell, event: Checked, step: Step) -> None:
    cell.record.verdict = event.verdict
    returned(run, cell, event, step)


def requeued(run: Run, cell: CallCell, event: Requeued, step: Step) -> None:
    record = cell.record
    del run.expecting[event.task]
    record.task, record.message, record.declines, record.taker = b"", event.message, 0, ""
    if cell.scope.closed:
        return settle(run, cell, "cancelled", step)
    if event.failure:
        _note_retry(run, cell, event.failure, step)
    return run.update(cell, "waiting", Reason.TIMER, step.now + event.delay)


def lost(run: Run, cell: CallCell, event: Lost, step: Step) -> None:
    op, record = cell.op, cell.record
    if op.tier == "irreversible" and record.state == "queued":  # it can't start without saying so first
        return returned(run, cell, event, step)
    del run.expecting[event.task]
    record.losses += 1
    _doubt(run, cell)
    permits.release(record, step)
    step.log.append(("attempt lost with its worker", {"run": run.id, "node": run.node_id(cell)}))
    if not op.repeatable:
        return _unknown(run, cell, "worker_lost", step)
    is_guilty = suspects.is_guilty(record.losses, event.alone)
    if not (is_guilty or record.given_up):
        incidents.note(run, cell, replace(_LOST_ONCE, node=run.node_id(cell)), step, final=False)
        record.earlier_attempts += 1
        return run.start_over(cell)
    if names.is_actor(op.action) and not (is_guilty and record.given_up) and not cell.scope.closed:
        record.given_up, record.attempts = True, record.attempts - 1  # The task that tells Dramatiq is no attempt.
        return run.start_over(cell)
    return fail(run, cell, failure("worker_lost", suspects.verdict(record.losses)), step)


def timed_out(run: Run, cell: CallCell, step: Step) -> None:
    """Just after an outage, a worker may not yet have been able to say that its attempt was waiting for the store."""
    back = step.surroundings.store_back_at
    if (cell.record.started or 0) < back and step.now < back + _SPARED_SECONDS:
        run.update(cell, "running", due=back + _SPARED_SECONDS)
        return
    tasks.recall(run, cell, step, abort=True)
    del run.expecting[cell.record.task]
    message = f"The attempt took longer than its timeout of {cell.op.timeout:g} s."
    _cut_short(run, cell, failure("attempt_timed_out", message), step)


def late(run: Run, event: Done, step: Step) -> None:
    """The result of a task that no cell waits for any more."""
    permits.task_ended(run, event, step)
    if event.changes or event.observed or blobs_in(event.value):
        # Its worker referred to blobs in the name of the task's round, which may have ended and let go of its own.
        rounds = range(run.header.round)[-_LATE_ROUNDS:]
        step.batch.released_owners.update(owner(run.origin.secret, round) for round in rounds)
    for cell in _calls(run) if run.header.irreversible else ():
        if cell.record.task == event.task and (cell.record.irreversible or cell.record.settlements):
            cell.record.evidence = event.value
            run.changed[cell] = None


def unsettled(run: Run) -> list[CallCell]:
    """The calls whose outcome a person must record."""
    return [cell for cell in _calls(run) if cell.record.in_doubt and is_unknown(cell.record.failure)]


def settled_by_person(run: Run, event: Settle, step: Step) -> str:
    correctable = [cell for cell in _calls(run) if cell.record.settlements]
    if any(event.id in cell.record.settlements for cell in correctable):
        return "accepted"
    unknown = {run.node_id(cell): cell for cell in (*unsettled(run), *correctable)}
    if not (cell := unknown.get(event.node)) or run.header.state not in FINISHED:
        listed = ", ".join(unknown) or "none"
        message = f"Only a node of an ended run, whose outcome is unknown, can be settled. Of this run's: {listed}."
        raise HeadraceError("not_settleable", message)
    if any(map(undo.failed, run.root.walk())):
        raise HeadraceError("not_settleable", "One of the run's undos has failed. Retry the run to finish that first.")
    value = b"" if event.failure else step.keep(run, run.ask(ReadResult(cell.op.action, event.value)))
    record_outcome(cell.record, event.id, value, event.failure)
    run.changed[cell] = None
    return "accepted"


def record_outcome(record: CallRecord, request: str, value: bytes, why: Failure | None) -> None:
    """Replace an unknown outcome with a result, or with a failure that had no effect."""
    record.state, record.value, record.failure = "failed" if why else "succeeded", value, why
    record.irreversible = record.in_doubt = not why
    if SETTLED_NOTE not in record.notes:
        record.notes += (SETTLED_NOTE,)
    record.settlements = (*record.settlements[-_SETTLEMENTS_KEPT:], request)


def _calls(run: Run) -> list[CallCell]:
    return [cast(CallCell, cell) for cell in run.root.walk() if isinstance(cell.record, CallRecord)]


def _doubt(run: Run, cell: CallCell) -> None:
    cell.record.in_doubt = True
    if cell.op.tier == "irreversible":
        cell.record.irreversible = run.header.irreversible = True


def _cut_short(run: Run, cell: CallCell, cause: Failure, step: Step) -> None:
    _doubt(run, cell)
    if cell.op.repeatable:
        _retry_or_fail(run, cell, cause, None, step)
    else:
        permits.release(cell.record, step)
        _unknown(run, cell, cause.code, step)


def _result_refused(run: Run, cell: CallCell, cause: Failure, step: Step) -> None:
    """The action has had its effect, so no retry policy applies."""
    _doubt(run, cell)
    permits.release_all(cell.record, step)
    if not cell.op.repeatable:
        message = (
            f"It ran to its end, but its result was refused: {cause.message} [{cause.code}] It is irreversible, so it "
            "won't be run again. Record its result with `settle`, then retry the run."
        )
        fail(run, cell, replace(failure("outcome_unknown", message, cause=cause.code), traceback=cause.traceback), step)
    elif run.is_stopping(cell):
        settle(run, cell, "cancelled", step)
    else:
        fail(run, cell, cause, step)


def _unknown(run: Run, cell: CallCell, code: str, step: Step) -> None:
    what = _ENDINGS.get(code, "Its report was damaged, and it may have started")
    message = (
        f"{what}. It is irreversible, so it won't be run again. Find out whether it took "
        "effect, record that with `settle`, then retry the run. An `idempotency_key` lets Headrace do this itself."
    )
    fail(run, cell, failure("outcome_unknown", message), step)


def _note_retry(run: Run, cell: CallCell, cause: Failure, step: Step) -> None:
    cell.record.failure = replace(cause, node=run.node_id(cell))
    incidents.note(run, cell, cell.record.failure, step, final=False)
    for observer in step.observers:
        observer.retrying(run, cell)


def _retry_or_fail(
    run: Run, cell: CallCell, cause: Failure, asked: float | None, step: Step, *, insists: bool = False
) -> None:
    """An action that `insists` has raised `RetryAfter`. That needs no policy, and passes any `on` and `never`.

    So does `NoEffect`, except that `never` holds for it. Nothing else is retried for a call that can't be repeated.
    """
    record, harmless = cell.record, had_no_effect(cause)
    policy = cell.op.retry or (USUAL_RETRY if insists or harmless else None)
    attempt = record.attempts - record.earlier_attempts
    permits.release_all(record, step)
    record.task = b""
    if policy and attempt < policy.attempts and not cell.scope.closed:
        chance = crc32(f"{run.owner} {cell.address} {attempt}".encode()) / 2**32
        due = step.now + (retry_wait(policy, attempt, chance) if asked is None else asked)
        covered = harmless or (cell.op.repeatable and (not policy.on or matches(cause, policy.on)))
        wanted = covered and not involves(cause, policy.never)
        if (wanted or insists) and (policy.expires is None or due <= (record.ready or due) + policy.expires):
            _note_retry(run, cell, cause, step)
            return run.update(cell, "waiting", Reason.TIMER, due)
    if run.is_stopping(cell):
        return settle(run, cell, "cancelled", step)
    return fail(run, cell, cause, step)
