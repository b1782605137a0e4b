"""How far a schedule's backfills have got. Their runs are counted by tag, so the cost doesn't depend on how many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Literal

from headrace.store.connection import Connection
from headrace_broker.shards.store import LeftOut, ask_those_up
from headrace_core import names
from headrace_core.messages import RunState
from headrace_core.records.schedules import StoredBackfill

BackfillState = Literal["starting", "interrupted", "running", "finished", "unknown"]

_LISTED: tuple[RunState, ...] = ("running", "waiting", "succeeded", "failed", "cancelled")
_SILENT_SECONDS = 60
"""A backfill whose client has asked for no page in this long is taken for interrupted."""


@dataclass(frozen=True)
class BackfillStatus:
    """A backfill that has started some runs, at one moment."""

    tag: str
    """The tag of the runs that it started. `client.runs(tag=...)` lists them."""
    state: BackfillState
    """`starting` until it has gone through its range, `running` until its runs have ended, and then `finished`.

    One is `interrupted` if its caller stopped partway, and `unknown` if a shard that may have its runs is down.
    """
    began: datetime
    """When it started its first run."""
    first: datetime
    """The first tick that it started."""
    last: datetime
    """The latest tick that it has started."""
    resume: datetime | None
    """While it is `starting` or `interrupted`, its next tick. `backfill(name, resume, end)` does the rest."""
    end: datetime
    """The end of its range."""
    repeat: bool
    """Whether it runs finished ticks again."""
    started: int
    """How many runs it has started."""
    runs: dict[RunState, int]
    """How many of those are in each state, with queued ones as running. Only runs that are in the store count."""

    @property
    def progress(self) -> str:
        """Its runs in words, such as "7 started: 2 running, 5 succeeded"."""
        parts = [f"{count:,} {state}" for state, count in self.runs.items()]
        if self.state == "finished" and (gone := self.started - sum(self.runs.values())) > 0:
            parts.append(f"{gone:,} expired, archived or merged")
        return f"{self.started:,} started" + (f": {', '.join(parts)}" if parts else "")


class BackfillRuns:
    """The runs of some backfills, counted in one request to each shard."""

    def __init__(self, connection: Connection, backfills: Sequence[StoredBackfill]) -> None:
        self._counts: dict[str, dict[RunState, int]] = {each.tag: {} for each in backfills}
        if not backfills:
            return
        store, wanted = connection.store, list(product(self._counts, _LISTED))
        indexes, left_out = [names.tag_index(tag, state) for tag, state in wanted], LeftOut(store)
        shards = connection.patiently(lambda: ask_those_up(store, lambda shard: shard.count(indexes)))
        for (tag, state), *counts in zip(wanted, *shards, strict=True):
            if total := sum(counts):
                self._counts[tag][state] = total
        self._is_partial, self._now = bool(left_out.count()), connection.patiently(store.now)

    def status(self, backfill: StoredBackfill, at: Callable[[float], datetime]) -> BackfillStatus:
        runs = self._counts[backfill.tag]
        return BackfillStatus(
            tag=backfill.tag,
            state=self._state(backfill, runs),
            began=at(backfill.began),
            first=at(backfill.first),
            last=at(backfill.last),
            resume=None if backfill.resume is None else at(backfill.resume),
            end=at(backfill.end),
            repeat=backfill.repeat,
            started=backfill.count,
            runs=runs,
        )

    def _state(self, backfill: StoredBackfill, runs: Mapping[RunState, int]) -> BackfillState:
        is_recent = self._now - backfill.moved < _SILENT_SECONDS
        if backfill.resume is not None:
            return "starting" if is_recent else "interrupted"
        if "running" in runs or "waiting" in runs:
            return "running"
        if self._is_partial:
            return "unknown"
        return "starting" if is_recent and not runs else "finished"  # Its runs may still be in their inboxes.
