"""The half of `headrace.dramatiq.Broker` that a worker needs. An app that has only middleware gets just this half."""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import cached_property, lru_cache, partial
from threading import current_thread
from time import sleep
from typing import Any, NoReturn, cast
from uuid import uuid4
from weakref import ref

import dramatiq
from dramatiq import Actor, Message, MessageProxy, Middleware
from dramatiq.common import current_millis, dq_name
from dramatiq.middleware import MiddlewareError, Pipelines, Retries, SkipMessage, default_middleware
from dramatiq.worker import ConsumerThread, WorkerThread

from headrace_broker.blobs import Blobs
from headrace_core import names, suspects
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow import checks
from headrace_core.logs import logger
from headrace_core.messages import Done, Failed, Requeued
from headrace_core.records import ActorParameters
from headrace_core.values import MISSING, Codec
from headrace_worker.actors.arguments import parameters_of
from headrace_worker.actors.backends import BackendOutages
from headrace_worker.actors.delivery import DELIVERY_ID, RUN_ID, Delivery
from headrace_worker.actors.followers import Guard, guarded
from headrace_worker.actors.messages import decoded, encoded, with_options
from headrace_worker.actors.shutdown import gives_up
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.other_code import Peers

Send = Callable[[Message[Any]], None]

stand_in: ContextVar[Actor[..., Any] | None] = ContextVar("headrace_stand_in", default=None)
"""Around an attempt of an action: the actor that middleware finds under the action's name.

In the test engine, it is also the copy of an overridden actor that runs the fake.
"""
_is_awaited = ContextVar("headrace_is_awaited", default=False)
_processing: ContextVar[ref[Delivery] | None] = ContextVar("headrace_processing", default=None)


