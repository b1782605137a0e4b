"""`hr.each`: a leg for each item of a list."""

from collections.abc import Sequence

from headrace_core.failures import failure
from headrace_core.flow.graph import GLUE, Each, GraphNode
from headrace_core.plan import MAX_NODES
from headrace_core.records import EachRecord, Reason
from headrace_core.values.wire import array_header
from headrace_scheduler.machine import room
from headrace_scheduler.machine.cells import AnyCell, Cell
from headrace_scheduler.machine.inputs import input_of, joined
from headrace_scheduler.machine.instructions import NodeError, Pending, Split
from headrace_scheduler.machine.kind import Retrying
from headrace_scheduler.machine.kinds.legs import HeadKind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import succeed
from headrace_scheduler.machine.step import Step

EachCell = Cell[Each, EachRecord]

_LEGS_AT_A_TIME = 64
"""Then the head goes to the back of the agenda, so that the first legs start before the last are made."""


class EachKind(HeadKind[Each, EachRecord]):
    def item(self, run: Run, cell: EachCell, leg: int, step: Step) -> bytes:
        return _items(run, cell, step)[leg]

    def concurrency(self, cell: EachCell) -> int:
        return cell.op.concurrency or MAX_NODES

    def start(self, run: Run, cell: EachCell, step: Step) -> None:
        legs = len(_items(run, cell, step))
        if not cell.record.legs and not step.surroundings.room.admits(legs, step.now):
            self.release(run, cell, step)
            run.update(cell, "waiting", Reason.ROOM, step.now + room.LOOK_SECONDS)
        else:
            _count_toward_limit(run, cell, legs)
            cell.record.items = legs
            super().start(run, cell, step)

    def go_on(self, run: Run, cell: EachCell, step: Step) -> None:
        record, total = cell.record, len(_items(run, cell, step))
        for _ in range(_LEGS_AT_A_TIME):
            if record.legs >= total or cell.open >= self.concurrency(cell):
                break
            self.open_leg(run, cell)
        else:
            run.agenda.append(cell)
        if record.legs < total or cell.open:
            return
        if any(not job.done for job in run.asked.get(cell, ())):
            raise Pending  # Each leg that ended put the head on the agenda, and the result is already being stored.
        results = [leg.cells[-1].record for leg in cell.inner[:total]]
        if any(result.state != "succeeded" for result in results):
            self.close(run, cell, step)
            return
        value = step.keep(run, joined((array_header(total), *[b""] * total), [result.value for result in results]))
        self.release(run, cell, step)
        succeed(run, cell, value, step)

    def release(self, run: Run, cell: EachCell, step: Step) -> None:
        run.items.pop(cell, None)

    def afresh(self, run: Run, cell: EachCell, why: Retrying, step: Step) -> EachRecord:
        old = cell.record
        return EachRecord() if why.stale else EachRecord(legs=old.legs, width=old.width, items=old.items)


def _items(run: Run, cell: EachCell, step: Step) -> list[bytes]:
    if cell not in run.items:
        run.items[cell] = run.ask(Split(input_of(run, cell, step)))
    return run.items[cell]


def would_exceed(run: Run, added: Sequence[GraphNode], limit: int) -> bool:
    """Whether the round would be too large with some more nodes. They are counted only once it is near that."""
    size, expanded = len(run.graph.nodes), _count(run) if run.expanded is None else run.expanded
    if expanded + size - run.counted + len(added) <= limit:
        return False
    return _count(run) + _steps(added, 0, len(added) - 1, size) > limit and bool(added)


def _count(run: Run) -> int:
    """How many of the round's nodes count toward the limit."""
    nodes = run.graph.nodes
    if run.expanded is None:
        run.expanded, run.counted = sum(map(_extra_width, run.root.walk())), 0
    run.expanded += _steps(nodes, run.counted, len(nodes) - 1)
    run.counted = len(nodes)
    return run.expanded


def _count_toward_limit(run: Run, cell: EachCell, legs: int) -> None:
    run.expanded = _count(run) - _extra_width(cell)
    cell.record.width = legs * max(1, _steps(run.graph.nodes, cell.index + 1, cell.op.last))
    run.expanded += cell.record.width - 1
    if run.expanded > MAX_NODES:
        message = (
            f"With its {legs:,} legs the round would have {run.expanded:,} nodes, and the limit is {MAX_NODES:,}. "
            "Give each leg a batch of items, or split the work with `child` or `to`."
        )
        raise NodeError(failure("graph_too_large", message))


def _steps(nodes: Sequence[GraphNode], first: int, last: int, offset: int = 0) -> int:
    """The nodes in a range that count toward the limit. Until it is expanded, an `each` counts as one.

    `offset` is the index that the first of `nodes` has in the graph.
    """
    total = 0
    while first <= last:
        op = nodes[first].op
        total += type(op) not in GLUE
        first = (op.last - offset if isinstance(op, Each) else first) + 1
    return total


def _extra_width(cell: AnyCell) -> int:
    record = cell.record
    return record.width - 1 if isinstance(record, EachRecord) and record.legs else 0
