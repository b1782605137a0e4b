"""The world outside the store. It sees each attempt and each commit, and asserts what must always hold."""

from collections import Counter

from headrace_core.identity import node_key
from headrace_core.messages import FINISHED
from headrace_core.records import GRAPH, HEADER, NODE, SETTLED, unpack_header, unpack_node
from tests.simulation.programs import COMPENSABLE, CONCURRENCY, IRREVERSIBLE, PER, RATE, Boom, Outage, mix


def _call_of(arguments):
    return arguments["tag"], arguments["salt"], arguments["x"]


class Ledger:
    def __init__(self, evaluator):
        self._calls = evaluator.calls
        self._races = evaluator.races
        self.healed = False
        """Whether outages are over."""
        self._tries = Counter()
        self._finished = set()
        self.held = {}
        """By round and call: the key of each compensable effect that hasn't been undone."""
        self._forgotten = set()
        """The calls of which the store has lost an attempt. Nobody can know whether those are to be undone."""
        self._unclaimed = []
        """The tasks of those attempts, which may still run, and hold no place in a limit."""
        self._spent = {}
        """By call: the round and the key of each irreversible effect."""
        self._launched = {}
        """By round and node: the call of each keyless irreversible effect."""
        self._rated = []
        self._settled = {}
        self._states = {}

    def attempt(self, task, arguments):
        """Have the attempt's effect, and give its result."""
        call, mood = _call_of(arguments), arguments["mood"]
        key = task.key or node_key(task.owner, task.node)
        if task.role == "undo":
            return self._undo(task, call, key.removesuffix(":undo"))
        assert call in self._calls, f"{task.node} started, and should never have"
        assert any(needs <= self._finished for needs in self._calls[call]), f"{task.node} started too early"
        if call in self._races:
            won, lost = self._races[call]
            assert self.still_holds(won), f"{task.node} follows a winner that was undone"
            assert not any((task.owner, each) in self.held for each in lost), f"{task.node} began before a loser's undo"
        self._tries[call] += 1
        if mood == "boom":
            raise Boom
        if (mood == "outage" and not self.healed) or (mood == "flaky" and self._tries[call] == 1):
            raise Outage
        if task.action in COMPENSABLE and call not in self._forgotten:
            assert self.held.setdefault((task.owner, call), key) == key, f"{task.node} ran anew without an undo"
        if task.action in ("launch", "post"):
            assert call not in self._spent, f"{task.node} is irreversible, and started twice"
            self._launched[task.owner, task.node] = call
        if task.action in IRREVERSIBLE:
            assert self._spent.setdefault(call, (task.owner, key))[1] == key, f"{task.node} took effect under two keys"
        return (mix(*call), b"." * 70_000) if task.action == "bulky" else mix(*call)

    def finish(self, arguments):
        self._finished.add(_call_of(arguments))

    def still_holds(self, calls):
        return calls - self._forgotten <= {call for _, call in self.held}

    def forget(self, task, arguments):
        """A shard has gone back, and lost the claim or the report of this attempt. No irreversible one is excused."""
        self._unclaimed.append(task)
        if task.action == "rated":
            self._rated.clear()
        if task.action in COMPENSABLE:
            self._forgotten.add(call := _call_of(arguments))
            self.held = {(owner, other): key for (owner, other), key in self.held.items() if other != call}

    def look_into(self, owner, node):
        """What a person finds an unknown outcome to be: its result, or `None` if it had no effect."""
        if call := self._launched.get((owner, node)):
            self._finished.add(call)
        return call and mix(*call)

    def check_limits(self, task, running, now):
        if capacity := {"limited": CONCURRENCY, "post": 1}.get(task.action):
            counted = [other for other in running if not any(other is each for each in self._unclaimed)]
            assert sum(other.action == task.action for other in counted) <= capacity, "a limit was exceeded"
        if task.action == "rated":
            self._rated.append(now)
            assert len(self._rated) <= RATE or now - self._rated[-RATE - 1] > PER - 1e-6, "a rate was exceeded"

    def clock_went_back(self):
        self._rated.clear()

    def committed(self, batch):
        for record, fields in batch.puts.items():
            if not record.startswith("run:"):
                continue
            if GRAPH in fields or self._states.get(record) in FINISHED:  # a new round, a retry or a settlement
                self._settled.pop(record, None)
            if header := fields.get(HEADER):
                header = unpack_header(header)
                self._states[record] = header.state
                assert not header.abandoned, header.failure.traceback
            settled = self._settled.setdefault(record, {})
            for field, data in fields.items():
                if field.startswith(NODE) and data:
                    node = unpack_node(data)
                    assert not node.failure or node.failure.code != "internal_error", node.failure.traceback
                    ending = (node.state, node.ended, node.value)
                    assert settled.get(field, ending) == ending, f"node {field} of {record} settled twice"
                    if node.state in SETTLED:
                        settled[field] = ending

    def _undo(self, task, call, key):
        if call[0] % 7 == 0 and not self.healed:
            raise Outage
        if self.held.get((task.owner, call)) != key:
            return
        above = [other for owner, other in self.held if owner == task.owner]
        assert not any(call in self._calls[other][0] for other in above), f"{task.node} came before its dependents'"
        final = [other for other, (owner, _) in self._spent.items() if owner == task.owner]
        assert not any(call in self._calls[other][0] for other in final), f"{task.node} is under an irreversible node"
        del self.held[task.owner, call]
