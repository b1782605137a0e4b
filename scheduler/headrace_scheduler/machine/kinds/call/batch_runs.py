"""The run of one batch. Its one call stands for all the items, and tells each caller what became of its own."""

from msgspec.structs import replace

from headrace_core import names, suspects
from headrace_core.errors import Failure
from headrace_core.flow.graph import Call, Graph, GraphNode
from headrace_core.messages import AboutTask, BatchDone, BatchOrigin, Done, Emitted, Failed, Lost, Returned, Started
from headrace_core.packing import decoder, pack
from headrace_core.values.wire import array_header, blobs_in, map_header
from headrace_scheduler.machine.kinds.call import attempts, permits
from headrace_scheduler.machine.kinds.call.batches import batcher
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, succeed
from headrace_scheduler.machine.step import Step

_unpack_op = decoder(Call, "A batch")


def graph_of(batch: BatchOrigin) -> Graph:
    values = [item.value for item in batch.items]
    arguments = b"".join([map_header(1), pack(batch.parameter), array_header(len(values)), *values])
    return Graph([GraphNode("root." + batch.action, _unpack_op(batch.op), (arguments,))], 0)


def started(run: Run, cell: CallCell, event: Started, step: Step) -> None:
    attempts.started(run, cell, event, step)
    if batch := run.origin.batch:
        _tell_all(batch, event, step)


def emitted(run: Run, cell: CallCell, event: Emitted, step: Step) -> None:
    if batch := run.origin.batch:
        _tell_all(batch, event, step)
    else:
        attempts.emitted(run, cell, event, step)


def done(run: Run, cell: CallCell, event: BatchDone, step: Step) -> None:
    assert run.origin.batch
    observed = event.observed or b""
    has_blobs = bool(blobs_in(observed + b"".join([each for each in event.results if isinstance(each, bytes)])))
    for item, result in zip(run.origin.batch.items, event.results, strict=True):
        caller, ticket = names.task_run(item.ticket), item.ticket
        if result is None:
            step.send(Returned(caller, ticket))
            continue
        if isinstance(result, Failed):
            step.send(replace(result, run=caller, task=ticket, seconds=event.seconds))
            continue
        if has_blobs:
            step.reference(item.owner, result + observed)
            step.batch.homes[item.owner] = caller
        step.send(
            Done(
                caller,
                ticket,
                result,
                event.seconds,
                event.cacheable,
                b"",
                event.notes,
                event.classes,
                event.observed,
            )
        )
    _end(run, cell, step)


def failed(run: Run, cell: CallCell, event: Failed, step: Step) -> None:
    if batch := run.origin.batch:
        _tell_all(batch, event, step)
        _end(run, cell, step)
    else:
        attempts.failed(run, cell, event, step)


def lost(run: Run, cell: CallCell, event: Lost, step: Step) -> None:
    """Halving goes on until the item that kills workers is alone. The halves stay suspects, apart from other tasks."""
    batch, losses = run.origin.batch, cell.record.losses + 1
    if not batch or len(batch.items) == 1 or not suspects.is_suspect(losses):
        return attempts.lost(run, cell, event, step)
    middle = len(batch.items) // 2
    for half in (batch.items[:middle], batch.items[middle:]):
        batcher.start(replace(batch, items=half, losses=losses), run.id, step)
    step.log.append(("batch halved after losing its worker", {"action": batch.action, "items": len(batch.items)}))
    return _end(run, cell, step)


def fail_all(run: Run, batch: BatchOrigin, why: Failure, step: Step) -> None:
    """The batch's run has failed without a report, as after a timeout."""
    _tell_all(batch, Failed("", b"", why), step)


def _tell_all(batch: BatchOrigin, event: AboutTask, step: Step) -> None:
    for item in batch.items:
        step.send(replace(event, run=names.task_run(item.ticket), task=item.ticket))


def _end(run: Run, cell: CallCell, step: Step) -> None:
    """Every item has been dealt with, which is all that this run was for."""
    del run.expecting[cell.record.task]
    permits.release_all(cell.record, step)
    succeed(run, cell, NOTHING, step)
