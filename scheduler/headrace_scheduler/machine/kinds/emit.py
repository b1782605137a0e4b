"""`hr.emit`. The node succeeds in the commit that stores its item, which is what makes that exactly once."""

from headrace_core.flow.graph import Emit
from headrace_core.records import NodeRecord
from headrace_scheduler.machine import streams
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, succeed
from headrace_scheduler.machine.step import Step


class EmitKind(Kind[Emit, NodeRecord]):
    def start(self, run: Run, cell: Cell[Emit, NodeRecord], step: Step) -> None:
        value = step.keep(run, input_of(run, cell, step))
        cell.record.ready = cell.record.started = step.now
        cell.record.attempts += 1
        streams.append(run, cell, [value], step)
        succeed(run, cell, NOTHING, step)
