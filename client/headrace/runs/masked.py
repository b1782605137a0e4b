"""A run as the terminal and the pages show it: without its secrets, and with what people have settled."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from headrace.runs.events import Event, entries, event_of
from headrace.runs.nodes import Row
from headrace.runs.previews import Previews
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Message, NodeStatus, Status, Waiting
from headrace.runs.unknown_outcomes import UnknownOutcome, failed_family, unknown_outcomes
from headrace.store.connection import Connection
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.run_text import plain
from headrace_core.errors import Failure
from headrace_core.failures import is_unknown
from headrace_core.flow.graph import Call, Child, Receive, Token, Wait
from headrace_core.incidents import Uses
from headrace_core.plan import Plan
from headrace_core.records import Reason
from headrace_core.records.journal import Entry
from headrace_core.values import Codec, to_json
from headrace_core.values.display.masking import STARS, Masker, is_secret
from headrace_core.values.wire import without_positional

_MOST_FAILURES = 30
_MOST_RECORDED = 5
_MOST_FAILED_CALLS = 10

_NO_VALUE = Codec().encode(None)


class MaskedRun:
    def __init__(
        self,
        connection: Connection,
        snapshot: Snapshot,
        mark: str = STARS,
        run_secrets: RunSecrets | None = None,
        *,
        hides_tokens: bool = False,
    ) -> None:
        """`hides_tokens` is for a reader who may not act, since a wait's token lets anyone settle it."""
        self._connection = connection
        self._snapshot = snapshot
        self._mark = mark
        self._hides_tokens = hides_tokens
        self._run_secrets = run_secrets or connection.runs.secrets()
        self.masker = Masker(lambda: connection.patiently(lambda: set(self._secrets())), mark)

    @staticmethod
    def of(connection: Connection, run: str) -> "MaskedRun":
        return MaskedRun(connection, Snapshot(connection, run))

    def status(self) -> Status:
        status = replace(self._snapshot.status(), unread=self._unread())
        return replace(status, failure=self.failure(status.failure), waiting=list(map(self._wait, status.waiting)))

    def arguments(self) -> dict[str, Any]:
        """As JSON data. A large one is left out."""
        given = self._connection.patiently(self._run_secrets.arguments, self._snapshot.origin.arguments)
        masked: dict[str, Any] = plain(without_positional(given), self.masker)
        return masked

    def failed_arguments(self) -> dict[str, dict[str, Any]]:
        """Those of the first few calls that failed, by node, as JSON data."""
        snapshot, previews = self._snapshot, Previews(self._connection, self.masker)
        failed = (row for row in snapshot.rows if row.state == "failed" and isinstance(row.node.op, Call | Child))
        return {row.id: previews.inputs(row, snapshot.sources_of(row)) for row in islice(failed, _MOST_FAILED_CALLS)}

    def unsettled_arguments(self) -> dict[str, dict[str, Any]]:
        """Those of each of its own calls whose outcome is unknown, by node, as JSON data."""
        unsettled = set(self._snapshot.unsettled())
        return self.arguments_of([row for row in self._snapshot.rows if row.id in unsettled])

    def arguments_of(self, rows: list[Row]) -> dict[str, dict[str, Any]]:
        """Those of some of its calls, by node, as JSON data."""
        snapshot = self._snapshot

        def secrets() -> set[str]:
            """`_secrets` searches only the first few failed calls."""
            in_calls = (self._run_secrets.in_call(r.node.parts, _uses(r, snapshot)) for r in rows if r.node.parts)
            return set(self._secrets()).union(*in_calls)

        masker = Masker(lambda: self._connection.patiently(secrets), self._mark)
        return {row.id: Previews(self._connection, masker).inputs(row, snapshot.sources_of(row)) for row in rows}

    def events(self, *, failures: bool = False) -> list[Event]:
        """With values as JSON data. A secret that one of them carries is masked in all, since a refusal quotes it."""
        return self.events_of(entries(self._connection, self._snapshot, failures=failures))

    def events_of(self, found: list[Entry]) -> list[Event]:
        peek = self._run_secrets.peek
        earlier = partial(self._run_secrets.in_journal, found)
        masker = Masker(lambda: self._connection.patiently(lambda: {*self._secrets(), *earlier()}), self._mark)
        shown = []
        for entry in found:
            event = event_of(entry, peek)
            value, failure = masker.data(to_json(event.value)), event.failure and masker.failure(event.failure)
            if is_secret(entry.name):
                value, failure = self._mark, failure and replace(failure, message=self._mark)
            shown.append(replace(event, value=value, failure=failure, note=event.note and masker.text(event.note)))
        return shown

    def plan(self) -> Plan | None:
        return self._snapshot.plan(self.masker)

    def node(self, node: NodeStatus) -> NodeStatus:
        if not (node.failure or node.evidence):
            return node
        evidence = node.evidence and (self.masker.data(to_json(node.evidence[0])),)
        failure = self.failure(node.failure) if node.child else node.failure and self.masker.failure(node.failure)
        return replace(node, failure=failure, evidence=evidence)

    def failure(self, failure: Failure | None) -> Failure | None:
        """Mask a run's or a child's failure. The stored text of an unknown outcome asks for a settlement and a retry,
        so it is replaced once it has been settled, or if the run was cancelled or has a successor.
        """
        if failure is None:
            return None
        if is_unknown(failure):
            settled = [outcome for outcome in self._unknown_outcomes if outcome.settled]
            cancelled = self._snapshot.header and self._snapshot.header.state == "cancelled"
            is_over = cancelled or self._snapshot.has_successor
            said = list(map(self._recorded, settled[-_MOST_RECORDED:]))
            if self.unsettled:
                said.append(f"The outcome of {self.unsettled[0][1]} is still unknown. It is irreversible.")
            elif not is_over:
                said.append("Retry to go on.")
            if settled or (is_over and said):
                failure = replace(failure, message=" ".join(said), traceback="")
        return self.masker.failure(failure)

    @property
    def unsettled(self) -> list[tuple[str, str]]:
        """Each node whose outcome is unknown, after the id of its run: this one, or a child that failed it."""
        return [(outcome.run, outcome.row.id) for outcome in self._unknown_outcomes if not outcome.settled]

    @property
    def has_ended(self) -> bool:
        return bool(self._snapshot.header and self._snapshot.header.ended)

    @cached_property
    def _unknown_outcomes(self) -> list[UnknownOutcome]:
        return unknown_outcomes(self._connection, self._snapshot) if self.has_ended else []

    def _unread(self) -> list[Message]:
        """A message is masked as an argument of its name would be."""
        unread = self._snapshot.unread(self._run_secrets.peek)
        return [replace(m, value=self.masker.fields({m.name: to_json(m.value)})[m.name]) for m in unread]

    def _recorded(self, outcome: UnknownOutcome) -> str:
        row = outcome.row
        if row.failure:
            return f"A person recorded that {row.id} did not take effect ({row.failure.message})."
        result = json.dumps(self.masker.data(to_json(self._run_secrets.peek(row.value))), ensure_ascii=False)
        return f"A person recorded that {row.id} took effect, with the result {result:.200}."

    def _wait(self, wait: Waiting) -> Waiting:
        if self._hides_tokens:
            wait = replace(wait, token=None)
        if not (wait.prompt or wait.key or wait.misfit):
            return wait
        mask = self.masker.text
        return replace(wait, prompt=wait.prompt and mask(wait.prompt), key=mask(wait.key), misfit=mask(wait.misfit))

    def _secrets(self) -> Iterator[str]:
        """Search the run's parents, failed children and failed calls too: only they may name a value as a secret."""
        run_secrets = self._run_secrets
        yield from run_secrets.secrets(self._snapshot.origin.run)
        if batch := self._snapshot.origin.batch:  # Any item may be a secret to its caller.
            for item in batch.items:
                yield from run_secrets.in_value(item.value, named=True)
        for row in self._snapshot.rows if self._hides_tokens else ():
            if isinstance(row.node.op, Token) and row.value:
                yield from run_secrets.in_value(row.value, named=True)
        for member in failed_family(self._connection, self._snapshot):
            yield from run_secrets.secrets(member.origin.run)
            calls = (row for row in member.rows if isinstance(row.node.op, Call | Child))
            troubled = (row for row in calls if row.failure or row.waits_for(Reason.LIMIT))
            for row in islice(troubled, _MOST_FAILURES):
                yield from run_secrets.in_call(row.node.parts, _uses(row, member)) if row.node.parts else ()
            for row in member.rows:
                if isinstance(op := row.node.op, Wait | Receive) and row.value:
                    yield from run_secrets.in_value(row.value, is_secret(op.name))


def _uses(row: Row, snapshot: Snapshot) -> Uses:
    used = zip(row.node.uses, snapshot.sources_of(row), strict=True)
    return tuple((source.value, use.path) if source.value else (_NO_VALUE, b"") for use, source in used)
