"""The scheduler: read a delivery, apply it, commit, and again."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial

from headrace_broker import fleet
from headrace_broker.batch import Batch, Delivery
from headrace_broker.dealing import dealt_to, differ_on
from headrace_broker.history.backlog import note_copying
from headrace_broker.history.reading import History
from headrace_broker.shards.store import ShardedStore
from headrace_broker.shards.view import place_of
from headrace_broker.store import Consumer, Deposed, Store
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.current_run import STRIKES, CurrentRun
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.declarations.registry import Registry
from headrace_core.incidents import Incident
from headrace_core.logs import logger
from headrace_core.records import Code
from headrace_scheduler.adverts import flow_adverts, schedules_digest
from headrace_scheduler.history.archiver import Archiver
from headrace_scheduler.incident_log import IncidentLog
from headrace_scheduler.intake import SHORT_STEP
from headrace_scheduler.jobs.threaded import ThreadedRunner
from headrace_scheduler.jobs.visits import Superseded
from headrace_scheduler.linger import Linger
from headrace_scheduler.machine.step import Observer, Step
from headrace_scheduler.own_code import OwnCode
from headrace_scheduler.refiling import NOTICE_SECONDS, Refiling
from headrace_scheduler.roll import read_roll
from headrace_scheduler.roster import Roster
from headrace_scheduler.routes import Routes
from headrace_scheduler.step_lock import StepLock
from headrace_scheduler.stepper import Stepper
from headrace_scheduler.upkeep import Upkeep

_ROLL_CALL_SECONDS = 1.0
"""How often to look at who is alive."""
_STAND_BY_SECONDS = 20.0
"""The longest that a scheduler relies on the roster alone. A process may be alive in one shard, and cut off here."""
_STALL_SECONDS = fleet.LEASE_SECONDS / 2
"""A turn that takes this long may have waited for a slot to move, which holds up everyone as an outage does."""
_LONG_COMMIT = 128
"""Events and moves. The store takes long enough over such a commit that the next step should begin meanwhile."""
_FIRST_STEPS = 256
"""Events in each of a burst's first steps. They are short so that workers can begin while the rest is planned."""
_STALE_SECONDS = 0.003
"""After a longer wait for the step lock, a small delivery is read again."""
_SMALL_DELIVERY = 128
"""A larger one is batch enough, and a long step may outlast its hold on the step lock."""
_NO_WRITES = Batch()


@dataclass(frozen=True)
class SchedulerSettings:
    batch: int = 2048
    """Events in one commit. More saves round trips under load, and makes each event wait longer for its commit."""
    linger: float = 0.008
    """The most seconds to let events gather while many runs are moving at once. A lone run never waits."""
    retention: float | None = None
    """Seconds to keep finished runs, in place of the app's own setting."""


