"""Putting a run's timers before what was sent after they were due.

A timer joins the inbox only when a scheduler notices it, which may be behind an answer that came too late.
Whichever is first also gets to make the moves that follow from it, so that it wins any race.
"""

from headrace_core.messages import FINISHED, Approve, Join, Send, Signal, ToRun
from headrace_scheduler.machine import filing, rounds
from headrace_scheduler.machine.instructions import Pending
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_MOST_STEPS = 64
"""How long either waits for what follows from the other. An endless loop mustn't hold up a `Cancel` or a deadline."""
_MOST_SECONDS = 2.0
"""How long they wait for jobs. Nor must a function that is stuck, or a blob that can't be reached."""


def fire_earlier_timers(run: Run, event: ToRun, step: Step) -> None:
    """Raises `Pending` until the moves and turns that follow from those timers have been made."""
    if not (sent := _sent(event)):
        return
    sent = min(sent, step.now)
    while run.header.state not in FINISHED and (run.steps_after_timer or 0) < _MOST_STEPS:
        if run.steps_after_timer is not None and _is_moving(run, step):
            run.steps_after_timer += not run.continuing  # A wait for a job counts as a step.
            raise Pending
        if (due := filing.next_timer(run)) is None or due >= sent:
            break
        if _must_wait_for_moves(run, step):
            raise Pending
        rounds.wake(run, due, step)
        rounds.make_every_move(run, True, step)
    run.steps_after_timer = None


def fire_timers(run: Run, until: float, step: Step) -> None:
    """May raise `Pending`. A run that has just been loaded learns only by moving whether it has moves left."""
    if (run.mailbox or run.signals) and _has_patience(run):
        rounds.make_every_move(run, False, step)
    if not _must_wait_for_moves(run, step):
        rounds.wake(run, until, step)
    elif not run.continuing:  # Otherwise the timer is set again, and holds up no event meanwhile.
        raise Pending


def await_messages(run: Run, event: ToRun, step: Step) -> None:
    """Raises `Pending` for an answer, until the moves that follow from earlier messages have been made."""
    if (mailbox := run.mailbox) and mailbox.has_news and isinstance(event, Signal | Approve):
        if _must_wait_for_moves(run, step):
            raise Pending
        mailbox.has_news = False


def _must_wait_for_moves(run: Run, step: Step) -> bool:
    """Those that follow from a signal or a message may have been left to the next step, or wait for a job."""
    waits = bool(run.mailbox or run.signals) and _is_moving(run, step) and _has_patience(run)
    run.times_put_off = run.times_put_off + 1 if waits else 0
    return waits


def _is_moving(run: Run, step: Step) -> bool:
    if run.continuing:
        return True
    run.awaits_jobs_until = (run.awaits_jobs_until or step.now + _MOST_SECONDS) if run.unanswered else 0
    return step.now < run.awaits_jobs_until


def _has_patience(run: Run) -> bool:
    return run.times_put_off < _MOST_STEPS


def note_step(run: Run) -> None:
    if run.steps_after_timer is not None:
        run.steps_after_timer = run.steps_after_timer + 1 if run.backlog else 0


def _sent(event: ToRun) -> float | None:
    """Clients of 0.1.0 don't say."""
    match event:
        case Signal() | Approve():
            return event.sent
        case Send():
            return event.message.sent
        case Join(claim=claim) if claim:
            return claim.started
    return None
