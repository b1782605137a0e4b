"""Keeping a message by key ahead of what was sent to its run afterwards.

The message goes by way of its start and its key, so a later answer or timer would reach the run first. A sender that
has no receipt therefore puts an `Expect` in the run's inbox. That waits in the run's backlog, with all that is behind
it, and the message takes its place when it comes.

The message may have come already, or gone to another run. So the run sends a ping along the same way, and the wait ends
with the `Pong`. The ping waits in no backlog. It is sent again now and then, and whenever the run is loaded, since a
shard may lose its keys, and a `Pong` is dropped if the run has left for the history database.
"""

from contextlib import suppress

from headrace_core.messages import Expect, Join, PingKey, PingStart, Pong, unpack_event
from headrace_core.packing import Unreadable
from headrace_scheduler.machine.backlog import Backlog
from headrace_scheduler.machine.step import Step

_PING_SECONDS = 60.0


def ping(backlog: Backlog, event: Expect, step: Step) -> None:
    """It goes to the start first, which may still be in an intake, and claims its key only once it is taken in."""
    backlog.ping_at = step.now + _PING_SECONDS
    step.send(PingStart(event.start, event.key, event.run))


def pass_ping_on(event: PingStart, step: Step) -> None:
    step.send(PingKey(event.key, event.run, event.expecting))


def next_event(backlog: Backlog, first: Expect, step: Step) -> int | None:
    """The serial number of the event to take while an `Expect` is first, or `None` to wait.

    The key's earlier messages come forward with the expected one. Later ones stay behind what was sent before them.
    """
    _look_through(backlog)
    if backlog.joins.get(first.start) in backlog.events:
        while (serial := next(iter(backlog.joins.values()))) not in backlog.events:
            backlog.joins.popitem(last=False)
        return serial
    if first.start in backlog.pongs:
        return backlog.first
    if step.now >= backlog.ping_at:
        ping(backlog, first, step)
    return None


def _look_through(backlog: Backlog) -> None:
    for serial, data in backlog.unseen():
        with suppress(Unreadable):  # It is dealt with in its turn.
            match unpack_event(data):
                case Join(claim=claim) if claim and claim.submission.message:
                    backlog.joins[claim.submission.run] = serial
                case Pong(start=start):
                    backlog.pongs.add(start)
