"""`flow.child`: a node that is a run of its own. This is the parent's side, and `parents.py` is the child's."""

from dataclasses import replace
from typing import ClassVar

from headrace_core import names, oversight
from headrace_core.failures import failure, is_unknown
from headrace_core.flow.graph import Child
from headrace_core.identity import node_key, with_workspace
from headrace_core.messages import Cancel, ChildEnded, Follow, Joined, Pause, Probe, Rerun, StartRun, Submission
from headrace_core.plan.files.filesets import coverage
from headrace_core.records import ChildRecord, Reason
from headrace_core.workspace import Changes
from headrace_scheduler.machine import files
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.instructions import ChildIdentity
from headrace_scheduler.machine.kind import Kind, Retrying
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import fail, settle
from headrace_scheduler.machine.step import Step

ChildCell = Cell[Child, ChildRecord]

_REVIVALS = 3
_PROBES_REMEMBERED = 100_000


def joined(run: Run, cell: ChildCell, event: Joined, step: Step) -> None:
    record = cell.record
    record.joined = True
    run.changed[cell] = None
    if cell.op.keyed and cell.scope.closed:  # the first `Cancel` may have come before the run existed
        _cancel(run, record, step)
    elif cell.op.keyed or event.shared:  # only a run that others can join can close a loop
        step.send(Probe(record.child, (run.id,), record.ticket))


def ended(run: Run, cell: ChildCell, event: ChildEnded, step: Step) -> None:
    record, child = cell.record, cell.record.child
    record.joined = True
    record.irreversible |= event.irreversible
    run.header.irreversible |= event.irreversible
    cause = event.failure if event.state == "failed" or is_unknown(event.failure) else None
    forsaken = cause is None and event.failure and "parent" in event.failure.data
    if event.state == "succeeded":
        _succeeded(run, cell, event, step)
    elif cause is None and cell.scope.closed:
        settle(run, cell, "cancelled", step)
    elif forsaken and record.attempts - record.earlier_attempts < _REVIVALS:
        run.start_over(cell)  # its other parents left before this one came
    else:
        cause = cause or failure("cancelled", f"Its child run {child} was cancelled.")
        fail(run, cell, replace(cause, data={**cause.data, "child": child, "child_node": cause.node}), step)
    del run.expecting[event.task]


def probed(run: Run, event: Probe, step: Step) -> None:
    """A run passes each probe on once, however many paths lead to it, so a probe costs one message for each edge."""
    seen = step.surroundings.probed
    if run.id not in event.path and (run.id, event.task) not in seen:
        seen[run.id, event.task] = None
        if len(seen) > _PROBES_REMEMBERED:
            seen.popitem(last=False)
        records = (cell.record for cell in run.expecting.values())
        for child in dict.fromkeys(record.child for record in records if isinstance(record, ChildRecord)):
            step.send(Probe(child, (*event.path, run.id), event.task))
        if run.header.hold is Reason.KEY and (key := run.header.key) and key.behind and key.rule.then != "replace":
            step.send(Probe(key.behind, (*event.path, run.id), event.task))
    elif run.id == event.path[0] and (cell := run.expecting.pop(event.task, None)):
        assert isinstance(cell.record, ChildRecord)
        path = [*event.path[1:], run.id, cell.record.child]
        message = f"These runs would wait for each other: {' -> '.join(path)}. Loop with `to`, or change the key."
        _cancel(run, cell.record, step)
        fail(run, cell, failure("flow_cycle_detected", message, path=path), step)


