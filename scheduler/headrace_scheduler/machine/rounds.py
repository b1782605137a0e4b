"""A run from its submission to its outcome: planning each round, moving it on, and ending it."""

from collections.abc import Iterable
from functools import partial

import msgspec

from headrace_core import names
from headrace_core.errors import Failure
from headrace_core.failures import failure, is_unknown
from headrace_core.flow.graph import Graph
from headrace_core.flow.planning.pinning import whole_plan
from headrace_core.identity import owner
from headrace_core.messages import FINISHED, Cancel, Continue, Outcome, Release, RunState, Submission
from headrace_core.packing import stow
from headrace_core.records import GRAPH, HALT, NODE, SETTLED, Header, NodeRecord
from headrace_core.values import Keep, Load
from headrace_core.workspace import unstow_files
from headrace_scheduler.machine import children, files, nodes, undo, waits
from headrace_scheduler.machine.cells import Frame
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Drift, NodeError, Planning, Step

_BUSY_STEP = 4096
"""Past this much work in one commit, each run makes only a few moves and is continued in the next."""
_MOVES_PER_ROUND = 64
"""What planning a round counts as, so that a loop that never waits can't hold up other runs."""
_PLAN_SECONDS = 0.02
"""Between looks at a plan that is being made elsewhere. It is a timer, so that the run outlives this scheduler."""
_SMALL_PLAN = 64
"""Plans up to this size go ahead in a store that is short of room, or a backlog that had filled it could never end."""


def submitted(submission: Submission, step: Step) -> Run:
    run = Run(submission, Header("queued", step.now))
    for tag in submission.tags:
        step.batch.scores[names.tag_index(tag, "queued")][run.record] = step.now
    step.batch.scores[names.FLOWS][submission.flow] = step.now
    if submission.deadline is not None:
        run.header.deadline = step.now + submission.delay + submission.deadline
    return run


def advance(run: Run, step: Step) -> None:
    """Make every move that can be made now, as far as this commit has room."""
    try:
        _advance(run, step)
    except Exception as error:
        give_up(run, error, step)


def give_up(run: Run, error: Exception, step: Step) -> None:
    """An error that no node answers for would come back with every delivery, so it ends its run instead."""
    why = nodes.blame(error)
    step.log.append(("run abandoned", {"run": run.id, "exc_info": error}))
    abandon(run, why, (each.record for cell in run.root.walk() for each in cell.with_aides()), step)


def abandon(run: Run, why: Failure, records: Iterable[NodeRecord], step: Step) -> None:
    """End a run that can't be driven any further, and let go of what others may be waiting for."""
    run.header.abandoned = True
    if run.header.state in FINISHED:
        return
    step.batch.puts[run.record][HALT] = b"1"
    for record in (record for record in records if record.state not in SETTLED):
        awaited = [(record.name, record.task)] if record.reason in ("lock", "limit") else []
        for gate, ticket in (*record.gates, *awaited):
            step.send(Release(gate, ticket))
        if record.reason == "child":
            step.send(Cancel(record.name, "", record.task.hex(), parent=run.id))
    run.tasks.clear()
    run.children.clear()
    finish(run, "failed", b"", why, step)


def _advance(run: Run, step: Step) -> None:
    header = run.header
    if header.state in FINISHED or (run.graph is NO_GRAPH and not _planned(run, step)):
        return None
    if step.work > _BUSY_STEP:
        run.allowance = min(run.allowance, 8)
    while True:
        agenda = run.agenda
        while agenda and run.allowance > 0:
            run.allowance -= 1
            step.work += 1
            nodes.guarded(nodes.move, run, agenda.popleft(), step)
        if not run.root.left:
            _conclude(run, step)  # which may put an undo, or the next round, on the agenda
        if not run.agenda or header.state in FINISHED:
            return None
        if run.allowance <= 0:
            return carry_on(run, step)


def carry_on(run: Run, step: Step) -> None:
    if not run.continuing:
        run.continuing = True
        step.send(Continue(run.id))


def continued(run: Run, event: Continue, step: Step) -> None:
    header, until = run.header, event.until
    if not until:
        run.continuing = False
        return
    run.timer_fired = True
    if header.state in FINISHED:
        return
    if header.deadline is not None and header.deadline <= until:
        stop(run, failure("deadline_exceeded", "The run did not finish by its deadline."))
    if header.due is not None and header.due <= until:
        release(run)
    while (next_due := run.next_due()) and next_due[0] <= until:
        nodes.guarded(nodes.wake, run, next_due[1], step)


def stop(run: Run, why: Failure) -> None:
    run.header.stop = run.header.stop or why
    run.header.deadline, run.header.paused = None, False
    release(run)
    run.close(run.root)


def release(run: Run) -> None:
    run.header.hold, run.header.due = "", None
    unpark(run)


def unpark(run: Run) -> None:
    run.agenda.extend(run.parked)
    run.parked.clear()


def await_start(run: Run, step: Step) -> None:
    """Hold a run whose start is delayed."""
    start = run.header.created + run.origin.delay
    if start > step.now and run.origin.delay:
        run.header.hold, run.header.due = "timer", start


def open_round(run: Run, graph: Graph) -> None:
    run.graph = graph
    run.open(Frame(0, len(graph.nodes) - 1), run.root)


