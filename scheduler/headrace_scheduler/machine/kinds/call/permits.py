"""A call's side of the semaphores behind its memo lock and its limits."""

from collections.abc import Callable

from headrace_core import names
from headrace_core.flow.graph import Call
from headrace_core.messages import AboutTask, Acquire, CountHeld, Granted, InLine, Release
from headrace_core.records import CallRecord, Need, Permit, Reason, Semaphore
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.instructions import LimitKey
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

CallCell = Cell[Call, CallRecord]


def within_limits(run: Run, cell: CallCell, arguments: bytes, step: Step) -> bool:
    return all(acquire(run, cell, need, step) for need in needs(run, cell, arguments))


def needs(run: Run, cell: CallCell, arguments: bytes) -> list[Need]:
    """Rates come last, so that a place in one isn't spent on waiting at another semaphore."""
    op = cell.op
    limits = [
        (limit, run.ask(LimitKey(op.action, limit.name, arguments)) if limit.keyed else "") for limit in op.limits
    ]
    needed = [Need(Semaphore("limit", each.name, key), each.concurrency) for each, key in limits if each.concurrency]
    return needed + [Need(Semaphore("rate", each.name, key), each.rate, each.per) for each, key in limits if each.rate]


def acquire(run: Run, cell: CallCell, need: Need, step: Step) -> bool:
    """Tells whether the cell holds a permit of the semaphore. If not, it now waits for one."""
    record = cell.record
    if any(permit.semaphore == need.semaphore for permit in record.permits):
        return True
    record.ready = record.ready or step.now
    record.task = join_line(run, cell, need, step)
    run.update(cell, "waiting", Reason.LOCK if need.semaphore.kind == "memo" else Reason.LIMIT)
    return False


def join_line(run: Run, cell: CallCell, need: Need, step: Step) -> bytes:
    """Gives the ticket."""
    record = cell.record
    ticket = step.ids.issue(run.id, step.now, record.task, run.origin.tenant, run.origin.weight)
    record.wanted, record.in_line = Permit(need.semaphore, ticket), False
    run.expecting[ticket] = cell
    step.send(Acquire(need.semaphore.id, ticket, need.capacity, need.cooldown, run.priority(cell), _counted_in(cell)))
    return ticket


def recount(cell: CallCell, step: Step) -> None:
    """A call in a line has got a task or lost it. It must not count both as held and as a task."""
    if wanted := cell.record.wanted:
        step.send(CountHeld(wanted.semaphore.id, wanted.ticket, _counted_in(cell)))


def _counted_in(cell: CallCell) -> str:
    subqueue = names.subqueue(cell.op.queue, cell.op.action, cell.op.tier)
    return names.ahead_of_limit(subqueue) if cell.record.ahead else subqueue


def leave_line(run: Run, record: CallRecord, step: Step) -> None:
    if wanted := record.wanted:
        run.expecting.pop(wanted.ticket, None)
        step.send(Release(wanted.semaphore.id, wanted.ticket))
        record.wanted = None


def in_line(run: Run, cell: CallCell, event: InLine, step: Step) -> None:
    cell.record.in_line = True
    run.changed[cell] = None


def granted(run: Run, cell: CallCell, event: Granted, step: Step) -> None:
    take_grant(run, cell, event)
    run.start_over(cell)


def take_grant(run: Run, cell: CallCell, event: Granted) -> None:
    record = cell.record
    del run.expecting[event.task]
    if event.held and record.wanted:
        record.permits += (record.wanted,)
    record.wanted = None


def release(
    record: CallRecord, step: Step, only: Callable[[Semaphore], bool] | None = None, *, published: bool = False
) -> None:
    """Let go of the permits that a call holds, or of those that `only` picks."""
    held, used = record.permits, None
    if record.usable_from is not None:
        used = max(step.now - min(record.usable_from, record.started or step.now), 0)
        record.usable_from = record.usable_from if only else None
    record.permits = tuple(permit for permit in held if only and not only(permit.semaphore))
    for permit in held:
        if not only or only(permit.semaphore):
            step.send(Release(permit.semaphore.id, permit.ticket, published and permit.semaphore.kind == "memo", used))


def release_all(record: CallRecord, step: Step) -> None:
    """Leave the line that the call is in, too."""
    if record.wanted:
        record.permits, record.wanted = (record.wanted, *record.permits), None
    release(record, step)


def leave_with_task(run: Run, record: CallRecord) -> None:
    """A call is ending while its attempt may still be running. That keeps its places in limits until it ends too."""
    if limits := [permit for permit in record.permits if permit.semaphore.kind != "memo"]:
        releases = tuple(Release(permit.semaphore.id, permit.ticket) for permit in limits)
        run.header.unreleased = {**(run.header.unreleased or {}), record.task: releases}
        record.permits = tuple(permit for permit in record.permits if permit not in limits)


def task_ended(run: Run, event: AboutTask, step: Step) -> None:
    """The last report of a task that no cell waits for."""
    if unreleased := run.header.unreleased:
        for message in unreleased.pop(event.task, ()):
            step.send(message)
