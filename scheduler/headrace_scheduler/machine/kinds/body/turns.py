"""Carrying out a turn: its addition gets cells, and its cancellations take effect. Loading a run does the same."""

from collections.abc import Iterator
from typing import cast

from headrace_core.errors import Failure
from headrace_core.flow import turns
from headrace_core.flow.graph import Apply, Receive, Wait
from headrace_core.flow.turns import Turn
from headrace_core.packing import pack
from headrace_core.records import SETTLED
from headrace_core.records.turns import TURN
from headrace_scheduler.machine import spares
from headrace_scheduler.machine.cells import AnyCell, Frame
from headrace_scheduler.machine.growth import (
    Awaited,
    BodyCell,
    Gathered,
    Grown,
    Growth,
    History,
    Proposal,
    Running,
    awaits_around,
)
from headrace_scheduler.machine.kinds.body import leftovers
from headrace_scheduler.machine.opening import link, make_cells
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_UNHEARD = frozenset({"begin", "cancel", "halt"})
"""The events that aren't about an await."""
_HAVE_CODE = frozenset({Apply, Wait, Receive})


def running(growth: Growth, cell: BodyCell) -> Running:
    """The body of a cell, which joins its history the first time."""
    if cell not in growth.bodies:
        around = awaits_around(cell)
        if around:
            history = around[0].body.history
        else:
            history = growth.histories.setdefault(cell.address, History(cell, growth.ready))
        growth.bodies[cell] = Running(cell, history)
    return growth.bodies[cell]


def record(run: Run, growth: Growth, history: History, turn: Turn, stowed: bytes, step: Step) -> list[AnyCell]:
    """Store a new turn, and carry it out. Gives the cells of its addition."""
    step.batch.puts[run.record][f"{TURN}{growth.serial}"] = stowed
    step.size += len(stowed)
    turns.append(run.graph, turn)
    made = carry_out(run, growth, history, growth.serial, turn)
    for number in turn.cancels:
        stop(run, history.awaits[number])
    if turn.event == "cancel" and (result := history.bodies[turn.subject].result):
        stop(run, result)
    for ending in turn.endings:
        run.agenda.append(history.bodies[ending.body].cell)
    return made


def halt(run: Run, history: History, why: Failure | None, step: Step) -> None:
    """End a history without entering its bodies. They fail with `why`, once what is under way has ended."""
    if history.halted is None:
        turn = Turn("halt", 0, step.now, root=history.root.address)
        record(run, cast(Growth, run.growth), history, turn, pack(turn), step)
        _close_all(run, history)
    if why and not history.root.record.failure:
        history.root.record.failure = why
        run.changed[history.root] = None


def stop(run: Run, awaited: Awaited) -> None:
    awaited.news = None
    open_gate(run, awaited)
    run.dismiss(awaited)
    if not awaited.left:
        awaited.drained()
        run.agenda.append(awaited.body.cell)


def open_gate(run: Run, awaited: Awaited) -> None:
    for cell in awaited.gated or ():
        cast(Growth, run.growth).watched.pop(cell, None)
        cell.missing -= 1
        run.agenda.append(cell)
    awaited.gated = None


def carry_out(run: Run, growth: Growth, history: History, serial: int, turn: Turn) -> list[AnyCell]:
    """What is the same for a new turn and for a loaded one. Its nodes are in the graph already."""
    number, made = len(history.turns), []
    if turn.event not in _UNHEARD:
        history.awaits[turn.subject].heard = number
        for heard in turn.also:
            history.awaits[heard].heard = number
    elif turn.event == "begin":
        history.bodies[turn.subject].begun = number
    elif turn.event == "cancel":
        body = history.bodies[turn.subject]
        body.cancelled, body.cancel_is_due = number, True
        if body.result:
            body.result.stopped = number
    else:
        history.halted = number
    if turn.nodes:
        made = _open(run, growth, history, serial, turn)
    for cancelled in turn.cancels:
        history.awaits[cancelled].stopped = number
    for ending in turn.endings:
        body = history.bodies[ending.body]
        body.ending, body.ended = ending, number
    history.turns.append(turn)
    history.serials.append(serial)
    growth.serial = serial + 1
    return made


