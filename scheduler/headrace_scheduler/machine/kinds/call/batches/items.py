"""A caller's side of a batch."""

from headrace_core.flow.graph import BatchSpec
from headrace_core.messages import AddItem, BatchItem, Withdraw
from headrace_core.values import split_arguments
from headrace_scheduler.machine.instructions import BatchKey, LimitKey
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


def batcher_for(run: Run, cell: CallCell, spec: BatchSpec, arguments: bytes, fingerprint: str) -> str:
    """Items go together only if one attempt can stand for them all."""
    op = cell.op
    batcher = f"{op.action}\n{op.queue}\n{op.timeout}\n{fingerprint}"
    if spec.keyed:
        batcher += "\n" + run.ask(BatchKey(op.action, arguments))
    for limit in op.pools:
        batcher += "\n" + run.ask(LimitKey(op.action, limit.name, arguments)) if limit.keyed else ""
    return batcher


def add(run: Run, cell: CallCell, spec: BatchSpec, arguments: bytes, fingerprint: str, step: Step) -> None:
    record, origin, value = cell.record, run.origin, split_arguments(arguments)[spec.parameter]
    item = BatchItem(record.task, value, run.owner, run.priority(cell), origin.tenant, origin.weight)
    step.send(AddItem(record.batcher, item, cell.op, fingerprint))


def withdraw(cell: CallCell, step: Step) -> None:
    """It is `Returned` if its batch is still gathering. Otherwise the batch goes on, for the others' sake."""
    step.send(Withdraw(cell.record.batcher, cell.record.task))
