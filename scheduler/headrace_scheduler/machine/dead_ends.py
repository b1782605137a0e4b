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
    around = [scope.owner for scope in cell.scope.outwards() if type(scope) is ArmScope and scope.owner]
    return [cell, *around] if isinstance(cell.op, Finish) else around


def _check_race(run: Run, ends: list[AnyCell], step: Step) -> None:
    failures = [why for end in ends if end.record.state == "skipped" and (why := arm_of(end).failure)]
    if not failures:
        return
    arms = [arm_of(end) for end in ends if end.record.state not in SETTLED]
    if any(arm.closed or _has_obstacle(run, arm) for arm in sorted(arms, key=lambda arm: arm.obstacle is None)):
        return
    waits = [[cell for cell in arm.walk() if _is_endless(run, cell)] for arm in arms]
    for wait in (wait for each in waits for wait in each) if all(waits) else ():
        kind_of(wait).release(run, wait, step)
        wait.record.failure = failures[0]  # unlike `fail`, this keeps the name of the node where it began
        wait.record.secondary = not route(run, wait, failures[0])
        settle(run, wait, "failed", step)


def _has_obstacle(run: Run, arm: ArmScope) -> bool:
    """An arm's legs are too many to go through each time that one moves, so the search goes on where it stopped."""
    if arm.obstacle is None or not _is_obstacle(run, arm.obstacle, arm):
        arm.obstacle = _next_obstacle(run, arm)
    if arm.obstacle is None:
        arm.unsearched = arm.walk()
        arm.obstacle = _next_obstacle(run, arm)
    return arm.obstacle is not None


def _next_obstacle(run: Run, arm: ArmScope) -> AnyCell | None:
    return next((cell for cell in arm.unsearched if _is_obstacle(run, cell, arm)), None)


def _is_obstacle(run: Run, cell: AnyCell, arm: ArmScope) -> bool:
    """Whether it may move its arm on, or is a call that has been made, which may bring a signal."""
    record = cell.record
    if record.state == "failed" or (isinstance(cell.op, Call | Child) and record.attempts):
        return True
    if isinstance(cell.scope, Awaited) and cell.scope.body.history.news:  # Its body has drifted, or lacks room.
        return True
    return not (record.state in SETTLED or _is_endless(run, cell) or _waits_inside(cell, arm))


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
