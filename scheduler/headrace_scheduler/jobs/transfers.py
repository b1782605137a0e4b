"""Loads and stores blobs for jobs. Small blobs share a round trip, whichever runs they are for."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from headrace_broker.blobs import Blobs
from headrace_broker.bulk import fetch_small, is_small, keep_all
from headrace_broker.store import CHUNK_BYTES
from headrace_core.backoff import Backoff
from headrace_core.errors import is_outage
from headrace_core.workspace import File
from headrace_scheduler.machine.instructions import Blob, FindMissing, Job, Load, Store, Transfer, Verify

_THREADS = 8
_BATCH_BYTES = 4 * CHUNK_BYTES

Fetch = tuple[Job, Sequence[Blob]]
"""A job, with the blobs to put in its `blobs` first."""


def carry_out(blobs: Blobs, batch: Sequence[Fetch]) -> None:
    """Answer the jobs whose instructions are transfers. An outage is raised, and then all may be done again."""
    loaded = fetch_small(blobs, (File(*blob) for _, wanted in batch for blob in wanted))
    stores = [job.instruction.contents for job, _ in batch if isinstance(job.instruction, Store)]
    references = iter(keep_all(blobs, [data for contents in stores for data in contents]))
    for job, wanted in batch:
        job.blobs = {digest: loaded[digest] for digest, _ in wanted if digest in loaded}
        try:
            match job.instruction:
                case Load(needed):
                    job.value = {digest: job.blobs.get(digest) or blobs.load(digest) for digest, _ in needed}
                case Store(contents):
                    job.value = [next(references) for _ in contents]
                case FindMissing(digests):
                    job.value = blobs.missing(digests)
                case Verify(digests):
                    job.value = blobs.intact(digests)
        except Exception as error:
            if is_outage(error):
                raise
            job.error = error


def to_load(job: Job) -> Sequence[Blob]:
    return job.instruction.blobs if isinstance(job.instruction, Load) else ()


class Transfers:
    """Does `carry_out` in threads, through any outage, and hands each job to `deliver`."""

    def __init__(self, blobs: Blobs, deliver: Callable[[list[Job]], None], closed: threading.Event) -> None:
        self._blobs = blobs
        self._deliver = deliver
        self._closed = closed
        self._lock = threading.Lock()
        self._waiting: deque[Fetch] = deque()
        self._threads = ThreadPoolExecutor(_THREADS, "headrace-blobs")

    def share_a_trip(self, blobs: Sequence[Blob]) -> bool:
        """Whether these can be fetched together with others'."""
        return sum(size for _, size in blobs) <= _BATCH_BYTES and all(is_small(self._blobs, size) for _, size in blobs)

    def submit(self, job: Job, wanted: Sequence[Blob]) -> None:
        with self._lock:
            if isinstance(job.instruction, Store):  # first, since that frees memory and a load takes more
                self._waiting.appendleft((job, wanted))
            else:
                self._waiting.append((job, wanted))
        self._threads.submit(self._work)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _work(self) -> None:
        batch, backoff = self._take(), Backoff(longest=2)
        while batch := [fetch for fetch in batch if fetch[0].askers]:
            try:
                carry_out(self._blobs, batch)
            except Exception as error:
                if is_outage(error):
                    if self._closed.wait(backoff.next()):
                        return
                    continue
                for job, _ in batch:
                    job.error = error if isinstance(job.instruction, Transfer) else None
            self._deliver([job for job, _ in batch])
            return

    def _take(self) -> list[Fetch]:
        """As many waiting jobs as can share their round trips, or else one."""
        batch: list[Fetch] = []
        room = _BATCH_BYTES
        with self._lock:
            while self._waiting and room > 0:
                size = self._shared_size(*self._waiting[0])
                if batch and size is None:
                    break
                batch.append(self._waiting.popleft())
                room -= room if size is None else size
        return batch

    def _shared_size(self, job: Job, wanted: Sequence[Blob]) -> int | None:
        instruction = job.instruction
        blobs = [("", len(data)) for data in instruction.contents] if isinstance(instruction, Store) else wanted
        return sum(size for _, size in blobs) if blobs and self.share_a_trip(blobs) else None
