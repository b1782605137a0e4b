"""What other libraries need around an attempt: a span for tracing, and fresh connections for Django."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from headrace_core import tracing
from headrace_worker.attempts import django_connections
from headrace_worker.attempts.attempt import Attempt


def needs_surroundings(attempt: Attempt) -> bool:
    return bool(attempt.task.trace) or django_connections.is_set_up()


@contextmanager
def surroundings(attempt: Attempt, *, has_thread: bool) -> Iterator[None]:
    """Django's connections are left alone in the test engine, where they are the test's own."""
    with ExitStack() as stack:
        if attempt.task.trace and tracing.is_on():
            stack.enter_context(_traced(attempt))
        if attempt.has_neighbours and django_connections.is_set_up():
            stack.enter_context(django_connections.in_shared_thread())
            if has_thread:
                stack.enter_context(django_connections.in_this_thread())
        yield


@contextmanager
def _traced(attempt: Attempt) -> Iterator[None]:
    task = attempt.task
    attributes = {"headrace.run": task.run, "headrace.node": task.node, "headrace.attempt": task.attempt}
    with tracing.attempt(task.trace or {}, task.action, attributes) as span:
        yield
        if attempt.error is not None:
            tracing.mark_failed(span, type(attempt.error).__name__)
