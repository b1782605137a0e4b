"""Between a run and its key, for unique, debounce and `client.send`."""

from typing import Literal

from headrace_core.errors import Failure
from headrace_core.messages.base import ToCoordinator, ToRun
from headrace_core.messages.submissions import Message, Submission
from headrace_core.packing import Packed

KeyStatus = Literal["asking", "waiting", "holding", "refused", "left"]


class KeyRule(Packed):
    """A `Unique` or a `Debounce`, as plain data. A debounced run follows, after a `period` of quiet."""

    then: Literal["join", "replace", "follow"]
    period: float = 0
    max_wait: float | None = None


class ToKey(ToCoordinator):
    prefix = "key:"


class Claim(ToKey, tag=65):
    """Gets a `Turn` from the key, or `Served` from another run."""

    ticket: bytes
    rule: KeyRule
    submission: Submission
    started: float
    """When its start was made, by the store's clock."""
    retry: bool = False
    """A run that had the key wants it back, at once or not at all."""
    declined: bytes = b""
    """The ticket of a run that it can't join, because that run is being stopped or is gone."""


class Leave(ToKey, tag=66):
    ticket: bytes
    joins: int | None = None
    """If given, the run leaves only if the key has passed it just this many claims, so that none is on its way."""
    supersedes: bool = False
    """The run has succeeded under a rule by which the newest start wins, so no older start may run after it."""


class Quiet(ToKey, tag=67):
    """A debounce's period may be over."""


class Forget(ToKey, tag=76):
    """The key need no longer remember its last run, if that left it by this time."""

    until: float


class Turn(ToRun, tag=68):
    ticket: bytes
    state: KeyStatus
    behind: str = ""
    """The run that has the key, if that is another."""
    until: float | None = None
    """When its quiet period ends."""


class Join(ToRun, tag=69):
    """Asks the run with this `ticket` to serve another start too. Without a claim, it only checks that it is there."""

    key: str
    ticket: bytes
    claim: Claim | None = None
    renews: bool = False
    """The run is still waiting, and is to take that start's arguments."""
    until: float | None = None
    late: bool = False
    """The run has succeeded already, but that start is older than its own."""


class Served(ToRun, tag=70):
    """Tells a start, and then the clients that wait for it, which run serves it."""

    by: str
    refusal: Failure | None = None
    """If given, that run has refused the start's message, so nothing serves it."""


class HandOver(ToRun, tag=59):
    """The key has passed to a successor, and no more claims will come. The run is to send it the unread messages."""

    successor: str


class MessagePage(Packed):
    """Unread messages in a blob. A backlog passes from one successor to the next by reference, a page at a time."""

    stored: bytes
    """A reference to the packed list."""
    first: int
    """The lowest serial number in it."""
    count: int
    size: int
    names: tuple[str, ...]


class Inherit(ToRun, tag=60):
    """Gives a successor its turn, and its first messages."""

    messages: list[Message]
    pages: list[MessagePage] = []  # noqa: RUF012  (msgspec copies an empty default)
    accepted: int = 0
    """The serial number for its next message."""


class Expect(ToRun, tag=110):
    """A start with a message is on its way to this run's key. Later events are to wait for it."""

    key: str
    start: str


class PingStart(ToRun, tag=111):
    """Goes from a run that expects this start's message, by way of `PingKey`, back to that run as a `Pong`."""

    key: str
    expecting: str


class PingKey(ToKey, tag=112):
    start: str
    expecting: str


class Pong(ToRun, tag=113):
    """If the key has passed that start's message to this run, its `Join` has come by now."""

    start: str
