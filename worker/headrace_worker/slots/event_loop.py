"""The one event loop that a worker's async actions and hooks share."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Self, TypeVar

from headrace_worker.attempts.isolation import AttemptLoop
from headrace_worker.tasks.claims import Claims

T = TypeVar("T")

_HELPERS = 32
_SHUTDOWN_SECONDS = 0.5


class EventLoop:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self.loop = AttemptLoop()
        self.broken = False
        """It has died or is blocked for good, so nothing on it will end."""
        self._closing = False
        # Not the loop's default executor, which actions may fill with work of their own.
        self.helpers = ThreadPoolExecutor(_HELPERS, "headrace-helper")
        self.thread = threading.Thread(target=self._run, name="headrace-loop", daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.broken:
            asyncio.run_coroutine_threadsafe(self._wind_down(), self.loop)
            self.thread.join(2 * _SHUTDOWN_SECONDS)
        self.helpers.shutdown(wait=False, cancel_futures=True)

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the loop, and wait for it in this thread. It gets this thread's context variables."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def offload(self, fn: Callable[..., T], *args: Any) -> Awaitable[T]:
        return self.loop.run_in_executor(self.helpers, copy_context().run, fn, *args)

    def run_hook(self, hook: Callable[[], object]) -> None:
        if inspect.iscoroutine(result := hook()):
            (asyncio.run if self.broken else self.wait)(result)

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        with self._claims.vital("event loop"):
            while not self._closing:
                # asyncio lets these out of any task that an action has spawned.
                with suppress(SystemExit, KeyboardInterrupt):
                    self.loop.run_forever()
                if not self._closing:
                    self._claims.log.warning("an action tried to stop the event loop, which other attempts share")
            self.loop.close()
        self.broken = True

    async def _wind_down(self) -> None:
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=_SHUTDOWN_SECONDS)
        await self.loop.shutdown_asyncgens()
        self._closing = True
        self.loop.stop()
