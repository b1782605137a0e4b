"""Additions that wait for approval. A run shows them one at a time, oldest first, while the rest of it goes on."""

from headrace_core import oversight
from headrace_core.errors import Failure
from headrace_core.flow.graph import Body
from headrace_core.flow.turns import Turn, is_sealed
from headrace_core.messages import Approve
from headrace_core.records import SETTLED
from headrace_core.records.turns import DECIDED
from headrace_scheduler.machine.growth import Growth, History, Proposal
from headrace_scheduler.machine.instructions import Digest
from headrace_scheduler.machine.kinds.body import repeats, turns
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import fail
from headrace_scheduler.machine.step import Step


def mark(run: Run, history: History, taken: list[Turn]) -> None:
    """Say which new additions need approval. A flow's very first does, since it stands for the plan."""
    is_first = run.origin.approval and not run.header.round and type(history.root.op) is Body and not history.awaits
    for turn in taken:
        if turn.nodes:
            turn.needs_approval, is_first = is_first or not is_sealed(turn.nodes), False


def is_behind(run: Run, growth: Growth) -> bool:
    """Whether the header shows another addition than the oldest that is still wanted."""
    proposals = growth.proposals
    while proposals and not proposals[0].is_wanted:
        proposals.popleft()
    return run.header.proposal != _to_show(run, growth)


def _to_show(run: Run, growth: Growth) -> int:
    """The `end` of the addition that the header should show, or 0 if there is none.

    An addition that is shown stays so. One that may turn out to have only repeats lets later ones go first.
    """
    if (shown := _shown(run, growth)) and shown.is_wanted:
        return shown.end
    return next((each.end for each in growth.proposals if each.is_wanted and repeats.may_be_shown(growth, each)), 0)


def _shown(run: Run, growth: Growth) -> Proposal | None:
    return next((each for each in growth.proposals if each.end == run.header.proposal), None)


def show_next(run: Run, growth: Growth) -> None:
    header, end = run.header, _to_show(run, growth)
    if end:
        header.digest = run.ask(Digest(end, oversight.edition(run.origin, header)))
    elif header.proposal:  # the body has cancelled it
        header.digest = ""
    header.proposal = end


def decide(run: Run, growth: Growth, rejection: Failure | None, step: Step) -> str:
    """Approve or reject the addition that the header shows, unless the body has just cancelled it."""
    proposal, header = _shown(run, growth), run.header
    if not proposal:
        return "closed"
    growth.proposals.remove(proposal)
    growth.decided[proposal.serial], header.proposal = header.digest, 0
    step.batch.puts[run.record][f"{DECIDED}{proposal.serial}"] = header.digest.encode()
    for awaited in proposal.awaits:
        if rejection and awaited.gated:
            cells = (awaited.target, *awaited.cells, *awaited.walk())  # A retry may have left only legs to run.
            unsettled = next(cell for cell in cells if not cell.inner and cell.record.state not in SETTLED)
            fail(run, unsettled, rejection, step)
            run.close(awaited)
        turns.open_gate(run, awaited)
    return "accepted"


def repeated(growth: Growth, event: Approve) -> str:
    """The verdict on a digest that has been approved or rejected before."""
    serial = next(serial for serial, digest in growth.decided.items() if digest == event.digest)
    awaits = (each for history in growth.histories.values() for each in history.awaits)
    rejected = any(each.is_rejected and each.body.history.serials[each.added] == serial for each in awaits)
    return "duplicate" if rejected == (event.rejection is not None) else "closed"
