"""Nodes that are runs of their own, from the parent's side and from the child's."""

from dataclasses import replace
from typing import cast

from headrace_broker.batch import Creation
from headrace_core import names
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure, failure_of, is_unknown
from headrace_core.flow.graph import Child
from headrace_core.identity import node_key, same_payload, with_workspace
from headrace_core.messages import FINISHED, Cancel, ChildEnded, Follow, Probe, Rerun, Submission
from headrace_core.packing import pack
from headrace_core.workspace import unstow_files
from headrace_scheduler.machine import files
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_REVIVALS = 3
REPLAN = "replan"
"""As the `name` of a pending child's record: its run is to be replanned too."""


def start(run: Run, cell: Cell, step: Step) -> None:
    op, record = cast(Child, cell.node.op), cell.record
    arguments, place = run.input(cell, step), f"{run.node_id(cell)}\n{record.life}"
    id, payload = step.host.child_identity(run, op, arguments) if op.keyed else (node_key(run.owner, place), "")
    own, ticket = names.run_record(id), step.tickets.issue(run.id, step.now)
    workspace = files.packed(files.reads(run, cell, step), own, step)
    payload = payload and with_workspace(payload, workspace)
    submission = Submission(
        run=id,
        secret=bytes.fromhex(node_key(run.owner, place + "\nsecret")),
        flow=op.flow,
        arguments=step.keep_arguments(own, arguments),
        priority=run.priority(cell),
        payload=payload,
        parent=run.id,
        workspace=workspace,
        trace=run.origin.trace,
        retried=bool(record.attempts) or run.origin.retried,
        order=int.from_bytes(ticket[:8]),
    )
    inbox, index = names.partition(id), names.runs_index(op.flow, "queued")
    step.batch.creations.append(Creation(own, pack(submission), inbox, index))
    if record.attempts or (op.keyed and run.origin.retried):
        step.send(Rerun(id, "", "", record.name == REPLAN, run.id))
    record.attempts += 1
    record.ready = record.started = step.now
    record.name, record.task = id, ticket
    run.children[record.task] = cell
    run.update(cell, "waiting", "child")
    step.send(Follow(id, run.id, record.task, op.flow, payload, run.owner))
    if op.keyed:  # only a run that others can join can close a loop
        step.send(Probe(id, (run.id,), record.task))


def close(run: Run, cell: Cell, step: Step) -> None:
    step.send(Cancel(cell.record.name, "", cell.record.task.hex(), parent=run.id))


def ended(run: Run, event: ChildEnded, step: Step) -> None:
    if not (cell := run.children.pop(event.task, None)):
        return None
    record, child = cell.record, cell.record.name
    record.irreversible |= event.irreversible
    run.header.irreversible |= event.irreversible
    if event.state == "succeeded":
        return _succeeded(run, cell, event, step)
    cause = event.failure if event.state == "failed" or is_unknown(event.failure) else None
    if cause is None and cell.scope.closed:
        return run.settle(cell, "cancelled", step)
    forsaken = cause is None and event.failure and "parent" in event.failure.data
    if forsaken and record.attempts - record.spent < _REVIVALS:  # its other parents left before this one came
        return run.start_over(cell)
    cause = cause or failure("cancelled", f"Its child run {child} was cancelled.")
    return run.fail(cell, replace(cause, data={**cause.data, "child": child, "child_node": cause.node}), step)


def followed(run: Run, event: Follow, step: Step) -> None:
    if event.flow != run.origin.flow or not same_payload(event.payload, run.origin.payload):
        message = f"Run {run.id} has this idempotency key, but another payload. Make the key tell the two apart."
        step.send(ChildEnded(event.parent, event.task, "failed", failure=failure("run_id_conflict", message)))
    elif run.header.expired:
        message = f"Run {run.id} has this idempotency key, but its result was dropped to free memory."
        step.send(ChildEnded(event.parent, event.task, "failed", failure=failure("run_expired", message)))
    elif run.header.state in FINISHED:
        tell(run, event, step)
    else:
        run.header.followers += (event,)


def tell(run: Run, follower: Follow, step: Step) -> None:
    header = run.header
    step.reference(follower.owner, header.value)
    news = ChildEnded(follower.parent, follower.task, header.state, header.value, header.failure)
    news.irreversible = header.irreversible
    try:
        news.changes = files.produced(run, follower.owner, step) if header.state == "succeeded" else b""
    except HeadraceError as error:
        if is_outage(error):
            raise
        news.state, news.failure = "failed", failure_of(error)
    step.send(news)


def detached(run: Run, event: Cancel, step: Step) -> bool:
    """Let a parent go without cancelling the run, unless it is the last parent of a run that no client started."""
    leaving = [follower for follower in run.header.followers if follower.task.hex() == event.id]
    if leaving and run.origin.parent and len(run.header.followers) == 1:
        return False
    run.header.followers = tuple(follower for follower in run.header.followers if follower not in leaving)
    for follower in leaving:
        step.send(ChildEnded(follower.parent, follower.task, "cancelled"))
    return True


def probed(run: Run, event: Probe, step: Step) -> None:
    if run.id not in event.path:
        for child in dict.fromkeys(cell.record.name for cell in run.children.values()):
            step.send(Probe(child, (*event.path, run.id), event.task))
    elif run.id == event.path[0] and (cell := run.children.pop(event.task, None)):
        path = [*event.path[1:], run.id, cell.record.name]
        message = f"These runs would wait for each other: {' -> '.join(path)}. Loop with `to`, or change the key."
        close(run, cell, step)
        run.fail(cell, failure("flow_cycle_detected", message, path=path), step)


def _succeeded(run: Run, cell: Cell, event: ChildEnded, step: Step) -> None:
    changes = unstow_files(event.changes, step.host.load)
    strays = files.strays(cell, changes)
    if strays and cell.node.files and cell.node.files.effects.boundary == "hard":
        message = f"Child run {cell.record.name} changed {strays[0]!r}, which this node doesn't declare in `writes`."
        return run.fail(cell, failure("undeclared_write", message, path=strays[0]), step)
    cell.record.notes = tuple(f"undeclared write: {path}" for path in strays[:20])
    for path in strays:
        del changes[path]
    return files.succeed(run, cell, event.value, files.packed(changes, run.owner, step), step)
