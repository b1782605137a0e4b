"""Slots for `async def` actions. One thread claims for them all, and the event loop never waits for the store."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.executor import Executor, Final
from headrace_worker.slots.event_loop import EventLoop
from headrace_worker.slots.pool import SlotPool
from headrace_worker.tasks.claims import Claims

Around = Callable[[Attempt, Callable[[], Awaitable[Final]]], Awaitable[Final]]
"""Applies middleware to an attempt."""


class CoroutinePool(SlotPool):
    def __init__(
        self,
        claims: Claims,
        actions: Collection[str],
        subqueues: list[str],
        slots: int,
        executor: Executor,
        events: EventLoop,
        around: Around,
    ) -> None:
        super().__init__(claims, actions, subqueues, slots)
        self._executor = executor
        self._events = events
        self._around = around
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: set[Attempt] = set()
        self._launching = False
        """Until the loop has got to the last claim, there is no other. So a blocked loop takes no more."""
        self._flush_due = False
        self.thread = threading.Thread(target=self._serve, name="headrace-claims", daemon=True)

    def replace_slot(self, stuck: Attempt) -> None:
        self._running.discard(stuck)
        self._wake_claimer()

    def tick(self, now: float) -> None:
        super().tick(now)
        if not self.claiming:
            self._wake_claimer()

    def _select(self, attempts: list[Attempt]) -> list[Attempt]:
        return attempts

    def _serve(self) -> None:
        claims = self.claims
        while True:
            with self._changed:
                while self._launching or len(self._running) >= self.slots or not claims.open:
                    if claims.draining:
                        return
                    self._changed.wait()
                self.claiming = True
            self._claim(self.slots - len(self._running))
            self.claiming = False
            if self.prefetched:
                self._launching = True
                self._events.loop.call_soon_threadsafe(self._launch)

    def _launch(self) -> None:
        loop = self._events.loop
        for _ in range(len(self.prefetched)):
            task = loop.create_task(self._run_one())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        loop.call_soon(self._launched)

    def _launched(self) -> None:
        self._launching = False
        self._wake_claimer()

    async def _run_one(self) -> None:
        try:
            attempt = self.prefetched.popleft()
        except IndexError:  # It went back while the loop was busy.
            return
        self._running.add(attempt)
        self.claims.settle(attempt, await self._around(attempt, partial(self._perform, attempt)))
        self._running.discard(attempt)
        if not self._flush_due:
            self._flush_due = True
            self._events.loop.call_soon(self._flush)

    def _perform(self, attempt: Attempt) -> Awaitable[Final]:
        executor, events = self._executor, self._events
        if executor.is_async(attempt.task):
            return executor.perform_async(attempt, self.claims.admit, events.offload)
        return events.offload(executor.perform, attempt, self.claims.admit, events.wait)

    def _flush(self) -> None:
        self._flush_due = False
        if not self.claims.outbox.closed:
            self._events.helpers.submit(self.claims.outbox.flush)
        if not self.claiming:
            self._wake_claimer()

    def _wake_claimer(self) -> None:
        with self._changed:
            self._changed.notify()
