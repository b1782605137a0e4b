"""Starting a schedule's runs: when a tick is due, on request, and for ticks in the past."""

import math
from itertools import islice

from msgspec.structs import replace

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.timetable import Timetable, tick_run
from headrace_core.messages import Backfill, Prepared, StartRun, Submission, Tick, Trigger
from headrace_core.messages.schedules import BACKFILL_PAGE
from headrace_core.records.schedules import BackfillPage, GapReason, ScheduleRecord, StoredGap
from headrace_core.tick_history import TickHistory
from headrace_scheduler.machine.schedules import ledger
from headrace_scheduler.machine.step import Step

MOST_COUNTED = 1000
"""Of the ticks of one outage or pause. Counting those of a cron line means going through them."""
_PREPARED_PAGE = 16
"""The ticks that one job gives arguments for. It is few, since a job that takes long is taken for stuck."""
_PREPARING_SECONDS = 1.0
"""After this long a tick asks for its arguments again, in case the scheduler that first asked has died."""
_SHARD_SECONDS = 0.5
"""How often a tick looks for the schedule's last run, while that run's shard is down."""


class Postponed(Exception):
    """The message has had no effect yet. It is handled again when its arguments come, or its timer does."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Ticks:
    """Handles one message. Each method gets all its arguments before it changes the record."""

    def __init__(
        self,
        name: str,
        record: ScheduleRecord,
        table: Timetable,
        prepared: Prepared | None,
        step: Step,
    ) -> None:
        self._name = name
        self._record = record
        self._table = table
        self._history = TickHistory(record, table)
        self._prepared = prepared
        self._context = step.surroundings.schedules
        self._step = step

    def fire(self, event: Tick) -> None:
        """Of the ticks that are due, only the latest starts a run."""
        record = self._record
        if record.next is None or record.next > event.until:
            return
        if not self._prepared and (self._step.is_full or not self._context.afford(1)):
            raise Postponed(0)
        due, upcoming = self._due(event.until)
        if due:
            tick = due.pop()
            id, has_run = tick_run(self._name, tick), self._history.has_run(tick)
            skips = record.overlap == "skip" and record.run and self._context.is_unfinished(record.run)
            if skips is None:
                raise Postponed(_SHARD_SECONDS)
            problem = self._prepared.problem if self._prepared else ""
            arguments = [] if has_run or skips or problem else self._arguments(event, [tick])
            self._note_gap("missed", due, "No scheduler could fire it in time.")
            if arguments:
                self._start_latest(id, tick, arguments[0], None)
                ledger.note_run(record, self._table, tick)
            elif problem:
                self._note_gap("failed", [tick], f"{id} could not start: {problem}")
            elif not has_run:
                self._note_gap("skipped", [tick], f"{id} was skipped, since {record.run} had not finished.")
        record.seen, record.next = max(record.seen, event.until), upcoming

    def resume(self) -> None:
        record, now = self._record, self._step.now
        due, record.next = self._due(now)
        self._note_gap("paused", due, "It was paused.")
        record.seen = max(record.seen, now)

    def trigger(self, event: Trigger) -> None:
        if self._record.run != event.run:
            self._start_latest(event.run, event.tick, self._arguments(event, [event.tick])[0], event)

    def backfill(self, event: Backfill) -> BackfillPage:
        """One page of it. The client asks for the next."""
        record, table = self._record, self._table
        after, end = math.ceil(event.start) - 1, min(event.end, self._step.now)
        self._history.check_remembered(self._name, after, end)
        page, fresh = BackfillPage([], [], None), list[int]()
        for looked_at, tick in enumerate(table.between(after, end)):
            if looked_at == BACKFILL_PAGE or (record.declared and len(fresh) == _PREPARED_PAGE):
                page.resume = tick
                break
            if tick in event.again:
                fresh.append(tick)
            elif self._history.has_run(tick):
                page.earlier.append(tick)
            elif other := self._history.ran_instead(tick):
                page.covered[tick] = other
            else:
                fresh.append(tick)
        for tick, arguments in zip(fresh, self._arguments(event, fresh), strict=True):
            if page.started and (self._step.is_full or not self._context.afford(1)):
                page.resume, page.earlier = tick, [each for each in page.earlier if each < tick]
                page.covered = {each: other for each, other in page.covered.items() if each < tick}
                break
            repeat = event.repeat if tick in event.again else 0
            self._start(tick_run(self._name, tick, repeat), tick, arguments, event)
            if repeat:
                ledger.note_repeat(record, repeat, tick)
            if not (repeat and self._history.has_run(tick)):
                ledger.note_run(record, table, tick)
            page.started.append(tick)
        ledger.note_backfill(record, table, event, page, self._step.now)
        return page

    def _due(self, until: float) -> tuple[list[int], int | None]:
        """The ticks that have come since the record was last moved on, and the one after them.

        Past `MOST_COUNTED` some from the middle are left out.
        """
        due: list[int] = []
        seen, table, upcoming = self._record.seen, self._table, None
        for tick in islice(table.after(seen), MOST_COUNTED + 2):
            if tick > until:
                upcoming = tick
                break
            due.append(tick)
        if len(due) > MOST_COUNTED + 1:
            due[MOST_COUNTED - 1 :] = table.latest_ticks(seen, until)
            upcoming = table.next_tick(until)
        self._context.afford(len(due))
        return due, upcoming

    def _arguments(self, cause: Tick | Trigger | Backfill, ticks: list[int]) -> list[bytes]:
        prepared = self._prepared
        if self._record.template:
            return [self._record.template.arguments] * len(ticks)
        if prepared and prepared.problem:
            message = f"The `kwargs` of schedule {self._name!r} failed: {prepared.problem}. Fix that, and ask again."
            raise HeadraceError("tick_failed", message)
        known = prepared.arguments if prepared else {}
        if not known.keys() >= set(ticks):
            self._context.prepare(cause, ticks)
            raise Postponed(_PREPARING_SECONDS)
        return [known[tick] for tick in ticks]

    def _start_latest(self, id: str, tick: int, arguments: bytes, request: Trigger | Backfill | None) -> None:
        self._start(id, tick, arguments, request)
        self._record.run, self._record.started, self._record.note = id, self._step.now, ""

    def _start(self, id: str, tick: int, arguments: bytes, request: Trigger | Backfill | None) -> None:
        record, step = self._record, self._step
        template, ticket = record.template or Submission("", b"", record.flow, b""), step.ids.issue(id, step.now)
        origin = replace(template, run=id, secret=self._context.secret(), arguments=arguments)
        origin.channel, origin.author = (request.channel, request.author) if request else ("", None)
        origin.tags = (*template.tags, f"schedule:{self._name}")
        if isinstance(request, Backfill) and request.tag:
            origin.tags += (request.tag,)
        origin.tick = self._table.time_of(tick)
        origin.order = int.from_bytes(names.task_order(ticket))
        step.reference(names.run_record(id), b"", record.blobs)
        step.send(StartRun(id, origin))

    def _note_gap(self, reason: GapReason, ticks: list[int], note: str) -> None:
        if not ticks:
            return
        ledger.note_gap(self._record, self._table, StoredGap(reason, ticks[0], ticks[-1], len(ticks), note))
        if reason != "paused":
            self._record.note = note
            event = "tick skipped" if reason == "skipped" else "tick missed"
            self._step.log.append((event, {"schedule": self._name, "ticks": len(ticks), "why": note}))
