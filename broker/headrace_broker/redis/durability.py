"""Finding out that a write has reached the server's disk and its replicas.

Each function works on one wire. Redis tracks confirmations by connection, and a connection doesn't outlast a restart,
so all that is learned on it is about one incarnation of the server. A proxy's connection may outlast one, so behind a
proxy only the service's own `WAIT` is believed.
"""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from headrace_broker import refusals
from headrace_broker.batch import Durability
from headrace_broker.redis import peers
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.failures import Unconfirmed
from headrace_broker.redis.health import NO_INFO, UPSTASH, no_aof
from headrace_broker.redis.settings import Info, Settings, ask_if_allowed, online_replicas, read_info, read_sections
from headrace_broker.redis.wire import Wire, command

_CONFIRM_MILLIS = 3000
_FSYNC_SECONDS = 10.0
_POLL_SECONDS = 0.005
_OF_THE_DISK = ("persistence", "server")
"""Sections of INFO. The clock is in the second, so it is never earlier than the state that it is shown with."""
_SLOW_DISK = "its disk didn't confirm a write in time. Check the disk, and that appendfsync is always or everysec"
_RESTORE = "Restore that replica, or remove it"
_NO_REPLICA = (
    "none of its replicas is connected, so a failover would lose this write. "
    "Bring one back. If they are gone for good, SENTINEL RESET makes Sentinel forget them"
)
_NO_CLUSTER_REPLICA = (
    "a replica that could be promoted isn't connected{names}, so a failover might lose this write. "
    "Bring it back. If it is gone for good, CLUSTER FORGET makes the cluster forget it"
)
_NO_WAIT = (
    "The server refuses WAIT, and its INFO doesn't show what its replicas have. Fix: add +wait to the user's rights, "
    "or move to a plan that has WAIT, such as Redis Cloud Pro or ElastiCache with nodes, or to MemoryDB."
)


class _Keeping(Settings):
    """How the server keeps its writes just now."""

    def __init__(self, wire: Wire, endpoint: Endpoint) -> None:
        super().__init__(wire, endpoint.stated)
        info = self.info
        self.pauses_fsync = self.config.get("no-appendfsync-on-rewrite") == "yes"
        # A hosted server's users may not be able to set min-replicas-to-write. There a backlog shows that it has
        # lately had a replica, which the service may yet promote.
        self.expects_replica = self.demands_replica or (not self.config and info.get("repl_backlog_active") == "1")
        self.replicated = bool(online_replicas(info)) or self.expects_replica or endpoint.has_sentinels

    @property
    def syncs_each_write(self) -> bool:
        return self.appendfsync == "always" and not self.pauses_fsync and not _first_aof_is_unfinished(self.info)

    @cached_property
    def has_waitaof(self) -> bool:
        return self.version >= (7, 2) and ask_if_allowed(self._wire, command("WAITAOF", 0, 0, 1)) is not None

    @property
    def waitaof_suffices(self) -> bool:
        """Before Redis 8, and in Valkey, it may return before the fsync (redis/redis pull request 13793)."""
        return self.version >= (8, 0) and self.has_waitaof

    @property
    def problem(self) -> str:
        """Why nothing can confirm a write, if nothing can."""
        if "upstash_version" in self.info:
            return UPSTASH
        if not self.replicated:
            return self.disk_problem
        # The disk can't stand in for the replicas, since a failover would leave it behind.
        watchable = _shows_itself(self.info) or ask_if_allowed(self._wire, command("WAIT", 0, 1)) is not None
        return "" if watchable else _NO_WAIT

    @property
    def disk_confirms(self) -> bool:
        return self.has_aof and not self.disk_problem

    @property
    def disk_problem(self) -> str:
        """Why the disk can't confirm a write, if it can't."""
        if not self.info:
            return NO_INFO
        if not self.has_aof:
            return no_aof(self)
        if self.appendfsync == "no":
            return f"With appendfsync no, Redis never syncs its AOF. {self.fix('appendfsync', 'everysec')}"
        if self.pauses_fsync and not self.waitaof_suffices:
            return f"Redis doesn't sync its AOF during a rewrite. {self.fix('no-appendfsync-on-rewrite', 'no')}"
        if self.syncs_each_write:
            return ""
        if not _shows_itself(self.info):
            return "The server doesn't show when its disk has a write. Fix: add a replica in your provider's console."
        if self.appendfsync is None and not self.has_waitaof:
            return (
                "Redis won't tell its appendfsync setting. Fix: look it up in your provider's console or in "
                "redis.conf, and state it in the URL, as in ?appendfsync=everysec"
            )
        return ""


