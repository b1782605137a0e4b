"""Finds the finished runs that must go: those past their retention, and more to keep the store within a budget.

Only a partition's scheduler may delete its runs, but all partitions share the indexes. So each scheduler makes its own
pass through what has expired, and steps over the others' runs. None waits for another.
"""

import heapq
import math
from collections.abc import Collection, Iterator
from itertools import islice

from headrace_broker.flows import MOST_FLOWS, stored_flows
from headrace_broker.history.backlog import archived_until
from headrace_broker.paging import Page, pages
from headrace_broker.shards.view import LEAST_GRACE_SECONDS, place_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.flow.declarations.registry import Registry
from headrace_core.messages import FINISHED
from headrace_scheduler.deletion import Expired, Term, delete
from headrace_scheduler.history.leaving import may_leave
from headrace_scheduler.machine.step import Step

UNREAD_SECONDS = 5.0
"""Whatever a flow or a budget says, a result stays this long, for a caller who missed the push and must read it."""
_PAGE = 500
_PACE = 2
"""A step deletes the runs that ended in this many times the time that the last step took."""
_MOST_FOR_PACE = 4000
_FLOOD_RATE = 10_000
"""Runs that ended faster than so many a second are read in large pages. A busy store keeps each request waiting."""
_EARLY_SHARE = 0.05
"""Of the finished runs, how many may go early before the store is measured again."""
_MOST_EARLY = 8000
_REST_SECONDS = 5.0


class Retention:
    def __init__(self, app: Registry, store: Store, usual: float) -> None:
        self._app = app
        self._store = store
        self._usual = usual
        self._pass: Iterator[list[Expired]] | None = None
        self._deleted = False
        """Whether the latest pass has deleted anything."""
        self._rest = min(_REST_SECONDS, usual / 2)
        self._spare_until = self._last_step_at = 0.0
        self._lag = LEAST_GRACE_SECONDS + 1 if place_of(store)[1] > 1 else 0
        """The seconds until a deletion shows in the store's size. Across shards, blobs outlast their runs."""
        self._allowance, self._measure_at = 0, 0.0
        """How many more runs may go early, until the size counts again."""
        self._safe_until = 0.0
        """With a history database: it had every change from before this time when the pass began."""
        self.due = 0.0
        """When `go_on` is next wanted, on the store's clock."""

    def after_outage(self) -> None:
        """Callers have missed pushes, and couldn't read either. They get their time to do so again."""
        self._spare_until, self._pass = math.inf, None

    def go_on(self, partitions: Collection[str], busy: Collection[str], excess: float, step: Step) -> None:
        """Delete some of the runs of these partitions, except the `busy` ones, which this step has worked on.

        `excess` is the share of the store's contents that is over its budget.
        While a pass lasts, every step deletes more runs than it could have finished. Direct runs end without a step,
        so it also moves through the index more quickly than the clock does.
        """
        self._spare_until = min(self._spare_until, step.now + UNREAD_SECONDS)
        if step.now < self._spare_until or not partitions:
            self.due = step.now + self._rest
            return
        if self._pass is None:
            bounds = self._bounds(excess, step)
            if step.surroundings.archives:
                self._safe_until = archived_until(self._store, names.PARTITIONS, step.now)
                bounds = {term: min(bound, self._safe_until) for term, bound in bounds.items()}
            self._pass, self._deleted = self._read(bounds), False
            self._last_step_at = step.now
        wanted, ours = _PAGE + 2 * len(busy), list[Expired]()
        seconds, self._last_step_at = _PACE * (step.now - self._last_step_at), step.now
        for page in islice(self._pass, math.ceil(wanted / _PAGE) * len(names.PARTITIONS)):
            ours += [each for each in page if names.partition(each.run) in partitions and each.run not in busy]
            if not page:
                self._pass = None
                break
            seconds -= page[-1].since - page[0].since
            if len(ours) >= wanted and (seconds <= 0 or len(ours) >= _MOST_FOR_PACE):
                break
        if ours and step.surroundings.archives:
            ours = may_leave(self._store, ours, self._safe_until, step)
        if ours:
            delete(self._store, ours, self._usual, step)
            self._deleted = True
        self.due = step.now if self._pass or (excess and self._deleted) else step.now + self._rest

    def _read(self, bounds: dict[Term, float]) -> Iterator[list[Expired]]:
        """An empty page marks the end."""
        for term, bound in bounds.items():
            for page in pages(self._store, term.index, bound, _PAGE, size_after=_size_after):
                yield [Expired(names.run_of(record), since, term) for record, since in page]
        yield []

    def _bounds(self, excess: float, step: Step) -> dict[Term, float]:
        """For each index that has members: the time up to which they go."""
        terms = [*self._terms(step), Term(names.TOMBSTONES, None, self._usual)]
        counts = dict(zip(terms, self._store.count([term.index for term in terms]), strict=True))
        early = -math.inf
        if excess:
            finished = {term.index: n for term, n in counts.items() if term.state and n}
            early = self._end_of_oldest(finished, excess, step.now)
        now = step.now - self._app._repeat_seconds()
        return {term: max(now - term.seconds, early if term.state else -math.inf) for term in terms if counts[term]}

    def _terms(self, step: Step) -> Iterator[Term]:
        own, least = self._own_retentions(step), min(UNREAD_SECONDS, self._usual)
        for flow in stored_flows(self._store):
            seconds = max(own[flow], least) if flow in own else self._usual
            for state in FINISHED:
                kept = seconds if state == "succeeded" else max(seconds, self._usual)
                if state == "failed":
                    kept = max(own.get(names.ACTORS + flow, kept), least)
                yield Term(names.runs_index(flow, state), state, kept)

    def _own_retentions(self, step: Step) -> dict[str, float]:
        """By flow. They are stored too, so that a scheduler that lacks a flow doesn't delete its runs too soon.

        That of an actor's dead letters is under the name of the actor's action.
        """
        own = dict(self._store.scan(names.RETENTIONS, -math.inf, math.inf, MOST_FLOWS))
        stated = {flow.name: flow.retention for flow in self._app.runnables()}
        if broker := self._app.broker:
            ttl = broker.dead_message_ttl
            stated |= {names.ACTORS + actor: ttl and ttl / 1000 for actor in list(broker.actors)}
        for name, seconds in stated.items():
            if own.pop(name, None) != seconds:
                step.batch.scores[names.RETENTIONS][name] = seconds
            if seconds is not None:
                own[name] = seconds
        return own

    def _end_of_oldest(self, counts: dict[str, int], excess: float, now: float) -> float:
        """When the last of the runs that may go early ended.

        Where the size lags, deleting until it fits would leave no runs. So the excess goes at once, and then none.
        """
        if now >= self._measure_at:
            self._allowance = 1 + int(max(_EARLY_SHARE, excess if self._lag else 0) * sum(counts.values()))
        if not (size := min(_MOST_EARLY, self._allowance)):
            return -math.inf
        scans = (self._store.scan(index, -math.inf, now - UNREAD_SECONDS, size) for index in counts)
        if not (ends := [*islice(heapq.merge(*([ended for _, ended in scan] for scan in scans)), size)]):
            return -math.inf
        self._allowance, self._measure_at = self._allowance - len(ends), now + self._lag
        return ends[-1]


def _size_after(page: Page) -> int:
    return _MOST_FOR_PACE if len(page) > _FLOOD_RATE * (page[-1][1] - page[0][1]) else _PAGE
