"""The ways into the machine: an event for a run, and the answer to one of its instructions."""

from collections import deque
from collections.abc import Callable
from typing import Any, cast

import headrace_scheduler.machine.keys.key
import headrace_scheduler.machine.kinds
import headrace_scheduler.machine.semaphores  # noqa: F401  (these three fill `KINDS` and `COORDINATORS`)
from headrace_broker.batch import OPEN
from headrace_core import messages, names
from headrace_core.errors import Failure
from headrace_core.failures import failure
from headrace_core.flow.graph import Call
from headrace_core.messages import (
    AboutTask,
    Cancel,
    ChildEnded,
    Continue,
    Done,
    Event,
    Expect,
    Follow,
    Outcome,
    Reply,
    Request,
    ToRun,
    Watch,
    unpack_event,
)
from headrace_core.packing import Damaged, Newer, pack
from headrace_core.records import HALT
from headrace_core.records.mailboxes import sender_owner
from headrace_scheduler.machine import journal, lateness, nodes, parents, retrying, rounds, steering, storage
from headrace_scheduler.machine.backlog import Backlog
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.instructions import Job, Pending
from headrace_scheduler.machine.keys import claims, expected, pointers, sends
from headrace_scheduler.machine.kind import KINDS
from headrace_scheduler.machine.kinds.body import telling
from headrace_scheduler.machine.kinds.call import attempts
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_EVENTS = "events"
"""The key in `Run.asked` for the instructions that are needed to read the run, or to handle its first event."""

_HANDLERS: dict[type, Callable[[Run, Any, Step], str | Reply | None]] = {
    messages.Cancel: steering.cancel,
    messages.Pause: steering.pause,
    messages.Approve: steering.approve,
    messages.Watch: steering.watch,
    messages.Rerun: retrying.rerun,
    messages.Follow: parents.followed,
    messages.Turn: claims.turned,
    messages.Join: sends.joined,
    messages.HandOver: sends.hand_over,
    messages.Inherit: sends.inherit,
    messages.Receipt: sends.receipt,
    messages.ChildSettled: claims.child_settled,
    messages.Served: pointers.served,
    **{message: handler for kind in KINDS.values() for message, handler in kind.requests.items()},
}


def handle(run: Run, event: ToRun, step: Step) -> None:
    """Events take effect in order. One that lacks an answer waits in the run's backlog, with all that come after it."""
    try:
        if run.unread is not None and _EVENTS not in run.asked:
            _catch_up(run, step)
        blocked = run.unread is not None or (run.backlog and run.backlog.events)
        if type(event) is Continue and (blocked or not event.until) and not _waits_for_reading(run, event):
            _continued(run, event, False, step)
        elif type(event) is messages.PingStart:
            expected.pass_ping_on(event, step)
        elif (
            blocked and isinstance(event, messages.Turn | messages.Served | messages.Inherit) and claims.is_asking(run)
        ):
            _HANDLERS[type(event)](run, event, step)  # the backlog is waiting for this answer
        elif blocked or type(event) is Expect or not _applied(run, event, step):
            run.backlog = run.backlog or Backlog({})
            run.backlog.append(data := pack(event))
            step.size += len(data)
            run.woken |= type(event) is Continue
            if type(event) is Expect:
                expected.ping(run.backlog, event, step)
            if not (blocked and type(event) is messages.Pong):
                return
        if blocked:
            _catch_up(run, step)
        if run.unread is None and (
            run.agenda or not run.root.left or (run.growth and telling.has_work(run, run.growth))
        ):
            rounds.advance(run, step)
    except Exception as error:
        rounds.give_up(run, error, step)


def handle_successes(run: Run, waiting: deque[Event], step: Step) -> None:
    """After `handle`, take the reports of a run's plain calls from the head of `waiting`, until one readies a cell.

    The run has made every move that it can, so until then there is no need to look for another.
    """
    if run.unread is not None or run.backlog or run.asked or run.growth:
        return
    agenda, expecting, listed = run.agenda, run.expecting, len(run.agenda)
    try:
        while waiting and type(event := waiting[0]) is Done and len(agenda) == listed:
            cell: Cell[Any, Any] | None = expecting.get(event.task)
            if cell is None or type(cell.op) is not Call or cell.op.cache or cell.node.files:
                break
            waiting.popleft()
            attempts.done(run, cell, event, step)
        if len(agenda) > listed or not run.root.left:
            rounds.advance(run, step)
    except Exception as error:
        rounds.give_up(run, error, step)


def answered(run: Run, job: Job) -> None:
    """Give a run the answer to an instruction. `resume` then makes the moves that waited for it."""
    job.done = True
    run.unanswered -= 1
    for asker in job.askers:
        if isinstance(asker, Cell):
            run.agenda.appendleft(asker)
            run.allowance += 1


def resume(run: Run, step: Step) -> None:
    """Go on with a run that stopped at an instruction, whether that has been answered or sent off."""
    try:
        if run.unread is not None or run.backlog:
            _catch_up(run, step)
        if run.unread is None:
            rounds.advance(run, step)
    except Exception as error:
        rounds.give_up(run, error, step)


