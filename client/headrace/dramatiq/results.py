"""What changes in the backend of the broker's `Results`."""

import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from dramatiq import Broker, Message
from dramatiq.results import ResultBackend, ResultFailure, ResultMissing, Results, ResultTimeout
from dramatiq.results.backend import DEFAULT_TIMEOUT

from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace.store.reader import PAGE
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.messages import FINISHED
from headrace_core.records import HEADER, Header, unpack_header
from headrace_core.values import MISSING
from headrace_worker.actors.delivery import RUN_ID

SENT_EARLIER = "headrace_sent_earlier"
"""The option that names the run of a message that an action's earlier attempt sent. Its result may have expired."""
SENT_AS = "headrace_sent_as"
"""The option with the id of that earlier message, where the later one's `message_id` couldn't be changed."""
CANCELLED = "cancelled"
_MOST_RETRIES = 1000
_SKEW_SECONDS = 300
"""By which the clock that dated a message may be ahead of the store's."""
_BLOCK_MILLISECONDS = 2000
"""Of one request. By default redis-py 8 gives up on any after 5 s, even one that is meant to block for longer."""


def adapt(results: Results, broker: Broker, connection: Callable[[], Connection]) -> Callable[[Message[Any]], None]:
    """Take over the middleware's backend. Gives what must be told of each message that is sent."""
    backend, take = results.backend, None
    if type(backend).__module__ == "dramatiq.results.backends.redis":  # redis-py is slow to import.
        from headrace.dramatiq.redis_backend.reads import ReadAhead
        from headrace.dramatiq.redis_backend.writes import ResultWriter

        vars(backend)["store_result"] = ResultWriter(backend, broker).store_result
        take = (ahead := ReadAhead(backend)).take
    _intercept_reads(backend, connection, take)

    def note_sent(message: Message[Any]) -> None:
        if take and results._lookup_options(broker, message)[0]:  # type: ignore[no-untyped-call]
            ahead.note_sent(message)

    return note_sent


def _intercept_reads(
    backend: ResultBackend, connection: Callable[[], Connection], take: Callable[[Message[Any]], bytes | None] | None
) -> None:
    """A backend holds a dead letter's failure until its retry has ended, and has no way to forget it.

    The backend itself is changed, since apps keep it and pass it to `get_result`.
    """

    def get_result(message: Message[Any], *, block: bool = False, timeout: int | None = None) -> Any:
        deadline = monotonic() + (DEFAULT_TIMEOUT if timeout is None else timeout) / 1000
        if SENT_AS in message.options:
            message = message.copy(message_id=message.options[SENT_AS])
        if take and (data := take(message)):
            with suppress(ResultFailure):  # A failure is read again, since a retry may have replaced it.
                return backend.unwrap_result(backend.encoder.decode(data))  # type: ignore[no-untyped-call]
        if SENT_EARLIER in message.options and (header := _ended(connection(), message.options[SENT_EARLIER])):
            with suppress(ResultMissing):
                return _read(backend, message)
            return _from_run(backend, message, header, connection())
        try:
            return _wait(backend, message, deadline, connection) if block else _read(backend, message)
        except ResultFailure as failure:
            if failure.orig_exc_type == CANCELLED or not (run := run_of(message) or _retried_run(connection, message)):
                raise
        if not _is_being_retried(connection, run):
            return _read(backend, message)  # A retry may have ended since the first read.
        if not block:
            raise ResultMissing(message)  # type: ignore[no-untyped-call]
        store = connection()
        store.reread(promise := store.listener.promise(run))
        store.wait(promise, max(deadline - monotonic(), 0))
        if _is_being_retried(connection, run):
            raise ResultTimeout(message)  # type: ignore[no-untyped-call]
        return _wait(backend, message, deadline, connection)

    vars(backend)["get_result"] = get_result


def run_of(message: Message[Any]) -> str | None:
    return message.options.get(RUN_ID) or message.options.get(SENT_EARLIER)


def _read(backend: ResultBackend, message: Message[Any], **waiting: Any) -> Any:
    return type(backend).get_result(backend, message, **waiting)


def _wait(backend: ResultBackend, message: Message[Any], deadline: float, connection: Callable[[], Connection]) -> Any:
    """A cancelled message may never store a result. Its run is looked at only when a request has come back empty."""
    while True:
        # The Redis backend rounds down to whole seconds, so the moments that have passed must not cost it one.
        left = max(round((deadline - monotonic()) * 10) * 100, 0)
        is_last = left < 2 * _BLOCK_MILLISECONDS
        try:
            return _read(backend, message, block=True, timeout=left if is_last else _BLOCK_MILLISECONDS)
        except ResultTimeout:
            if _is_cancelled(connection, message):
                break
            if is_last:
                raise
    with suppress(ResultMissing):  # An actor that was running may have stored one since.
        return _read(backend, message)
    text = f"The message for {message.actor_name} was cancelled."
    raise ResultFailure(text, CANCELLED, text)  # type: ignore[no-untyped-call]


def _is_cancelled(connection: Callable[[], Connection], message: Message[Any]) -> bool:
    """It doesn't wait out an outage of the store, since the backend may be elsewhere."""
    if run := run_of(message):
        with suppress(HeadraceError):
            (header,) = connection().store.read([names.run_record(run)], HEADER)
            return header is not None and unpack_header(header).state == "cancelled"
    return False


def _ended(connection: Connection, run: str) -> Header | None:
    with suppress(HeadraceError):
        header = Snapshot(connection, run).header
        return header if header and header.state in FINISHED else None
    return None


def _from_run(backend: ResultBackend, message: Message[Any], header: Header, connection: Connection) -> Any:
    """What the backend would give if it still had the outcome. Sending the message again would repeat its effect."""
    if why := header.failure:
        kind = why.type or why.code
        raise ResultFailure(f"actor raised {kind}: {why.message}", kind, why.message)  # type: ignore[no-untyped-call]
    decode, load = connection.codec.decode, connection.blobs.load
    if not header.value or (value := connection.patiently(decode, header.value, load)) is MISSING:
        raise ResultMissing(  # type: ignore[no-untyped-call]
            f"An earlier attempt sent {message.actor_name} this message, and its result has expired. "
            "Raise the actor's `result_ttl`."
        )
    return backend.encoder.decode(backend.encoder.encode({"result": value}))["result"]


def _retried_run(connection: Callable[[], Connection], message: Message[Any]) -> str | None:
    """A message that a group or a pipeline holds doesn't name its run, so this looks among the latest retries."""
    since = message.message_timestamp / 1000 - _SKEW_SECONDS
    with suppress(HeadraceError):
        found = connection().store.top([names.RETRIED], since, math.inf, _MOST_RETRIES)
        for at in range(0, len(found), PAGE):
            for origin in connection().runs.origins([names.run_of(record) for record, _ in found[at : at + PAGE]]):
                if origin and (origin.flow, origin.message_id) == (message.actor_name, message.message_id):
                    return origin.run
    return None


def _is_being_retried(connection: Callable[[], Connection], run: str) -> bool:
    """A first failure is stored just before its run ends, so an unfinished run alone doesn't show a retry."""
    with suppress(HeadraceError):
        snapshot = Snapshot(connection(), run)
        is_unfinished = snapshot.header is not None and snapshot.header.state not in FINISHED
        return is_unfinished and any(row.earlier_attempts for row in snapshot.rows)
    return False