class ChildKind(Kind[Child, ChildRecord]):
    reports: ClassVar = {Joined: joined, ChildEnded: ended}
    requests: ClassVar = {Probe: probed}

    def start(self, run: Run, cell: ChildCell, step: Step) -> None:
        op, record, submission = cell.op, cell.record, _submission(run, cell, step)
        id, ticket = submission.run, step.ids.issue(run.id, step.now)
        submission.order = int.from_bytes(names.task_order(ticket))
        follow = Follow(id, run.id, ticket, op.flow, submission.payload, run.owner)
        may_have_failed = record.attempts or (op.keyed and run.origin.retried)
        rerun = Rerun(id, "", "", record.replan, run.id) if may_have_failed else None
        step.send(StartRun(id, submission, follow, rerun, private=not op.keyed))
        record.attempts += 1
        record.ready = record.started = step.now
        record.child, record.ticket, record.joined, record.replan = id, ticket, False, False
        record.half_undone = False
        run.expecting[ticket] = cell
        run.update(cell, "waiting", Reason.CHILD)

    def pause(self, run: Run, cell: ChildCell, paused: bool, step: Step) -> None:
        if not cell.op.keyed:
            step.send(Pause(cell.record.child, "", "", paused))

    def close(self, run: Run, cell: ChildCell, step: Step) -> None:
        if cell.record.reason is Reason.CHILD:
            _cancel(run, cell.record, step)
        else:
            super().close(run, cell, step)

    def release(self, run: Run, cell: ChildCell, step: Step) -> None:
        run.expecting.pop(cell.record.ticket, None)

    def abandon(self, run: Run, record: ChildRecord, step: Step) -> None:
        if record.reason is Reason.CHILD:
            _cancel(run, record, step)

    def restore(self, run: Run, cell: ChildCell) -> None:
        if cell.record.reason is Reason.CHILD:
            run.expecting[cell.record.ticket] = cell

    def must_start(self, cell: ChildCell) -> bool:
        return cell.record.half_undone

    def can_repeat(self, cell: ChildCell) -> bool:
        return not cell.op.keyed and not cell.record.irreversible

    def afresh(self, run: Run, cell: ChildCell, why: Retrying, step: Step) -> ChildRecord:
        """A new generation is a new run. Otherwise the same run is retried."""
        old, fresh = cell.record, super().afresh(run, cell, why, step)
        fresh.generation = old.generation + ((why.stale or why.lost) and not old.irreversible and old.attempts > 0)
        fresh.replan = why.replan
        undo_failed = old.failure is not None and old.failure.code == "undo_failed"
        fresh.half_undone = (undo_failed or old.half_undone) and fresh.generation == old.generation
        return fresh


def _submission(run: Run, cell: ChildCell, step: Step) -> Submission:
    op, record = cell.op, cell.record
    arguments, place = input_of(run, cell, step), f"{run.node_id(cell)}\n{record.generation}"
    id, payload = run.ask(ChildIdentity(op.flow, arguments)) if op.keyed else (node_key(run.owner, place), "")
    if run.header.sharded and not op.keyed:
        id = names.beside(run.id, id)
    owner = names.run_record(id)
    workspace = files.packed(run, files.reads(run, cell), step, owner)
    first = ""
    if record.generation or run.first_owner:
        first = node_key(run.first_owner or run.owner, f"{run.node_id(cell)}\n0\nsecret")
    return Submission(
        run=id,
        secret=bytes.fromhex(node_key(run.owner, place + "\nsecret")),
        flow=op.flow,
        arguments=step.keep_arguments(run, arguments, owner),
        priority=run.priority(cell),
        payload=payload and with_workspace(payload, workspace),
        parent=run.id,
        workspace=workspace,
        trace=run.origin.trace,
        retried=bool(record.attempts) or run.origin.retried,
        tenant=run.origin.tenant,
        weight=run.origin.weight,
        racing=run.is_racing(cell),
        under_key=bool(run.key_holders),
        made_under=run.key_holders,
        oversight=oversight.for_child(run.origin, run.header),
        first_secret=bytes.fromhex(first),
        given_secrets=run.may_have_secrets,
        tick=None if op.keyed else run.origin.tick,  # other parents may share a keyed child
    )


def _cancel(run: Run, record: ChildRecord, step: Step) -> None:
    step.send(Cancel(record.child, "", record.ticket.hex(), parent=run.id))


def _succeeded(run: Run, cell: ChildCell, event: ChildEnded, step: Step) -> None:
    record, declared = cell.record, cell.node.files
    changes: Changes = {}
    if declared:  # a child whose node declares no files has a workspace to itself
        effects, reported = declared.effects, files.unpacked(run, event.changes)
        allowed, given = coverage((*effects.writes, *effects.removes)), coverage(effects.reads)
        # Any child may make a file and remove it again.
        strays = [path for path, file in reported.items() if not allowed(path) and (file or given(path))]
        if strays and effects.boundary == "hard":
            message = f"Child run {record.child} changed {strays[0]!r}, which this node doesn't declare in `writes`."
            return fail(run, cell, failure("undeclared_write", message, path=strays[0]), step)
        record.notes = tuple(f"undeclared write: {path}" for path in strays[:20])
        changes = {path: file for path, file in reported.items() if allowed(path)}
    else:
        record.notes = ()
    fixed = cell.op.keyed or record.irreversible
    writing = files.Writing(
        owns_trees=False,
        cannot_merge="and a child run has no merge function",
        cannot_rebase="and a child run with a key or an irreversible step can't run again" if fixed else "",
    )
    files.succeed(run, cell, event.value, files.packed(run, changes, step), writing, step)
    if record.state == "pending":  # it is being rebased, in a new run, since the old one would give the same answer
        record.generation += 1
        record.earlier_attempts += 1
    return None
