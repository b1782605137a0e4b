"""Queuing a fan's calls together.

Once one call has become a task, those behind it on the agenda often differ from it only in their names and arguments.
They get copies of its task, without going through the decisions that it has been through, and share one stored record.
"""

from operator import attrgetter

from headrace_broker.batch import QueuedTask
from headrace_core.messages import Task
from headrace_core.packing import pack, without_defaults
from headrace_core.records import CallRecord
from headrace_core.records.fans import FAN, Fan, first_queued
from headrace_core.values import INLINE_BYTES
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.kinds.call import stretches, tasks
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

FEWEST = 4
"""With fewer cells on the agenda, preparing the copies takes longer than it saves."""
FEWEST_TO_SHARE = 8
"""A shared record stays until the round ends, so fewer calls than this get their own."""
_UNTRIED = CallRecord()
_is_stored = attrgetter("is_stored")
_TASK_BYTES = 128
"""About what a task has besides its arguments."""


def dispatch(run: Run, first: CallCell, task: Task, step: Step) -> None:
    """Queue the calls at the head of the agenda that are like `first`, which has just been given `task`."""
    if not (_is_typical(run, first, task, step) and (taken := _take(run, first, step))):
        return
    origin, now, priority = run.origin, step.now, run.priority(first)
    ids = step.ids.issue_many(len(taken), run.id, now, origin.tenant, origin.weight)
    tag, _, _, _, action, _, *rest = without_defaults(task)
    queued, expecting, run_id = step.batch.tasks[tasks.subqueue(first)], run.expecting, run.id
    for (cell, arguments), id in zip(taken.items(), ids, strict=True):
        record = cell.record
        record.state, record.attempts, record.ready, record.task = "queued", 1, now, id
        expecting[id] = cell
        queued.append(QueuedTask(id, priority, pack([tag, id, run_id, run.node_id(cell), action, arguments, *rest])))
    _store(run, list(taken), step)


def _store(run: Run, cells: list[CallCell], step: Step) -> None:
    """A cell's own record goes before a fan's, so one that the store has already must be written again."""
    if len(cells) < FEWEST_TO_SHARE or any(map(_is_stored, cells)):
        run.changed.update(dict.fromkeys(cells))
        return
    run.fans.append(field := FAN + cells[0].address)
    step.batch.puts[run.record][field] = pack(Fan(step.now, cells[0].record.task, [cell.address for cell in cells]))
    run.at_work.update(cells)


def _is_typical(run: Run, first: CallCell, task: Task, step: Step) -> bool:
    """Whether nothing was decided for this call that might be decided otherwise for the next."""
    op = first.op
    if run.agenda[0].op != op or op.limits or op.key == "arguments" or op.tier == "irreversible":
        return False
    if run.asked or run.deferred or (run.growth and run.growth.spares):
        return False
    if task.files or task.stretch:
        return False
    return first.role == "call" and first.record == first_queued(step.now, task.id)


def _take(run: Run, first: CallCell, step: Step) -> dict[CallCell, bytes]:
    """Take the like calls off the agenda, as far as the step has room. Gives them with their arguments."""
    agenda, op, priority, size = run.agenda, first.op, first.node.priority, step.size
    taken: dict[CallCell, bytes] = {}
    for _ in range(min(len(agenda), run.allowance)):
        cell: CallCell = agenda[0]  # type: ignore[assignment]
        node = cell.node
        if cell.op != op or cell.record != _UNTRIED or cell.role != "call" or node.files or node.priority != priority:
            break
        if cell.missing or cell.blocked or cell.scope.closed or size > step.limit:
            break
        if step.stretches < stretches.PER_STEP and cell.waiters and not stretches.rule_out(cell, step):
            break
        if not node.uses:
            arguments = node.parts[0]
        elif len(node.uses) == 1 and not node.uses[0].path:  # so it needs no instruction
            arguments = input_of(run, cell, step)
        else:
            break
        if len(arguments) > INLINE_BYTES:
            break
        taken[cell] = arguments
        size += len(arguments) + _TASK_BYTES
        agenda.popleft()
    run.allowance -= len(taken)
    step.moves += len(taken)
    step.size = size
    return taken
