"""Each operation of the store, as one transaction."""

import math
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

from msgspec.structs import replace

from headrace_broker.batch import PAUSED, Batch, Creation, Durability, Health, Member, Report
from headrace_broker.bundles import pack
from headrace_broker.paging import highest
from headrace_broker.sqlite import blobs, direct, writes
from headrace_broker.sqlite.claimer import SqliteClaimer
from headrace_broker.sqlite.consumer import SqliteConsumer, end_consumer
from headrace_broker.sqlite.database import MEMORY, database_at
from headrace_broker.sqlite.mounts import network_file_system
from headrace_broker.sqlite.notices import SqliteSubscription
from headrace_broker.sqlite.onward import go_onward
from headrace_broker.sqlite.tables import Tables, singly
from headrace_broker.store import BlobRefs, Meanwhile, TaskBlobRefs

# The plus keeps SQLite from walking all of a member's claims instead of looking the ids up.
_CLAIMED = "$tasks WHERE +member = ? AND id IN (@rows)"
_SCAN = "SELECT member, score FROM $scores WHERE name = ? AND score BETWEEN ? AND ? ORDER BY {} LIMIT ? OFFSET ?"
_SCAN_UP, _SCAN_DOWN = _SCAN.format("score, member"), _SCAN.format("score DESC, member DESC")


