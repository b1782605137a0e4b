"""The store protocol. A store keeps bytes under names, and knows nothing of flows.

One store object serves one app. It is safe to share between threads, and to keep using after a fork.

A call that can't reach the server raises `store_unavailable`. It may have taken effect all the same, so each
operation says what repeating it does. The store never repeats one by itself. A request that the server would
refuse again raises `store_refused`, which is no outage.

A write may have any size, and is atomic all the same.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from headrace_broker.batch import Batch, Creation, Delivery, Durability, Health, Member, Report

FORMAT = 2
"""Recorded on first use. A store with a higher one is refused with `store_too_new`.

Opening a store with a lower one raises it in one atomic step, which also stops the older processes that are connected.
"""

CHUNK_BYTES = (1 << 20) - 256
"""No single write to a blob is larger, so that none stalls the server.

With Redis's header a chunk still fits in 1 MiB. For one byte more, its allocator would take 1.25 MiB.
"""

ELSEWHERE = b"\xc1headrace blob at "
"""For a blob that is kept at a URL, the store has this and then the path, which begins with the digest and a slash."""

Finish = Callable[[], None]
"""Completes a write that has been sent. After an outage it may be called again."""

BlobRefs = Mapping[str, Collection[str]]
"""As `Batch.blob_refs`."""
TaskBlobRefs = Mapping[bytes, BlobRefs]
"""By the id of a task, those that its report brings."""
Meanwhile = Callable[[], object]
"""Work for the calling thread to do while it waits for the store's reply."""


class Deposed(Exception):
    """The consumer may write no more: another member took its inboxes, or the store lost one of its commits."""


class Consumer(Protocol):
    """One member's exclusive right to consume some inboxes. It belongs to one thread, except for `wake`.

    Its writes are fenced: one that is sent again takes effect once, and one after a take-over, or after a failover
    that rewound the store, raises `Deposed`.
    """

    @property
    def inboxes(self) -> frozenset[str]: ...

    def rebalance(self, candidates: Sequence[str], share: int) -> None:
        """Consume `share` of `candidates`: give up the surplus, or take those that are free or whose member is dead.

        Taking an inbox from a dead member deposes that member's consumer. The last delivery must have been committed,
        or this raises `RuntimeError`: `exchange` with a `limit` of 0 commits it and fetches no other. After
        `store_unavailable`, call again.
        """

    def exchange(self, batch: Batch | None, limit: int, timeout: float, *, ahead: bool = False) -> Delivery:
        """Commit `batch` together with the removal of the last delivery, then wait for the next delivery.

        `None` commits nothing, and leaves the last delivery in the inboxes. Up to about `limit` messages and 4 MiB
        come back, shared fairly between inboxes, as soon as there is one. An empty delivery comes within a few
        milliseconds of `timeout` (0: at once).
        After `store_unavailable`, call again with the same batch: it takes effect once.

        With `ahead`, messages that are waiting already may come back while the commit is still under way, and so may
        the empty delivery for a `limit` of 0. The calling thread's next use of the store waits for the commit. If it
        failed, that raises, and the consumer is deposed.
        """

    def confirm(self) -> None:
        """Wait for a commit that is under way. A thread that takes the consumer over must call this first."""

    def wake(self) -> None:
        """Make the current or the next `exchange` return without waiting."""

    def close(self) -> None:
        """Free the inboxes. A delivery that wasn't committed goes to their next consumer.

        After `store_unavailable`, they come free when the lease ends.
        """


Reporter = Callable[[Sequence[Report], TaskBlobRefs | None], list[bool]]


