"""Keeping a run in the right indexes: those that list it by state, and those that wake it."""

from typing import cast, get_args

from headrace_core import names
from headrace_core.messages import FINISHED, RunState
from headrace_core.records import Reason
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.kinds.call.tasks import subqueue
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Step


def file_by_state(run: Run, step: Step) -> None:
    """Decide whether an unfinished run is running or waiting. This is the only place that does."""
    header, saved = run.header, run.saved
    unserved = False
    if header.state not in FINISHED:
        scheduling = run.continuing or run.asked or run.backlog or (run.graph is NO_GRAPH and not header.hold)
        if not scheduling and run.at_work and step.surroundings.unserved:
            unserved = _has_no_worker(run, step.surroundings.unserved)
        header.state = "running" if scheduling or (run.at_work and not unserved) else "waiting"
    if header.state != saved.state:
        if saved.state != "queued" or header.state != "running":
            _list(run, saved.state, None, step)
            _list(run, header.state, header.ended if header.state in FINISHED else header.created, step)
        saved.state = header.state
    if unserved != saved.unserved:
        step.batch.scores[names.unserved(names.partition(run.id))][run.record] = step.now if unserved else None
        saved.unserved = unserved
    if run.waits or run.origin.approval or header.round or run.origin.oversight:
        step.batch.scores[names.ATTENTION][run.record] = _wants_person_since(run)


def arrange_waking(run: Run, step: Step) -> None:
    """Set the run's timer. With jobs out, events waiting or no code, list it for the partition's next scheduler."""
    saved = run.saved
    blocked = run.unread is not None or run.backlog is not None
    # A timer must not pass the events that came before it, so a blocked run gets its timer back when they are done.
    timer = _next_look(run, step) if blocked else next_timer(run)
    if not run.unanswered:
        run.awaits_jobs_until = 0
    if timer != saved.timer or run.woken:
        step.batch.scores[names.timers(names.partition(run.id))][run.record] = saved.timer = timer
    interrupted = blocked or bool(run.asked) or run.header.hold is Reason.FLOW
    if interrupted != saved.interrupted or (interrupted and run.woken):
        step.batch.scores[names.interrupted(names.partition(run.id))][run.record] = step.now if interrupted else None
        saved.interrupted = interrupted
    run.woken = False


def _next_look(run: Run, step: Step) -> float | None:
    """When a blocked run stops waiting for its jobs, or asks again about a message that it expects."""
    times = (run.awaits_jobs_until, run.backlog.ping_at) if run.backlog else ()
    return min((time for time in times if time > step.now), default=None)


def restore(run: Run) -> None:
    """Work out what the indexes say of a run that has just been read."""
    if run.saved.interrupted or run.backlog or run.header.hold is Reason.FLOW:
        run.saved.interrupted = run.woken = True
    run.saved.timer = next_timer(run)
    run.saved.unserved = run.header.state == "waiting" and bool(run.at_work)


def file_as_tombstone(run: Run, step: Step) -> None:
    """Have no list show a run that has just ended. Its record stays until the app's retention has passed."""
    _list(run, run.saved.state, None, step)
    run.saved.state = run.header.state
    step.batch.scores[names.TOMBSTONES][run.record] = step.now


def unlist(run: Run, step: Step) -> None:
    """Take a run whose header is damaged out of every list that it may be in."""
    for state in get_args(RunState):
        _list(run, state, None, step)


def _list(run: Run, state: RunState, score: float | None, step: Step) -> None:
    if run.origin.batch:  # No list shows it. One that failed stays, in case a late report refers to blobs in its name.
        if state == "failed":
            step.batch.scores[names.TOMBSTONES][run.record] = score
        return
    step.batch.scores[names.runs_index(run.origin.flow, state)][run.record] = score
    for tag in run.origin.tags:
        step.batch.scores[names.tag_index(tag, state)][run.record] = score


def _has_no_worker(run: Run, unserved: frozenset[str]) -> bool:
    return all(
        cell.record.state == "queued" and names.usual_subqueue(subqueue(cast(CallCell, cell))) in unserved
        for cell in run.at_work
    )


def _wants_person_since(run: Run) -> float | None:
    if run.header.hold is Reason.APPROVAL or run.header.proposal:
        return run.header.created
    while run.questions and run.questions[-1].record.reason is not Reason.PERSON:
        run.questions.pop()
    return run.questions[-1].record.ready if run.questions else None


def next_timer(run: Run) -> float | None:
    header = run.header
    if header.state in FINISHED:
        return run.mailbox.state.held_until if run.mailbox else None
    if not run.dues and header.due is None:
        return header.deadline
    next_due = run.next_due()
    dues = (next_due and next_due[0], header.due, header.deadline)
    return min((due for due in dues if due is not None), default=None)
