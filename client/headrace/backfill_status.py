"""How far a schedule's backfills have got. Their runs are counted by tag, so the cost doesn't depend on how many."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Literal

from headrace.store.connection import Connection
from headrace_broker.history.copies import Query
from headrace_broker.history.reading import History
from headrace_broker.shards.store import LeftOut, ask_those_up
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.messages import RunState
from headrace_core.records.schedules import StoredBackfill

BackfillState = Literal["starting", "interrupted", "running", "finished", "unknown"]

_ENDED: tuple[RunState, ...] = ("succeeded", "failed", "cancelled")
_LISTED: tuple[RunState, ...] = ("running", "waiting", *_ENDED)
_ARRIVAL_SECONDS = 4
"""Allowed for a page's starts to reach their inboxes. It is less than the least time for which a run is kept."""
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
    """How many of those are in each state, with queued ones as running. Those that have expired are left out."""

    @property
    def progress(self) -> str:
        """Its runs in words, such as "7 started: 2 running, 5 succeeded"."""
        parts = [f"{count:,} {state}" for state, count in self.runs.items()]
        if self.state == "finished" and (gone := self.started - sum(self.runs.values())) > 0:
            parts.append(f"{gone:,} expired, archived or merged")
        return f"{self.started:,} started" + (f": {', '.join(parts)}" if parts else "")


class BackfillRuns:
    """The runs of some backfills, counted in each shard, and in the history database if some have left."""

    def __init__(self, connection: Connection, backfills: Sequence[StoredBackfill]) -> None:
        if not backfills:
            return
        self._connection, left_out = connection, LeftOut(connection.store)
        self._counts = self._in_store(backfills, _LISTED)
        self._is_partial, self._now = bool(left_out.count()), connection.patiently(connection.store.now)
        self._unseen_since = -math.inf
        if self._is_partial:
            return
        if empty := [each for each in backfills if self._is_recent(each) and not self._counts[each.tag]]:
            self._unseen_since = connection.runs.unseen_since() - _ARRIVAL_SECONDS
            self._counts |= self._in_store(empty, _LISTED)  # They may have arrived since they were counted.
        short = [each for each in backfills if sum(self._counts[each.tag].values()) < each.count]
        if short and connection.history:
            with suppress(HeadraceError):  # While the database is away, `progress` says how many aren't counted.
                self._add_archived(connection.history, short)

    def _in_store(
        self, backfills: Sequence[StoredBackfill], states: Sequence[RunState], since: float = -math.inf
    ) -> dict[str, dict[RunState, int]]:
        found: dict[str, dict[RunState, int]] = {each.tag: {} for each in backfills}
        store, wanted = self._connection.store, list(product(found, states))
        indexes = [names.tag_index(tag, state) for tag, state in wanted]
        shards = self._connection.patiently(lambda: ask_those_up(store, lambda shard: shard.count(indexes, since)))
        for (tag, state), *counts in zip(wanted, *shards, strict=True):
            if total := sum(counts):
                found[tag][state] = total
        return found

    def _add_archived(self, history: History, backfills: Sequence[StoredBackfill]) -> None:
        """A run may be in both places, so the database counts those that ended by some time, and the store the rest."""
        _, until = self._connection.runs.archived_span()
        later = self._in_store(backfills, _ENDED, math.nextafter(until, math.inf))
        self._counts |= self._in_store(backfills, _LISTED)
        for each in backfills:
            query = Query(_ENDED, tag=each.tag, since=each.began - _SILENT_SECONDS, until=until)
            archived, stored = history.archive.count_by_state(query), self._counts[each.tag]
            runs = {s: max(stored.get(s, 0), archived.get(s, 0) + later[each.tag].get(s, 0)) for s in _LISTED}
            for state in ("failed", "cancelled"):  # The copy of a retried run still has the state that it left.
                runs[state] = max(runs[state] - max(sum(runs.values()) - each.count, 0), stored.get(state, 0))
            self._counts[each.tag] = {state: count for state, count in runs.items() if count}

    def _is_recent(self, backfill: StoredBackfill) -> bool:
        return self._now - backfill.moved < _SILENT_SECONDS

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
        is_recent = self._is_recent(backfill)
        if backfill.resume is not None:
            return "starting" if is_recent else "interrupted"
        if "running" in runs or "waiting" in runs:
            return "running"
        if self._is_partial:
            return "unknown"
        may_be_in_inboxes = is_recent and not runs and backfill.moved >= self._unseen_since
        return "starting" if may_be_in_inboxes else "finished"
