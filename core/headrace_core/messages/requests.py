"""What clients ask of runs."""

from headrace_core.errors import Failure
from headrace_core.messages.base import Author, Request, ToRun
from headrace_core.messages.submissions import Message
from headrace_core.packing import pack


class AtIntake(ToRun, tag=80):
    """This run, and perhaps others, have joined their partition's intake."""


class Cancel(Request, tag=6):
    parent: str = ""
    """From a parent, it only applies to a run that this parent started."""
    replaced_by: str = ""
    """The run that is to take its key."""


class Pause(Request, tag=7):
    paused: bool


class Approve(Request, tag=8):
    digest: str
    rejection: Failure | None = None
    """If it is set, the plan is refused instead."""
    sent: float | None = None
    """As a signal's."""


class Signal(Request, tag=9):
    """Settles a wait, found by `token` if there is one and else by `name`."""

    name: str
    token: str
    value: bytes
    failure: Failure | None = None
    sent: float | None = None
    """By the clock of the run's shard. Timers that were due by then go first. By name, it answers no later question."""


class Send(Request, tag=57):
    message: Message
    content: str = ""
    """If the message has an id: its `message_digest`."""


class Receipt(Request, tag=58):
    """Asks which run has accepted the message of the start that it is addressed to."""


class Rerun(Request, tag=10):
    replan: bool = False
    parent: str = ""


class Settle(Request, tag=11):
    node: str
    value: bytes
    failure: Failure | None = None


class Signed(Request, tag=105):
    """Another request, with its author. Format 1's requests are arrays without room for one."""

    author: Author
    request: bytes


def signed(request: Request, author: Author | None) -> Request:
    return Signed(request.run, request.channel, request.id, author, pack(request)) if author else request


class Watch(ToRun, tag=12):
    """Asks for the outcome on one more channel."""

    channel: str
