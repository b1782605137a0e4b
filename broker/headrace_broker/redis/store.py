"""Each operation of the store, most of them in one round trip."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar

from headrace_broker.batch import Batch, Creation, Durability, Health, Member, Report
from headrace_broker.bundles import pack
from headrace_broker.paging import highest
from headrace_broker.redis import downloads, durability, health, primaries, uploads
from headrace_broker.redis.claimer import RedisClaimer, send_reports
from headrace_broker.redis.cluster_subscription import ClusterSubscription
from headrace_broker.redis.consumer import RedisConsumer
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.server import Server
from headrace_broker.redis.steps import (
    encode_blob_refs,
    encode_creations,
    encode_steps,
    pack_launches,
    pack_reports,
)
from headrace_broker.redis.subscription import RedisSubscription
from headrace_broker.redis.tags import app_tag
from headrace_broker.redis.wire import FAILURES, command, fields_of, time_of
from headrace_broker.store import BlobRefs, Finish, Meanwhile, Subscription, TaskBlobRefs

T = TypeVar("T")

_PAGE_IDS = 1000
_PAGE_FIELDS = 100
"""Values of one kind, in one command. A value is seldom over 64 KiB, so this keeps a reply under 8 MiB."""


class RedisStore:
    """See `headrace_broker.store.Store` for the contract."""

    def __init__(self, url: str | Endpoint, app: str, tag: str | None = None, *, past_gate: bool = False) -> None:
        """Its keys have the hash tag `tag`, which by default is the app's name.

        With `past_gate` it neither refuses a store that is shut, nor upgrades one of an older format.
        """
        self.endpoint = Endpoint(url) if isinstance(url, str) else url
        self._attach(tag or app_tag(app))
        self._server.run("open", self._server.channels, int(past_gate))

    def shard(self, tag: str) -> Self:
        """The store under another hash tag, on the same connections. This asks the servers nothing."""
        sibling = copy(self)
        sibling._attach(tag)
        return sibling

    @property
    def server(self) -> Server:
        return self._server

    @property
    def address(self) -> str:
        return self._server.address

    @property
    def clustered(self) -> bool:
        return bool(self.endpoint.cluster)

    @property
    def node(self) -> str:
        """The address of the primary that has this store, as far as is known."""
        try:
            return self.endpoint.node(self._server.slot).name
        except FAILURES as error:
            raise self._server.refusal(error) from None

    def now(self) -> float:
        return time_of(self._server.call("TIME"))

    def health(self) -> Health:
        if self.clustered:
            return primaries.cluster_health(self._server)
        return self._server.talk(health.health, self.endpoint)

    def durability(self) -> Durability:
        if self.clustered:
            return primaries.cluster_durability(self._server)
        return self._server.talk(durability.durability, self.endpoint)

    def close(self) -> None:
        self._server.close()

    def create(
        self,
        creations: Sequence[Creation],
        blob_refs: BlobRefs | None = None,
        meanwhile: Meanwhile | None = None,
        past_limit: bool = False,
    ) -> list[bytes | None]:
        run = self._server.run
        launch, create = ("launch allow-oom", "create allow-oom") if past_limit else ("launch", "create")
        launches = pack_launches(creations, blob_refs)
        if launches and run(launch, launches, meanwhile=meanwhile, confirm=True):
            return [None] * len(creations)
        payload = pack((encode_creations(creations), encode_blob_refs(blob_refs)))
        origins: list[bytes | None] = run(create, payload, meanwhile=meanwhile, confirm=True)
        return origins

    def write(self, batch: Batch, *, confirm: bool = False) -> None:
        if steps := encode_steps(batch, self._prefix, self._server.channels):
            self._server.run("write", pack([*steps, self._own_write()] if confirm else steps), confirm=confirm)

    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        return self._server.pipeline([command("HGET", f"{self._prefix}r:{record}", field) for record in records])

    def read_fields(self, records: Sequence[str], fields: Sequence[str]) -> list[Sequence[bytes | None]]:
        server = self._server
        reads = [server.invocation("read_fields", pack((page, fields))) for page in _pages(records, _PAGE_FIELDS)]
        values = [value for reply in server.pipeline(reads, "read_fields") for value in reply]
        return [values[start : start + len(fields)] for start in range(0, len(values), len(fields))]

    def pick(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        return self._fields(f"{self._prefix}r:{record}", fields)

    def load(self, records: Sequence[str]) -> list[dict[str, bytes]]:
        replies = self._server.pipeline([command("HGETALL", f"{self._prefix}r:{record}") for record in records])
        return list(map(fields_of, replies))

    def scan(
        self, index: str, low: float, high: float, limit: int, *, reverse: bool = False, offset: int = 0
    ) -> list[tuple[str, float]]:
        span = (high, low, "BYSCORE", "REV") if reverse else (low, high, "BYSCORE")
        reply = self._server.call("ZRANGE", f"{self._prefix}i:{index}", *span, "LIMIT", offset, limit, "WITHSCORES")
        return scored(reply)

    def top(self, indexes: Sequence[str], low: float, high: float, limit: int) -> list[tuple[str, float]]:
        return highest(map(scored, self._server.run("top", high, low, limit, *indexes)), limit)

    def count(self, indexes: Sequence[str], low: float = -math.inf, high: float = math.inf) -> list[int]:
        return self._server.pipeline([command("ZCOUNT", f"{self._prefix}i:{index}", low, high) for index in indexes])

    def renew(self, member: str, ttl: float, advert: bytes | None = None) -> bool:
        return bool(self._server.run("renew", member, ttl, *(() if advert is None else (advert,))))

    def members(self, margin: float = 0) -> list[Member]:
        return members_of(self._server.run("members", margin))

    def leave(self, member: str) -> None:
        self._server.run("leave", member)

    def consumer(self, member: str) -> RedisConsumer:
        return RedisConsumer(self._server, member)

    def claimer(self, member: str, subqueues: Sequence[str]) -> RedisClaimer:
        return RedisClaimer(self._server, member, subqueues)

    def pause(self, queue: str, paused: bool) -> bool:
        return bool(self._server.run("pause", queue, int(paused)))

    def report(
        self, member: str, reports: Sequence[Report], blob_refs: TaskBlobRefs | None = None, *, confirm: bool = False
    ) -> list[bool]:
        if not reports:
            return []
        # Redis can't be asked to sync one write, so `confirm` is left to its settings, and to `confirm_intents`.
        return send_reports(self._server, self._server.run, member, reports, blob_refs)

    def confirm_intents(self, member: str, intents: Mapping[bytes, bytes]) -> set[bytes]:
        request = partial(self._request_with_incarnation, "intend", member, pack(list(intents.items())))
        return set(self._server.talk(durability.confirm, request, self._server.endpoint, script="intend"))

    def report_lost(self, member: str, reports: Sequence[Report]) -> None:
        key = f"{self._prefix}intents:{member}"
        for page in _pages(reports, _PAGE_IDS):
            payload = pack_reports(page, None, self._server.channels)
            request = partial(self._request_with_incarnation, "report", member, payload)
            self._server.talk(durability.recover, key, request, self.endpoint, script="report")

    def claims(self, member: str) -> dict[bytes, bytes]:
        ids = self._server.call("SMEMBERS", f"{self._prefix}claimed:{member}")
        tasks = zip(ids, self._fields(f"{self._prefix}tasks", ids), strict=True)
        return {task: data for task, data in tasks if data is not None}

    def aborted(self, member: str, ids: Sequence[bytes]) -> list[bytes]:
        return [task for page in _pages(ids, _PAGE_IDS) for task in self._server.run("aborted", member, pack(page))]

    def inbox_ages(self, inboxes: Sequence[str]) -> dict[str, float]:
        ages = zip(inboxes, self._server.run("inbox_ages", *inboxes), strict=True)
        return {inbox: millis / 1000 for inbox, millis in ages if millis is not None}

    def subqueues(self) -> dict[str, tuple[int, bytes]]:
        return subqueues_of(self._server.run("subqueues"))

    def subscribe(self, channel: str, also: Sequence["RedisStore"] = ()) -> Subscription:
        """On a cluster, `also` names other shards whose notices to the channel are wanted."""
        if self.clustered:
            return ClusterSubscription([store._server for store in (self, *also)], channel)
        return RedisSubscription(self._server, channel)

    def reserve_blobs(self, digests: Sequence[str], ttl: float) -> list[bool]:
        return list(map(bool, self._server.run("reserve_blobs", ttl, pack(list(digests))))) if digests else []

    def put_blob(self, digest: str, chunks: Iterable[bytes], settling: bool = False) -> None:
        uploads.upload(self._server, digest, chunks, settling)

    def get_blob(self, digest: str) -> Iterator[bytes]:
        return downloads.download(self._server, digest)

    def put_blobs(self, contents: Mapping[str, bytes], settling: bool = False, ttl: float = 0) -> None:
        uploads.upload_small(self._server, contents, settling, ttl)

    def send_blobs(self, contents: Mapping[str, bytes], settling: bool, ttl: float) -> Finish:
        return uploads.send_small(self._server, contents, settling, ttl)

    def get_blobs(self, digests: Sequence[str]) -> list[bytes | None]:
        return downloads.download_small(self._server, digests)

    def drop_blob(self, digest: str) -> None:
        self._server.run("drop_blob", digest)

    def shard_of_blob(self, digest: str) -> Self:
        return self

    def sweep_blobs(self, grace: float, limit: int, index: str = "") -> list[str]:
        return [digest.decode() for digest in self._server.run("sweep_blobs", grace, limit, index)]

    def _attach(self, tag: str) -> None:
        self._server = Server(self.endpoint, tag)
        self._prefix = self._server.prefix

    def _own_write(self) -> tuple[str, ...]:
        """A step that always writes. Redis confirms only a connection's own writes, and with them all before."""
        return "SET", f"{self._prefix}confirmed", ""

    def _fields(self, key: str, fields: Sequence[str | bytes]) -> list[bytes | None]:
        return [value for reply in self._server.pipeline(field_reads(key, fields)) for value in reply]

    def _request_with_incarnation(self, script: str, member: str, payload: bytes, incarnation: str) -> bytes:
        return self._server.invocation(script, member, incarnation, payload)


def field_reads(key: str, fields: Sequence[str | bytes]) -> list[bytes]:
    return [command("HMGET", key, *page) for page in _pages(fields, _PAGE_FIELDS)]


def members_of(reply: list[Any]) -> list[Member]:
    return sorted(Member(name.decode(), advert, bool(alive)) for name, advert, alive in reply)


def subqueues_of(reply: list[Any]) -> dict[str, tuple[int, bytes]]:
    return {subqueue.decode(): (waiting, first) for subqueue, waiting, first in reply}


def scored(reply: list[bytes]) -> list[tuple[str, float]]:
    return list(zip(map(bytes.decode, reply[::2]), map(float, reply[1::2]), strict=True))


def _pages(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
