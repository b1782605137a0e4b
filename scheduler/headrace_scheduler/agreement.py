"""Which code would run an action now, going by what the live workers advertise."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from headrace_broker.fleet import LEASE_SECONDS
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.action_code import AppCode
from headrace_core.errors import HeadraceError
from headrace_core.fingerprint.tracking import UNKNOWN
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import Call
from headrace_core.packing import Unreadable
from headrace_core.records import Code, unpack_advert


class _Worker:
    def __init__(self, member: str, data: bytes) -> None:
        self.member = member
        self.data = data
        self._advert = advert = unpack_advert(data)
        self.subqueues = frozenset(advert.subqueues)
        self.actions = frozenset(map(names.action_of, advert.subqueues))
        self.is_here = (advert.pid, advert.host) == (os.getpid(), socket.gethostname())

    def code(self, action: str) -> Code:
        return self._advert.code.get(action, UNKNOWN)

    def class_digest(self, label: str) -> str | None:
        return self._advert.classes.get(label)


class Agreement(NamedTuple):
    code: Code
    """`UNKNOWN` while the sources disagree, which bypasses the cache."""
    sources: list[_Worker | AppCode]
    """The processes whose code was compared."""
    classes: dict[str, str]
    """The fingerprints of the classes asked about so far. One is empty if the sources disagree."""

    def accepts(self, classes: Mapping[str, str]) -> bool:
        """Whether some source has each of these classes as given, and none has it otherwise."""
        for label in classes.keys() - self.classes.keys():
            digests = {source.class_digest(label) for source in self.sources} - {None}
            self.classes[label] = (digests.pop() if len(digests) == 1 else None) or ""
        return classes.items() <= self.classes.items()


class WorkerCode:
    """The fingerprints that the live workers advertise, as of the last `refresh`."""

    def __init__(self, app: Registry, store: Store) -> None:
        self._app = app
        self._store = store
        self._own = AppCode.shared(app)
        self._workers: dict[str, _Worker] = {}
        self._agreed: dict[tuple[str, str], Agreement] = {}
        self._has_unreadable = False
        """Some live worker's advert can't be read, so that worker may run any action, with any code."""
        self._old_leases_end = monotonic() + LEASE_SECONDS
        self.maybe_dead: set[str] = set()
        """The workers that were listed when this process started. The deploy that started it may have killed them,
        so until their leases would have run out, their fingerprints count only if they match this process's own."""
        self._own.take_all()  # Done now, before an upgrade on disk can change the versions of loaded libraries.
        with suppress(HeadraceError):  # the scheduler's own loop reports an outage
            self.maybe_dead = {member.id for member in store.members()}

    def refresh(self) -> None:
        """Call for each commit: a worker with new code may have joined a moment ago."""
        known, self._workers, self._agreed = self._workers, {}, {}
        self._has_unreadable = False
        for member, data, alive in self._store.members():
            if alive and not member.startswith("scheduler"):
                worker = known.get(member)
                try:
                    self._workers[member] = worker if worker and worker.data == data else _Worker(member, data)
                except Unreadable:
                    self._has_unreadable = True
        self._own = AppCode.shared(self._app)
        if self.maybe_dead and monotonic() > self._old_leases_end:
            self.maybe_dead = set()

    def agreement_on(self, op: Call) -> Agreement:
        if (agreement := self._agreed.get((op.action, op.queue))) is None:
            sources = self._sources(op)
            first, *others = (source.code(op.action) for source in sources)
            agreed = not self._has_unreadable and all(other.fingerprint == first.fingerprint for other in others)
            agreement = self._agreed[op.action, op.queue] = Agreement(first if agreed else UNKNOWN, sources, {})
        return agreement

    def _sources(self, op: Call) -> list[_Worker | AppCode]:
        """The workers that could get the task; failing those, any that have the action; failing those, this process."""
        subqueue, own = names.subqueue(op.queue, op.action, op.tier), self._own.get(op.action)
        able = [worker for worker in self._workers.values() if op.action in worker.actions]
        workers = [worker for worker in able if subqueue in worker.subqueues] or able
        if not workers:
            return [self._own]
        declared = self._app.actions.get(op.action)
        ask_self = any(w.is_here for w in workers) or all(w.member in self.maybe_dead for w in workers)
        if not (ask_self and declared and declared.implementation):
            return [*workers]
        # A worker in this process may still advertise an earlier fingerprint. The present one can be read directly.
        past = own.history if own else ()
        return [self._own, *(w for w in workers if not (w.is_here and w.code(op.action).fingerprint in past))]
