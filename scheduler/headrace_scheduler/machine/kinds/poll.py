"""`hr.poll`: one leg after another, with timers between, until one is satisfied."""

from headrace_core.failures import failure
from headrace_core.flow.graph import Poll
from headrace_core.flow.timing import poll_wait
from headrace_core.packing import pack
from headrace_core.records import PollRecord, Reason
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import is_true
from headrace_scheduler.machine.instructions import NodeError, Split
from headrace_scheduler.machine.kind import Retrying
from headrace_scheduler.machine.kinds.legs import HeadKind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import succeed
from headrace_scheduler.machine.step import Step

PollCell = Cell[Poll, PollRecord]


class PollKind(HeadKind[Poll, PollRecord]):
    def item(self, run: Run, cell: PollCell, leg: int, step: Step) -> bytes:
        return pack(leg + 1)

    def concurrency(self, cell: PollCell) -> int:
        return 1

    def go_on(self, run: Run, cell: PollCell, step: Step) -> None:
        op, made = cell.op, cell.record.legs - cell.record.earlier_legs
        if cell.open:
            return None
        if not made:
            return self.open_leg(run, cell)
        result = cell.inner[-1].cells[-1].record  # type: ignore[misc]
        if result.state != "succeeded":
            return self.close(run, cell, step)
        reading, verdict = run.ask(Split(result.value))
        if is_true(run, verdict) or (made == op.attempts and op.return_last):
            return succeed(run, cell, step.keep(run, reading), step)
        if made < op.attempts:
            return run.update(cell, "waiting", Reason.TIMER, step.now + poll_wait(op, made))
        message = (
            f"The check wasn't satisfied in {op.attempts} attempts. Raise `attempts`, or use on_timeout='return-last'."
        )
        raise NodeError(failure("poll_exhausted", message))

    def wake(self, run: Run, cell: PollCell, step: Step) -> None:
        if cell.scope.closed:
            self.close(run, cell, step)
        else:
            self.open_leg(run, cell)

    def afresh(self, run: Run, cell: PollCell, why: Retrying, step: Step) -> PollRecord:
        old = cell.record
        if why.stale:
            return PollRecord()
        exhausted = old.failure is not None and old.failure.code == "poll_exhausted"
        return PollRecord(legs=old.legs, earlier_legs=old.legs if exhausted else old.earlier_legs)
