"""Applies an event to a run."""

from collections.abc import Callable
from typing import Any

from headrace_core import messages, names
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.flow.graph import Child
from headrace_core.messages import (
    FINISHED,
    AboutTask,
    Approve,
    Cancel,
    ChildEnded,
    Follow,
    Pause,
    Reply,
    Request,
    ToRun,
    Watch,
)
from headrace_core.records import HALT
from headrace_scheduler.machine import attempts, calls, children, nodes, reruns, rounds, waits
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Step


def handle(run: Run, event: ToRun, step: Step) -> None:
    handler = _HANDLERS[type(event)]
    if isinstance(event, AboutTask) and (cell := run.tasks.get(event.task) or run.children.get(event.task)):
        nodes.guarded(lambda run, _, step: handler(run, event, step), run, cell, step)
    elif isinstance(event, Request):
        if run.graph is NO_GRAPH and not isinstance(event, Cancel):
            rounds.hurry(run, step)
        rounds.advance(run, step)
        step.notify(event.channel, _reply(handler, run, event, step))
    else:
        handler(run, event, step)
    rounds.advance(run, step)


def handle_absent(event: ToRun, step: Step) -> None:
    """An event for a run that has expired, or never was."""
    why = failure("run_not_found", f"There is no run {event.run!r}. It may have passed its retention.")
    if isinstance(event, Request):
        step.notify(event.channel, Reply(event.id, why.code, why.message))
    elif isinstance(event, Watch):
        step.notify(event.channel, messages.Outcome(event.run, "failed", failure=why))
    elif isinstance(event, Follow):
        step.send(ChildEnded(event.parent, event.task, "failed", failure=why))
    if isinstance(event, Cancel):
        step.batch.puts[names.run_record(event.run)][HALT] = None


def _reply(handler: Callable[..., str], run: Run, event: Request, step: Step) -> Reply:
    try:
        return Reply(event.id, handler(run, event, step))
    except Exception as error:
        why = nodes.blame(error)
        if event.channel:  # its sender may have been told "queued", and be gone
            step.log.append(("request refused", {"run": run.id, "request": type(event).__name__, "code": why.code}))
        return Reply(event.id, why.code, why.message)


def _cancel(run: Run, event: Cancel, step: Step) -> str:
    if run.header.state in FINISHED:
        return "duplicate" if run.header.state == "cancelled" else "closed"
    if not (event.parent and children.detached(run, event, step)):
        step.batch.puts[run.record][HALT] = b"1"
        by = {"parent": event.parent} if event.parent else {}
        rounds.stop(run, failure("cancelled", "The run was cancelled.", **by))
    return "accepted"


def _pause(run: Run, event: Pause, step: Step) -> str:
    """Nothing new starts, here or in its own children. Attempts finish, and timers and signals still count."""
    if run.header.state in FINISHED or run.header.stop:
        return "closed"
    run.header.paused = event.paused
    rounds.unpark(run)
    for cell in run.tasks.values() if event.paused else ():
        if cell.record.state == "queued":
            calls.recall(run, cell, step, abort=False)
    for cell in run.children.values():
        if isinstance(cell.node.op, Child) and not cell.node.op.keyed:
            step.send(Pause(cell.record.name, "", "", event.paused))
    return "accepted"


def _approve(run: Run, event: Approve, step: Step) -> str:
    header = run.header
    if not header.digest:
        raise HeadraceError("digest_mismatch", "This run has no plan that waits for approval.")
    if event.digest != header.digest:
        message = f"The run's plan has the digest {header.digest}, not {event.digest!r}. Review that plan first."
        raise HeadraceError("digest_mismatch", message)
    if header.hold != "approval":
        return "closed" if header.stop else "duplicate"
    rounds.release(run)
    rounds.await_start(run, step)
    return "accepted"


def _watch(run: Run, event: Watch, step: Step) -> None:
    if run.header.state in FINISHED:
        step.notify(event.channel, rounds.outcome(run))
    elif event.channel not in (run.origin.channel, *run.header.channels):
        # A watcher that is dropped from here still finds the outcome, since it also reads the run now and then.
        run.header.channels = (*run.header.channels[-255:], event.channel)


_HANDLERS: dict[type, Callable[[Run, Any, Step], Any]] = {
    messages.Submission: lambda run, event, step: None,
    messages.Done: attempts.done,
    messages.Failed: attempts.failed,
    messages.Started: attempts.started,
    messages.Returned: attempts.returned,
    messages.Checked: attempts.checked,
    messages.Lost: attempts.lost,
    messages.Granted: calls.granted,
    messages.Continue: rounds.continued,
    messages.Follow: children.followed,
    messages.ChildEnded: children.ended,
    messages.Probe: children.probed,
    messages.Watch: _watch,
    messages.Cancel: _cancel,
    messages.Pause: _pause,
    messages.Approve: _approve,
    messages.Signal: waits.signal,
    messages.Rerun: reruns.rerun,
    messages.Settle: reruns.settle,
}
