"""Async actors in the test engine, which boots no worker, and so has no event loop thread of Dramatiq's."""

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, cast

import dramatiq
from dramatiq.asyncio import EventLoopThread, get_event_loop_thread, set_event_loop_thread
from dramatiq.middleware import AsyncIO

from headrace_worker.attempts.executor import call_to_the_end


class _CallingThread:
    """Stands for the event loop thread. Each coroutine gets a loop of its own, as an async action does here."""

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return call_to_the_end(lambda: coroutine)


@contextmanager
def running_async_actors(broker: dramatiq.Broker | None) -> Iterator[None]:
    """Without the `AsyncIO` middleware they fail with Dramatiq's own error, as they would on a worker."""
    if get_event_loop_thread() or not (broker and any(isinstance(each, AsyncIO) for each in broker.middleware)):
        yield
        return
    set_event_loop_thread(cast(EventLoopThread, _CallingThread()))
    try:
        yield
    finally:
        set_event_loop_thread(None)
