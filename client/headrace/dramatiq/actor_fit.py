"""Whether this code's actors could run the messages and calls that are already stored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dramatiq import Actor, Broker, GenericActor

from headrace.binding import refusal
from headrace.dramatiq.calls import has_only_stock_middleware
from headrace_broker.fleet import live_members
from headrace_broker.store import Store
from headrace_core.deploys import Judgement, Misfit, Unjudged
from headrace_worker.actors.arguments import function_of
from headrace_worker.actors.messages import decoded


class ActorFit:
    def __init__(self, broker: Broker, store: Store) -> None:
        self._broker = broker
        self._queues = {actor.queue_name for actor in broker.actors.values()}
        self._schedulers = [advert for advert in live_members(store).values() if advert.role == "scheduler"]

    def message(self, name: str, queue: str, data: bytes) -> Judgement:
        if name not in self._broker.actors:
            return self._undeclared(name, queue)
        try:
            message = decoded(data)
        except Exception:  # An app may have any encoder.
            return Misfit("failed", f"Dramatiq's encoder can't read the message for `{name}`")
        judgements = list(filter(None, self._pipeline(vars(message))))
        return min(judgements, key=lambda judgement: isinstance(judgement, Unjudged), default=None)

    def _pipeline(self, message: Mapping[str, Any] | None) -> Iterator[Judgement]:
        """A judgement on the message, and on each that it carries. Those get the result of the one before."""
        result: list[None] = []
        while message:
            name, options = message["actor_name"], message["options"]
            if (actor := self._broker.actors.get(name)) is None:
                yield self._undeclared(name, message["queue_name"])
                return
            if options.get("pipe_ignore"):
                result = []
            yield self.call(name, [*message["args"], *result], message["kwargs"])
            message, result = options.get("pipe_target"), [] if actor.options.get("pipe_ignore") else [None]

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Judgement:
        """It is sure only where nothing of the app's comes between the message and the function's parameters."""
        actor = self._broker.actors[name]
        function = function_of(actor)
        if getattr(function, "__globals__", {}).get("__name__") == "dramatiq.asyncio":
            function = function.__wrapped__  # type: ignore[attr-defined]
        may_be_supplied = not has_only_stock_middleware(self._broker)
        why = refusal(function, args, kwargs, follow_wrapped=False, partly=may_be_supplied)
        if why and not _has_own_call(actor):
            return Misfit("failed", f"the actor `{name}` can't take its arguments: {why}")
        if why or refusal(function, args, kwargs, follow_wrapped=True):
            return Unjudged(f"the arguments don't fit `{name}` unless a decorator, subclass or middleware changes them")
        return None

    def _undeclared(self, name: str, queue: str) -> Judgement:
        """An app needn't declare every actor. The live schedulers show whether it declared this one before.

        Without any, the actor is missed if a worker with this code would take its messages.
        """
        if any(name in each.actors for each in self._schedulers) if self._schedulers else queue in self._queues:
            return Misfit("failed", f"there is no actor `{name}`")
        return Unjudged(f"this code doesn't declare the actor `{name}`, which other code may")


def _has_own_call(actor: Actor[..., Any]) -> bool:
    called = [actor, actor.fn] if isinstance(actor.fn, GenericActor) else [actor]
    return any(not type(each).__call__.__module__.startswith("dramatiq.") for each in called)
