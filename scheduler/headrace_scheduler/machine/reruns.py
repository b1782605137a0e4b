"""Taking a run up again: from what failed, on a new plan, or after a person has settled an unknown outcome."""

from collections.abc import Iterable

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call, Child, Each, Graph, Poll, Rescue, Wait, subject
from headrace_core.flow.review import review
from headrace_core.messages import FINISHED, Rerun, Settle
from headrace_core.packing import pack
from headrace_core.records import HALT, NODE, SETTLED, NodeRecord
from headrace_scheduler.machine import rounds, storage, waits
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Drift, NodeError, Step


def rerun(run: Run, event: Rerun, step: Step) -> str:
    header = run.header
    if event.id and header.request == event.id:
        return "accepted"
    cells = list(run.root.walk())
    _check_retryable(run, event, cells)
    if header.failure and header.failure.code == "undo_failed":
        return _retry_undo(run, event, cells, step)
    graph = _replanned(run, step) if event.replan and run.graph is not NO_GRAPH else run.graph
    positions = {node.id: index for index, node in enumerate(graph.nodes)}
    changed = _changed_nodes(run, graph) if graph is not run.graph else set()
    stale = _stale(cell for cell in cells if cell.node.id in changed or _must_run_anew(cell))
    _check_nothing_repeats(run, graph, [cell for cell in stale if cell.record.irreversible and changed])
    records = {} if changed else run.stored
    for cell in cells:
        ids = [*(run.graph.nodes[head].id for head, _ in cell.frame.legs), cell.node.id]
        if all(id in positions for id in ids):
            legs = "".join(f"{positions[id]}.{leg}." for id, (_, leg) in zip(ids, cell.frame.legs, strict=False))
            records.update(_carried_over(run, cell, f"{legs}{positions[cell.node.id]}", stale, step))
    header.stop = None
    if graph is not NO_GRAPH:
        rounds.erase_round(run, step)
        rounds.adopt(run, graph, step)
        _reopen(run, graph, records, step)
    return _revive(run, event, step)


def settle(run: Run, event: Settle, step: Step) -> str:
    if run.header.request == event.id:
        return "accepted"
    unknown = {run.node_id(cell): cell for cell in run.root.walk() if _is_unknown(cell)}
    if not (cell := unknown.get(event.node)) or run.header.state not in FINISHED:
        listed = ", ".join(unknown) or "none"
        message = f"Only a node of an ended run, whose outcome is unknown, can be settled. Of this run's: {listed}."
        raise HeadraceError("not_settleable", message)
    record = cell.record
    if event.failure:
        record.failure, record.irreversible, record.doubt = event.failure, False, False
    else:
        value = step.host.checked_result(run, subject(cell.node.op), event.value)
        record.state, record.failure, record.value = "succeeded", None, step.keep(run.holder, value)
    record.notes += ("settled by a person",)
    run.changed[cell] = None
    run.header.request = event.id
    return "accepted"


def _check_retryable(run: Run, event: Rerun, cells: list[Cell]) -> None:
    state = run.header.state
    if state == "failed" or (state == "cancelled" and event.parent):
        for cell in filter(_is_unknown, cells):
            node = run.node_id(cell)
            message = f"The outcome of {node} is unknown, and it is irreversible. Record it with `settle`, then retry."
            raise HeadraceError("outcome_unknown", message, {"node": node})
    elif state in FINISHED or not event.replan or not any(cell.record.reason == "plan_drift" for cell in cells):
        message = f"The run is {state}. Only a failed run can be retried, or with replan=True one whose plan drifted."
        raise HeadraceError("not_retryable", message)
    elif run.tasks or run.children:
        raise HeadraceError("not_retryable", "The run still has work under way. Replan it once that has finished.")
    if run.header.expired:
        raise HeadraceError("run_expired", "The run's details were dropped to free memory, so it can't be retried.")


def _is_unknown(cell: Cell) -> bool:
    why = cell.record.failure
    return isinstance(cell.node.op, Call) and why is not None and why.code == "outcome_unknown"