def prepare(origin: Submission, header: Header, planning: Planning, keep: Keep, load: Load) -> Planning:
    """Do ahead what `adopt` and `open_round` would. It touches no run, so another thread may call it."""
    run = Run(origin, header)
    open_round(run, planning.graph)
    digest = _digest(run, run.graph, load) if needs_approval(run) else ""
    return planning._replace(stowed=stow(run.graph, keep), digest=digest, opened=run)


def adopt(run: Run, planning: Planning, step: Step) -> None:
    """Store a round's new graph, and hold the round if that must first be approved."""
    header, graph = run.header, planning.graph
    step.batch.puts[run.record][GRAPH] = planning.stowed or stow(graph, partial(step.stash, run.owner))
    for reference in (*planning.kept, planning.stowed) if planning.kept or planning.stowed else ():
        step.reference(run.owner, reference)
    run.code = planning.code
    if needs_approval(run) and (digest := planning.digest or _digest(run, graph, step.host.load)) != header.digest:
        header.hold, header.digest = "approval", digest
    elif not header.hold:
        await_start(run, step)


def finish(run: Run, state: RunState, value: bytes, why: Failure | None, step: Step) -> None:
    header = run.header
    header.state, header.value, header.failure, header.ended = state, value, why, step.now
    header.hold, header.due, header.paused = "", None, False
    for observer in step.observers:
        observer.finished(run)
    notice = outcome(run)
    for channel in (run.origin.channel, *header.channels):
        step.notify(channel, notice)
    for follower in header.followers:
        children.tell(run, follower, step)
    header.channels, header.followers = (), ()
    if state == "failed" and why:
        step.log.append(("run failed", {"run": run.id, "flow": run.flow, "node": why.node, "code": why.code}))


def outcome(run: Run) -> Outcome:
    return Outcome(run.id, run.header.state, run.header.value, run.header.failure)


def erase_round(run: Run, step: Step) -> None:
    fields = step.batch.puts[run.record]
    for cell in run.root.walk():
        for each in cell.with_aides():
            fields[NODE + each.address] = None
    fields.update(dict.fromkeys([GRAPH, *(NODE + address for address in run.stored)]))


def hurry(run: Run, step: Step) -> None:
    """Someone is waiting for an answer that depends on the round's plan."""
    run.continuing = False
    if run.header.hold == "plan":
        release(run)
    if run.header.state not in FINISHED:
        _planned(run, step, wait=True)


def needs_approval(run: Run) -> bool:
    return run.origin.approval and not run.header.round


def _digest(run: Run, graph: Graph, load: Load) -> str:
    return whole_plan(run.flow, graph, unstow_files(run.origin.workspace, load)).digest


def _planned(run: Run, step: Step, *, wait: bool = False) -> bool:
    header = run.header
    if header.stop:
        _end_badly(run, header.stop, step)
    if header.stop or header.hold or run.continuing:
        return False
    try:
        planning = step.host.plan(run, wait=wait)
    except NodeError as error:
        finish(run, "failed", b"", error.failure, step)
        return False
    except Drift:
        header.hold, header.due = "flow", step.now + nodes.DRIFT_SECONDS
        return False
    if planning is None:
        header.hold, header.due = "plan", step.now + _PLAN_SECONDS
        return False
    if step.host.short_of_room and len(planning.graph.nodes) > _SMALL_PLAN:
        header.hold, header.due = "room", step.now + nodes.DRIFT_SECONDS
        return False
    if header.deadline is None and planning.deadline is not None:
        header.deadline = step.now + run.origin.delay + planning.deadline
    adopt(run, planning, step)
    if planning.opened:
        run.take_cells(planning.opened)
    else:
        open_round(run, planning.graph)
    return True


def _conclude(run: Run, step: Step) -> None:
    why = run.root.failure if is_unknown(run.root.failure) else run.header.stop or run.root.failure
    if why:
        progress = undo.pursue(run, run.root)
        if progress != "busy":
            _end_badly(run, progress if isinstance(progress, Failure) else why, step)
        return
    value = run.root.cells[0].frame[run.graph.result].record.value
    if value.startswith(nodes.HANDOVER):
        _next_round(run, *msgspec.msgpack.decode(value[1:], type=tuple[str, bytes]), step)
    else:
        finish(run, "succeeded", value, None, step)


def _end_badly(run: Run, why: Failure, step: Step) -> None:
    stop = run.header.stop
    cancelled = stop and stop.code == "cancelled" and (why is stop or is_unknown(why))
    finish(run, "cancelled" if cancelled else "failed", b"", why, step)


def _next_round(run: Run, flow: str, arguments: bytes, step: Step) -> None:
    header = run.header
    next_owner = owner(run.origin.secret, header.round + 1)
    header.changes = files.produced(run, next_owner, step)
    step.reference(next_owner, arguments)
    waits.end_round(run, next_owner, step)
    erase_round(run, step)
    step.batch.blob_refs.pop(run.owner, None)
    step.batch.released_owners.add(run.owner)
    header.round, header.flow, header.arguments = header.round + 1, flow, arguments
    run.reset()
    run.allowance -= _MOVES_PER_ROUND
    if run.allowance > 0:
        _planned(run, step)
    else:
        carry_on(run, step)
