"""Dramatiq's middleware around the attempts of actions."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast

from dramatiq import Actor, Message, MessageProxy, Middleware
from dramatiq import middleware as standard
from dramatiq.results import Results

from headrace_broker.blobs import Blobs
from headrace_broker.run_secrets import RunSecrets
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import Failed, Task
from headrace_core.values import to_json
from headrace_core.values.display.masking import Masker
from headrace_core.values.wire import without_positional
from headrace_worker.actors.broker import WorkerBroker, late_enqueue_hooks, stand_in
from headrace_worker.actors.delivery import sent_at, skipped
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Final, last_result

_FOR_ACTORS = (*standard.default_middleware, standard.AsyncIO, standard.GroupCallbacks, Results)
"""These give actors their options. An action has its own, so they apply to it only if the app lists them."""


class ActionMessage(MessageProxy):
    """Masking reads the run's secrets from the store, so it waits until some middleware asks for the arguments."""

    def __init__(self, task: Task, blobs: Blobs) -> None:
        self.failed, self._exception = False, None
        self.queue_name, self.actor_name, self.args = task.queue, task.action, ()
        self.options = {"run_id": task.run, "node_id": task.node, "attempt": task.attempt, "role": task.role}
        self.message_id, self.message_timestamp = task.id.hex(), sent_at(task)
        self._task = task
        self._blobs = blobs

    @cached_property
    def _message(self) -> Message[Any]:  # type: ignore[override]
        kwargs = self._masked_arguments() if self._task.role in ("call", "undo") else {}
        return Message(
            self.queue_name, self.actor_name, (), kwargs, self.options, self.message_id, self.message_timestamp
        )

    def _masked_arguments(self) -> Any:
        task, found = self._task, RunSecrets(self._blobs.store, self._blobs)
        masker = Masker(lambda: found.secrets(task.run) | found.in_arguments(task.arguments))
        try:
            arguments = found.peek(task.arguments) or {}
            return masker.fields(to_json(without_positional(arguments)))
        except HeadraceError:  # With the store away, no text is known to be safe.
            return {}


class ActionHooks:
    """It calls them in the order that Dramatiq does, but logs no failure: only the worker's log masks secrets."""

    def __init__(self, app: Registry, broker: WorkerBroker, blobs: Blobs) -> None:
        self.middleware: Sequence[Middleware] = [
            each for each in broker.middleware if each in app.middleware or not isinstance(each, _FOR_ACTORS)
        ]
        self._enqueue_hooks = [
            *((each, "before_enqueue") for each in late_enqueue_hooks(self.middleware, "before_enqueue")),
            *((each, "after_enqueue") for each in reversed(late_enqueue_hooks(self.middleware, "after_enqueue"))),
        ]
        self._broker = broker
        self._blobs = blobs
        self._stand_ins: dict[str, Actor[..., Any]] = {}
        for action in app.actions.values() if self.middleware else ():
            self._stand_in(action.name, action.usage.op.queue)

    def around(self, attempt: Attempt, perform: Callable[[], Final]) -> Final:
        message, report = self._message(attempt), None
        try:
            self._enqueue(message)
            self._emit_before("process_message", message)
            if not message.failed:
                report = perform()
            self._processed(attempt, message, report)
        except BaseException as error:
            self._interrupted(message, error)
        return self._acknowledge(attempt, message, report)

    async def around_async(self, attempt: Attempt, perform: Callable[[], Awaitable[Final]]) -> Final:
        message, report = self._message(attempt), None
        try:
            self._enqueue(message)
            self._emit_before("process_message", message)
            self._take_over_time_limits(attempt, message)
            if not message.failed:
                report = await perform()
            self._processed(attempt, message, report)
        except BaseException as error:
            self._interrupted(message, error)
        return self._acknowledge(attempt, message, report)

    def _message(self, attempt: Attempt) -> ActionMessage:
        task = attempt.task
        stand_in.set(self._stand_ins.get(task.action) or self._stand_in(task.action, task.queue))
        return ActionMessage(task, self._blobs)

    def _enqueue(self, message: ActionMessage) -> None:
        """Middleware expects to find what it put on a message as that was sent. It is too late to refuse this one."""
        for each, hook in self._enqueue_hooks:
            self._broker.call_hook(each, hook, (), message, None)

    def _stand_in(self, name: str, queue: str) -> Actor[..., Any]:
        """The broker doesn't list it, so that no message can be sent to it."""
        nowhere: Any = SimpleNamespace(actors=(), declare_actor=id)
        actor: Actor[..., Any] = Actor(id, broker=nowhere, actor_name=name, queue_name=queue, priority=0, options={})
        actor.broker = self._broker
        self._emit_before("declare_actor", actor)
        self._emit_after("declare_actor", actor)
        self._stand_ins[name] = actor
        return actor

    def _processed(self, attempt: Attempt, message: ActionMessage, report: Final | None) -> None:
        if type(report) is Failed and report.declined and not attempt.task.last_chance:
            raise standard.SkipMessage
        if attempt.error is not None:
            raise attempt.error
        self._emit_after("process_message", message, result=last_result.get())

    def _interrupted(self, message: ActionMessage, error: BaseException) -> None:
        if isinstance(error, standard.SkipMessage):
            self._emit_after("skip_message", message)
        else:
            message.stuff_exception(error)
            self._emit_after("process_message", message, exception=error)

    def _acknowledge(self, attempt: Attempt, message: ActionMessage, report: Final | None) -> Final:
        verdict = "nack" if message.failed else "ack"
        try:
            self._emit_before(verdict, message)
            self._emit_after(verdict, message)
        except standard.MiddlewareError:
            attempt.log.exception("middleware failed")
        message.clear_exception()
        return report or Failed(attempt.task.run, attempt.task.id, skipped(attempt.task))

    def _take_over_time_limits(self, attempt: Attempt, message: ActionMessage) -> None:
        """`TimeLimit` would raise in the loop's thread, at whichever attempt was running, or in the loop itself."""
        for each in self.middleware:
            if isinstance(each, standard.TimeLimit):
                cast(Any, each).after_process_message(self._broker, message)
                options = self._stand_ins[message.actor_name].options
                seconds = (message.options.get("time_limit") or options.get("time_limit", each.time_limit)) / 1000
                attempt.time_limit = min(seconds, attempt.time_limit or seconds)

    def _emit_before(self, signal: str, subject: object) -> None:
        for each in self.middleware:
            self._broker.call_hook(each, "before_" + signal, standard.MiddlewareError, subject)

    def _emit_after(self, signal: str, subject: object, **details: object) -> None:
        for each in reversed(self.middleware):
            self._broker.call_hook(each, "after_" + signal, (), subject, **details)
