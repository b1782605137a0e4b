"""Keeps a service's processes running, renews their leases, and reports the tasks of one that dies.

It has one thread and never imports the app, so forking is safe and each new process loads the current code.
Beside the processes that serve, there is at most one draining for each, and one spare that runs suspects.
Each new process inherits the nodes of a cluster that it has found, and so can start while the URL's own are down.
"""

import math
import signal
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

import headrace_broker.redis.shard  # noqa: F401 (It is slow to import, so it is done once, before any fork.)
from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.current_run import STRIKES
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.logs import logger
from headrace_worker.files import scratch
from headrace_worker.supervision import freezes
from headrace_worker.supervision.child import STOP_SIGNALS, Child, Locate, MakeService
from headrace_worker.supervision.progress import SchedulerProgress, WorkerProgress

_LOOK_SECONDS = 0.2
_SETTLED_SECONDS = 5.0
"""A process that lived this long is restarted at once."""
_LOAD_RETRY_SECONDS = 10.0
_MOST_STUCK = 10_000


def supervise(
    role: fleet.Role,
    make_service: MakeService,
    *,
    locate: Locate,
    processes: int,
    health_file: Path | str | None = None,
) -> int:
    """Run `processes` copies of a service until SIGTERM or SIGINT. Call it in the main thread, before any other starts.

    Args:
        make_service: Called in each new process, with its member id and its `CurrentRun`.
        locate: Called in each new process too, so it may import the app.
        health_file: Touched each second while all the processes serve and make progress, and the store answers.

    Returns:
        The exit code: 0 after a drain, 1 if the service couldn't start (its message is then on standard error), and
        128 plus the signal's number if a second signal cut the drain short.
    """
    health = Path(health_file) if health_file else None
    return _Supervisor(role, make_service, locate, checks.count("processes", processes), health).run()


@dataclass
class _Death:
    member: str
    run: str | None
    """The run whose code the process was in."""
    strikes: float | None
    """That run's new score. Worked out once, so that writing it again doesn't count twice."""


