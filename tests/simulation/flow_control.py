"""The same fleet and faults, with starts that contend for a few keys, and whose runs share batches."""

import headrace as hr
from headrace.runs.snapshot import Snapshot
from headrace_broker.batch import ORIGIN
from headrace_broker.intake import creation
from headrace_core import names, suspects
from headrace_core.failures import failure_of
from headrace_core.messages import (
    FINISHED,
    BatchDone,
    Cancel,
    Done,
    Failed,
    Pause,
    Rerun,
    Submission,
    unpack_submission,
)
from headrace_core.packing import pack
from headrace_core.records import GRAPH, HEADER, unpack_header
from headrace_core.values import blobs_in
from tests.simulation.members import SchedulerProcess, WorkerProcess
from tests.simulation.person import Person
from tests.simulation.programs import Boom
from tests.simulation.world import World

app = hr.App("jobs", retention=10**7)

SIZE, PERIOD = 3, 0.4
RULES = {
    "join": {"unique": hr.Unique(lambda key: key)},
    "replace": {"unique": hr.Unique(lambda key: key, "replace")},
    "follow": {"unique": hr.Unique(lambda key: key, "follow")},
    "debounce": {"debounce": hr.Debounce(PERIOD, lambda key: key, max_wait=1)},
}
MOODS = ["fine"] * 6 + ["fails", "fails once", "asks to wait", "kills"]


@app.action(tier="compensable")
def occupy(serial: int):
    """The simulated workers stand in for this and for `together`."""


@app.batch(size=SIZE, wait=0.2, key=lambda item: item[0] % 2, limit=hr.Limit("batches", concurrency=2))
def together(items: list): ...


def _job(key: int, serial: int, mood: str, padding: bytes):
    return together([occupy(serial), mood, padding])


JOBS = {name: app.flow(_job, name=name, **rule) for name, rule in RULES.items()}
JOBS["keyless"] = app.flow(_job, name="keyless")
SUBQUEUES = [names.subqueue("default", action.name, action.usage.op.tier) for action in (occupy, together)]


@app.flow
def delegate(job: str, arguments: dict):
    return JOBS[job].child(**arguments)


class JobScheduler(SchedulerProcess):
    app = app


class JobWorker(WorkerProcess):
    def _start(self):
        super()._start()
        self._claimer = self._world.store.claimer(self._member, [*SUBQUEUES, *map(suspects.subqueue, SUBQUEUES)])

    def _begin(self, task):
        world = self._world
        self._admitted(task)
        (given,) = app.values.decode(task.arguments, world.connection.blobs.load).values()
        if not task.batch:
            self._running.append((task, given, None))
        elif all(mood != "kills" for _, mood, _ in given):
            assert len(given) <= SIZE, "a batch was too large"
            assert len({serial % 2 for serial, _, _ in given}) == 1, "a batch mixed keys"
            self._running.append((task, given, None))
        else:  # by itself, as a real worker comes to run it
            for running in self._running:
                self._end(*running)
            self._hand_back()
            world.store.renew(self._member, 0)
            self._start()

    def _end(self, task, given, _):
        if not task.batch:
            return self._report(task, Done(task.run, task.id, pack(given), 0))
        results = [self._result(task, *item) for item in given]
        digests = [digest for each in results if isinstance(each, bytes) for digest, _ in blobs_in(each)]
        return self._report(task, BatchDone(task.run, task.id, b"", 0, results=results), {task.owner: digests})

    def _result(self, task, serial, mood, padding):
        tried = self._world.tried
        first = serial not in tried
        tried.add(serial)
        if mood == "fails" or (first and mood == "fails once"):
            return Failed(task.run, task.id, failure_of(Boom(serial)))
        if first and mood == "asks to wait":
            return Failed(task.run, task.id, failure_of(hr.RetryAfter(0.3)), delay=0.3, retry_after=True)
        return self._world.connection.blobs.keep(app.values.encode([serial, padding]))


