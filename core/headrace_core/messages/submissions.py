"""The message that starts a run, and its parts."""

from typing import Literal

from headrace_core.messages.base import Author, ToRun
from headrace_core.packing import Packed

Oversight = Literal["", "additions", "all"]

LONG_STREAK = 32
"""From this `Submission.streak` on, a sender counts as pouring starts in."""


class BatchItem(Packed):
    ticket: bytes
    """Its caller waits for reports of a task with this id."""
    value: bytes
    owner: str
    """Its caller's round, which will need the blobs of its result."""
    priority: int
    tenant: str
    weight: int
    node: str = ""
    """Its caller's node. With `owner`, this names the item in every batch that it is tried in."""
    first_owner: str = ""
    """Its caller's `Run.first_owner`, which then takes the place of `owner` in that name."""
    given_secrets: bool = False
    """As in `Task`."""
    key_holders: tuple[str, ...] = ()
    """Its caller's, as in `Task`."""


class BatchOrigin(Packed):
    """What the run of one batch is to do."""

    action: str
    op: bytes
    """The packed `Call` of its one node."""
    parameter: str
    items: list[BatchItem]
    fingerprint: str
    losses: int = 0
    """For half of a batch that kept losing its worker: the count that it begins with."""
    taker: str = ""
    """The `CallRecord.taker` of all its items."""


class Message(Packed):
    """A value for a run's mailbox."""

    name: str
    value: bytes
    id: str = ""
    """Its sender's own, if it has one."""
    sent: float = 0
    """By the store's clock. If its sender doesn't set it, the mailbox that accepts it does."""
    serial: int = 0
    """Set by that mailbox."""


class TickTime(Packed):
    """The tick of a schedule that a run is for."""

    local: str
    """ISO 8601, with the zone's offset."""
    zone: str


class Submission(ToRun, tag=0):
    """Starts a run, and stays with it as its origin."""

    secret: bytes
    """Random. Tokens and per-node keys derive from it, so a reused run id shares none with its predecessor."""
    flow: str
    arguments: bytes
    channel: str = ""
    """Where the outcome is pushed."""
    priority: int = 0
    payload: str = ""
    """If the run's id was chosen or derived: the digest by which a second start is joined or refused."""
    parent: str = ""
    untyped: bool = False
    """Sent by a client without the app's code, so its arguments have yet to be read as the flow's types."""
    delay: float = 0
    deadline: float | None = None
    approval: bool = False
    tags: tuple[str, ...] = ()
    workspace: bytes = b""
    """A packed `Manifest`, or a reference to one."""
    trace: dict[str, str] | None = None
    retried: bool = False
    """It is a child that a retry has started anew, so it retries the failed runs that it joins by key."""
    order: int = 0
    """Its sender's time in microseconds, made unique. It orders runs that arrive together in several inboxes."""
    streak: int = 0
    """How many starts its sender had just made, one after another, without waiting for any run."""
    at: float = 0
    """The time before which it doesn't begin. Unlike `delay`, it doesn't depend on when a scheduler first sees it."""
    racing: bool = False
    """It is a child in an arm of a race, or below one, so it may do nothing irreversible."""
    key: str = ""
    """The `run_key` that it must claim, if its sender chose one. Else its flow's `unique` or `debounce` gives it."""
    queue: str = ""
    """In place of its flow's placement or, if it is a single action, of that action's queue."""
    tenant: str = ""
    weight: int = 1
    """How many tasks the tenant gets in one turn."""
    batch: BatchOrigin | None = None
    """Set if the run is the shared attempt of a batch's items."""
    oversight: Oversight = ""
    """For a child: which of its plans need approval, because an ancestor's do. See `oversight.py`."""
    message: Message | None = None
    """What `client.send` has for the run that holds `key`, whether that turns out to be this one or another."""
    follows: bytes = b""
    """The ticket of the ended run whose key and unread messages this one takes over."""
    author: Author | None = None
    actor_message: bytes = b""
    """Set if `flow` is a Dramatiq actor: its message, encoded or as a reference. `arguments` is then only for show."""
    under_key: bool = False
    """It is a child of a run that has a `unique` or `debounce` key, or is below one."""
    first_secret: bytes = b""
    """For a child that is run anew, or is below one: the `secret` of the first run in its place."""
    given_secrets: bool = False
    """Its parent may have secrets, and may have passed them on under any name."""
    tick: TickTime | None = None
    made_under: tuple[str, ...] = ()
    """The `key_holders` of the task or the parent that started it. It asks for more work, so none of them serves it."""
    repeats: str = ""
    """An earlier attempt's equal start. That run serves this one, unless the flow lets the newest start win."""
    message_id: str = ""
    """That of `actor_message`, for searches."""

    def begins(self, created: float) -> float:
        return max(created + self.delay, self.at)