class Scheduler:
    def __init__(
        self,
        app: Registry,
        store: Store,
        settings: SchedulerSettings | None = None,
        member: str | None = None,
        current_run: CurrentRun | None = None,
        flow_codes: dict[str, Code] | None = None,
    ) -> None:
        if isinstance(store, ShardedStore):
            raise TypeError("A Scheduler serves one shard. For a store that may have several, use `scheduler_for`.")
        app.prepare()
        app.has_scheduler = True
        self._app = app
        self._store = store
        self._own_code = OwnCode(flow_codes or {})
        self._settings = settings or SchedulerSettings()
        self.member = member or fleet.new_member("scheduler")
        self._current_run = current_run or CurrentRun()
        self._shard, self._shards = place_of(store)
        self._log = logger(member=self.member, **({"shard": self._shard} if self._shards > 1 else {}))
        self.step_lock: StepLock | None = None
        self.history: History | None = None
        self.roster: Roster | None = None
        """These three are shared by the schedulers of one process, if the app has several shards."""
        self.leads = threading.Event()
        """Set while it has the first partition. Its process then runs the shard's relay."""
        self.stepper = Stepper(app, store)
        self._upkeep = Upkeep(app, store, self.stepper, self._settings.retention or app.retention)
        self._linger = Linger(self._settings.linger)
        self.ready = threading.Event()
        self._stopping = False
        self._lease: fleet.Lease | None = None
        self._advertised: tuple[str, ...] = ()
        """The partitions that its advert names."""
        self._consumer: Consumer | None = None
        self._batch: Batch | None = None
        """Still to be committed."""
        self._incidents: list[Incident] = []
        """The failures in `_batch`. They are logged after its commit, so a step that is made again logs them once."""
        self._incident_log = IncidentLog(store, self.stepper.blobs)
        self._write_incidents = self._incident_log.write
        self._long_commit = False
        self._burst = self._settings.batch
        """How many events have come since the last small delivery. It starts high, in case there is a backlog."""
        self._most = 0
        """How many events the latest read asked for."""
        self._tasks_out = 0
        """About how many of the tasks that it has queued are still to be reported. Their reports are no new burst."""
        self._under_way: tuple[Step, Delivery] | None = None
        """The step that is being worked on. If the user's code keeps its thread, the next thread goes on with it."""
        self._refiling = Refiling(store)
        self.routes: Routes | None = None
        """Set by `run`. A scheduler that is only given turns, as in the test engine, sees every run."""
        self._now = self._roll_call_at = self._stand_by_until = 0.0
        self._spare_until = 0.0
        """No one could renew a lease during an outage, so for a moment after it no one is taken for dead."""
        self._was_away = False
        """The store has been away since the last delivery, or may have been, since this scheduler is new."""
        self._read_at = self._turn_began = time.monotonic()

    def advert(self) -> bytes:
        return fleet.advertise(
            "scheduler",
            code=self._own_code.advertised,
            flows=flow_adverts(self._app),
            schedules=schedules_digest(self._app),
            partitions=self._advertised,
            routes=self.routes.digest if self.routes else "",
            actors=self._app.broker.advertised() if self._app.broker else {},
        )

    @property
    def cells(self) -> int:
        return self.stepper.memory.cells

    def observe(self, observer: Observer) -> None:
        self.stepper.surroundings.observers.append(observer)

    def run(self) -> None:
        stepper = self.stepper
        stepper.runner = runner = ThreadedRunner(stepper.code, stepper.blobs, self._current_run, self._wake)
        self._write_incidents = self._incident_log.write_soon
        self._was_away = True
        self.routes = routes = Routes(self._app, self._store, counted=bool(stepper.surroundings.observers))
        with fleet.Lease(self._store, self.member, self.advert()) as self._lease, routes.offered(), self._archiver():
            self._announce("scheduler started", app=self._app.name, store=self._store.address)
            try:
                runner.drive(self._loop)
            finally:
                self._stopping = True
        self._incident_log.close()
        self._announce("scheduler stopped")

    def stop(self) -> None:
        """Safe from a signal handler, or from another thread."""
        self._stopping = True
        threading.Thread(target=self._wake, daemon=True).start()

    def close(self) -> None:
        if consumer := self._consumer:
            with suppress(HeadraceError, Deposed):  # the next holder will get the same delivery
                self._commit(consumer)
                consumer.close()

    def turn(self, wait: bool = True) -> bool:
        """One commit and one delivery. Tells whether there is more to do at once."""
        self._turn_began = time.monotonic()
        try:
            consumer = self._consumer = self._consumer or self._store.consumer(self.member)
            delivery = self._under_way[1] if self._under_way else self._exchange(consumer, wait)
            step, delivery = self._step(consumer, delivery)
            self._batch = step.batch if delivery.messages or step.batch != _NO_WRITES else None
            self._long_commit = step.moves + len(delivery.messages) + (step.size >> 10) >= _LONG_COMMIT
            queued = sum(map(len, step.batch.tasks.values()))
            self._tasks_out = max(self._tasks_out - len(delivery.messages), 0) + queued
            if self._refiling.has_news(step.batch.tasks):
                self._roll_call_at = min(self._roll_call_at, step.now + NOTICE_SECONDS)
            for event, details in step.log:
                self._log.warning(event, **details)
            if step.incidents:
                self._incidents, self._long_commit = step.incidents, False
                if wait:
                    self._commit(consumer)
            if wait and step.spent:
                self._commit(consumer)
                step.spent.clear()
            if wait and delivery.messages and (pause := self._pause_after(step, delivery)):
                self._commit(consumer)
                time.sleep(pause)
        except Deposed:
            self._log.warning("partitions lost, rejoining")
            self._start_afresh()
        return self._batch is not None or self._now >= self._roll_call_at or self._refiling.is_busy

    def _announce(self, event: str, **details: object) -> None:
        """Where there are several shards, `ShardedScheduler` logs this once for them all."""
        if self._shards == 1:
            self._log.info(event, **details)

    def _pause_after(self, step: Step, delivery: Delivery) -> float:
        if self._burst:
            return 0
        linger, stepper = self._linger, self.stepper
        pause = linger.behind_failures(stepper, delivery) or linger.behind_stretches(stepper, step, delivery)
        return pause or linger.after(stepper, delivery)

    def _archiver(self) -> AbstractContextManager[None]:
        note_copying(self._store, bool(self._app.history))
        if not (url := self._app.history):
            return nullcontext()
        history = self.history or History(url, self._app.name, self._store)
        self.stepper.surroundings.archives = True
        return Archiver(self._app, history, self._store, lambda: self._advertised)

    def _loop(self) -> None:
        backoff = Backoff()
        while not self._stopping or self._under_way:
            try:
                self.turn()
                self._note_stall()
                backoff.reset()
            except HeadraceError as error:
                if not is_outage(error):
                    raise
                self._spare_until, self._was_away = math.inf, True
                self._upkeep.retention.after_outage()
                if not backoff.pause:
                    self._log.warning("waiting for the store", error=error.message)
                time.sleep(backoff.next())
        self.close()

    def _note_stall(self) -> None:
        if time.monotonic() - self._turn_began > _STALL_SECONDS:
            self._spare_until = math.inf

    def _wake(self) -> None:
        if consumer := self._consumer:
            with suppress(HeadraceError):  # the loop reports an outage, and takes a step after it
                consumer.wake()

    def _exchange(self, consumer: Consumer, wait: bool) -> Delivery:
        if self._now >= self._roll_call_at:
            self._call_roll(consumer)
        timeout = self._until_next_duty() if wait else 0
        most = self._settings.batch
        if wait and self.stepper.cut_short:  # There is work at hand, so don't wait for the commit.
            most = 0
        elif self.stepper.intake.has_tenants(self._now):
            most = min(most, SHORT_STEP)
        # Several shards already divide a burst. The test engine doesn't wait, and must keep all starts in order.
        elif wait and self._shards == 1:
            most = min(most, max(_FIRST_STEPS, self._burst, self._tasks_out))
        delivery = consumer.exchange(self._batch, most, timeout, ahead=self._long_commit)
        self._batch, self._most, self._now, self._read_at = None, most, delivery.now, time.monotonic()
        if self._was_away:
            self.stepper.surroundings.store_back_at, self._was_away = delivery.now, False
        # A delivery can fall short of `most` under a backlog too, since the sizes of bundles are only estimated.
        self._burst = self._burst + most if len(delivery.messages) >= min(most, _FIRST_STEPS) else 0
        self._committed()
        return delivery

    def _step(self, consumer: Consumer, delivery: Delivery) -> tuple[Step, Delivery]:
        try:
            if self.step_lock and self.step_lock.acquire(self) > _STALE_SECONDS and not self._under_way:
                delivery = self._topped_up(consumer, delivery)
            if self._under_way:
                consumer.confirm()
            else:
                self._under_way = self.stepper.begin(delivery, consumer.inboxes), delivery
            step = self._under_way[0]
            self.stepper.complete(step)
            if step.now >= self._upkeep.due:
                self._upkeep.run(consumer.inboxes, step)
            if self._refiling.is_busy:
                self._refiling.go_on(step, len(delivery.messages))
        except Superseded:
            raise
        except BaseException:
            self._start_afresh()
            raise
        self._under_way = None
        if self.step_lock:
            self.step_lock.release(self)
        return step, delivery

    def _topped_up(self, consumer: Consumer, delivery: Delivery) -> Delivery:
        """Read the delivery again, to add what has come while other shards made their steps.

        Those events would otherwise wait for every shard's step a second time.
        """
        if 0 < len(delivery.messages) < min(self._most, _SMALL_DELIVERY):
            delivery = consumer.exchange(None, self._most, 0)
            self._now, self._read_at = delivery.now, time.monotonic()
        return delivery

    def _commit(self, consumer: Consumer) -> None:
        if self._batch is not None:
            consumer.exchange(self._batch, 0, 0)
            self._batch = None
            self._committed()

    def _committed(self) -> None:
        if incidents := self._incidents:
            self._incidents = []
            self._write_incidents(incidents)

    def _start_afresh(self) -> None:
        """Memory may be ahead of the store, so go on from the store alone, under a new consumer."""
        consumer, self._consumer, self._batch, self._roll_call_at = self._consumer, None, None, 0
        self._under_way, self._refiling, self._incidents = None, Refiling(self._store), []
        self.stepper.forget()
        self.leads.clear()
        if self.step_lock:
            self.step_lock.release(self)
        if consumer:
            with suppress(HeadraceError):
                consumer.close()

    def _until_next_duty(self) -> float:
        if self._refiling.is_busy:
            return 0
        wake = min(self.stepper.soonest, self._roll_call_at, self._upkeep.due)
        return min(max(wake - self._now - (time.monotonic() - self._read_at), 0), _ROLL_CALL_SECONDS)

    def _share(self, peers: Sequence[str]) -> int:
        """How many of this shard's partitions to take.

        All shards' partitions are dealt out in a row, so a scheduler works on few shards, and its batches stay large.
        """
        if self.member not in peers:
            return 0
        count, position = len(names.PARTITIONS), peers.index(self.member)
        each, spare = divmod(count * self._shards, len(peers))
        first, end = (place * each + min(place, spare) - count * self._shard for place in (position, position + 1))
        return max(min(end, count) - max(first, 0), 0)

    def _stands_by(self, consumer: Consumer) -> bool:
        """Whether it has no partition here, and what it has read in another shard shows that it is due none."""
        if consumer.inboxes or self._now >= self._stand_by_until or not (peers := self.roster and self.roster.recent()):
            return False
        return not self._share(peers)

    def _call_roll(self, consumer: Consumer) -> None:
        """Recover what dead members held, and take a fair share of the partitions."""
        self._commit(consumer)
        if self._stands_by(consumer):
            self._roll_call_at = self._now + _ROLL_CALL_SECONDS
            return
        members = (roll := read_roll(self._store)).members
        self._note_stall()
        self._spare_until = min(self._spare_until, time.monotonic() + 2 * fleet.RENEW_SECONDS)
        for member in members:
            if not member.alive and member.id != self.member and time.monotonic() > self._spare_until:
                self._log.info("member is gone", gone=member.id, tasks=fleet.bury(self._store, member.id))
        peers = dealt_to(members, self.member)
        self.stepper.surroundings.differs = cache(partial(differ_on, members))
        share, held = self._share(peers), consumer.inboxes
        if held and self.member not in peers:
            self._announce("standing aside for a scheduler that has more flows or parameters")
        if self.roster:
            self.roster.note(peers, len(members))
            self._stand_by_until = 0 if share else self._now + _STAND_BY_SECONDS
        if len(held) != share:
            consumer.rebalance(names.PARTITIONS, share)
        if names.PARTITIONS[0] in consumer.inboxes:
            self.leads.set()
        else:
            self.leads.clear()
        if held - consumer.inboxes:
            self.stepper.memory.keep_only(consumer.inboxes)
        self.stepper.keep_only(consumer.inboxes)
        if consumer.inboxes and not held:
            self._upkeep.due = 0
        if consumer.inboxes != held:
            self._log.info("partitions changed", held=len(consumer.inboxes), of=len(names.PARTITIONS))
        if self._lease and consumer.inboxes != set(self._advertised):
            self._advertised = tuple(sorted(consumer.inboxes))
            self._lease.advertise(self.advert())
        if len(held) != share:  # That may have taken a while.
            roll = read_roll(self._store)
        if self.routes and self.routes.review(roll):  # The refiling must find every run that a withdrawn route let in.
            roll = read_roll(self._store)
        self._now, self._read_at = roll.now, time.monotonic()
        self._own_code.keep_described(self._store, roll.now)
        self.stepper.code.stuck = {run for run, strikes in roll.indexes[names.STUCK].items() if strikes >= STRIKES}
        self.stepper.surroundings.unserved = self._refiling.review(consumer.inboxes, roll)
        settled = len(consumer.inboxes) == share and not self._refiling.is_unsure
        self._roll_call_at = self._now + (_ROLL_CALL_SECONDS if settled else NOTICE_SECONDS)
        self.ready.set()
