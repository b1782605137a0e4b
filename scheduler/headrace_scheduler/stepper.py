"""Feeds one delivery to the machine, has its instructions carried out, and gathers the commit that follows."""

import random
from collections import deque

from headrace_broker.batch import ORIGIN, Delivery
from headrace_broker.blobs import Blobs
from headrace_broker.cache import ResultCache
from headrace_broker.intake import creation
from headrace_broker.shards.view import place_of
from headrace_broker.store import Store
from headrace_core import names, tracing
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import (
    Done,
    Event,
    Restore,
    StartRun,
    Submission,
    ToCoordinator,
    ToRun,
    Withdraw,
    unpack_event,
)
from headrace_core.packing import pack
from headrace_scheduler import deliveries
from headrace_scheduler.declared_bounds import DeclaredBounds
from headrace_scheduler.intake import Intake
from headrace_scheduler.jobs.runner import Runner
from headrace_scheduler.jobs.user_code import UserCode
from headrace_scheduler.lookups import Lookups
from headrace_scheduler.machine import events, restoring, rounds, storage
from headrace_scheduler.machine.instructions import Job, Plan, TickArguments
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step, Surroundings, TaskIds
from headrace_scheduler.memory import Memory
from headrace_scheduler.ticker import Ticker
from headrace_scheduler.timers import Timers
from headrace_scheduler.traces import Traces

MOVES_PER_RUN = 512
"""The most moves of one run in a step.

It is less than a delivery holds, so a wide plan's reports never pile up ahead of other runs' messages.
"""
_JOBS_PER_STEP = 1024
"""How many jobs that have come back from other threads one step takes up."""
_BACKLOG = 128
"""With this many events, a step reads its timers last. A read waits for the last commit, which its work can overlap."""
_MANY_OUT = 4
"""A run with this many tasks out is likely to have its reports come in a series."""
_PLANS_TOGETHER = 32
"""Starts of one flow go through each stage together, since Python is much quicker at code that it has just run."""