class SqliteStore:
    """See `headrace_broker.store.Store` for the contract.

    Creations, commits, writes, and the reports that are confirmed, ask for a task or end a run reach the disk before
    they return. The rest reach it with the next of those, so a power cut can only undo work that nobody has been told
    about.
    """

    def __init__(
        self, path: str | os.PathLike[str], app: str, clock: Callable[[], float] = time.time, *, past_gate: bool = False
    ) -> None:
        self._database = database_at(path)
        self.tables = Tables(self._database, app, clock, past_gate)
        self._transaction = self.tables.transaction

    @property
    def address(self) -> str:
        return self._database.address

    def now(self) -> float:
        return self.tables.clock()

    def health(self) -> Health:
        with self._transaction("read") as sql:
            pages = sql.value("PRAGMA page_count") - sql.value("PRAGMA freelist_count")
            used = pages * sql.value("PRAGMA page_size")
        return Health(f"SQLite {sqlite3.sqlite_version}", used, None, _hazards(self._database.path))

    def durability(self) -> Durability:
        return Durability(immediate=True)

    def close(self) -> None:
        if self._database.path != MEMORY:  # There the connection is the data, so it lasts as long as this object.
            self._database.disconnect()

    def create(
        self,
        creations: Sequence[Creation],
        blob_refs: BlobRefs | None = None,
        meanwhile: Meanwhile | None = None,
        past_limit: bool = False,
    ) -> list[bytes | None]:
        with self._transaction("sync") as sql:
            blobs.add_refs(sql, blob_refs)
            return writes.create(sql, creations)

    def write(self, batch: Batch, *, confirm: bool = False) -> None:
        with self._transaction("sync") as sql:
            writes.apply(sql, batch)

    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        with self._transaction("read") as sql:
            return list(map(writes.read(sql, records, field).get, records))

    def read_fields(self, records: Sequence[str], fields: Sequence[str]) -> list[Sequence[bytes | None]]:
        with self._transaction("read") as sql:
            return list(zip(*(map(writes.read(sql, records, field).get, records) for field in fields), strict=True))

    def pick(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        with self._transaction("read") as sql:
            wanted = "$fields WHERE record = ? AND field IN (@rows)"
            found = dict(sql.gather_over("field, value", wanted, singly(fields), record))
        return [found.get(field.encode()) for field in fields]

    def load(self, records: Sequence[str]) -> list[dict[str, bytes]]:
        with self._transaction("read") as sql:
            found = sql.gather_over("record, field, value", "$fields WHERE record IN (@rows)", singly(set(records)))
        loaded: defaultdict[bytes, dict[str, bytes]] = defaultdict(dict)
        for record, field, value in found:
            loaded[record][field.decode()] = value
        return [dict(loaded[record.encode()]) for record in records]

    def scan(
        self, index: str, low: float, high: float, limit: int, *, reverse: bool = False, offset: int = 0
    ) -> list[tuple[str, float]]:
        with self._transaction("read") as sql:
            return sql.rows(_SCAN_DOWN if reverse else _SCAN_UP, index, low, high, limit, offset)

    def top(self, indexes: Sequence[str], low: float, high: float, limit: int) -> list[tuple[str, float]]:
        with self._transaction("read") as sql:
            return highest([sql.rows(_SCAN_DOWN, index, low, high, limit, 0) for index in indexes], limit)

    def count(self, indexes: Sequence[str], low: float = -math.inf, high: float = math.inf) -> list[int]:
        query = "SELECT count(*) FROM $scores WHERE name = ? AND score BETWEEN ? AND ?"
        with self._transaction("read") as sql:
            return [sql.value(query, index, low, high) for index in indexes]

    def renew(self, member: str, ttl: float, advert: bytes | None = None) -> bool:
        with self._transaction("write") as sql:
            before = sql.value("SELECT lease_ends FROM $members WHERE member = ?", member)
            ends = sql.now + ttl if ttl > 0 else float("-inf")
            if advert is None:
                sql.run("UPDATE $members SET lease_ends = ? WHERE member = ?", ends, member)
            else:
                sql.run("INSERT OR REPLACE INTO $members VALUES (?, ?, ?)", member, ends, advert)
            if before is None or before <= sql.now:  # Its claimer may be waiting beside tasks it couldn't take.
                sql.notify("subqueues")
            return before is not None

    def members(self, margin: float = 0) -> list[Member]:
        with self._transaction("read") as sql:
            rows = sql.rows("SELECT member, advert, lease_ends FROM $members ORDER BY member")
            return [Member(member, advert, ends > sql.now + margin) for member, advert, ends in rows]

    def leave(self, member: str) -> None:
        with self._transaction("write") as sql:
            alive = sql.value("SELECT lease_ends > ? FROM $members WHERE member = ?", sql.now, member)
            if not alive and not sql.value("SELECT 1 FROM $tasks WHERE member = ? LIMIT 1", member):
                sql.run("DELETE FROM $members WHERE member = ?", member)
                end_consumer(sql, member)

    def consumer(self, member: str) -> SqliteConsumer:
        return SqliteConsumer(self.tables, member)

    def claimer(self, member: str, subqueues: Sequence[str]) -> SqliteClaimer:
        return SqliteClaimer(self.tables, member, subqueues)

    def pause(self, queue: str, paused: bool) -> bool:
        with self._transaction("sync") as sql:
            if paused:
                return bool(sql.run("INSERT OR IGNORE INTO $scores VALUES (?, ?, ?)", PAUSED, queue, sql.now))
            sql.notify("subqueues")
            return bool(sql.run("DELETE FROM $scores WHERE name = ? AND member = ?", PAUSED, queue))

    def report(
        self, member: str, reports: Sequence[Report], blob_refs: TaskBlobRefs | None = None, *, confirm: bool = False
    ) -> list[bool]:
        accepted, ended, taken = [], [], []
        relied_on = any(report.onward or (report.ending and report.ending.fields) for report in reports)
        with self._transaction("sync" if confirm or relied_on else "write") as sql:
            claimed = set(sql.gather_over("id", _CLAIMED, [(report.id,) for report in reports], member))
            for report in reports:
                task = (report.id,)
                accepted.append(task in claimed)
                if accepted[-1]:
                    if report.onward:
                        accepted[-1] = granted = go_onward(sql, member, report.id, report.onward)
                        taken.append(replace(report, data=report.data[:-1] + pack(sql.now)) if granted else report)
                    else:
                        taken.append(report)
                    if report.final:
                        claimed.remove(task)
                        ended.append(task)
            sql.run_over("DELETE FROM $tasks WHERE id IN (@rows)", ended)
            if taken:
                writes.apply(sql, direct.outcome_of(sql, taken))
            if blob_refs:
                for report in taken:
                    blobs.add_refs(sql, blob_refs.get(report.id))
        return accepted

    def confirm_intents(self, member: str, intents: Mapping[bytes, bytes]) -> set[bytes]:
        """There is nothing to store: a file never loses a report that was made with `confirm`."""
        return set(intents).intersection(self.claims(member))

    def report_lost(self, member: str, reports: Sequence[Report]) -> None:
        self.report(member, reports)

    def claims(self, member: str) -> dict[bytes, bytes]:
        with self._transaction("read") as sql:
            return dict(sql.gather("id, data", "$tasks WHERE member = ?", member))

    def aborted(self, member: str, ids: Sequence[bytes]) -> list[bytes]:
        with self._transaction("read") as sql:
            wanted = set(sql.gather_over("id", f"{_CLAIMED} AND aborted IS NOT 1", singly(ids), member))
        return [task for task in ids if (task,) not in wanted]

    def subqueues(self) -> dict[str, tuple[int, bytes]]:
        first = "SELECT id FROM $tasks WHERE subqueue = t.subqueue AND member IS NULL ORDER BY rank, id LIMIT 1"
        with self._transaction("read") as sql:
            rows = sql.rows(
                f"SELECT subqueue, count(*), ({first}) FROM $tasks t WHERE member IS NULL GROUP BY subqueue"
            )
        return {subqueue: (waiting, task) for subqueue, waiting, task in rows}

    def inbox_ages(self, inboxes: Sequence[str]) -> dict[str, float]:
        oldest = "SELECT sent FROM $bundles WHERE inbox = ? ORDER BY seq LIMIT 1"
        with self._transaction("read") as sql:
            times = {inbox: sql.value(oldest, inbox) for inbox in inboxes}
            return {inbox: max(sql.now - sent, 0) for inbox, sent in times.items() if sent is not None}

    def subscribe(self, channel: str) -> SqliteSubscription:
        return SqliteSubscription(self.tables, channel)

    def reserve_blobs(self, digests: Sequence[str], ttl: float) -> list[bool]:
        with self._transaction("write") as sql:
            return blobs.reserve(sql, digests, ttl)

    def put_blob(self, digest: str, chunks: Iterable[bytes], settling: bool = False) -> None:
        blobs.put(self.tables, digest, chunks)

    def get_blob(self, digest: str) -> Iterator[bytes]:
        return blobs.get(self.tables, digest)

    def put_blobs(self, contents: Mapping[str, bytes], settling: bool = False, ttl: float = 0) -> None:
        with self._transaction("write") as sql:
            if ttl:
                blobs.reserve(sql, list(contents), ttl)
            blobs.put_small(sql, contents)

    def send_blobs(self, contents: Mapping[str, bytes], settling: bool, ttl: float) -> None:
        self.put_blobs(contents, settling, ttl)

    def get_blobs(self, digests: Sequence[str]) -> list[bytes | None]:
        with self._transaction("read") as sql:
            return [blobs.get_small(sql, digest) for digest in digests]

    def drop_blob(self, digest: str) -> None:
        with self._transaction("write") as sql:
            blobs.drop(sql, digest)

    def shard_of_blob(self, digest: str) -> Self:
        return self

    def sweep_blobs(self, grace: float, limit: int, index: str = "") -> list[str]:
        with self._transaction("write") as sql:
            return blobs.sweep(sql, grace, limit, index)


def _hazards(path: str) -> tuple[str, ...]:
    if path == MEMORY:
        return ("The store is in memory, and ends with this process. Fix: give it a file, as in sqlite:///runs.db",)
    if kind := network_file_system(path):
        fix = "put it on a local disk, as with HEADRACE_URL=sqlite:////var/tmp/runs.db"
        return (f"Its file is on a network file system ({kind}), where SQLite can corrupt it. Fix: {fix}",)
    return ()
