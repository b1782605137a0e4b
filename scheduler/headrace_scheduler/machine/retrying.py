"""Taking a run up again: from what failed, or on a new plan."""

from datetime import UTC, datetime
from typing import NamedTuple

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call, Child, Graph, subject
from headrace_core.flow.planning.review import review
from headrace_core.flow.turns import prefix
from headrace_core.messages import FINISHED, Rerun
from headrace_core.packing import pack
from headrace_core.plan.model.grounds import code_changes
from headrace_core.records import HALT, NODE, CallRecord, NodeRecord, Reason
from headrace_scheduler.machine import journal, questions, rounds, spares, storage, streams, survivors, undo
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Grown, awaits_around
from headrace_scheduler.machine.instructions import Code, Drift, NodeError, Plan, Planning
from headrace_scheduler.machine.kept_signals import Received
from headrace_scheduler.machine.keys import claims, sends
from headrace_scheduler.machine.kinds.body import refusals
from headrace_scheduler.machine.kinds.body.rewinding import Rewind
from headrace_scheduler.machine.kinds.call.attempts import unsettled
from headrace_scheduler.machine.opening import moved
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.staleness import Staleness
from headrace_scheduler.machine.step import Step


def rerun(run: Run, event: Rerun, step: Step) -> str:
    if event.id and run.header.request == event.id:
        return "accepted"
    failures = journal.failures(run, step)
    verdict = _rerun(run, event, step)
    for entry in failures:
        journal.write(run, entry, step)
    return verdict


