"""Storing blobs.

Lua copies and hashes each argument, which doubles a chunk's cost, so large chunks go by a plain command if they can. If
that fails they go through a script, which can pass the memory limit, and suits a server with small limits.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace_broker import refusals
from headrace_broker.bundles import pack
from headrace_broker.redis.server import Server
from headrace_broker.redis.wire import Wire, command
from headrace_broker.store import CHUNK_BYTES, Finish
from headrace_core.errors import HeadraceError

SINGLE = "single"
"""The name of every upload that has all of a blob in one chunk. Uploads of one blob write the same bytes, so they
may share a name, and a reader can ask for the chunk without first asking for the name."""

_MULTI, _EXEC = command("MULTI"), command("EXEC")
_ONLY = f"{SINGLE}:0"
_LINK_SMALL = "put_blobs allow-oom"
"""It needs no room for the contents, since the writes before it have been admitted."""
_WINDOW_BYTES = 16 * CHUNK_BYTES
"""How much is sent before any reply is read, so that the server stores one chunk while the next is on its way."""
_SCRIPTED_BYTES = 16 << 10
"""Blobs that are smaller than this on average cost less in a script than by plain commands."""

_Parts = list[bytes | memoryview]
"""Commands, ready to be joined."""


def upload(server: Server, digest: str, contents: Iterable[bytes], settling: bool) -> None:
    name, count, plainly = secrets.token_hex(8), 0, True
    for window in (window for data in contents for window in _slices(memoryview(data), _WINDOW_BYTES)):
        pieces = {f"{name}:{number}": data for number, data in enumerate(_slices(window, CHUNK_BYTES), count)}
        transactions = [
            [*_plain_write(server, digest, field, data), server.invocation("stage_chunk", digest, field)]
            for field, data in pieces.items()
        ]
        replies = _write_plainly(server, transactions, "stage_chunk") if plainly else None
        if replies is None:
            plainly, script = False, "stage_chunk allow-oom" if settling else "stage_chunk"
            replies = [server.run(script, digest, field, bytes(data)) for field, data in pieces.items()]
        if b"whole" in replies:
            return
        count += len(pieces)
    if server.run("link_blob", digest, name, count) != b"whole":
        raise refusals.blob_missing(server.address, digest)


def upload_small(server: Server, contents: Mapping[str, bytes], settling: bool, ttl: float) -> None:
    """Store blobs of one chunk each, and reserve them for any `ttl`, in one round trip."""
    is_large = sum(map(len, contents.values())) > _SCRIPTED_BYTES * len(contents)
    if not (is_large and _write_plainly(server, [_small_writes(server, contents, ttl)], _LINK_SMALL)):
        server.run("put_blobs allow-oom" if settling else "put_blobs", SINGLE, ttl, pack(list(contents.items())))


def send_small(server: Server, contents: Mapping[str, bytes], settling: bool, ttl: float) -> Finish:
    """Begin `upload_small`, so that the server works while the caller does. If that fails, finishing starts anew."""
    has_succeeded = server.try_ahead(_transaction(_small_writes(server, contents, ttl)), _last_reply)
    return lambda: None if has_succeeded() else upload_small(server, contents, settling, ttl)


def _small_writes(server: Server, contents: Mapping[str, bytes], ttl: float) -> _Parts:
    writes = [part for digest, data in contents.items() for part in _plain_write(server, digest, _ONLY, data)]
    # If the server has forgotten the script, the writes still happen. This lets the sweep find them.
    listing = command("ZADD", f"{server.prefix}reservations", "NX", *(w for each in contents for w in (0, each)))
    return [*writes, listing, server.invocation(_LINK_SMALL, SINGLE, ttl, pack([[digest] for digest in contents]))]


def _slices(data: memoryview, size: int) -> Iterable[memoryview]:
    return (data[start : start + size] for start in range(0, len(data), size))


def _plain_write(server: Server, digest: str, field: str, data: bytes | memoryview) -> _Parts:
    """The command is packed around the data, which hiredis would copy twice."""
    start = command("HSETNX", f"{server.prefix}chunks:{digest}", field, b"").removesuffix(b"$0\r\n\r\n")
    return [start, b"$%d\r\n" % len(data), data, b"\r\n"]


def _write_plainly(server: Server, transactions: Sequence[_Parts], script: str) -> list[Any] | None:
    """Each transaction ends with `script`. Gives that one's replies, or `None` if any command failed."""
    with suppress(HeadraceError):
        return server.talk(_transact, transactions, script=script)
    return None


def _transact(wire: Wire, transactions: Sequence[_Parts]) -> list[Any]:
    for parts in transactions:
        wire.send(_transaction(parts))
    return [_last_reply(wire) for _ in transactions]


def _transaction(parts: _Parts) -> bytes:
    return b"".join([_MULTI, *parts, _EXEC])


def _last_reply(wire: Wire) -> Any:
    """Of one transaction. Raises the error of any command in it."""
    while type(replies := wire.read()) is not list:  # Before the results, each command is acknowledged.
        pass
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies[-1]
