"""A worker process, from its start hooks to its stop hooks."""

import threading
import time
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from headrace_broker import fleet
from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import DEFAULT_QUEUE
from headrace_core.records import Pool
from headrace_worker.attempts.executor import Executor
from headrace_worker.attempts.isolation import watch_directories
from headrace_worker.caching.advertising import CodeAdvertiser
from headrace_worker.housekeeping import Housekeeper
from headrace_worker.retirement import Retirement
from headrace_worker.scheduler_watch import SchedulerWatch
from headrace_worker.settings import EVERY_QUEUE, WorkerSettings
from headrace_worker.slots.dramatiq_host import DramatiqHost
from headrace_worker.slots.event_loop import EventLoop
from headrace_worker.slots.pool import SlotPool
from headrace_worker.slots.pools import Pools
from headrace_worker.supervision.green_threads import refuse_green_threads
from headrace_worker.supervision.status import ProcessStatus
from headrace_worker.tasks.claims import Claims

__all__ = ["Worker", "WorkerSettings"]

_DEFAULTS = WorkerSettings()
_LOOK_SECONDS = 0.25
_ABANDON_SECONDS = 0.2
_AFTER_CRASH_SECONDS = 1.0
"""Long enough for the threads that are alive to start what they have taken."""


class Worker:
    """It joins the pools, which claim tasks, to the executor and the outbox. `run` may be called only once."""

    def __init__(
        self, app: Registry, store: Store, settings: WorkerSettings = _DEFAULTS, member: str | None = None
    ) -> None:
        refuse_green_threads()
        self.member = member or fleet.new_member("worker")
        self.ready = threading.Event()
        """Set once it is listed in the store and takes tasks."""
        blobs = self._blobs = Blobs(store, app.blobs, settling=True)
        self.executor = Executor(app, blobs, self.member)
        self._app = app
        self._store = store
        self._settings = settings
        self._code_advertiser: CodeAdvertiser | None = None
        self._lease: fleet.Lease | None = None
        self._pools: Pools | None = None
        self._advertising = threading.Lock()
        self._claims = Claims(store, blobs, self.member, settings.max_tasks, self._review_code)
        self._claims.allow_volatile = settings.allow_volatile
        self._stops: SimpleQueue[None] = SimpleQueue()
        """Wakes the main loop. An `Event` could deadlock when a signal handler sets it in that same thread."""
        self._abandon_at = float("inf")

    def attach(self, status: ProcessStatus) -> None:
        """Called by a supervisor, before `run`."""
        self._claims.status = status

    def run(self) -> None:
        """Serve until `stop`, or until `max_tasks` or `max_memory` is reached. Raises if a vital thread died."""
        claims = self._claims
        watch_directories()
        with ExitStack() as stack:
            events = stack.enter_context(EventLoop(claims))
            for hook in self._app.start_hooks:
                events.run_hook(hook)
                refuse_green_threads()
            stack.callback(self._run_stop_hooks, events)
            host = DramatiqHost(self._app, self.executor, self._blobs)
            pools = self._pools = Pools(claims, self.executor, self._settings, host, events)
            stack.callback(pools.close)
            code_advertiser = self._take_code()
            lease = self._lease = stack.enter_context(fleet.Lease(self._store, self.member, self._advert()))
            stack.callback(self._stop_advertising)
            retirement = Retirement(claims, pools.all, self._settings.max_memory, self.stop)
            stack.enter_context(Housekeeper(claims, pools.all, events, retirement))
            stack.callback(host.stop)
            stack.callback(self._drain, pools.all, events)
            stack.callback(host.begin_stopping)
            if claims.status:  # Set before any task runs, or one that kills the process would look like a failed start.
                claims.status.set_ready()
            host.start()
            pools.start()
            claims.log.info("worker ready", **self._queues())
            self.ready.set()
            self._serve(pools, lease, code_advertiser)
        if claims.crashed:
            message = f"The worker has lost its {claims.crashed} thread, and can't go on. Its log says why."
            raise HeadraceError("internal_error", message)
        claims.log.info("worker stopped")

    def stop(self, *, abandon: bool = False) -> None:
        """Claim nothing new, finish what has started, and make `run` return. Safe in any thread or signal handler.

        With `abandon`, attempts that are still running a moment later are reported as lost.
        """
        if abandon:
            self._abandon_at = min(self._abandon_at, time.monotonic() + _ABANDON_SECONDS)
        self._claims.draining = True
        self._stops.put(None)

    def _serve(self, pools: Pools, lease: fleet.Lease, code_advertiser: CodeAdvertiser) -> None:
        claims = self._claims
        schedulers = SchedulerWatch(self._store, claims.log, time.monotonic())
        while not claims.draining:
            refuse_green_threads()  # An action may have imported a library that patches them.
            if not lease.thread.is_alive():
                claims.crash("lease", cause="it has ended")
            with suppress(HeadraceError):  # The pools log an outage.
                code_advertiser.learn()
                if pools.look_for_work():
                    self._advertise()
                schedulers.look(time.monotonic())
            if pools.is_needless:
                return
            with suppress(Empty):
                self._stops.get(timeout=_LOOK_SECONDS)

    def _queues(self) -> dict[str, list[str]]:
        """Unless it is told which to serve, those are the default one for actions, and all that the actors declare."""
        chosen = list(self._settings.queues)
        queues = {"queues": chosen or [DEFAULT_QUEUE]}
        if self._app.broker:
            queues["actor_queues"] = chosen or sorted(self._app.broker.queues)
        return queues

    def _advert(self) -> bytes:
        draining = self._claims.draining
        offered = self._pools.advertised if self._pools and not draining else []
        subqueues = tuple(subqueue for pool in offered for subqueue in pool.subqueues)
        pools = tuple(Pool(pool.plan.name, pool.slots, tuple(sorted(pool.plan.actions))) for pool in offered)
        advertiser = self._code_advertiser
        code, classes = (advertiser.code, advertiser.classes) if advertiser else ({}, {})
        queues = {name: action.usage.op.queue for name, action in self._app.actions.items()}
        own = {name: queue for name, queue in queues.items() if queue != DEFAULT_QUEUE}
        return fleet.advertise(
            "worker",
            subqueues=subqueues,
            code=code,
            classes=classes,
            draining=draining,
            pools=pools,
            every_queue=not draining and EVERY_QUEUE in self._settings.queues,
            own_queues=own,
            signatures=self.executor.other_code.signatures(),
            actors=self._app.broker.advertised() if self._app.broker else {},
        )

    def _advertise(self) -> None:
        with self._advertising:
            if self._lease:
                self._lease.advertise(self._advert())

    def _stop_advertising(self) -> None:
        """An advert sent after the lease has ended would list the worker again."""
        with self._advertising:
            self._lease = None

    def _take_code(self) -> CodeAdvertiser:
        executor = self.executor
        self._code_advertiser = CodeAdvertiser(self._store, executor.identities, executor.labels, self._advertise)
        self._code_advertiser.learn()
        return self._code_advertiser

    def _review_code(self) -> None:
        if self._code_advertiser:
            self._code_advertiser.review()

    def _drain(self, pools: list[SlotPool], events: EventLoop) -> None:
        claims = self._claims
        claims.draining = True
        claims.wake()
        if claims.status:  # Whatever the cause, another process should serve in the meantime.
            claims.status.retire()
        with suppress(HeadraceError):  # The lease sends the advert once the store is back.
            self._advertise()
        backoff = Backoff(0.001, 0.02, 1.5)
        check_at = time.monotonic() + _AFTER_CRASH_SECONDS
        while time.monotonic() < self._abandon_at:
            claiming = any(pool.claiming for pool in pools)
            for pool in pools:
                if pool.prefetched:
                    claims.hand_back_prefetched(pool.prefetched)
            if events.broken:
                claims.lose(attempt for attempt in claims.attempts.copy() if attempt.on_loop)
            if claims.crashed:  # It may have been housekeeping, which sends what the slots leave.
                claims.outbox.flush()
                if not claiming and time.monotonic() >= check_at:
                    claims.lose_unstarted()
                    check_at = float("inf")
            if not (claiming or claims.attempts):
                break
            time.sleep(backoff.next())
        # Close the outbox before cancelling, so that abandoned attempts count as lost and not as failed.
        claims.outbox.closed = True
        for attempt in claims.attempts.copy():
            attempt.abandoned = True
            attempt.cancel()
        claims.failures.flush()

    def _run_stop_hooks(self, events: EventLoop) -> None:
        for hook in self._app.stop_hooks:
            try:
                events.run_hook(hook)
            except Exception:
                self._claims.log.exception("stop hook failed")
