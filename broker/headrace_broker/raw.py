"""A store as `headrace copy` sees it: its gate, and all that it holds, in terms that every kind of store shares."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from headrace_broker.batch import Batch
from headrace_broker.gate import Gate
from headrace_broker.store import Store


class Field(NamedTuple):
    record: str
    field: str
    value: bytes


class Score(NamedTuple):
    name: str
    """Of the index."""
    member: str
    score: float


class WaitingTask(NamedTuple):
    subqueue: str
    id: bytes
    priority: int
    data: bytes


class Message(NamedTuple):
    inbox: str
    data: bytes


class BlobRef(NamedTuple):
    owner: str
    digest: str


class Blob(NamedTuple):
    digest: str


Item = Field | Score | WaitingTask | Message | BlobRef | Blob


class RawStore(Protocol):
    """One shard of a store, whether it is open or shut. Reaching it doesn't upgrade an older format."""

    @property
    def address(self) -> str: ...

    @property
    def store(self) -> Store:
        """For its health and its blobs, which can be read and written while it is shut."""

    def gate(self) -> Gate | None: ...

    def live_members(self) -> list[str]:
        """In any format."""

    def older_clients(self) -> int:
        """How many clients of 0.1.0 are connected that could start runs even if it were shut."""

    def swap_gate(self, expected: Gate | None, new: Gate | None, *, confirm: bool = False) -> bool:
        """Replace the gate if it is `expected`, and tell whether it is now `new`. Safe to repeat.

        A store that lists any member can't be shut. Shutting it ends every consumer. With `confirm`, this and all
        earlier writes would survive a crash or a failover, unless the store's `durability` has a problem.
        """

    def items(self) -> Iterator[Item]:
        """All that it holds but members and their claims, a bounded page at a time.

        Blobs come before the references to them, and the messages of an inbox come in their order.
        """

    def admit(self, gate: Gate, batch: Batch) -> bool:
        """Apply a batch if the store has this gate, and tell if it did. Raises `store_full` at the memory limit."""

    def clear(self, gate: Gate) -> bool:
        """Delete all that it holds, for as long as it has this gate. Tells whether it had to the end."""

    def close(self) -> None: ...
