"""Connects schedules to the clock, the store and the app's code. What they do is decided in `machine/schedules/`.

A schedule that isn't due is only an entry in its partition's index, so idle ones cost a scheduler nothing.
"""

import math
import os
from collections.abc import Sequence
from datetime import tzinfo
from itertools import islice

from headrace_broker.batch import ORIGIN
from headrace_broker.fleet import live_members
from headrace_broker.shards.reaching import unless_a_shard_is_down
from headrace_broker.shards.store import by_shard
from headrace_broker.shards.view import lives_in
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.timetable import tick_run
from headrace_core.messages import (
    FINISHED,
    Backfill,
    DeclareSchedule,
    Definition,
    Prepared,
    Submission,
    Tick,
    Trigger,
)
from headrace_core.packing import Damaged, Newer
from headrace_core.records import HEADER, ScheduleRecord, unpack_header
from headrace_core.values.display.masking import without_credentials
from headrace_scheduler.adverts import schedules_digest
from headrace_scheduler.machine.instructions import Job, NodeError, Round, TickArguments
from headrace_scheduler.machine.run import NO_GRAPH
from headrace_scheduler.machine.schedules.state import ScheduleState
from headrace_scheduler.machine.step import Step
from headrace_scheduler.memory import Memory

PAGE = 128
"""The most schedules that one step wakes, over all its partitions."""
_EVENTS_PER_WAKING = 16
"""A busy step wakes one schedule for this many of its events. That is more than a tick and a short run add."""
_TICKS_PER_STEP = 4096
_COMMIT_SECONDS = 0.5
"""How long after a step began its messages may have reached their inboxes."""


