"""`hr.sleep`."""

from headrace_core.flow.graph import Sleep
from headrace_core.flow.timing import wake_time
from headrace_core.records import NodeRecord, Reason
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.instructions import Decode
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, succeed
from headrace_scheduler.machine.step import Step


class SleepKind(Kind[Sleep, NodeRecord]):
    def start(self, run: Run, cell: Cell[Sleep, NodeRecord], step: Step) -> None:
        when = run.ask(Decode(input_of(run, cell, step)))
        cell.record.ready = cell.record.started = step.now
        run.update(cell, "waiting", Reason.TIMER, wake_time(when, cell.op.until, step.now))

    def wake(self, run: Run, cell: Cell[Sleep, NodeRecord], step: Step) -> None:
        if cell.scope.closed:
            self.close(run, cell, step)
        else:
            succeed(run, cell, NOTHING, step)
