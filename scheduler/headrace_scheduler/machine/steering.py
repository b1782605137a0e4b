"""What a client can ask of a run as a whole. A handler of a request gives its verdict, or raises its refusal."""

from headrace_core import oversight
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.messages import FINISHED, Approve, Cancel, Pause, Request, Watch
from headrace_core.records import HALT, Reason
from headrace_scheduler.machine import journal, parents, rounds, signals, streams
from headrace_scheduler.machine.keys import sends
from headrace_scheduler.machine.kind import kind_of
from headrace_scheduler.machine.kinds.body import approvals
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


def cancel(run: Run, event: Cancel, step: Step) -> str:
    if run.header.state in FINISHED:
        if event.id in run.header.heard:
            return "accepted"
        if sends.held_until(run):
            _remember(run, event)
            sends.stop_holding(run, step)
            return "accepted"
        return "duplicate" if run.header.state == "cancelled" else "closed"
    _remember(run, event)
    if not (event.parent and parents.detached(run, event, step)):
        step.batch.puts[run.record][HALT] = b"1"
        if run.growth:
            header = run.header
            header.forced |= header.stop is not None and header.cancellation != event.id
            header.cancellation, run.growth.cleaning_up = event.id, True
        by = {"parent": event.parent} if event.parent else {}
        message = f"Run {event.replaced_by} replaced it." if event.replaced_by else "The run was cancelled."
        if event.replaced_by and not run.header.stop:
            journal.note_replaced(run, message, step)
        rounds.stop(run, failure("cancelled", message, **by))
    return "accepted"


def pause(run: Run, event: Pause, step: Step) -> str:
    """Nothing new starts, here or in its own children. Attempts finish, and timers and signals still count."""
    if event.id in run.header.heard:
        return "accepted"
    if run.header.state in FINISHED or run.header.stop:
        return "closed"
    if run.header.key and not event.id:  # a parent can't hold back a run that others may share
        return "closed"
    _remember(run, event)
    run.header.paused = event.paused
    rounds.unpark(run)
    for cell in run.expecting.values():
        kind_of(cell).pause(run, cell, event.paused, step)
    return "accepted"


def approve(run: Run, event: Approve, step: Step) -> str:
    if event.id in run.header.heard:
        return "accepted"
    if (verdict := _decide(run, event, step)) == "accepted":
        _remember(run, event)
    return verdict


def _remember(run: Run, event: Request) -> None:
    """A client sends its request again if the reply may have been lost. A parent's request gets no reply."""
    if event.channel and event.id and event.id not in run.header.heard:
        signals.remember(run, event.id)


def _decide(run: Run, event: Approve, step: Step) -> str:
    header = run.header
    if run.growth and event.digest in run.growth.decided.values():
        return approvals.repeated(run.growth, event)
    if event.digest != header.digest:
        return _for_another_plan(run, event.digest)
    if run.growth and header.proposal:
        return approvals.decide(run, run.growth, event.rejection, step)
    if header.hold is not Reason.APPROVAL:
        rejected = header.stop is not None and header.stop.code == "rejected"
        same = rejected if event.rejection else not header.stop
        return "duplicate" if same else "closed"
    if event.rejection:
        rounds.stop(run, event.rejection)
        return "accepted"
    rounds.release(run)
    rounds.await_start(run, step)
    return "accepted"


def _for_another_plan(run: Run, digest: str) -> str:
    """The verdict on an approval whose digest isn't the run's.

    It is "closed" if it has only come too late. It is refused if its sender has something to do, such as review another
    plan or ask again later.
    """
    header = run.header
    if not oversight.covers_additions(run.origin):
        message = "This run needs no approval."
    elif header.state in FINISHED:
        return "closed"
    elif header.hold is Reason.APPROVAL or header.proposal:
        message = (
            f"The plan that waits for approval now has the digest {header.digest}, not {digest!r}. "
            "If you meant an earlier plan, that one no longer waits. Review this one first."
        )
    elif header.digest or header.round or header.grew:
        return "closed"
    else:
        message = "This run has no plan that waits for approval yet."
    raise HeadraceError("digest_mismatch", message)


def watch(run: Run, event: Watch, step: Step) -> None:
    if run.header.state in FINISHED:
        step.notify(event.channel, rounds.outcome(run))
    elif event.channel not in (run.origin.channel, *run.header.channels):
        # A watcher that is dropped from here still finds the outcome, since it also reads the run now and then.
        run.header.channels = (*run.header.channels[-255:], event.channel)
        if run.stream:  # It may have grown since the watcher read it.
            streams.announce(run, event.channel, step)
