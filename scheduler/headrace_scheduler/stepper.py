"""Feeds one delivery to the machine, and gathers the commit that follows from it."""

import random
from contextlib import suppress
from hashlib import sha256
from operator import attrgetter
from typing import Any

import msgspec

from headrace_broker.batch import ORIGIN, Delivery
from headrace_broker.blobs import Blobs
from headrace_broker.cache import ResultCache
from headrace_broker.store import Store
from headrace_core import names, tracing
from headrace_core.current_run import CurrentRun
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import (
    ChildEnded,
    Continue,
    Event,
    Failed,
    Submission,
    ToGate,
    ToRun,
    is_newer,
    unpack_event,
)
from headrace_core.packing import pack
from headrace_core.records import HEADER
from headrace_scheduler.lookups import Lookups
from headrace_scheduler.machine import events, rounds, storage
from headrace_scheduler.machine.attempts import DAMAGED_REPORT
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Observer, Step, Tickets
from headrace_scheduler.memory import Memory
from headrace_scheduler.schedules import Schedules
from headrace_scheduler.timers import Timers
from headrace_scheduler.traces import Traces
from headrace_scheduler.user_code import UserCode

MOVES_PER_RUN = 512
"""In one commit. It is less than a delivery, so a wide plan's reports never pile up ahead of other runs' messages."""


class Stepper:
    def __init__(self, app: Registry, store: Store, beacon: CurrentRun) -> None:
        self._app = app
        self._store = store
        self.blobs = Blobs(store, app.blobs)
        self.cache = ResultCache(store, self.blobs)
        self.code = UserCode(app, self.blobs, beacon)
        self.lookups = Lookups(app, store, self.cache)
        self.observers: list[Observer] = [Traces()] if tracing.is_on() else []
        self._tickets = Tickets(random.SystemRandom().getrandbits(48))
        self.forget()

    def forget(self) -> None:
        """Drop all that is in memory, for when it may be ahead of the store."""
        self.memory = Memory(self._store)
        self.timers = Timers(self._store)
        self.schedules = Schedules(self._app, self._store, self.code)
        self.touched: dict[str, Run] = {}
        """The runs that the latest step had events for."""

    def keep_only(self, partitions: frozenset[str]) -> None:
        self.timers.keep_only(partitions)
        self.schedules.keep_only(partitions)

    @property
    def soonest(self) -> float:
        """When there is next something to do, even if no message comes."""
        return min(self.timers.soonest, self.schedules.soonest)

    def begin(self, now: float) -> Step:
        self.touched = {}
        return Step(now, self.code, self._tickets, self.observers)

    def step(self, delivery: Delivery) -> Step:
        step = self.begin(delivery.now)
        if self.timers.soonest <= step.now:
            self.timers.fire(step)
        if self.schedules.soonest <= step.now:
            self.schedules.fire(step)
        if delivery.messages:
            self._apply(_in_order(self._unpack(delivery.messages, step)), step)
            self.lookups.answer(step)
            self.lookups.publish(step)
            for run in self.touched.values():
                storage.save(run, step)
                self.memory.keep_or_drop(run, step.now)
            self.memory.trim()
            self.timers.note(step)
            self.code.forget()
            step.batch.notices.update({channel: pack(notices) for channel, notices in step.notices.items()})
        return step

    def _apply(self, delivered: list[Event], step: Step) -> None:
        self._load(delivered, step)
        runs, gates, touched = self.memory.runs, self.memory.gates, self.touched
        for event in delivered:
            if isinstance(event, ToGate):
                gates[event.gate].handle(event, step)
                continue
            if type(event) is Submission:
                runs[event.run] = rounds.submitted(event, step)
            if (run := runs.get(event.run)) is None:
                events.handle_absent(event, step)
                continue
            if run.id not in touched:
                touched[run.id], run.allowance = run, MOVES_PER_RUN
            try:
                events.handle(run, event, step)
            except Exception as error:
                rounds.give_up(run, error, step)
        for name in [name for name, gate in gates.items() if not gate.crowded] if gates else ():
            del gates[name]

    def _load(self, delivered: list[Event], step: Step) -> None:
        runs: dict[str, None] = {}
        gates: dict[str, None] = {}
        new = set()
        for event in delivered:
            if not isinstance(event, ToRun):
                if event.gate not in self.memory.gates:
                    gates[event.gate] = None
            elif type(event) is Submission:
                new.add(event.run)
            elif event.run not in self.memory.runs and event.run not in new:
                runs[event.run] = None
        if runs or gates:
            self.memory.load(runs, gates, step)

    def _unpack(self, messages: list[bytes], step: Step) -> list[Event]:
        delivered = []
        for data in messages:
            try:
                delivered.append(unpack_event(data))
            except (msgspec.DecodeError, ValueError):
                if is_newer(data):
                    step.batch.puts[names.PARKED][sha256(data).hexdigest()] = data
                    step.log.append(("message parked for a newer scheduler", {}))
                else:
                    step.log.append(("damaged message", {"start": data[:64].hex()}))
                    delivered += self._salvaged(data)
        return delivered

    def _salvaged(self, data: bytes) -> list[Event]:
        """What stands in for a damaged message, if it still says which run or task it is about."""
        try:
            tag, run, task, *_ = msgspec.msgpack.decode(data, type=list[Any])
        except (msgspec.DecodeError, ValueError):
            return []
        if type(run) is not str:
            return []
        if tag == Submission.__struct_config__.tag:
            (fields,) = self._store.load([names.run_record(run)])
            with suppress(msgspec.DecodeError, ValueError):
                return [] if HEADER in fields else [unpack_event(fields.get(ORIGIN, b""))]
        if type(task) is not bytes:
            return [Continue(run)]
        if tag == ChildEnded.__struct_config__.tag:
            return [ChildEnded(run, task, "failed", failure=DAMAGED_REPORT)]
        return [Failed(run, task, DAMAGED_REPORT)]


def _in_order(delivered: list[Event]) -> list[Event]:
    """New runs first, as they were started. One stays in place behind a message for an earlier run with its id."""
    starts: list[Submission] = []
    others: list[Event] = []
    addressed = set()
    for event in delivered:
        if type(event) is Submission and event.run not in addressed:
            starts.append(event)
        else:
            others.append(event)
            addressed.add(event.run if isinstance(event, ToRun) else "")
    return [*sorted(starts, key=attrgetter("order")), *others] if starts else delivered
