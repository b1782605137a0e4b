"""The processes of a simulated fleet. Each `act` is one small step, and tells whether there was anything to do."""

import headrace as hr
from headrace_broker import fleet
from headrace_broker.batch import Batch, Report
from headrace_broker.shards.reaching import unless_a_shard_is_down
from headrace_broker.store import Deposed
from headrace_core import names, suspects
from headrace_core.failures import failure_of
from headrace_core.messages import (
    Admission,
    Done,
    Failed,
    Lost,
    Ready,
    Returned,
    Started,
    unpack_admissions,
    unpack_task,
)
from headrace_core.packing import pack
from headrace_core.records import HALT
from headrace_core.values import blobs_in
from headrace_scheduler.jobs.runner import Runner
from headrace_scheduler.machine.step import TaskIds
from headrace_scheduler.service import Scheduler, SchedulerSettings
from headrace_worker.tasks.cautions import selected_runs
from headrace_worker.tasks.outbox import addressed
from headrace_worker.tasks.stretches import go_on
from tests.simulation.programs import ACTIONS, IRREVERSIBLE, Boom, Outage, app

FOR_EVER = 1e12
SUBQUEUES = [names.subqueue("default", name, action.usage.op.tier) for name, action in ACTIONS.items()]
ADVERTS = {role: fleet.advertise(role) for role in ("scheduler", "worker")}


class DawdlingRunner(Runner):
    """Sends some jobs off, as the threads of a real scheduler do. They come back in any order, when `finish` says."""

    def __init__(self, stepper, chance):
        super().__init__(stepper.code, stepper.blobs)
        self._chance, self._share = chance, chance.choice([0, 0.2, 1])
        self.out = []

    def start(self, job):
        if self._chance.random() >= self._share:
            with unless_a_shard_is_down():
                return super().start(job)
        self.out.append(job)
        return False

    def finish(self):
        for _ in range(self._chance.randint(0, len(self.out))):
            with unless_a_shard_is_down():
                super().start(job := self.out[self._chance.randrange(len(self.out))])
                self.out.remove(job)
                self.answered.append(job)


class SchedulerProcess:
    """The real scheduler."""

    app = app

    def __init__(self, world, store):
        self._world, self.store = world, store
        self._start()

    def advert(self):
        return ADVERTS["scheduler"]

    def resume(self):
        if self._paused:
            self.store.renew(self._member, FOR_EVER, self.advert())
        self._paused = False

    def act(self):
        self.resume()
        self._runner.finish()
        return self.scheduler.turn(wait=False) or bool(self._runner.out)

    def fault(self):
        world, scheduler = self._world, self.scheduler
        kind = world.chance.choice(["crash before commit", "crash after commit", "evict", "evict", "lose lease"])
        if kind in ("crash after commit", "evict") and scheduler._consumer:
            try:
                scheduler._commit(scheduler._consumer)
            except Deposed:
                return
        if kind == "evict":
            scheduler.stepper.forget()
            scheduler.stepper.keep_only(scheduler._consumer.inboxes if scheduler._consumer else frozenset())
            return
        self.store.renew(self._member, 0)
        if kind == "lose lease":  # it stands still while its peer takes over, and then goes on as if nothing happened
            self._paused = True
            world.time += 1.1
            for peer in world.schedulers * 2:
                if peer.store is self.store and peer.scheduler is not scheduler:
                    peer.act()
        else:
            self._start()

    def _start(self):
        world = self._world
        self._member, self._paused = f"scheduler-{next(world.numbers)}", True
        self.scheduler = Scheduler(
            self.app, self.store, SchedulerSettings(world.chance.choice([1, 4, 512])), self._member
        )
        self.scheduler.stepper.surroundings.ids = TaskIds(world.chance.getrandbits(48))
        self.scheduler.stepper.runner = self._runner = DawdlingRunner(self.scheduler.stepper, world.chance)


