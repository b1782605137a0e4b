"""Starts scheduled runs. A tick and its run are one fenced commit, so each tick fires once."""

import math
import os
from collections.abc import Collection
from datetime import UTC, datetime

from headrace_broker.batch import ORIGIN, Creation
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.declarations.schedule import Schedule
from headrace_core.messages import FINISHED, Submission
from headrace_core.packing import pack
from headrace_core.records import HEADER, ScheduleRecord, unpack_header, unpack_schedule
from headrace_scheduler.machine.step import NodeError, Step
from headrace_scheduler.user_code import UserCode


class Schedules:
    def __init__(self, app: Registry, store: Store, code: UserCode) -> None:
        self._app = app
        self._store = store
        self._code = code
        self._next: dict[str, float] = {}
        """For the schedules whose names fall in this scheduler's partitions."""
        self.soonest = math.inf

    def keep_only(self, partitions: Collection[str]) -> None:
        ours = [name for name in self._app.schedules if names.partition(name) in partitions]
        self._next = {name: self._next.get(name, 0) for name in ours}
        self.soonest = min(self._next.values(), default=math.inf)

    def fire(self, step: Step) -> None:
        for name in [name for name, due in self._next.items() if due <= step.now]:
            schedule = self._app.schedules[name]
            (stored,) = self._store.read([names.SCHEDULES], name)
            old = unpack_schedule(stored) if stored else None
            record = ScheduleRecord(schedule.flow.name, schedule.cron, schedule.zone_name, step.now)
            if old:
                record.run, record.note, record.seen = old.run, old.note, max(old.seen, step.now)
                # A line that is new, or has just changed, has missed nothing.
                unchanged = (old.cron, old.timezone) == (record.cron, record.timezone)
                if unchanged and (tick := schedule.latest_tick(old.seen, step.now)) is not None:
                    self._tick(schedule, tick, record, step)
            record.next = schedule.next_tick(record.seen)
            self._next[name] = record.next or math.inf
            step.batch.puts[names.SCHEDULES][name] = pack(record)
        self.soonest = min(self._next.values(), default=math.inf)

    def _tick(self, schedule: Schedule, tick: float, record: ScheduleRecord, step: Step) -> None:
        id = f"{schedule.name}@{datetime.fromtimestamp(tick, UTC):%Y-%m-%dT%H:%M:%SZ}"
        if schedule.overlap == "skip" and record.run and self._is_unfinished(record.run):
            record.note = f"{id} was skipped, since {record.run} had not finished."
        else:
            try:
                arguments = step.keep_arguments(names.run_record(id), self._code.tick_arguments(id, schedule, tick))
            except NodeError as error:
                record.note = f"{id} could not start: {error.failure}"
            else:
                flow = schedule.flow.name
                origin = pack(Submission(id, os.urandom(16), flow, arguments, tags=(f"schedule:{schedule.name}",)))
                index = names.runs_index(flow, "queued")
                step.batch.creations.append(Creation(names.run_record(id), origin, names.partition(id), index))
                record.run, record.note = id, ""
                return
        step.log.append(("tick missed", {"schedule": schedule.name, "why": record.note}))

    def _is_unfinished(self, run: str) -> bool:
        (header,), (origin,) = (self._store.read([names.run_record(run)], field) for field in (HEADER, ORIGIN))
        return unpack_header(header).state not in FINISHED if header else origin is not None
