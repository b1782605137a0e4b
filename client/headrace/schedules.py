"""`client.schedules`: making schedules at run time, and steering those and the ones in code."""

import builtins
import os
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, tzinfo
from functools import cache, partial
from typing import Any, Literal

from msgspec.structs import replace

from headrace import backfills, held_schedules, schedule_status
from headrace.backfills import PlannedTick
from headrace.held_schedules import HeldChange, HeldTrigger, record_of
from headrace.run import Run
from headrace.schedule_status import ScheduleStatus
from headrace.starts.commit import send_alone
from headrace.starts.in_action import counted_message, note_held_message
from headrace.starts.kept import addressed
from headrace.starts.options import Options
from headrace.starts.remote_flow import RemoteFlow
from headrace.starts.starter import FlowOrName, Starter
from headrace.store.connection import Connection, MakeRequest
from headrace.store.promises import Promise
from headrace_broker.shards.store import await_relays
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.cron import portable_zone
from headrace_core.flow.declarations.schedule import checked_name
from headrace_core.flow.timetable import checked_timing, tick_run
from headrace_core.identity import unknown_schedule
from headrace_core.messages import (
    Backfill,
    Definition,
    DeleteSchedule,
    PauseSchedule,
    Reply,
    ScheduleRequest,
    SetSchedule,
    Submission,
    Trigger,
)
from headrace_core.messages.schedules import BACKFILL_PAGE, Needed
from headrace_core.records import ScheduleRecord, unpack_backfill_page
from headrace_core.schedule_changes import KEPT_OPTIONS

_ReadRecord = Callable[[], ScheduleRecord | None]

_COUNTED_LENGTH = 31
"""How many characters of a run's id are left after the longest name that a schedule may have."""
_ANY_CRON = "0 0 * * *"
"""Stands in for a timing that the schedule will keep."""
_ARRIVAL_SECONDS = 15.0
_AGE_ERROR_SECONDS = 0.05
"""A store rounds the age of a message, so one that came just before a wait began can seem to have come after."""


