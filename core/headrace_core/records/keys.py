"""A key's record: the run that holds it, and at most one that waits for it."""

from headrace_core import names
from headrace_core.packing import Packed, decoder

SEATS = "k"
"""Holds the `Seats`."""


class Seat(Packed):
    """A run's place at the key. The other fields are those of the newest start that it serves."""

    ticket: bytes
    sender: str
    order: int
    started: float
    joins: int = 0
    """How many claims have been passed to it."""

    @property
    def run(self) -> str:
        return names.task_run(self.ticket)

    def is_newer_than(self, other: "Seat") -> bool:
        """Claims come through different inboxes, so they may arrive in another order than their starts were made."""
        if self.shares_sender(other):
            return self.order > other.order
        return self.started > other.started

    def shares_sender(self, other: "Seat") -> bool:
        return bool(self.sender) and self.sender == other.sender


class Seats(Packed):
    holder: Seat | None = None
    waiter: Seat | None = None
    quiet_at: float | None = None
    """The waiter doesn't begin before this, even if the key is free."""
    waiting_since: float = 0
    last: Seat | None = None
    """The newest run that has succeeded. For the app's retention, it serves any older start that is still on its way.

    Such a start may have waited behind a backlog, or in a shard that was down. It would undo the newer one's work.
    """
    last_left: float | None = None


unpack_seats = decoder(Seats, "A key's record")
