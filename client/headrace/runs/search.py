"""Finding runs by their text, their time and their error."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeVar

from headrace.runs.drifted import DRIFTED_STATES, has_drifted
from headrace.runs.listing import STATES, archived, flow_names, listed_heads
from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.store.connection import Connection
from headrace.store.reader import PAGE, RunHead
from headrace_broker.history.copies import Query
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.run_text import error_names, folded, has_text
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow import checks
from headrace_core.flow.declarations.task_queue_hints import refuse_django_task
from headrace_core.messages import FINISHED, RunState
from headrace_core.records import Reason
from headrace_core.selection import Selection

T = TypeVar("T")

MOST_SCANNED = 20_000
"""The store has no index of text or errors, so a search reads runs one by one, and no more than this."""
_MOST_HEADS = 500_000
"""The same for a search by tenant alone, which needn't decode any value."""


class Found(list[T]):
    stopped_early = ""
    """If older runs may match too, why they weren't searched."""


@dataclass
class Search:
    flow: str | None = None
    state: RunState | None = None
    tag: str | None = None
    text: str | None = None
    since: float = -math.inf
    until: float = math.inf
    error: str | None = None
    tenant: str | None = None
    stopped_early: str = field(default="", init=False)
    """As `Found.stopped_early`, once `runs` has been read."""

    @staticmethod
    def of(
        flow: Any,
        state: Any,
        tag: Any,
        tenant: Any,
        text: Any = None,
        since: Any = None,
        until: Any = None,
        error: Any = None,
    ) -> "Search":
        """From what a user gave."""
        if isinstance(error, type) and issubclass(error, BaseException):
            error = error.__name__
        refuse_django_task(flow)
        flow = getattr(flow, "actor_name", flow)
        return Search(
            None if flow is None else checks.label("flow", getattr(flow, "name", flow), "unknown_flow"),
            checks.choice("state", state, STATES) if state else None,
            None if tag is None else checks.label("tag", tag),
            _phrase("text", text),
            -math.inf if since is None else checks.moment("since", since).timestamp(),
            math.inf if until is None else checks.moment("until", until).timestamp(),
            _phrase("error", error),
            None if tenant is None else checks.label("tenant", tenant),
        )

    @property
    def selection(self) -> Selection:
        return Selection(self.flow, self.tag, self.tenant)

    @property
    def _wants_drifted(self) -> bool:
        return self.error == Reason.PLAN_DRIFT and self.state in (None, *DRIFTED_STATES)

    def runs(self, connection: Connection, among: Sequence[RunState] = STATES) -> Iterator[Summary]:
        """Newest first: by their end if they have finished, and else by their start."""
        return (summary(*head) for _, head in self.matching(connection, self.candidates(connection, among), among))

    def matching(
        self, connection: Connection, candidates: Iterator[tuple[float, str]], among: Sequence[RunState] = STATES
    ) -> Iterator[tuple[float, RunHead]]:
        """Those that pass every filter but that of time, each once and in the order given."""
        listed = listed_heads(connection, candidates, self.flow, self._states(among), self.tag)
        heads = ((time, head) for time, head in listed if self.selection.matches(head.origin))
        while page := list(islice(heads, PAGE if self.text else 1)):
            secrets = connection.runs.secrets()
            if self.text:
                connection.patiently(secrets.fetch, [head.origin.parent for _, head in page])
            for time, head in page:
                if self._has_text(connection, head, secrets) and self._has_error(connection, head):
                    yield time, head

    def candidates(self, connection: Connection, among: Sequence[RunState]) -> Iterator[tuple[float, str]]:
        """The times and ids of the runs that may match, newest first.

        A history database searches faster than the store, which then is read only for the runs that it lacks.
        """
        states = self._states(among)
        flows, scans = (
            [self.flow] if self.flow else flow_names(connection),
            bool(self.text or self.error or self.tenant),
        )
        began, reached = connection.runs.archived_span() if connection.history and scans else (math.inf, math.inf)
        query = Query(states, self.flow, self.tag, self.text, self.since, self.until, self.error, self.tenant)
        copies = archived(connection, query, self._note_outage)
        first = list(islice(copies, 1))
        if not connection.history and any(state in FINISHED for state in states):
            self.stopped_early = connection.runs.unread_history()
        parts = [(states, self.since, self.until)]
        if began < reached and not self.stopped_early:
            ended = [state for state in states if state in FINISHED]
            parts = [
                ([state for state in states if state not in FINISHED], self.since, self.until),
                (ended, max(self.since, reached), self.until),
                (ended, self.since, min(self.until, began)),
            ]
        stored: Iterator[tuple[float, str]]
        stored = heapq.merge(*(connection.runs.newest(flows, s, self.tag, *span) for s, *span in parts), reverse=True)
        stored = connection.runs.with_moved(stored, flows, query, reached if len(parts) > 1 else -math.inf)
        yield from heapq.merge(self._bounded(stored) if scans else stored, chain(first, copies), reverse=True)

    def _states(self, among: Sequence[RunState]) -> list[RunState]:
        if self._wants_drifted:  # A retry takes these too, though they haven't failed.
            return [state for state in DRIFTED_STATES if self.state in (None, state)]
        states = [state for state in among if self.state in (None, state)]
        return [state for state in states if state in ("failed", "cancelled")] if self.error else states

    def _note_outage(self, error: HeadraceError) -> None:
        self.stopped_early = f"The search stopped early, without the runs that have left the store. {error.message}"

    def _bounded(self, candidates: Iterator[T]) -> Iterator[T]:
        most = MOST_SCANNED if self.text or self.error else _MOST_HEADS
        yield from islice(candidates, most)
        if next(candidates, None):
            self.stopped_early = (
                f"The search stopped early, after {most:,} runs, so older ones may match too. "
                "Narrow it by flow, tag or time."
            )

    def _has_text(self, connection: Connection, head: RunHead, secrets: RunSecrets) -> bool:
        return not self.text or connection.patiently(has_text, *head, secrets, self.text)

    def _has_error(self, connection: Connection, head: RunHead) -> bool:
        if not self.error:
            return True
        if self._wants_drifted:
            return has_drifted(connection, head.origin.run)
        if not (failure := head.header and head.header.failure):
            return False
        wanted = folded(self.error)
        if wanted in error_names(failure):
            return True
        if wanted not in folded(failure.message):
            return False
        try:  # What matched may be a secret, which only the whole run can tell.
            masker = MaskedRun.of(connection, head.origin.run).masker
            return wanted in folded(masker.text(failure.message))
        except HeadraceError as error:
            if is_outage(error):
                raise
            return False


def _phrase(option: str, given: object) -> str | None:
    """A number will do, since that is what an order's id often is."""
    text = str(given) if type(given) is int else given
    text = text.strip() if isinstance(text, str) else text
    return None if text is None or text == "" else checks.label(option, text)
