"""Taking a run up again: from what failed, or on a new plan."""

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call, Child, Graph, subject
from headrace_core.flow.planning.review import review
from headrace_core.messages import FINISHED, Rerun
from headrace_core.packing import pack
from headrace_core.plan.model.grounds import code_changes
from headrace_core.records import HALT, NODE, CallRecord, NodeRecord, Reason
from headrace_scheduler.machine import rounds, storage, survivors, undo
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.instructions import Code, Drift, NodeError, Plan, Planning
from headrace_scheduler.machine.keys import claims
from headrace_scheduler.machine.kinds.call.attempts import unsettled
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.staleness import Staleness
from headrace_scheduler.machine.step import Step


def rerun(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    if event.id and header.request == event.id:
        return "accepted"
    cells = list(run.root.walk())
    _check_retryable(run, event, cells)
    claims.regain(run, step)
    if any(map(undo.failed, cells)):
        _reopen(run, run.graph, run.code, run.stored | survivors.for_undo(run, cells, step), step)
        return _revive(run, event, step)
    _check_known(run)
    if run.graph is not NO_GRAPH:
        _rewind(run, cells, _replanned(run) if event.replan else None, step)
    header.stop = None
    return _revive(run, event, step)


def _rewind(run: Run, cells: list[AnyCell], planning: Planning | None, step: Step) -> None:
    header, staleness, stowed = run.header, Staleness(cells), b""
    if planning:
        changed = _changed_nodes(run, planning.graph)
        staleness.add(cell for cell in cells if cell.node.id in changed)
        _check_nothing_repeats(run, planning.graph, staleness)
        stowed = rounds.stow_plan(run, planning, step)
    records = run.stored | survivors.for_retry(run, staleness, planning is not None, step)
    rounds.erase_nodes(run, step)
    # A run whose deadline passed before anything had begun may never have been approved.
    if header.digest and header.stop and not header.round and not any(cell.record.ready for cell in cells):
        header.hold = Reason.APPROVAL
    header.stop = None
    if planning:
        rounds.adopt(run, stowed, planning.digest, step)
        _reopen(run, planning.graph, planning.code, _moved(records, run.graph, planning.graph), step)
    else:
        if not header.hold:
            rounds.await_start(run, step)
        _reopen(run, run.graph, run.code, records, step)


def _check_retryable(run: Run, event: Rerun, cells: list[AnyCell]) -> None:
    header = run.header
    if header.state != "failed" and not (header.state == "cancelled" and event.parent):
        if header.state in FINISHED or not event.replan or header.stop:
            message = (
                "Only a failed run can be retried. One that is waiting can be replanned, "
                "by a retry with `replan` (on a command line, with --replan)."
            )
            raise HeadraceError("not_retryable", f"The run is {header.state}. {message}")
        if run.expecting or any(cell.record.reason is Reason.CACHE for cell in cells):
            raise HeadraceError(
                "not_retryable",
                "The run has work under way. Pause it, and once that has ended, "
                "retry it with `replan` (on a command line, with --replan).",
            )
    if header.expired:
        raise HeadraceError("run_expired", "The run's details were dropped to free memory, so it can't be retried.")
    if header.abandoned:
        message = "The run's records can't be trusted, so a retry might repeat its effects. Start a new run."
        raise HeadraceError("not_retryable", message)


def _check_known(run: Run) -> None:
    for node in map(run.node_id, unsettled(run)):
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
    rekeyed = {node.id for node in review(run.flow, run.graph).nodes if keys.get(node.id) != node.key}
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


def _moved(records: dict[str, NodeRecord], old: Graph, new: Graph) -> dict[str, NodeRecord]:
    """The records under the addresses that their nodes have in the new graph, less those that it lacks."""
    positions = {node.id: str(index) for index, node in enumerate(new.nodes)}
    moved = {}
    for address, record in records.items():
        place, colon, role = address.partition(":")
        parts = place.split(".")
        parts[::2] = [positions.get(old.nodes[int(index)].id, "") for index in parts[::2]]
        if all(parts):
            moved[".".join(parts) + colon + role] = record
    return moved


def _reopen(run: Run, graph: Graph, code: Code | None, records: dict[str, NodeRecord], step: Step) -> None:
    for record in records.values():
        if isinstance(record, CallRecord):
            record.settlements = ()  # the retry acts on them, so they are final
    packed = {NODE + address: pack(record) for address, record in records.items()}
    step.batch.puts[run.record].update(packed)
    step.size += sum(map(len, packed.values()))
    storage.resume(run, graph, records)
    run.round.code = code


def _revive(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    if header.state in FINISHED:
        header.deadline = None
    header.state, header.failure, header.ended, header.request = "running", None, None, event.id
    if not header.stop:
        step.batch.puts[run.record][HALT] = None
    step.batch.scores[names.STUCK][run.id] = None
    return "accepted"
