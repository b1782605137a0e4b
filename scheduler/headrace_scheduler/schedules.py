"""Starts scheduled runs. A tick and the message that starts its run are one fenced commit, so each tick fires once."""

import math
import os
from collections.abc import Collection
from datetime import UTC, datetime

from headrace_broker.batch import ORIGIN
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.declarations.schedule import Schedule
from headrace_core.messages import FINISHED, StartRun, Submission
from headrace_core.packing import Damaged, Newer, pack
from headrace_core.records import HEADER, ScheduleRecord, unpack_header, unpack_schedule
from headrace_scheduler.machine.instructions import Job, NodeError, Round, TickArguments
from headrace_scheduler.machine.run import NO_GRAPH
from headrace_scheduler.machine.step import Step


class Schedules:
    def __init__(self, app: Registry, store: Store) -> None:
        self._app = app
        self._store = store
        self._next: dict[str, float] = {}
        """For the schedules whose names fall in this scheduler's partitions."""
        self._ticking: dict[Job, tuple[str, ScheduleRecord]] = {}
        """The ticks whose arguments are being worked out, each with its schedule's name and next record."""
        self.soonest = math.inf

    def keep_only(self, partitions: Collection[str]) -> None:
        ours = [name for name in self._app.schedules if names.partition(name) in partitions]
        self._next = {name: self._next.get(name, 0) for name in ours}
        self._ticking = {job: tick for job, tick in self._ticking.items() if tick[0] in self._next}
        self.soonest = min(self._next.values(), default=math.inf)

    def fire(self, step: Step) -> None:
        for name in [name for name, due in self._next.items() if due <= step.now]:
            self._next[name] = math.inf
            try:
                self._look_at(self._app.schedules[name], step)
            except Newer as error:
                step.log.append(("schedule left for a newer scheduler", {"schedule": name, "error": error.message}))
        self.soonest = min(self._next.values(), default=math.inf)

    def answered(self, job: Job, step: Step) -> None:
        """Start the run of a tick that has its arguments."""
        if job not in self._ticking:
            return
        (name, record), origin = self._ticking.pop(job), job.round.origin
        if isinstance(job.error, NodeError):
            self._miss(name, record, f"{origin.run} could not start: {job.error.failure}", step)
        else:
            origin.arguments, record.run, record.note = job.value, origin.run, ""
            step.send(StartRun(origin.run, origin))
            self._save(name, record, step)

    def _look_at(self, schedule: Schedule, step: Step) -> None:
        name, tick = schedule.name, None
        record = ScheduleRecord(schedule.flow.name, schedule.cron, schedule.zone_name, step.now)
        if old := self._stored(name, step):
            record.run, record.note, record.seen = old.run, old.note, max(old.seen, step.now)
            # A line that is new, or has just changed, has missed nothing.
            if (old.cron, old.timezone) == (record.cron, record.timezone):
                tick = schedule.latest_tick(old.seen, step.now)
        record.next = schedule.next_tick(record.seen)
        if tick is None:
            return self._save(name, record, step)
        id = f"{name}@{datetime.fromtimestamp(tick, UTC):%Y-%m-%dT%H:%M:%SZ}"
        if schedule.overlap == "skip" and record.run and self._is_unfinished(record.run):
            return self._miss(name, record, f"{id} was skipped, since {record.run} had not finished.", step)
        origin = Submission(id, os.urandom(16), record.flow, b"", tags=(f"schedule:{name}",))
        job = Job(TickArguments(name, tick), Round(origin, 0, record.flow, b"", b"", NO_GRAPH))
        job.askers[self] = None
        self._ticking[job] = name, record
        return step.jobs.append(job)

    def _miss(self, name: str, record: ScheduleRecord, why: str, step: Step) -> None:
        record.note = why
        step.log.append(("tick missed", {"schedule": name, "why": why}))
        self._save(name, record, step)

    def _save(self, name: str, record: ScheduleRecord, step: Step) -> None:
        step.batch.puts[names.SCHEDULES][name] = pack(record)
        self._next[name] = record.next or math.inf
        self.soonest = min(self.soonest, self._next[name])

    def _stored(self, name: str, step: Step) -> ScheduleRecord | None:
        (stored,) = self._store.read([names.SCHEDULES], name)
        try:
            return unpack_schedule(stored) if stored else None
        except Damaged as error:  # it begins again, as a new schedule would
            step.log.append(("damaged schedule", {"schedule": name, "error": error.message}))
            return None

    def _is_unfinished(self, run: str) -> bool:
        (header,), (origin,) = (self._store.read([names.run_record(run)], field) for field in (HEADER, ORIGIN))
        try:
            return unpack_header(header).state not in FINISHED if header else origin is not None
        except Damaged:
            return False
        except Newer:
            return True
