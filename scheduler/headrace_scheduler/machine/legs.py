"""`each` and `poll`: heads that repeat the template after them."""

from collections import deque
from typing import cast

from headrace_core.failures import failure
from headrace_core.flow.graph import GLUE, Each, Poll
from headrace_core.flow.timing import poll_wait
from headrace_core.packing import pack
from headrace_core.plan import MAX_NODES
from headrace_core.values.wire import array_header
from headrace_scheduler.machine.cells import Cell, Frame, Scope
from headrace_scheduler.machine.run import Run, joined
from headrace_scheduler.machine.step import NodeError, Step

_LEGS_AT_A_TIME = 64
"""Then the head goes to the back of the agenda, so that the first legs start before the last are made."""
_ROOM_SECONDS = 1.0
"""How often a wide `each` that waits for room in the store looks again."""


def start_each(run: Run, cell: Cell, step: Step) -> None:
    op = cast(Each, cell.node.op)
    legs = len(_items(run, cell, step))
    if step.host.short_of_room and legs > _LEGS_AT_A_TIME and not cell.record.legs:
        cell.items = None
        run.update(cell, "waiting", "room", step.now + _ROOM_SECONDS)
        return
    if run.expanded is None:
        run.expanded = _steps(run, 0, len(run.graph.nodes) - 1) + sum(_width(head) for head in run.root.walk())
    run.expanded -= _width(cell)
    cell.record.width = legs * max(1, _steps(run, cell.index + 1, op.last))
    run.expanded += cell.record.width - 1
    if run.expanded > MAX_NODES:
        message = (
            f"With its {legs:,} legs the round would have {run.expanded:,} nodes, and the limit is {MAX_NODES:,}. "
            "Give each leg a batch of items, or split the work with `child` or `to`."
        )
        raise NodeError(failure("graph_too_large", message))
    begin(run, cell, step)


def continue_each(run: Run, cell: Cell, step: Step) -> None:
    op, record = cast(Each, cell.node.op), cell.record
    if record.state == "waiting" or (run.deferred and not _let_go_on(run, cell)):
        return None
    total = len(_items(run, cell, step))
    for _ in range(_LEGS_AT_A_TIME):
        if record.legs >= total or cell.open >= (op.concurrency or total):
            break
        open_leg(run, cell)
    else:
        run.agenda.append(cell)
    if record.legs >= total and not cell.open:
        results = [leg.cells[-1].record for leg in cell.inner[:total]]
        if any(result.state != "succeeded" for result in results):
            return close(run, cell, step)
        value = joined((array_header(total), *[b""] * total), [result.value for result in results])
        cell.items = None
        run.succeed(cell, step.keep(run.owner, value), step)
    return None


def continue_poll(run: Run, cell: Cell, step: Step) -> None:
    op, record = cast(Poll, cell.node.op), cell.record
    if not _let_go_on(run, cell) or cell.open or record.state == "waiting":
        return None
    if not (made := record.legs - record.spent):
        return open_leg(run, cell)
    result = cell.inner[-1].cells[-1].record  # type: ignore[misc]
    if result.state != "succeeded":
        return close(run, cell, step)
    reading, verdict = step.host.split(run, result.value)
    if step.host.truth(run, verdict) or (made == op.attempts and op.return_last):
        return run.succeed(cell, step.keep(run.owner, reading), step)
    if made < op.attempts:
        record.name = "poll"
        return run.update(cell, "waiting", "timer", step.now + poll_wait(op, made))
    message = (
        f"The check wasn't satisfied in {op.attempts} attempts. Raise `attempts`, or use on_timeout='return-last'."
    )
    raise NodeError(failure("poll_exhausted", message))


def start_item(run: Run, cell: Cell, step: Step) -> None:
    head, leg = cell.frame[cell.index - 1], cell.frame.legs[-1][1]
    value = _items(run, head, step)[leg] if isinstance(head.node.op, Each) else pack(leg + 1)
    run.succeed(cell, step.keep(run.owner, value), step)


def close(run: Run, cell: Cell, step: Step) -> None:
    """A failure in a leg has been routed already, so the head only follows suit."""
    if not cell.open:
        run.deferred.pop(cell, None)
        failed = any(inner.spoiled for leg in cell.inner for inner in leg.cells)
        run.settle(cell, "failed" if failed else "cancelled", step)


def reattach(run: Run, cell: Cell) -> None:
    """Give a head its stored legs. A retry may have left more of them unfinished than can run at once."""
    for _ in range(cell.record.legs):
        _attach_leg(run, cell)
    room = 0 if cell.record.state == "pending" else _room(cell)
    if beyond := [leg for leg in cell.inner if leg.left][room:]:
        run.deferred[cell] = deque(beyond)
        for leg in beyond:
            leg.deferred = []


def defer(run: Run, cell: Cell) -> bool:
    """Set a ready cell aside, if it is in a leg whose turn hasn't come."""
    for scope in cell.scope.outwards():
        if scope.deferred is not None:
            scope.deferred.append(cell)
            return True
    return False


def open_leg(run: Run, cell: Cell) -> None:
    run.update(cell, "running")
    cell.record.legs += 1
    _attach_leg(run, cell)


def _room(cell: Cell) -> int:
    return (cell.node.op.concurrency or MAX_NODES) if isinstance(cell.node.op, Each) else 1


def _let_go_on(run: Run, cell: Cell) -> bool:
    """Give deferred legs their turn. Tells whether none is left."""
    line = run.deferred.get(cell)
    while line and cell.open - len(line) < _room(cell):
        leg = line.popleft()
        run.agenda.extend(leg.deferred or ())
        leg.deferred = None
    if not line:
        run.deferred.pop(cell, None)
    return not line


def _attach_leg(run: Run, cell: Cell) -> None:
    leg = Scope(cell.scope, owner=cell)
    cell.inner = cell.inner or []
    legs = (*cell.frame.legs, (cell.index, len(cell.inner)))
    cell.inner.append(leg)
    run.open(Frame(cell.index + 1, cast(Each, cell.node.op).last, cell.frame, legs), leg)
    cell.open += leg.left > 0


def begin(run: Run, cell: Cell, step: Step) -> None:
    cell.record.ready = cell.record.started = step.now
    run.update(cell, "running")
    run.agenda.append(cell)


def _items(run: Run, cell: Cell, step: Step) -> list[bytes]:
    if cell.items is None:
        cell.items = step.host.split(run, run.input(cell, step))
    return cell.items


def _steps(run: Run, first: int, last: int) -> int:
    """The nodes in a range that count toward the limit. Until it is expanded, an `each` counts as one."""
    nodes, total = run.graph.nodes, 0
    while first <= last:
        op = nodes[first].op
        total += type(op) not in GLUE
        first = (op.last if isinstance(op, Each) else first) + 1
    return total


def _width(cell: Cell) -> int:
    return cell.record.width - 1 if cell.record.legs and isinstance(cell.node.op, Each) else 0