def durability(wire: Wire, endpoint: Endpoint) -> Durability:
    keeping = _Keeping(wire, endpoint)
    if keeping.logs_each_write:
        return Durability(immediate=True)
    problem = keeping.problem
    immediate = keeping.syncs_each_write and not (problem or keeping.replicated)
    return Durability(immediate, problem, not (immediate or _shows_itself(keeping.info)))


def confirm(wire: Wire, request: bytes | Callable[[str], bytes], endpoint: Endpoint, unsynced: bool = False) -> Any:
    """Make a write that is safe to repeat, and wait until it would survive the loss of the server's memory.

    If `request` is a function, it is given the server's incarnation. Both the replicas and the disk must confirm where
    they can, because a primary that restarts without the write would make its replicas drop it too. With `unsynced`, a
    write that replicas have need only have reached the primary's operating system, so only a power cut can take it.
    """
    while True:
        keeping = _Keeping(wire, endpoint)
        problem = "" if keeping.logs_each_write else keeping.problem
        reply = wire.ask(request(incarnation_of(keeping.info) + endpoint.epoch(wire)) if callable(request) else request)
        if keeping.logs_each_write:
            return reply
        copied = not problem and _await_replicas(wire, keeping, endpoint)
        if problem or not keeping.disk_confirms:
            if copied:
                return reply
            problem = problem or keeping.disk_problem
            raise refusals.unsafe(endpoint.address, f"can't confirm that a write is safe. {problem}")
        if copied and unsynced and _shows_itself(keeping.info):
            # Redis writes to its AOF before it replies, unless an fsync is under way.
            _info_when(wire, time.monotonic() + _FSYNC_SECONDS, _SLOW_DISK, _is_written)
            return reply
        if keeping.syncs_each_write or _await_disk(wire, keeping):
            return reply


def recover(wire: Wire, intents_key: str, request: Callable[[str], bytes], endpoint: Endpoint) -> Any:
    """Send a report that must know the server's incarnation, if there are any intents to compare it with."""
    has_intents = wire.ask(command("EXISTS", intents_key))
    return wire.ask(request(incarnation_of(read_info(wire)) + endpoint.epoch(wire) if has_intents else ""))


def _shows_itself(info: Info) -> bool:
    """Whether INFO is a server's own. A proxy makes up its figures, and keeps its `run_id` through a failover."""
    return all(info.get(name, "").strip("0") for name in ("run_id", "master_replid", "server_time_usec"))


def incarnation_of(info: Info) -> str:
    """It changes whenever the server may have lost writes: `run_id` at a restart, the other at a promotion.

    Where that can't be seen, it is never the same twice, so every intent counts as a start.
    """
    return f"{info['run_id']} {info['master_replid']}" if _shows_itself(info) else secrets.token_hex(8)


def _await_replicas(wire: Wire, keeping: _Keeping, endpoint: Endpoint) -> bool:
    """Tells whether any has the write."""
    count = len(online_replicas(keeping.info))
    if count and not _await_copies(wire, keeping, count):
        late = _naming(_furthest_behind(wire, keeping.info))
        raise Unconfirmed(f"not all of its {count} replicas confirmed a write in time{late}. {_RESTORE}")
    expected = endpoint.replicas_needed(wire, count) or int(keeping.expects_replica)
    if expected > count and not _await_copies(wire, keeping, expected):
        if not endpoint.cluster:
            raise Unconfirmed(_NO_REPLICA)
        raise Unconfirmed(_NO_CLUSTER_REPLICA.format(names=_naming(peers.cut_off_replicas(endpoint.url, wire, count))))
    return bool(count or expected)


