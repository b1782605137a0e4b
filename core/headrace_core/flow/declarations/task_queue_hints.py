"""Errors that show the right spelling to someone who uses a task as in Celery, Dramatiq or `django.tasks`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from headrace_core.errors import HeadraceError

C = TypeVar("C", bound=type)

_RETRY = "Declare the action with `retry=hr.Retry(...)`."
_TIMEOUT = "Declare the action with `timeout`, in seconds."
OPTION_HINTS = {
    "countdown": "Use `with_options(delay=...)`, in seconds.",
    "eta": "Use `with_options(at=...)`.",
    "expires": "Use `with_options(deadline=...)`, in seconds.",
    "task_id": "Use `with_options(run_id=...)`.",
    "bind": "Call `hr.context()` in the action.",
    "ignore_result": "Declare it with `retention=0`.",
    "rate_limit": "Declare the action with `limit=hr.Limit(...)`.",
    "queue_name": "Use `queue`.",
    **dict.fromkeys(("max_retries", "autoretry_for", "retry_backoff", "default_retry_delay"), _RETRY),
    **dict.fromkeys(("time_limit", "soft_time_limit"), _TIMEOUT),
}
"""For each option of those libraries, what to use instead."""

_START = "Start it with {0}.start(...), or with client.start({0}, ...). In a flow's body, call it: {0}(...)."
_ON_COMMIT = "Use {0}.start(...). With `headrace.django`, a start inside a transaction waits for the commit by itself."
_COMPOSE = (
    "To combine calls, make them in the body of an `@app.flow`, as in other({0}(...)). "
    "To start one, use {0}.start(...)."
)
_METHOD_HINTS = {
    **dict.fromkeys(("delay", "apply_async", "enqueue", "send", "send_with_options"), _START),
    **dict.fromkeys(("delay_on_commit", "apply_async_on_commit"), _ON_COMMIT),
    **dict.fromkeys(("s", "si", "subtask", "message", "message_with_options"), _COMPOSE),
}


def started_by_a_client(cls: C) -> C:
    """A class decorator that makes `.delay`, `.send` and their like raise an error that gives the right spelling.

    They are properties, since a `__getattr__` would slow every other attribute and hide typos from type checkers.
    """
    for name, fix in _METHOD_HINTS.items():
        setattr(cls, name, _pointer(name, fix))
    return cls


def spelled(**fixes: str) -> Callable[[C], C]:
    """A class decorator. Reading one of these attributes raises an error that gives its fix."""

    def decorate(cls: C) -> C:
        for name, fix in fixes.items():
            setattr(cls, name, property(partial(_refuse, f"`{cls.__name__}` has no `{name}`. {fix}")))
        return cls

    return decorate


def _refuse(message: str, _: object) -> NoReturn:
    # Without a name, Python doesn't append a guess of its own ("Did you mean…") to the fix.
    raise AttributeError(message, name=None)


def _pointer(name: str, fix: str) -> property:
    def refuse(self: Any) -> NoReturn:
        _refuse(f"`{self.name}` has no `{name}`. {fix.format(self.name)}", self)

    return property(refuse)


def refuse_django_task(target: object) -> None:
    """Raise an error that says what to do, if a task of `django.tasks` was given where a flow or an action goes."""
    if hasattr(type(target), "enqueue") and (path := getattr(target, "module_path", None)):
        raise HeadraceError(
            "unknown_flow",
            f"{path} is a task of django.tasks, and not an action. Find its runs with `tag={path!r}`. To schedule, "
            "start or override it through Headrace, declare it with @app.action.",
        )
