"""A world on three shards, each of which may go back or be cut off while the others go on.

A shard that goes back loses all that anyone has written since it was last confirmed. Then each does its part: members
renew their leases, workers compare their claims with the store's, and clients repeat their lost requests later.
"""

import sqlite3
from contextlib import closing, contextmanager
from functools import partial

from headrace_broker import refusals
from headrace_broker.batch import Claimed, Report
from headrace_broker.fleet import paused_queues
from headrace_broker.shards.relay import Relay
from headrace_broker.shards.store import ShardedStore
from headrace_broker.shards.view import ShardView
from headrace_broker.sqlite import SqliteStore
from headrace_broker.store import Deposed
from headrace_core import names
from tests.simulation.flow_control import JobWorld
from tests.simulation.mail import MailWorld
from tests.simulation.schedules import ScheduleWorld
from tests.simulation.world import ChainWorld, LineWorld, WatchedStore, World

SHARDS = 3


class SimulatedShard(WatchedStore):
    """A `Shard` on SQLite. The world is shown a commit only once it can no longer be lost."""

    def __init__(self, world, app):
        super().__init__(":memory:", app, lambda: world.time)
        self._world, self.on_notices = world, world.publish
        self._confirmed_state = None
        """A copy of the database, if it has changed since."""
        self._commits = []
        self._renewals, self._requests, self.attempts = [], [], []
        """What would be lost with it, besides commits."""
        self.lost_requests = []
        self._intents = {}
        """By member and task: the incarnation that confirmed it, and its message."""
        self._incarnation = 0
        self.down_until = 0
        self.is_carrying = False
        self._plain_transaction, self._database.transaction = self._database.transaction, self._watched_transaction

    @property
    def is_down(self):
        return self._world.time < self.down_until

    def on_commit(self, batch):
        self._commits.append(batch)
        if not self._confirmed_state:
            self.settle()

    def go_back(self):
        self._incarnation += 1
        if self._confirmed_state:
            with closing(self._confirmed_state), self._plain_transaction("read") as connection:
                self._confirmed_state.backup(connection)
                for table in ("consumers", "assignments"):  # On Redis the fence notices the lost writes.
                    connection.execute(f"DELETE FROM {self.tables.prefix}{table}")
            self._confirmed_state = None
            self._commits.clear()
            self.lost_requests[:0], self._requests = self._requests, []
            renewals, self._renewals = self._renewals, []
            for renewal in renewals:
                self.renew(*renewal)
            self._world.went_back(self)

    def repeat_requests(self):
        """In their order, and so before any new one."""
        requests, self.lost_requests = self.lost_requests, []
        for request in requests:
            self._request(request)
        return bool(requests)

    def create(self, *args):
        return self._request(partial(super().create, *args))

    def write(self, batch, confirm=False):
        return self._request(partial(super().write, batch))

    def renew(self, member, ttl, advert=None):
        self._renewals.append((member, ttl, advert))
        return super().renew(member, ttl, advert)

    def confirm_intents(self, member, intents):
        claimed = super().confirm_intents(member, intents)
        self._intents |= {(member, id): (self._incarnation, intents[id]) for id in claimed}
        self.settle()
        return claimed

    def report_lost(self, member, reports):
        for report in reports:
            incarnation, message = self._intents.get((member, report.id), (self._incarnation, b""))
            if incarnation != self._incarnation:
                self.report(member, [Report(report.id, report.inbox, message, final=False)])
        super().report_lost(member, reports)

    def confirm(self):
        if self.is_carrying and self._world.is_unlucky():
            self.go_back()  # The replica that was promoted meanwhile confirms what it has.
        self.settle()

    def settle(self):
        if self._confirmed_state:
            self._confirmed_state.close()
        self._confirmed_state, self._renewals, self._requests = None, [], []
        self.attempts = [(task, arguments) for task, arguments in self.attempts if task in self._world.running]
        while self._commits:
            self._world._committed(self._commits.pop(0))

    def consumer(self, member):
        return SqliteStore.consumer(self, member) if member == "relay" else super().consumer(member)

    @contextmanager
    def impatient(self):
        if self._world.scheduling and self.is_down:
            raise refusals.unavailable(self.address, "it is cut off")
        yield

    def pick_promptly(self, shards, record, fields):
        return {
            number: shards[number].pick(record, some) for number, some in fields.items() if not shards[number].is_down
        }

    def write_promptly(self, shards, batches):
        """An answer may come too late, and the relay then writes again."""
        up = [number for number in batches if not shards[number].is_down]
        for number in up:
            shards[number].write(batches[number])
        return {number for number in up if not self._world.is_unlucky()}

    def unclaimed_promptly(self, shards, member):
        return {number for number, shard in enumerate(shards) if not shard.is_down and not shard.claims(member)}

    def roll_promptly(self, indexes, limit):
        return None

    def top_priority(self, subqueues, timeout):
        paused = paused_queues(self)
        waiting = self.rows("SELECT subqueue, -min(rank) FROM $tasks WHERE member IS NULL GROUP BY subqueue")
        return max(
            (top for name, top in waiting if name in subqueues and names.queue_of(name) not in paused), default=None
        )

    def claim_down_to(self, member, subqueues, limit, lowest):
        claimer, tasks = self.claimer(member, subqueues), []
        while (best := self.top_priority(subqueues, 0)) is not None and len(tasks) < limit:
            if lowest is not None and best < lowest:
                break
            if not (taken := claimer.claim(1, 0)):
                return Claimed(tasks, claimer.cautions, None)
            tasks += taken
        return Claimed(tasks, claimer.cautions, best)

    def has_blobs(self, digests):
        return self._among(digests, "upload IS NOT NULL")

    def loose_blobs(self, grace, limit):
        now = self.now()
        loose = f"released_at <= {now - grace} AND (released_at > 0 OR coalesce(reserved_until, 0) <= {now})"
        return [digest for (digest,) in self.rows(f"SELECT digest FROM $blobs WHERE {loose} LIMIT {limit}")]

    def holds_blobs(self, digests, grace):
        return self._among(digests, f"digest IN (SELECT digest FROM $blob_refs) OR released_at > {self.now() - grace}")

    def forget_blobs(self, digests, grace):
        """One with a reservation is listed again when that ends, and one with contents when it is next released."""
        with self._transaction("write") as sql:
            for digest in digests:
                loose = "digest = ? AND released_at <= ?", digest, sql.now - grace
                sql.run(f"UPDATE $blobs SET released_at = 0 WHERE {loose[0]}", *loose[1:])
                unreserved = f"{loose[0]} AND coalesce(reserved_until, 0) <= {sql.now}"
                sql.run(f"DELETE FROM $blobs WHERE {unreserved} AND upload IS NULL", *loose[1:])
                sql.run(f"UPDATE $blobs SET released_at = NULL WHERE {unreserved}", *loose[1:])

    def drop_unreserved(self, digests, spent, index):
        free = self._among(digests, f"coalesce(reserved_until, 0) <= {self.now()}")
        dropped = [digest for digest, is_free in zip(digests, free, strict=True) if is_free]
        with self._transaction("write") as sql:
            for table in ("blobs", "chunks"):
                sql.run_over(f"DELETE FROM ${table} WHERE digest IN (@rows)", [(digest,) for digest in dropped])
        return dropped

    def _request(self, request):
        if self._world.scheduling:
            return request()
        self.repeat_requests()
        self._requests.append(request)
        return request()

    def _among(self, digests, condition):
        found = {digest for (digest,) in self.rows(f"SELECT digest FROM $blobs WHERE {condition}")}
        return [digest in found for digest in digests]

    @contextmanager
    def _watched_transaction(self, mode):
        if mode != "read" and not self._confirmed_state:
            with self._plain_transaction("read") as connection:
                self._confirmed_state = sqlite3.connect(":memory:", check_same_thread=False)
                connection.backup(self._confirmed_state)
        with self._plain_transaction(mode) as connection:
            yield connection


