"""What becomes of a task: it starts, ends, comes back, is lost or takes too long."""

from dataclasses import replace
from zlib import crc32

from headrace_core.errors import Failure
from headrace_core.failures import failure, involves, matches
from headrace_core.flow.timing import retry_wait
from headrace_core.identity import owner
from headrace_core.messages import AboutTask, Checked, Done, Failed, Lost, Release, Returned, Started
from headrace_core.values import blobs_in
from headrace_scheduler.machine import calls, files
from headrace_scheduler.machine.calls import call_of
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.results import cache_entry
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

MAX_LOSSES = 3
_LATE_ROUNDS = 10_000
DAMAGED_REPORT = failure("damaged_message", "The report of this attempt was damaged in the store. Retry the run.")
_ENDINGS = {"cancelled": "It was cancelled", "attempt_timed_out": "It timed out", "worker_lost": "Its worker was lost"}


def started(run: Run, event: Started, step: Step) -> None:
    if not (cell := run.tasks.get(event.task)):
        return
    record, timeout = cell.record, call_of(cell).timeout
    record.worker, record.progress = event.worker, event.progress
    run.changed[cell] = None
    if record.state == "queued":
        record.started = step.now - event.seconds
        run.update(cell, "running", due=None if timeout is None else record.started + timeout)
        calls.release(run, cell, step, only=lambda gate: gate.startswith(calls.RATE))


def done(run: Run, event: Done, step: Step) -> None:
    if not (cell := _ended(run, event)):
        return _late(run, event, step)
    op, record = call_of(cell), cell.record
    record.started, record.notes = step.now - event.seconds, event.notes
    if op.tier == "irreversible":
        record.irreversible = run.header.irreversible = True
    publish = bool(event.cacheable and record.dispatch)
    if publish and op.cache:
        step.results[record.dispatch] = cache_entry(op, event, step.now + op.cache.ttl, step)
    if record.gates:
        calls.release(run, cell, step, published=publish)
    return files.succeed(run, cell, event.value, event.changes, step)


def failed(run: Run, event: Failed, step: Step) -> None:
    if cell := _ended(run, event):
        cell.record.started = step.now - event.seconds
        if cell.record.state == "waiting":  # what was damaged is a gate's answer
            step.send(Release(cell.record.name, event.task))
            _retry_or_fail(run, cell, event.failure, None, step)
        elif event.failure.code in ("attempt_timed_out", "cancelled") or event.failure == DAMAGED_REPORT:
            _cut_short(run, cell, event.failure, step)
        else:
            # An attempt that was told to stop may have stopped anywhere.
            cell.record.doubt |= run.header.stop is not None and call_of(cell).tier == "compensable"
            _retry_or_fail(run, cell, event.failure, event.delay, step)


def returned(run: Run, event: Returned, step: Step) -> None:
    if cell := run.tasks.pop(event.task, None):
        cell.record.attempts -= 1
        run.start_over(cell)


def checked(run: Run, event: Checked, step: Step) -> None:
    if cell := run.tasks.get(event.task):
        cell.record.verdict = event.verdict
        returned(run, event, step)


def lost(run: Run, event: Lost, step: Step) -> None:
    if not (cell := run.tasks.get(event.task)):
        return None
    op, record = call_of(cell), cell.record
    if op.tier == "irreversible" and record.state == "queued":  # it can't start without saying so first
        return returned(run, Returned(event.run, event.task), step)
    del run.tasks[event.task]
    record.losses += 1
    _doubt(run, cell)
    calls.release(run, cell, step)
    step.log.append(("attempt lost with its worker", {"run": run.id, "node": run.node_id(cell)}))
    if not op.repeatable:
        return _unknown(run, cell, "worker_lost", step)
    if record.losses < MAX_LOSSES:
        record.spent += 1
        return run.start_over(cell)
    message = (
        f"Its worker died {MAX_LOSSES} times, the last with nothing else running. "
        "Look for a crash, os._exit or too much memory in the action."
    )
    return run.fail(cell, failure("worker_lost", message), step)


def timed_out(run: Run, cell: Cell, step: Step) -> None:
    calls.recall(run, cell, step, abort=True)
    del run.tasks[cell.record.task]
    message = f"The attempt took longer than its timeout of {call_of(cell).timeout:g} s."
    _cut_short(run, cell, failure("attempt_timed_out", message), step)


def close(run: Run, cell: Cell, step: Step) -> None:
    """A task that has started is left to finish, unless the run is stopping and no action or limit needs it to."""
    stopping = run.header.stop is not None
    calls.recall(run, cell, step, abort=stopping)
    limited = any(gate.startswith(calls.LIMIT) for gate, _ in cell.record.gates)
    if stopping and call_of(cell).tier == "sealed" and not limited:
        calls.withdraw(run, cell, step)
        run.settle(cell, "cancelled", step)


def _ended(run: Run, event: AboutTask) -> Cell | None:
    if cell := run.tasks.pop(event.task, None):
        cell.record.task = b""
    return cell


def _late(run: Run, event: Done, step: Step) -> None:
    if event.changes or event.observed or blobs_in(event.value):
        # Its worker took holds for a round that may have let go of its own.
        rounds = range(run.header.round)[-_LATE_ROUNDS:]
        step.batch.released_owners.update(owner(run.origin.secret, round) for round in rounds)
    if not run.header.irreversible:
        return
    for cell in run.root.walk():
        if cell.record.task == event.task and cell.record.irreversible:
            cell.record.evidence = event.value
            run.changed[cell] = None


def _doubt(run: Run, cell: Cell) -> None:
    cell.record.doubt = True
    if call_of(cell).tier == "irreversible":
        cell.record.irreversible = run.header.irreversible = True


def _cut_short(run: Run, cell: Cell, cause: Failure, step: Step) -> None:
    _doubt(run, cell)
    if call_of(cell).repeatable:
        _retry_or_fail(run, cell, cause, None, step)
    else:
        calls.release(run, cell, step)
        _unknown(run, cell, cause.code, step)


def _unknown(run: Run, cell: Cell, code: str, step: Step) -> None:
    what = _ENDINGS.get(code, "Its report was damaged")
    message = (
        f"{what} after it had started, and it is irreversible, so it won't be run again. Find out whether it took "
        "effect, record that with `settle`, then retry the run. An `idempotency_key` lets Headrace do this itself."
    )
    run.fail(cell, failure("outcome_unknown", message), step)


def _retry_or_fail(run: Run, cell: Cell, cause: Failure, asked: float | None, step: Step) -> None:
    op, record = call_of(cell), cell.record
    policy, attempt = op.retry, record.attempts - record.spent
    calls.release(run, cell, step)
    record.task = b""
    if policy and attempt < policy.attempts and not cell.scope.closed:
        chance = crc32(f"{run.owner} {cell.address} {attempt}".encode()) / 2**32
        due = step.now + (retry_wait(policy, attempt, chance) if asked is None else asked)
        wanted = (not policy.on or matches(cause, policy.on)) and not involves(cause, policy.never)
        if wanted and (policy.expires is None or due <= (record.ready or due) + policy.expires):
            record.failure, record.name = replace(cause, node=run.node_id(cell)), "retry"
            for observer in step.observers:
                observer.retrying(run, cell)
            return run.update(cell, "waiting", "timer", due)
    if run.header.stop and cell.scope.closed:
        return run.settle(cell, "cancelled", step)
    return run.fail(cell, cause, step)
