"""An actor's arguments by the names of its parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from inspect import Parameter
from typing import Any

from dramatiq import Actor

from headrace_core.lazy_annotations import signature_of
from headrace_core.records import ActorParameters


def by_name(actor: Actor[..., Any] | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Secrets are masked by name, so positional arguments need theirs too. They come first, in order.

    Without the actor, nothing tells which are secrets, so each gets a name that has it masked as one.
    """
    known, named = _positional_names(actor) if actor else (), {}
    for at, value in enumerate(args):
        unnamed = f"args[{at}]" if actor else f"args[{at}] (may be secret)"
        named[known[at] if at < len(known) and known[at] not in kwargs else unnamed] = value
    return {**named, **kwargs}


def function_of(actor: Actor[..., Any]) -> Callable[..., Any]:
    """That of a class-based actor is its `perform`."""
    return getattr(actor.fn, "perform", actor.fn)


@lru_cache(4096)
def _positional_names(actor: Actor[..., Any]) -> tuple[str, ...]:
    try:
        parameters = signature_of(function_of(actor)).parameters.values()
    except (TypeError, ValueError):  # a builtin
        return ()
    return tuple(each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD)


@lru_cache(4096)
def parameters_of(actor: Actor[..., Any]) -> ActorParameters:
    try:
        kinds = {name: each.kind for name, each in signature_of(function_of(actor)).parameters.items()}
    except (TypeError, ValueError):  # a builtin
        return ActorParameters(math.inf, None)
    positional = math.inf if Parameter.VAR_POSITIONAL in kinds.values() else len(_positional_names(actor))
    return ActorParameters(positional, None if Parameter.VAR_KEYWORD in kinds.values() else frozenset(kinds))
