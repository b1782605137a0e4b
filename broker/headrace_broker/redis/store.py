"""Each operation of the store, as one round trip."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence

from headrace_broker import refusals
from headrace_broker.batch import Batch, Creation, Health, Member, Report
from headrace_broker.bundles import pack
from headrace_broker.chunks import split
from headrace_broker.redis import durability
from headrace_broker.redis.claimer import RedisClaimer
from headrace_broker.redis.consumer import RedisConsumer
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.server import Server
from headrace_broker.redis.steps import encode_blob_refs, encode_creations, encode_steps
from headrace_broker.redis.subscription import RedisSubscription
from headrace_broker.redis.wire import command, fields_of, time_of
from headrace_broker.store import FORMAT, BlobRefs


class RedisStore:
    """See `headrace_broker.store.Store` for the contract."""

    def __init__(self, url: str, app: str) -> None:
        self._server = server = Server(Endpoint(url), app)
        self._prefix = server.prefix
        server.talk(durability.check_version, server.address)
        if (found := int(server.run("open", FORMAT, server.channels))) > FORMAT:
            server.close()
            raise refusals.too_new(server.address, found)

    @property
    def address(self) -> str:
        return self._server.address

    def now(self) -> float:
        return time_of(self._server.call("TIME"))

    def health(self) -> Health:
        return self._server.talk(durability.health)

    def close(self) -> None:
        self._server.close()

    def create(self, creations: Sequence[Creation], blob_refs: BlobRefs | None = None) -> list[bytes | None]:
        origins: list[bytes | None] = self._server.run(
            "create", pack((encode_creations(creations), encode_blob_refs(blob_refs)))
        )
        return origins

    def write(self, batch: Batch) -> None:
        if steps := encode_steps(batch, self._prefix, self._server.channels):
            self._server.run("write", pack(steps))

    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        return self._server.pipeline([command("HGET", f"{self._prefix}r:{record}", field) for record in records])

    def pick(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        return list(self._server.call("HMGET", f"{self._prefix}r:{record}", *fields)) if fields else []

    def load(self, records: Sequence[str]) -> list[dict[str, bytes]]:
        replies = self._server.pipeline([command("HGETALL", f"{self._prefix}r:{record}") for record in records])
        return list(map(fields_of, replies))

    def scan(
        self, index: str, low: float, high: float, limit: int, *, reverse: bool = False, offset: int = 0
    ) -> list[tuple[str, float]]:
        span = (high, low, "BYSCORE", "REV") if reverse else (low, high, "BYSCORE")
        reply = self._server.call("ZRANGE", f"{self._prefix}i:{index}", *span, "LIMIT", offset, limit, "WITHSCORES")
        return list(zip(map(bytes.decode, reply[::2]), map(float, reply[1::2]), strict=True))

    def count(self, indexes: Sequence[str]) -> list[int]:
        return self._server.pipeline([command("ZCARD", f"{self._prefix}i:{index}") for index in indexes])

    def renew(self, member: str, ttl: float, advert: bytes | None = None) -> bool:
        return bool(self._server.run("renew", member, ttl, *(() if advert is None else (advert,))))

    def members(self) -> list[Member]:
        return sorted(Member(name.decode(), advert, bool(alive)) for name, advert, alive in self._server.run("members"))

    def leave(self, member: str) -> None:
        self._server.run("leave", member)

    def consumer(self, member: str) -> RedisConsumer:
        return RedisConsumer(self._server, member)

    def claimer(self, member: str, subqueues: Sequence[str]) -> RedisClaimer:
        return RedisClaimer(self._server, member, subqueues)

    def report(
        self, member: str, reports: Sequence[Report], blob_refs: BlobRefs | None = None, *, confirm: bool = False
    ) -> list[bool]:
        if not reports:
            return []
        ids = []
        details: list[object] = []
        for report in reports:
            ids.append(report.id)
            details += (report.inbox, report.data, report.final)
        server, packed = self._server, pack((ids, details, encode_blob_refs(blob_refs)))
        if confirm:
            request = server.invocation("report", member, packed)
            accepted = server.talk(durability.confirmed, request, server.endpoint, script="report")
        else:
            accepted = server.run("report", member, packed)
        return list(map(bool, accepted))

    def claims(self, member: str) -> dict[bytes, bytes]:
        return dict(zip(*self._server.run("claims", member), strict=True))

    def aborted(self, member: str, ids: Sequence[bytes]) -> list[bytes]:
        return self._server.run("aborted", member, pack(list(ids))) if ids else []

    def subqueues(self) -> dict[str, tuple[int, bytes]]:
        return {subqueue.decode(): (waiting, first) for subqueue, waiting, first in self._server.run("subqueues")}

    def subscribe(self, channel: str) -> RedisSubscription:
        return RedisSubscription(self._server, channel)

    def reserve_blobs(self, digests: Sequence[str], ttl: float) -> list[bool]:
        return list(map(bool, self._server.run("reserve_blobs", pack(list(digests)), ttl))) if digests else []

    def put_blob(self, digest: str, chunks: Iterable[bytes], settling: bool = False) -> None:
        upload, count, script = secrets.token_hex(8), 0, "stage_chunk allow-oom" if settling else "stage_chunk"
        for chunk in split(chunks):
            if self._server.run(script, digest, f"{upload}:{count}", chunk) == b"whole":
                return
            count += 1
        if self._server.run("link_blob", digest, upload, count) != b"whole":
            raise refusals.blob_missing(self.address, digest)

    def get_blob(self, digest: str) -> Iterator[bytes]:
        upload, count = self._blob_part(digest, "blobs", digest).decode().split(":")
        return (self._blob_part(digest, f"chunks:{digest}", f"{upload}:{n}") for n in range(int(count)))

    def put_blobs(self, contents: Mapping[str, bytes], settling: bool = False) -> None:
        script = "put_blobs allow-oom" if settling else "put_blobs"
        self._server.run(script, secrets.token_hex(8), pack(list(contents.items())))

    def get_blobs(self, digests: Sequence[str]) -> list[bytes | None]:
        return list(self._server.run("get_blobs", pack(list(digests))))

    def drop_blob(self, digest: str) -> None:
        self._server.run("drop_blob", digest)

    def sweep_blobs(self, grace: float, limit: int) -> list[str]:
        return [digest.decode() for digest in self._server.run("sweep_blobs", grace, limit)]

    def _blob_part(self, digest: str, key: str, field: str) -> bytes:
        part: bytes | None = self._server.call("HGET", self._prefix + key, field)
        if part is None:
            raise refusals.blob_missing(self.address, digest)
        return part
