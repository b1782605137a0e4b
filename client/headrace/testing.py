"""Test flows with the real scheduler and codec, in one thread, in memory, on a virtual clock."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import Context, copy_context
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any

from dramatiq import Actor, DecodeError, GenericActor, Message, MessageProxy

from headrace.app import App
from headrace.client import Client
from headrace.errors import ResultTimeout
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace.store.listener import Listener
from headrace.store.promises import Promise
from headrace_broker import fleet
from headrace_broker.batch import Report
from headrace_broker.sqlite import SqliteStore
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.declarations.task_queue_hints import refuse_django_task
from headrace_core.messages import Done, Failed, Started, Task, unpack_task
from headrace_core.packing import pack
from headrace_core.records import Code, Reason
from headrace_core.values.wire import without_positional
from headrace_scheduler.service import Scheduler, SchedulerSettings
from headrace_worker.actors.arguments import by_name
from headrace_worker.actors.async_actors import running_async_actors
from headrace_worker.actors.delivery import sent_at
from headrace_worker.actors.messages import decoded
from headrace_worker.actors.virtual_time import VirtualTime
from headrace_worker.attempts import django_connections
from headrace_worker.attempts.executor import Executor, call_to_the_end

__all__ = ["Engine"]

Target = Action[..., Any] | DurableQueue[Any, Any] | Actor[..., Any] | GenericActor | str

_FOR_EVER = 10.0 * checks.MAX_SECONDS
_WORKER = "worker-engine"


class Engine(Client):
    """A client for tests, which runs the real scheduler and your actions in one thread, in memory, on a virtual clock.

    Each call returns once all that can happen has happened. Time passes only in `advance`, and in waiting for a result,
    which skips from timer to timer as far as its `timeout`. One attempt runs at a time, and takes no time unless it
    calls `advance` itself. Finished runs expire only by a flow's own `retention`.

    Until the engine is closed or a newer one is made, `app.client` and `flow.start` use it.

    Args:
        app: The app to run.
        now: Where the clock starts. By default at the real time.
        forgetful: The scheduler loses its memory after every commit, which finds a body that doesn't plan the same way
            twice.
        schedules: If false, no tick fires as time passes. Triggers and backfills still start runs.
    """

    connection: "_Simulation"

    def __init__(
        self, app: App, *, now: datetime | None = None, forgetful: bool = False, schedules: bool = True
    ) -> None:
        super().__init__(_Simulation(app, time.time() if now is None else now.timestamp(), forgetful, schedules))
        app.destinations.use(self, simulated=True)
        if app.transactions:
            self.connection.resources.enter_context(app.transactions.under_test())

    @property
    def now(self) -> datetime:
        """The time on the virtual clock."""
        return datetime.fromtimestamp(self.connection.time, UTC)

    def advance(self, duration: checks.Duration) -> None:
        """Let `duration` pass, stopping at each timer on the way."""
        self.connection.pass_time(self.connection.time + checks.seconds("duration", duration, zero=True), lambda: False)

    @contextmanager
    def override(self, action: Target, fake: Callable[..., Any]) -> Iterator[None]:
        """Within a `with` block, run `fake` in place of `action`, which need not be implemented.

        The fake's results are checked against the action's annotation, and are never cached. `action` may also be a
        Dramatiq actor, whose middleware then runs around the fake.
        """
        connection, name = self.connection, self.connection.name_of(action)
        outer, fake = connection.executor.overrides, checks.function("fake", fake)
        if names.is_actor(name):
            fake = partial(call_to_the_end, fake)
        connection.executor.overrides = {**outer, name: fake}
        try:
            connection.wrote()
            yield
        finally:
            connection.executor.overrides = outer
            connection.wrote()

    def calls(self, action: Target) -> "Calls":
        """List the arguments of each attempt of `action` so far, by name and oldest first. A cache hit is no attempt.

        The list also equals its own length, so you can write `assert engine.calls(charge) == 1`. For a Dramatiq actor,
        it has both the messages that were sent and the calls that flows made.
        """
        attempts = map(self.connection.arguments_of, self.connection.attempts[self.connection.name_of(action)])
        return Calls(map(without_positional, attempts))

    def restart(self) -> None:
        """Replace the scheduler with one that knows only what the store has."""
        self.connection.restart()


class Calls(list[dict[str, Any]]):
    """A list of arguments by name. It also equals its length, so that `engine.calls(charge) == 1` reads well."""

    def __eq__(self, other: object) -> bool:
        return len(self) == other if isinstance(other, int) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _context_of_services() -> Context:
    """A real scheduler or worker sees nothing that a caller sets later, nor any caller's language or time zone."""
    context = copy_context()
    if django_connections.is_set_up():
        from django.utils import timezone, translation

        context.run(translation.deactivate)
        context.run(timezone.deactivate)
    return context


