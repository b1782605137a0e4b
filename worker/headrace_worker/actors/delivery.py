"""A task as a Dramatiq message, and what Dramatiq did with that message as a report."""

from dataclasses import replace
from functools import partial
from hashlib import sha256
from time import monotonic
from typing import Any
from uuid import UUID

from dramatiq import Actor, Message, MessageProxy, Middleware
from dramatiq.middleware import Shutdown, TimeLimitExceeded

from headrace_broker.blobs import Blobs
from headrace_core import names, suspects
from headrace_core.errors import Failure, is_outage
from headrace_core.failures import failure, failure_of
from headrace_core.messages import Done, Failed, Requeued, Task
from headrace_core.values import INLINE_BYTES, MISSING, Codec
from headrace_core.values.wire import POSITIONAL
from headrace_worker.actors.arguments import parameters_of
from headrace_worker.actors.messages import decoded, encoded
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.other_code import Peers

RUN_ID = "headrace_run_id"
"""The option that names the run of a message that was sent. A flow's call of an actor doesn't have it."""
DELIVERY_ID = "redis_message_id"
"""As on the Redis broker, this option is new each time that a message is enqueued, so its retries differ in it."""
_INTERRUPTIONS: dict[type, str] = {
    TimeLimitExceeded: "It ran for longer than its time_limit, so Dramatiq's TimeLimit middleware interrupted it.",
    Shutdown: "Its worker was stopping, so Dramatiq's ShutdownNotifications middleware interrupted it.",
}


class Delivery(MessageProxy):
    _proxied: Message[Any]
    _notes: tuple[str, ...] = ()
    is_unfinished = False
    """A write that it needed was given up for a shutdown, so it goes back to its queue unacknowledged."""
    is_cancelled: bool | None = None
    """Known only once something was about to follow it."""

    def __init__(self, attempt: Attempt, codec: Codec, blobs: Blobs) -> None:
        super().__init__(_message_of(attempt, codec, blobs))
        self.attempt = attempt
        self.is_awaited = RUN_ID not in self._message.options
        """Whether a flow needs its result."""
        self.may_requeue = True
        self.returned: object = MISSING
        self._codec = codec
        self.blobs = blobs
        self._error: BaseException | None = None
        self._again: tuple[bytes, float] | None = None

    @property
    def _message(self) -> Message[Any]:
        return self._proxied

    @_message.setter
    def _message(self, message: Message[Any]) -> None:
        """Middleware reads these fields some twenty times, and the proxy's own way to them is slow."""
        vars(self).update(vars(message), _proxied=message)

    @property
    def member(self) -> str:
        """The member of the fleet that has claimed it."""
        assert self.attempt.host
        return self.attempt.host.member

    def stuff_exception(self, exception: BaseException) -> None:
        self._exception = self._error = exception
        self.attempt.is_logged = True

    def note_failed_hook(self, middleware: Middleware, hook: str, error: Exception) -> None:
        """The message still succeeds, as on any broker. The error's text is left out, since it may hold secrets."""
        self._notes += (f"{type(middleware).__name__}.{hook} raised {type(error).__name__}: see the worker's log",)

    def requeue(self, data: bytes, delay: float) -> None:
        """The report will carry the message, so that it is acknowledged and enqueued again in one write."""
        self._again, self.may_requeue = None if self.attempt.task.given_up else (data, delay), False

    def declined(self, actor: Actor[..., Any] | None, peers: Peers) -> Failed | None:
        """The report, if the message is for another worker: this one lacks its actor, or one of its parameters.

        Dramatiq checks neither as it sends. So unless the message fits the code of a live worker of its queue, or of a
        live scheduler, it is a mistake, which gets Dramatiq's own treatment. A flow's call can't name an unknown actor
        by mistake.
        """
        task, name, args, kwargs = self.attempt.task, self.actor_name, self.args, self.kwargs
        if (actor and parameters_of(actor).admit(args, kwargs)) or task.last_chance:
            return None
        lacking = "a parameter of the actor" if actor else "the actor"
        why = failure("invalid_payload", f"Its worker lacked {lacking} {name}, so it waits for one with other code.")
        report = Failed(task.run, task.id, why, declined=self.is_awaited and not actor)
        peers.review(task, report, lambda other: other.admits(name, args, kwargs))
        return report if report.declined else None

    def dead_letter(self) -> MessageProxy | None:
        """The message with its exception, if it was sent and has failed for good. `report` drops the exception."""
        if self.is_awaited or self._again or not (self.failed or self._error is not None):
            return None
        letter = MessageProxy(self._message)
        letter.failed, letter._exception = True, self._error
        return letter

    def report(self) -> Done | Failed | Requeued:
        task, seconds = self.attempt.task, monotonic() - self.attempt.began
        why, self._error, self.may_requeue = self._failure(), None, False
        try:
            if self._again:
                data, delay = self._again
                message = self.attempt.keep_blob(self.blobs, self._codec.encode(data))
                return Requeued(task.run, task.id, message, delay, why)
            if why:
                return Failed(task.run, task.id, why, seconds)
            return Done(task.run, task.id, self._result(), seconds, notes=self._notes)
        except Exception as error:
            if is_outage(error):
                raise
            return Failed(task.run, task.id, failure_of(error), seconds, returned=True)

    def _failure(self) -> Failure | None:
        if self.is_cancelled:  # A success could end the run before a scheduler has read the cancel.
            return failure("cancelled", "The message was cancelled, so nothing was sent after it.")
        if self._error is not None:
            task = self.attempt.task
            return failure("worker_lost", suspects.verdict(task.losses)) if task.given_up else _failure_of(self._error)
        if self.failed or (self.is_awaited and self.returned is MISSING):
            return skipped(self.attempt.task)
        return None

    def _result(self) -> bytes:
        """Unless a flow needs it, it is only for show, and is `MISSING` if it is large or can't be stored."""
        encode, value = self._codec.encode, None if self.returned is MISSING else self.returned
        if self.is_awaited:
            return self.attempt.keep_blob(self.blobs, encode(value, f"the result of {self.actor_name}"))
        try:
            data = encode(value)
        except Exception:
            return encode(MISSING)
        return data if len(data) <= INLINE_BYTES else encode(MISSING)


