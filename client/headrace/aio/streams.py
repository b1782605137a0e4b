"""Following a run's stream on an event loop. Only the reads take a thread, and waiting takes none."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from headrace.runs.stream import Revision, StreamItem, StreamReader

Page = list[StreamItem | Revision]
InThread = Callable[[Callable[[], Page]], Awaitable[Page]]


async def pages(reader: StreamReader, in_thread: InThread) -> AsyncIterator[Page]:
    """Until the run ends. An empty page comes before each wait, and so at least every few seconds."""
    while True:
        items = await in_thread(reader.read)
        if reader.ended:
            return
        yield items
        if not items:
            await _news(reader)


async def _news(reader: StreamReader) -> None:
    connection, promise = reader.connection, reader.news
    if connection.look_seconds is None:  # The test engine moves only while it is being called.
        return connection.wait(promise, None)
    listener, loop, arrived = connection.listener, asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(arrived.set)

    timer = loop.call_later(connection.look_seconds, arrived.set)
    try:
        if listener.enlist(promise, wake):
            await arrived.wait()
    finally:
        listener.delist(promise, wake)
        timer.cancel()
    return None
