"""An outbox's pages, and sending them. That is safe to repeat: the store creates a run only once for each id."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from headrace.starts.admission import Admission
from headrace.starts.held import store_blobs
from headrace.starts.places import keep_places
from headrace.starts.sender import PAGE, conflict_between
from headrace.store.connection import Connection, MakeRequest
from headrace.store.transactions import Held, Kept
from headrace_broker.batch import Batch
from headrace_broker.intake import creation
from headrace_broker.shards.store import in_shards_up
from headrace_broker.store import CHUNK_BYTES
from headrace_core.logs import logger
from headrace_core.messages import ScheduleRequest, Submission, Trigger, unpack_event, unpack_submission
from headrace_core.packing import decoder, pack

_unpack_kept = decoder(Kept, "A kept start")


def pages_of(held: Iterable[Held], blobs: Mapping[str, bytes]) -> Iterator[tuple[Kept, set[Held]]]:
    """Each page, and whose events it has. A request to a schedule has a page to itself.

    A page has its blobs even if the store takes those, since it may have let them go before the page is sent.
    """
    page = _Page()
    for source in held:
        for event, blob_refs in source.to_keep():
            if page.sources and (source.schedule or page.is_full):
                yield page.finished()
                page = _Page()
            page.add(source, event, blob_refs, blobs)
    if page.sources:
        yield page.finished()


class _Page:
    def __init__(self) -> None:
        self._kept = Kept("", "", [], {}, {})
        self._flows: set[str] = set()
        self._size = self._largest = 0
        self.sources: set[Held] = set()

    def add(
        self,
        source: Held,
        event: Submission | ScheduleRequest,
        blob_refs: dict[str, set[str]],
        blobs: Mapping[str, bytes],
    ) -> None:
        kept = self._kept
        self.sources.add(source)
        kept.schedule = source.schedule
        kept.events.append(packed := pack(event))
        self._size += len(packed)
        if isinstance(event, Submission):
            self._flows.add(event.flow)
        for owner, digests in blob_refs.items():
            kept.blob_refs.setdefault(owner, digests)  # Of two starts under one id, the first makes the run.
            for digest in (digests & blobs.keys()) - kept.blobs.keys():
                kept.blobs[digest] = data = blobs[digest]
                self._size, self._largest = self._size + len(data), max(self._largest, len(data))

    @property
    def is_full(self) -> bool:
        """One value that all its starts share counts for little, or each would get a copy of it."""
        return bool(self._kept.schedule) or len(self._kept.events) == PAGE or self._size - self._largest > CHUNK_BYTES

    def finished(self) -> tuple[Kept, set[Held]]:
        self._kept.flow = ", ".join(sorted(self._flows))
        return self._kept, self.sources


class Due(NamedTuple):
    """A `Kept` that has been read."""

    kept: Kept
    starts: list[Submission]
    requests: list[ScheduleRequest]

    @property
    def names(self) -> list[str]:
        return [*(start.run for start in self.starts), *(request.id for request in self.requests)]

    @property
    def recipients(self) -> set[str]:
        """The keys that its messages are sent to."""
        return {start.key for start in self.starts if start.message}

    @property
    def trigger(self) -> Trigger | None:
        return next((each for each in self.requests if isinstance(each, Trigger)), None)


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

    def needing_scheduler(self, page: dict[int, Due]) -> list[int]:
        """The triggers, if no scheduler is up. Left in the store, they could be refused with nobody to hear it."""
        triggers = [id for id, due in page.items() if due.trigger]
        return triggers if triggers and not self._connection.has_scheduler() else []

    def prepare(self, page: Collection[Due]) -> None:
        """Do all that comes before `send`, and may take long."""
        if page:
            self._admission.check()
            store_blobs(self._connection, chain.from_iterable(due.kept.blobs.values() for due in page))

    def send(self, page: dict[int, Due]) -> dict[int, str]:
        """Gives those that must be sent again later, and why. A lasting refusal is logged, as it is at a commit."""
        self._start([due for due in page.values() if due.starts])
        return self._ask({id: due for id, due in page.items() if due.requests and not self._has_run(due.trigger)})

    def _has_run(self, trigger: Trigger | None) -> bool:
        return trigger is not None and self._connection.runs.origins([trigger.run]) != [None]

    def _start(self, page: list[Due]) -> None:
        if not (starts := [start for due in page for start in due.starts]):
            return
        found = self._connection.store.create([*map(creation, starts)], _blob_refs(page))
        for start, data in zip(starts, found, strict=True):
            if data and (conflict := conflict_between(unpack_submission(data), start)):
                logger().error("a start was refused after its transaction had committed", error=str(conflict))
        keep_places(self._connection, starts)

    def _ask(self, page: dict[int, Due]) -> dict[int, str]:
        """A trigger stays until it has started its run, unless its schedule doesn't exist."""
        if not page:
            return {}
        batch, staying = Batch(), {}
        batch.blob_refs.update(_blob_refs([*page.values()]))
        replies = self._connection.ask_all([addressed(due.requests[0]) for due in page.values()], batch)
        for (id, due), reply in zip(page.items(), replies, strict=True):
            if due.trigger and (not reply or reply.verdict not in ("accepted", "schedule_not_found")):
                why = reply.refusal if reply else "No scheduler has answered."
                staying[id] = f"A trigger of {due.kept.schedule!r} stays, and is tried again. {why}"
            elif reply and reply.refusal:
                log_refused_change(reply.refusal)
        return staying


def _blob_refs(page: list[Due]) -> dict[str, set[str]]:
    """Of two starts under one id, the first makes the run."""
    return {owner: digests for due in reversed(page) for owner, digests in due.kept.blob_refs.items()}


def addressed(request: ScheduleRequest) -> MakeRequest:
    """For a request that was made before its reply's channel was known."""
    return lambda channel, id: replace(request, channel=channel, request=id)


def log_refused_change(why: str) -> None:
    logger().error("a schedule's change was refused after its transaction had committed", error=why)
