"""One seed: a few random programs on two schedulers and two workers, with faults, from submission to expiry."""

import random
from itertools import count
from zlib import crc32

from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_broker.batch import Batch
from headrace_broker.blobs import RESERVE_SECONDS
from headrace_broker.shards.packets import RELAY, unpack_into, unpack_relayed
from headrace_broker.sqlite import SqliteStore
from headrace_core.identity import owner
from tests.simulation.awaited import awaited
from tests.simulation.evaluator import Evaluator, Value
from tests.simulation.ledger import Ledger
from tests.simulation.members import SchedulerProcess, WorkerProcess
from tests.simulation.person import Person
from tests.simulation.programs import ChainGenerator, FanGenerator, Generator, LineGenerator, app
from tests.support.audit import strays

_MAX_LULLS = 300


class WatchedStore(SqliteStore):
    """Shows `on_commit` each batch that a scheduler has got into the store."""

    on_commit = on_notices = None

    def consumer(self, member):
        consumer = super().consumer(member)
        exchange = consumer.exchange

        def watched(batch, limit, timeout, **options):
            delivery = exchange(batch, limit, timeout, **options)
            if batch:
                self.on_commit(batch)
                self.on_notices(batch.notices)
            return delivery

        consumer.exchange = watched
        return consumer

    def rows(self, query):
        with self._transaction("read") as sql:
            return sql.rows(query)


def messages_in(batch):
    """With those that are for other shards."""
    whole = Batch()
    for inbox, messages in batch.sends.items():
        if inbox == RELAY:
            unpack_into(whole, [unpack_relayed(message).contents for message in messages])
        else:
            whole.sends[inbox] += messages
    return [message for messages in whole.sends.values() for message in messages]


