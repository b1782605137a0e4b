"""Storing a blob chunk by chunk."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from headrace_broker import refusals
from headrace_broker.chunks import split
from headrace_broker.redis.server import Server
from headrace_broker.redis.wire import Wire, command
from headrace_core.errors import HeadraceError

_MULTI, _EXEC = command("MULTI"), command("EXEC")


def upload(server: Server, digest: str, chunks: Iterable[bytes], settling: bool) -> None:
    """Lua copies and hashes each argument, which doubles a chunk's cost, so chunks go by a plain command if they can.

    Once that has failed they go through the script. It can pass the memory limit, and suits a server with small limits.
    """
    name, count, plainly = secrets.token_hex(8), 0, True
    for chunk in split(chunks):
        field = f"{name}:{count}"
        reply = _stage_plainly(server, digest, field, chunk) if plainly else None
        if reply is None:
            plainly = False
            reply = server.run("stage_chunk allow-oom" if settling else "stage_chunk", digest, field, chunk)
        if reply == b"whole":
            return
        count += 1
    if server.run("link_blob", digest, name, count) != b"whole":
        raise refusals.blob_missing(server.address, digest)


def _stage_plainly(server: Server, digest: str, field: str, chunk: bytes) -> bytes | None:
    """Gives the script's reply, or `None` if either it or the write failed."""
    write = command("HSET", f"{server.prefix}chunks:{digest}", field, chunk)
    with suppress(HeadraceError):
        written, reply = server.talk(_transact, write, server.invocation("stage_chunk", digest, field))
        if type(written) is int and type(reply) is bytes:
            return reply
    return None


def _transact(wire: Wire, *commands: bytes) -> Any:
    wire.send(b"".join([_MULTI, *commands, _EXEC]))
    return [wire.read() for _ in range(len(commands) + 2)][-1]
