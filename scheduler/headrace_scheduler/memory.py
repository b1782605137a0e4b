"""The runs and gates that a scheduler has in memory. It is only a cache: any of them can be loaded again."""

from collections.abc import Collection

from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import is_outage
from headrace_core.failures import failure
from headrace_core.messages import FINISHED
from headrace_scheduler.machine import rounds, storage
from headrace_scheduler.machine.gates import Gate
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

MAX_CELLS = 250_000
"""With each run counted as a few more. Past it, those touched longest ago are dropped."""
IDLE_SECONDS = 30.0
_RUN_WEIGHT = 8
_SMALL = 32
"""A waiting run with no more cells than this is dropped at once, since it is cheap to load."""


class Memory:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.runs: dict[str, Run] = {}
        """Least recently touched first."""
        self.gates: dict[str, Gate] = {}
        self._cells = 0

    def load(self, runs: Collection[str], gates: Collection[str], step: Step) -> None:
        records = [*map(names.run_record, runs), *map(names.gate_record, gates)]
        loaded = self._store.load(records)
        for id, fields in zip(runs, loaded, strict=False):
            run = None
            try:
                if run := storage.load(fields):
                    self.runs[id] = run
                    storage.restore(run, fields, step)
            except Exception as error:
                if is_outage(error):
                    raise
                step.log.append(("damaged run", {"run": id, "error": str(error)}))
                if run:
                    run.reset()
                    run.timer_fired = True
                    why = failure("damaged_record", f"What the store has of this run can't be read: {error}")
                    rounds.abandon(run, why, storage.readable(fields), step)
        for gate, fields in zip(gates, loaded[len(runs) :], strict=True):
            self.gates[gate] = Gate(gate, fields)

    def keep_or_drop(self, run: Run, now: float) -> None:
        """Keep a run that has just been saved, or let it go. It is not loaded again before the commit."""
        self._drop(run)
        state = run.header.state
        if state in FINISHED or (state == "waiting" and run.size <= _SMALL):
            run.dissolve()
            return
        run.weight, run.touched = run.size + _RUN_WEIGHT, now
        self._cells += run.weight
        self.runs[run.id] = run

    def trim(self) -> None:
        """Call when all runs have been saved. It drops a tenth at a time, since finding a dict's oldest is slow."""
        if self._cells <= MAX_CELLS:
            return
        for run in list(self.runs.values())[:-1]:
            if self._cells <= MAX_CELLS * 0.9:
                break
            self._drop(run)
            run.dissolve()

    def age(self, now: float) -> None:
        for run in [run for run in self.runs.values() if run.touched < now - IDLE_SECONDS]:
            self._drop(run)
            run.dissolve()
        if not self.runs:
            self.runs = {}  # a dict never gives back its slots

    def keep_only(self, partitions: Collection[str]) -> None:
        for run in [run for run in self.runs.values() if names.partition(run.id) not in partitions]:
            self._drop(run)
        self.gates = {name: gate for name, gate in self.gates.items() if names.partition(name) in partitions}

    def _drop(self, run: Run) -> None:
        self.runs.pop(run.id, None)
        self._cells -= run.weight
        run.weight = 0