class Starter(Person):
    """Starts jobs at any moment, and now and then cancels, pauses or retries one through the id of its start."""

    def __init__(self, world):
        super().__init__(world)
        self._left = world.chance.randint(3, 14)
        self._flows = world.chance.sample(sorted(JOBS), 2)
        self.delegates = world.chance.random() < 0.4
        self.starts = {}
        """By id: the job, its arguments, and how many commits came before it."""

    def fault(self):
        chance = self._world.chance
        if self._left or not self.runs:
            self._start_some()
        run, draw = chance.choice(self.runs), chance.random()
        if draw < 0.15:
            self.cancelled.add(run)
            self._send(Cancel, run, halt=True)
        elif draw < 0.3:
            self._paused.append(run)
            self._send(Pause, run, True, repeat=False)
        elif draw < 0.8:
            self._send(Rerun, run, repeat=False)

    def act(self):
        while self._paused:
            self._send(Pause, self._paused.pop(), False, repeat=False)
        failed = [run for run, header in self.headers().items() if header and header.state == "failed"]
        if self._left:
            self._start_some()
            for run in failed:
                self._send(Rerun, run, repeat=False)
        return not all(header and header.state in FINISHED for header in self.headers().values())

    def _start_some(self):
        world, chance = self._world, self._world.chance
        for _ in range(chance.randint(1, min(self._left, 4))):
            self._left -= 1
            serial, job = next(world.numbers), chance.choice(self._flows)
            padding = b"x" * chance.choice([0] * 9 + [70_000])
            given = {"key": chance.randrange(2), "serial": serial, "mood": chance.choice(MOODS), "padding": padding}
            delegated = self.delegates and chance.random() < 0.5
            flow, arguments = ("delegate", {"job": job, "arguments": given}) if delegated else (job, given)
            start = Submission(f"run-{serial}", chance.randbytes(16), flow, app.values.encode(arguments), "client")
            start.order, start.tenant = int(world.time * 1e6) + serial, chance.choice(["", "", "ann"])
            world.store.create([creation(start)])
            self.runs.append(start.run)
            self.starts[start.run] = job, given, world.commits


class JobWorld(World):
    app, scheduler_class = app, JobScheduler

    def __init__(self, seed):
        super().__init__(seed)
        self.workers = [JobWorker(self), JobWorker(self)]
        self.person = Starter(self)
        self.tried = set()
        self.commits = 0
        self._planned = {}
        """By run: its flow and key, how many commits came before its plan, and when that was made."""
        self._live = set()
        self._had_faults = False

    def play(self):
        self._finish_runs()
        self._had_faults, self._fault_rate = bool(self._fault_rate), 0
        self._finish_runs()  # the last fault may have been a retry, which no scheduler has read yet
        for id, start in self.person.starts.items():
            self._check_start(id, *start)
        self._check_nothing_is_left()

    def _fault(self):
        if culprit := self.chance.choice([*self.schedulers * 2, *self.workers, *[self.person] * 3, None]):
            culprit.fault()
        else:
            self.time += self.chance.choice([0.1, 0.5, 2.5])

    def _committed(self, batch):
        self.commits += 1
        for record, fields in batch.puts.items():
            if not record.startswith("run:"):
                continue
            run = names.run_of(record)
            if fields.get(GRAPH) and (stored := self.store.read([record], ORIGIN)[0]):
                origin = unpack_submission(stored)
                if origin.flow in RULES:
                    key = self.connection.decode(origin.arguments)["key"]
                    self._planned[run] = (origin.flow, key), self.commits, self.time
            if run in self._planned and fields.get(HEADER):
                (self._live.discard if unpack_header(fields[HEADER]).state in FINISHED else self._live.add)(run)
        assert len({self._planned[run][0] for run in self._live}) == len(self._live), "two runs had one key"

    def _check_start(self, id, job, given, commits):
        person, run = self.person, Snapshot(self.connection, id)
        header, starts = run.header, {each["serial"]: (flow, each) for flow, each, _ in person.starts.values()}
        assert header.state in FINISHED, f"{id} points at an unfinished run"
        if header.failure and header.failure.code == "cancelled":
            rivals = [serial for serial, (flow, each) in starts.items() if (flow, each["key"]) == (job, given["key"])]
            displaced = job == "replace" and (
                person.delegates or max(rivals) > given["serial"] or self._is_retried(run)
            )
            assert person.cancelled or displaced, f"{id} was cancelled by nobody"
        elif run.origin.flow != "delegate":
            self._check_outcome(id, header, self.connection.decode(run.origin.arguments))
        if header.state != "succeeded":
            return
        serial, _ = self.connection.decode(header.value)
        assert (starts[serial][0], starts[serial][1]["key"]) == (job, given["key"]), f"{id} was served by a stranger"
        assert job != "keyless" or serial == given["serial"], f"{id} got another item's result"
        if job in ("replace", "follow", "debounce") and run.origin.flow == job:
            _, planned_after, planned_at = self._planned[run.origin.run]
            assert planned_after > commits, f"{id} was lost in a run that had begun before it"
            assert person.delegates or serial >= given["serial"], f"{id} was served with older arguments"
            if job == "debounce" and not self._is_retried(run):
                assert planned_at >= header.created + PERIOD - 1e-6, f"{id} ran before its period was over"

    def _check_outcome(self, id, header, arguments):
        mood = arguments["mood"]
        if header.state == "succeeded":
            assert self.connection.decode(header.value) == [arguments["serial"], arguments["padding"]], "wrong result"
        elif header.failure.code == "worker_lost":
            assert mood == "kills" or self._had_faults, f"{id} was blamed for another item's crash"
        else:
            assert (mood[:5], header.failure.message) == ("fails", str(arguments["serial"])), f"{id}: {header.failure}"

    @staticmethod
    def _is_retried(run):
        return bool(run.header.request) or (run.origin.parent != "")


def simulate(seed):
    """Raises `AssertionError` if an invariant breaks."""
    JobWorld(seed).play()
