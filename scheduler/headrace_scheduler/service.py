"""The scheduler: read a delivery, apply it, commit, and again."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.store import Consumer, Deposed, Store
from headrace_core import names
from headrace_core.current_run import STRIKES, CurrentRun
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.declarations.registry import Registry
from headrace_core.logs import logger
from headrace_scheduler.adverts import flow_adverts
from headrace_scheduler.linger import Linger
from headrace_scheduler.planner import Planner
from headrace_scheduler.stepper import Stepper
from headrace_scheduler.upkeep import Upkeep
from headrace_scheduler.watchdog import Hung, watched

_MUSTER_SECONDS = 1.0
"""How often to look at who is alive."""
_LONG_COMMIT = 128
"""Events and moves. The store takes long enough over such a commit that the next step should begin meanwhile."""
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
        beacon: CurrentRun | None = None,
    ) -> None:
        app.prepare()
        self._app = app
        self._store = store
        self._settings = settings or SchedulerSettings()
        self.member = member or fleet.new_member("scheduler")
        self._beacon = beacon or CurrentRun()
        self._log = logger(member=self.member)
        self.stepper = Stepper(app, store, self._beacon)
        self._upkeep = Upkeep(app, store, self.stepper, self._settings.retention or app.retention)
        self._linger = Linger(self._settings.linger)
        self.ready = threading.Event()
        self._stopping = False
        self._consumer: Consumer | None = None
        self._batch: Batch | None = None
        """Still to be committed."""
        self._long_commit = False
        self._now = self._muster_at = 0.0
        self._spare_until = 0.0
        """No one could renew a lease during an outage, so for a moment after it no one is taken for dead."""
        self._read_at = time.monotonic()

    def advert(self) -> bytes:
        return fleet.advertise("scheduler", flows=flow_adverts(self._app))

    def run(self) -> None:
        self.stepper.code.planner = Planner()
        with fleet.Lease(self._store, self.member, self.advert()), watched(self._beacon):
            self._log.info("scheduler started", app=self._app.name, store=self._store.address)
            pause = 0.0
            while not self._stopping:
                try:
                    self.turn()
                    pause = 0
                except HeadraceError as error:
                    if not is_outage(error):
                        raise
                    self._spare_until = math.inf
                    if not pause:
                        self._log.warning("waiting for the store", error=error.message)
                    time.sleep(pause := min(2 * pause + 0.02, 0.5))
            self.close()
        self._log.info("scheduler stopped")

    def stop(self) -> None:
        """Safe from a signal handler, or from another thread."""
        self._stopping = True
        if consumer := self._consumer:
            threading.Thread(target=consumer.wake, daemon=True).start()

    def close(self) -> None:
        if consumer := self._consumer:
            with suppress(HeadraceError, Deposed):  # the next holder will get the same delivery
                self._commit(consumer)
                consumer.close()

    def turn(self, wait: bool = True) -> bool:
        """One commit and one delivery. Tells whether there is anything to commit next."""
        try:
            consumer = self._consumer = self._consumer or self._store.consumer(self.member)
            if self._now >= self._muster_at:
                self._muster(consumer)
            timeout = self._until_next_duty() if wait else 0
            delivery = consumer.exchange(self._batch, self._settings.batch, timeout, ahead=self._long_commit)
            self._batch, self._now, self._read_at = None, delivery.now, time.monotonic()
            try:
                step = self.stepper.step(delivery)
                if step.now >= self._upkeep.due:
                    self._upkeep.run(consumer.inboxes, step)
            except BaseException:
                self._start_afresh()
                raise
            self._batch = step.batch if delivery.messages or step.batch != _NO_WRITES else None
            self._long_commit = step.work + len(delivery.messages) >= _LONG_COMMIT
            for event, details in step.log:
                self._log.warning(event, **details)
            if wait and delivery.messages and (pause := self._linger.after(self.stepper, delivery)):
                self._commit(consumer)
                time.sleep(pause)
        except Deposed:
            self._log.warning("partitions lost, rejoining")
            self._start_afresh()
        except Hung:  # it arrived just after the function had returned
            self._start_afresh()
        return self._batch is not None or self._now >= self._muster_at

    def _commit(self, consumer: Consumer) -> None:
        if self._batch is not None:
            consumer.exchange(self._batch, 0, 0)
            self._batch = None

    def _start_afresh(self) -> None:
        """Memory may be ahead of the store, so go on from the store alone, under a new consumer."""
        consumer, self._consumer, self._batch, self._muster_at = self._consumer, None, None, 0
        self.stepper.forget()
        if consumer:
            with suppress(HeadraceError):
                consumer.close()

    def _until_next_duty(self) -> float:
        wake = min(self.stepper.soonest, self._muster_at, self._upkeep.due)
        return min(max(wake - self._now - (time.monotonic() - self._read_at), 0), _MUSTER_SECONDS)

    def _muster(self, consumer: Consumer) -> None:
        """Recover what dead members held, and take a fair share of the partitions."""
        self._commit(consumer)
        members = self._store.members()
        self._spare_until = min(self._spare_until, time.monotonic() + 2 * fleet.RENEW_SECONDS)
        for member in members:
            if not member.alive and member.id != self.member and time.monotonic() > self._spare_until:
                self._log.info("member is gone", gone=member.id, tasks=fleet.bury(self._store, member.id))
        peers = sorted({self.member, *(m.id for m in members if m.alive and m.id.startswith("scheduler"))})
        each, spare = divmod(len(names.PARTITIONS), len(peers))
        share, held = each + (peers.index(self.member) < spare), consumer.inboxes
        if len(held) != share:
            consumer.rebalance(names.PARTITIONS, share)
        if held - consumer.inboxes:
            self.stepper.memory.keep_only(consumer.inboxes)
        self.stepper.keep_only(consumer.inboxes)
        self.stepper.code.stuck = {run for run, _ in self._store.scan(names.STUCK, STRIKES, math.inf, 10_000)}
        if consumer.inboxes != held:
            self._log.info("partitions changed", held=len(consumer.inboxes), of=len(names.PARTITIONS))
        self._now, self._read_at = self._store.now(), time.monotonic()
        self._muster_at = self._now + (_MUSTER_SECONDS if len(consumer.inboxes) == share else _MUSTER_SECONDS / 10)
        self.ready.set()