class WorkerBroker(dramatiq.Broker):
    def __init__(self, of_app: Sequence[Middleware], middleware: Sequence[Middleware] | None) -> None:
        """The app's middleware joins the broker's own, and takes the place of any that has the same class."""
        for each in of_app:
            if not isinstance(each, Middleware):
                raise checks.invalid("middleware", each, "instances of dramatiq.Middleware")
            if isinstance(each, Retries | Pipelines):
                rule = "without Retries and Pipelines, which are for actors: give them to headrace.dramatiq.Broker"
                raise checks.invalid("middleware", type(each).__name__, rule)
        own = [make() for make in default_middleware] if middleware is None else middleware
        self._hooks: tuple[list[Middleware], dict[str, list[Middleware]]] = [], {}
        """The middleware as it was last seen, and by hook those that implement it."""
        self._backends = BackendOutages(self)
        taken = set(map(type, of_app))
        super().__init__(middleware=[*(each for each in own if type(each) not in taken), *of_app])
        self._booted_in = 0
        for name in ("dramatiq.worker.WorkerThread", "dramatiq.results.middleware.Results"):
            logging.getLogger(name).addFilter(_is_true)

    def boot_process(self) -> None:
        """Once in a process, however many workers it runs, since middleware starts threads here."""
        if self._booted_in != os.getpid():
            self._booted_in = os.getpid()
            self.emit_after("process_boot")

    def advertised(self) -> dict[str, ActorParameters]:
        return {name: parameters_of(actor) for name, actor in list(self.actors.items())}

    def declare_queue(self, queue_name: str) -> None:
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)
            self.delay_queues.add(dq_name(queue_name))
            self.emit_after("declare_delay_queue", dq_name(queue_name))

    def get_actor(self, actor_name: str) -> Actor[..., Any]:
        if (actor := stand_in.get()) and actor.actor_name == actor_name:
            return actor
        return self.actors.get(actor_name) or super().get_actor(actor_name)

    def enqueue(self, message: Message[Any] | MessageProxy, *, delay: int | None = None) -> Message[Any]:
        """A message that is being processed stays in its run, so its retries show as attempts. Others start a run."""
        return self._enqueue(message, delay)

    def _enqueue(
        self, message: Message[Any] | MessageProxy, delay: int | None, chosen_run: str = "", is_announced: bool = False
    ) -> Message[Any]:
        """A message that `is_announced` has its delay already, and has been through the `before_enqueue` hooks."""
        sent: Message[Any]
        send: Send
        try:
            if isinstance(message, Delivery) and message.may_requeue:
                sent, send = message.copy(options={DELIVERY_ID: str(uuid4())}), partial(_requeue, message)
            else:
                run, send = self._new_run(message.actor_name)
                run = chosen_run or run
                sent = with_options(message, {RUN_ID: run} if is_announced else {RUN_ID: run, DELIVERY_ID: run})
            if not is_announced:
                if delay is not None:
                    sent = delayed(sent, delay)
                self.emit_before("enqueue", sent, delay)
            try:
                send(sent)
            except HeadraceError as error:
                _send_after_outage(send, sent, error)
        except HeadraceError as error:
            raise_for_dramatiq(error)
        self.emit_after("enqueue", sent, delay)
        return sent

    def emit_before(self, signal: str, *args: Any, **kwargs: Any) -> None:
        if signal == "process_message":
            is_delivery = isinstance(message := args[0], Delivery)
            _is_awaited.set(is_awaited := is_delivery and message.is_awaited)
            _processing.set(ref(message) if is_delivery else None)
            if is_awaited and not message.attempt.task.message:
                self._enqueue_call(message)
            if is_delivery and message.attempt.task.given_up:
                self._fail_for_its_losses(message)
        hook, args = _hook_name("before", signal), (self, *args)
        for middleware in self._implementing(hook):
            try:
                getattr(middleware, hook)(*args, **kwargs)
            except MiddlewareError:
                raise
            except Exception:
                self._log_failure(hook, middleware)

    def emit_after(self, signal: str, *args: Any, **kwargs: Any) -> None:
        """This is the only place where Dramatiq shows a broker what an actor returned."""
        if "result" in kwargs and isinstance(args[0], Delivery):
            args[0].returned = kwargs["result"]
        hook, args = _hook_name("after", signal), (self, *args)
        for middleware in reversed(self._implementing(hook)):
            try:
                getattr(middleware, hook)(*args, **kwargs)
            except Exception as error:
                if len(args) > 1 and isinstance(args[1], Delivery):
                    self._mend(middleware, hook, partial(getattr(middleware, hook), *args, **kwargs), args[1], error)
                else:
                    self._log_failure(hook, middleware)

    def call_hook(self, middleware: Middleware, hook: str, passing: Any, *args: object, **details: object) -> None:
        """It logs what the hook raises, except for the classes in `passing`."""
        try:
            getattr(middleware, hook)(self, *args, **details)
        except passing:
            raise
        except Exception:
            self._log_failure(hook, middleware)

    def process(
        self,
        attempt: Attempt,
        codec: Codec,
        blobs: Blobs,
        peers: Peers,
        fakes: Mapping[str, Callable[..., Any]],
        dead_letters: dict[str, MessageProxy] | None = None,
    ) -> Done | Failed | Requeued:
        """Take a task through Dramatiq's own steps, in the calling thread and the attempt's own context."""
        delivery, (consumer, worker) = Delivery(attempt, codec, blobs), self._steps
        if declined := delivery.declined(actor := self.actors.get(delivery.actor_name), peers):
            return declined
        if actor:
            if fakes and (fake := fakes.get(names.ACTORS + delivery.actor_name)) is not None:
                stand_in.set(actor := copy(actor))
                actor.fn = fake
            worker.process_message(delivery)
        else:
            consumer.handle_message(delivery)  # which rejects it
        if dead_letters is not None and (letter := delivery.dead_letter()):
            dead_letters[attempt.task.run] = letter
        return delivery.report()

    def _enqueue_call(self, call: Delivery) -> None:
        """Nobody sent a flow's call, so its enqueue hooks run here. What would make `send` raise fails the call."""
        message = call._message
        if before := late_enqueue_hooks(self._implementing("before_enqueue"), "before_enqueue"):
            try:
                for each in before:
                    self.call_hook(each, "before_enqueue", MiddlewareError, message, None)
                call._message = decoded(encoded(message))
            except Exception as error:
                self._begin_without_actor(call)
                call.stuff_exception(error)
                raise SkipMessage from None
        for each in reversed(late_enqueue_hooks(self._implementing("after_enqueue"), "after_enqueue")):
            self.call_hook(each, "after_enqueue", (), message, None)

    def _begin_without_actor(self, message: Delivery) -> None:
        """Middleware that hears of a message's end expects to have heard of its beginning."""
        with suppress(MiddlewareError):
            super().emit_before("process_message", message)

    def _fail_for_its_losses(self, message: Delivery) -> NoReturn:
        """Dramatiq takes this error for the actor's own, and doesn't call the actor."""
        self._begin_without_actor(message)
        message.fail()
        raise HeadraceError("worker_lost", suspects.verdict(message.attempt.task.losses))

    def _implementing(self, hook: str) -> list[Middleware]:
        """Most hooks are left as the base class's empty ones, and calling them all costs more than a small actor."""
        listed, by_hook = self._hooks
        if listed != self.middleware:
            listed, by_hook = self._hooks = list(self.middleware), {}
        if (found := by_hook.get(hook)) is None:
            empty = getattr(Middleware, hook, MISSING)
            found = by_hook[hook] = [
                guarded(m, hook) for m in listed if getattr(getattr(m, hook, None), "__func__", None) is not empty
            ]
        return found

    def _mend(self, each: Middleware, hook: str, call: Callable[[], None], message: Delivery, error: Exception) -> None:
        each = each.inner if isinstance(each, Guard) else each
        try:
            self._backends.outlast(each, call, message, error)
        except Exception as last:
            self._log_failure(hook, each)
            message.note_failed_hook(each, hook, last)

    def _log_failure(self, hook: str, middleware: Middleware) -> None:
        self.logger.critical("Unexpected failure in %s of %r.", hook, middleware, exc_info=True)

    @cached_property
    def _steps(self) -> tuple[ConsumerThread, WorkerThread]:
        """Neither thread is started. Their methods keep no state, so all slots share them."""
        unqueued: Any = _Unqueued()
        consumer = ConsumerThread(broker=self, queue_name="", prefetch=0, work_queue=unqueued, worker_timeout=0)
        consumer.consumer = unqueued
        consumers = cast(dict[str, ConsumerThread], defaultdict(lambda: consumer))
        return consumer, WorkerThread(broker=self, consumers=consumers, work_queue=unqueued, worker_timeout=0)

    def _new_run(self, actor_name: str) -> tuple[str, Send]:
        """The id of a new message's run, and what stores that message."""
        message = f"Middleware can't send {actor_name!r} a message, since the app has no headrace.dramatiq.Broker."
        raise HeadraceError("invalid_declaration", f"{message} Make one, or start a run with a client.")


