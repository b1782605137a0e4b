"""Dramatiq's worker threads and middleware, on Headrace's queues. No other module imports Dramatiq."""

import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import dramatiq
from dramatiq.middleware import MiddlewareError, Pipelines, Retries, SkipMessage, TimeLimit
from dramatiq.threading import raise_thread_exception
from dramatiq.worker import ConsumerThread, WorkerThread

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.flow import checks
from headrace_core.messages import Failed
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Final, last_result
from headrace_worker.attempts.isolation import own_context
from headrace_worker.slots.threads import ThreadPool

_QUEUE = "headrace"
_JOIN_MILLISECONDS = 200

raise_in_thread: Callable[[int, type[BaseException]], None] = raise_thread_exception


class _Item(NamedTuple):
    message: dramatiq.MessageProxy


class _Consumer(dramatiq.Consumer):
    """Dramatiq needs a consumer, but this one delivers nothing. Slots claim directly, which saves a thread switch."""

    def __init__(self) -> None:
        self.listening = threading.Event()
        self.closing = threading.Event()

    def __next__(self) -> None:
        self.listening.set()
        self.closing.wait()
        cast(ConsumerThread, threading.current_thread()).stop()

    def ack(self, message: dramatiq.MessageProxy) -> None:
        """The report waits for `task_done`, which Dramatiq calls even if a hook keeps it from acknowledging."""

    nack = ack


class _Broker(dramatiq.Broker):
    def __init__(self, middleware: Sequence[dramatiq.Middleware]) -> None:
        super().__init__(list(middleware))
        self.consumer = _Consumer()

    def declare_queue(self, queue_name: str) -> None:
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)

    def emit_after(self, signal: str, *args: Any, **kwargs: Any) -> None:
        """The result is put in here, because Dramatiq warns of every actor that returns one."""
        if signal == "process_message":
            if kwargs.get("exception") is None:
                kwargs["result"] = last_result.get()
            last_result.set(None)
        super().emit_after(signal, *args, **kwargs)

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 30000) -> dramatiq.Consumer:
        return self.consumer

    def enqueue(self, message: dramatiq.Message[Any], *, delay: int | None = None) -> dramatiq.Message[Any]:
        raise HeadraceError("invalid_declaration", "Middleware can't enqueue messages. Start a run with a client.")


class _SlotThread(WorkerThread):
    """One slot of a pool. It stands in for Dramatiq's work queue too, so an idle thread claims for itself."""

    def __init__(self, worker: dramatiq.Worker, pool: ThreadPool, *, hooked: bool) -> None:
        super().__init__(
            broker=worker.broker,
            consumers=worker.consumers,
            work_queue=cast(Any, self),
            worker_timeout=worker.worker_timeout,
        )
        self._pool = pool
        self._hooked = hooked
        self._attempt: Attempt | None = None
        self._report: Final | None = None

    def run(self) -> None:
        with self._pool.claims.vital("slot", lambda: filter(None, [self._attempt])):
            if self._hooked:
                super().run()
            else:
                self._run_without_messages()

    def _run_without_messages(self) -> None:
        """With no middleware to see them, making messages would only cost time."""
        pool = self._pool
        while attempt := self._take():
            pool.settle(attempt, own_context().run(pool.perform, attempt))

    def _take(self) -> Attempt | None:
        if self._attempt and self._attempt.stuck:  # Another thread has taken this one's place.
            return None
        self._attempt = self._report = None
        self._attempt = self._pool.take()
        return self._attempt

    # What Dramatiq calls, in order, for each attempt

    def get(self, timeout: float) -> _Item:
        if attempt := self._take():
            return _Item(_message(self.broker, attempt))
        self.stop()
        raise queue.Empty

    def process_message(self, message: dramatiq.MessageProxy) -> None:
        own_context().run(super().process_message, message)

    def act(self) -> None:
        assert self._attempt
        self._report = self._pool.perform(self._attempt)
        if self._attempt.error is not None:
            raise self._attempt.error

    def task_done(self) -> None:
        assert self._attempt
        self._pool.settle(self._attempt, self._report or _skipped(self._attempt))


