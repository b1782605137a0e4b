"""`hr.first`: each arm is a scope, and ends in a `Finish`. The one `Finish` that succeeds is the stored winner."""

from typing import cast

from headrace_core.failures import all_failed
from headrace_core.flow.graph import HANDOVER, Contender, Finish, First
from headrace_core.records import NodeRecord
from headrace_scheduler.machine import dead_ends, nodes
from headrace_scheduler.machine.cells import AnyCell, ArmScope, Cell, Scope, arm_of
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.kinds.scope_end import ScopeEndKind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, fail, settle, succeed
from headrace_scheduler.machine.step import Step

FinishCell = Cell[Finish, NodeRecord]


class ContenderKind(Kind[Contender, NodeRecord]):
    def open(self, run: Run, cell: Cell[Contender, NodeRecord], scope: Scope) -> Scope:
        return ArmScope(scope)

    def start(self, run: Run, cell: Cell[Contender, NodeRecord], step: Step) -> None:
        succeed(run, cell, NOTHING, step)


class FinishKind(ScopeEndKind[Finish]):
    def decide(self, run: Run, cell: FinishCell, step: Step) -> None:
        arm = arm_of(cell)
        if arm.cells[-1].record.state == "succeeded" and not arm.beaten_by:
            value = input_of(run, cell, step)
            succeed(run, cell, value if value.startswith(HANDOVER) else step.keep(run, value), step)
            _dismiss_rivals(run, cell)
        elif arm.breached:
            settle(run, cell, "skipped", step)
        else:
            self.move(run, cell, step)

    def after_undo(self, run: Run, cell: FinishCell, step: Step) -> None:
        arm = arm_of(cell)
        cell.record.after_failure = not arm.failure and arm.cells[-1].spoiled
        settle(run, cell, "skipped", step)
        if arm.failure:
            dead_ends.watch(run, cell)

    def restore(self, run: Run, cell: FinishCell) -> None:
        if cell.record.state == "skipped":
            dead_ends.watch(run, cell)
        if cell.record.state == "succeeded":
            _dismiss_rivals(run, cell)


class FirstKind(Kind[First, NodeRecord]):
    tolerant = True

    def start(self, run: Run, cell: Cell[First, NodeRecord], step: Step) -> None:
        finishes = cell.needs()
        # No winner may hide a failure that ends the run, such as that of an undo.
        if any(finish.record.state == "failed" or arm_of(finish).breached for finish in finishes):
            return nodes.skip(run, cell, step)
        for finish in finishes:
            if finish.record.state == "succeeded":
                cell.record.notes = (f"won by arm {_name(finish)}",)
                return succeed(run, cell, finish.record.value, step)
        failures = {_name(finish): why for finish in finishes if (why := arm_of(finish).failure)}
        if len(failures) < len(finishes):
            return nodes.skip(run, cell, step)
        return fail(run, cell, all_failed(failures), step)


def _name(finish: AnyCell) -> str:
    """An arm's result waits for the arm's opener before anything else."""
    return cast(Contender, finish.frame[arm_of(finish).cells[-1].node.after[0]].op).name


def _dismiss_rivals(run: Run, winner: FinishCell) -> None:
    for finish in winner.frame[winner.op.race].needs():
        if finish is not winner:
            arm_of(finish).beaten_by = winner
            run.dismiss(arm_of(finish))
