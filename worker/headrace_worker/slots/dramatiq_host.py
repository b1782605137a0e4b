"""Dramatiq's worker threads and middleware, on Headrace's queues. No other module imports Dramatiq."""

import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import dramatiq
from dramatiq.middleware import MiddlewareError, Pipelines, Retries, SkipMessage
from dramatiq.threading import raise_thread_exception
from dramatiq.worker import ConsumerThread, WorkerThread

from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.flow import checks
from headrace_core.messages import Failed
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Final, last_result
from headrace_worker.slots.threads import ThreadPool

_QUEUE = "headrace"
_JOIN_MILLISECONDS = 200

raise_in_thread: Callable[[int, type[BaseException]], None] = raise_thread_exception


class _ThreadState(threading.local):
    pool: ThreadPool | None = None
    attempt: Attempt | None = None
    report: Final | None = None


class _Item(NamedTuple):
    message: dramatiq.MessageProxy


class _Consumer(dramatiq.Consumer):
    """It delivers nothing: a hand-over from the consumer's thread would add to every step of a chain."""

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


class DramatiqHost:
    """It stands in for the work queue of Dramatiq's `Worker`, so each idle thread claims for itself.

    With middleware, each attempt is a message. Without, one message lasts as long as its thread.
    """

    def __init__(self, middleware: Sequence[Any], actions: Iterable[str]) -> None:
        for each in middleware:
            if not isinstance(each, dramatiq.Middleware):
                raise checks.invalid("middleware", each, "instances of dramatiq.Middleware")
            if isinstance(each, Retries | Pipelines):
                rule = "without Retries and Pipelines: use `retry=hr.Retry(...)` and flows, which are durable"
                raise checks.invalid("middleware", type(each).__name__, rule)
        self._hooked = bool(middleware)
        self._broker = _Broker(middleware)
        self._local = _ThreadState()
        self._vacancies: list[ThreadPool] = []
        self._worker = dramatiq.Worker(self._broker, worker_threads=0)
        self._worker.work_queue = cast(Any, self)
        self._declare_actor = partial(
            dramatiq.Actor,
            self._act if self._hooked else self._act_on_all,
            broker=self._broker,
            queue_name=_QUEUE,
            priority=0,
        )
        for name in {*actions, _QUEUE}:
            # `throws` keeps Dramatiq from logging a failure as an error of its own.
            self._declare_actor(actor_name=name, options={"throws": BaseException})
        self._plain = dramatiq.MessageProxy(dramatiq.Message(_QUEUE, _QUEUE, (), {}, {}))
        # The proxy forwards each read through `__getattr__`, which costs as much as a tiny task.
        vars(self._plain).update(self._plain.asdict())

    def start(self, pools: Iterable[ThreadPool]) -> None:
        self._broker.emit_after("process_boot")
        self._worker.start()
        self._broker.consumer.listening.wait()
        for pool in pools:
            for _ in range(pool.slots):
                self.add_thread(pool)

    def add_thread(self, pool: ThreadPool) -> None:
        worker = self._worker
        self._vacancies.append(pool)
        thread = WorkerThread(
            broker=self._broker,
            consumers=worker.consumers,
            work_queue=worker.work_queue,
            worker_timeout=worker.worker_timeout,
        )
        thread.start()
        worker.workers = [*filter(WorkerThread.is_alive, worker.workers), thread]

    def stop(self) -> None:
        """For after the drain. A thread that is still busy is left behind."""
        self._broker.consumer.closing.set()
        self._worker.stop(_JOIN_MILLISECONDS)

    def get(self, timeout: float) -> _Item:
        local = self._local
        if local.pool is None:
            local.pool = self._vacancies.pop()
        replaced = local.attempt is not None and local.attempt.stuck
        local.attempt, local.report = None, None
        local.attempt = None if replaced else local.pool.take()
        if local.attempt is None:
            cast(WorkerThread, threading.current_thread()).stop()
            raise queue.Empty
        return _Item(self._message(local.attempt) if self._hooked else self._plain)

    def get_nowait(self) -> _Item:
        """Dramatiq asks at shutdown, for messages to requeue. The drain has handed them back by then."""
        raise queue.Empty

    def task_done(self) -> None:
        local = self._local
        if self._hooked and local.pool and local.attempt:
            local.pool.settle(local.attempt, local.report or _skipped(local.attempt))

    def around(self, attempt: Attempt, perform: Callable[[], Awaitable[Final]]) -> Awaitable[Final]:
        """Call the hooks for an async attempt, in the order that Dramatiq's threads do for the others."""
        return self._hooked_around(attempt, perform) if self._hooked else perform()

    async def _hooked_around(self, attempt: Attempt, perform: Callable[[], Awaitable[Final]]) -> Final:
        broker, message, report = self._broker, self._message(attempt), None
        try:
            broker.emit_before("process_message", message)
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

    def _message(self, attempt: Attempt) -> dramatiq.MessageProxy:
        """It has no arguments, since Dramatiq writes those to its log."""
        task = attempt.task
        options = {"run_id": task.run, "node_id": task.node, "attempt": task.attempt, "role": task.role}
        actor = task.action if task.action in self._broker.actors else _QUEUE
        sent = int(names.task_time(task.id) * 1000)
        return dramatiq.MessageProxy(dramatiq.Message(_QUEUE, actor, (), {}, options, task.id.hex(), sent))

    def _act(self) -> None:
        local = self._local
        assert local.pool
        assert local.attempt
        local.report = local.pool.perform(local.attempt)
        if local.attempt.error is not None:
            raise local.attempt.error

    def _act_on_all(self) -> None:
        local = self._local
        pool, attempt = local.pool, local.attempt
        assert pool
        while attempt:
            pool.settle(attempt, pool.perform(attempt))
            if attempt.stuck:
                local.attempt = attempt
                return
            attempt = pool.take()


def _skipped(attempt: Attempt) -> Failed:
    task = attempt.task
    message = f"The app's middleware skipped or failed {task.action!r} before it ran. See the worker's log."
    return Failed(task.run, task.id, failure("attempt_skipped", message))
