"""Sending what an outbox kept. It is safe to repeat: the store creates a run only once for each id."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from headrace.starts.admission import Admission
from headrace.starts.held import store_blobs
from headrace.starts.sender import conflict_between
from headrace.store.connection import Connection, MakeRequest
from headrace.store.transactions import Kept
from headrace_broker.batch import Batch
from headrace_broker.intake import creation
from headrace_broker.shards.store import in_shards_up
from headrace_core.logs import logger
from headrace_core.messages import ScheduleRequest, Submission, unpack_event, unpack_submission
from headrace_core.packing import decoder

_unpack_kept = decoder(Kept, "A kept start")


class Due(NamedTuple):
    """A `Kept` that has been read."""

    kept: Kept
    starts: list[Submission]
    requests: list[ScheduleRequest]

    @property
    def names(self) -> list[str]:
        return [*(start.run for start in self.starts), *(request.id for request in self.requests)]


def read_kept(data: bytes, committed: float) -> Due:
    """Its starts count as made when they were `committed`, by the store's clock. So none replaces a newer one."""
    kept = _unpack_kept(data)
    events = [*map(unpack_event, kept.events)]
    starts = [each for each in events if isinstance(each, Submission)]
    for order, start in enumerate(starts, int(committed * 1e6)):
        start.channel, start.order, start.streak = "", order, 0
        if start.delay:
            start.at, start.delay = start.begins(committed), 0
    return Due(kept, starts, [each for each in events if isinstance(each, ScheduleRequest)])


class KeptSender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admission = Admission(connection)

    def reachable(self, page: dict[int, Due]) -> dict[int, Due]:
        """Those that need no shard that is down."""
        up = set(in_shards_up(self._connection.store, [name for due in page.values() for name in due.names]))
        return {id: due for id, due in page.items() if up.issuperset(due.names)}

    def send(self, page: Sequence[Due]) -> None:
        """A refusal is logged, as it would have been at the commit."""
        self._admission.check()
        store_blobs(self._connection, chain.from_iterable(due.kept.blobs.values() for due in page))
        self._start([due for due in page if due.starts])
        self._ask([due for due in page if due.requests])

    def _start(self, page: list[Due]) -> None:
        if not (starts := [start for due in page for start in due.starts]):
            return
        found = self._connection.store.create([*map(creation, starts)], _blob_refs(page))
        for start, data in zip(starts, found, strict=True):
            if data and (conflict := conflict_between(unpack_submission(data), start)):
                logger().error("a start was refused after its transaction had committed", error=str(conflict))

    def _ask(self, page: list[Due]) -> None:
        if not (requests := [addressed(request) for due in page for request in due.requests]):
            return
        batch = Batch()
        batch.blob_refs.update(_blob_refs(page))
        for reply in self._connection.ask_all(requests, batch):
            if reply and reply.refusal:
                log_refused_change(reply.refusal)


def _blob_refs(page: list[Due]) -> dict[str, set[str]]:
    """Of two starts under one id, the first makes the run."""
    return {owner: digests for due in reversed(page) for owner, digests in due.kept.blob_refs.items()}


def addressed(request: ScheduleRequest) -> MakeRequest:
    """For a request that was made before its reply's channel was known."""
    return lambda channel, id: replace(request, channel=channel, request=id)


def log_refused_change(why: str) -> None:
    logger().error("a schedule's change was refused after its transaction had committed", error=why)
