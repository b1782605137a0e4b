"""What an operator can see of the fleet: its processes and its queues."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from headrace.store.connection import Connection
from headrace_broker import fleet
from headrace_broker.fleet import Load, Role, live_members, loads, subqueue_pools
from headrace_broker.progress import calls_in_lines, declined_calls
from headrace_broker.shards.store import LeftOut
from headrace_core import names, suspects
from headrace_core.records import Advert


@dataclass(frozen=True)
class Process:
    id: str
    role: Role
    host: str
    pid: int
    version: str
    pools: tuple[Load, ...]
    """A worker's slots. An action uses those of one pool only, so their sum says nothing of how busy it is."""
    claims: int
    """The tasks that a worker holds. It takes a few more than it has slots when they are short."""
    queues: tuple[str, ...]
    """Just "*" for a worker that serves them all."""
    actions: tuple[str, ...]
    flows: tuple[str, ...]
    """Those that a scheduler can plan."""
    draining: bool
    """It is finishing what it has, and takes nothing new."""
    uncached: dict[str, str]
    """By action, why a worker can't use the cache for it."""
    shards_down: int
    """How many of a cluster's shards didn't answer. Its claims there aren't counted."""

    @property
    def is_dramatiqs(self) -> bool:
        """Whether it is Dramatiq's own worker, which runs only actors."""
        return any(load.pool == fleet.DRAMATIQ_POOL for load in self.pools)


@dataclass(frozen=True)
class Backlog:
    queue: str
    action: str
    tier: str
    depth: int
    """Tasks that no worker has claimed."""
    age: float | None
    """Seconds since the next task was queued. An older one of lower priority may be behind it."""
    workers: int
    """The live ones that have this action, under this tier, on this queue."""
    served: bool
    pool: str | None
    """Which of a worker's slots it uses, along with the other actions of that pool."""
    slots: int
    """The size of that pool, summed over those workers."""
    held: int
    """Calls that wait at a limit or a lock. They aren't tasks yet, so more workers wouldn't help them."""
    held_age: float | None
    """Seconds since the oldest of those was ready."""
    handed_back: int
    """Calls that wait for other code, between two offers. While one is on offer, it is a task."""
    paused: bool
    shards_down: int
    """How many of a cluster's shards didn't answer. Their tasks and calls aren't counted."""

    @property
    def has_work(self) -> bool:
        return bool(self.depth or self.held or self.handed_back)


def processes(connection: Connection, live: Mapping[str, Advert] | None = None) -> list[Process]:
    """The live schedulers, then the live workers. `live` is what `live_members` gave, if the caller has that."""
    left_out, live = LeftOut(connection.store), _live(connection, live)
    claims = {id: connection.patiently(connection.store.claims, id) if live[id].role == "worker" else {} for id in live}
    found = [
        Process(
            id=id,
            role=advert.role,
            host=advert.host,
            pid=advert.pid,
            version=advert.version,
            pools=tuple(loads(advert, claims[id])),
            claims=len(claims[id]),
            queues=("*",) if advert.every_queue else tuple(sorted(set(map(names.queue_of, advert.subqueues)))),
            actions=tuple(sorted(set(map(names.action_of, advert.subqueues)))),
            flows=tuple(sorted(advert.flows)),
            draining=advert.draining,
            uncached={name: code.reason for name, code in advert.code.items() if code.reason},
            shards_down=left_out.count(),
        )
        for id, advert in live.items()
    ]
    merged: dict[object, Process] = {}
    for each in sorted(found, key=lambda process: (process.role, process.host, process.pid, process.id)):
        key = (each.host, each.pid) if each.is_dramatiqs else each.id
        merged[key] = _with_consumer(merged[key], each) if key in merged else each
    return list(merged.values())


def _live(connection: Connection, known: Mapping[str, Advert] | None) -> Mapping[str, Advert]:
    return connection.patiently(live_members, connection.store) if known is None else known


def _with_consumer(process: Process, other: Process) -> Process:
    (own,), (more,) = process.pools, other.pools
    load = Load(own.pool, own.slots + more.slots, own.claimed + more.claimed)
    queues = tuple(sorted({*process.queues, *other.queues}))
    return replace(process, pools=(load,), claims=process.claims + other.claims, queues=queues)


def queues(connection: Connection, live: Mapping[str, Advert] | None = None) -> list[Backlog]:
    """Each action of each queue that has waiting work or a live worker, by queue and then by action."""
    left_out = LeftOut(connection.store)
    waiting = suspects.merge_backlogs(connection.patiently(connection.store.subqueues))
    held = connection.patiently(calls_in_lines, connection.store).held
    paused = connection.patiently(fleet.paused_queues, connection.store)
    declined, now = connection.patiently(declined_calls, connection.store), connection.patiently(connection.store.now)
    adverts = _live(connection, live).values()
    offers, pools = [set(advert.subqueues) for advert in adverts], list(map(subqueue_pools, adverts))
    backlogs, down = [], left_out.count()
    for subqueue in sorted(set(waiting).union(held, declined, *offers)):
        depth, task = waiting.get(subqueue, (0, b""))
        age = max(now - names.task_time(task), 0.0) if depth else None
        count = sum(subqueue in offer for offer in offers)
        tier = subqueue.rpartition("/")[2]
        used = [each[subqueue] for each in pools if subqueue in each]
        pool, slots = used[0].name if used else None, sum(each.slots for each in used)
        queue, action = names.queue_of(subqueue), names.action_of(subqueue)
        calls, held_age = (held[subqueue].calls, max(now - held[subqueue].since, 0)) if subqueue in held else (0, None)
        backlogs.append(
            Backlog(
                queue=queue,
                action=action,
                tier=tier,
                depth=depth,
                age=age,
                workers=count,
                served=count > 0,
                pool=pool,
                slots=slots,
                held=calls,
                held_age=held_age,
                handed_back=declined[subqueue],
                paused=queue in paused,
                shards_down=down,
            )
        )
    return backlogs


def own_queues(connection: Connection) -> dict[str, str]:
    """By action, the queue that it names, as the live workers have it. One that isn't here names the default."""
    adverts = connection.patiently(live_members, connection.store).values()
    return {action: queue for advert in adverts for action, queue in advert.own_queues.items()}
