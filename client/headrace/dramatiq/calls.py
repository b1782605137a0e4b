"""An actor's arguments and priority in Headrace's terms, and the call of an actor in a flow's body."""

from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Any, NoReturn

from dramatiq import Actor, Broker, GenericActor

from headrace.binding import refusal
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import Builder, current_builder
from headrace_core.flow.graph import Call
from headrace_core.flow.signature import Signature
from headrace_core.plan.model.drafts import MAX_PRIORITY
from headrace_core.values.wire import POSITIONAL
from headrace_worker.actors.arguments import by_name, function_of
from headrace_worker.actors.broker import WorkerBroker


class ActorOptions(dict[str, Any]):
    """An actor's `options`, which is a dict in Dramatiq, but is easily called as an action's is."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "An actor's `options` is Dramatiq's dict, and can't be called. In a flow's body, write `actor(...)`, which "
            "takes no options. If the call needs some, make it in an `@app.action`, and write "
            "`action.options(...)(...)`. To send a message with options, use `actor.send_with_options(...)`."
        )


def priority_of(actor: Actor[..., Any] | None) -> int:
    """In Dramatiq the lowest number runs first."""
    return int(max(-MAX_PRIORITY, min(-actor.priority, MAX_PRIORITY))) if actor and actor.priority else 0


def has_only_stock_middleware(broker: Broker) -> bool:
    return all(type(each).__module__.startswith("dramatiq.") for each in broker.middleware)


def for_masking(argument: Any, actors: Mapping[str, Actor[..., Any]]) -> Any:
    """A callback is given another actor's message as a dict. Its arguments need their names too, to be masked."""
    match argument:
        case {"actor_name": str(name), "args": [*args], "kwargs": dict(kwargs), "options": dict(options)}:
            # The options hold the next message of a pipeline, and a list of a group's callbacks.
            options = {
                key: [for_masking(item, actors) for item in held] if type(held) is list else for_masking(held, actors)
                for key, held in options.items()
            }
            return {**argument, "args": [], "kwargs": by_name(actors.get(name), args, kwargs), "options": options}
    return argument


def intercept_calls(cls: type) -> None:
    """Make a call of this class of actor record a node in a flow's body, where it would otherwise run at once.

    Dramatiq has no hook for a call, and Python looks for `__call__` only on the class.
    """
    original: Any = cls.__call__
    if getattr(original, "_headrace_intercepted", None) is original:
        return

    @wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (builder := current_builder.get()) is None:
            return original(self, *args, **kwargs)
        actor = getattr(self, "__actor__", self)
        if not isinstance(actor.broker, WorkerBroker):
            raise _of_another_broker(actor)
        if cls in (Actor, GenericActor):  # A subclass's own `__call__` may change the arguments.
            _refuse_unfitting(actor, args, kwargs)
        return _record(builder, actor, args, kwargs)

    vars(call)["_headrace_intercepted"] = call  # Not a flag, which `wraps` would copy to a subclass's own method.
    cls.__call__ = call  # type: ignore[method-assign]


def _record(builder: Builder, actor: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    app, name = actor.broker.app, actor.actor_name
    app.check_building(builder, name)
    arguments = {**by_name(actor, args, dict(sorted(kwargs.items()))), POSITIONAL: len(args)}
    given = builder.arguments(_Unchecked(name, lambda: None, app.values), arguments)
    op = Call(names.ACTORS + name, queue=actor.queue_name)
    return builder.step(builder.new_id(name), op, given, priority=priority_of(actor) or None)


def _of_another_broker(actor: Actor[..., Any]) -> HeadraceError:
    message = (
        f"The actor {actor.actor_name} belongs to a {type(actor.broker).__name__}, so a flow can't call it. Set "
        "Headrace's broker before the actor is declared, or call or send to the actor in an action."
    )
    return HeadraceError("unresolved_action", message)


def _refuse_unfitting(actor: Actor[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Dramatiq would retry such a call for days. Missing arguments pass if some middleware might supply them.

    A decorated function is judged by its decorator's parameters, which may differ from its own.
    """
    partly = not has_only_stock_middleware(actor.broker)
    if why := refusal(function_of(actor), args, kwargs, follow_wrapped=False, partly=partly):
        raise HeadraceError("invalid_payload", f"The actor {actor.actor_name} can't take this call: {why}.")


class _Unchecked(Signature):
    """Dramatiq doesn't hold an actor to its annotations."""

    def check(self, arguments: Mapping[str, Any]) -> None:
        pass

    def checkable(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {}
