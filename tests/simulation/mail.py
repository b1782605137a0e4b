"""One seed of `client.send`: a sender that never waits, and a key whose runs race, end, fail and are retried.

The oracle is simple: the numbers that were sent must be read in order, and each exactly once.
"""

from headrace.runs.snapshot import Snapshot
from headrace.starts.places import keep_places
from headrace_broker.intake import creation
from headrace_core.flow.graph import Receive
from headrace_core.identity import mailbox_key, message_start_id
from headrace_core.messages import Cancel, Message, Rerun, Submission
from headrace_core.records.streams import unpack_item
from headrace_core.values import blobs_in
from tests.simulation.programs import app
from tests.simulation.world import World
from tests.support.audit import UNFINISHED, run_ids, strays

_KEY = mailbox_key("reader", "key", app.values)
_PADDING = b"." * 70_000


class Sender:
    """It takes the person's place in the world."""

    def __init__(self, world, person):
        self._world, self._person = world, person
        self.sent = 0
        self._total = world.chance.randint(1, 12)

    def headers(self):
        return {}

    def fault(self):
        world = self._world
        if (runs := run_ids(world.store)) and world.chance.random() < 0.4:
            self._person._send(world.chance.choice([Cancel, Rerun]), world.chance.choice(runs), repeat=False)
        else:
            self.act()

    def act(self):
        """Messages that a run has left unread wait for the next send, so it makes one more until none is left."""
        chance, store, before = self._world.chance, self._world.store, self.sent
        if self.sent == self._total and not run_ids(store, UNFINISHED) and strays(store):
            self._total += any(Snapshot(self._world.connection, run).unread(len) for run in run_ids(store))
        for _ in range(min(chance.choice([0, 1, 1, 2, 5]), self._total - self.sent)):
            self.send(self.sent, chance.randint(1, 4))
            self.sent += 1
            if chance.random() < 0.3:
                self.send(chance.randrange(self.sent), 1)
        return before < self._total or not run_ids(store)

    def send(self, number, wanted):
        world = self._world
        value = world.connection.blobs.keep(app.values.encode((number, _PADDING * (number % 5 == 4))))
        arguments = app.values.encode({"heard": [], "wanted": wanted, "fails": world.chance.random() < 0.2})
        start = Submission(message_start_id(_KEY, str(number), 0), world.chance.randbytes(16), "reader", arguments)
        start.payload, start.key, start.message = _KEY, _KEY, Message("numbers", value, str(number))
        start.order = next(world.numbers)
        world.store.create([creation(start)], {f"run:{start.run}": [digest for digest, _ in blobs_in(value)]})
        if world.chance.random() < 0.5:
            keep_places(world.connection, [start])


class MailWorld(World):
    def play(self):
        self._emitted, self.person = [], Sender(self, self.person)
        self._finish_runs()
        read = [number for run in run_ids(self.store) for number in self._read_by(Snapshot(self.connection, run))]
        assert sorted(read) == list(range(self.person.sent)), f"lost or doubled: {read}"
        assert self._emitted == sorted(set(self._emitted)), f"read out of order: {self._emitted}"
        self._check_nothing_is_left()
        return self.trace

    def _committed(self, batch):
        super()._committed(batch)
        for record, fields in batch.puts.items():
            if record.startswith("stream:"):
                self._emitted += (app.values.decode(unpack_item(item).value) for item in fields.values())

    def _read_by(self, snapshot):
        """Those of its earlier rounds, and those that its last round has taken and not given back."""
        decode = self.connection.decode
        taken = (row for row in snapshot.rows if isinstance(row.node.op, Receive) and row.state == "succeeded")
        kept = [decode(row.value)[0] for row in taken if not row.notes]
        return decode(snapshot.header.arguments or snapshot.origin.arguments)["heard"] + kept


def simulate_mail(seed):
    return MailWorld(seed).play()