class SimulatedShards(ShardedStore):
    def renew(self, member, ttl, advert=None):
        """Without threads, which would show the world its commits in any order."""
        listed = [shard.renew(member, ttl, advert) for shard in self.shards.stores]
        return all(listed)

    def rows(self, query):
        return [row for shard in self.shards.stores for row in shard.rows(query)]


class OnShard:
    """A scheduler or a relay, which stands still while its shard is down."""

    def __init__(self, world, shard, process):
        self._world, self._shard, self._process = world, shard, process

    def __getattr__(self, name):
        return getattr(self._process, name)

    def act(self):
        world = self._world
        if self._shard.is_down:
            return False
        self._process.resume()
        before, world.scheduling = world.scheduling, True
        try:
            return self._process.act()
        finally:
            world.scheduling = before


class RelayProcess:
    def __init__(self, shards, number):
        self._shards, self._number, self._relay = shards, number, None

    def resume(self):
        self._relay = self._relay or Relay(self._shards, self._number)

    def act(self):
        shard = self._shards.stores[self._number]
        shard.is_carrying = True
        try:
            return self._relay.turn(0)
        except Deposed:
            self.fault()
            return True
        finally:
            shard.is_carrying = False

    def fault(self):
        self._relay = None


class Sharded:
    """Mixed into a world."""

    scheduling = False
    _fault_rate = _ticks = 0

    def open_store(self, app):
        self._stores = [SimulatedShard(self, app) for _ in range(SHARDS)]
        return SimulatedShards(self._stores)

    def start_schedulers(self, kind):
        shards = self.store.shards
        self.relays = [OnShard(self, store, RelayProcess(shards, n)) for n, store in enumerate(self._stores)]
        return [
            OnShard(self, store, kind(self, ShardView(shards, number)))
            for number, store in enumerate(self._stores)
            for _ in range(2)
        ]

    def is_unlucky(self):
        return self.has_faults and self.chance.random() < self._fault_rate / 2

    def attempt(self, task, arguments):
        self._stores[self.store.layout.of_task(task.id)].attempts.append((task, arguments))
        return super().attempt(task, arguments)

    def went_back(self, shard):
        claimed = {id for (id,) in shard.rows("SELECT id FROM $tasks WHERE member IS NOT NULL")}
        for task, arguments in shard.attempts:
            if task.ahead or not (task.id in claimed and task in self.running):  # The first may have lost its grant.
                self.ledger.forget(task, arguments)
        for worker in self.workers:
            worker.may_have_strays = True

    def _work(self):
        super()._work()
        while any(store.repeat_requests() for store in self._stores):
            super()._work()
        for store in self._stores:
            store.settle()

    def _fault(self):
        chance = self.chance
        store, luck = chance.choice(self._stores), chance.random()
        if luck < 0.45:
            store.go_back()
            store.down_until = self.time + chance.choice([0, 0, 0.05, 1])
        elif luck < 0.55:
            store.settle()  # Its replica catches up.
        elif luck < 0.6:
            store.repeat_requests()
        elif luck < 0.65:
            chance.choice(self.relays).fault()
        else:
            super()._fault()


WORLDS = [
    type(f"Sharded{world.__name__}", (Sharded, world), {})
    for world in (World, JobWorld, MailWorld, ScheduleWorld, ChainWorld)
]


class ShardedLineWorld(Sharded, LineWorld):
    pass


def simulate_shards(seed):
    """The kinds of world take turns."""
    return WORLDS[seed % len(WORLDS)](seed).play() or 0
