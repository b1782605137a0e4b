"""A worker's threads, and its life as Dramatiq's middleware sees it."""

import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

import dramatiq
from dramatiq.common import join_all
from dramatiq.threading import raise_thread_exception
from dramatiq.worker import WorkerThread

from headrace_broker.blobs import Blobs
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_worker.actors.action_hooks import ActionHooks
from headrace_worker.actors.broker import WorkerBroker
from headrace_worker.actors.instrumentation import instrumented, is_instrumented
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Executor, Final
from headrace_worker.attempts.isolation import own_context
from headrace_worker.slots.threads import ThreadPool

_JOIN_MILLISECONDS = 200

raise_in_thread: Callable[[int, type[BaseException]], None] = raise_thread_exception


class _SlotThread(WorkerThread):
    """One slot of a pool. It claims for itself, which saves the thread switch from a consumer."""

    def __init__(self, broker: WorkerBroker, pool: ThreadPool, hooks: ActionHooks | None) -> None:
        super().__init__(broker=broker, consumers={}, work_queue=cast(Any, None), worker_timeout=0)
        self._pool = pool
        self._hooks = hooks
        self._attempt: Attempt | None = None

    def run(self) -> None:
        pool = self._pool
        perform = self._perform_observed if self._hooks or is_instrumented() else pool.perform
        with pool.claims.vital("slot", lambda: filter(None, [self._attempt])):
            self.broker.emit_after("worker_thread_boot", self)
            while attempt := self._take():
                pool.settle(attempt, own_context().run(perform, attempt))
            self.broker.emit_before("worker_thread_shutdown", self)

    def _take(self) -> Attempt | None:
        if self._attempt and self._attempt.stuck:  # Another thread has taken this one's place.
            return None
        self._attempt = None
        self._attempt = self._pool.take()
        return self._attempt

    def _perform_observed(self, attempt: Attempt) -> Final:
        perform: Callable[[], Final] = partial(self._pool.perform, attempt)
        if names.is_actor(attempt.task.action):  # The broker takes it through Dramatiq's own steps.
            return perform()
        if self._hooks:
            perform = partial(self._hooks.around, attempt, perform)
        return instrumented(attempt.task, perform) if is_instrumented() else perform()


class DramatiqHost:
    def __init__(self, app: Registry, executor: Executor, blobs: Blobs) -> None:
        self.has_actors = app.broker is not None
        self._broker: WorkerBroker = app.broker or WorkerBroker(app.middleware, ())
        hooks = ActionHooks(app, self._broker, blobs)
        self._hooks = hooks if hooks.middleware else None
        executor.shows_results = bool(self._hooks)
        self._worker = dramatiq.Worker(self._broker, worker_threads=0)
        """It is never started. Hooks are given it, to find the threads."""
        self._adding = threading.Lock()

    def start(self) -> None:
        self._broker.boot_process()
        self._broker.emit_before("worker_boot", self._worker)
        self._broker.emit_after("worker_boot", self._worker)

    def add_thread(self, pool: ThreadPool) -> None:
        worker = self._worker
        with self._adding:
            thread = _SlotThread(self._broker, pool, self._hooks)
            thread.start()
            worker.workers = [*filter(WorkerThread.is_alive, worker.workers), thread]

    def begin_stopping(self) -> None:
        """For before the drain, since `ShutdownNotifications` interrupts actors here."""
        self._broker.emit_before("worker_shutdown", self._worker)

    def stop(self) -> None:
        """For after the drain. A thread that is still busy is left behind."""
        cast(Any, join_all)(self._worker.workers, _JOIN_MILLISECONDS)
        self._broker.emit_after("worker_shutdown", self._worker)

    def around(self, attempt: Attempt, perform: Callable[[], Awaitable[Final]]) -> Awaitable[Final]:
        """Apply the middleware to an async attempt."""
        return self._hooks.around_async(attempt, perform) if self._hooks else perform()
