"""Requests to schedules that wait for a commit, and the schedules as their transaction sees them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from headrace import schedule_status
from headrace.starts.held import HeldRuns, Outcomes, still_kept, store_blobs
from headrace.starts.kept import addressed, log_refused_change
from headrace.store.connection import Connection, briefly
from headrace.store.promises import Promise
from headrace.store.transactions import Held, NotYet, Unsent
from headrace_broker.batch import Batch
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.identity import schedule_owner, unknown_schedule
from headrace_core.messages import DeleteSchedule, PauseSchedule, ScheduleRequest, SetSchedule, Trigger
from headrace_core.records import ScheduleRecord
from headrace_core.schedule_changes import changed, define, in_code, incomplete

T = TypeVar("T")


class HeldChange(Held):
    def __init__(self, connection: Connection, request: ScheduleRequest) -> None:
        super().__init__(connection.outbox, request.id)
        self.connection = connection
        self.request = request

    def send(self) -> None:
        if isinstance(refusal := _or_refusal(lambda: send_change(self.connection, self.request)), HeadraceError):
            log_refused_change(refusal.message)

    def left(self) -> list[Unsent]:
        return [{"schedule": self.schedule}]

    def to_keep(self) -> Iterator[tuple[ScheduleRequest, dict[str, set[str]]]]:
        yield self.request, _blob_refs(self.request)


class HeldTrigger(HeldRuns):
    def __init__(
        self,
        connection: Connection,
        request: Trigger,
        start: Callable[[], Promise],
        await_run: Callable[[], Collection[str]],
    ) -> None:
        """`await_run` gives the run's id if it is absent even so."""
        super().__init__(connection, [request.run], schedule=request.id)
        self._request = request
        self._trigger = start
        self._await_run = await_run

    def _start(self) -> Outcomes:
        """In the store it would get one try, and nobody might hear of a refusal. An outbox goes on trying."""
        if self.outbox and not self._connection.has_scheduler():
            raise NotYet
        outcome = _or_refusal(self._trigger)
        if self.outbox and isinstance(outcome, HeadraceError) and outcome.code == "tick_failed":
            raise NotYet
        return [outcome]

    def _refusal_once_sent(self, place: int) -> HeadraceError | None:
        if not self._await_run():
            return None
        if self.outbox and self.outbox.has_requests(self.schedule):
            raise still_kept(self._request.run)
        return unknown_schedule(self.schedule) if self._await_run() else None

    def left(self) -> list[Unsent]:
        return [{"schedule": self.schedule, "run": self._request.run}]

    def to_keep(self) -> Iterator[tuple[ScheduleRequest, dict[str, set[str]]]]:
        yield self._request, {}


def send_change(connection: Connection, request: ScheduleRequest) -> str:
    batch = Batch()
    batch.blob_refs.update(_blob_refs(request))
    return connection.request(addressed(request), batch)


def _blob_refs(request: ScheduleRequest) -> dict[str, set[str]]:
    if isinstance(request, SetSchedule) and (template := request.definition.template) and request.definition.blobs:
        return {schedule_owner(template.secret): {*request.definition.blobs}}
    return {}


def _or_refusal(call: Callable[[], T]) -> T | HeadraceError:
    """Only the store's failure is raised after a commit, since it keeps the transaction's later starts back."""
    try:
        return call()
    except HeadraceError as error:
        if is_outage(error):
            raise
        return error


def _held(connection: Connection, name: str | None = None) -> Sequence[Held]:
    return connection.transactions.held(name) if connection.transactions else ()


def _changes(connection: Connection, name: str | None = None) -> list[ScheduleRequest]:
    held = _held(connection, name)
    return [each.request for each in held if isinstance(each, HeldChange) and each.connection is connection]


def record_of(connection: Connection, name: str) -> ScheduleRecord | None:
    """As it will be once the caller's transaction, if there is one, has committed."""
    return _foreseen(connection, name, schedule_status.records_of(connection, [name]).get(name))


def records_to_show(connection: Connection, wanted: Sequence[str]) -> dict[str, ScheduleRecord]:
    """As `record_of`. Showing reads large arguments from the store, so those that are held are stored early."""
    stored = schedule_status.records_of(connection, wanted)
    records = {name: record for name in wanted if (record := _foreseen(connection, name, stored.get(name)))}
    if digests := {digest for record in records.values() for digest in record.blobs}:
        blobs = (held.blobs[each] for held in _held(connection) for each in digests & held.blobs.keys())
        store_blobs(connection, blobs)
    return records


def names_if_changed(connection: Connection) -> list[str] | None:
    """All the schedules' names, if the caller's transaction sets or deletes any."""
    changes = (each for each in _changes(connection) if isinstance(each, SetSchedule | DeleteSchedule))
    if not (exists := {each.id: isinstance(each, SetSchedule) for each in changes}):
        return None
    return sorted(name for name in {*schedule_status.names_of(connection, 0, None), *exists} if exists.get(name, True))


def _foreseen(connection: Connection, name: str, record: ScheduleRecord | None) -> ScheduleRecord | None:
    for request in _changes(connection, name):
        if _refusal(request, record):
            continue
        if isinstance(request, SetSchedule):
            new, now = changed(record, request), connection.patiently(connection.store.now)
            define(record := record or ScheduleRecord(new.flow, "", "", now), new, now)
        elif isinstance(request, DeleteSchedule):
            record = None
        elif record and isinstance(request, PauseSchedule):
            record.paused = request.paused
    return record


def _refusal(request: ScheduleRequest, record: ScheduleRecord | None) -> HeadraceError | None:
    if isinstance(request, SetSchedule) and (lack := incomplete(record, request)):
        return lack
    if record is None:
        return None if isinstance(request, SetSchedule) else unknown_schedule(request.id)
    return in_code(request.id) if record.declared and isinstance(request, SetSchedule | DeleteSchedule) else None


def check_now(connection: Connection, request: ScheduleRequest, read: Callable[[], ScheduleRecord | None]) -> None:
    """Raise the refusal that would come only after the commit.

    The record tells only while a scheduler is up and the outbox has nothing for it. An outage must not fail the caller.
    """
    if not (refusal := _unless_away(connection, lambda: _refusal(request, read()))):
        return
    outbox = connection.outbox
    if _unless_away(connection, connection.has_scheduler) and not (outbox and outbox.has_requests(request.id)):
        raise refusal


def can_read(connection: Connection, name: str, read: Callable[[], ScheduleRecord | None]) -> bool:
    """Whether a `set` can check now that the schedule has what it leaves out. If not, a scheduler checks it later."""
    if not ((outbox := connection.outbox) and connection.open_transactions()):
        return True
    return _unless_away(connection, lambda: bool(read()) or not outbox.has_requests(name)) is True


def _unless_away(connection: Connection, call: Callable[[], T]) -> T | None:
    if connection.outbox and connection.outbox.is_behind():
        return None
    try:
        with briefly():
            return call()
    except HeadraceError as error:
        if is_outage(error):
            return None
        raise
