"""A run from its submission to its outcome: planning each round, moving it on, and ending it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from headrace_core import deploys, names
from headrace_core.errors import Failure
from headrace_core.failures import failure, is_unknown
from headrace_core.flow.graph import HANDOVER
from headrace_core.identity import owner
from headrace_core.messages import FINISHED, Continue, Outcome, RunState, Submission
from headrace_core.packing import pack
from headrace_core.records import GRAPH, HALT, NODE, SETTLED, Header, NodeRecord, Reason
from headrace_scheduler.machine import (
    archiving,
    dead_ends,
    files,
    incidents,
    nodes,
    parents,
    questions,
    room,
    signals,
    spares,
    undo,
)
from headrace_scheduler.machine.instructions import Drift, NodeError, Pending, Plan, Planning, Store
from headrace_scheduler.machine.keys import claims, sends
from headrace_scheduler.machine.kind import KINDS
from headrace_scheduler.machine.kinds.body import leftovers, rewinding, telling
from headrace_scheduler.machine.kinds.call import batch_runs
from headrace_scheduler.machine.kinds.result import handover
from headrace_scheduler.machine.opening import open_round
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Step

ROUND = "round"
"""The key in `Run.asked` for the instructions that begin and end a round, which belong to no cell."""

_PLAN = Plan()
_BUSY_STEP = 4096
"""Past this many moves in one commit, each run makes only a few more and is continued in the next."""
MOVES_PER_ROUND = 64
"""What a round counts as, so that a loop that never waits can't hold up other runs."""
_FIRST_MOVES = 256
"""The moves in the first step of a plan that needs several. Workers can then begin while the rest is queued."""
_WIDE = 512
_MOST_UNANSWERED = 256
"""A run with this many instructions out makes no more moves until some are answered."""


def submitted(submission: Submission, step: Step) -> Run:
    run = Run(submission, Header("queued", step.now, sharded=step.surroundings.sharded))
    for tag in submission.tags:
        step.batch.scores[names.tag_index(tag, "queued")][run.record] = step.now
    step.batch.scores[names.FLOWS][submission.flow] = step.now
    if submission.deadline is not None:
        run.header.deadline = submission.begins(step.now) + submission.deadline
    if submission.key:
        claims.claim_chosen_key(run, step)
    return run


def advance(run: Run, step: Step) -> None:
    """Make every move that can be made now, as far as this commit has room.

    It stops at each new instruction. Most are answered at once, and then moves are made in the order of the agenda.
    """
    header, jobs = run.header, step.jobs
    instructed = len(jobs)
    if step.moves > _BUSY_STEP:
        run.allowance = min(run.allowance, 8)
    while header.state not in FINISHED and len(jobs) == instructed:
        if run.graph is NO_GRAPH:
            if run.continuing and not header.stop:
                return None
            if run.allowance <= 0 or step.is_full:
                return carry_on(run, step)
            plan(run, step)
            if run.graph is NO_GRAPH:
                return None
        agenda = run.agenda
        while agenda:
            if run.unanswered >= _MOST_UNANSWERED and not run.root.closed:
                return None
            if run.allowance <= 0 or step.size > step.limit:
                return carry_on(run, step)
            run.allowance -= 1
            step.moves += 1
            nodes.attempt(nodes.move, run, agenda.popleft(), step)
            if len(jobs) > instructed:
                return None
        if (growth := run.growth) and (growth.asking or growth.ready or telling.has_work(run, growth)):
            if run.allowance <= 0 or step.size > step.limit:
                return carry_on(run, step)
            if growth.ready and not growth.asking:
                if instruction := telling.prepare(run, growth, step):
                    return step.instruct(run, ROUND, instruction)
                continue
            _attempt(telling.take_answer if growth.asking else telling.go_on, run, step)
            if ROUND in run.asked:
                return None
            continue
        if run.root.left:
            if not run.stirred:
                return None
            dead_ends.check(run, step)
            continue
        _attempt(_conclude, run, step)  # which may put an undo on the agenda, or begin the next round
        if not run.agenda and run.graph is not NO_GRAPH:
            return None
    return None


def make_every_move(run: Run, needs_plan: bool, step: Step) -> None:
    """A request is judged by the run as it stands after every move that can be made, and so with its plan."""
    instructed = len(step.jobs)
    advance(run, step)
    if needs_plan and run.graph is NO_GRAPH:
        plan(run, step)
        advance(run, step)
    if len(step.jobs) > instructed or (needs_plan and ROUND in run.asked) or claims.is_asking(run):
        raise Pending


def carry_on(run: Run, step: Step) -> None:
    if not run.continuing:
        run.continuing = True
        step.send(Continue(run.id))


