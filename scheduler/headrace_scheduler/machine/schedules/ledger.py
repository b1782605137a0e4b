"""Noting which of a schedule's ticks have run, and which have not and why. This outlasts the runs' retention."""

import math
from bisect import bisect_right

from headrace_core.flow.timetable import Timetable
from headrace_core.messages import Backfill
from headrace_core.records.schedules import BackfillPage, Era, ScheduleRecord, StoredBackfill, StoredGap

MOST_SPANS = 2000
_MOST_ERAS = 100
_MOST_GAPS = 20
_MOST_REPEATS = 200
_MOST_BACKFILLS = 5


def note_run(record: ScheduleRecord, table: Timetable, tick: int) -> None:
    """Ticks in a row share a span, so a schedule that skips none needs only one."""
    era = next((era for era in record.eras if era.timing == table.timing), None)
    if era is None:
        record.eras.append(era := Era(table.timing, []))
    spans, first, last = era.spans, tick, tick
    low = high = bisect_right(spans, (tick, math.inf))
    if low and table.next_tick(spans[low - 1][1]) == tick:
        low -= 1
        first = spans[low][0]
    if high < len(spans) and table.next_tick(tick) == spans[high][0]:
        last = spans[high][1]
        high += 1
    spans[low:high] = [(first, last)]
    while len(record.eras) > _MOST_ERAS or sum(len(era.spans) for era in record.eras) > MOST_SPANS:
        _forget_oldest(record)


def note_repeat(record: ScheduleRecord, repeat: int, tick: int) -> None:
    first, last = record.repeats.get(repeat, (tick, tick))
    record.repeats[repeat] = min(first, tick), max(last, tick)
    if len(record.repeats) > _MOST_REPEATS:
        del record.repeats[min(record.repeats)]


def note_backfill(record: ScheduleRecord, table: Timetable, request: Backfill, page: BackfillPage, now: float) -> None:
    """A page that comes twice counts once. One that goes on where an interrupted backfill stopped moves that on too."""
    own = next((each for each in record.backfills if each.tag == request.tag), None)
    if own is None and page.started and request.tag:
        first = page.started[0]
        own = StoredBackfill(request.tag, bool(request.repeat), now, request.end, first, resume=first)
        record.backfills = [*record.backfills, own][-_MOST_BACKFILLS:]
    if own and (new := [tick for tick in page.started if tick > own.last]):
        own.last, own.count = new[-1], own.count + len(new)
    following = page.resume or table.next_tick(min(request.end, now)) or math.inf
    for each in record.backfills:
        if each.resume is not None and request.start <= each.resume < following and (request.repeat or not each.repeat):
            each.resume, each.moved = int(following) if following <= each.end else None, now


def note_gap(record: ScheduleRecord, table: Timetable, gap: StoredGap) -> None:
    if gap.reason == "skipped":
        record.skipped += gap.count
    elif gap.reason != "paused":
        record.missed += gap.count
    latest = record.gaps[-1] if record.gaps else None
    if latest and latest.reason == gap.reason and table.next_tick(latest.last) == gap.first:
        latest.last, latest.count, latest.note = gap.last, latest.count + gap.count, gap.note
    else:
        record.gaps = [*record.gaps, gap][-_MOST_GAPS:]


def _forget_oldest(record: ScheduleRecord) -> None:
    first, last = record.eras[0].spans.pop(0)
    if not record.eras[0].spans:
        del record.eras[0]
    low, high = record.forgotten or (first, last)
    record.forgotten = min(low, first), max(high, last)
