"""The runs and coordinators that a scheduler has in memory. It is only a cache: any of them can be loaded again."""

from collections.abc import Collection, Iterable, Mapping

from headrace_broker.batch import DEFERRED
from headrace_broker.shards.view import own_shard, place_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import FINISHED, ToCoordinator
from headrace_scheduler.machine import storage
from headrace_scheduler.machine.coordinator import COORDINATORS, Coordinator
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Copy, Step

MAX_CELLS = 250_000
"""With each run counted as a few more. Past it, those touched longest ago are dropped."""
MAX_COPIES = 250_000
IDLE_SECONDS = 30.0
_RUN_WEIGHT = 8
_SMALL = 32
"""A waiting run with no more cells than this is dropped at once, since it is cheap to load."""


class Memory:
    def __init__(self, store: Store) -> None:
        self._store = own_shard(store)
        self._shards = place_of(store)[1]
        """A process has one of these for each shard, and they share the bound."""
        self.runs: dict[str, Run] = {}
        """Least recently touched first."""
        self.instructing: set[str] = set()
        """The runs that have jobs out. They stay, since the answers come back to them."""
        self.coordinators: dict[str, Coordinator] = {}
        """By the names of their records."""
        self.copies: dict[str, Copy] = {}
        """By id, the copied runs that nothing has happened to since their start. None of them is in `runs`."""
        self.cells = 0

    def load(
        self, runs: Collection[str], coordinators: Mapping[str, ToCoordinator], step: Step
    ) -> dict[str, dict[str, bytes]]:
        """`coordinators` has a message for each, by the name of its record.

        Gives the fields of the runs that are still in an intake, and so have nothing to load.
        """
        deferred = {}
        loaded = self._store.load([*map(names.run_record, runs), *coordinators])
        for id, fields in zip(runs, loaded, strict=False):
            self.copies.pop(id, None)
            if run := storage.load(id, fields, step):
                self.runs[id] = run
            elif DEFERRED in fields:
                deferred[id] = fields
        for (record, message), fields in zip(coordinators.items(), loaded[len(runs) :], strict=True):
            self.coordinators[record] = COORDINATORS[message.prefix](message.id, fields)
        return deferred

    def keep_copy(self, run: str, copy: Copy) -> None:
        if len(self.copies) * self._shards < MAX_COPIES:
            self.copies[run] = copy

    def keep_or_drop(self, run: Run, now: float) -> None:
        """Keep a run that has just been saved, or let it go. It is not loaded again before the commit."""
        self._drop(run)
        state, size = run.header.state, run.size + (run.mailbox.weight if run.mailbox else 0)
        if run.asked:
            self.instructing.add(run.id)
        elif state in FINISHED or run.unread is not None or (state == "waiting" and size <= _SMALL):
            run.dissolve()
            return
        run.weight, run.touched = size + _RUN_WEIGHT, now
        self.cells += run.weight
        self.runs[run.id] = run

    def trim(self, coordinators: Iterable[str]) -> None:
        """Call when all runs have been saved, with the coordinators that the step used.

        It drops a tenth of the runs at a time, since finding a dict's oldest is slow.
        """
        for record in coordinators:
            if not self.coordinators[record].is_worth_keeping():
                del self.coordinators[record]
        most = MAX_CELLS // self._shards
        for run in list(self.runs.values())[:-1] if self.cells > most else ():
            if self.cells <= most * 0.9:
                break
            self._evict(run)

    def age(self, now: float) -> None:
        for run in [run for run in self.runs.values() if run.touched < now - IDLE_SECONDS]:
            self._evict(run)
        if not self.runs:
            self.runs = {}  # a dict never gives back its slots
        self.copies = {run: copy for run, copy in self.copies.items() if copy.pattern.created >= now - IDLE_SECONDS}
        self.coordinators = {
            each.record: each for each in self.coordinators.values() if each.touched >= now - IDLE_SECONDS
        }

    def keep_only(self, partitions: Collection[str]) -> None:
        for run in [run for run in self.runs.values() if names.partition(run.id) not in partitions]:
            self._drop(run)
            run.forget_all_jobs()
            run.dissolve()
        self.copies = {run: copy for run, copy in self.copies.items() if names.partition(run) in partitions}
        self.coordinators = {
            each.record: each for each in self.coordinators.values() if names.partition(each.id) in partitions
        }

    def _evict(self, run: Run) -> None:
        if not run.asked:
            self._drop(run)
            run.dissolve()

    def _drop(self, run: Run) -> None:
        self.runs.pop(run.id, None)
        self.instructing.discard(run.id)
        self.cells -= run.weight
        run.weight = 0