def wake(run: Run, until: float, step: Step) -> None:
    """Fire the run's timers up to a time."""
    header = run.header
    if header.state in FINISHED:
        if (held := sends.held_until(run)) and held <= until:
            sends.stop_holding(run, step)
        return
    run.steps_after_timer = run.steps_after_timer or 0
    if header.deadline is not None and header.deadline <= until:
        stop(run, failure("deadline_exceeded", "The run did not finish by its deadline."))
    # A scheduler that has just taken the run over may have its flow, so it looks at once.
    if header.due is not None and (header.due <= until or header.hold is Reason.FLOW):
        release(run)
    while (next_due := run.next_due()) and next_due[0] <= until:
        nodes.attempt(nodes.wake, run, next_due[1], step)


def stop(run: Run, why: Failure) -> None:
    run.header.stop = run.header.stop or why
    run.header.deadline, run.header.paused = None, False
    release(run)
    run.close(run.root)


def release(run: Run) -> None:
    run.header.hold, run.header.due, run.header.misfit = None, None, ""
    unpark(run)


def unpark(run: Run) -> None:
    run.agenda.extend(run.parked)
    run.parked.clear()


def await_start(run: Run, step: Step) -> None:
    """Hold a run whose start is delayed."""
    start = run.origin.begins(run.header.created)
    if start > max(step.now, run.header.created):
        run.header.hold, run.header.due = Reason.TIMER, start


def plan(run: Run, step: Step) -> None:
    """Give the round its graph, unless that must wait."""
    if run.header.state not in FINISHED:
        _attempt(_plan, run, step)


def stow_plan(run: Run, planning: Planning, step: Step) -> bytes:
    """Store a new graph's large values, and give the graph in the form that the run's record may have."""
    for reference in run.ask(Store(tuple(planning.contents))) if planning.contents else ():
        step.reference(run.owner, reference)
    return step.stow_nodes(run, [planning.packed])[0]


def adopt(run: Run, stowed: bytes, digest: str, step: Step) -> None:
    """Record a round's new graph, and hold the round if that must first be approved."""
    header = run.header
    step.batch.puts[run.record][GRAPH] = stowed
    step.size += len(stowed)
    if digest and digest != header.digest:
        header.hold, header.digest = Reason.APPROVAL, digest
    elif not header.hold and (run.origin.delay or run.origin.at):
        await_start(run, step)


def finish(run: Run, state: RunState, value: bytes, why: Failure | None, step: Step) -> None:
    header = run.header
    header.state, header.value, header.failure, header.ended = state, value, why, step.now
    header.hold, header.due, header.paused, header.proposal, header.misfit = None, None, False, 0, ""
    if run.fans and not header.abandoned:  # every call has settled, and so has a record of its own
        _erase_fans(run, step)
    if batch := run.origin.batch:
        if why:
            batch_runs.fail_all(run, batch, why, step)
        return
    if header.key:
        sends.ended(run, step)
        claims.let_go(run, step)
    for observer in step.observers:
        observer.finished(run)
    notice = outcome(run)
    step.notify(run.origin.channel, notice)
    if run.size > _WIDE:
        step.spent += run.root.cells
    step.size += len(value) * (2 + len(header.channels))
    if header.channels or header.followers:
        for channel in header.channels:
            step.notify(channel, notice)
        for follower in header.followers:
            parents.tell(run, follower, step)
        header.channels, header.followers = (), ()
    if state == "failed" and why:
        if incidents.is_new(why):
            incidents.note(run, None, why, step, final=True)
        step.log.append(("run failed", {"run": run.id, "flow": run.flow, "node": why.node, "code": why.code}))


def outcome(run: Run) -> Outcome:
    return Outcome(run.id, run.header.state, run.header.value, run.header.failure)


def give_up(run: Run, error: Exception, step: Step) -> None:
    """An error that no node answers for would come back with every delivery, so it ends its run instead."""
    why = nodes.blame(error)
    step.log.append(("run abandoned", {"run": run.id, "exc_info": error}))
    abandon(run, why, (each.record for cell in run.root.walk() for each in cell.with_side_calls()), step)


def abandon(run: Run, why: Failure, records: Iterable[NodeRecord], step: Step) -> None:
    """End a run that can't be driven any further, and let go of what others may be waiting for."""
    run.header.abandoned = True
    run.forget_all_jobs()
    if run.header.state in FINISHED:
        return
    step.batch.puts[run.record][HALT] = b"1"
    kinds = {kind.record: kind for kind in KINDS.values()}
    for record in records:
        if record.state not in SETTLED:
            kinds[type(record)].abandon(run, record, step)
    run.expecting.clear()
    finish(run, "failed", b"", why, step)


def erase_nodes(run: Run, step: Step) -> None:
    fields = step.batch.puts[run.record]
    for cell in run.root.walk():
        for each in cell.with_side_calls():
            fields[NODE + each.address] = None
    fields.update(dict.fromkeys(NODE + address for address in run.stored))
    _erase_fans(run, step)


