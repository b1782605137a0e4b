"""Whether the store's servers answer, keep runs safe and have room, and the history database keeps up."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from headrace import fleet_status
from headrace.cli.findings.finding import Finding
from headrace.cli.output import elapsed
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_broker import growth, room
from headrace_broker.batch import Health
from headrace_broker.history.backlog import lag as history_lag
from headrace_broker.opening import url_with_several_nodes
from headrace_broker.shards import losses
from headrace_broker.shards.reaching import shard_down
from headrace_broker.shards.store import ShardedStore, shard_names, shards_of
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError
from headrace_core.plan.text import some
from headrace_core.records import Advert

if TYPE_CHECKING:
    from headrace_broker.redis.replication import Primary

_PRIMARY_DOWN = "It can't be checked while a primary is down."
_NEARLY_FULL = 0.8
_SOON_SECONDS = 86400
_HISTORY_LAG_SECONDS = 60


def servers(store: Store, health: Health, primaries: Sequence["Primary"]) -> Iterator[Finding]:
    if not (silent := [primary for primary in primaries if not primary.answers]):
        yield Finding("ok", "store", f"{health.server} at {store.address}")
        return
    down, count = sum(len(primary.shards) for primary in silent), len(shards_of(store))
    has_majority = 2 * len(silent) < len(primaries)
    causes = " ".join(_silence(primary, has_majority) for primary in silent)
    detail = f"{down} of {counted(count, 'shard')} {'is' if down == 1 else 'are'} down. {causes}"
    yield Finding("problem" if down else "warning", "store", detail)


def with_one_for_the_store(findings: Sequence[Finding]) -> list[Finding]:
    """A later check may find a shard that doesn't answer, although every server did."""
    own = [finding for finding in findings if finding.check == "store"]
    if len(own) > 1:
        own = [Finding("problem", "store", " ".join(finding.detail for finding in own if finding.level != "ok"))]
    return own + [finding for finding in findings if finding.check != "store"]


def _silence(primary: "Primary", has_majority: bool) -> str:
    own = f", which has {shard_names(primary.shards)}," if primary.shards else ""
    silence = f"The primary at {primary.name}{own} doesn't answer"
    if not primary.successors:
        return f"{silence}, and no replica can take over. Restart it."
    replica = f"replica at {primary.successors[0]}"
    if has_majority:
        return f"{silence}. Its {replica} can take over. If it doesn't soon, run CLUSTER FAILOVER FORCE there."
    return (
        f"{silence}, and too few are left to elect its {replica}. "
        "Restart the primary, or run CLUSTER FAILOVER TAKEOVER on the replica."
    )


def lone_node(url: str) -> Iterator[Finding]:
    if several := url_with_several_nodes(url):
        yield Finding("warning", "url", several_nodes_advice(several))


def several_nodes_advice(several: str) -> str:
    return (
        "The URL names only one node of the cluster, so no service or client can start while that node is down. "
        f"List several, and keep any login and options: {several}"
    )


def coverage(primaries: Sequence["Primary"]) -> Iterator[Finding]:
    for detail in dict.fromkeys(primary.coverage for primary in primaries if primary.coverage):
        yield Finding("warning", "coverage", detail)


def replicas(connection: Connection, live: Mapping[str, Advert], primaries: Sequence["Primary"]) -> Iterator[Finding]:
    sharded = len(shards_of(connection.store)) > 1
    for primary in primaries:
        if primary.awaited:
            needed = primary.shards and (sharded or _has_irreversible(connection, live))
            waiting = "messages between shards" if sharded else "irreversible actions"
            effect = f", so {waiting} wait" if primary.shards else ""
            for replica in primary.awaited:
                detail = f"The replica at {replica} doesn't confirm the writes of the primary at {primary.name}{effect}"
                detail += f". Restore it, or remove it.{_starts_alone(primary)}"
                yield Finding("problem" if needed else "warning", "replicas", detail)
        elif primary.lacks_replica:
            detail = f"The primary at {primary.name} has no live replica, so nothing can take over if it fails."
            yield Finding("warning", "replicas", f"{detail} Restore one, or add one.{_starts_alone(primary)}")


def _starts_alone(primary: "Primary") -> str:
    if not (primary.is_alone and primary.shards):
        return ""
    if primary.demands_replica:
        return " Until a replica is back, starts on that primary are refused, because of min-replicas-to-write."
    return (
        " Starts on that primary now have a single copy, and can be lost if it fails. To refuse them instead, "
        "set min-replicas-to-write 1."
    )


