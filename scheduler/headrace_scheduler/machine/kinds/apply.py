"""`hr.apply`: one of the user's functions, run by the scheduler."""

from headrace_core.flow.graph import Apply
from headrace_core.records import NodeRecord
from headrace_scheduler.machine import instructions
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import succeed
from headrace_scheduler.machine.step import Step


class ApplyKind(Kind[Apply, NodeRecord]):
    def start(self, run: Run, cell: Cell[Apply, NodeRecord], step: Step) -> None:
        value = step.keep(run, run.ask(instructions.Apply(cell.index, cell.address, input_of(run, cell, step))))
        cell.record.ready = cell.record.started = step.now
        cell.record.attempts += 1
        succeed(run, cell, value, step)
