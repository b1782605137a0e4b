"""Reading schedules from the store."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import partial
from itertools import chain
from typing import Any, Literal

from headrace.backfill_status import BackfillRuns, BackfillStatus
from headrace.store.connection import Connection
from headrace.store.reader import RunHead
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.shards.store import ask_those_up, in_shards_up, shards_down, shards_of
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.cron import zone_named
from headrace_core.messages import RunState
from headrace_core.packing import Unreadable
from headrace_core.records import SCHEDULE, ScheduleRecord, unpack_schedule
from headrace_core.records.schedules import GapReason
from headrace_core.values import to_json
from headrace_core.values.display.masking import Masker

_PAGE = 1000
_MOST = 10**9
_SAMPLES = 20
_ReadHeads = Callable[[Connection, Sequence[str]], dict[str, RunHead | None]]
_ReadRecords = Callable[[Connection, Sequence[str]], dict[str, ScheduleRecord]]


@dataclass(frozen=True)
class Gap:
    """Ticks in a row that started no run. `backfill(name, first, last)` starts them."""

    reason: GapReason
    """Why they started none."""
    first: datetime
    """The first of the ticks."""
    last: datetime
    """The last of the ticks."""
    count: int
    """How many there were. It counts about 1,000 at most for each outage or pause."""
    note: str
    """More on the reason, if there is more to say."""


@dataclass(frozen=True)
class ScheduleStatus:
    """A schedule at one moment, as `client.schedules.get` gives it. Its times are in the schedule's own zone."""

    name: str
    """The schedule's name."""
    flow: str
    """The name of the flow or action that it starts."""
    cron: str | None
    """Its cron line, unless it has `every`."""
    every: int | None
    """Its interval in seconds, unless it has `cron`."""
    timezone: str
    """The name of its time zone."""
    next: datetime | None
    """When its next tick is due."""
    run: str | None
    """The id of the latest run that a tick or a trigger started."""
    state: RunState | None
    """The state of that run, unless it has expired."""
    note: str
    """Why its latest tick started no run, if it didn't."""
    paused: bool
    """Whether it is paused."""
    declared: bool
    """Whether it is in the app's code."""
    overlap: Literal["skip", "allow"]
    """Whether a tick is dropped ("skip") or started ("allow") while its last run is unfinished."""
    kwargs: dict[str, Any] | None
    """The arguments of a schedule that was made at run time, for showing: as JSON data, and with secrets masked."""
    tenant: str | None
    """The tenant that its runs are for, if they have one."""
    skipped: int
    """How many ticks came while its last run was unfinished."""
    missed: int
    """How many ticks came while no scheduler could fire them, or failed to get their arguments."""
    gaps: tuple[Gap, ...]
    """The latest 20 series of ticks that started no run, newest first."""
    backfills: tuple[BackfillStatus, ...]
    """The latest five that started a run, newest first."""


def count(connection: Connection) -> int:
    return connection.patiently(connection.store.count, [names.SCHEDULE_NAMES])[0] + len(_of_format_1(connection))


def names_of(connection: Connection, offset: int, limit: int | None) -> list[str]:
    older, end = _of_format_1(connection), math.inf if limit is None else offset + limit
    start, found = 0 if older else offset, list[str]()
    while (size := int(min(_PAGE, end - start - len(found)))) > 0:
        scan = partial(connection.store.scan, names.SCHEDULE_NAMES, 0, 0, size, offset=start + len(found))
        found += (page := [name for name, _ in connection.patiently(scan)])
        if len(page) < size:
            break
    return sorted({*found, *older})[offset - start :][:limit]


def reachable(connection: Connection, offset: int = 0, limit: int | None = None) -> list[ScheduleStatus]:
    """The schedules by name, without the shards that are down. The caller must say so: see `LeftOut`."""
    store, end = connection.store, _MOST if limit is None else offset + limit
    if not shards_down(store):
        return statuses(connection, names_of(connection, offset, limit))
    pages = ask_those_up(store, lambda shard: shard.scan(names.SCHEDULE_NAMES, 0, 0, end))
    wanted = sorted(name for name, _ in chain(*pages))[offset:end]
    return statuses(connection, wanted, _reachable_heads)