class _Simulation(Connection):
    look_seconds = None

    def __init__(self, app: Registry, now: float, forgetful: bool, schedules: bool) -> None:
        self._context = _context_of_services()
        self._forgetful = forgetful
        self._schedules = schedules
        self.time = now
        super().__init__(SqliteStore(":memory:", app.name, lambda: self.time), app)
        self.resources.callback(self.store.close)
        self.serving = True
        self._registry = app
        self.executor = Executor(app, self.blobs, _WORKER)
        self.executor.identities.take_all()  # First, so that the scheduler shares them and doesn't take its own.
        self.dead_letters: dict[str, MessageProxy] = {}
        self.executor.dead_letters = self.dead_letters
        self.virtual_time = VirtualTime(self.clock)
        self.attempts: defaultdict[str, list[Task]] = defaultdict(list)
        self._scheduler: Scheduler | None = None
        self._advert = b""
        self._turning = self._attempting = False
        self.restart()

    def restart(self) -> None:
        if self._scheduler:
            self.store.renew(self._scheduler.member, 0)
        self._scheduler = Scheduler(self._registry, self.store, SchedulerSettings(retention=_FOR_EVER))
        self._scheduler.stepper.ticker.fires = self._schedules
        self._scheduler.stepper.code.replay_mistakes = {}
        self.store.renew(self._scheduler.member, _FOR_EVER, self._scheduler.advert())
        self.wrote()

    def name_of(self, action: Target) -> str:
        refuse_django_task(action)
        name = action if isinstance(action, str) else getattr(action, "name", None)
        if name in self._registry.actions:
            return str(name)
        if broker := self._registry.broker:
            name = action if isinstance(action, str) else getattr(action, "actor_name", None)
            if name in broker.actors and getattr(action, "broker", broker) is broker:
                return f"{names.ACTORS}{name}"
        raise HeadraceError("unresolved_action", f"{action!r} is not an action or an actor of {self._registry!r}.")

    def arguments_of(self, task: Task) -> Any:
        if not task.message:
            return self.decode(task.arguments)
        message = decoded(self.decode(task.message))
        return by_name(self._registry.broker.actors[message.actor_name], message.args, message.kwargs)

    def _message_of(self, task: Task) -> Message[Any] | None:
        if task.message:
            with suppress(DecodeError):  # Its attempt reports that.
                return decoded(self.decode(task.message))
        return None

    def unimplemented(self) -> dict[str, Action[..., Any]]:
        return {name: action for name, action in super().unimplemented().items() if name not in self.executor.overrides}

    def listen(self) -> Listener:
        return Listener(self.store, self.runs, self.refuse, self.hurry)

    def store_time(self) -> float:
        return self.time

    def clock(self) -> float:
        return self.time

    def wrote(self) -> None:
        """During an attempt only the scheduler acts, so that attempts that use the engine don't nest without end."""
        if self._turning or self._scheduler is None:
            return
        self._advertise([])
        while True:
            self._context.copy().run(self._schedule, self._scheduler)
            self.listener.receive(0)
            if self._attempting or not self._work():
                return

    def wait(self, promise: Promise, timeout: float | None) -> None:
        hops = count(1)

        def over() -> bool:
            return promise.notice is not None or (
                timeout is None and not next(hops) % 64 and self._lacks_code(promise.id)
            )

        self.wait_until(over, timeout)
        if promise.notice is None and timeout is None:
            snapshot = Snapshot(self, promise.id)
            waits = ", ".join(f"{wait.reason} {wait.name!r}" for wait in snapshot.status().waiting)
            drifts = "".join(f"\n{row.id}: {row.drift}" for row in snapshot.rows if row.drift)
            raise ResultTimeout(promise.id, f"No timer will move it on, and it waits for: {waits}.{drifts}")

    def wait_until(self, arrived: Callable[[], bool], timeout: float | None) -> None:
        attempting, self._attempting = self._attempting, False  # an attempt that waits for a run needs a worker
        try:
            self.pass_time(math.inf if timeout is None else self.time + timeout, arrived)
        finally:
            self._attempting = attempting

    def pass_time(self, until: float, arrived: Callable[[], bool]) -> None:
        self.wrote()
        while self._scheduler and not self._turning and not arrived():
            due = self._scheduler.stepper.soonest
            if min(self._scheduler.stepper.timers.soonest, until) == math.inf:
                return
            self.time = max(self.time, min(due, until))
            self.wrote()
            if due > until:
                return

    def _lacks_code(self, run: str) -> bool:
        """Whether the run waits for missing code. It would look for that on a timer for ever, so waiting must stop."""
        return any(wait.reason in (Reason.PLAN_DRIFT, Reason.FLOW) for wait in Snapshot(self, run).status().waiting)

    def _schedule(self, scheduler: Scheduler) -> None:
        self._turning = True
        try:
            while scheduler.turn(wait=False):
                if self._forgetful:
                    scheduler.stepper.forget()
                    scheduler.stepper.keep_only(frozenset(names.PARTITIONS))
        finally:
            self._turning = False

    def _advertise(self, queues: list[str]) -> list[str]:
        """Overridden actions advertise no fingerprint, so the cache neither serves nor keeps them."""
        executor = self.executor
        subqueues = [*executor.subqueues(None), *executor.subqueues(queues)]
        code = {name: Code("", {}) if name in executor.overrides else own for name, own in executor.code.items()}
        advert = fleet.advertise("worker", subqueues=tuple(subqueues), code=code)
        if advert != self._advert:
            self._advert = advert
            self.store.renew(_WORKER, _FOR_EVER, advert)
        return subqueues

    def _work(self) -> bool:
        """Run the best task, if there is one. One at a time keeps to priority, and lets a failure stop the rest."""
        waiting = self.store.subqueues()
        subqueues = self._advertise([*map(names.queue_of, waiting)]) if waiting else []
        if not subqueues:
            return False
        with closing(self.store.claimer(_WORKER, sorted(set(subqueues)))) as claimer:
            tasks = [unpack_task(data) for data in claimer.claim(1, 0)]
        for task in tasks:
            self._context.copy().run(self._attempt, task)
        return bool(tasks)

    def _attempt(self, task: Task) -> None:
        message = self._message_of(task)
        if task.role == "call":  # The task of a message that was sent may not name its actor.
            self.attempts[names.ACTORS + message.actor_name if message else task.action].append(task)
        if message and task.retried:
            self.virtual_time.note_retried(message, sent_at(task))
        self.dead_letters.pop(task.run, None)  # It has been retried.
        inbox, began = names.partition(task.run), self.time

        def announce(progress: tuple[float, float | None] | None = None) -> None:
            started = Started(task.run, task.id, _WORKER, progress=progress)
            self.store.report(_WORKER, [Report(task.id, inbox, pack(started), final=False)])

        announce()
        self._attempting = True
        try:
            with running_async_actors(self._registry.broker), self.virtual_time.applied(message):
                report, blob_refs = self.executor.run(task, announce)
        finally:
            self._attempting = False
        if isinstance(report, Done | Failed):
            report.seconds = self.time - began
        self.store.report(_WORKER, [Report(task.id, inbox, pack(report))], {task.id: {task.owner: blob_refs}})
