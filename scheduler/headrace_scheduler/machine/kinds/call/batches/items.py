"""A caller's side of a batch."""

from msgspec.structs import replace

from headrace_core.failures import failure
from headrace_core.flow.graph import BatchSpec
from headrace_core.messages import AddItems, BatchItem, BatchOrigin, Withdraw
from headrace_core.packing import pack
from headrace_core.values.wire import map_header
from headrace_scheduler.machine.instructions import BatchKey, LimitKey, NodeError
from headrace_scheduler.machine.kinds.call.batches import copies
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_ONE_ARGUMENT = map_header(1)


def batcher_for(run: Run, cell: CallCell, spec: BatchSpec, arguments: bytes, fingerprint: str) -> str:
    """Items go together only if one attempt can stand for them all."""
    op = cell.op
    batcher = f"{op.action}\n{op.queue}\n{op.timeout}\n{fingerprint}"
    if cell.record.taker:
        batcher += "\nfor " + cell.record.taker
    if spec.keyed:
        batcher += "\n" + run.ask(BatchKey(op.action, arguments))
    for limit in op.limits:
        batcher += "\n" + run.ask(LimitKey(op.action, limit.name, arguments)) if limit.keyed else ""
    return batcher


def add(run: Run, cell: CallCell, spec: BatchSpec, arguments: bytes, fingerprint: str, step: Step) -> None:
    """All that one step has for a batcher goes in one message."""
    record, origin, start = cell.record, run.origin, _ONE_ARGUMENT + pack(spec.parameter)
    if not arguments.startswith(start):
        raise NodeError(failure("invalid_payload", f"{cell.op.action} is a batch, so it takes one item."))
    if (message := step.items.get(record.batcher)) is None:
        # Retries and the cache are for each item by itself, so they are left to the callers.
        op = pack(replace(cell.op, retry=None, cache=None, batch=None))
        batch = BatchOrigin(cell.op.action, op, spec.parameter, [], fingerprint, taker=record.taker)
        message = step.items[record.batcher] = AddItems(record.batcher, batch, spec.size, spec.wait)
    value, node = arguments[len(start) :], run.node_id(cell)
    message.batch.items.append(
        BatchItem(
            record.task,
            value,
            run.owner,
            run.priority(cell),
            origin.tenant,
            origin.weight,
            node,
            run.first_owner,
            run.gives_secrets(cell.op.action),
            run.key_holders,
        )
    )
    step.size += len(value)
    copies.offer(run, cell, message, step)


def withdraw(cell: CallCell, step: Step) -> None:
    """It is `Returned` if its batch is still gathering. Otherwise the batch goes on, for the others' sake."""
    if unsent := step.items.pop(cell.record.batcher, None):
        step.handed.append(unsent)
    step.handed.append(Withdraw(cell.record.batcher, cell.record.task))