def made_at_run_time(connection: Connection, most: int = _MOST) -> Iterator[tuple[str, ScheduleRecord]]:
    """Those schedules by name, in no order. One page is in memory at a time.

    It reads about `most` records at most. If there are more, it takes some from every part of the list of names.
    """
    shards = shards_of(connection.store)
    for shard in shards:
        (total,) = connection.patiently(shard.count, [names.SCHEDULE_NAMES])
        share = most // len(shards)
        size, stride = (_PAGE, _PAGE) if total <= share else (max(share // _SAMPLES, 1), math.ceil(total / _SAMPLES))
        for offset in range(0, total, stride):
            page = connection.patiently(partial(shard.scan, names.SCHEDULE_NAMES, 0, 0, size, offset=offset))
            records = records_of(connection, [name for name, _ in page])
            yield from ((name, record) for name, record in records.items() if not record.declared)


def _heads(connection: Connection, runs: Sequence[str]) -> dict[str, RunHead | None]:
    return dict(zip(runs, connection.runs.heads(runs), strict=True))


def _reachable_heads(connection: Connection, runs: Sequence[str]) -> dict[str, RunHead | None]:
    """A schedule's last run may be in another shard than the schedule."""
    return _heads(connection, in_shards_up(connection.store, runs))


def serving_heads(
    connection: Connection, runs: Sequence[str], read_heads: _ReadHeads = _heads
) -> dict[str, RunHead | None]:
    """A start that a key has merged into another run gets that run's head."""
    heads = read_heads(connection, runs)
    if served := {run: by for run, head in heads.items() if head and head.header and (by := head.header.served_by)}:
        serving = read_heads(connection, [*served.values()])
        heads.update((run, serving.get(by)) for run, by in served.items())
    return heads


def statuses(
    connection: Connection, wanted: Sequence[str], read_heads: _ReadHeads = _heads, read: _ReadRecords | None = None
) -> list[ScheduleStatus]:
    found: list[ScheduleStatus] = []
    for start in range(0, len(wanted), _PAGE):
        records, secrets = (read or records_of)(connection, wanted[start : start + _PAGE]), connection.runs.secrets()
        runs = [record.run for record in records.values() if record.run]
        heads = serving_heads(connection, runs, read_heads)
        backfills = BackfillRuns(connection, [each for record in records.values() for each in record.backfills])
        found += (_status(name, record, heads.get(record.run), secrets, backfills) for name, record in records.items())
    return found


def _of_format_1(connection: Connection) -> dict[str, bytes]:
    """The records that no scheduler has converted yet."""
    return connection.patiently(connection.store.load, [names.FORMAT_1_SCHEDULES])[0]


def records_of(connection: Connection, wanted: Sequence[str]) -> dict[str, ScheduleRecord]:
    stored = connection.patiently(connection.store.read, [*map(names.schedule_record, wanted)], SCHEDULE)
    older, records = {} if all(stored) else _of_format_1(connection), {}
    for name, data in zip(wanted, stored, strict=True):
        if data := data or older.get(name):
            try:
                record = unpack_schedule(data)
            except Unreadable as error:  # one that can't be read mustn't spoil a list
                record = ScheduleRecord("", "", "UTC", 0, note=error.message, declared="")
            if record.retired is None:
                records[name] = record
    return records


def _status(
    name: str, record: ScheduleRecord, head: RunHead | None, secrets: RunSecrets, backfills: BackfillRuns
) -> ScheduleStatus:
    at = partial(datetime.fromtimestamp, tz=_zone(record.timezone))
    arguments = record.template.arguments if record.template else b""
    masker = Masker(lambda: secrets.in_arguments(arguments) if arguments else ())
    return ScheduleStatus(
        name=name,
        flow=record.flow,
        cron=record.cron or None,
        every=record.every or None,
        timezone=record.timezone,
        next=None if record.paused or record.next is None else at(record.next),
        run=record.run or None,
        state=head.state if head else None,
        note=masker.text(record.note),
        paused=record.paused,
        declared=bool(record.declared),
        overlap=record.overlap,
        kwargs=masker.data(to_json(secrets.peek(arguments), summaries=True)) if arguments else None,
        tenant=(record.template.tenant or None) if record.template else None,
        skipped=record.skipped,
        missed=record.missed,
        gaps=tuple(Gap(g.reason, at(g.first), at(g.last), g.count, masker.text(g.note)) for g in record.gaps[::-1]),
        backfills=tuple(backfills.status(each, at) for each in record.backfills[::-1]),
    )


def _zone(name: str) -> tzinfo:
    try:
        return zone_named(name)
    except HeadraceError:  # The app gave a tzinfo of its own.
        return UTC
