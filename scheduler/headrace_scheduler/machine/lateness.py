"""Putting a run's timers before what was sent after they were due.

A timer joins the inbox only when a scheduler notices it, which may be behind an answer that came too late.
"""

from headrace_core.messages import FINISHED, Approve, Join, Send, Signal, ToRun
from headrace_scheduler.machine import filing, rounds
from headrace_scheduler.machine.instructions import Pending
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_MOST_STEPS = 64
"""How long either waits for what follows from the other. An endless loop mustn't hold up a `Cancel` or a deadline."""


def fire_earlier_timers(run: Run, event: ToRun, step: Step) -> None:
    """Raises `Pending` until the moves and turns that follow from those timers have been made."""
    if not (sent := _sent(event)):
        return
    sent = min(sent, step.now)
    while run.header.state not in FINISHED and (run.steps_after_timer or 0) < _MOST_STEPS:
        if run.continuing and run.steps_after_timer is not None:
            raise Pending
        if (due := filing.next_timer(run)) is None or due >= sent:
            break
        if puts_off_timers(run):
            raise Pending
        rounds.wake(run, due, step)
        rounds.make_every_move(run, True, step)
    run.steps_after_timer = None


def puts_off_timers(run: Run) -> bool:
    """A step may have ended before the moves that follow from a signal or a message that came in time."""
    waits = run.continuing and bool(run.mailbox or run.signals) and run.timers_put_off < _MOST_STEPS
    run.timers_put_off = run.timers_put_off + 1 if waits else 0
    return waits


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
