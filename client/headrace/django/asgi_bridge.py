"""Answers a Django request with an ASGI app, under WSGI and ASGI alike.

The app runs on an event loop of its own, because a streamed response outlives the view that returned it.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from functools import cache
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from starlette.types import ASGIApp, Message


def respond(app: ASGIApp, request: HttpRequest, prefix: str, extra: dict[str, Any]) -> HttpResponseBase:
    """`extra` is added to the ASGI scope."""
    exchange = _Exchange(app, _scope(request, prefix) | extra, request.body)
    start = _unless_error(exchange.next().result())
    assert start is not None
    headers = {str(name, "latin-1"): str(value, "latin-1") for name, value in start["headers"]}
    if not headers.get("content-type", "").startswith("text/event-stream"):
        return HttpResponse(b"".join(_Chunks(exchange)), status=start["status"], headers=headers)
    chunks = _AsyncChunks(exchange) if isinstance(request, ASGIRequest) else _Chunks(exchange)
    return StreamingHttpResponse(chunks, status=start["status"], headers=headers)


def _scope(request: HttpRequest, prefix: str) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": prefix,
        "query_string": request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers.items()],
        "client": (request.META.get("REMOTE_ADDR", ""), 0),
    }


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a web server may fork after its first request."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="headrace-dashboard", daemon=True).start()
    return loop


class _Exchange:
    """One call of the app. It gives the app's messages, and then `None` or what the app raised."""

    def __init__(self, app: ASGIApp, scope: dict[str, Any], body: bytes) -> None:
        self._loop = _loop(os.getpid())
        self._outgoing: asyncio.Queue[Message | Exception | None] = asyncio.Queue(1)
        self.call = asyncio.run_coroutine_threadsafe(self._run(app, scope, body), self._loop)

    def next(self) -> "Future[Message | Exception | None]":
        return asyncio.run_coroutine_threadsafe(self._outgoing.get(), self._loop)

    async def _run(self, app: ASGIApp, scope: dict[str, Any], body: bytes) -> None:
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        try:
            await app(scope, incoming.get, self._outgoing.put)
        except Exception as error:
            await self._outgoing.put(error)
        else:
            await self._outgoing.put(None)


class _Body:
    def __init__(self, exchange: _Exchange) -> None:
        self._exchange = exchange

    def close(self) -> None:
        """Django calls this when the response has ended, or the visitor has left."""
        self._exchange.call.cancel()


class _Chunks(_Body):
    def __iter__(self) -> Iterator[bytes]:
        while message := _unless_error(self._exchange.next().result()):
            yield message.get("body", b"")


class _AsyncChunks(_Body):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while message := _unless_error(await asyncio.wrap_future(self._exchange.next())):
                yield message.get("body", b"")
        finally:
            self.close()


def _unless_error(item: Message | Exception | None) -> Message | None:
    if isinstance(item, Exception):
        raise item
    return item