class Stepper:
    def __init__(self, app: Registry, store: Store) -> None:
        self._store = store
        self.blobs = Blobs(store, app.blobs, settling=True)
        self.cache = ResultCache(store)
        self.code = UserCode(app)
        self.runner = Runner(self.code, self.blobs)
        self.lookups = Lookups(app, store, self.cache)
        self.surroundings = Surroundings(
            TaskIds(random.SystemRandom().getrandbits(48)),
            self.code.lone_graph,
            key_rule=self.code.key_rule,
            key_hold=self.code.key_hold,
            bounds=DeclaredBounds(app),
            failure_hooks=app.failure_hooks,
            observers=[Traces()] if tracing.is_on() else [],
            sharded=place_of(store)[1] > 1,
        )
        self.memory = Memory(store)
        self.surroundings.schedules = self.ticker = Ticker(app, store, self.memory)
        self.touched: dict[str, Run] = {}
        """The runs that the latest step has worked on."""
        self.cut_short: list[Run] = []
        """The latest step's `Step.cut_short`."""
        self._addressed: set[str] | None = None
        """The runs that this step has messages for besides their starts, once that has been asked."""
        self._partitions: frozenset[str] = frozenset()
        self._was_full = self._fires_last = False
        self.forget()

    def forget(self) -> None:
        """Drop all that is in memory, for when it may be ahead of the store."""
        self.memory.keep_only(())
        self.surroundings.probed.clear()
        self.timers = Timers(self._store)
        self.intake = Intake(self._store)
        self.ticker.forget()
        self._clear()

    def keep_only(self, partitions: frozenset[str]) -> None:
        self.timers.keep_only(partitions)
        self.intake.keep_only(partitions)
        self.ticker.keep_only(partitions)

    @property
    def soonest(self) -> float:
        """When there is next something to do, even if no message comes."""
        if self.intake.is_busy:
            return 0
        return 0 if self.runner.answered or self.runner.resumable else min(self.timers.soonest, self.ticker.soonest)

    def begin(self, delivery: Delivery, partitions: frozenset[str] = frozenset()) -> Step:
        """`partitions` are those that the step's commit is fenced for."""
        step, runner = Step(delivery.now, self.surroundings), self.runner
        self.touched, self._addressed, self._partitions = {}, None, partitions
        runner.begin_step()
        self.lookups.begin_step()
        self._fires_last = len(delivery.messages) >= _BACKLOG and not self.timers.is_taking_over
        if self.timers.soonest <= step.now and not self._fires_last:
            self.timers.fire(step)
        reviews = self.ticker.begin_step(step, len(delivery.messages))
        if runner.answered or runner.resumable:
            self._take_up_jobs(step)
        while self.cut_short:
            if (run := self.cut_short.pop()) is self.memory.runs.get(run.id):
                self._resuming[self.touch(run)] = None
        if delivery.messages or self.intake.is_busy or reviews:
            delivered, new = self.intake.exchange(deliveries.unpack(delivery.messages, self._store, step), step)
            delivered[:0] = reviews
            delivered = self._load(delivered, new, step) + delivered
            self._events.extend(self._urgent_first(delivered) if self._was_full else delivered)
        return step

    def complete(self, step: Step) -> None:
        """Do all that the step has room for, and put the writes in its batch."""
        self.work(step)
        if has_worked := bool(self.touched or self._coordinators):
            if step.results:
                self.lookups.publish(step)
            for run in self.touched.values():
                storage.save(run, step)
                self.memory.keep_or_drop(run, step.now)
            self.memory.trim(self._coordinators)
            self._coordinators.clear()
            if not self.memory.instructing:
                self.code.forget()
        if self._fires_last and self.timers.soonest <= step.now:
            self.timers.fire(step)
        if has_worked:
            self.timers.note(step)
        for channel, notices in step.notices.items():
            step.batch.notices[channel] = pack(notices)
        self._was_full, self.cut_short = step.is_full, step.cut_short

    def work(self, step: Step) -> None:
        """All that is left to do is in this object or the step, so another thread can go on from any job."""
        jobs, resuming, planned, waiting = step.jobs, self._resuming, self._planned, self._events
        while True:
            if resuming:
                events.resume(resuming.popitem()[0], step)
            elif jobs:
                job = jobs.popleft()
                if (run := self._run_of(job)) and type(job.instruction) is Plan:
                    planned.append(self.touch(run))
                elif run:
                    resuming[self.touch(run)] = None
                if job.askers and self.runner.start(job):
                    if run:
                        events.answered(run, job)
                    else:
                        self._answer(job, step)
            elif planned:
                events.resume(planned.popleft(), step)
            elif waiting:
                while waiting and (not jobs or _is_planned_with(waiting[0], jobs)):
                    self._handle(waiting.popleft(), step)
            elif step.lookups:
                self.lookups.answer(step)
            elif step.items or step.handed:
                self._hand_on(step)
            else:
                return

    def touch(self, run: Run) -> Run:
        if self.touched.get(run.id) is not run:
            self.touched[run.id], run.allowance = run, MOVES_PER_RUN
        return run

    def _clear(self) -> None:
        self.touched = {}
        self._coordinators: set[str] = set()
        self._events: deque[Event] = deque()
        self._resuming: dict[Run, None] = {}
        self._planned: deque[Run] = deque()
        self.cut_short = []

    def _take_up_jobs(self, step: Step) -> None:
        runner = self.runner
        for _ in range(min(len(runner.answered), _JOBS_PER_STEP)):
            self._answer(runner.answered.popleft(), step)
        for _ in range(min(len(runner.resumable), _JOBS_PER_STEP)):
            step.jobs.append(runner.resumable.popleft())

    def _run_of(self, job: Job) -> Run | None:
        run = self.memory.runs.get(job.round.origin.run)
        return run if run and run.jobs.get(job.instruction) is job else None

    def _answer(self, job: Job, step: Step) -> None:
        if run := self._run_of(job):
            self._resuming[self.touch(run)] = None
            events.answered(run, job)
        elif isinstance(job.instruction, TickArguments):
            self.ticker.answered(job, step)

    def _handle(self, event: Event, step: Step) -> None:
        runs = self.memory.runs
        if type(event) is Done and (found := self.touched.get(event.run)):  # most events are
            events.handle(found, event, step)
            if len(found.expecting) >= _MANY_OUT:
                events.handle_successes(found, self._events, step)
        elif not isinstance(event, ToRun):
            coordinator = self.memory.coordinators[event.prefix + event.id]
            self._coordinators.add(coordinator.record)
            coordinator.touched = step.now
            coordinator.handle(event, step)
        elif type(event) is Submission:
            if not (step.patterns and self._copy(event, step)):
                run = runs[event.run] = rounds.submitted(event, step)
                events.resume(self.touch(run), step)
        elif type(event) is StartRun:
            self._start(event, step)
        elif type(event) is Restore or (self.surroundings.archives and restoring.has_left(runs.get(event.run), event)):
            self._fetch_back(event, step)
        elif found := runs.get(event.run):
            events.handle(found if self.touched.get(event.run) is found else self.touch(found), event, step)
        elif type(event) is Done and (copy := self.memory.copies.get(event.run)) and copy.ticket == event.task:
            self.memory.copies.pop(event.run).pattern.end(event, copy.channel, step)
        else:
            events.handle_absent(event, step)

    def _hand_on(self, step: Step) -> None:
        """Deliver the step's messages for batchers and batch runs.

        Items are costly to pass through the store, so those for this scheduler's own partitions are handled in this
        step.
        """
        messages, step.handed, step.items = [*step.handed, *step.items.values()], [], {}
        own: list[Event] = []
        for message in messages:
            target = message.run if isinstance(message, StartRun) else message.id
            if is_own := not self.surroundings.sharded and names.partition(target) in self._partitions:
                own.append(message)
            # An item may be in the inbox from before a partition changed hands. A second `Withdraw` is harmless.
            if not is_own or type(message) is Withdraw:
                step.send(message)
        self._events.extend(self._load(own, [], step) + own)

    def _copy(self, start: Submission, step: Step) -> bool:
        """A copy can't be loaded before the commit, so a run that has another message in this step isn't made one."""
        if not (pattern := step.patterns.get(start.flow)):
            return False
        if self._addressed is None:
            self._addressed = {e.run for e in self._events if type(e) is not Submission and isinstance(e, ToRun)}
        if start.run in self._addressed or not (copy := pattern.start(start, step)):
            return False
        self.memory.keep_copy(start.run, copy)
        return True

    def _fetch_back(self, event: ToRun, step: Step) -> None:
        if run := self.memory.runs.get(event.run):
            events.resume(self.touch(run), step)
        if not isinstance(event, Restore):
            restoring.request(event, step)
        elif run or self._store.read([names.run_record(event.run)], ORIGIN) == [None]:
            restoring.restore(run, event, step)
        elif event.then:  # A new run has just been given the id.
            step.send(unpack_event(event.then))

    def _start(self, event: StartRun, step: Step) -> None:
        origin, record = event.submission, names.run_record(event.run)
        index = names.runs_index(origin.flow, "queued")
        requests = [request for request in (event.rerun, event.follow) if request]
        if event.run in self.memory.runs:
            self._events.extendleft(reversed(requests))
            return
        step.size += len(data := pack(origin))
        if event.private:
            step.batch.puts[record][ORIGIN] = data
            if not origin.batch:
                step.batch.scores[index][record] = step.now
            self._events.extendleft(filter(None, (event.follow, origin)))
        else:  # a client may be starting it too, so the store decides who is first
            step.batch.creations.append(creation(origin))
            for request in requests:
                step.send(request)

    def _load(self, delivered: list[Event], taken_in: list[str], step: Step) -> list[Event]:
        """Read what the events are for. Gives the submissions of those runs that were still in an intake."""
        in_memory, copies = self.memory.runs, self.memory.copies
        runs = dict.fromkeys(run for run in taken_in if run not in in_memory) if taken_in else {}
        coordinators: dict[str, ToCoordinator] = {}
        new = set()
        for event in delivered:
            if type(event) is Done and event.run in in_memory:
                continue
            if not isinstance(event, ToRun):
                if (record := event.prefix + event.id) not in self.memory.coordinators:
                    coordinators[record] = event
            elif event.run in in_memory:
                continue
            elif type(event) is Submission or (type(event) is StartRun and event.private and not event.rerun):
                new.add(event.run)
            elif event.run not in new and not (type(event) is Done and event.run in copies):
                runs[event.run] = None
        if not (runs or coordinators):
            return []
        deferred = self.memory.load(runs, coordinators, step)
        origins = [self.intake.admit(run, fields, step) for run, fields in deferred.items()]
        return deliveries.unpack(origins, self._store, step) if origins else []

    def _urgent_first(self, delivered: list[Event]) -> list[Event]:
        """While steps are full, the runs that come first are the ones that move. Each run's events keep their order."""
        priorities = {event.run: event.priority for event in delivered if type(event) is Submission}

        def rank(event: Event) -> int:
            if not isinstance(event, ToRun):
                return 0
            run = self.memory.runs.get(event.run)
            return -(run.origin.priority if run else priorities.get(event.run, 0))

        return sorted(delivered, key=rank)


def _is_planned_with(event: Event, jobs: deque[Job]) -> bool:
    """Whether an event starts the flow that the latest job is to plan, and there is room for another."""
    if type(event) is not Submission or len(jobs) >= _PLANS_TOGETHER:
        return False
    return type(jobs[-1].instruction) is Plan and jobs[-1].round.flow == event.flow
