"""A race whose arms have either failed, or only wait for something that may never come, such as a stop button.

It would hide the failure for ever. So those waits fail with that failure, and the race then fails as any other does.
"""

from typing import cast

from headrace_core.flow.graph import Call, Child, Finish, Receive, Wait
from headrace_core.records import SETTLED, Reason
from headrace_scheduler.machine.cells import AnyCell, ArmScope, arm_of
from headrace_scheduler.machine.growth import Awaited
from headrace_scheduler.machine.kind import kind_of
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import route, settle
from headrace_scheduler.machine.step import Step


def watch(run: Run, finish: AnyCell) -> None:
    """An arm has ended without winning."""
    run.stirred = run.stirred or []
    run.stirred.append(finish)


def note_wait(run: Run, wait: AnyCell) -> None:
    if run.stirred is not None:
        run.stirred.append(wait)


def check(run: Run, step: Step) -> None:
    """Look at the races that have moved. The run must be at rest, or an arm might yet go on from what has ended."""
    stirred, run.stirred = run.stirred or [], []
    finishes = (finish for cell in stirred for finish in _finishes_around(cell))
    for race in dict.fromkeys(finish.frame[cast(Finish, finish.op).race] for finish in finishes):
        if race.record.state not in SETTLED:
            _check_race(run, race.needs(), step)


def _finishes_around(cell: AnyCell) -> list[AnyCell]:
    """An arm's legs are too many to look at each time that one moves."""
    around = [scope.owner for scope in cell.scope.outwards() if type(scope) is ArmScope and scope.owner]
    own = [cell] if isinstance(cell.op, Finish) else []
    return own + [finish for finish in around if len(finish.frame.legs) >= len(cell.frame.legs)]


def _check_race(run: Run, ends: list[AnyCell], step: Step) -> None:
    failures = [why for end in ends if end.record.state == "skipped" and (why := arm_of(end).failure)]
    if not failures:
        return
    arms = [arm_of(end) for end in ends if end.record.state not in SETTLED]
    waits = [_endless_waits(run, arm) for arm in arms]
    for wait in (wait for each in waits for wait in each) if all(waits) else ():
        kind_of(wait).release(run, wait, step)
        wait.record.failure = failures[0]  # unlike `fail`, this keeps the name of the node where it began
        wait.record.secondary = not route(run, wait, failures[0])
        settle(run, wait, "failed", step)


def _endless_waits(run: Run, arm: ArmScope) -> list[AnyCell]:
    """There are none if anything else may move the arm on, or if it has made a call, which may bring a signal."""
    waits = []
    for cell in () if arm.closed else arm.walk():
        record = cell.record
        if record.state == "failed" or (isinstance(cell.op, Call | Child) and record.attempts):
            return []
        if isinstance(cell.scope, Awaited) and cell.scope.body.history.news:  # Its body has drifted, or lacks room.
            return []
        if _is_endless(run, cell):
            waits.append(cell)
        elif record.state not in SETTLED and not _waits_inside(cell, arm):
            return []
    return waits


def _is_endless(run: Run, cell: AnyCell) -> bool:
    op, reason = cell.op, cell.record.reason
    if isinstance(op, Receive) and run.mailbox and run.mailbox.has(op.name):
        return False
    return isinstance(op, Wait | Receive) and op.timeout is None and reason in (Reason.SIGNAL, Reason.MESSAGE)


def _waits_inside(cell: AnyCell, arm: ArmScope) -> bool:
    """Whether only other cells of its arm keep it from settling."""
    if cell.record.state == "pending":
        unmet = [need for need in cell.needs() if need.record.state not in SETTLED]
        return bool(unmet) and all(arm in need.scope.outwards() for need in unmet)
    return bool(cell.open)