def _erase_fans(run: Run, step: Step) -> None:
    step.batch.puts[run.record].update(dict.fromkeys(run.fans))
    run.fans.clear()


def _attempt(work: Callable[[Run, Step], None], run: Run, step: Step) -> None:
    try:
        work(run, step)
    except Pending as pending:
        step.suspend(run, ROUND, pending)
    else:
        if run.asked:
            run.forget_jobs(ROUND)


def _plan(run: Run, step: Step) -> None:
    header = run.header
    try:
        if claims.must_wait(run, step):
            return
    except NodeError as error:
        _unplannable(run, error.failure, step)
        return
    if run.origin.message and not sends.takes_own_message(run, run.origin.message, step):
        return
    if header.stop:
        _end_badly(run, header.stop, step)
    elif header.hold:
        return
    elif _PLAN not in run.jobs and (graph := step.surroundings.lone_graph(run)):
        adopt(run, step.stow(run, pack(graph)), "", step)
        open_round(run, graph)
    else:
        try:
            planning = run.ask(_PLAN)
        except NodeError as error:
            _unplannable(run, error.failure, step)
        except Drift:
            _await_code(run, step)
        else:
            _begin(run, planning, step)


def _unplannable(run: Run, why: Failure, step: Step) -> None:
    is_young = step.now < run.origin.begins(run.header.created) + deploys.PATIENCE_SECONDS
    if is_young and step.surroundings.may_fit_other_code(run.flow, why):
        _await_code(run, step, why.message)
    else:
        finish(run, "failed", b"", why, step)


def _await_code(run: Run, step: Step, misfit: str = "") -> None:
    run.header.hold, run.header.due, run.header.misfit = Reason.FLOW, step.now + nodes.DRIFT_SECONDS, misfit


def _begin(run: Run, planning: Planning, step: Step) -> None:
    header, admitted_before = run.header, len(run.asked.get(ROUND, ())) > 1
    if not admitted_before and not step.surroundings.room.admits(len(planning.graph.nodes), step.now):
        header.hold, header.due = Reason.ROOM, step.now + room.LOOK_SECONDS
        return
    stowed = stow_plan(run, planning, step)
    if header.deadline is None and planning.deadline is not None:
        header.deadline = run.origin.begins(step.now) + planning.deadline
    adopt(run, stowed, planning.digest, step)
    if planning.opened:
        run.take_cells(planning.opened)
    else:
        open_round(run, planning.graph)
    if len(run.agenda) > run.allowance > _FIRST_MOVES:
        run.allowance = _FIRST_MOVES
        step.cut_short.append(run)
    if planning.code:
        run.round.code = planning.code


def _conclude(run: Run, step: Step) -> None:
    why = run.root.failure if is_unknown(run.root.failure) else run.header.stop or run.root.failure
    if not why and run.growth and (run.growth.leftovers or spares.unrepeated(run)):
        why = failure("effect_left_out", "The flow ended without making a finished call again.")
    if why:
        if run.growth and run.root.undoing is None:
            leftovers.bring_back(run, run.growth, step)
        progress = undo.pursue(run, run.root)
        if progress != "busy":
            _end_badly(run, progress if isinstance(progress, Failure) else why, step)
        return
    value = run.root.cells[0].frame[run.graph.result].record.value
    if value.startswith(HANDOVER):
        _next_round(run, *handover(value), step)
    else:
        parents.prepare_news(run, step)
        finish(run, "succeeded", value, None, step)


def _end_badly(run: Run, why: Failure, step: Step) -> None:
    stop = run.header.stop
    cancelled = stop and stop.code == "cancelled" and (why is stop or is_unknown(why))
    if account := spares.account(run):
        why = replace(why, message=f"{why.message} {account}".lstrip())
    finish(run, "cancelled" if cancelled else "failed", b"", why, step)


def _next_round(run: Run, flow: str, arguments: bytes, step: Step) -> None:
    header = run.header
    next_owner = owner(run.origin.secret, header.round + 1)
    changes = files.produced(run, next_owner, step)
    if step.surroundings.archives:
        archiving.keep_round(run, step)
    else:
        step.batch.blob_refs.pop(run.owner, None)
        step.batch.released_owners.add(run.owner)
    header.changes = changes
    step.reference(next_owner, arguments)
    signals.end_round(run, next_owner, step)
    questions.note_first_round(header, run.waits.values())
    erase_nodes(run, step)
    if run.growth:
        rewinding.erase(run.growth, step.batch.puts[run.record])
    if header.grew:
        header.digest = ""
    step.batch.puts[run.record][GRAPH] = None
    header.round, header.flow, header.arguments = header.round + 1, flow, arguments
    run.reset()
    run.allowance -= MOVES_PER_ROUND
