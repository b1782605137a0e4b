"""Putting a call's task in its queue, and taking it back."""

from dataclasses import replace
from typing import cast

from headrace_broker.batch import QueuedTask, Recall
from headrace_core import deploys, names, suspects
from headrace_core.errors import Failure
from headrace_core.identity import node_key
from headrace_core.messages import Returned, Task, TaskFiles
from headrace_core.packing import pack
from headrace_core.records import Reason
from headrace_core.values import INLINE_BYTES
from headrace_core.workspace import Manifest, pack_files
from headrace_scheduler.machine import files
from headrace_scheduler.machine.declined import Declined
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.instructions import IdempotencyKey, NodeError
from headrace_scheduler.machine.kinds.call import stretches
from headrace_scheduler.machine.kinds.call.batches import items
from headrace_scheduler.machine.kinds.call.permits import CallCell, release_all, within_limits
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

WRITING = files.Writing(owns_trees=True)


def arguments_of(run: Run, cell: CallCell, step: Step) -> bytes:
    arguments = input_of(run, cell, step) if cell.node.uses else cell.node.parts[0]
    return step.keep_arguments(run, arguments) if len(arguments) > INLINE_BYTES else arguments


def dispatch(run: Run, cell: CallCell, arguments: bytes, reads: Manifest, fingerprint: str, step: Step) -> Task | None:
    """Queue an attempt and give its task, unless the call joins a batch or a limit makes it wait first."""
    op, record, plain, declared = cell.op, cell.record, cell.role == "call", cell.node.files
    if op.batch:
        record.batcher = items.batcher_for(run, cell, op.batch, arguments, fingerprint)
        expect(run, cell, step)
        items.add(run, cell, op.batch, arguments, fingerprint, step)
        return None
    try:
        if plain and op.key == "arguments" and not record.idempotency_key:
            record.idempotency_key = run.ask(IdempotencyKey(op.action, arguments))
        if plain and op.limits and not record.ahead and not within_limits(run, cell, arguments, step):
            return None
    except NodeError as error:
        if step.surroundings.may_fit_other_code(op.action, error.failure) and decline(run, cell, error.failure, step):
            return None
        raise
    given = TaskFiles(declared.effects, step.stow(run, pack_files(reads))) if declared and plain else None
    origin = run.origin
    if batch := origin.batch:
        fingerprint, record.losses = batch.fingerprint, max(record.losses, batch.losses)
        record.taker = batch.taker
    task = new_task(run, cell, arguments, step, fingerprint)
    if batch:
        task.batch = tuple([names.task_run(item.ticket) for item in batch.items])
        task.items = tuple([f"{item.first_owner or item.owner} {item.node}" for item in batch.items])
        task.given_secrets = any(item.given_secrets for item in batch.items)
        named = zip(task.items, batch.items, strict=True)
        task.item_key_holders = {name: item.key_holders for name, item in named if item.key_holders} or None
    elif run.gives_secrets(op.action):
        task.given_secrets = True
    # Setting a struct's field is slow, and most tasks have none of these.
    if given or origin.trace or op.timeout or op.tier == "irreversible":
        task.files, task.trace, task.timeout, task.marked = given, origin.trace, op.timeout, op.tier == "irreversible"
    if origin.under_key or run.header.key:
        task.key_holders = run.key_holders
    if origin.tick:
        task.tick = origin.tick
    if record.message or origin.actor_message or op.queue != task.queue:
        task.queue, task.message = op.queue, record.message or origin.actor_message
        if origin.actor_message and not record.message:  # Each lost attempt is an earlier one too.
            task.retried = record.earlier_attempts > record.losses
    if record.idempotency_key or record.generation or not plain:
        task.key = _key(run, cell)
    if record.undos or origin.first_secret or not plain:
        task.starts_under = _starts_under(run, main_call(cell))
    if not plain:
        task.role, task.result = cell.role, main_call(cell).record.value
    elif record.ahead:
        task.ahead = True
    elif cell.waiters and step.stretches < stretches.PER_STEP:
        task.stretch = stretches.offer(run, cell, step)
    enqueue(run, cell, task, step)
    return task