def handle_absent(event: ToRun, step: Step) -> None:
    """An event for a run that has expired, or never was."""
    why = failure("run_not_found", f"There is no run {event.run!r}. It may have passed its retention.")
    if isinstance(event, messages.Signed):
        event = messages.opened(event)
    if isinstance(event, Request | Follow):
        refuse(event, why, step)
    elif isinstance(event, Watch):
        step.notify(event.channel, Outcome(event.run, "failed", failure=why))
    elif isinstance(event, messages.Join):
        claims.turn_away(event, step)
    elif isinstance(event, messages.HandOver):
        step.send(messages.Inherit(event.successor, []))
    elif isinstance(event, messages.PingStart):
        expected.pass_ping_on(event, step)
    if isinstance(event, messages.Send):
        step.batch.released_owners.add(sender_owner(event.id))
    if isinstance(event, Cancel):
        step.batch.puts[names.run_record(event.run)][HALT] = None


def refuse(event: ToRun, why: Failure, step: Step) -> None:
    """Tell the client or the parent that sent an event that its run can't be had."""
    if isinstance(event, Request):
        step.notify(event.channel, Reply(event.id, why.code, why.message))
    elif isinstance(event, Follow):
        step.send(ChildEnded(event.parent, event.task, "failed", failure=why))


def _waits_for_reading(run: Run, event: Continue) -> bool:
    """Whether a `Continue` must wait in the backlog until the run has been read.

    A timer's must: if the timer were only set again, it might find the run unread every time that it fired.
    """
    return run.unread is not None and (OPEN in run.unread or (bool(event.until) and _EVENTS in run.asked))


def _continued(run: Run, event: Continue, with_timers: bool, step: Step) -> None:
    if not event.until:
        run.continuing = False
        lateness.note_step(run)
        return
    run.woken = True
    if with_timers:
        lateness.fire_timers(run, event.until, step)


def _catch_up(run: Run, step: Step) -> None:
    """Read the run's round if that is still to do, and then work through its backlog."""
    if run.unread is not None:
        try:
            storage.restore(run, run.unread, step)
        except Pending as pending:
            return step.suspend(run, _EVENTS, pending)
        run.forget_jobs(_EVENTS)
    while run.unread is None and (backlog := run.backlog) and backlog.events:
        if step.is_full:
            return rounds.carry_on(run, step)
        try:
            event = unpack_event(backlog.events[serial := backlog.first])
            if type(event) is Expect:
                if (chosen := expected.next_event(backlog, event, step)) is None:
                    return None
                event = unpack_event(backlog.events[serial := chosen])
            if not _applied(run, cast(ToRun, event), step):
                return None
        except Newer:
            return None
        except Damaged as error:
            rounds.give_up(run, error, step)
        backlog.remove(serial)
    return None


def _applied(run: Run, event: ToRun, step: Step) -> bool:
    try:
        if (type(event) is Done or isinstance(event, AboutTask)) and (cell := run.expecting.get(event.task)):
            try:
                if report := KINDS[type(cell.op)].reports.get(type(event)):
                    report(run, cell, event, step)
            except Exception as error:
                nodes.went_wrong(run, cell, error, step)
        elif type(event) is Continue:
            _continued(run, event, True, step)
        elif run.header.served_by:
            pointers.forward(run, event, step)
        elif isinstance(event, Request):
            _serve(run, event, step)
        elif handler := _HANDLERS.get(type(event)):
            if type(event) is messages.Join and event.claim and event.claim.submission.message:
                rounds.make_every_move(run, True, step)
                lateness.fire_earlier_timers(run, event, step)
            handler(run, event, step)
    except Pending as pending:
        step.suspend(run, _EVENTS, pending)
        return False
    except Exception as error:
        rounds.give_up(run, error, step)
    if run.asked:
        run.forget_jobs(_EVENTS)
    return True


def _serve(run: Run, event: Request, step: Step) -> None:
    event, author = (messages.opened(event), event.author) if isinstance(event, messages.Signed) else (event, None)
    rounds.make_every_move(run, not isinstance(event, Cancel), step)
    lateness.await_messages(run, event, step)
    lateness.fire_earlier_timers(run, event, step)
    try:
        verdict = _HANDLERS[type(event)](run, event, step)
        reply = verdict if isinstance(verdict, Reply) else Reply(event.id, verdict or "")
    except Exception as error:
        why = nodes.blame(error)
        if event.channel:  # its sender may have been told "queued", and be gone
            step.log.append(("request refused", {"run": run.id, "request": type(event).__name__, "code": why.code}))
        reply = Reply(event.id, why.code, why.message)
    journal.note_request(run, event, author, reply, step)
    if isinstance(event, messages.Settle):
        claims.settled(run, step)
    elif run.header.key:  # it may have got its key back for a retry that was then refused
        claims.let_go(run, step)
    step.notify(event.channel, reply)
