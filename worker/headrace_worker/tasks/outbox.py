"""Final reports on their way to the store. They leave in batches, and outlast an outage."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING

from headrace_broker import direct
from headrace_broker.batch import Batch, Report
from headrace_broker.blobs import Blobs
from headrace_broker.shards.reaching import shard_down
from headrace_broker.shards.store import by_shard
from headrace_broker.store import CHUNK_BYTES, Reporter, Store, TaskBlobRefs
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import AboutTask, Done, Failed, Started
from headrace_core.packing import pack
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks import small_blobs

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

BATCH = 512
"""The most tasks in one claim, and the most reports in one write."""

Answered = Callable[[bool, bool], None]
"""Is told whether the task that a report asked for was granted, and whether the report may have been a repeat."""

_Item = tuple[Attempt, Report, bool]
"""An attempt, its report, and whether that is evidence of an irreversible effect."""
_SET_ASIDE_SECONDS = 0.2
_REFERENCE_BYTES = 1024
"""The room that a reference to a blob takes in a write. It is more than its size, since the store must index it."""


def addressed(event: AboutTask, *, final: bool = True) -> Report:
    return Report(event.task, names.partition(event.run), pack(event), final)


def _run_of(item: _Item) -> str:
    return item[0].task.run


def _write_deferred(attempts: Sequence[Attempt]) -> None:
    by_writer = defaultdict(list)
    for writer, write in filter(None, (attempt.deferred for attempt in attempts)):
        by_writer[writer].append(write)
    for writer, writes in by_writer.items():
        writer(writes)


class Outbox:
    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        member: str,
        log: "FilteringBoundLogger",
        before: Callable[[], None],
        sent: Callable[[Sequence[Attempt]], None],
        recovered: Callable[[], None],
    ) -> None:
        """`before` precedes each write: an attempt may have changed a global, which must be advertised first.

        `recovered` follows the first write that succeeds after an outage, during which nothing was claimed.
        """
        self._before = before
        self._store = store
        self._blobs = blobs
        self._member = member
        self._log = log
        self._sent = sent
        self._recovered = recovered
        self.waiting: deque[_Item] = deque()
        self._set_aside: list[_Item] = []
        """Those for shards that are down. They go back to `waiting` every so often."""
        self._bring_back_at = 0.0
        self.asking: dict[Attempt, Answered] = {}
        """The attempts whose reports ask for another task, and who waits for each answer."""
        self._sending = threading.Lock()
        self._retry_at = 0.0
        self.backoff = Backoff()
        """It has a pause while the store is away."""
        self.closed = False
        self._latest = "", names.partition("")
        """The run of the latest report, and its inbox. A fan's reports all have the same."""
        self.skew = 0.0
        """The store's clock, less this process's monotonic one. The pools measure it before they claim."""

    def add(self, attempt: Attempt, event: AboutTask) -> None:
        task, (run, inbox) = attempt.task, self._latest
        if run != event.run:
            inbox = names.partition(event.run)
            self._latest = event.run, inbox
        report = Report(event.task, inbox, pack(event))
        if task.direct:
            attempt.last_report = event
        self.waiting.append((attempt, report, task.marked and type(event) in (Done, Failed)))

    def ask(self, attempt: Attempt, report: Report, answered: Answered) -> None:
        self.asking[attempt] = answered
        self.waiting.append((attempt, report, False))

    def flush(self, reporter: Reporter | None = None) -> None:
        """Send what waits, the first batch through any `reporter`. If another thread is at it, that one sends these."""
        if self._set_aside and monotonic() >= self._bring_back_at and self._sending.acquire(False):
            self.waiting += self._set_aside
            self._set_aside, self._bring_back_at = [], monotonic() + _SET_ASIDE_SECONDS
            self._sending.release()
        while self.waiting and not self.closed and monotonic() >= self._retry_at and self._sending.acquire(False):
            try:
                self._send_batch(reporter or self._report)
            finally:
                self._sending.release()
            reporter = None

    def _send_batch(self, reporter: Reporter) -> None:
        waiting = self.waiting
        batch: list[_Item] = []
        room = CHUNK_BYTES
        while waiting and room > 0 and len(batch) < BATCH:
            attempt, report, _ = waiting[0]
            room -= len(report.data)
            if attempt.blob_refs:
                room -= _REFERENCE_BYTES * len(attempt.blob_refs)
                room -= len(attempt.unstored[1]) if attempt.unstored else 0
                if batch and room < 0:
                    break
            batch.append(waiting.popleft())
        if not batch:
            return
        first, *others = by_shard(self._store, batch, _run_of)
        for items in others:  # Each shard's go in a write of their own, so that one's outage repeats no other's.
            waiting.extendleft(reversed(items))
        self._send(first, reporter)

    def _send(self, batch: Sequence[_Item], reporter: Reporter) -> None:
        attempts, reports, _ = zip(*batch, strict=True)
        try:
            self._before()
            if deferring := [attempt for attempt in attempts if attempt.deferred]:
                _write_deferred(deferring)
            blob_refs = {each.task.id: {each.task.owner: each.blob_refs} for each in attempts if each.blob_refs}
            if blob_refs:
                small_blobs.store_results(self._blobs, attempts)
            progress = [self._last_progress(attempt) for attempt in attempts if attempt.last_progress]
            self._add_endings(attempts, reports)
            accepted = reporter([*progress, *reports], blob_refs)[len(progress) :]
            if not all(accepted):
                self._send_evidence(
                    [report for (_, report, kept), ok in zip(batch, accepted, strict=True) if kept and not ok]
                )
        except BaseException as error:
            if shard_down(error) is not None:
                self._put_aside(batch, error)
                return
            self.waiting.extendleft(reversed(batch))
            if not (isinstance(error, HeadraceError) and is_outage(error)):
                raise
            if not self.backoff.pause:
                self._log.warning("keeping results until the store is back", error=str(error))
            self._retry_at = monotonic() + self.backoff.next()
        else:
            repeated = bool(self.backoff.pause)
            self.backoff.reset()
            self._sent(attempts)
            for attempt, granted in zip(attempts, accepted, strict=True) if self.asking else ():
                if answered := self.asking.pop(attempt, None):
                    answered(granted, repeated)
            if repeated:
                self._recovered()

    def _put_aside(self, batch: Sequence[_Item], error: BaseException) -> None:
        """The worker goes on with the other shards' tasks, so no slot may wait for these reports' answers."""
        if monotonic() >= self._bring_back_at + _SET_ASIDE_SECONDS:
            self._log.warning("keeping results until the store is back", error=str(error))
            self._bring_back_at = monotonic() + _SET_ASIDE_SECONDS
        self._set_aside += batch
        for attempt, report, _ in batch:
            if answered := self.asking.pop(attempt, None):
                report.onward = None  # A task that was granted later would have no slot to take it.
                answered(False, True)

    def _add_endings(self, attempts: Sequence[Attempt], reports: Sequence[Report]) -> None:
        """They hold the time, so they are made anew for each write."""
        if starts := [attempt.task.direct.created for attempt in attempts if attempt.task.direct]:
            now = max(monotonic() + self.skew, *starts)  # A client's estimate of the store's time may be the better.
            for attempt, report in zip(attempts, reports, strict=True):
                if (event := attempt.last_report) and (task := attempt.task).direct:
                    report.ending = direct.ending(task, task.direct, event, now, attempt.has_spoken)

    def _report(self, reports: Sequence[Report], blob_refs: TaskBlobRefs | None) -> list[bool]:
        return self._store.report(self._member, reports, blob_refs)

    def _last_progress(self, attempt: Attempt) -> Report:
        task, seconds = attempt.task, monotonic() - attempt.began
        return addressed(Started(task.run, task.id, self._member, seconds, attempt.last_progress), final=False)

    def _send_evidence(self, late: list[Report]) -> None:
        """Send reports that came too late for their claims. They help the person who settles an unknown outcome."""
        if late:
            evidence = Batch()
            for report in late:
                evidence.sends[report.inbox].append(report.data)
            self._store.write(evidence)
