"""One schedule: its definition, and the messages that change it. `ticks.py` starts its runs."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import tzinfo

from headrace_core import names
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.timetable import Timetable
from headrace_core.identity import schedule_owner, unknown_schedule
from headrace_core.messages import (
    Backfill,
    DeclareSchedule,
    Definition,
    DeleteSchedule,
    PauseSchedule,
    Prepared,
    Reply,
    ScheduleRequest,
    SetSchedule,
    Tick,
    ToSchedule,
    Trigger,
)
from headrace_core.packing import Damaged, Newer, pack
from headrace_core.records import SCHEDULE, ScheduleRecord, unpack_schedule
from headrace_core.schedule_changes import changed, define, in_code, incomplete
from headrace_scheduler.machine.coordinator import Coordinator
from headrace_scheduler.machine.schedules.ticks import Postponed, Ticks
from headrace_scheduler.machine.step import Step

LOOK_SECONDS = 5.0
"""How often a schedule that this scheduler can't fire is looked at again."""
RETIRED_SECONDS = 30 * 86400.0
_AWAITS_CODE = "It waits for a scheduler that has its code."


class ScheduleState(Coordinator, alarm=Tick):
    def __init__(self, id: str, fields: Mapping[str, bytes]) -> None:
        super().__init__(id, fields)
        self._stored = fields.get(SCHEDULE)
        self._zone: tzinfo | None = None
        self._has_code = False
        self._unreadable: HeadraceError | None = None
        self.schedule: ScheduleRecord | None = None
        try:
            self.schedule = unpack_schedule(self._stored) if self._stored else None
        except (Damaged, Newer) as error:
            self._unreadable = error

    def set_timer(self, due: float | None, step: Step) -> None:
        step.surroundings.schedules.set_timer(self.id, due)

    def _inherit(self, data: bytes) -> None:
        """Go on from a record of format 1, which didn't say which ticks had run."""
        if self._stored is None:
            with suppress(Damaged, Newer):
                self.schedule = record = unpack_schedule(data)
                record.forgotten = (0, record.seen) if record.run else None

    def handle(self, event: ToSchedule, step: Step) -> None:
        if old := step.surroundings.schedules.take_format_1_record(self.id):
            self._inherit(old)
        prepared = event if isinstance(event, Prepared) else None
        cause, again = prepared.cause if prepared else event, None
        try:
            self._follow_code(cause, step)
            answer = self._apply(cause, prepared, step)
            if isinstance(cause, ScheduleRequest):
                step.notify(cause.channel, Reply(cause.request, "accepted", value=answer))
        except Postponed as postponed:
            again = step.now + postponed.seconds if isinstance(cause, Tick) else None
        except HeadraceError as error:
            if is_outage(error):
                raise
            again = self._refuse(cause, error, step)
        self._save(again, isinstance(cause, Tick) and cause.until > 0, step)

    def _follow_code(self, event: ToSchedule, step: Step) -> None:
        """The code of the scheduler that has the partition decides. In a rolling deploy that may change many times."""
        declaration = step.surroundings.schedules.declaration(self.id)
        if error := self._unreadable:  # A damaged one begins again, if there is something to begin from.
            if isinstance(error, Newer) or not (declaration or isinstance(event, SetSchedule | DeleteSchedule)):
                raise error
            step.log.append(("damaged schedule", {"schedule": self.id, "error": error.message}))
            self._unreadable = None
        record = self.schedule
        if declaration:
            self._has_code, self._zone = True, declaration[1]
            if record and record.template:
                step.log.append(("schedule replaced by one in the code", {"schedule": self.id}))
            self._define(declaration[0], step)
        elif isinstance(event, DeclareSchedule):
            if record is None or record.declared:
                self._define(event.definition, step).note = _AWAITS_CODE
        elif record and record.declared and record.retired is None:
            record.note = _AWAITS_CODE
            record.retired = None if step.surroundings.schedules.is_deployed(record.declared) else step.now

    def _apply(self, event: ToSchedule, prepared: Prepared | None, step: Step) -> bytes:
        record = self.schedule
        if record and record.retired is not None:
            if step.now >= record.retired + RETIRED_SECONDS:
                self.schedule = None
            record = None
        if record and record.declared and isinstance(event, SetSchedule | DeleteSchedule):
            raise in_code(self.id)
        if isinstance(event, SetSchedule):
            if lack := incomplete(record, event):
                raise lack
            new = changed(record, event)
            if new.template and new.blobs != event.definition.blobs:  # It keeps arguments or files that it had.
                step.reference(schedule_owner(new.template.secret), b"", new.blobs)
            self._define(new, step)
        elif record is None:
            if isinstance(event, ScheduleRequest):
                raise unknown_schedule(self.id)
        elif isinstance(event, DeleteSchedule):
            self._release(record, step)
            self.schedule = None
        elif isinstance(event, PauseSchedule):
            if record.paused and not event.paused:
                self._ticks(record, None, step).resume()
            record.paused = event.paused
        elif record.declared and not self._has_code:
            if isinstance(event, ScheduleRequest):
                message = f"Schedule {self.id!r} waits for a scheduler that has its code. Finish the deploy first."
                raise HeadraceError("tick_failed", message)
        elif isinstance(event, Trigger):
            self._ticks(record, prepared, step).trigger(event)
        elif isinstance(event, Backfill):
            return pack(self._ticks(record, prepared, step).backfill(event))
        elif isinstance(event, Tick) and event.until and not record.paused:
            self._ticks(record, prepared, step).fire(event)
        return b""

    def _ticks(self, record: ScheduleRecord, prepared: Prepared | None, step: Step) -> Ticks:
        return Ticks(self.id, record, Timetable(record.timing, self._zone), prepared, step)

    def _define(self, new: Definition, step: Step) -> ScheduleRecord:
        record = self.schedule or ScheduleRecord(new.flow, "", "", step.now)
        if record.template != new.template:
            self._release(record, step)
        if record.note == _AWAITS_CODE:
            record.note = ""
        define(record, new, step.now, self._zone)
        self.schedule = record
        return record

    def _release(self, holder: ScheduleRecord | Definition, step: Step) -> None:
        if holder.template and holder.blobs:
            step.batch.released_owners.add(schedule_owner(holder.template.secret))

    def _refuse(self, event: ToSchedule, error: HeadraceError, step: Step) -> float | None:
        """Gives the time to look again, for a tick that this scheduler can't fire, such as one in an unknown zone."""
        if isinstance(event, SetSchedule):
            self._release(event.definition, step)
        if isinstance(event, ScheduleRequest):
            step.notify(event.channel, Reply(event.request, error.code, error.message))
        step.log.append(("schedule refused", {"schedule": self.id, "code": error.code, "error": error.message}))
        if not isinstance(event, Tick):
            return None
        if self.schedule:
            self.schedule.note = error.message
        return step.now + LOOK_SECONDS

    def _save(self, again: float | None, woken: bool, step: Step) -> None:
        record, scores = self.schedule, step.batch.scores
        data = self._stored if self._unreadable else pack(record) if record else None
        if data != self._stored or woken:
            self.set_timer(again or self._due(step), step)
        if data == self._stored:
            return
        self._stored = step.batch.puts[self.record][SCHEDULE] = data
        step.size += len(data or b"")
        scores[names.SCHEDULE_NAMES][self.id] = 0 if record and record.retired is None else None
        scores[names.DECLARED_SCHEDULES][self.id] = 0 if record and record.declared else None

    def _due(self, step: Step) -> float | None:
        if (record := self.schedule) is None:
            return None
        if record.retired is not None:
            return record.retired + RETIRED_SECONDS
        if record.declared and not self._has_code:
            return step.now + LOOK_SECONDS
        return None if record.paused else record.next