class World:
    app, scheduler_class, generator_class = app, SchedulerProcess, Generator
    relays = ()
    faulty_ticks = 400
    needs_approval = False
    flows = ("strict", "strict", "tolerant", awaited.name, awaited.name)

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.numbers = count(1)
        self.time = 1_800_000_000.0
        self.trace = 0
        """A checksum of every commit, in order."""
        self.store = self.open_store(self.app.name)
        self.connection = Connection(self.store, self.app)
        self.evaluator = Evaluator()
        self.ledger = Ledger(self.evaluator)
        self.grants = 0
        """How many calls workers have gone on to without a scheduler."""
        self.admissions = 0
        """How many tasks that were queued ahead of a limit have been let in."""
        self.echoes = []
        """Messages that will arrive once more, at any time."""
        self.schedulers = self.start_schedulers(self.scheduler_class)
        self.workers = [WorkerProcess(self), WorkerProcess(self)]
        self.person = Person(self)
        self._fault_rate = chance.choice([0, 0.03, 0.1, 0.25])
        self._ticks = 0
        self.programs = {}

    @property
    def has_faults(self):
        return self._ticks < self.faulty_ticks

    @property
    def running(self):
        return [task for worker in self.workers for task in worker.running]

    def attempt(self, task, arguments):
        return self.ledger.attempt(task, arguments)

    def open_store(self, app):
        store = WatchedStore(":memory:", app, lambda: self.time)
        store.on_commit, store.on_notices = self._committed, self.publish
        return store

    def start_schedulers(self, kind):
        return [kind(self, self.store), kind(self, self.store)]

    def play(self):
        chance, generator = self.chance, self.generator_class(self.chance)
        expected = {}
        for salt in range(chance.choice([1, 1, 2])):
            rounds, x, self.evaluator.kept = generator.rounds(chance.randint(2, 4)), chance.randrange(2), []
            run = self.person.start(chance.choice(self.flows), rounds, x, salt)
            self.programs[run] = rounds
            expected[run] = self.evaluator.run(rounds, Value(x), salt).number, self.evaluator.kept
        self._finish_runs()
        for run, (number, kept) in expected.items():
            self._check_ending(run, number, kept)
        self._check_nothing_is_left()
        return self.trace

    def publish(self, notices):
        for worker in self.workers if notices else ():
            worker.hear(notices)

    def _committed(self, batch):
        self.ledger.committed(batch)
        self.trace = crc32(repr((self.time, batch.puts, batch.tasks, batch.sends)).encode(), self.trace)

    def _finish_runs(self):
        for lull in range(_MAX_LULLS):
            self._work()
            if not self.person.act() and not strays(self.store):
                return
            soonest = min(process.scheduler.stepper.soonest for process in self.schedulers)
            self.time = max(self.time + 0.01, min(soonest, self.time + (0.3 if lull < 20 else 1.1)))
        endings = [str(header and header.failure) for header in self.person.headers().values()]
        raise AssertionError(f"stranded: {strays(self.store) or endings}")

    def _work(self):
        """Let the processes act in a random order, until none has anything to do."""
        chance, everyone = self.chance, [*self.schedulers, *self.workers, *self.relays]
        busy = list(everyone)
        for _ in range(100_000):
            if not busy:
                return
            self._ticks += 1
            self.time += chance.choice([0, 0, 0.001, 0.01])
            if self.has_faults and chance.random() < self._fault_rate:
                self._fault()
            if self.echoes and chance.random() < 0.1:
                self.store.write(self.echoes.pop(chance.randrange(len(self.echoes))))
            if (process := chance.choice(busy)).act():
                busy = list(everyone)
            else:
                busy.remove(process)
        raise AssertionError("the fleet never comes to rest")

    def _fault(self):
        chance = self.chance
        culprit = chance.choice([*self.schedulers * 3, *self.workers * 2, self.person, None, None])
        if culprit:
            culprit.fault()
        elif (jump := chance.choice([-0.5, 1.5, 2.5, 2.5, 1000])) < 0:
            self.ledger.clock_went_back()
            self.time += jump
        else:
            self.time += jump

    def _check_ending(self, run, number, kept):
        snapshot = Snapshot(self.connection, run)
        header, held = snapshot.header, self.ledger.held
        if header.state == "succeeded":
            assert self.connection.decode(header.value) == number, f"{run} gave a wrong result"
            assert self.ledger.still_holds(set(kept)), f"{run} succeeded, but some of its work was undone"
            return
        if header.state == "cancelled":
            assert run in self.person.cancelled, f"{run} was cancelled by nobody"
        else:
            assert number is None, f"{run} failed: {header.failure}"
        if not header.irreversible:
            last = owner(snapshot.origin.secret, header.round)
            assert all(owner != last for owner, _ in held), f"{run} ended badly, and wasn't wholly undone"

    def _check_nothing_is_left(self):
        """A failed child outlasts its parent by a retention, and a blob its last owner by a grace."""
        self._fault_rate, self.echoes = 0, []
        queries = [
            "SELECT DISTINCT record FROM $fields WHERE record LIKE 'run:%' OR record LIKE 'gate:%'",
            "SELECT DISTINCT record FROM $fields WHERE record LIKE 'stream:%'",
            "SELECT DISTINCT record FROM $fields WHERE record LIKE 'key:%' OR record LIKE 'batch:%'",
            "SELECT name FROM $scores WHERE name LIKE 'runs:%' OR name LIKE 'timers:%'",
            "SELECT name FROM $scores WHERE name LIKE 'intake:%' OR name = 'used_keys'",
            "SELECT name FROM $scores WHERE name LIKE 'outbox:%'",
            *(f"SELECT '{table}' FROM ${table}" for table in ("tasks", "bundles", "blob_refs", "blobs", "chunks")),
        ]
        for _ in range(12):
            self.time += self.app.retention + RESERVE_SECONDS
            self._work()
            if not (left := self.store.rows(" UNION ".join(queries))):
                return
        raise AssertionError(f"left after retention: {left}")


class ChainWorld(World):
    generator_class = ChainGenerator


class LineWorld(World):
    generator_class = LineGenerator


class FanWorld(World):
    generator_class = FanGenerator


def simulate(seed):
    """Raises `AssertionError` if an invariant breaks. Gives a checksum of all that happened."""
    return World(seed).play()
