"""What `each` and `poll` share: a head that repeats the template after it, and the item that begins each leg."""

from collections import deque
from typing import Any, TypeVar, cast

from headrace_core.flow.graph import Each, Item, Poll
from headrace_core.records import LegsRecord, NodeRecord
from headrace_scheduler.machine.cells import AnyCell, Cell, Frame, Scope
from headrace_scheduler.machine.kind import Kind, kind_of
from headrace_scheduler.machine.opening import open_frame
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import settle, succeed
from headrace_scheduler.machine.step import Step

HeadOp = TypeVar("HeadOp", bound=Each | Poll)
HeadRecord = TypeVar("HeadRecord", bound=LegsRecord)


class HeadKind(Kind[HeadOp, HeadRecord]):
    has_template = True

    def item(self, run: Run, cell: Cell[HeadOp, HeadRecord], leg: int, step: Step) -> bytes:
        """What a leg is given."""
        raise NotImplementedError

    def concurrency(self, cell: Cell[HeadOp, HeadRecord]) -> int:
        raise NotImplementedError

    def go_on(self, run: Run, cell: Cell[HeadOp, HeadRecord], step: Step) -> None:
        """Open more legs, or settle if all have ended."""
        raise NotImplementedError

    def start(self, run: Run, cell: Cell[HeadOp, HeadRecord], step: Step) -> None:
        cell.record.ready = cell.record.started = step.now
        run.update(cell, "running")
        run.agenda.append(cell)

    def move(self, run: Run, cell: Cell[HeadOp, HeadRecord], step: Step) -> None:
        if cell.scope.closed:
            self.close(run, cell, step)
        elif (not run.deferred or self._let_deferred_go(run, cell)) and cell.record.state != "waiting":
            self.go_on(run, cell, step)

    def close(self, run: Run, cell: Cell[HeadOp, HeadRecord], step: Step) -> None:
        """A failure in a leg has been routed already, so the head only follows suit."""
        if not cell.open:
            run.deferred.pop(cell, None)
            self.release(run, cell, step)
            failed = any(inner.spoiled for leg in cell.inner for inner in leg.cells)
            settle(run, cell, "failed" if failed else "cancelled", step)

    def restore(self, run: Run, cell: Cell[HeadOp, HeadRecord]) -> None:
        """A retry may have left more legs unfinished than can run at once."""
        for _ in range(cell.record.legs):
            self._attach_leg(run, cell)
        room = 0 if cell.record.state == "pending" else self.concurrency(cell)
        if beyond := [leg for leg in cell.inner if leg.left][room:]:
            run.deferred[cell] = deque(beyond)
            for leg in beyond:
                leg.deferred = []

    def open_leg(self, run: Run, cell: Cell[HeadOp, HeadRecord]) -> None:
        run.update(cell, "running")
        cell.record.legs += 1
        self._attach_leg(run, cell)

    def _let_deferred_go(self, run: Run, cell: Cell[HeadOp, HeadRecord]) -> bool:
        """Give deferred legs their turn. Tells whether none is left."""
        line = run.deferred.get(cell)
        while line and cell.open - len(line) < self.concurrency(cell):
            leg = line.popleft()
            run.agenda.extend(leg.deferred or ())
            leg.deferred = None
        if not line:
            run.deferred.pop(cell, None)
        return not line

    def _attach_leg(self, run: Run, cell: Cell[HeadOp, HeadRecord]) -> None:
        leg = Scope(cell.scope, owner=cell)
        cell.inner = cell.inner or []
        legs = (*cell.frame.legs, (cell.index, len(cell.inner)))
        cell.inner.append(leg)
        open_frame(run, Frame(cell.index + 1, cell.op.last, cell.frame, legs), leg)
        cell.open += leg.left > 0


class ItemKind(Kind[Item, NodeRecord]):
    def start(self, run: Run, cell: Cell[Item, NodeRecord], step: Step) -> None:
        head, leg = _head(cell), cell.frame.legs[-1][1]
        value = cast("HeadKind[Any, Any]", kind_of(head)).item(run, head, leg, step)
        succeed(run, cell, step.keep(run, value), step)

    def rests_on(self, cell: Cell[Item, NodeRecord]) -> list[AnyCell]:
        """A leg depends on what its head was given, but not on the other legs."""
        return _head(cell).needs()


def _head(item: AnyCell) -> AnyCell:
    return item.frame[item.index - 1]
