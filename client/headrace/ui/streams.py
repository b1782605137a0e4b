"""A run's stream, as server-sent events."""

import json
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from headrace.aio.streams import pages
from headrace.runs.stream import Revision, StreamItem, StreamReader
from headrace.ui.responses import events
from headrace.ui.visit import Visit, invalid
from headrace_core.errors import HeadraceError
from headrace_core.values import to_json

_HELD_RETRY_MILLISECONDS = 5000
"""How long a browser waits before it asks again for the stream of a run that is held."""


def _stream(visit: Visit) -> Response:
    """Its values are whole and unmasked, as a result is. A browser that reconnects says where it had got to."""
    if visit.user.read_only:
        raise visit.user.forbidden()
    after = visit.request.headers.get("last-event-id") or visit.query("after")
    if after and not (after.isascii() and after.isdecimal() and len(after) < 19):
        raise invalid(f"The offset to go on from is {after!r:.40}. Give the `offset` of an item.")
    return events(
        _events(StreamReader(visit.connection, visit.run().id, int(after) if after else None, revisions=True))
    )


async def _events(reader: StreamReader) -> AsyncIterator[str]:
    while not reader.ended:
        try:
            async for page in pages(reader, run_in_threadpool):
                # A comment keeps proxies from closing a quiet stream, and shows when the reader has gone.
                yield "".join(map(_event, page)) or ":\n\n"
            held = await run_in_threadpool(reader.is_held)
            event = f"held\nretry: {_HELD_RETRY_MILLISECONDS}" if held else "end"
            yield f"event: {event}\n{_data({'state': reader.ended})}"
        except HeadraceError as error:
            trimmed = error.code == "stream_trimmed"
            details = {"code": error.code, "message": error.message, "data": error.data}
            yield f"event: {'trimmed' if trimmed else 'error'}\n{_data(details)}"
            if not trimmed:
                return


def _event(item: StreamItem | Revision) -> str:
    if isinstance(item, Revision):
        return f"event: revision\n{_data(vars(item))}"
    # Converting the other fields too would double the cost of a small item.
    fields = vars(item) | {"value": to_json(item.value)}
    return f"id: {item.offset}\ndata: {json.dumps(fields)}\n\n"


def _data(value: object) -> str:
    return f"data: {json.dumps(to_json(value))}\n\n"


ROUTES = [("GET", "/api/run/stream", _stream)]
