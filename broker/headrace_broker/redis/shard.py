"""A store on a cluster as one of an app's shards, and the record of how many the app has."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, cast

from headrace_broker import refusals
from headrace_broker.batch import ROUTES, Batch, Claimed, Roll
from headrace_broker.bundles import pack
from headrace_broker.redis import durability
from headrace_broker.redis.claimer import MAX_TASKS
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.fan_out import ask_promptly
from headrace_broker.redis.node import Node
from headrace_broker.redis.server import Server
from headrace_broker.redis.steps import encode_steps, joined
from headrace_broker.redis.store import RedisStore, field_reads, members_of, scored, subqueues_of
from headrace_broker.redis.tags import app_tag, shard_tags
from headrace_broker.redis.wire import FAILURES, Wire, command, fields_of, time_of
from headrace_broker.store import Subscription
from headrace_core.errors import HeadraceError, is_outage

MOST_SHARDS = 16384
"""A cluster has no more slots."""
_FEWEST_BY_DEFAULT = 12
"""They are spread evenly over 1, 2, 3, 4, 6 or 12 primaries."""
_COPIES = 3
"""Of the number of shards, in slots that are far apart, so that a process can start while a primary is down."""


class RedisShard(RedisStore):
    """See `headrace_broker.shards.shard.Shard` for the contract."""

    def confirm(self) -> None:
        server = self.server
        request = server.invocation("write", pack([self._own_write()]))
        try:
            server.talk(durability.confirm, request, self.endpoint, True, script="write")
        except HeadraceError as error:
            if error.code != "store_unsafe":  # Services refuse such a store at start-up, unless they are told not to.
                raise

    def reach(self) -> None:
        cluster, server = self.endpoint.cluster, self.server
        node = cluster.undoubted_primary(server.slot) if cluster and not server.met_move else None
        if node and (wire := node.borrow_idle()):
            node.idle.append(wire)
        else:
            server.probe()

    def impatient(self) -> AbstractContextManager[object]:
        return self.endpoint.impatient()

    def subscribe_with(self, others: Sequence[object], channel: str) -> Subscription:
        return self.subscribe(channel, cast(Sequence[RedisStore], others))

    def pick_promptly(
        self, shards: Sequence[object], record: str, fields: Mapping[int, Sequence[str]]
    ) -> dict[int, list[bytes | None]]:
        replies = _ask(shards, fields, lambda number, server: field_reads(f"{server.prefix}r:{record}", fields[number]))
        return {number: [value for page in pages for value in page] for number, pages in replies.items()}

    def write_promptly(self, shards: Sequence[object], batches: Mapping[int, Batch]) -> set[int]:
        def write(number: int, server: Server) -> list[bytes]:
            return [server.invocation("write", pack(encode_steps(batches[number], server.prefix, server.channels)))]

        return set(_ask(shards, batches, write))

    def renew_promptly(self, shards: Sequence[object], member: str, ttl: float) -> dict[int, bool]:
        replies = _ask(shards, range(len(shards)), lambda _, server: [server.invocation("renew", member, ttl)])
        return {number: bool(listed) for number, (listed,) in replies.items()}

    def unclaimed_promptly(self, shards: Sequence[object], member: str) -> set[int]:
        def look(_: int, server: Server) -> list[bytes]:
            return [command("EXISTS", f"{server.prefix}claimed:{member}")]

        return {number for number, (found,) in _ask(shards, range(len(shards)), look).items() if not found}

    def roll_promptly(self, indexes: Sequence[str], limit: int) -> Roll | None:
        server = self.server
        reads = [
            server.invocation("members", 0),
            command("HGETALL", f"{server.prefix}r:{ROUTES}"),
            *(command("ZRANGE", f"{server.prefix}i:{index}", 0, limit - 1, "REV", "WITHSCORES") for index in indexes),
            server.invocation("subqueues"),
            command("TIME"),
        ]
        if not (replies := ask_promptly({server: reads})):
            return None
        members, routes, *pages, subqueues, now = replies[server]
        scores = {index: dict(scored(page)) for index, page in zip(indexes, pages, strict=True)}
        return Roll(members_of(members), fields_of(routes), scores, subqueues_of(subqueues), time_of(now))

    def top_priority(self, subqueues: Sequence[str], timeout: float) -> int | None:
        server = self.server
        request, waits = server.invocation("top_priority", joined(subqueues)), timeout > 0 and bool(subqueues)

        def converse(wire: Wire) -> Any:
            nonlocal waits
            if not waits:
                return wire.ask(request)
            waits = False  # If this begins again, it may have consumed the wake-up.
            wakeups = (f"{server.prefix}wakeup:{subqueue}" for subqueue in subqueues)
            wire.send(command("BZPOPMIN", *wakeups, f"{timeout:.3f}") + request)
            if wire.poll(timeout) is False:
                wire.read()
            return wire.read()

        return _priority(server.talk(converse, script="top_priority"))

    def claim_down_to(self, member: str, subqueues: Sequence[str], limit: int, lowest: int | None) -> Claimed:
        worst = "inf" if lowest is None else -lowest
        tasks, *rest = self.server.run("claim", member, min(limit, MAX_TASKS), joined(subqueues), worst) or [[]]
        best, *cautions = rest or [None]
        return Claimed(tasks, [caution.decode() for caution in cautions], _priority(best))

    def has_blobs(self, digests: Sequence[str]) -> list[bool]:
        return [link is not None for link in self._fields(f"{self.server.prefix}blobs", digests)]

    def loose_blobs(self, grace: float, limit: int) -> list[str]:
        return [digest.decode() for digest in self.server.run("loose_blobs", grace, limit)]

    def holds_blobs(self, digests: Sequence[str], grace: float) -> list[bool]:
        return list(map(bool, self.server.run("holds_blobs", grace, pack(list(digests)))))

    def forget_blobs(self, digests: Sequence[str], grace: float) -> None:
        self.server.run("forget_blobs", grace, pack(list(digests)))

    def drop_unreserved(self, digests: Sequence[str], spent: float, index: str) -> list[str]:
        return [digest.decode() for digest in self.server.run("drop_unreserved", spent, index, pack(list(digests)))]


def _ask(
    shards: Sequence[object], numbers: Iterable[int], commands: Callable[[int, Server], list[bytes]]
) -> dict[int, list[Any]]:
    servers = {cast(RedisStore, shards[number]).server: number for number in numbers}
    replies = ask_promptly({server: commands(number, server) for server, number in servers.items()})
    return {servers[server]: each for server, each in replies.items()}


def _priority(score: bytes | None) -> int | None:
    return None if score is None else -int(float(score))


def open_shards(url: str, app: str, *, past_gate: bool = False) -> Sequence[RedisShard]:
    """An app's shards, of which a single Redis has one. On a cluster, the first use records how many there are."""
    endpoint = Endpoint(url)
    wanted, outage = _wanted(endpoint), None
    for tag in (app_tag(app), *shard_tags(app, _COPIES)):
        try:
            store = RedisShard(endpoint, app, tag, past_gate=past_gate)
            if not store.clustered and wanted > 1:
                raise refusals.invalid_url("it has the option `shards`, which is for a cluster. Leave that out")
            if not store.clustered:
                return [store]
            if count := _recorded(store) or (0 if outage else _record(store, app, wanted)):
                return _shards(store, app, count, wanted, past_gate)
        except HeadraceError as error:
            if not (is_outage(error) and endpoint.cluster):
                raise
            outage = outage or error
    assert outage
    raise outage


