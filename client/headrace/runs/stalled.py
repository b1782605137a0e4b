"""Lists of runs that agree with each run's own status.

The store files a run as running while it has a task out, though the task may be held by a limit, by another node's
lock or by a queue that no worker serves. Only its nodes tell, and reading those is what a survey rations.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace

from headrace.runs.listing import find_runs
from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Fleet, Snapshot
from headrace.runs.status import Summary
from headrace.runs.wait_text import in_brief
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Each, Graph
from headrace_core.messages import RunState
from headrace_core.values.display.masking import STARS, Masker

_NEWEST_RUNNING = 100
_MOST_NODES = 15_000


@dataclass(frozen=True, kw_only=True)
class Listed(Summary):
    waits: str
    """What follows the word "waiting", if it is."""


class Survey:
    """For one listing. Once its allowance of nodes is spent, runs keep the state that they are filed under."""

    def __init__(self, connection: Connection, mark: str = STARS) -> None:
        self._connection = connection
        self._mark = mark
        self._run_secrets = connection.runs.secrets()
        self._maskers: dict[str, Masker] = {}
        self._fleet = Fleet(connection)
        self._allowance = _MOST_NODES
        self._seen: dict[str, Listed] = {}

    def find(self, flow: str | None, state: RunState | None, tag: str | None) -> Iterator[Summary]:
        filed = find_runs(self._connection, flow, state, tag)
        if state not in ("running", "waiting"):
            return filed
        stalled = {run.id: run for run in self.stalled(flow, tag)}
        others = (run for run in filed if run.id not in stalled)
        if state == "running":
            return others
        return heapq.merge(others, stalled.values(), key=lambda run: run.created or 0, reverse=True)

    def stalled(self, flow: str | None, tag: str | None) -> list[Listed]:
        """Those of the newest runs filed as running that are in fact waiting."""
        running = list(find_runs(self._connection, flow, "running", tag, within=_NEWEST_RUNNING))
        return [run for run in self.describe(running) if run.state == "waiting"]

    def describe(self, runs: list[Summary]) -> list[Listed]:
        new = [run for run in runs if run.id not in self._seen]
        suspects = self._suspects([run.id for run in new if run.state == "running"])
        self._connection.patiently(self._run_secrets.fetch, [run.id for run in new])
        for run in new:
            plain = Listed(**vars(run), waits="")
            if run.failure:
                plain = replace(plain, failure=self.masker(run.id).failure(run.failure))
            worth_it = run.state in ("waiting", "failed") or run.id in suspects
            self._seen[run.id] = self._look(plain) if worth_it and self._allowance > 0 else plain
        return [self._seen[run.id] for run in runs]

    def masker(self, run: str) -> Masker:
        """It knows the secrets of the run's nodes too, if those have been read."""
        return self._maskers.get(run) or Masker(
            lambda: self._connection.patiently(self._run_secrets.secrets, run), self._mark
        )

    def _suspects(self, running: list[str]) -> set[str]:
        """All of them if some task has no worker. Otherwise, only those that are sure to be quick to read."""
        connection = self._connection
        if not running or not self._fleet.subqueues.issuperset(connection.patiently(connection.store.subqueues)):
            return set(running)
        graphs = connection.runs.small_graphs(running)
        return {id for id, graph in zip(running, graphs, strict=True) if graph and _is_small(graph)}

    def _look(self, run: Listed) -> Listed:
        try:
            snapshot = Snapshot(self._connection, run.id, self._fleet)
            shown = MaskedRun(self._connection, snapshot, self._mark, self._run_secrets)
            status = shown.status()
        except HeadraceError as error:
            if error.code not in ("run_not_found", "blob_missing", "blob_damaged"):
                raise
            return run
        self._allowance -= len(snapshot.rows)
        self._maskers[run.id] = shown.masker
        if run.failure and status.failure:
            return replace(run, failure=status.failure)
        return replace(run, state="waiting", waits=in_brief(status.waiting)) if status.state == "waiting" else run


def _is_small(graph: Graph) -> bool:
    return not any(isinstance(node.op, Each) for node in graph.nodes)