def _failure_of(error: BaseException) -> Failure:
    """Dramatiq interrupts a thread with a bare class, so these exceptions have no text."""
    why = failure_of(error)
    return why if why.message else replace(why, message=_INTERRUPTIONS.get(type(error), ""))


def skipped(task: Task) -> Failure:
    return failure("attempt_skipped", f"The app's middleware skipped or failed {task.action!r}. See the worker's log.")


def sent_at(task: Task) -> int:
    return int(names.task_time(task.id) * 1000)


def _message_of(attempt: Attempt, codec: Codec, blobs: Blobs) -> Message[Any]:
    task, load = attempt.task, partial(attempt.despite_outages, blobs.load)
    if not task.message:  # The actor gets its arguments through Dramatiq's encoder, as it would from `send`.
        return Message.decode(encoded(_call_of(task, codec.decode(task.arguments, load))))
    message = decoded(codec.decode(task.message, load))
    message.options.pop("eta", None)  # The scheduler has kept the delay.
    if task.retried:
        message = replace(message, message_timestamp=max(message.message_timestamp, sent_at(task)))
    return message if message.queue_name == task.queue else replace(message, queue_name=task.queue)


def _call_of(task: Task, arguments: dict[str, Any]) -> Message[Any]:
    count, pairs = arguments.pop(POSITIONAL), list(arguments.items())
    args = tuple(value for _, value in pairs[:count])
    id = UUID(bytes=sha256(f"{task.owner} {task.node}".encode()).digest()[:16], version=4)
    name, options = task.action.removeprefix(names.ACTORS), {DELIVERY_ID: task.id.hex()}
    return Message(task.queue, name, args, dict(pairs[count:]), options, str(id), sent_at(task))
