"""A run's side of its key: claiming it, serving the starts that join, and letting go."""

from typing import get_args

from msgspec.structs import replace

from headrace_broker.batch import ORIGIN
from headrace_core.errors import HeadraceError
from headrace_core.failures import is_unknown
from headrace_core.messages import (
    FINISHED,
    ChildSettled,
    Claim,
    Join,
    Joined,
    KeyRule,
    Leave,
    Oversight,
    Served,
    Submission,
    Turn,
)
from headrace_core.packing import pack
from headrace_core.records import HEADER, ChildRecord, Reason, Standing
from headrace_scheduler.machine import files, journal, undo
from headrace_scheduler.machine.instructions import Pending, RunKey
from headrace_scheduler.machine.kinds.call.attempts import unsettled
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


def must_wait(run: Run, step: Step) -> bool:
    """Whether the run can be neither planned nor ended yet. The first time, this claims its key, if it has one."""
    header, origin = run.header, run.origin
    if header.key:
        return is_asking(run) or (header.key.state == "waiting" and not header.stop)
    rule = step.surroundings.key_rule(origin.flow)
    if origin.repeats and not (rule and rule.then != "join"):
        header.key = Standing("", KeyRule("join"), b"")  # Requests wait, as they do for a key's answer.
        step.send(Served(run.id, origin.repeats))
        return True
    if not rule or origin.batch or header.round or header.stop or header.hold:
        return False
    _claim(run, run.ask(RunKey()), rule, step)
    return True


def claim_chosen_key(run: Run, step: Step) -> None:
    """For a start whose sender chose its key. It claims that on arrival, so that such claims keep their order."""
    _claim(run, run.origin.key, KeyRule("join"), step)


def is_asking(run: Run) -> bool:
    """Until its key has answered, the run may yet turn out to be served by another, so requests must wait."""
    return run.header.key is not None and run.header.key.state == "asking"


def regain(run: Run, step: Step) -> None:
    """Before a retry: get the key back, or refuse the retry."""
    standing = run.header.key
    if standing and standing.state == "holding" and run.mailbox and run.mailbox.count and run.mailbox.state.successor:
        raise _held_by(run.mailbox.state.successor)
    if standing and standing.state == "left":
        _claim(run, standing.key, standing.rule, step, retry=True)
        raise Pending
    if standing and standing.state == "refused":
        standing.state = "left"
        raise _held_by(standing.behind)
    if run.mailbox:
        run.mailbox.state.successor = ""


def turned(run: Run, event: Turn, step: Step) -> None:
    header, standing = run.header, run.header.key
    if not standing or standing.ticket != event.ticket or standing.state == "left":
        return
    standing.state, standing.behind, standing.until = event.state, event.behind, event.until
    header.hold = Reason.KEY if event.state == "waiting" else None
    for follower in header.followers if event.behind else ():  # a parent may be waiting for itself
        step.send(Joined(follower.parent, follower.task, shared=True))
    if run.unread is not None:  # nothing else saves the header of a run whose round is still being read
        step.batch.puts[run.record][HEADER] = run.saved.header = pack(header)


def joined(run: Run, event: Join, step: Step) -> None:
    standing, claim = run.header.key, event.claim
    if not standing or standing.ticket != event.ticket or (standing.state == "left" and not event.late):
        turn_away(event, step)
    elif claim and run.header.stop:  # whoever starts it now wants the work done, so that start comes next
        step.send(replace(claim, declined=event.ticket))
    elif claim:
        if event.renews:
            _take_arguments(run, claim.submission, step)
            standing.until = event.until
        standing.has_client |= not claim.submission.parent
        journal.note_joined(run, claim.submission, step)
        step.send(Served(claim.submission.run, run.id))


def turn_away(event: Join, step: Step) -> None:
    """The run has left the key, or is gone. The claim goes back to the key, unless this run has done its work."""
    step.send(Leave(event.key, event.ticket))
    if event.claim:
        step.send(Served(event.claim.submission.run, event.run) if event.late else event.claim)


def let_go(run: Run, step: Step) -> None:
    """Free the key of a run that has ended, unless a person must first put something right."""
    standing = run.header.key
    if not standing or standing.state not in ("holding", "waiting") or run.header.state not in FINISHED:
        return
    if run.mailbox and run.mailbox.keeps_key:
        return
    unique = not standing.rule.period
    half_undone = standing.rule.then == "replace" and any(map(undo.failed, run.root.walk()))
    if run.header.abandoned or not (run.header.failure and unique and (half_undone or _is_in_doubt(run))):
        standing.state = "left"
        supersedes = run.header.state == "succeeded" and standing.rule.then != "join"
        step.send(Leave(standing.key, standing.ticket, standing.joins if run.origin.key else None, supersedes))


def settled(run: Run, step: Step) -> None:
    """A person has settled an unknown outcome. If it was the last, the run and its ancestors may free their keys."""
    let_go(run, step)
    if run.origin.parent and not _is_in_doubt(run):
        step.send(ChildSettled(run.origin.parent, run.id))


def child_settled(run: Run, event: ChildSettled, step: Step) -> None:
    for cell in run.root.walk():
        if isinstance(cell.record, ChildRecord) and cell.record.child == event.child and not cell.record.settled:
            cell.record.settled = True
            run.changed[cell] = None
            settled(run, step)


def _held_by(holder: str) -> HeadraceError:
    message = f"Run {holder} has this run's key now. Retry once that has ended, or cancel it first."
    return HeadraceError("key_held", message, {"run_id": holder})


def _is_in_doubt(run: Run) -> bool:
    records = (cell.record for cell in run.root.walk())
    children = (record for record in records if isinstance(record, ChildRecord) and not record.settled)
    return bool(unsettled(run)) or any(is_unknown(child.failure) for child in children)


def _claim(run: Run, key: str, rule: KeyRule, step: Step, *, retry: bool = False) -> None:
    header, origin, ticket = run.header, run.origin, step.ids.issue(run.id, step.now)
    header.key = Standing(key, rule, ticket, has_client=bool(header.key and header.key.has_client))
    started = min(origin.order / 1e6 or header.created, header.created)
    step.send(Claim(key, ticket, rule, origin, started, retry))


def _take_arguments(run: Run, newer: Submission, step: Step) -> None:
    """Give a run that hasn't been planned yet the arguments of a newer start.

    If either start needs approval or oversight, the run does.
    """
    digests = files.digests(run, newer.workspace)
    step.reference(run.record, newer.arguments + newer.workspace, digests)
    run.origin = replace(
        run.origin,
        arguments=newer.arguments,
        untyped=newer.untyped,
        workspace=newer.workspace,
        approval=run.origin.approval or newer.approval,
        oversight=max(run.origin.oversight, newer.oversight, key=get_args(Oversight).index),
        racing=run.origin.racing or newer.racing,
        priority=max(run.origin.priority, newer.priority),
    )
    step.batch.puts[run.record][ORIGIN] = pack(run.origin)
    run.reset()
