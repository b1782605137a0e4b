"""The call of an action, and its undo and its merge.

On its way to a queue a call passes the cache (`caching`) and its limits (`permits`), and becomes a task (`tasks`).
Each wait on that way ends by starting over. `attempts` says what becomes of the task. A fan's calls take a shorter way
(`siblings`), and an irreversible call may become a task while it waits for its limits (`ahead`).
"""

from typing import ClassVar

from headrace_core import messages
from headrace_core.failures import failure_of
from headrace_core.flow.graph import Call
from headrace_core.flow.kinds.first import irreversible_in_race
from headrace_core.records import CallRecord, Reason
from headrace_scheduler.machine import files
from headrace_scheduler.machine.instructions import NodeError
from headrace_scheduler.machine.kind import Kind, Retrying
from headrace_scheduler.machine.kinds.call import (
    ahead,
    attempts,
    batch_runs,
    caching,
    permits,
    siblings,
    stretches,
    tasks,
)
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


class CallKind(Kind[Call, CallRecord]):
    reports: ClassVar = {
        messages.Started: batch_runs.started,
        messages.Emitted: batch_runs.emitted,
        messages.Done: attempts.done,
        messages.Stepped: attempts.stepped,
        messages.Failed: batch_runs.failed,
        messages.BatchDone: batch_runs.done,
        messages.Returned: attempts.returned,
        messages.Checked: attempts.checked,
        messages.Requeued: attempts.requeued,
        messages.Lost: batch_runs.lost,
        messages.Granted: ahead.granted,
        messages.Invited: ahead.invited,
        messages.Ready: ahead.ready,
        messages.InLine: permits.in_line,
    }
    requests: ClassVar = {
        messages.Done: attempts.late,
        messages.Stepped: attempts.late,
        messages.Failed: permits.task_ended,
        messages.Returned: permits.task_ended,
        messages.Checked: permits.task_ended,
        messages.Requeued: permits.task_ended,
        messages.Lost: permits.task_ended,
        messages.Settle: attempts.settled_by_person,
    }

    def start(self, run: Run, cell: CallCell, step: Step) -> None:
        if cell.op.tier == "irreversible" and run.is_racing(cell):
            raise NodeError(failure_of(irreversible_in_race(run.node_id(cell))))
        node = cell.node
        if cell.role == "merge":
            arguments = files.merge_input(run, cell, tasks.main_call(cell), step)
        else:
            arguments = tasks.arguments_of(run, cell, step)
        reads = files.reads(run, cell) if node.files else {}
        if cell.op.cache and cell.role == "call":
            caching.look_up(run, cell, arguments, reads, step)
        elif (task := tasks.dispatch(run, cell, arguments, reads, "", step)) and len(run.agenda) >= siblings.FEWEST:
            siblings.dispatch(run, cell, task, step)

    def move(self, run: Run, cell: CallCell, step: Step) -> None:
        if cell.record.reason is Reason.MERGE:
            files.merged(run, cell, tasks.WRITING, step)
        else:
            super().move(run, cell, step)

    def wake(self, run: Run, cell: CallCell, step: Step) -> None:
        if cell.record.reason is Reason.TIMER:
            run.start_over(cell)
        else:
            attempts.timed_out(run, cell, step)

    def pause(self, run: Run, cell: CallCell, paused: bool, step: Step) -> None:
        if paused and (cell.record.state == "queued" or any(stretches.tasks_ahead(cell))):
            tasks.recall(run, cell, step, abort=False)
            ahead.tell_worker(run, cell, step)

    def close(self, run: Run, cell: CallCell, step: Step) -> None:
        """A task that has started is left to finish, unless it is called off and no tier, limit or key needs it to."""
        record, stopping = cell.record, run.is_stopping(cell)
        if record.state != "waiting":
            tasks.recall(run, cell, step, abort=stopping)
            ahead.tell_worker(run, cell, step)
            limited = run.key_holders or any(permit.semaphore.kind == "limit" for permit in record.permits)
            if not stopping or cell.op.tier != "sealed" or (limited and run.header.stop):
                return
            permits.leave_with_task(run, record)
        super().close(run, cell, step)

    def release(self, run: Run, cell: CallCell, step: Step) -> None:
        record = cell.record
        run.expecting.pop(record.task, None)
        if record.ahead:
            ahead.stop_waiting(run, cell, step)
        if record.permits or record.wanted:
            permits.release_all(record, step)
            run.changed[cell] = None

    def abandon(self, run: Run, record: CallRecord, step: Step) -> None:
        permits.release_all(record, step)

    def restore(self, run: Run, cell: CallCell) -> None:
        record = cell.record
        if record.wanted or record.is_at_work():
            run.expecting[record.task] = cell
            stretches.restore(cell)
        if record.wanted:
            run.expecting[record.wanted.ticket] = cell

    def owes_undo(self, cell: CallCell) -> bool:
        record = cell.record
        return cell.op.tier == "compensable" and (record.state == "succeeded" or record.in_doubt or bool(record.value))

    def can_repeat(self, cell: CallCell) -> bool:
        return cell.op.repeatable

    def afresh(self, run: Run, cell: CallCell, why: Retrying, step: Step) -> CallRecord:
        """A call that only failed keeps its key, and any doubt about what it did. One that runs anew gets a new key."""
        old, fresh = cell.record, super().afresh(run, cell, why, step)
        fresh.generation, fresh.undos = old.generation, old.undos + cell.undone
        if why.stale and not old.irreversible:
            fresh.generation += old.attempts > 0
        else:
            fresh.idempotency_key, fresh.in_doubt = old.idempotency_key, old.in_doubt or old.state == "succeeded"
        return fresh