def reopen(run: Run, grown: Grown) -> Iterator[list[AnyCell]]:
    """Carry out a loaded run's turns. Each one's cells must be taken up at once: the next may be in their legs."""
    stored = grown.turns
    if not (run.growth or grown.spares or stored):
        return
    growth = run.growth = run.growth or Growth()  # Its bodies may all be in legs that have yet to be opened again.
    growth.decided = grown.decided
    spares.adopt(growth, grown.spares)
    for serial, turn in stored.items():
        if turn.event == "leftovers":
            yield leftovers.carry_out(run, growth, serial, turn)
            continue
        body = running(growth, growth.cells[turn.begun or turn.root])
        if made := carry_out(run, growth, body.history, serial, turn):
            yield [cell for cell in made if isinstance(cell.scope, Awaited)]


def take_up(run: Run) -> None:
    """After `reopen`: close what the turns had closed, and look again at what has ended unheard, in that order."""
    for history in cast(Growth, run.growth).histories.values():
        unheard = [awaited for awaited in history.awaits if awaited.heard is None]
        for awaited in history.awaits:
            if awaited.gathered and awaited.heard is not None:
                awaited.gathered.left -= 1
                awaited.gathered = None
            if awaited.stopped is not None:
                open_gate(run, awaited)
                run.dismiss(awaited)
            elif awaited.is_rejected:
                run.close(awaited)
        if history.halted is not None:
            _close_all(run, history)
        for awaited in sorted((each for each in unheard if not each.left), key=_ended):
            awaited.drained()
        run.agenda.extend(body.cell for body in history.bodies if body.cell.record.state not in SETTLED)


def _open(run: Run, growth: Growth, history: History, serial: int, turn: Turn) -> list[AnyCell]:
    frame: Frame = run.root.cells[0].frame
    cells, awaits, added = frame.cells, history.awaits, len(history.turns)
    index = history.script.firsts[added] = len(cells)
    cells += [None] * len(turn.nodes)
    made: list[AnyCell] = []
    gathers: list[list[Awaited]] = []
    gather = None
    for each in turn.awaits:
        body = history.bodies[each.body]
        awaited = Awaited(body, each, len(awaits), added)
        if not each.joins:
            gather = None
        elif gather:
            gather.append(awaited)
        else:
            gathers.append(gather := [awaits[-1], awaited])
        awaits.append(awaited)
        body.awaits.append(awaited)
        made += make_cells(run, frame, awaited, index, end := index + each.size)
        awaited.target = cells[index + each.target]  # type: ignore[assignment]
        if awaited.left:
            body.cell.open += 1
        if each.role == "result":
            body.result, body.ended = awaited, added
        index = end
    for gather in gathers:
        Gathered(gather)
    if turn.needs_approval and serial not in growth.decided:
        growth.proposals.append(Proposal(serial, index, _gate(awaits[-len(turn.awaits) :], made)))
    link(run, made)
    for node in turn.nodes:
        if type(node.op) in _HAVE_CODE:
            run.round.scripts[node.id] = history.script
    return made


def _gate(awaits: list[Awaited], made: list[AnyCell]) -> list[Awaited]:
    """Hold back an addition's cells. A lone timer or emit goes ahead, so a timeout covers the wait for approval."""
    gated = [each for each in awaits if each.role in ("call", "result") or len(each.cells) > 1] or awaits
    for awaited in gated:
        awaited.gated = []
    for cell in made:
        if cell.record.state == "pending" and (cells := awaits_around(cell)[0].gated) is not None:
            cells.append(cell)
            cell.missing += 1
    return gated


def _close_all(run: Run, history: History) -> None:
    history.news.clear()
    for awaited in history.awaits:
        if awaited.left:
            open_gate(run, awaited)
            run.close(awaited)
    run.agenda.extend(body.cell for body in history.bodies)


def _ended(awaited: Awaited) -> float:
    return max(cell.record.ended or 0 for cell in awaited.cells)