class Claimer(Protocol):
    """One worker's view of the subqueues that it serves. It belongs to one thread, except for `wake`."""

    @property
    def cautions(self) -> Sequence[str]:
        """The members of `CAUTIONS` that were in force when it last took tasks."""

    def claim(self, limit: int, timeout: float, first: Callable[[Reporter | None], None] | None = None) -> list[bytes]:
        """Take the data of up to `limit` tasks, best first across all subqueues, waiting up to `timeout` for the first.

        A member without a live lease gets none. It may come back early and empty. After `store_unavailable`,
        `Store.claims` tells what was taken.

        `first` is called before the wait, to send the member's reports. If it is given a `Reporter`, it may use that
        once in place of `Store.report`, and the claim then travels in the same write.
        """

    def linger(self, blindly: float, watchfully: float) -> None:
        """Let tasks gather for `blindly` seconds, or for up to `watchfully` if the store can end the wait early.

        It then does so for `wake`, for `Batch.hurried`, and for any task that isn't part of a streak.
        """

    def wake(self) -> None:
        """Make the current or the next `claim` return without waiting."""

    def close(self) -> None: ...


class Subscription(Protocol):
    """Gets every notice committed to its channel since `Store.subscribe` returned, or raises `store_unavailable`."""

    def receive(self, timeout: float) -> list[bytes]:
        """The notices that have arrived, waiting up to `timeout` for the first."""

    def close(self) -> None:
        """May be called from any thread, and makes a waiting `receive` return or raise at once."""


