"""The gate of a store on Redis, and reading or deleting all its keys."""

from collections.abc import Iterator
from itertools import islice

from headrace_broker import refusals
from headrace_broker.batch import Batch
from headrace_broker.bundles import pack, unwrap
from headrace_broker.gate import Gate
from headrace_broker.raw import Blob, BlobRef, Field, Item, Message, Score, WaitingTask
from headrace_broker.redis import durability
from headrace_broker.redis.steps import encode_steps
from headrace_broker.redis.store import RedisStore
from headrace_broker.redis.wire import Wire, command

_HELD = (b"r", b"i", b"lane", b"inbox", b"holds")
"""The kinds of key that `export.lua` reads, besides `blobs`. All others follow from these, or are about members."""
_KEPT = (b"format", b"gate", b"shards")
"""They describe the store, and outlast its contents."""
_OLDER_CHANNEL = "[0-9a-f]" * 16
"""A 0.1.0 client subscribes to such a channel before its first write, and stays subscribed until it is closed."""
_PAGE_KEYS = 1000
_RECENT_KEYS = 10_000
"""If the server's table shrinks meanwhile, SCAN gives again some of the keys that it gave last."""


class RawRedis:
    """See `headrace_broker.raw.RawStore` for the contract."""

    def __init__(self, store: RedisStore) -> None:
        self.store = store
        self.address = store.address
        self._server = store.server

    def gate(self) -> Gate | None:
        text = self._server.run("inspect")[0]
        return Gate.parse(text.decode()) if text else None

    def live_members(self) -> list[str]:
        return sorted(member.decode() for member in self._server.run("inspect")[1])

    def older_members(self) -> int:
        """How many live members belong to an older release, and so would be stopped by an upgrade."""
        _, live, is_older = self._server.run("inspect")
        return len(live) if is_older else 0

    def older_clients(self) -> int:
        server = self._server
        if not (server.run("inspect")[2] or server.call("EXISTS", server.prefix + "leases")):
            return 0  # 0.1.0 has never opened this store.
        return len(server.call("PUBSUB", "CHANNELS", server.channels + _OLDER_CHANNEL))

    def swap_gate(self, expected: Gate | None, new: Gate | None, *, confirm: bool = False) -> bool:
        server = self._server
        arguments = (expected.text if expected else "", new.text if new else "", int(bool(new and new.shut)))
        if not confirm or self.store.durability().problem:
            return bool(server.run("gate", *arguments))
        request = server.invocation("gate", *arguments)
        return bool(server.talk(durability.confirm, request, server.endpoint, script="gate"))

    def items(self) -> Iterator[Item]:
        yield from self._export([b"blobs"])
        for page in self._names():
            yield from self._export([name for name in page if name.partition(b":")[0] in _HELD])

    def admit(self, gate: Gate, batch: Batch) -> bool:
        steps = encode_steps(batch, self._server.prefix, self._server.channels)
        return bool(self._server.run("admit", gate.text, pack(steps)))

    def clear(self, gate: Gate) -> bool:
        prefix = self._server.prefix.encode()
        for page in self._names():
            steps = [("UNLINK", prefix + name) for name in page if name not in _KEPT]
            if not self._server.run("admit allow-oom", gate.text, pack(steps)):
                return False
        return self.gate() == gate

    def close(self) -> None:
        self.store.close()

    def _export(self, names: list[bytes]) -> Iterator[Item]:
        cursor = b"0"
        while names:
            finished, cursor, pieces = self._server.run("export", cursor, pack(names))
            del names[:finished]
            for name, words in pieces:
                yield from _items(name.decode(), words)

    def _names(self) -> Iterator[list[bytes]]:
        """The app's keys without their prefix, in pages."""
        prefix, cursor = self._server.prefix.encode(), b"0"
        recent: dict[bytes, None] = {}
        scanned = set()
        while True:
            cursor, keys, peer = self._server.talk(_scan, prefix, cursor)
            scanned.add(peer)
            if len(scanned) > 1:
                raise refusals.unavailable(self.address, "the app's keys moved to another server while they were read")
            if new := dict.fromkeys(key for key in keys if key not in recent):
                yield [key.removeprefix(prefix) for key in new]
                recent = dict.fromkeys(islice(recent, max(len(recent) - _RECENT_KEYS, 0), None)) | new
            if cursor == b"0":
                return


def _scan(wire: Wire, prefix: bytes, cursor: bytes) -> tuple[bytes, list[bytes], object]:
    """A cursor holds only for one server. SCAN names no key, so a second command checks that the slot is whole here."""
    wire.send(command("SCAN", cursor, "MATCH", prefix + b"*", "COUNT", _PAGE_KEYS) + command("EXISTS", prefix))
    (cursor, keys), _ = wire.read(), wire.read()
    return cursor, keys, wire.peer


def _items(key: str, words: list[bytes]) -> Iterator[Item]:
    kind, _, name = key.partition(":")
    each = iter(words)
    match kind:
        case "r":
            return (Field(name, field.decode(), next(each)) for field in each)
        case "i":
            return (Score(name, member.decode(), float(next(each))) for member in each)
        case "lane":
            return (WaitingTask(name, id, -int(float(next(each))), next(each)) for id in each)
        case "inbox":
            return (Message(name, message) for bundle in words for message in unwrap(bundle))
        case "holds":
            return (BlobRef(name, digest.decode()) for digest in words)
    return (Blob(digest.decode()) for digest in words[::2])
