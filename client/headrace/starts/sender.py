"""Writing submissions to the store, a page at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain, pairwise

from headrace.starts.admission import create
from headrace.starts.detours import Detour, Missed, OtherId, without_waiting
from headrace.starts.order import StartOrder
from headrace.starts.routes import KnownRoutes
from headrace.starts.shared_writes import SharedWrites
from headrace.store.connection import Connection
from headrace.store.listener import Listener
from headrace.store.promises import Promise
from headrace_broker.batch import Creation
from headrace_broker.shards.layout import Layout
from headrace_broker.shards.store import ShardedStore
from headrace_broker.store import CHUNK_BYTES, Meanwhile
from headrace_core.errors import HeadraceError
from headrace_core.identity import message_id_conflict, same_payload
from headrace_core.messages import Submission, unpack_submission

PAGE = 500

BlobRefs = Mapping[str, set[str]]
"""By run record, the blobs that each submission needs."""


class Sender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._order = StartOrder(connection)
        self._writes = SharedWrites[Submission, Promise | HeadraceError | Missed](
            self._create_briefly, self._create_shared
        )
        self._routes = KnownRoutes(connection)

    def send(
        self, submissions: Sequence[Submission], blob_refs: BlobRefs, other_id: OtherId | None = None
    ) -> Iterator[Promise | HeadraceError]:
        """Yield each run's promise, or the error if its id is taken. Pages are written as the results are consumed.

        With `other_id`, a start whose shard is being moved takes the id that this gives. Pass it only if the starts
        have never been sent.
        """
        if len(submissions) == 1 and not blob_refs:
            yield self._write_one(submissions[0], other_id)
            self._connection.wrote()  # The test engine runs it here, so the caller must hear of it first.
            return
        connection = self._connection
        listener = connection.listener
        self._order.stamp(submissions, listener.channel, listener.waits(), one_by_one=len(submissions) == 1)
        # Each page is encoded while the store works on the one before it.
        parts = _pages(submissions)
        if len(submissions) > PAGE and isinstance(store := connection.store, ShardedStore):
            parts = _joined(parts, store.layout)
        pages = ((page, cache(partial(self._creations, page))) for page in chain(parts, [()]))
        for (page, encoded), (_, following) in pairwise(pages):
            write = partial(self._create, listener, blob_refs=blob_refs, encoded=encoded, meanwhile=following)
            if other_id and not blob_refs:
                briefly = partial(without_waiting, connection.store, write=write)
                yield from connection.patiently(Detour(page, other_id).write, briefly, partial(self._create, listener))
            else:
                yield from connection.patiently(write, page)
        connection.wrote()

    def send_one(self, submission: Submission, other_id: OtherId | None = None) -> Promise | HeadraceError:
        """For a start that needs no blobs. It may share its write with those of other threads."""
        started = self._write_one(submission, other_id)
        self._connection.wrote()
        return started

    @cached_property
    def _has_shards(self) -> bool:
        return isinstance(self._connection.store, ShardedStore)

    def _write_one(self, submission: Submission, other_id: OtherId | None) -> Promise | HeadraceError:
        if not self._has_shards:  # Nothing can be missed, and threads take turns at each step here.
            return self._connection.patiently(self._writes.write, submission)  # type: ignore[return-value]
        write = Detour([submission], other_id).write
        started: Sequence[Promise | HeadraceError] = self._connection.patiently(write, self._share, self._create_shared)
        return started[0]

    def _share(self, page: Sequence[Submission]) -> list[Promise | HeadraceError | Missed]:
        return [self._writes.write(page[0])]

    def _create_briefly(self, page: Sequence[Submission]) -> Sequence[Promise | HeadraceError | Missed]:
        return without_waiting(self._connection.store, page, self._create_shared)

    def _create_shared(self, page: Sequence[Submission]) -> list[Promise | HeadraceError]:
        listener = self._connection.listener
        self._order.stamp(page, listener.channel, listener.waits())
        return self._create(listener, page)

    def _creations(self, page: Sequence[Submission]) -> list[Creation]:
        return list(map(self._routes.creation, page))

    def _create(
        self,
        listener: Listener,
        page: Sequence[Submission],
        blob_refs: BlobRefs | None = None,
        encoded: Callable[[], list[Creation]] | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> list[Promise | HeadraceError]:
        """Make the promises before the write, since an outcome may be pushed before the store has answered."""
        connection, creations = self._connection, encoded() if encoded else self._creations(page)
        epoch, promises = listener.epoch, listener.promises_of(page)
        # With a chosen id, a promise may still hold the outcome of an expired run that had the same id.
        outdated = [promise for promise in promises if promise.notice is not None]
        needed = blob_refs and {each.record: blob_refs[each.record] for each in creations if each.record in blob_refs}
        started: list[Promise | HeadraceError] = [*promises]
        for at, data in enumerate(create(connection.store, creations, needed, meanwhile)):
            if data is None:  # Otherwise its outcome may have been pushed already, even if this is only a repeat.
                promises[at].epoch = epoch
            elif conflict := conflict_between(unpack_submission(data), page[at]):
                started[at] = conflict
        for promise in outdated:
            connection.reread(promise)
        return started


def _pages(submissions: Sequence[Submission]) -> Iterator[Sequence[Submission]]:
    start = size = 0
    for end, submission in enumerate(submissions, 1):
        size += len(submission.arguments) + len(submission.workspace)
        if end - start == PAGE or size > CHUNK_BYTES or end == len(submissions):
            yield submissions[start:end]
            start, size = end, 0


def _joined(pages: Iterator[Sequence[Submission]], layout: Layout) -> Iterator[Sequence[Submission]]:
    """A page is a write for each of its shards. Join those whose runs are scattered, so that the writes aren't tiny."""
    joined, counts, size = list[Submission](), Counter[int](), 0
    for page in pages:
        joined += page
        counts.update(layout.of_names([each.run for each in page]))
        if max(counts.values()) < PAGE // 2:
            size += sum(len(each.arguments) + len(each.workspace) for each in page)
            if size <= CHUNK_BYTES:
                continue
        yield joined
        joined, counts, size = [], Counter(), 0
    if joined:
        yield joined


def conflict_between(old: Submission, new: Submission) -> HeadraceError | None:
    if old.flow == new.flow and same_payload(old.payload, new.payload):
        return None
    if new.message:
        return message_id_conflict(new.message.id)
    what = "other arguments or files" if old.flow == new.flow else f"the flow {old.flow!r}"
    message = f"Run {new.run!r} was started with {what}. Use another id or key, or the same payload."
    return HeadraceError("run_id_conflict", message, {"run_id": new.run})
