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
from headrace_worker.attempt import Attempt
from headrace_worker.execution import Final, last_result
from headrace_worker.threads import Threads

_QUEUE = "headrace"
_JOIN_MILLISECONDS = 200

raise_in_thread: Callable[[int, type[BaseException]], None] = raise_thread_exception


class _Seat(threading.local):
    slots: Threads | None = None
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
        self._seat = _Seat()
        self._vacancies: list[Threads] = []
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

    def start(self, groups: Iterable[Threads]) -> None:
        self._broker.emit_after("process_boot")
        self._worker.start()
        self._broker.consumer.listening.wait()
        for group in groups:
            for _ in range(group.slots):
                self.add_thread(group)

    def add_thread(self, group: Threads) -> None:
        worker = self._worker
        self._vacancies.append(group)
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
        seat = self._seat
        if seat.slots is None:
            seat.slots = self._vacancies.pop()
        replaced = seat.attempt is not None and seat.attempt.stuck
        seat.attempt, seat.report = None, None
        seat.attempt = None if replaced else seat.slots.take()
        if seat.attempt is None:
            cast(WorkerThread, threading.current_thread()).stop()
            raise queue.Empty
        return _Item(self._message(seat.attempt) if self._hooked else self._plain)

    def get_nowait(self) -> _Item:
        """Dramatiq asks at shutdown, for messages to requeue. The drain has handed them back by then."""
        raise queue.Empty

    def task_done(self) -> None:
        seat = self._seat
        if self._hooked and seat.slots and seat.attempt:
            seat.slots.settle(seat.attempt, seat.report or _skipped(seat.attempt))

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
        seat = self._seat
        assert seat.slots
        assert seat.attempt
        seat.report = seat.slots.perform(seat.attempt)
        if seat.attempt.error is not None:
            raise seat.attempt.error

    def _act_on_all(self) -> None:
        seat = self._seat
        slots, attempt = seat.slots, seat.attempt
        assert slots
        while attempt:
            slots.settle(attempt, slots.perform(attempt))
            if attempt.stuck:
                seat.attempt = attempt
                return
            attempt = slots.take()


def _skipped(attempt: Attempt) -> Failed:
    task = attempt.task
    message = f"The app's middleware skipped or failed {task.action!r} before it ran. See the worker's log."
    return Failed(task.run, task.id, failure("attempt_skipped", message))
