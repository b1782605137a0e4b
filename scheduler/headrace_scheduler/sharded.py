"""A scheduler for an app of several shards: one `Scheduler` and one relay for each, in threads."""

import threading
from concurrent.futures import FIRST_EXCEPTION, wait
from functools import partial

from headrace_broker import fleet
from headrace_broker.history.reading import History
from headrace_broker.shards import losses
from headrace_broker.shards.reaching import in_thread
from headrace_broker.shards.relay import Relay
from headrace_broker.shards.store import ShardedStore
from headrace_broker.shards.view import ShardView
from headrace_broker.store import Deposed, Store
from headrace_core.backoff import Backoff
from headrace_core.current_run import CurrentRun
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.declarations.registry import Registry
from headrace_core.logs import logger
from headrace_core.records import Code
from headrace_scheduler.machine.room import Room
from headrace_scheduler.machine.step import Observer
from headrace_scheduler.roster import Roster
from headrace_scheduler.service import Scheduler, SchedulerSettings
from headrace_scheduler.step_lock import StepLock

_LOOK_SECONDS = 0.05
_RELAY_SECONDS = 1.0
_LOSS_SECONDS = 10.0
"""Between looks for a shard that has been emptied."""


def scheduler_for(
    app: Registry,
    store: Store,
    settings: SchedulerSettings | None = None,
    member: str | None = None,
    current_run: CurrentRun | None = None,
) -> "Scheduler | ShardedScheduler":
    codes = _codes_to_advertise(app, store)
    if isinstance(store, ShardedStore):
        return ShardedScheduler(app, store, settings, member or fleet.new_member("scheduler"), current_run, codes)
    return Scheduler(app, store, settings, member, current_run, codes)


def _codes_to_advertise(app: Registry, store: Store) -> dict[str, Code]:
    """They are taken before any body runs. On the embedded store a command is its own scheduler, so it needs none."""
    if not app.flows or store.address.startswith("sqlite:"):
        return {}
    from headrace_core.flow_code import flow_codes

    return flow_codes(app, app.flows)


class ShardedScheduler:
    """Each shard has its own loop, so one that is down or has gone back stops no other."""

    def __init__(
        self,
        app: Registry,
        store: ShardedStore,
        settings: SchedulerSettings | None,
        member: str,
        current_run: CurrentRun | None,
        codes: dict[str, Code],
    ) -> None:
        self.member = member
        self._app = app
        self._retention_seconds = (settings and settings.retention) or app.retention
        self._shards = shards = store.shards
        self._log = logger(member=member)
        self._schedulers = [
            Scheduler(app, ShardView(shards, number), settings, member, current_run, codes) for number in shards.numbers
        ]
        self._step_lock = step_lock = StepLock()
        history = History(app.history, app.name, store) if app.history else None
        roster, room = Roster(), Room()
        for scheduler in self._schedulers:
            scheduler.step_lock, scheduler.history, scheduler.roster = step_lock, history, roster
            scheduler.stepper.surroundings.room = room
        self._relays: dict[int, Relay] = {}
        self._away: set[int] = set()
        """The shards that were down when it started."""
        self._stopping = threading.Event()
        self.ready = threading.Event()

    @property
    def cells(self) -> int:
        return sum(scheduler.cells for scheduler in self._schedulers)

    def observe(self, observer: Observer) -> None:
        for scheduler in self._schedulers:
            scheduler.observe(observer)

    def run(self) -> None:
        """Serve until `stop`. If any thread fails, all stop, and this raises its error."""
        numbers = self._shards.numbers
        self._log.info("scheduler started", app=self._app.name, store=self._shards.address, shards=len(numbers))
        threads = [in_thread(partial(work, number)) for number in numbers for work in (self._schedule, self._relay)]
        threads.append(in_thread(self._watch_for_losses))
        try:
            while not (self._is_ready() or wait(threads, _LOOK_SECONDS / 5, FIRST_EXCEPTION).done):
                pass
            if self._is_ready():
                self.ready.set()
            wait(threads, return_when=FIRST_EXCEPTION)
        finally:
            self._halt()
            wait(threads)
        for thread in threads:
            thread.result()
        self._log.info("scheduler stopped")

    def stop(self) -> None:
        """Safe from a signal handler, or from another thread."""
        threading.Thread(target=self._halt, daemon=True).start()

    def _halt(self) -> None:
        self._stopping.set()
        for scheduler in self._schedulers:
            scheduler.stop()
        for relay in self._relays.copy().values():
            threading.Thread(target=relay.wake, daemon=True).start()

    def _is_ready(self) -> bool:
        ready = {number for number, scheduler in enumerate(self._schedulers) if scheduler.ready.is_set()}
        return bool(ready) and len(ready | self._away) == len(self._schedulers)

    def _schedule(self, number: int) -> None:
        """Once it has started, a `Scheduler` outlasts an outage by itself."""
        backoff = Backoff()
        while not self._stopping.is_set():
            try:
                self._schedulers[number].run()
                return
            except HeadraceError as error:
                if not is_outage(error):
                    raise
                if number not in self._away:
                    self._away.add(number)
                    self._log.warning("waiting for the store", shard=number, error=error.message)
                self._stopping.wait(backoff.next())

    def _watch_for_losses(self) -> None:
        """This is left to the process that leads the first shard."""

        def tell(number: int) -> None:
            self._log.error("a shard was found empty, so its runs and other data are lost", shard=number)

        while not self._stopping.wait(_LOSS_SECONDS):
            try:
                if self._schedulers[0].leads.is_set():
                    losses.look(self._shards, self._retention_seconds, tell)
            except HeadraceError as error:  # The shards' own loops deal with whatever is wrong with the store.
                self._log.debug("the shards can't be checked for losses", error=error.message)

    def _relay(self, number: int) -> None:
        """A shard's relay works in the process that has its first partition."""
        scheduler, backoff = self._schedulers[number], Backoff()
        while not self._stopping.is_set():
            if not scheduler.leads.wait(_RELAY_SECONDS if self.ready.is_set() else _LOOK_SECONDS):
                continue
            try:
                relay = self._relays[number] = Relay(self._shards, number)
                while scheduler.leads.is_set() and not self._stopping.is_set():
                    relay.turn(_RELAY_SECONDS, self._step_lock.backlog)
                    backoff.reset()
                relay.close()
            except Deposed:
                self._stopping.wait(backoff.next())
            except HeadraceError as error:
                if not is_outage(error):
                    raise
                if not backoff.pause:
                    self._log.warning("messages to other shards are waiting", shard=number, error=error.message)
                self._stopping.wait(backoff.next())
