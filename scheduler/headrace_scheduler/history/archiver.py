"""The thread that works with the history database for a scheduler's partitions.

All that it has to do is listed in the store, and it may do any of it twice. So it needs no fence, and an outage or a
crash loses nothing.
"""

import heapq
import math
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from itertools import islice
from typing import cast

from headrace_broker.batch import ORIGIN, Batch
from headrace_broker.blobs import Blobs
from headrace_broker.history import backlog
from headrace_broker.history.copies import PAGE, Copy
from headrace_broker.history.reading import History
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.registry import Registry
from headrace_core.logs import logger
from headrace_core.messages import Restore, ToRun, unpack_event
from headrace_core.packing import pack
from headrace_core.records import HEADER, unpack_header
from headrace_scheduler.history.copying import Page
from headrace_scheduler.machine.archiving import record_of
from headrace_scheduler.machine.restoring import EVENT

_LOOK_SECONDS = 0.2
_EXPIRE_SECONDS = 10.0
_CLOSING_SECONDS = 5.0
"""How long a scheduler that stops waits for the last page. The next scheduler copies whatever is left."""


class Archiver:
    def __init__(
        self, app: Registry, history: History, store: Store, partitions: Callable[[], Collection[str]]
    ) -> None:
        self._store = store
        self._blobs = Blobs(store, app.blobs, settling=True)
        self._history = history
        self._archive = self._history.archive
        self._retention = app.history_retention
        self._partitions = partitions
        self._held: Collection[str] = ()
        self._expire_at = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="headrace-archiver", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        backoff, last = Backoff(first=_LOOK_SECONDS, longest=2), False
        while not last:
            last = self._stopping.is_set()
            self._held = self._partitions()
            try:
                more = self._restore() | self._copy() | self._expire()
            except Exception as error:
                if not backoff.pause:
                    said = {"error": error.message} if isinstance(error, HeadraceError) else {"exc_info": error}
                    logger().warning("history is waiting, so finished runs stay in the store", **said)
                self._stopping.wait(backoff.next())
            else:
                backoff.reset()
                self._stopping.wait(0 if more else _LOOK_SECONDS)
        self._history.close()

    def _oldest(self, index_of: Callable[[str], str]) -> list[tuple[float, str, str]]:
        """The oldest members of the partitions' indexes, each as its time, itself and its index."""
        filled = backlog.filled(self._store, map(index_of, self._held))
        share = 2 * PAGE // max(len(filled), 2)
        scans = ([(at, member, i) for member, at in self._store.scan(i, -math.inf, math.inf, share)] for i in filled)
        return list(islice(heapq.merge(*scans), 2 * PAGE))

    def _copy(self) -> bool:
        if not (oldest := self._oldest(names.unarchived)):
            return False
        self._archive.claim()
        batch, records = Batch(), dict.fromkeys(record_of(member) for _, member, _ in oldest)
        Page(self._store, self._blobs, self._history, batch).copy(list(records))
        for _, member, index in oldest:
            batch.scores[index][member] = None
        self._store.write(batch)
        return len(oldest) >= PAGE

    def _restore(self) -> bool:
        """Send back the runs that events have asked for. Tells whether there may be more.

        The children that a retry would go on with are sent before their parent, in the same write. So each has its
        tombstone in the store before the parent can ask for it.
        """
        if not (oldest := self._oldest(names.unrestored)):
            return False
        self._archive.claim()
        stored = self._store.read([record for _, record, _ in oldest], EVENT)
        waiting = [(cast(ToRun, unpack_event(data)).run, data) for data in stored if data]
        now, copies, batch = self._store.now(), self._archive.copies({run for run, _ in waiting}), Batch()
        for run, data in waiting:
            copy = copies.get(run) or Copy({})
            self._put_back(copy.blobs)
            wards = self._archive.copies(self._archive.wards(run)) if _may_be_retried(run, copy) else {}
            messages = [Restore(ward, _head_of(ward, its), [], now) for ward, its in wards.items()]
            for message in (*messages, Restore(run, copy.records, copy.blobs, now, data)):
                batch.sends[names.partition(message.run)].append(pack(message))
        for _, record, index in oldest:
            batch.drops.add(record)
            batch.scores[index][record] = None
        self._store.write(batch)
        return len(oldest) >= PAGE

    def _put_back(self, digests: list[str]) -> None:
        for digest in digests:
            try:
                self._blobs.put({digest: partial(self._archive.blob, digest)})
            except HeadraceError as error:  # The node that needs a lost blob will fail, and say so.
                if error.code not in ("file_changed", "damaged_record", "history_key_missing"):
                    raise

    def _expire(self) -> bool:
        if names.PARTITIONS[0] not in self._held or time.monotonic() < self._expire_at:
            return False
        self._archive.claim()
        self._archive.keys.prepare()  # A store that was lost gets its keys back, even if no run ends.
        if not (more := self._archive.expire(self._store.now() - self._retention)):
            self._expire_at = time.monotonic() + min(_EXPIRE_SECONDS, self._retention / 2)
        return more


def _may_be_retried(run: str, copy: Copy) -> bool:
    return bool(copy.records) and unpack_header(copy.records[names.run_record(run)][HEADER]).state != "succeeded"


def _head_of(run: str, copy: Copy) -> dict[str, dict[str, bytes]]:
    record = names.run_record(run)
    return {record: {field: copy.records[record][field] for field in (ORIGIN, HEADER)}}