def new_task(run: Run, cell: CallCell, arguments: bytes, step: Step, fingerprint: str = "") -> Task:
    """Record that a cell has a new task out. The caller completes the task, and gives it to `enqueue`."""
    record, id = cell.record, expect(run, cell, step)
    task = Task(id, run.id, run.node_id(cell), cell.op.action, arguments, run.owner, record.attempts, fingerprint)
    if record.batcher or record.losses or record.declines:
        record.batcher, task.losses, task.last_chance = "", record.losses, record.declines >= deploys.MOST_DECLINES
        task.given_up = record.given_up
    return task


def enqueue(run: Run, cell: CallCell, task: Task, step: Step) -> None:
    data = pack(task)
    step.size += len(data)
    step.batch.tasks[subqueue(cell)].append(QueuedTask(task.id, run.priority(cell), data))


def decline(run: Run, cell: CallCell, why: Failure, step: Step, taker: str = "") -> bool:
    """Have a call that doesn't fit some process's code try again later. Tells whether it may."""
    record = cell.record
    if record.declines >= deploys.MOST_DECLINES or cell.scope.closed:
        return False
    record.declines += 1
    record.failure = replace(why, node=run.node_id(cell))
    release_all(record, step)
    # Only its first taker gets it promptly. A call that fits nobody would otherwise race through its declines.
    pause = deploys.pause_after(0 if taker and not record.taker else record.declines)
    record.taker, run.declined = taker, run.declined or Declined(run.record)
    run.update(cell, "waiting", Reason.TIMER, step.now + pause)
    return True


def recall(run: Run, cell: CallCell, step: Step, *, abort: bool) -> None:
    if cell.record.batcher:
        items.withdraw(cell, step)
        return
    source, inbox = subqueue(cell), names.partition(run.id)
    for task in (cell.record.task, *stretches.tasks_ahead(cell)):
        step.batch.recalls.append(Recall(source, task, inbox, pack(Returned(run.id, task)), abort))


def subqueue(cell: CallCell) -> str:
    op, record = cell.op, cell.record
    usual = names.subqueue(op.queue, op.action, op.tier)
    if not (record.losses or record.taker):
        return usual
    return suspects.subqueue(usual) if suspects.is_suspect(record.losses) else deploys.subqueue(usual, record.taker)


def main_call(cell: CallCell) -> CallCell:
    """The cell that an undo or a merge belongs to."""
    return cast(CallCell, cell.frame[cell.index])


def expect(run: Run, cell: CallCell, step: Step, id: bytes = b"") -> bytes:
    """Count an attempt, and give the id by which its reports will name it. A task of a stretch has one already."""
    record = cell.record
    record.attempts += 1
    record.ready = record.ready or step.now
    record.task = id = id or step.ids.issue(run.id, step.now, record.task, run.origin.tenant, run.origin.weight)
    run.expecting[id] = cell
    if record.reason or record.due is not None:
        record.reason = record.due = None
    record.state = "queued"
    run.changed[cell] = None
    return id


def _starts_under(run: Run, main: CallCell) -> str:
    """The name from which the runs that an attempt starts get their ids. Empty stands for the task's owner.

    A call that runs again joins the runs that it started before, unless it has been undone. The compensable calls of a
    child that is run anew count as undone.
    """
    if main.op.tier != "compensable":
        return run.first_owner
    return f"{run.owner} {main.record.undos}" if main.record.undos else ""


def _key(run: Run, cell: CallCell) -> str:
    main = main_call(cell)
    chosen, generation = main.record.idempotency_key, main.record.generation
    key = chosen or node_key(run.owner, run.node_id(main))
    # What is irreversible was never undone, so a key that the user chose for it must go on meaning the same effect.
    if generation and not (chosen and main.op.tier == "irreversible"):
        key = f"{key}:{generation + 1}"
    return key if main is cell else f"{key}:{cell.role}"