class WorkerProcess:
    """Follows the worker's protocol, with the ledger in place of the actions."""

    may_have_strays = False
    """Set when a shard has gone back, and so may have claims again that this worker has reported."""

    def __init__(self, world):
        self._world = world
        self._start()

    @property
    def running(self):
        return [task for task, _, _ in self._running]

    def act(self):
        world = self._world
        if self.may_have_strays and (not self._held() or world.chance.random() < 0.2):
            self._reconcile()
            return True
        if self._admissions and (world.chance.random() < 0.5 or not (self._claimed or self._running)):
            self._heed(self._admissions.pop(0))
            return True
        if len(self._claimed) + len(self._running) < 4:
            found, held = map(unpack_task, self._claimer.claim(world.chance.randint(1, 3), 0)), self._held()
            self._claimed += [task for task in found if task.id not in held]
        if not self._claimed and not self._running:
            return False
        position = world.chance.randrange(len(self._claimed) + len(self._running))
        if position < len(self._claimed):
            self._begin(self._claimed.pop(position))
        else:
            self._end(*self._running.pop(position - len(self._claimed)))
        return True

    def hear(self, notices):
        if data := notices.get(self._member):
            self._admissions += unpack_admissions(data)

    def fault(self):
        world = self._world
        kind = world.chance.choice(["hand back", "die", "die after a mark"])
        if kind == "hand back":
            self._hand_back()
            return
        if kind == "die after a mark" and self._claimed and not self._claimed[0].ahead:
            self._admitted(self._claimed[0])
        world.store.renew(self._member, 0)
        self._start()

    def _start(self):
        self._member = f"worker-{next(self._world.numbers)}"
        self._world.store.renew(self._member, FOR_EVER, ADVERTS["worker"])
        self._claimer = self._world.store.claimer(self._member, [*SUBQUEUES, *map(suspects.subqueue, SUBQUEUES)])
        self._claimed, self._running = [], []
        self._ahead, self._let_in, self._admissions = {}, set(), []

    def _held(self):
        return {task.id for task in (*self._claimed, *self._ahead.values(), *self.running)}

    def _reconcile(self):
        store, held, self.may_have_strays = self._world.store, self._held(), False
        for id in list(self._ahead):  # Its subscription has failed.
            self._heed(Admission(id, admitted=False))
        for task in [unpack_task(data) for id, data in store.claims(self._member).items() if id not in held]:
            if task.marked:
                store.report_lost(self._member, [addressed(Lost(task.run, task.id))])
            else:
                self._report(task, Returned(task.run, task.id))

    def _get_ready(self, task):
        store = self._world.store
        if not store.confirm_intents(self._member, {task.id: pack(Started(task.run, task.id, self._member))}):
            return self._report(task, Returned(task.run, task.id))
        self._ahead[task.id] = task
        return self._report(task, Ready(task.run, task.id, self._member), final=False)

    def _heed(self, notice):
        if (task := self._ahead.pop(notice.task, None)) and notice.admitted:
            self._let_in.add(task.id)
            self._claimed.append(task)
        elif task:
            self._report(task, Returned(task.run, task.id))

    def _hand_back(self):
        self._claimed, self._ahead = [*self._claimed, *self._ahead.values()], {}
        while self._claimed:
            task = self._claimed.pop()
            self._report(task, Returned(task.run, task.id))

    def _admitted(self, task):
        world, store = self._world, self._world.store
        started = Started(task.run, task.id, self._member, intended=task.marked)
        if task.marked and not task.ahead and not store.confirm_intents(self._member, {task.id: pack(started)}):
            return False
        if task.marked or task.timeout or world.chance.random() < 0.2:
            self._report(task, started, final=False)
        halted = task.marked and store.read([names.run_record(task.run)], HALT) != [None]
        return not halted and not store.aborted(self._member, [task.id])

    def _begin(self, task):
        world = self._world
        if task.ahead and task.id not in self._let_in:
            return self._get_ready(task)
        world.admissions += task.ahead
        cautions = self._claimer.cautions
        if (cautions and selected_runs(world.store, cautions, [task.run])) or not self._admitted(task):
            return self._report(task, Returned(task.run, task.id))
        arguments = app.values.decode(task.arguments, world.connection.blobs.load)
        try:
            result = world.attempt(task, arguments)
        except (Boom, Outage) as error:
            result = error.with_traceback(None)
        self._running.append((task, arguments, result))
        return world.ledger.check_limits(task, world.running, world.time)

    def _end(self, task, arguments, result):
        if isinstance(result, Exception):
            harmless = task.action in IRREVERSIBLE and isinstance(result, Outage) and arguments["tag"] % 3
            why = failure_of(hr.NoEffect(), "no_effect") if harmless else failure_of(result)
            return self._report(task, Failed(task.run, task.id, why))
        if task.role == "call":
            self._world.ledger.finish(arguments)
        value = self._world.connection.blobs.keep(app.values.encode(result))
        blob_refs = {task.owner: [digest for digest, _ in blobs_in(value)]}
        done = Done(task.run, task.id, value, 0, bool(task.fingerprint), observed=b"")
        if not task.stretch:
            return self._report(task, done, blob_refs)
        # With fewer subqueues there are fewer rivals, so more is granted.
        served = self._world.chance.choice([SUBQUEUES, [f"default/{task.stretch.links[0].action}/sealed"]])
        following, report = go_on(task, task.stretch, done, served)
        if self._send(report, blob_refs):
            self._world.grants += 1
            self._claimed.append(following)
        return None

    def _report(self, task, event, blob_refs=None, final=True, ending=None):
        self._send(Report(task.id, names.partition(task.run), pack(event), final, ending=ending), blob_refs)

    def _send(self, report, blob_refs):
        world = self._world
        (answer,) = world.store.report(self._member, [report], blob_refs and {report.id: blob_refs})
        if world.chance.random() < 0.1:
            again = Batch()
            again.sends[report.inbox].append(report.data)
            world.echoes.append(again)
        return answer