class Ticker:
    def __init__(self, app: Registry, store: Store, memory: Memory) -> None:
        self._memory = memory
        self._app = app
        self._store = store
        self.fires = True
        """A test may turn this off. Triggers and backfills work all the same."""
        self._announced = 0
        self._to_announce: list[str] = []
        self.forget()

    def forget(self) -> None:
        self._partitions: frozenset[str] = frozenset()
        self._next: dict[str, float] = {}
        """By index, when its first tick is due. A time that is too early only costs one read."""
        self._earliest = math.inf
        self._taken_over: set[str] = set()
        """The partitions whose declared schedules have yet to be compared with this scheduler's code."""
        self._to_review: list[str] = []
        """The schedules of such partitions that have been listed, and not yet compared."""
        self._format_1: dict[str, bytes] = {}
        self._preparing: dict[Job, Tick | Trigger | Backfill] = {}
        self._ticking: set[str] = set()
        """The schedules for which one of those jobs is a tick's."""
        self._declared, self._digest = -1, ""

    def keep_only(self, partitions: frozenset[str]) -> None:
        if partitions != self._partitions:
            self._taken_over = (self._taken_over | (partitions - self._partitions)) & partitions
            self._to_review = [name for name in self._to_review if names.partition(name) in partitions]
            self._partitions = partitions
            self._next = {index: self._next.get(index, 0) for index in map(names.ticks, sorted(partitions))}
            self._earliest = min(self._next.values(), default=math.inf)

    @property
    def soonest(self) -> float:
        if self._taken_over or self._to_review or self._to_announce or self._declared != len(self._app.schedules):
            return 0
        return self._earliest if self.fires else math.inf

    def begin_step(self, step: Step, delivered: int) -> list[Tick]:
        """Send some due schedules their ticks. Gives the events that compare a page of others with the code.

        Fewer are woken while `delivered` events show that there is other work. A crowd of due schedules then waits
        in its index, and not in the inboxes, where every other run would wait behind it.
        """
        self._step, self._allowance = step, _TICKS_PER_STEP
        self._unfinished: dict[str, bool | None] | None = None
        self._deployed: set[str] | None = None
        if self.soonest > step.now:
            return []
        if self._declared != len(self._app.schedules):
            self._read_code()
        if self._taken_over:
            self._list_declared()
        for _ in range(min(PAGE, len(self._to_announce))):
            if declaration := self.declaration(name := self._to_announce.pop()):
                step.send(DeclareSchedule(name, declaration[0]))
        if self.fires and self._earliest <= step.now:
            self._fire(step, min(max(PAGE - delivered, delivered // _EVENTS_PER_WAKING), PAGE))
        return [Tick(self._to_review.pop()) for _ in range(min(PAGE, len(self._to_review)))]

    def answered(self, job: Job, step: Step) -> None:
        if not (cause := self._preparing.pop(job, None)):
            return
        if isinstance(cause, Tick):
            self._ticking.discard(cause.id)
        problem = job.error.failure if isinstance(job.error, NodeError) else job.error
        step.send(Prepared(cause.id, cause, job.value or {}, without_credentials(str(problem or ""))))

    # What a `ScheduleContext` offers

    def declaration(self, name: str) -> tuple[Definition, tzinfo] | None:
        own = self._app.schedules.get(name)
        return (Definition(own.flow.name, own.timing, own.overlap, self._digest), own.zone) if own else None

    def is_deployed(self, code: str) -> bool:
        self._deployed = self._deployed or {"", *(advert.schedules for advert in live_members(self._store).values())}
        return code in self._deployed

    def is_unfinished(self, run: str) -> bool | None:
        """The first question of a step reads the latest runs of all its schedules together."""
        if self._unfinished is None:
            loaded = (each.schedule for each in self._memory.coordinators.values() if isinstance(each, ScheduleState))
            self._unfinished = self._read_latest([each for each in loaded if each and each.run], self._step.now)
        return self._unfinished.get(run, True)

    def afford(self, ticks: int) -> bool:
        self._allowance -= ticks
        return self._allowance > 0

    def prepare(self, cause: Tick | Trigger | Backfill, ticks: list[int]) -> None:
        name = cause.id
        if isinstance(cause, Tick):
            if name in self._ticking:
                return
            self._ticking.add(name)
        origin = Submission(tick_run(name, ticks[0]), b"", self._app.schedules[name].flow.name, b"")
        job = Job(TickArguments(name, tuple(ticks)), Round(origin, 0, origin.flow, b"", b"", NO_GRAPH))
        job.askers[self], self._preparing[job] = None, cause
        self._step.jobs.append(job)

    def secret(self) -> bytes:
        return os.urandom(16)

    def set_timer(self, name: str, due: float | None) -> None:
        index = names.ticks(names.partition(name))
        self._step.batch.scores[index][name] = due
        if due is not None and index in self._next:
            self._next[index], self._earliest = min(due, self._next[index]), min(due, self._earliest)

    def take_format_1_record(self, name: str) -> bytes | None:
        if data := self._format_1.pop(name, None):
            self._step.batch.puts[names.FORMAT_1_SCHEDULES][name] = None
        return data

    def _read_code(self) -> None:
        """Other partitions are told of this code's schedules, since their schedulers may be too old to have them."""
        self._declared, self._digest = len(self._app.schedules), schedules_digest(self._app)
        self._taken_over = set(self._partitions)
        new, self._announced = islice(self._app.schedules, self._announced, None), self._declared
        self._to_announce += (
            name for name in new if self._is_here(name) and names.partition(name) not in self._partitions
        )

    def _is_here(self, name: str) -> bool:
        return lives_in(self._store, name)

    def _list_declared(self) -> None:
        stored = self._store.scan(names.DECLARED_SCHEDULES, 0, 0, 2**31)
        (self._format_1,) = self._store.load([names.FORMAT_1_SCHEDULES])
        found = {*filter(self._is_here, self._app.schedules), *(name for name, _ in stored), *self._format_1}
        self._to_review += sorted(name for name in found if names.partition(name) in self._taken_over)
        self._taken_over = set()

    def _fire(self, step: Step, room: int) -> None:
        """Ticks go through the inbox, so that a pause or a deletion that came in time is seen first."""
        for index in sorted(self._next, key=self._next.__getitem__):
            if not room or self._next[index] > step.now:
                break
            self._next[index] = math.inf
            for name, due in self._store.scan(index, -math.inf, math.inf, room + 1):
                if not room or due > step.now:
                    self._next[index] = max(due, step.now)  # partitions take turns, so no one inbox fills up
                    break
                room -= 1
                step.batch.scores[index][name] = None
                step.send(Tick(name, step.now))
        self._earliest = min(self._next.values(), default=math.inf)

    def _read_latest(self, schedules: Sequence[ScheduleRecord], now: float) -> dict[str, bool | None]:
        """A run without a record has expired, unless the message that starts it may still be in its inbox."""
        unfinished: dict[str, bool | None] = dict.fromkeys(each.run for each in schedules)
        ages = self._store.inbox_ages(names.PARTITIONS)
        for some in by_shard(self._store, schedules, lambda each: each.run):
            with unless_a_shard_is_down():
                records = [names.run_record(each.run) for each in some]
                origins, headers = (self._store.read(records, field) for field in (ORIGIN, HEADER))
                for each, origin, header in zip(some, origins, headers, strict=True):
                    unread_since = now - ages.get(names.partition(each.run), -math.inf)
                    has_ended = _has_ended(header) if origin else unread_since > each.started + _COMMIT_SECONDS
                    unfinished[each.run] = not has_ended
        return unfinished


def _has_ended(header: bytes | None) -> bool:
    """A start that another run serves counts as ended, since the flow's key then keeps the two apart."""
    try:
        return header is not None and ((read := unpack_header(header)).state in FINISHED or bool(read.served_by))
    except Damaged:
        return True
    except Newer:
        return False