def is_unused(url: str, app: str) -> bool:
    """Whether no process has ever opened the app here. Unlike opening it, this writes nothing."""
    with closing(Server(Endpoint(url), app_tag(app))) as server:
        return not server.call("EXISTS", f"{server.prefix}format", f"{server.prefix}shards")


def _wanted(endpoint: Endpoint) -> int:
    if (text := endpoint.url.shards) is None:
        return 0
    if not (text.isascii() and text.isdigit() and 0 < int(text) <= MOST_SHARDS):
        raise refusals.invalid_url(f"shards must be a whole number from 1 to {MOST_SHARDS}")
    return int(text)


def _recorded(store: RedisShard) -> int:
    return int(store.server.call("GET", f"{store.server.prefix}shards") or 0)


def _record(store: RedisShard, app: str, wanted: int) -> int:
    """The first process to get here decides."""

    def propose(place: RedisShard, count: int) -> None:
        place.server.run("write", pack([("SET", f"{place.server.prefix}shards", str(count), "NX")]))

    try:
        primaries = len(store.endpoint.primaries())
    except FAILURES as error:
        raise store.server.refusal(error) from None
    propose(store, wanted or primaries * max(2, -(-_FEWEST_BY_DEFAULT // primaries)))
    store.confirm()
    count = _recorded(store)
    for tag in shard_tags(app, _COPIES) if count else ():
        with suppress(HeadraceError):
            propose(store.shard(tag), count)
    if not count:
        raise refusals.unavailable(store.address, "a failover lost the number of the app's shards")
    return count


def _primary(store: RedisShard) -> Node | None:
    cluster = store.endpoint.cluster
    return cluster.last_known(store.server.slot) if cluster else None


def _shards(store: RedisShard, app: str, count: int, wanted: int, past_gate: bool) -> list[RedisShard]:
    if wanted not in (0, count):
        problem = f"it has shards={wanted}, but the app has {count}, and that is fixed. Leave the option out"
        raise refusals.invalid_url(problem)
    shards = [store.shard(tag) for tag in shard_tags(app, count)]
    # Any one shows whether the store is shut, or too new. Each on a primary that hangs would take a whole timeout.
    for shard in sorted(shards, key=lambda shard: _primary(shard) is not _primary(store)):
        try:
            with shard.impatient():
                shard.server.run("open", shard.server.channels, int(past_gate))
            break
        except HeadraceError as error:
            if not is_outage(error):
                raise
    return shards
