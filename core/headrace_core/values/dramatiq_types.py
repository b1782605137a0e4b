"""Dramatiq's descriptions of work, which a flow may return in the belief that they will be run."""

from collections.abc import Iterable

from headrace_core.errors import HeadraceError

CALL_THE_ACTOR = "In a flow's body, call the actor, as in `add(1, 2)`, and return or pass on its result."


def is_composition(cls: type) -> bool:
    """Whether it is a pipeline or a group."""
    return any(base.__module__ == "dramatiq.composition" for base in cls.__mro__)


def refuse_messages(classes: Iterable[type], where: str) -> None:
    """A message is a dataclass, so it would be stored like any other."""
    if any(base.__module__ == "dramatiq.message" for cls in classes for base in cls.__mro__):
        message = f"{where} is or holds a Dramatiq message, and returning that doesn't run its actor. {CALL_THE_ACTOR}"
        raise HeadraceError("invalid_result", message)