def durability(
    connection: Connection, health: Health, live: Mapping[str, Advert], allow_volatile: bool, is_whole: bool
) -> Iterator[Finding]:
    """`is_whole` tells whether the primaries and their replicas all answer. If not, good settings prove little."""
    store = connection.store
    for hazard in health.hazards:
        yield Finding("warning" if allow_volatile else "problem", "durability", hazard)
    if (problem := store.durability().problem) and problem not in health.hazards:
        if len(shards_of(store)) > 1:
            needed, what = True, "What one shard sends to another"
        else:
            needed, what = _has_irreversible(connection, live), "The start of an irreversible action"
        detail = f"{what} can't be confirmed. {problem}"
        yield Finding("problem" if needed and not allow_volatile else "warning", "durability", detail)
    elif is_whole and not health.hazards:
        yield Finding("ok", "durability", "runs are neither evicted nor lost in a restart")


def _has_irreversible(connection: Connection, live: Mapping[str, Advert]) -> bool:
    """Without the app's code, the queues tell whether it has such actions."""
    tiers = {action.usage.op.tier for action in connection.app.actions.values()} if connection.app else set()
    return "irreversible" in {*tiers, *(backlog.tier for backlog in fleet_status.queues(connection, live))}


def emptied(store: Store) -> Iterator[Finding]:
    """It is only a warning, since nothing can clear it, and a health probe would fail for the whole retention."""
    for number, age in losses.recent(store.shards).items() if isinstance(store, ShardedStore) else ():
        when = "has lost all its keys" if age is None else f"was found empty {elapsed(age)} ago"
        fix = "If its slot was moved, look for the keys on its former primary. Otherwise start the lost work again."
        yield Finding("warning", "data", f"Shard {number} {when}, so its runs and other data are lost. {fix}")


def memory(health: Health) -> Iterator[Finding]:
    from rich.filesize import decimal

    own = health.fullest or health
    if not own.used_bytes or not own.max_bytes:
        return
    used, share = f"{decimal(own.used_bytes)} of {decimal(own.max_bytes)} used", room.share_used(health)
    used += f" on the fullest primary, {health.fullest.name}" if health.fullest else ""
    used += ", judged by the host's memory (set maxmemory to choose the limit)" if health.by_host else ""
    used += f", leaving out {some(health.silent)}" if health.silent else ""
    if share > room.INTAKE_SHARE:
        yield Finding("problem", "memory", f"{used}, so starts are refused. {_make_room(health)}")
    elif share > _NEARLY_FULL:
        yield Finding("warning", "memory", f"{used}. {_make_room(health)}")
    else:
        yield Finding("warning" if health.silent else "ok", "memory", used)


def filling(store: Store, health: Health) -> Iterator[Finding]:
    from rich.filesize import decimal

    share = room.share_used(health)
    if not health.used_bytes or not health.max_bytes or share > room.INTAKE_SHARE:
        return
    if health.silent:  # Its memory is missing from the sum, which would look like a fall.
        yield Finding("warning", "growth", _PRIMARY_DOWN)
        return
    rate = growth.bytes_per_second(store, growth.Mark(store.now(), health.used_bytes))
    if rate is not None and rate > 0:
        free = (room.INTAKE_SHARE - share) * health.max_bytes
        left = free / rate
        # The marks are of all primaries together, but the row `memory` tells of the fullest. This is its part.
        part = ((health.fullest or health).used_bytes or 0) / health.used_bytes
        where = " on the fullest primary" if health.fullest else ""
        detail = (
            f"At the present rate, {decimal(int(part * rate * 60))} a minute{where}, the store will be full in "
            f"{elapsed(left)}. Starts are refused after {decimal(int(part * free))} more."
        )
        if left < _SOON_SECONDS:
            yield Finding("warning", "growth", f"{detail} {_make_room(health)}")
        else:
            yield Finding("ok", "growth", detail)
    elif rate is not None:
        yield Finding("ok", "growth", "the store isn't growing")


def _make_room(health: Health) -> str:
    return f"{'Add memory' if health.by_host else 'Raise maxmemory'}, or shorten the app's retention."


def history(connection: Connection) -> Iterator[Finding]:
    if connection.history:
        try:
            archive = connection.history.archive
            with archive.database.transaction():
                address = archive.database.address
            archive.ownership.check()
            archive.keys.check()
            yield Finding("ok", "history", address)
            if archive.keys.are_in_store:
                copy = "on the schedulers' disks" if archive.database.is_postgres else "beside the database's file"
                fix = "Back that copy up with the database, or set HEADRACE_HISTORY_KEY."
                yield Finding("warning", "history", f"Its key is kept only in the store and {copy}. {fix}")
        except HeadraceError as error:
            if shard_down(error) is None:
                yield Finding("problem", "history", error.message)
            else:
                yield Finding("warning", "history", _PRIMARY_DOWN)
    lag = history_lag(connection.store)
    if lag.seconds > _HISTORY_LAG_SECONDS:
        detail = (
            f"It is {elapsed(lag.seconds)} and {counted(lag.records, 'change')} behind, so no run leaves the store."
        )
        yield Finding("problem", "history lag", f"{detail} Check the database and the schedulers' logs.")
    elif connection.history:
        behind = f"{elapsed(lag.seconds)}, {counted(lag.records, 'change')}" if lag.records else "none"
        yield Finding("ok", "history lag", behind)
