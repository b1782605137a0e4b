"""What a client asks of a database's transactions, so that a run starts only if the caller's writes are committed."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from headrace_core.errors import HeadraceError
from headrace_core.messages import ScheduleRequest, Submission
from headrace_core.packing import Packed

T = TypeVar("T")

Unsent = dict[str, str]
"""A start has "flow" and "run", a trigger "schedule" and "run", and a schedule's change "schedule"."""
AwaitSent = Callable[[float], bool]
"""Waits at most that many seconds for an outbox to send what it was given, and tells whether it has."""


class Kept(Packed):
    """All that another process needs to send some starts, or one request to a schedule."""

    flow: str
    schedule: str
    events: list[bytes]
    blob_refs: dict[str, set[str]]
    """By owner."""
    blobs: dict[str, bytes]
    """By digest."""


class Written(Protocol):
    """One commit's pages in an outbox, each known by its place. Unless it removes them, they are sent again."""

    def are_ours(self) -> bool:
        """Whether the commit may still send them itself. If it was slow, another process may have taken over."""

    def is_behind(self, schedule: str, place: int) -> bool:
        """Whether an earlier request to this page's schedule is still to be sent."""

    def remove(self, places: Iterable[int]) -> None: ...

    def keep(self, cause: HeadraceError | None) -> AwaitSent:
        """Have the outbox send those that are left, or raise `NotKept`. `cause` is the store's error."""


class Outbox(Protocol):
    """A place in the caller's database for what waits for a commit. It sends whatever the commit's hook doesn't."""

    def is_behind(self, in_order: bool = False) -> bool:
        """Whether this process has met an outage, and what it kept since then is still to be sent.

        For something that must stay `in_order`, anything that this process has kept counts.
        """

    def has_requests(self, schedule: str) -> bool:
        """Whether any process has committed a request to this schedule that is still to be sent."""

    def write(self, pages: Iterable[Kept], database: str) -> Written | None:
        """Add to a transaction that is about to commit. If that can't be done, leave it as it was, and give `None`."""

    def write_after(self, pages: Callable[[], Iterable[Kept]], age: float) -> Written:
        """For a commit of `age` seconds ago that has written nothing. It may raise `NotKept`."""


class NotKept(Exception):
    """Its text says why, and what to do about that."""


class NotYet(Exception):
    """Raised by `Held.send`, if it has an outbox, for something that should wait there although the store is well."""


class Held(ABC):
    """Something that is sent when a transaction commits."""

    in_order = False
    """Whether it must not overtake what its process has committed before."""

    def __init__(self, outbox: Outbox | None, schedule: str = "") -> None:
        self.outbox = outbox
        self.schedule = schedule
        """The name of the schedule that it is for, if any."""
        self.blobs: dict[str, bytes] = {}
        """Large values that later sends of the same commit refer to."""

    @abstractmethod
    def send(self) -> None:
        """Send what is left. A refusal isn't raised, since it must not keep others back. The store's failure is."""

    def left(self) -> list[Unsent]:
        return []

    def to_keep(self) -> Iterable[tuple[Submission | ScheduleRequest, dict[str, set[str]]]]:
        """Each event that is left, with the digests of the blobs that it needs, by owner."""
        return ()

    def end(self, outcome: AwaitSent | HeadraceError) -> None:  # noqa: B027
        """What was left has been kept, or has been given up with this error."""


class Transactions(Protocol):
    """An integration with a database library sets `app.transactions` to one of these."""

    def is_open(self) -> bool:
        """Whether the caller is inside a transaction. It raises for one whose commit can't be waited for."""

    def on_commit(self, held: Held) -> None:
        """Once the caller's transaction commits, give `held` to that commit's `Commit`, after those that came before.

        On a rollback, drop every reference to it.
        """

    def block_in_hook(self) -> AbstractContextManager[object] | None:
        """If the caller is one of the project's own commit hooks: a transaction to hold its starts, not yet entered."""

    def held(self, schedule: str | None = None) -> Sequence[Held]:
        """All that the caller's transaction holds, or only what is for one schedule, oldest first."""

    def in_callers_thread(self, fn: Callable[[], T]) -> Awaitable[T]:
        """For a coroutine: call `fn` in the thread that holds its connections."""

    def under_test(self) -> AbstractContextManager[object]:
        """Entered while a test engine is open. The transaction that wraps a test must not hold starts back."""
