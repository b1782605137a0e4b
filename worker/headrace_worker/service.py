"""A worker process, from its start hooks to its stop hooks."""

import resource
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from inspect import iscoroutinefunction
from queue import Empty, SimpleQueue

from headrace_broker import fleet
from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import DEFAULT_QUEUE
from headrace_core.records import Pool
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Executor
from headrace_worker.caching.advertising import CodeAdvertiser
from headrace_worker.housekeeping import Housekeeper
from headrace_worker.settings import EVERY_QUEUE, WorkerSettings
from headrace_worker.slots.coroutines import CoroutinePool
from headrace_worker.slots.dramatiq_host import DramatiqHost
from headrace_worker.slots.event_loop import EventLoop
from headrace_worker.slots.pool import SlotPool
from headrace_worker.slots.threads import ThreadPool
from headrace_worker.supervision.status import ProcessStatus
from headrace_worker.tasks.claims import Claims

__all__ = ["Worker", "WorkerSettings"]

_DEFAULTS = WorkerSettings()
_LOOK_SECONDS = 0.25
_ABANDON_SECONDS = 0.2
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Worker:
    """It joins pools, which claim tasks, to the executor and the outbox. `run` may be called only once."""

    def __init__(
        self, app: Registry, store: Store, settings: WorkerSettings = _DEFAULTS, member: str | None = None
    ) -> None:
        self.member = member or fleet.new_member("worker")
        self.ready = threading.Event()
        """Set once it is listed in the store and takes tasks."""
        blobs = Blobs(store, app.blobs, settling=True)
        self.executor = Executor(app, blobs)
        self._app = app
        self._store = store
        self._settings = settings
        self._code_advertiser: CodeAdvertiser | None = None
        self._lease: fleet.Lease | None = None
        self._advertised_pools: list[Pool] = []
        self._pools: list[SlotPool] = []
        self._advertising = threading.Lock()
        self._claims = Claims(store, blobs, self.member, settings.max_tasks, self._review_code)
        self._claims.allow_volatile = settings.allow_volatile
        self._stops: SimpleQueue[None] = SimpleQueue()
        """Unlike an event, it may be used by a signal handler that interrupts its reader."""
        self._abandon_at = float("inf")

    def attach(self, status: ProcessStatus) -> None:
        """Called by a supervisor, before `run`."""
        self._claims.status = status

    def run(self) -> None:
        """Serve until `stop`, or until `max_tasks` or `max_memory` is reached."""
        claims = self._claims
        host = DramatiqHost(self._app.middleware, [action.name for action in self.executor.actions])
        with ExitStack() as stack:
            events = stack.enter_context(EventLoop())
            for hook in self._app.start_hooks:
                events.run_hook(hook)
            stack.callback(self._run_stop_hooks, events)
            self._open_pools(host, events)
            for pool in self._pools:
                pool.siblings = self._pools
                stack.callback(pool.close)
            code_advertiser = self._take_code()
            self._lease = stack.enter_context(fleet.Lease(self._store, self.member, self._advert()))
            stack.callback(self._stop_advertising)
            stack.enter_context(Housekeeper(claims, self._pools, self._review, self._give_up))
            stack.callback(host.stop)
            stack.callback(self._drain)
            if claims.status:  # Before any task, which may kill the process, and that is no failure to start.
                claims.status.set_ready()
            host.start(pool for pool in self._pools if isinstance(pool, ThreadPool))
            for pool in self._pools:
                if isinstance(pool, CoroutinePool):
                    pool.thread.start()
            claims.log.info("worker ready", queues=list(self._settings.queues or [DEFAULT_QUEUE]))
            self.ready.set()
            while not claims.draining:
                self._beat()
                with suppress(HeadraceError):  # The pools log an outage.
                    code_advertiser.learn()
                    if EVERY_QUEUE in self._settings.queues:
                        self._discover_subqueues()
                with suppress(Empty):
                    self._stops.get(timeout=_LOOK_SECONDS)
        claims.log.info("worker stopped")

    def stop(self, *, abandon: bool = False) -> None:
        """Claim nothing new, finish what has started, and make `run` return. Safe in any thread or signal handler.

        With `abandon`, attempts that are still running a moment later are reported as lost.
        """
        if abandon:
            self._abandon_at = min(self._abandon_at, time.monotonic() + _ABANDON_SECONDS)
        self._claims.draining = True
        self._stops.put(None)

    def _open_pools(self, host: DramatiqHost, events: EventLoop) -> None:
        settings, claims, executor = self._settings, self._claims, self.executor
        queues = None if EVERY_QUEUE in settings.queues else settings.queues or [DEFAULT_QUEUE]
        groups = defaultdict(list)
        for action in executor.actions:
            groups[iscoroutinefunction(action.implementation), action.concurrency and action.name].append(action)
        for (awaits, own), actions in groups.items():
            served = {action.name for action in actions}
            subqueues = [subqueue for action in actions for subqueue in executor.subqueues_of(action, queues)]
            slots = actions[0].concurrency or (settings.coroutines if awaits else settings.threads)
            pool = f"queue:{own}" if own else "coroutines" if awaits else "threads"
            self._advertised_pools.append(Pool(pool, slots, tuple(sorted(served))))
            self._pools.append(
                CoroutinePool(claims, served, subqueues, slots, executor, events, host.around)
                if awaits
                else ThreadPool(claims, served, subqueues, slots, executor, events.wait, host.add_thread)
            )

    def _advert(self) -> bytes:
        draining = self._claims.draining
        subqueues = () if draining else tuple(subqueue for pool in self._pools for subqueue in pool.subqueues)
        pools = () if draining else tuple(self._advertised_pools)
        slots = sum(pool.slots for pool in pools)
        code, classes = (
            (self._code_advertiser.code, self._code_advertiser.classes) if self._code_advertiser else ({}, {})
        )
        return fleet.advertise(
            "worker", subqueues=subqueues, slots=slots, code=code, classes=classes, draining=draining, pools=pools
        )

    def _advertise(self) -> None:
        with self._advertising:
            if self._lease:
                self._lease.advertise(self._advert())

    def _stop_advertising(self) -> None:
        """An advert that came after the end of the lease would start another."""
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

    def _discover_subqueues(self) -> None:
        """A call may name any queue while its flow is planned, so the store is the only one to know them all."""
        waiting = self._store.subqueues()
        queues = set(map(names.queue_of, waiting))
        grown = False
        for pool in self._pools:
            actions = [self._app.actions[name] for name in pool.actions] if waiting else []
            fitting = {subqueue for action in actions for subqueue in self.executor.subqueues_of(action, queues)}
            if new := fitting.intersection(waiting).difference(pool.subqueues):
                pool.subqueues = [*pool.subqueues, *sorted(new)]
                pool.wake()
                grown = True
        if grown:
            self._advertise()

    def _beat(self) -> None:
        if self._claims.status:
            self._claims.status.beat()

    def _review(self) -> None:
        claims, limit = self._claims, self._settings.max_memory
        if claims.draining:
            return
        if claims.allowance <= 0 and not any(pool.prefetched for pool in self._pools):
            self._retire("max_tasks")
        # A process that starts out over the limit must still get some work done.
        elif limit and claims.has_claimed and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT > limit:
            self._retire("max_memory")

    def _give_up(self, attempt: Attempt) -> None:
        claims = self._claims
        attempt.stuck = True
        claims.settle(attempt, attempt.timed_out())
        if claims.status:
            self._retire("an attempt ignores its timeout")
        else:
            for pool in self._pools:
                if attempt.task.action in pool.actions:
                    pool.replace_slot(attempt)

    def _retire(self, reason: str) -> None:
        claims = self._claims
        claims.log.info("worker retiring", reason=reason)
        if claims.status:
            claims.status.retire()
        self.stop()

    def _drain(self) -> None:
        claims = self._claims
        claims.draining = True
        claims.wake()
        with suppress(HeadraceError):  # The lease tells it once the store is back.
            self._advertise()
        pause = 0.001
        while time.monotonic() < self._abandon_at:
            self._beat()
            claiming = any(pool.claiming for pool in self._pools)
            for pool in self._pools:
                if pool.prefetched:
                    claims.hand_back_prefetched(pool.prefetched)
            if not (claiming or claims.attempts):
                break
            time.sleep(pause)
            pause = min(pause * 1.5, 0.02)
        # Closed first, so that what an abandoned attempt does on being told is not taken for its outcome.
        claims.outbox.closed = True
        for attempt in claims.attempts.copy():
            attempt.cancel()
        claims.failures.flush()

    def _run_stop_hooks(self, events: EventLoop) -> None:
        for hook in self._app.stop_hooks:
            try:
                events.run_hook(hook)
            except Exception:
                self._claims.log.exception("stop hook failed")