def _rerun(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    cells = list(run.root.walk())
    _check_retryable(run, event, cells)
    claims.regain(run, step)
    if any(map(undo.failed, cells)):
        records = run.stored | survivors.for_undo(run, cells, step)
        streams.withdraw(run, cells, records, step)
        _reopen(run, run.graph, run.code, records, run.growth.stored() if run.growth else None, step)
        return _revive(run, event, step)
    _check_known(run)
    if run.graph is not NO_GRAPH:
        _rewind(run, cells, _replanned(run) if event.replan and not run.origin.actor_message else None, step)
    header.stop = None
    return _revive(run, event, step)


class Decision(NamedTuple):
    cells: list[AnyCell]
    staleness: Staleness
    graph: Graph
    stowed: bytes
    rewind: Rewind | None


def foresee(run: Run, step: Step, *, replan: bool) -> Decision:
    """What a retry would take back, or its refusal, once the run is ready for one. The step must not be committed."""
    return _decide(run, list(run.root.walk()), _replanned(run) if replan else None, step)


def _decide(run: Run, cells: list[AnyCell], planning: Planning | None, step: Step) -> Decision:
    if run.growth and (undone := set(run.growth.leftovers)):
        cells = [cell for cell in cells if cell not in undone]
    staleness, stowed, graph = Staleness(cells), b"", planning.graph if planning else _planned(run)
    if planning:
        changed = _changed_nodes(run, graph)
        staleness.add(cell for cell in cells if cell.node.id in changed)
        _check_nothing_repeats(run, graph, staleness)
        stowed = rounds.stow_plan(run, planning, step)
    rewind = Rewind(run, run.growth, staleness, graph, planning is not None, step) if run.growth else None
    if planning:
        _check_no_undo_is_lost(run, staleness)
    return Decision(cells, staleness, graph, stowed, rewind)


def _rewind(run: Run, cells: list[AnyCell], planning: Planning | None, step: Step) -> None:
    cells, staleness, graph, stowed, rewind = _decide(run, cells, planning, step)
    header, code = run.header, planning.code if planning else run.code
    received = Received(run, cells)
    records = run.stored | survivors.for_retry(run, staleness, planning is not None, step)
    grown = None
    if rewind:
        graph, grown = rewind.graph, rewind.finish(records, step)
        header.rewinds += not (planning and planning.digest)
    received.keep_tokens(records)
    if planning:
        received.keep_signals(records, rewind.after_failure if rewind else (), step)
    received.match_questions(records)
    questions.note_first_round(header, run.waits.values())
    standing = set(filter(spares.effect_stands, rewind.dropped if rewind else ()))  # They won't run again.
    streams.withdraw(run, (cell for cell in cells if cell not in standing), records, step)
    rounds.erase_nodes(run, step)
    # A run that was rejected, or whose deadline passed before anything had begun, may never have been approved.
    if (
        header.digest
        and header.stop
        and (header.grew or not header.round)
        and not any(cell.record.ready for cell in cells)
    ):
        header.hold = Reason.APPROVAL
    header.stop = None
    if planning:
        rounds.adopt(run, stowed, planning.digest, step)
    elif not header.hold:
        rounds.await_start(run, step)
    _reopen(run, graph, code, records if graph is run.graph else _moved(records, run.graph, graph), grown, step)


def _planned(run: Run) -> Graph:
    """The round's graph, without what async bodies have appended."""
    return prefix(run.graph, run.graph.planned) if run.graph.planned else run.graph


def _check_retryable(run: Run, event: Rerun, cells: list[AnyCell]) -> None:
    header = run.header
    if header.state != "failed" and not (header.state == "cancelled" and event.parent):
        if run.origin.actor_message:  # It has no plan to replace.
            message = f"The message's state is {header.state}. Only one that has failed can be retried."
            waits = [(header.hold, header.due), *((cell.record.reason, cell.record.due) for cell in cells)]
            if due := next((at for reason, at in waits if reason is Reason.TIMER), None):
                message += (
                    f" This one runs by itself at {datetime.fromtimestamp(due, UTC):%Y-%m-%d %H:%M:%S} UTC. "
                    "To have it sooner, cancel it and send it again."
                )
            raise HeadraceError("not_retryable", message)
        if header.state in FINISHED or not event.replan or header.stop:
            message = (
                "Only a failed run can be retried. One that is waiting can be replanned, "
                "by a retry with `replan` (on a command line, with --replan)."
            )
            raise HeadraceError("not_retryable", f"The run's state is {header.state}. {message}")
        is_undoing = run.growth and run.growth.leftovers
        must_finish = not all(map(_may_be_dropped, run.expecting.values()))
        if must_finish or is_undoing or any(cell.record.reason is Reason.CACHE for cell in cells):
            raise refusals.under_way(run)
    if header.expired:
        raise HeadraceError("run_expired", "The run's details were dropped to free memory, so it can't be retried.")
    if header.abandoned:
        message = "The run's records can't be trusted, so a retry might repeat its effects. Start a new run."
        raise HeadraceError("not_retryable", message)


def _may_be_dropped(cell: AnyCell) -> bool:
    """Whether a replan may call its work off, as it does if the rewind takes the cell out of the graph."""
    is_sealed = isinstance(cell.op, Call) and cell.op.tier == "sealed" and cell.role == "call"
    return is_sealed and bool(awaits_around(cell))


def _check_known(run: Run) -> None:
    if unknown := unsettled(run):
        node = run.node_id(unknown[0])
        message = f"The outcome of {node} is unknown, and it is irreversible. Record it with `settle`, then retry."
        raise HeadraceError("outcome_unknown", message, {"node": node})


def _replanned(run: Run) -> Planning:
    try:
        return run.ask(Plan(again=True))
    except NodeError as error:
        raise HeadraceError(error.failure.code, f"The flow can't be planned: {error.failure}") from None
    except Drift:
        raise HeadraceError("unknown_flow", f"The scheduler has no flow called {run.flow!r} to replan with.") from None


def _changed_nodes(run: Run, graph: Graph) -> set[str]:
    keys = {node.id: node.key for node in review(run.flow, graph).nodes}
    rekeyed = {node.id for node in review(run.flow, _planned(run)).nodes if keys.get(node.id) != node.key}
    return rekeyed | {change.name for change in code_changes(run.graph.pins or {}, graph.pins or {})}


def _check_nothing_repeats(run: Run, graph: Graph, staleness: Staleness) -> None:
    called = {subject(node.op) for node in graph.nodes if isinstance(node.op, Call | Child)}
    for cell in staleness.stale:
        if cell.record.irreversible and subject(cell.op) in called:
            raise HeadraceError(
                "replan_refused",
                f"{run.node_id(cell)} has done what can't be undone, and it differs in the new plan, which might "
                "repeat it. Retry without replanning, or keep that node and all before it as they were.",
                {"node": run.node_id(cell)},
            )


def _check_no_undo_is_lost(run: Run, staleness: Staleness) -> None:
    """A node that stays in the graph has no spare, so its new record would forget the effect."""
    if owed := undo.owed(run, [cell for cell in staleness.cells if cell in staleness]):
        node = run.node_id(owed[0])
        message = (
            f"{node} has had its effect, and the new plan would drop it or run it anew without undoing that. "
            "Keep that node and all before it as they were, or cancel the run, which undoes it."
        )
        raise HeadraceError("replan_refused", message, {"node": node})


def _moved(records: dict[str, NodeRecord], old: Graph, new: Graph) -> dict[str, NodeRecord]:
    """The records under the addresses that their nodes have in the new graph, less those that it lacks."""
    places = {node.id: index for index, node in enumerate(new.nodes)}
    return {place: record for address, record in records.items() if (place := moved(address, old, places))}


def _reopen(
    run: Run, graph: Graph, code: Code | None, records: dict[str, NodeRecord], grown: Grown | None, step: Step
) -> None:
    for record in records.values():
        if isinstance(record, CallRecord):
            record.settlements = ()  # the retry acts on them, so they are final
    packed = {NODE + address: pack(record) for address, record in records.items()}
    step.batch.puts[run.record].update(packed)
    step.size += sum(map(len, packed.values()))
    if run.questions:  # Saving the run lists it again, if any is still open.
        step.batch.scores[names.ATTENTION][run.record] = None
    storage.resume(run, graph, records, grown)
    run.round.code = code


def _revive(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    if header.state in FINISHED:
        header.deadline = None
        sends.retried(run, step)
        step.batch.scores[names.RETRIED][run.record] = step.now
    header.state, header.failure, header.ended, header.request = "running", None, None, event.id
    if not header.stop:
        step.batch.puts[run.record][HALT] = None
        header.cancellation, header.forced = "", False
    step.batch.scores[names.STUCK][run.id] = None
    return "accepted"
