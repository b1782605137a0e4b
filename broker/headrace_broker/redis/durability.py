"""Finding out that a write has reached the server's disk and its replicas.

Each function works on one wire. Redis tracks confirmations by connection, and a connection doesn't outlast a restart,
so all that is learned on it is about one incarnation of the server.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from headrace_broker import refusals
from headrace_broker.batch import Durability
from headrace_broker.redis.endpoint import Endpoint
from headrace_broker.redis.failures import Unconfirmed
from headrace_broker.redis.health import NO_AOF, NO_INFO, Info, ask_if_allowed, read_info, replicas
from headrace_broker.redis.wire import Wire, command, fields_of

_CONFIRM_MILLIS = 3000
_FSYNC_SECONDS = 10.0
_POLL_SECONDS = 0.005
_SLOW_DISK = "its disk didn't confirm a write in time. Check the disk, and that appendfsync is always or everysec"


class _Settings:
    """How the server keeps its writes just now."""

    def __init__(self, wire: Wire, endpoint: Endpoint) -> None:
        self.info = info = read_info(wire, "server", "persistence", "replication")
        reply = ask_if_allowed(wire, command("CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite"))
        config = {name: value.decode() for name, value in fields_of(list(reply or ())).items()}
        self.version = tuple(map(int, info.get("redis_version", "0.0").split(".")[:2]))
        """Valkey gives 7.2 here, whatever its own version."""
        self.appendfsync = config.get("appendfsync", endpoint.appendfsync)
        self.pauses_fsync = config.get("no-appendfsync-on-rewrite") == "yes"
        # INFO has this field only under min-replicas-to-write.
        self.expects_replica = "min_slaves_good_slaves" in info
        self.replicated = bool(replicas(info)) or self.expects_replica or endpoint.has_sentinels

    @property
    def syncs_each_write(self) -> bool:
        return self.appendfsync == "always" and not self.pauses_fsync and not _first_aof_is_unfinished(self.info)

    @property
    def disk_problem(self) -> str:
        """Why the disk can't confirm a write, if it can't."""
        if not self.info:
            return NO_INFO
        if self.info.get("aof_enabled") != "1":
            return NO_AOF
        if self.appendfsync == "no":
            return "With appendfsync no, Redis never syncs its AOF. Fix: CONFIG SET appendfsync everysec"
        if self.pauses_fsync and self.version < (8, 0):
            return "Redis doesn't sync its AOF during a rewrite. Fix: CONFIG SET no-appendfsync-on-rewrite no"
        if self.appendfsync is None and self.version < (7, 2):
            return (
                "Redis won't tell its appendfsync setting. "
                "Fix: ACL SETUSER name +config|get, or state it in the URL, as in ?appendfsync=everysec"
            )
        return ""


def durability(wire: Wire, endpoint: Endpoint) -> Durability:
    settings = _Settings(wire, endpoint)
    problem = settings.disk_problem
    immediate = settings.syncs_each_write and not (problem or settings.replicated)
    return Durability(immediate, "" if settings.replicated else problem)


def confirm(wire: Wire, request: Callable[[str], bytes], endpoint: Endpoint) -> Any:
    """Make a write that is safe to repeat, and wait until it would survive the loss of the server's memory.

    `request` is given the server's incarnation. Both the replicas and the disk must confirm where they can, because a
    primary that restarts without the write would make its replicas drop it too.
    """
    while True:
        settings = _Settings(wire, endpoint)
        reply = wire.ask(request(_incarnation(settings.info)))
        copied = _await_replicas(wire, settings, endpoint)
        if problem := settings.disk_problem:
            if not copied:
                raise refusals.unsafe(endpoint.address, f"can't confirm that a write is safe. {problem}")
            return reply
        if settings.syncs_each_write or _await_disk(wire, settings):
            return reply


def recover(wire: Wire, intents_key: str, request: Callable[[str], bytes]) -> Any:
    """Send a report that must know the server's incarnation, if there are any intents to compare it with."""
    has_intents = wire.ask(command("EXISTS", intents_key))
    return wire.ask(request(_incarnation(read_info(wire, "server", "replication")) if has_intents else ""))


def _incarnation(info: Info) -> str:
    """It changes whenever the server may have lost writes: `run_id` at a restart, the other at a promotion."""
    return f"{info.get('run_id')} {info.get('master_replid')}"


def _await_replicas(wire: Wire, settings: _Settings, endpoint: Endpoint) -> bool:
    """Tells whether any has the write."""
    count = replicas(settings.info)
    if count and (reached := wire.ask(command("WAIT", count, _CONFIRM_MILLIS))) < count:
        raise Unconfirmed(f"only {reached} of its {count} replicas confirmed a write in time")
    expected = endpoint.check_primary(wire) or settings.expects_replica
    if expected and not count and not wire.ask(command("WAIT", 1, _CONFIRM_MILLIS)):
        raise Unconfirmed(
            "none of its replicas is connected, so a failover would lose this write. "
            "Bring one back. If they are gone for good, SENTINEL RESET makes Sentinel forget them"
        )
    return bool(count or expected)


def _await_disk(wire: Wire, settings: _Settings) -> bool:
    """False if the write must be made again.

    Redis 7.0 has no WAITAOF. In 7.2, 7.4 and Valkey it may return before the fsync, and shows only that appendfsync
    isn't `no`. Redis 8 has the fix (redis/redis pull request 13793).
    """
    if settings.version >= (7, 2) and not wire.ask(command("WAITAOF", 1, 0, _CONFIRM_MILLIS))[0]:
        raise Unconfirmed(_SLOW_DISK)
    return settings.version >= (8, 0) or _outwait_fsync(wire, settings)


def _outwait_fsync(wire: Wire, settings: _Settings) -> bool:
    """Wait for the next fsync under `appendfsync everysec`, which Redis shows only while it is under way.

    Once no fsync is under way, the next one covers our write. Redis begins it at most a second later, before it sends
    any replies. So after a reply from that time, the write is on disk as soon as no fsync is under way again.
    """
    deadline = time.monotonic() + _FSYNC_SECONDS

    def info_when(ready: Callable[[Info], bool]) -> Info:
        while not ready(info := read_info(wire, "server", "persistence")):
            if time.monotonic() > deadline:
                raise Unconfirmed(_SLOW_DISK)
            time.sleep(_POLL_SECONDS)
        return info

    idle_at = _clock(info_when(_is_idle))
    # Redis 7.0 syncs when its clock's second changes. Later versions wait a whole second from the last fsync.
    due = math.floor(idle_at) + 1 if settings.version < (7, 2) else idle_at + 1
    time.sleep(due - idle_at)
    info_when(lambda info: _clock(info) > due)
    last = info_when(_is_idle)
    # A rewrite moves on to another file, and the fsync of the one that it leaves doesn't show.
    return all(last.get(name) == settings.info.get(name) for name in ("aof_rewrites", "aof_rewrite_in_progress"))


def _clock(info: Info) -> float:
    return int(info["server_time_usec"]) / 1e6


def _is_idle(info: Info) -> bool:
    healthy = info.get("aof_last_write_status") == "ok" and not _first_aof_is_unfinished(info)
    return healthy and info.get("aof_pending_bio_fsync") == "0"


def _first_aof_is_unfinished(info: Info) -> bool:
    """After `CONFIG SET appendonly yes`, nothing is safe until the first rewrite has ended."""
    rewriting = "1" in (info.get("aof_rewrite_in_progress"), info.get("aof_rewrite_scheduled"))
    return rewriting and info.get("aof_base_size") == "0"