def _await_copies(wire: Wire, keeping: _Keeping, count: int) -> bool:
    """Tells whether so many have the write in time.

    Without WAIT, this watches the acknowledgements that WAIT counts, which replicas also send each second.
    """
    reached = ask_if_allowed(wire, command("WAIT", count, _CONFIRM_MILLIS))
    if reached is not None or not _shows_itself(keeping.info):
        return reached is not None and reached >= count
    written, deadline = int(read_info(wire)["master_repl_offset"]), time.monotonic() + _CONFIRM_MILLIS / 1000

    def copied(now: Info) -> bool:
        same_history = now.get("master_replid") == keeping.info["master_replid"]
        return same_history and sum(replica.offset >= written for replica in online_replicas(now)) >= count

    try:
        _info_when(wire, deadline, _RESTORE, copied, ("replication",))
    except Unconfirmed:
        return False
    return True


def _furthest_behind(wire: Wire, before: Info) -> list[str]:
    """Of the replicas that were online before a write. One that has left since counts as having nothing."""
    now = {replica.name: replica.offset for replica in online_replicas(read_info(wire))}
    offsets = {replica.name: now.get(replica.name, 0) for replica in online_replicas(before)}
    behind = max(min(offsets.values()), int(before.get("master_repl_offset", 0)))
    return [name for name, offset in offsets.items() if offset <= behind]


def _naming(replicas: list[str]) -> str:
    return f" (waiting for {', '.join(replicas)})" if replicas else ""


def _await_disk(wire: Wire, keeping: _Keeping) -> bool:
    """False if the write must be made again. Even an early WAITAOF shows that appendfsync isn't `no`."""
    if keeping.has_waitaof and not wire.ask(command("WAITAOF", 1, 0, _CONFIRM_MILLIS))[0]:
        raise Unconfirmed(_SLOW_DISK)
    return keeping.waitaof_suffices or _outwait_fsync(wire, keeping)


def _outwait_fsync(wire: Wire, settings: Settings) -> bool:
    """Wait for the next fsync under `appendfsync everysec`, which Redis shows only while it is under way.

    Once no fsync is under way, the next one covers our write. Redis begins it at most a second later, before it sends
    any replies. So after a reply from that time, the write is on disk as soon as no fsync is under way again.
    """
    info_when = partial(_info_when, wire, time.monotonic() + _FSYNC_SECONDS, _SLOW_DISK)
    idle_at = _clock(info_when(_is_idle))
    # Redis 7.0 syncs when its clock's second changes. Later versions wait a whole second from the last fsync.
    due = math.floor(idle_at) + 1 if settings.version < (7, 2) else idle_at + 1
    time.sleep(due - idle_at)
    due_at = info_when(lambda info: _clock(info) > due)
    last = info_when(_is_idle)
    forked = any(
        "1" in (info.get("aof_rewrite_in_progress"), info.get("rdb_bgsave_in_progress")) for info in (due_at, last)
    )
    if forked and not settings.config:  # It may have no-appendfsync-on-rewrite, and so have skipped that fsync.
        return False
    # A rewrite moves on to another file, and the fsync of the one that it leaves doesn't show.
    return all(last.get(name) == settings.info.get(name) for name in ("aof_rewrites", "aof_rewrite_in_progress"))


def _info_when(
    wire: Wire, deadline: float, problem: str, ready: Callable[[Info], bool], sections: Sequence[str] = _OF_THE_DISK
) -> Info:
    while not ready(info := read_sections(wire, sections)):
        if time.monotonic() > deadline:
            raise Unconfirmed(problem)
        time.sleep(_POLL_SECONDS)
    return info


def _clock(info: Info) -> float:
    return int(info["server_time_usec"]) / 1e6


def _is_written(info: Info) -> bool:
    return "0" in (info.get("aof_pending_bio_fsync"), info.get("aof_buffer_length"))


def _is_idle(info: Info) -> bool:
    healthy = info.get("aof_last_write_status") == "ok" and not _first_aof_is_unfinished(info)
    return healthy and info.get("aof_pending_bio_fsync") == "0"


def _first_aof_is_unfinished(info: Info) -> bool:
    """After `CONFIG SET appendonly yes`, nothing is safe until the first rewrite has ended."""
    rewriting = "1" in (info.get("aof_rewrite_in_progress"), info.get("aof_rewrite_scheduled"))
    return rewriting and info.get("aof_base_size") == "0"
