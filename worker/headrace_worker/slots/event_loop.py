"""The one event loop that a worker's async actions and hooks share."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Self, TypeVar

from headrace_core.logs import logger

T = TypeVar("T")

_HELPERS = 32
_SHUTDOWN_SECONDS = 0.5


class EventLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        # Not the loop's default executor, which actions may fill with work of their own.
        self.helpers = ThreadPoolExecutor(_HELPERS, "headrace-helper")
        self._thread = threading.Thread(target=self._turn, name="headrace-loop", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._wind_down(), self.loop)
        self._thread.join(2 * _SHUTDOWN_SECONDS)
        self.helpers.shutdown(wait=False, cancel_futures=True)

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From another thread, whose context variables the coroutine gets."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def offload(self, fn: Callable[..., T], *args: Any) -> Awaitable[T]:
        return self.loop.run_in_executor(self.helpers, copy_context().run, fn, *args)

    def run_hook(self, hook: Callable[[], object]) -> None:
        if inspect.iscoroutine(result := hook()):
            self.wait(result)

    def _turn(self) -> None:
        asyncio.set_event_loop(self.loop)
        while not self.loop.is_closed():
            try:
                self.loop.run_forever()
                self.loop.close()
            except (SystemExit, KeyboardInterrupt):  # asyncio lets these out of any task that an action has spawned.
                logger().warning("a task on the event loop tried to exit", exc_info=True)

    async def _wind_down(self) -> None:
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=_SHUTDOWN_SECONDS)
        await self.loop.shutdown_asyncgens()
        self.loop.stop()