class DramatiqHost:
    """Runs the threads of the pools, and the app's middleware around each attempt."""

    def __init__(self, middleware: Sequence[Any], actions: Iterable[str]) -> None:
        for each in middleware:
            if not isinstance(each, dramatiq.Middleware):
                raise checks.invalid("middleware", each, "instances of dramatiq.Middleware")
            if isinstance(each, Retries | Pipelines):
                rule = "without Retries and Pipelines: use `retry=hr.Retry(...)` and flows, which are durable"
                raise checks.invalid("middleware", type(each).__name__, rule)
        self._hooked = bool(middleware)
        self._time_limits = [each for each in middleware if isinstance(each, TimeLimit)]
        self._broker = _Broker(middleware)
        self._worker = dramatiq.Worker(self._broker, worker_threads=0)
        self._adding = threading.Lock()
        for name in {*actions, _QUEUE}:
            # `throws` keeps Dramatiq from logging a failure as an error of its own.
            options = {"throws": BaseException}
            dramatiq.Actor(_act, broker=self._broker, actor_name=name, queue_name=_QUEUE, priority=0, options=options)

    def start(self) -> None:
        self._broker.emit_after("process_boot")
        self._worker.start()
        self._broker.consumer.listening.wait()

    def add_thread(self, pool: ThreadPool) -> None:
        worker = self._worker
        with self._adding:
            thread = _SlotThread(worker, pool, hooked=self._hooked)
            thread.start()
            worker.workers = [*filter(WorkerThread.is_alive, worker.workers), thread]

    def stop(self) -> None:
        """For after the drain. A thread that is still busy is left behind."""
        self._broker.consumer.closing.set()
        self._worker.stop(_JOIN_MILLISECONDS)

    def around(self, attempt: Attempt, perform: Callable[[], Awaitable[Final]]) -> Awaitable[Final]:
        """Call the hooks for an async attempt, in the order that Dramatiq's threads do for the others."""
        return self._hooked_around(attempt, perform) if self._hooked else perform()

    async def _hooked_around(self, attempt: Attempt, perform: Callable[[], Awaitable[Final]]) -> Final:
        broker, message, report = self._broker, _message(self._broker, attempt), None
        try:
            broker.emit_before("process_message", message)
            self._take_over_time_limits(attempt, message)
            if not message.failed:
                report = await perform()
            broker.emit_after("process_message", message, result=None, exception=attempt.error)
        except SkipMessage:
            broker.emit_after("skip_message", message)
        except BaseException as error:
            broker.emit_after("process_message", message, exception=error)
        verdict = "nack" if message.failed else "ack"
        try:
            broker.emit_before(verdict, message)
            broker.emit_after(verdict, message)
        except MiddlewareError:
            attempt.log.exception("middleware failed")
        return report or _skipped(attempt)

    def _take_over_time_limits(self, attempt: Attempt, message: dramatiq.MessageProxy) -> None:
        """`TimeLimit` would raise in the loop's thread, at whichever attempt was running, or in the loop itself."""
        options = self._broker.get_actor(message.actor_name).options
        for each in self._time_limits:
            cast(Any, each).after_process_message(self._broker, message)
            seconds = (message.options.get("time_limit") or options.get("time_limit", each.time_limit)) / 1000
            attempt.time_limit = min(seconds, attempt.time_limit or seconds)


def _message(broker: dramatiq.Broker, attempt: Attempt) -> dramatiq.MessageProxy:
    """It has no arguments, since Dramatiq writes those to its log."""
    task = attempt.task
    options = {"run_id": task.run, "node_id": task.node, "attempt": task.attempt, "role": task.role}
    actor = task.action if task.action in broker.actors else _QUEUE
    sent = int(names.task_time(task.id) * 1000)
    return dramatiq.MessageProxy(dramatiq.Message(_QUEUE, actor, (), {}, options, task.id.hex(), sent))


def _act() -> None:
    cast(_SlotThread, threading.current_thread()).act()


def _skipped(attempt: Attempt) -> Failed:
    task = attempt.task
    message = f"The app's middleware skipped or failed {task.action!r} before it ran. See the worker's log."
    return Failed(task.run, task.id, failure("attempt_skipped", message))
