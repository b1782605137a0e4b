"""The result of a block or a round: a value, or the `to` that hands over to the next round."""

import msgspec

from headrace_core.flow.graph import HANDOVER, Next, Result
from headrace_core.packing import pack
from headrace_core.records import NodeRecord
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import succeed
from headrace_scheduler.machine.step import Step


def handover(value: bytes) -> tuple[str, bytes]:
    """The flow and the arguments in a result that begins with `HANDOVER`."""
    return msgspec.msgpack.decode(value[1:], type=tuple[str, bytes])


class ResultKind(Kind[Result, NodeRecord]):
    def start(self, run: Run, cell: Cell[Result, NodeRecord], step: Step) -> None:
        value = input_of(run, cell, step)
        succeed(run, cell, value if value.startswith(HANDOVER) else step.keep(run, value), step)


class NextKind(Kind[Next, NodeRecord]):
    def start(self, run: Run, cell: Cell[Next, NodeRecord], step: Step) -> None:
        arguments = step.keep_arguments(run, input_of(run, cell, step))
        succeed(run, cell, HANDOVER + pack((cell.op.flow, arguments)), step)
