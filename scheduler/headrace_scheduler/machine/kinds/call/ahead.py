"""An irreversible call's task that is queued ahead of its places in limits.

Its worker may wait a second for the store to confirm its intent, and a place would stand idle for that long. So a limit
invites the calls that it will soon let in. Each keeps its ticket in line, and queues a task that is `ahead`. The worker
claims that, confirms its intent, and reports `Ready`. It starts only on an `Admission`, sent once the call holds
all its places.

The cell is `queued` throughout, so claims, start marks and losses work as they do for any irreversible task. An
invitation or an admission may be lost: the task then comes back, and the call goes the ordinary way.
"""

from headrace_core.messages import AboutTask, Admission, Granted, Invited, Ready
from headrace_core.records import Ahead, Reason
from headrace_scheduler.machine.instructions import NodeError
from headrace_scheduler.machine.kinds.call import permits, tasks
from headrace_scheduler.machine.kinds.call.permits import CallCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_SHARE_OF_WAIT = 2 / 3


def invited(run: Run, cell: CallCell, event: Invited, step: Step) -> None:
    record = cell.record
    unusual = cell.node.files or run.origin.batch or record.losses or record.declines
    if record.state != "waiting" or not record.wanted or unusual or _is_held_up(run, cell):
        return
    try:
        needs = permits.needs(run, cell, arguments := tasks.arguments_of(run, cell, step))
    except NodeError:  # It meets that again when it has its place.
        return
    asked = [permit.semaphore for permit in (*record.permits, record.wanted)]
    record.ahead = Ahead(tuple(need for need in needs if need.semaphore not in asked))
    tasks.dispatch(run, cell, arguments, {}, "", step)
    permits.recount(cell, step)


def ready(run: Run, cell: CallCell, event: Ready, step: Step) -> None:
    record = cell.record
    if not record.ahead:
        return step.notify(event.worker, Admission(event.task, admitted=False))
    record.ahead.worker, record.usable_from = event.worker, step.now
    run.changed[cell] = None
    return tell_worker(run, cell, step)


def granted(run: Run, cell: CallCell, event: Granted, step: Step) -> None:
    record = cell.record
    if not (ahead := record.ahead):
        return permits.granted(run, cell, event, step)
    if not record.permits:
        record.usable_from = step.now
    permits.take_grant(run, cell, event)
    run.changed[cell] = None
    if not ahead.needs:
        return tell_worker(run, cell, step)
    need, ahead.needs = ahead.needs[0], ahead.needs[1:]
    permits.join_line(run, cell, need, step)
    return None


def tell_worker(run: Run, cell: CallCell, step: Step) -> None:
    """Have the worker start the task or hand it back, if it is time for either."""
    record = cell.record
    if record.ahead and ((held_up := _is_held_up(run, cell)) or not record.wanted):
        step.notify(record.ahead.worker, Admission(record.task, admitted=not held_up))


def came_back(run: Run, cell: CallCell, step: Step) -> None:
    """Its task never started, so it goes on waiting in the line that it is in."""
    record = cell.record
    record.ahead = record.usable_from = None
    if not record.wanted:
        return run.start_over(cell)
    record.task = record.wanted.ticket
    run.update(cell, "waiting", Reason.LIMIT)
    permits.recount(cell, step)
    if cell.scope.closed:
        run.agenda.append(cell)
    return None


def note_start(cell: CallCell, started: float) -> None:
    """An attempt that needed an intent has started, so its release will say for how long it needed its place.

    Under a rate too, most calls pass at once and a few wait long, so one call's wait says little. Each counts a share
    of the mean wait instead. With all of it, too few would be invited to have the rate's next burst ready.
    """
    record, limits = cell.record, cell.op.limits
    places = min((limit.concurrency for limit in limits if limit.concurrency), default=0)
    interval = max((limit.per / limit.rate for limit in limits if limit.rate), default=0)
    mean_wait = places * interval
    record.usable_from = started - mean_wait * _SHARE_OF_WAIT if mean_wait else record.usable_from or started


def stop_waiting(run: Run, cell: CallCell, step: Step) -> None:
    """Its task has started or ended. It is in a line only if the store lost the grant, or the task failed unrun."""
    cell.record.ahead = None
    permits.leave_line(run, cell.record, step)


def lost_its_answer(run: Run, cell: CallCell, event: AboutTask, step: Step) -> bool:
    """Whether this report stands for a damaged message of a semaphore. If so, the task is called back."""
    record = cell.record
    if not record.ahead or event.task == record.task:
        return False
    step.notify(record.ahead.worker, Admission(record.task, admitted=False))
    stop_waiting(run, cell, step)
    run.changed[cell] = None
    return True


def _is_held_up(run: Run, cell: CallCell) -> bool:
    return bool(cell.scope.closed or run.header.paused or run.header.hold)
