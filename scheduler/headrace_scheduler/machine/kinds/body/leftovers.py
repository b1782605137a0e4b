"""The compensable calls that a retry took out of the graph, in a round that ends badly before it has made them again.

Only a cell can be undone. So they come back as finished nodes at the end of the graph, in a turn that belongs to no
history, and the round's undo begins with them. The next retry drops that turn.
"""

from typing import cast

from msgspec.structs import replace

from headrace_core.flow import turns
from headrace_core.flow.graph import GraphNode
from headrace_core.flow.turns import Turn
from headrace_core.identity import node_key
from headrace_core.packing import pack
from headrace_core.records import CallRecord
from headrace_core.records.turns import TURN, Spare
from headrace_scheduler.machine import spares, undo
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Growth
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.opening import make_cells
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_NOTE = "it ran before the retry, and wasn't made again"


def owed(run: Run, dropped: list[AnyCell], step: Step) -> dict[AnyCell, GraphNode]:
    """The cells that a failure of the round would undo, each with a node that needs no other."""
    return {cell: _alone(run, cell, step) for cell in undo.owed(run, dropped)}


def with_own_key(run: Run, cell: AnyCell) -> CallRecord:
    """A call's record, for a node that may have another id. Its undo's key must still go with the call's."""
    record = cast(CallRecord, cell.record)
    return replace(record, idempotency_key=record.idempotency_key or node_key(run.owner, run.node_id(cell)))


def bring_back(run: Run, growth: Growth, step: Step) -> None:
    if not (left := {serial: (spare, spare.node) for serial, spare in growth.spares.items() if spare.node}):
        return
    nodes = tuple(replace(node, id=f"{spare.id}:earlier#{serial + 1}") for serial, (spare, node) in left.items())
    turn = Turn("leftovers", 0, step.now, nodes)
    (stowed,) = step.stow_nodes(run, [pack(turn)])
    step.batch.puts[run.record][f"{TURN}{growth.serial}"] = stowed
    step.size += len(stowed)
    ended = max(step.now, *(cell.record.ended or 0 for cell in run.root.walk()))  # the last to end is undone first
    for index, (serial, (spare, _)) in enumerate(left.items(), len(run.graph.nodes)):
        old = cast(CallRecord, spare.record)
        record = replace(old, ended=ended, notes=(_NOTE,), changes=b"", failure=None, reason=None, due=None)
        record.state = "succeeded" if old.state == "succeeded" else "cancelled"
        run.stored[str(index)] = record
        spares.remove(run, growth, serial, step)
        if spare.subject:  # Should a later retry make this call, it needs a new key.
            anew = CallRecord(attempts=old.attempts, earlier_attempts=old.attempts)
            anew.generation, anew.undos = old.generation + 1, old.undos + 1
            spares.put(run, growth, serial, Spare(spare.id, anew), step)
    turns.append(run.graph, turn)
    run.changed.update(dict.fromkeys(carry_out(run, growth, growth.serial, turn)))


def carry_out(run: Run, growth: Growth, serial: int, turn: Turn) -> list[AnyCell]:
    frame = run.root.cells[0].frame
    first = len(frame.cells)
    frame.cells += [None] * len(turn.nodes)
    made = make_cells(run, frame, run.root, first, len(frame.cells))
    growth.leftovers += made
    growth.leftover_turns[serial], growth.serial = turn, serial + 1
    return made


def _alone(run: Run, cell: AnyCell, step: Step) -> GraphNode:
    arguments = step.keep_arguments(run, input_of(run, cell, step))
    return GraphNode(run.node_id(cell), cell.op, (arguments,), priority=cell.node.priority)
