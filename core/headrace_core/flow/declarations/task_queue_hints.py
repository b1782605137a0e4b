"""Errors that show the right spelling to someone who starts a task as in Celery or Dramatiq."""

from typing import Any, NoReturn, TypeVar

C = TypeVar("C", bound=type)


def started_by_a_client(cls: C) -> C:
    """Properties, since a `__getattr__` would slow every other attribute and hide typos from type checkers."""
    for name in ("delay", "apply_async", "send", "send_with_options"):
        setattr(cls, name, _pointer(name))
    return cls


def _pointer(name: str) -> property:
    def refuse(self: Any) -> NoReturn:
        raise AttributeError(
            f"`{self.name}` has no `{name}`. Start it with {self.name}.start(...), or with "
            f"client.start({self.name}, ...). In a flow's body, call it: {self.name}(...)."
        )

    return property(refuse)