def late_enqueue_hooks(middleware: Sequence[Middleware], hook: str) -> list[Middleware]:
    """Those whose `hook` is to run on a worker, for a message that nobody sent.

    Sentry's is left out. It would make the message's span the child of one that Sentry never gets.
    """
    skipped = Middleware.__module__, "sentry_sdk.integrations.dramatiq"
    return [each for each in middleware if getattr(getattr(each, hook), "__module__", None) not in skipped]


def raise_for_dramatiq(error: HeadraceError) -> NoReturn:
    """Raise the error again. An outage becomes a `redis.ConnectionError` too."""
    if error.code != "store_unavailable":
        raise error
    from headrace_worker.actors.outages import StoreUnavailable  # redis-py is slow to import.

    raise StoreUnavailable(error.code, error.message, error.data) from error.__cause__


def _send_after_outage(send: Send, message: Message[Any], error: HeadraceError) -> None:
    """In Dramatiq's own worker there is no attempt to do the waiting, and a pipeline would end at the error."""
    if type(current_thread()) is not WorkerThread or not is_outage(error):
        raise error
    logger().warning("a send waits for the store", error=error.message)
    backoff, processing = Backoff(), _processing.get()
    while not gives_up(processing() if processing else None):
        sleep(backoff.next())
        try:
            return send(message)
        except HeadraceError as again:
            if not is_outage(again):
                raise
    raise error


@lru_cache(256)
def _hook_name(when: str, signal: str) -> str:
    """Python remembers where it found an attribute only if the name is the same object each time."""
    return sys.intern(f"{when}_{signal}")


def _requeue(delivery: Delivery, message: Message[Any]) -> None:
    delivery.requeue(message.encode(), seconds_until_due(message))


def delayed(message: Message[Any], delay: int) -> Message[Any]:
    return message.copy(queue_name=dq_name(message.queue_name), options={"eta": current_millis() + delay})


def seconds_until_due(message: Message[Any]) -> float:
    eta = message.options.get("eta")
    return min(max(0, eta - current_millis()) / 1000, checks.MAX_SECONDS) if isinstance(eta, int | float) else 0


class _Unqueued:
    """Stands for Dramatiq's consumer and work queue. The slot that has the task sends the report afterwards."""

    def ack(self, message: MessageProxy | None = None) -> None:
        pass

    nack = task_done = ack


def _is_true(record: logging.LogRecord) -> bool:
    """Dramatiq warns that a result is discarded, which isn't so when a flow gets it."""
    return not (_is_awaited.get() and "has been discarded" in str(record.msg))
