"""Handing a worker a stretch: the calls that follow a task one after another, and need no decision on the way.

The worker asks for each next call with its report, and the store grants that in the same write. The machine hears of it
afterwards, so a call that has been promised in this way may be running already while its cell is still pending.
"""

from collections.abc import Iterator
from itertools import islice
from typing import cast

from headrace_core import names
from headrace_core.flow.graph import Call
from headrace_core.messages import Link, Stretch
from headrace_core.values import INLINE_BYTES
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

LONGEST = 128
_SECOND_TRY = 16
"""After a stretch is cut short, one is tried again at every so many of its calls, and only as far as the next try."""
PER_STEP = 16
"""How many tasks of a step are looked at. More make a backlog, and the store grants nothing while other tasks wait."""
_MOST_EDGES = 16
"""The most edges into a call of a stretch. Without it, every call of a fan would go through those of its join."""


def offer(run: Run, cell: CallCell, step: Step) -> Stretch | None:
    """The stretch for a cell's new task. Its calls count as promised from now on."""
    step.stretches += 1
    if cell.record.losses or cell.record.taker or (run.growth and run.growth.spares):
        return None
    left = first.promised if (first := follower(cell)) else 0
    if left % _SECOND_TRY:
        return None
    links, promised, size, before = [], [], 0, cell
    timeouts = {cell.op.timeout}
    for ahead in islice(_ahead(cell), _SECOND_TRY - 1 if left else None):
        # If the result lets other nodes start too, the run needs a scheduler's turn anyway.
        forks = len(before.waiters) > 1 and any(each.missing == 1 and each is not ahead for each in before.waiters)
        if forks:
            break
        parts = _parts(ahead, before)
        if (size := size + sum(map(len, parts))) > INLINE_BYTES:
            break
        links.append(Link(run.node_id(ahead), ahead.op.action, parts, ahead.op.timeout))
        timeouts.add(ahead.op.timeout)
        promised.append(before := ahead)
    if not links:
        return None
    for left, ahead in enumerate(reversed(promised), 1):
        ahead.promised = left
    # No attempt can start before now, so a report that is granted by then is ahead of its timeout in the inbox.
    limits = [run.header.deadline, *(timeout and step.now + timeout for timeout in timeouts)]
    return Stretch(links, run.priority(cell), min(filter(None, limits), default=None))


def rule_out(cell: CallCell, step: Step) -> bool:
    """A quick test that `offer` would give nothing, as for the calls of a fan. It counts toward `PER_STEP` too."""
    if (ahead := follower(cell)) and not _is_join(ahead):
        return False
    step.stretches += 1
    return True


def restore(cell: CallCell) -> None:
    """A stretch isn't stored with its run. So after loading, every call that could be in one counts as promised."""
    for ahead in _ahead(cell):
        ahead.promised = 1


def tasks_ahead(cell: CallCell) -> Iterator[bytes]:
    """The ids of the tasks that the worker of a cell's task may have gone on to."""
    task, ahead = cell.record.task, follower(cell)
    for _ in range(LONGEST):
        if not (ahead and ahead.promised):
            return
        yield (task := names.next_task(task))
        ahead = follower(ahead)


def follower(cell: AnyCell) -> CallCell | None:
    """The only cell that can come next in a stretch. It is the same however often the run is loaded."""
    for waiter in cell.waiters:
        if waiter.scope is cell.scope:
            return cast(CallCell, waiter) if type(waiter.op) is Call else None
    return None


def _ahead(first: CallCell) -> Iterator[CallCell]:
    return islice(_chain(first), LONGEST) if _is_plain(first) else iter(())


def _chain(cell: CallCell) -> Iterator[CallCell]:
    earlier = {cell.index}
    while (ahead := follower(cell)) and _is_plain(ahead):
        node, record, frame = ahead.node, ahead.record, ahead.frame
        if node.behind or node.priority != cell.node.priority or ahead.op.queue != cell.op.queue:
            return
        if record.state != "pending" or record.attempts or record.generation:
            return
        if _is_join(ahead):
            return
        for use in node.uses:
            if use.path or (use.node != cell.index and frame[use.node].record.state != "succeeded"):
                return
        for index in node.after:
            if index not in earlier and frame[index].record.state != "succeeded":
                return
        yield (cell := ahead)
        earlier.add(cell.index)


def _is_join(cell: CallCell) -> bool:
    return len(cell.node.uses) + len(cell.node.after) > _MOST_EDGES


def _is_plain(cell: CallCell) -> bool:
    op = cell.op
    needs_scheduler = op.cache or op.limits or op.batch or op.key == "arguments" or cell.node.files
    return op.tier == "sealed" and not needs_scheduler and not names.is_actor(op.action)


def _parts(cell: CallCell, before: CallCell) -> tuple[bytes, ...]:
    """Its input, with all filled in but the result of the call before it."""
    node = cell.node
    if len(node.uses) == 1 and node.uses[0].node == before.index:
        return node.parts
    pieces = [[node.parts[0]]]
    for use, part in zip(node.uses, node.parts[1:], strict=True):
        if use.node == before.index:
            pieces.append([part])
        else:
            pieces[-1] += cell.frame[use.node].record.value, part
    return tuple(map(b"".join, pieces))