class RecordReader(Protocol):
    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        """One field of many records."""

    def pick(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        """Many fields of one record."""

    def load(self, records: Sequence[str]) -> list[dict[str, bytes]]:
        """All the fields of many records, each record as of one moment."""


class Store(RecordReader, Protocol):
    @property
    def address(self) -> str:
        """Where the store is, without any password."""

    def now(self) -> float:
        """The store's clock, in seconds since the epoch. It is the only clock that Headrace trusts."""

    def health(self) -> Health: ...

    def durability(self) -> Durability: ...

    def close(self) -> None: ...

    # Records and indexes

    def create(
        self,
        creations: Sequence[Creation],
        blob_refs: BlobRefs | None = None,
        meanwhile: Meanwhile | None = None,
        past_limit: bool = False,
    ) -> list[bytes | None]:
        """Admit new records. For each, gives the `ORIGIN` that it already had, or `None` if this call wrote it.

        `blob_refs` are added in the same step. Raises `store_full`, having written nothing, when the store has no
        memory left, unless it may go `past_limit`. Safe to repeat. The store may call `meanwhile`, any number of times,
        while it waits for its server. If that has a working replica, this returns only once one has the records.
        """

    def write(self, batch: Batch, *, confirm: bool = False) -> None:
        """Apply a batch without a fence. Repeating it repeats its messages and notices.

        With `confirm`, it waits for a replica as `create` does. That is for a write that a user is told of.
        """

    def scan(
        self, index: str, low: float, high: float, limit: int, *, reverse: bool = False, offset: int = 0
    ) -> list[tuple[str, float]]:
        """Members with `low <= score <= high`, by score and then by name. The bounds may be infinite."""

    def top(self, indexes: Sequence[str], low: float, high: float, limit: int) -> list[tuple[str, float]]:
        """As a reversed `scan`, of several indexes as one. A member that moves between them is never missed."""

    def read_fields(self, records: Sequence[str], fields: Sequence[str]) -> list[Sequence[bytes | None]]:
        """A few fields of many records, each record as of one moment."""

    def count(self, indexes: Sequence[str], low: float = -math.inf, high: float = math.inf) -> list[int]:
        """How many members of each have `low <= score <= high`."""

    # Leases

    def renew(self, member: str, ttl: float, advert: bytes | None = None) -> bool:
        """Keep a member alive for `ttl` more seconds; 0 ends its lease now. Tells whether the member was listed.

        With an `advert`, this also lists the member, or replaces what it had advertised. Without, it does nothing
        for a member that isn't listed.
        """

    def members(self, margin: float = 0) -> list[Member]:
        """Those whose leases end within `margin` seconds don't count as alive."""

    def leave(self, member: str) -> None:
        """Unlist a member whose lease has ended, and end its consumer. Does nothing while it is alive or has claims."""

    def consumer(self, member: str) -> Consumer:
        """Begin a consumer, with no inboxes yet. It ends any earlier consumer of this member."""

    # Queues

    def claimer(self, member: str, subqueues: Sequence[str]) -> Claimer: ...

    def pause(self, queue: str, paused: bool) -> bool:
        """Stop or allow claims from the subqueues whose names begin with `queue/`. Tells whether that is a change."""

    def report(
        self, member: str, reports: Sequence[Report], blob_refs: TaskBlobRefs | None = None, *, confirm: bool = False
    ) -> list[bool]:
        """Append each report to its inbox, in order, if `member` still has that claim. Tells which were.

        For a report with an `Onward`, it tells instead whether that was granted.

        A task's `blob_refs` are added only if its report was. Repeating a final report does nothing. With `confirm`,
        the write is on disk when the call returns, if the store's `durability` is `immediate`.
        """

    def confirm_intents(self, member: str, intents: Mapping[bytes, bytes]) -> set[bytes]:
        """Store a message for each claimed task, by id, and wait until that would survive a crash or a failover.

        Gives the ids that `member` still claims, which are the only ones stored.

        An intent stands in for a report that the member is about to send, in case the store then loses that report:
        see `report_lost`. It ends with its claim. This may take seconds, and is safe to repeat. It raises
        `store_unavailable` if no confirmation comes, and `store_unsafe` if the server's settings rule one out.
        """

    def report_lost(self, member: str, reports: Sequence[Report]) -> None:
        """`report`, for tasks whose fate nobody knows. Anyone may call it for a dead member.

        If the store may have lost writes since a task's intent was confirmed, the intent's message goes first.
        """

    def claims(self, member: str) -> dict[bytes, bytes]:
        """The id and data of each task that `member` has claimed and not finally reported."""

    def aborted(self, member: str, ids: Sequence[bytes]) -> list[bytes]:
        """Those of `ids` that `member` should stop working on: recalled with `abort`, or no longer its claims."""

    def subqueues(self) -> dict[str, tuple[int, bytes]]:
        """For each subqueue that has unclaimed tasks: how many, and the id of the one that is next."""

    def inbox_ages(self, inboxes: Sequence[str]) -> dict[str, float]:
        """For each of these that has messages which no commit has consumed: the seconds since the oldest arrived."""

    def subscribe(self, channel: str) -> Subscription: ...

    # Blobs

    def reserve_blobs(self, digests: Sequence[str], ttl: float) -> list[bool]:
        """Protect blobs, present or to come, from `sweep_blobs` for `ttl`; then tell which are already whole.

        If a blob is new to the store, its first reference ends the reservation, unless it was reserved again meanwhile.
        """

    def put_blob(self, digest: str, chunks: Iterable[bytes], settling: bool = False) -> None:
        """Store a reserved blob. It appears whole or not at all, even if others store it at once.

        Past its memory limit a store takes it only if it is `settling` an attempt, and else raises `store_full`.
        """

    def get_blob(self, digest: str) -> Iterator[bytes]:
        """The chunks of a blob, fetched at most one ahead of their reader. Raises `blob_missing`."""

    def put_blobs(self, contents: Mapping[str, bytes], settling: bool = False, ttl: float = 0) -> None:
        """`put_blob` for many in one write. Together they must be no larger than `CHUNK_BYTES`.

        With a `ttl`, that write begins as `reserve_blobs` does.
        """

    def send_blobs(self, contents: Mapping[str, bytes], settling: bool, ttl: float) -> Finish | None:
        """As `put_blobs`. If it gives a function, the blobs are sure to be stored only once that has returned."""

    def get_blobs(self, digests: Sequence[str]) -> list[bytes | None]:
        """Many small blobs in one read. Gives `None` for one that is missing, or was stored in several chunks."""

    def drop_blob(self, digest: str) -> None:
        """Delete the contents of a damaged blob, so that it can be stored again. The references to it stay."""

    def shard_of_blob(self, digest: str) -> "Store":
        """The shard that has this blob's contents, or would have. A store of one shard gives itself."""

    def sweep_blobs(self, grace: float, limit: int, index: str = "") -> list[str]:
        """Delete up to `limit` blobs, whole or not, that aren't reserved and that no owner has referenced for `grace`.

        Gives their digests, and in the same step adds them to `index`, if there is one, scored by the store's time.
        For a blob that is kept `ELSEWHERE`, the index gets its path in place of its digest.
        The work is proportional to `limit`, not to the number of blobs.
        """