class _Supervisor:
    def __init__(
        self,
        role: fleet.Role,
        make_service: MakeService,
        locate: Locate,
        processes: int,
        health_file: Path | None,
    ) -> None:
        self._role = role
        self._make_service = make_service
        self._locate = locate
        self._processes = processes
        self._health_file = health_file
        self._log = logger(supervisor=role)
        self._children: list[Child] = []
        self._hangs: dict[Child, str] = {}
        self._deaths: deque[_Death] = deque()
        self._store: Store | None = None
        self._app_name = self._url = ""
        """Known once some process has started."""
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._draining = self._killing = self._outage = self._stalled = False
        self._code = 0
        self._after_crash = Backoff(0.05)
        self._after_failed_load = Backoff(0.05, _LOAD_RETRY_SECONDS)
        self._spawn_at = self._spare_at = self._renew_at = 0.0
        self._progress = WorkerProgress() if role == "worker" else SchedulerProgress()

    def run(self) -> int:
        with ExitStack() as stack:
            stack.callback(self._disconnect)
            for number in (*STOP_SIGNALS, signal.SIGCHLD):
                stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            while self._children or not self._draining:
                for child in list(self._children):
                    self._watch(child)
                self._update_store()
                self._replenish()
                if self._children or not self._draining:
                    with suppress(Empty):
                        self._wakes.get(timeout=_LOOK_SECONDS)
        return self._code

    def _on_signal(self, number: int, _: object) -> None:
        """It signals the children itself, since the main loop may be waiting for the store."""
        if number != signal.SIGCHLD:
            if self._draining:
                self._killing, self._code = True, self._code or 128 + number
            self._drain()
        self._wakes.put(None)

    def _drain(self) -> None:
        self._draining = True
        for child in self._children:
            child.send(signal.SIGKILL if self._killing else signal.SIGTERM)

    def _replenish(self) -> None:
        serving = [child for child in self._children if not child.status.is_spare and not child.replaced]
        draining = sum(child.replaced for child in self._children)
        for child in [child for child in serving if child.status.retiring][: self._processes - draining]:
            child.replaced = True
            child.send(signal.SIGTERM)
            serving.remove(child)
        now = time.monotonic()
        wanted = [False] * (self._processes - len(serving)) if now >= self._spawn_at else []
        has_spare = any(child.status.is_spare for child in self._children)
        if not has_spare and now >= self._spare_at and any(child.status.wants_spare for child in serving):
            wanted.append(True)
        if wanted:
            self._start(wanted)

    def _start(self, spares: list[bool]) -> None:
        """One process for each item, which says whether it is the spare."""
        self._disconnect()  # An open SQLite file must not cross a fork.
        # Blocked, so that no child misses a drain, or runs the supervisor's handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            for spare in () if self._draining else spares:
                member = fleet.new_member(self._role)
                self._children.append(Child(member, self._make_service, self._locate_as_before, spare=spare))
        except OSError as error:
            self._log.error("can't start a process", error=str(error))
            self._spawn_at = self._spare_at = time.monotonic() + 1
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _locate_as_before(self) -> tuple[str, str]:
        """Called in a new process. The supervisor would go on renewing its lease in the store of the first one."""
        name, url = self._locate()
        if self._url and url != self._url:
            message = f"The app's code now names another store. Restart this {self._role} to use it."
            raise HeadraceError("invalid_url", message)
        return name, url

    def _watch(self, child: Child) -> None:
        child.poll()
        if not self._app_name and (child.status.ready or child.current_run.read()):
            self._app_name, self._url = child.status.app_name, child.status.url
        if child.exit_code is not None:
            self._note_exit(child)
        elif run := child.hung_in():
            self._log.error("killing a scheduler that hangs in a run's code", pid=child.pid, run=run)
            self._hangs[child] = run
            child.send(signal.SIGKILL)
        else:
            frozen, patience = child.frozen()
            if frozen > patience:
                self._log.error("killing a worker that can't stop an attempt: the GIL isn't released", pid=child.pid)
                child.send(signal.SIGKILL)
            elif frozen > freezes.FROZEN_SECONDS:
                child.status.retire()  # Another process serves in the meantime.

    def _note_exit(self, child: Child) -> None:
        self._children.remove(child)
        if self._app_name:
            hung, visit = self._hangs.pop(child, None), None if self._killing else child.current_run.read()
            self._deaths.append(_Death(child.member, hung or (visit and visit[1]), STRIKES if hung else None))
        if self._draining:
            return
        if not self._app_name and -(child.exit_code or 0) not in (signal.SIGKILL, *STOP_SIGNALS):
            print(f"The {self._role} could not start. {child.ending}", file=sys.stderr)
            self._code = 1
            self._drain()
        elif child.status.is_spare:
            if child.exit_code:
                self._log.warning("the process that runs suspects died", pid=child.pid, ending=child.ending)
                self._spare_at = 0.0 if child.status.ready else time.monotonic() + _LOAD_RETRY_SECONDS
        elif child.exit_code or not child.status.retiring:
            now = time.monotonic()
            # A task that kills its process is soon set aside, whereas an app that won't load waits for a person.
            backoff = self._after_crash if child.status.ready else self._after_failed_load
            if child.status.ready:
                self._after_failed_load.reset()
            if child.status.ready and now - child.born > _SETTLED_SECONDS:
                backoff.reset()
            else:
                backoff.next()
            self._spawn_at = now + backoff.pause
            self._log.warning("restarting a process", pid=child.pid, ending=child.ending, after=backoff.pause)

    def _update_store(self) -> None:
        """Record deaths and renew leases. After an outage, the next call catches up."""
        due = time.monotonic() >= self._renew_at
        if not self._app_name or not (due or self._deaths):
            return
        try:
            store = self._store = self._store or open_store(self._url, self._app_name)
            while self._deaths:
                _record_death(store, self._deaths[0])
                self._deaths.popleft()
                scratch.sweep()
            if due:
                self._renew_at = time.monotonic() + fleet.RENEW_SECONDS
                self._renew(store)
            self._outage = False
        except HeadraceError as error:
            if not self._outage:
                self._log.warning("waiting for the store", error=str(error))
            self._outage = True

    def _renew(self, store: Store) -> None:
        serving = [child for child in self._children if child.status.ready and not child.stopped]
        for child in serving:
            store.renew(child.member, fleet.LEASE_SECONDS)
        regular = [child for child in serving if not child.status.is_spare]
        if self._health_file and len(regular) >= self._processes and self._is_progressing(store, regular):
            try:
                self._health_file.touch()
            except OSError as error:
                self._log.error("can't touch the health file", error=str(error))

    def _is_progressing(self, store: Store, children: list[Child]) -> bool:
        stalled = self._progress.stalled(store, {child.member for child in children if not child.replaced})
        if stalled and not self._stalled:
            self._log.error(self._progress.complaint, stalled=stalled)
        self._stalled = bool(stalled)
        return not stalled

    def _disconnect(self) -> None:
        if self._store:
            self._store.close()
            self._store = None


def _record_death(store: Store, death: _Death) -> None:
    if death.run:  # Written before the lease ends, so that the scheduler that takes the run over sees it.
        if death.strikes is None:
            death.strikes = dict(store.scan(names.STUCK, -math.inf, math.inf, _MOST_STUCK)).get(death.run, 0) + 1
        batch = Batch()
        batch.scores[names.STUCK][death.run] = death.strikes
        store.write(batch)
    store.renew(death.member, 0)
    fleet.bury(store, death.member)
