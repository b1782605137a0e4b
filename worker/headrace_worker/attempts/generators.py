"""A generator action emits what it yields, and its result is the list of those values."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

from headrace_worker.attempts.attempt import Attempt


def collect(attempt: Attempt, generator: Generator[Any, None, Any], sealed: bool) -> list[Any]:
    """A cancelled one is stopped at its next `yield`, if stopping half-way does no harm."""
    values = []
    with closing(generator):
        for value in generator:
            if sealed and attempt.cancelled:
                raise asyncio.CancelledError
            values.append(attempt.emit_and_copy(value))
    return values


async def collect_async(attempt: Attempt, generator: AsyncGenerator[Any, None]) -> list[Any]:
    async with aclosing(generator):
        return [attempt.emit_and_copy(value) async for value in generator]
