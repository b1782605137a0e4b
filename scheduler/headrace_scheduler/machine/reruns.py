"""Taking a run up again: from what failed, on a new plan, or after a person has settled an unknown outcome."""

from typing import cast

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.failures import is_unknown
from headrace_core.flow.graph import Call, Child, Graph, subject
from headrace_core.flow.planning.review import review
from headrace_core.messages import FINISHED, Rerun, Settle
from headrace_core.packing import pack
from headrace_core.plan.model.grounds import code_changes
from headrace_core.records import HALT, NODE, SETTLED_NOTE, NodeRecord
from headrace_scheduler.machine import carrying, rounds, storage, undo
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Drift, NodeError, Planning, Step


def rerun(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    if event.id and header.request == event.id:
        return "accepted"
    cells = list(run.root.walk())
    _check_retryable(run, event, cells)
    if any(map(undo.failed, cells)):
        _reopen(run, run.graph, run.stored | carrying.for_undo(cells, bool(header.stop)), step)
        return _revive(run, event, step)
    _check_known(run, cells)
    if run.graph is not NO_GRAPH:
        planning = _replanned(run, step) if event.replan else Planning(run.graph, code=run.code)
        graph = planning.graph
        changed = _changed_nodes(run, graph) if event.replan else set()
        _check_nothing_repeats(run, graph, carrying.outdated(cells, changed))
        records = run.stored | carrying.for_retry(run, cells, changed, event.replan, step)
        rounds.erase_round(run, step)
        rounds.adopt(run, planning, step)
        header.stop = None
        _reopen(run, graph, _moved(records, run.graph, graph) if event.replan else records, step)
    header.stop = None
    return _revive(run, event, step)


def settle(run: Run, event: Settle, step: Step) -> str:
    if run.header.request == event.id:
        return "accepted"
    unknown = {run.node_id(cell): cell for cell in run.root.walk() if _is_unknown(cell)}
    if not (cell := unknown.get(event.node)) or run.header.state not in FINISHED:
        listed = ", ".join(unknown) or "none"
        message = f"Only a node of an ended run, whose outcome is unknown, can be settled. Of this run's: {listed}."
        raise HeadraceError("not_settleable", message)
    if any(map(undo.failed, run.root.walk())):
        raise HeadraceError("not_settleable", "One of the run's undos has failed. Retry the run to finish that first.")
    record = cell.record
    if event.failure:
        record.failure, record.irreversible, record.doubt = event.failure, False, False
    else:
        value = step.host.checked_result(run, subject(cell.node.op), event.value)
        record.state, record.failure, record.value = "succeeded", None, step.keep(run.owner, value)
    record.notes += (SETTLED_NOTE,)
    run.changed[cell] = None
    run.header.request = event.id
    return "accepted"


def _check_retryable(run: Run, event: Rerun, cells: list[Cell]) -> None:
    header, reasons = run.header, {cell.record.reason for cell in cells}
    if header.state != "failed" and not (header.state == "cancelled" and event.parent):
        if header.state in FINISHED or not event.replan or header.stop:
            message = (
                "Only a failed run can be retried. One that is waiting can be replanned, "
                "by a retry with `replan` (on a command line, with --replan)."
            )
            raise HeadraceError("not_retryable", f"The run is {header.state}. {message}")
        if run.tasks or run.children or "cache" in reasons:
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


def _check_known(run: Run, cells: list[Cell]) -> None:
    for cell in filter(_is_unknown, cells):
        node = run.node_id(cell)
        message = f"The outcome of {node} is unknown, and it is irreversible. Record it with `settle`, then retry."
        raise HeadraceError("outcome_unknown", message, {"node": node})


def _is_unknown(cell: Cell) -> bool:
    return isinstance(cell.node.op, Call) and cell.record.doubt and is_unknown(cell.record.failure)


def _replanned(run: Run, step: Step) -> Planning:
    try:
        return cast(Planning, step.host.plan(run, wait=True))
    except NodeError as error:
        raise HeadraceError(error.failure.code, f"The flow can't be planned: {error.failure}") from None
    except Drift:
        raise HeadraceError("unknown_flow", f"The scheduler has no flow called {run.flow!r} to replan with.") from None


def _changed_nodes(run: Run, graph: Graph) -> set[str]:
    keys = {node.id: node.key for node in review(run.flow, graph).nodes}
    rekeyed = {node.id for node in review(run.flow, run.graph).nodes if keys.get(node.id) != node.key}
    return rekeyed | {change.name for change in code_changes(run.graph.pins or {}, graph.pins or {})}


def _check_nothing_repeats(run: Run, graph: Graph, cells: dict[Cell, bool]) -> None:
    called = {subject(node.op) for node in graph.nodes if isinstance(node.op, Call | Child)}
    for cell in cells:
        if cell.record.irreversible and subject(cell.node.op) in called:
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


def _reopen(run: Run, graph: Graph, records: dict[str, NodeRecord], step: Step) -> None:
    step.batch.puts[run.record].update({NODE + address: pack(record) for address, record in records.items()})
    code = run.code
    storage.resume(run, graph, records)
    run.code = code


def _revive(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    if header.state in FINISHED:
        header.deadline = None
    header.state, header.failure, header.ended, header.request = "running", None, None, event.id
    if not header.stop:
        step.batch.puts[run.record][HALT] = None
    step.batch.scores[names.STUCK][run.id] = None
    return "accepted"
