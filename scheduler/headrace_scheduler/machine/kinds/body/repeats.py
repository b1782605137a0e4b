"""Additions that need approval, but may only repeat calls from before a retry.

Those calls have had their effects, so a rejection or a timeout must not tell the body that they haven't. The sealed
nodes of such an addition go ahead, to give the others their arguments. A call that isn't sealed leaves its gate here
only with its stored result, or when it can no longer start. If its arguments are new, the addition is shown.
"""

from headrace_core.flow.graph import Apply, Body, Call, Each, Poll
from headrace_core.flow.turns import is_sealed
from headrace_core.records import SETTLED
from headrace_scheduler.machine import spares
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Growth, Proposal, awaits_around
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


def exempt(run: Run, growth: Growth, made: list[AnyCell], step: Step) -> None:
    """Give their results at once to the new cells that repeat a call, and look out for those that may yet do so."""
    for cell in made:
        if awaits_around(cell)[0].gated and cell.missing == 1 and not cell.node.uses and not cell.scope.closed:
            _give_result(run, growth, cell, step)
    watch(run, growth, growth.proposals[-1])


def watch(run: Run, growth: Growth, proposal: Proposal) -> None:
    """If an addition may have repeats, leave only the cells that aren't sealed behind its gate, and watch those."""
    cells = [cell for awaited in proposal.awaits for cell in awaited.walk()]
    if not any(spares.has_stood(cell) or spares.standing(run, growth, cell) for cell in cells):
        return
    proposal.new_calls = set()
    for awaited in proposal.awaits:
        gated, awaited.gated = awaited.gated or [], []
        for cell in gated:
            if _is_sealed(run, cell):
                cell.missing -= 1
                run.agenda.append(cell)
                continue
            awaited.gated.append(cell)
            growth.watched[cell] = proposal
            growth.due.append(cell)
            for earlier in _ahead_of(cell):  # A follower is moved as each of these settles, even behind a gate.
                earlier.followers = earlier.followers or []
                earlier.followers.append(cell)
                cell.missing += 1
            if spares.standing(run, growth, cell):
                proposal.suspects.append(cell)


def compare(run: Run, growth: Growth, step: Step) -> None:
    """Look at the first watched cell that may have its arguments now, or may never have them."""
    cell = growth.due[0]
    if (proposal := growth.watched.get(cell)) and proposal.new_calls is not None:
        if cell.blocked or cell.scope.closed or cell.record.state != "pending":
            _release(run, growth, cell)
        elif cell.missing == 1 and cell not in proposal.new_calls and not _give_result(run, growth, cell, step):
            proposal.new_calls.add(cell)
    growth.due.popleft()


def may_be_shown(growth: Growth, proposal: Proposal) -> bool:
    """Once it has a new call, it waits only for the suspects whose arguments need nothing but computing.

    It mustn't wait for a signal, say, since that may come only after the new call has run.
    """
    if not proposal.new_calls:
        return proposal.new_calls is None
    while proposal.suspects and not _is_coming(growth, proposal.suspects[-1]):
        proposal.suspects.pop()
    return not proposal.suspects


def _is_coming(growth: Growth, suspect: AnyCell) -> bool:
    pending, met = [suspect], {suspect}
    for cell in pending:
        if proposal := growth.watched.get(cell):
            if cell in (proposal.new_calls or ()):
                return False
        elif cell is suspect or not _only_computes(cell) or cell in (awaits_around(cell)[0].gated or ()):
            return False
        pending += (ahead := [earlier for earlier in _ahead_of(cell) if earlier not in met])
        met.update(ahead)
    return True


def _only_computes(cell: AnyCell) -> bool:
    return isinstance(cell.op, Apply | Call) or (cell.op.glue and not isinstance(cell.op, Body))


def _is_sealed(run: Run, cell: AnyCell) -> bool:
    """A leg's cells aren't held back by themselves, so a head is sealed only if its whole template is."""
    last = cell.op.last if isinstance(cell.op, Each | Poll) else cell.index
    return is_sealed(run.graph.nodes[cell.index : last + 1])


def _ahead_of(cell: AnyCell) -> list[AnyCell]:
    earlier = (*cell.needs(), *(cell.frame[index] for index in cell.node.behind))
    return [each for each in earlier if each.record.state not in SETTLED]


def _give_result(run: Run, growth: Growth, cell: AnyCell, step: Step) -> bool:
    if given := spares.give_result(run, growth, cell, step):
        _release(run, growth, cell)
    return given


def _release(run: Run, growth: Growth, cell: AnyCell) -> None:
    if (proposal := growth.watched.pop(cell, None)) and proposal.new_calls:
        proposal.new_calls.discard(cell)
    gated = awaits_around(cell)[0].gated
    assert gated
    gated.remove(cell)
    cell.missing -= 1
    run.agenda.append(cell)