class Schedules:
    """Makes, lists and steers an app's schedules. It is `client.schedules`.

    A tick is one of the times at which a schedule is due. `set`, `pause`, `resume` and `delete` give "accepted", or
    "queued" if no scheduler is up to act on them yet. `trigger` and `backfill` need a scheduler.

    Inside a Django transaction, those four and `trigger` are sent only when it commits, and `backfill` is refused.
    There the four always give "queued", and `get`, `list` and `count` show the transaction's own changes.
    """

    def __init__(self, connection: Callable[[], Connection], starter: Callable[[], Starter], options: Options) -> None:
        """`app.client` chooses its store at each call, so this takes functions."""
        self._connect = connection
        self._starter = starter
        self._options = options

    @property
    def _connection(self) -> Connection:
        return self._connect()

    def set(
        self,
        name: str,
        flow: FlowOrName,
        *,
        cron: str | None = None,
        every: checks.Duration | None = None,
        timezone: str | tzinfo | None = None,
        kwargs: Mapping[str, Any] | None = None,
        overlap: Literal["skip", "allow"] | None = None,
    ) -> str:
        """Make a schedule, or change the one with this name.

        A change keeps its pause and its history, and each of `timezone`, `overlap` and `kwargs` that is left out.
        It keeps its timing if both `cron` and `every` are.

        Its runs get this client's `StartOptions`, except `run_id` and `at`, which are refused. A change keeps
        those that this client wasn't given. If it has no `tenant`, the schedule keeps its own.

        Args:
            name: The schedule's name.
            flow: The flow or action to start, or its name.
            cron: A cron line, such as "0 8 * * *". A new schedule needs this or `every`.
            every: An interval, of a whole number of seconds.
            timezone: The zone in which `cron` is read: an IANA name or a fixed offset. A new schedule has UTC, or in
                a Django project its `TIME_ZONE`.
            kwargs: The flow's arguments. `{}` removes them, and so does a change to another flow.
            overlap: "skip", which a new schedule has, drops a tick while its last run is unfinished. "allow" starts it.
        """
        given = {"timezone": timezone, "overlap": overlap, "kwargs": kwargs}
        left_out = tuple(option for option, value in given.items() if value is None)
        left_out += tuple(option for option in (*KEPT_OPTIONS, "workspace") if option not in self._options.given)
        overlap = "skip" if overlap is None else overlap
        if timezone is None:
            timezone = app.default_timezone if (app := self._connection.app) else "UTC"
        name = checked_name(name)
        read = cache(partial(record_of, self._connection, name))
        can_read, needed = cache(partial(held_schedules.can_read, self._connection, name, read)), list[Needed]()
        if cron is None and every is None:
            if not can_read():
                cron, left_out = _ANY_CRON, (*left_out, "timing")
                needed.append("timing")
            elif record := read():
                cron, every, left_out = record.cron or None, record.every or None, (*left_out, "timing")
        timing = checked_timing(cron, every, portable_zone(timezone))
        checks.choice("overlap", overlap, ("skip", "allow"))
        if not isinstance(kwargs, Mapping | None):
            rule = "a dict. A function can't be stored, so only `app.schedule` takes one"
            raise HeadraceError("invalid_declaration", f"`kwargs` is a {type(kwargs).__name__}, but must be {rule}.")
        for option in ("run_id", "at"):
            if (value := getattr(self._options, option)) is not None:
                raise checks.invalid(option, value, "left out for a schedule, which gives each run its own")
        template, blobs = self._template(flow, kwargs, read, can_read, needed)
        definition = Definition(template.flow, timing, overlap, "", template, tuple(blobs))
        return self._change(SetSchedule(name, "", "", definition, left_out, tuple(needed)), read)

    def pause(self, name: str) -> str:
        """Fire no ticks of the schedule `name` until `resume`. Runs that have started go on."""
        return self._change(PauseSchedule(_label(name), "", "", paused=True))

    def resume(self, name: str) -> str:
        """Let the schedule `name` go on with its next tick. Ticks that passed meanwhile are left to `backfill`."""
        return self._change(PauseSchedule(_label(name), "", "", paused=False))

    def delete(self, name: str) -> str:
        """Forget the schedule `name`, which `set` made, and which of its ticks ran. Its runs stay."""
        connection, name = self._connection, _label(name)
        existed = not connection.open_transactions() and record_of(connection, name)
        try:
            return self._change(DeleteSchedule(name, "", ""))
        except HeadraceError as error:
            if existed and error.code == "schedule_not_found":  # the request was sent twice, after a reconnection
                return "accepted"
            raise

    def trigger(self, name: str) -> Run[Any]:
        """Start a run of the schedule `name` now, even if it is paused or its last run is unfinished.

        In an action it happens once, however often the action is attempted.
        """
        connection = self._connection
        transactions = connection.open_transactions()
        now = int(time.time() if transactions else connection.patiently(connection.store.now))

        def start() -> Promise:
            promise = connection.listener.promise(run)
            if counted and connection.runs.origins([run]) != [None]:
                return promise
            if not transactions:
                self._ask(addressed(request))
            else:  # With no scheduler it waits in the store, since a refusal now would only lose it.
                tick = int(connection.patiently(connection.store.now))
                if connection.request(addressed(replace(request, tick=tick))) == "queued":
                    return promise
            self._await_creation([run])
            return promise

        with counted_message(f"schedule {_label(name)}", "trigger", None, connection.codec, takes_id=False) as counted:
            run = f"{name}@{counted[-_COUNTED_LENGTH:]}" if counted else f"{tick_run(name, now)}+{os.urandom(4).hex()}"
            request = Trigger(name, "", "", run, now, self._options.author)
            if transactions:
                held_schedules.check_now(connection, request, partial(record_of, connection, name))
                note_held_message(run, counted)
                held = HeldTrigger(connection, request, start, partial(self._await_creation, [run]))
                (promise,) = held.hold(transactions)
            else:
                promise = start()
        return Run(connection, promise, self._options.author)

    def backfill(
        self, name: str, start: datetime | date, end: datetime | date, *, repeat: bool = False
    ) -> builtins.list[Run[Any]]:
        """Start each past tick of the schedule `name` that has never run, from `start` to `end` inclusive, all at once.

        It returns the latest run of each tick in that range, oldest first, except those that have expired. Calling it
        again finishes a backfill that was interrupted. `get` shows how far it has got.

        Ticks go by the schedule's present timing. If a tick of an earlier timing ran in the place of one, as on the
        same day before a change of hour or zone, that run is returned for it.

        With `repeat`, every tick in the range gets a new run, unless its latest run is unfinished.

        A `date` stands for that whole day in the schedule's zone. A `datetime` needs a zone of its own.
        """
        connection = self._connection
        if connection.open_transactions():
            message = (
                "A backfill can't wait for a commit, since it gives its runs. Call it after the `atomic` block. "
                "Under ATOMIC_REQUESTS, decorate the view with `transaction.non_atomic_requests`."
            )
            raise HeadraceError("start_not_committed", message)
        if (record := record_of(connection, _label(name))) is None and not connection.has_scheduler():
            raise _no_scheduler()
        first, last = backfills.checked_range(name, record, start, end, connection.patiently(connection.store.now))
        # What needs the history database is read now, so that its outage can't hide runs that have started.
        again, number, latest = list[int](), 0, dict[int, str]()
        if _checked_repeat(repeat) and record:
            self._await_earlier_starts()
            survey = backfills.Survey(connection, name, record, first, last)
            again, number, latest = survey.finished(), survey.repeat, survey.latest()
        elif record and record.repeats:
            latest = backfills.Survey(connection, name, record, first, last).latest()
        tag = f"backfill:{os.urandom(6).hex()}"
        ask = partial(Backfill, name, end=last, author=self._options.author, repeat=number, tag=tag)
        runs: dict[int, Run[Any]] = {}
        resume: float | None = first
        while resume is not None:
            place = bisect_left(again, resume)
            asked = frozenset(again[place : place + BACKFILL_PAGE])
            page = unpack_backfill_page(self._ask(partial(ask, start=resume, again=asked)).value)
            earlier, resume = [*page.earlier, *page.covered.values()], page.resume
            ids = {tick: latest.get(tick) or tick_run(name, tick) for tick in earlier}
            ids |= {tick: tick_run(name, tick, number if tick in asked else 0) for tick in page.started}
            promises = {tick: connection.listener.promise(id) for tick, id in ids.items()}
            absent = self._await_creation([*ids.values()])
            expired = self._expired({tick: ids[tick] for tick in earlier if ids[tick] in absent})
            for tick in promises.keys() - expired:
                runs[tick] = Run(connection, promises[tick], self._options.author)
        return [runs[tick] for tick in sorted(runs)]

    def plan_backfill(
        self, name: str, start: datetime | date, end: datetime | date, *, repeat: bool = False
    ) -> builtins.list[PlannedTick]:
        """Say what `backfill` would do for each tick, given the same `name`, `start`, `end` and `repeat`.

        It starts nothing, and needs no scheduler.
        """
        connection = self._connection
        if (record := record_of(connection, _label(name))) is None:
            raise self._not_found(name)
        first, last = backfills.checked_range(name, record, start, end, connection.patiently(connection.store.now))
        return backfills.Survey(connection, name, record, first, last).plan(_checked_repeat(repeat))

    def get(self, name: str) -> ScheduleStatus:
        """Describe the schedule `name`, or raise `schedule_not_found`."""
        if found := self._statuses([_label(name)]):
            return found[0]
        raise self._not_found(name)

    def list(self, limit: int | None = None, offset: int = 0) -> builtins.list[ScheduleStatus]:
        """Describe the schedules that a scheduler has seen, by name: at most `limit`, after the first `offset`."""
        if type(offset) is not int or offset < 0:
            raise checks.invalid("offset", offset, "a whole number, 0 or more")
        limit = checks.optional_count("limit", limit)
        if (found := held_schedules.names_if_changed(self._connection)) is not None:
            return self._statuses(found[offset:][:limit])
        return self._statuses(schedule_status.names_of(self._connection, offset, limit))

    def count(self) -> int:
        """Count the schedules that `list` would return."""
        found = held_schedules.names_if_changed(self._connection)
        return schedule_status.count(self._connection) if found is None else len(found)

    def _not_found(self, name: str) -> HeadraceError:
        if self._connection.has_scheduler():
            return unknown_schedule(name)
        why = "No scheduler is up, so a schedule that was just set or declared doesn't exist yet. Start a scheduler."
        return HeadraceError("schedule_not_found", f"There is no schedule {name!r}. {why}")

    def _statuses(self, wanted: builtins.list[str]) -> builtins.list[ScheduleStatus]:
        return schedule_status.statuses(self._connection, wanted, read=held_schedules.records_to_show)

    def _template(
        self,
        flow: FlowOrName,
        kwargs: Mapping[str, Any] | None,
        read: _ReadRecord,
        can_read: Callable[[], bool],
        needed: builtins.list[Needed],
    ) -> tuple[Submission, builtins.list[str]]:
        """Required arguments may be left out only if the schedule has them. If that can't be read, they're `needed`."""
        starter = self._starter()
        target = starter.resolve(flow)
        try:
            return starter.template(target, kwargs or {}, self._options)
        except HeadraceError as error:
            if kwargs is not None or error.code != "invalid_payload":
                raise
            if not can_read():
                needed.append("kwargs")
            elif not ((record := read()) and record.template and record.flow == target.name):
                raise
        return starter.template(RemoteFlow(target.name, None), {}, self._options)

    def _change(self, request: ScheduleRequest, read: _ReadRecord | None = None) -> str:
        connection = self._connection
        if transactions := connection.open_transactions():
            held_schedules.check_now(connection, request, read or partial(record_of, connection, request.id))
            transactions.on_commit(HeldChange(connection, request))
        elif connection.outbox and connection.outbox.has_requests(request.id):  # They mustn't undo this one later.
            send_alone(HeldChange(connection, request))
        else:
            return held_schedules.send_change(connection, request)
        return "queued"

    def _ask(self, make: MakeRequest) -> Reply:
        """Only a scheduler can say which runs there will be. One that dies may take the request with it."""
        for _ in range(3):
            if not self._connection.has_scheduler():
                break
            if reply := self._connection.ask(make):
                return reply
        raise _no_scheduler()

    def _await_creation(self, runs: builtins.list[str]) -> frozenset[str]:
        """Wait for the runs that a scheduler has just sent to their partitions. Gives those not in the store."""
        for behind in self._inboxes_behind(sorted({*map(names.partition, runs)})):
            runs = self._connection.runs.not_in_store(runs)
            if behind.isdisjoint(map(names.partition, runs)):
                break
        return frozenset(runs)

    def _expired(self, absent: Mapping[int, str]) -> frozenset[int]:
        """Of the ticks whose runs aren't in the store, those that a history database is known to lack too."""
        try:
            origins = self._connection.runs.origins([*absent.values()]) if absent else []
        except HeadraceError as error:
            if not error.code.startswith("history_"):
                raise
            return frozenset()
        return frozenset(tick for tick, origin in zip(absent, origins, strict=True) if origin is None)

    def _await_earlier_starts(self) -> None:
        """A schedule notes a tick's run before that run exists. Until then it looks like one that has expired."""
        if not self._connection.has_scheduler():
            raise _no_scheduler()
        if all(self._inboxes_behind(names.PARTITIONS)):
            message = (
                f"The schedulers are over {_ARRIVAL_SECONDS:g} s behind, so some of these ticks may be about to run. "
                "Repeat them once the schedulers have caught up. See `headrace doctor`."
            )
            raise HeadraceError("backfill_refused", message)

    def _inboxes_behind(self, inboxes: Sequence[str]) -> Iterator[frozenset[str]]:
        """Look again and again, for a limited time, which of them still have messages from before this call."""
        connection, waited = self._connection, 0.0
        connection.patiently(await_relays, connection.store)
        began, backoff = time.monotonic(), Backoff(first=0.002, longest=0.1)
        while waited <= _ARRIVAL_SECONDS:
            waited = time.monotonic() - began - _AGE_ERROR_SECONDS
            ages = connection.patiently(connection.store.inbox_ages, inboxes)
            yield frozenset(inbox for inbox, age in ages.items() if age >= waited)
            time.sleep(backoff.next())


def _no_scheduler() -> HeadraceError:
    message = "No scheduler has answered, and only one can start a schedule's runs. See `headrace doctor`."
    return HeadraceError("no_scheduler", message)


def _checked_repeat(repeat: object) -> bool:
    if not isinstance(repeat, bool):
        raise checks.invalid("repeat", repeat, "True or False", "backfill_refused")
    return repeat


def _label(name: str) -> str:
    return checks.label("name", name, "schedule_not_found")