def _retry_undo(run: Run, event: Rerun, cells: list[Cell], step: Step) -> str:
    """Only the undo goes on. After it, the run ends as it would have, or goes to its handler."""
    records = dict(run.stored)
    for cell in cells:
        for each in (cell, *(cell.aides or {}).values()):
            record = each.record
            stopped = record.state == "failed" and (each.role == "undo" or isinstance(each.node.op, Rescue))
            interrupted = record.state in ("skipped", "cancelled") and not run.header.stop
            records[each.address] = _afresh(record, 0) if stopped or interrupted else record
            if each.record.legs and each.record.state != "succeeded" and not each.record.failure:
                records[each.address] = NodeRecord("running", legs=record.legs, width=record.width)
    _reopen(run, run.graph, records, step)
    return _revive(run, event, step)


def _replanned(run: Run, step: Step) -> Graph:
    try:
        return step.host.plan_now(run, step).graph
    except NodeError as error:
        raise HeadraceError(error.failure.code, f"The flow can't be planned: {error.failure}") from None
    except Drift:
        raise HeadraceError("unknown_flow", f"The scheduler has no flow called {run.flow!r} to replan with.") from None


def _changed_nodes(run: Run, graph: Graph) -> set[str]:
    keys = {node.id: node.key for node in review(run.flow, graph).nodes}
    return {node.id for node in review(run.flow, run.graph).nodes if keys.get(node.id) != node.key}


def _rescued(cell: Cell) -> bool:
    """Whether a cell is in the body of a `catch` whose handler has taken over."""
    return any(
        scope.guard and scope.owner and scope.owner.record.state == "succeeded" for scope in cell.scope.outwards()
    )


def _must_run_anew(cell: Cell) -> bool:
    why = cell.record.failure
    spoilt = cell.undone or (why is not None and why.code == "poll_exhausted")
    return spoilt and not _rescued(cell)


def _stale(seeds: Iterable[Cell]) -> dict[Cell, bool]:
    """All that depends on the seeds. `False` marks a head that keeps its legs, since only some of them are stale."""
    stale: dict[Cell, bool] = {}
    pending = [(cell, True) for cell in seeds]
    while pending:
        cell, wholly = pending.pop()
        if cell in stale and stale[cell] >= wholly:
            continue
        stale[cell] = wholly
        pending += [(waiter, True) for waiter in cell.waiters]
        if owner := cell.scope.owner:
            pending.append((owner, isinstance(owner.node.op, Rescue)))
        if wholly and (not isinstance(cell.node.op, Rescue) or cell.record.state == "succeeded"):
            pending += [(inner, True) for scope in cell.inner for inner in scope.cells]
    return stale


def _check_nothing_repeats(run: Run, graph: Graph, cells: list[Cell]) -> None:
    called = {subject(node.op) for node in graph.nodes if isinstance(node.op, Call | Child)}
    for cell in cells:
        if subject(cell.node.op) in called:
            raise HeadraceError(
                "replan_refused",
                f"{run.node_id(cell)} has done what can't be undone, and it differs in the new plan, which might "
                "repeat it. Retry without replan, or keep that node and all before it as they were.",
                {"node": run.node_id(cell)},
            )


def _carried_over(run: Run, cell: Cell, address: str, stale: dict[Cell, bool], step: Step) -> dict[str, NodeRecord]:
    record, op = cell.record, cell.node.op
    succeeded = record.state == "succeeded"
    going_on = record.state not in SETTLED and record.reason != "plan_drift"
    if (cell not in stale and (succeeded or going_on or _rescued(cell))) or (succeeded and record.irreversible):
        return {address: record, **{f"{address}:{role}": aide.record for role, aide in (cell.aides or {}).items()}}
    if isinstance(op, Each | Poll) and record.legs and not stale.get(cell):
        return {address: NodeRecord("running", ready=record.ready, legs=record.legs, width=record.width)}
    if isinstance(op, Wait) and record.state in ("succeeded", "failed"):
        waits.forget(run, record.name, step)
    return {address: _afresh(record, int(succeeded or cell.undone))}


def _afresh(record: NodeRecord, lives: int) -> NodeRecord:
    """A node that only failed keeps its key, and any doubt about what it did. One that is run anew gets a new key."""
    fresh = NodeRecord(attempts=record.attempts, spent=record.attempts, life=record.life + lives)
    if not lives:
        fresh.key, fresh.doubt = record.key, record.doubt
    return fresh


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
