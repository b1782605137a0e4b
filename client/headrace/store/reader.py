"""Reading runs from the store. No other module of the client knows where a run's record or its indexes are."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from operator import methodcaller
from typing import NamedTuple, Protocol, TypeVar

from headrace.errors import not_found
from headrace.store.answer_marks import ANSWERED, mark_of
from headrace_broker.batch import ORIGIN
from headrace_broker.blobs import Blobs
from headrace_broker.flows import stored_flows
from headrace_broker.history import backlog
from headrace_broker.history.copies import Query
from headrace_broker.history.reading import History
from headrace_broker.paging import descending, pages
from headrace_broker.run_secrets import RunSecrets
from headrace_broker.shards.store import ask_shard_of, in_full
from headrace_broker.store import RecordReader, Store
from headrace_core import addresses, names
from headrace_core.errors import HeadraceError
from headrace_core.failures import failure
from headrace_core.flow.graph import Graph
from headrace_core.flow.turns import append
from headrace_core.identity import owner
from headrace_core.messages import FINISHED, Message, Outcome, RunState, Served, Submission, unpack_submission
from headrace_core.messages.keys import ToKey
from headrace_core.packing import Unreadable, unstow
from headrace_core.records import (
    GRAPH,
    HALT,
    HEADER,
    NODE,
    SIGNAL,
    Header,
    NodeRecord,
    unpack_graph,
    unpack_header,
    unpack_node,
    unpack_signal,
)
from headrace_core.records.fans import queued_in_fans
from headrace_core.records.journal import Entry, entries_in
from headrace_core.records.keys import SEATS, unpack_seats
from headrace_core.records.mailboxes import MAILBOX, MailboxState, unpack_mailbox, unpack_page, unread_in
from headrace_core.records.streams import STREAM, StoredItem, Stream, unpack_item, unpack_stream
from headrace_core.records.turns import SPARE, TURN, Spare, numbered, unpack_spare, unpack_turn

T = TypeVar("T")

PAGE = 200
UNREAD = "outcome_unread"
"""In the data of a failure that isn't the run's own, but says why its outcome couldn't be read."""
_MOST_ARRIVING = 1000
_LONGEST_STEP_SECONDS = 15.0
"""A run's times are those at which a scheduler's step began, so they may be this much earlier than its commit."""
_SKEW_SECONDS = 1.0
"""How far apart the clocks of a cluster's primaries may be."""


class Retrying(Protocol):
    """Calls an operation, and repeats it through a short outage."""

    def __call__(self, operation: Callable[..., T], /, *arguments: object) -> T: ...


class RunHead(NamedTuple):
    """A run without its graph and nodes."""

    origin: Submission
    header: Header | None
    """`None` until a scheduler has seen the run."""

    @property
    def state(self) -> RunState:
        return self.header.state if self.header else "queued"


class StoredRun:
    """The whole record of a run, as one read found it. The graph and the nodes are decoded when asked for."""

    def __init__(self, fields: Mapping[str, bytes], blobs: Blobs) -> None:
        self._fields = fields
        self._blobs = blobs
        self.origin, self.header = _head(fields[ORIGIN], fields.get(HEADER))
        self.halted = HALT in fields
        """Someone has cancelled it, though no scheduler may have seen that yet."""

    @cached_property
    def graph(self) -> Graph | None:
        """The graph of the current round, once that has been planned."""
        data = self._fields.get(GRAPH)
        if data is None:
            return None
        graph = unpack_graph(unstow(data, self._blobs.load))
        for turn in numbered(self._fields, TURN).values() if self.header and self.header.grew else ():
            append(graph, unpack_turn(unstow(turn, self._blobs.load)))
        return graph

    @property
    def successor(self) -> str:
        return self.mailbox.successor

    @cached_property
    def mailbox(self) -> MailboxState:
        return unpack_mailbox(self._fields[MAILBOX]) if MAILBOX in self._fields else MailboxState()

    def has_answer(self, signal_key: str) -> bool:
        return SIGNAL + signal_key in self._fields and unpack_signal(self._fields[SIGNAL + signal_key]).answer

    @cached_property
    def answer_marks(self) -> set[str]:
        return {name for name in self._fields if name.startswith(ANSWERED)}

    def unrepeated(self) -> dict[int, Spare]:
        """By serial number, the calls whose effects stand, and which a retry has taken out of the graph."""
        stored = numbered(self._fields, SPARE) if self.header and self.header.grew else {}
        return {serial: spare for serial, data in stored.items() if (spare := unpack_spare(data)).subject}

    def unread(self) -> list[Message]:
        """The messages in the mailbox. Once the run has a successor they belong to that run, so there are none."""
        if MAILBOX not in self._fields or self.successor:
            return []
        pages = self.mailbox.pages
        paged = (message for page in pages for message in unpack_page(unstow(page.stored, self._blobs.load)))
        return sorted([*unread_in(self._fields), *paged], key=lambda message: message.serial)

    def node(self, legs: addresses.Legs, index: int, role: str = "") -> NodeRecord | None:
        """The record of a node, or with `role` that of its undo or merge. A node that hasn't moved yet has none."""
        address = f"{addresses.prefix(legs)}{index}{role and ':'}{role}"
        if data := self._fields.get(NODE + address):
            return unpack_node(data, self.graph.nodes[index].op) if self.graph else None
        return self._queued_in_fans.get(address)

    @cached_property
    def _queued_in_fans(self) -> Mapping[str, NodeRecord]:
        return queued_in_fans(self._fields)


class RunReader:
    def __init__(self, store: Store, blobs: Blobs, retrying: Retrying, history: History | None = None) -> None:
        self._store = store
        self._history = history
        self._records: RecordReader = history or store
        self._blobs = blobs
        self._retrying = retrying

    def load(self, run: str) -> StoredRun:
        """The run with this id or, if that start is served by another run, that one."""
        (fields,) = self._retrying(self._records.load, [names.run_record(run)])
        if ORIGIN not in fields:
            raise not_found(run)
        stored = StoredRun(fields, self._blobs)
        return self.load(stored.header.served_by) if stored.header and stored.header.served_by else stored

    def serving(self, run: str) -> str:
        """The id of the run that serves a start, as far as a scheduler has decided that."""
        (head,) = self.heads([run])
        return (head and head.header and head.header.served_by) or run

    def receiving(self, key: str) -> str | None:
        """The run that would get a `client.send` for a key. That may be the successor of its holder."""
        (seats,) = self._retrying(self._store.read, [ToKey.prefix + key], SEATS)
        holder = unpack_seats(seats).holder if seats else None
        run, ended = holder.run if holder else "", None
        while run:
            origin, header, mailbox = self._retrying(self._store.pick, names.run_record(run), [ORIGIN, HEADER, MAILBOX])
            if origin is None:
                return ended
            if header is None or unpack_header(header).state not in FINISHED:
                return run
            state = unpack_mailbox(mailbox) if mailbox else MailboxState()
            if state.held_until:
                return run
            run, ended = state.successor, run
        return None

    def arriving(self, flow: str, key: str) -> tuple[str | None, bool]:
        """The oldest start for a key that is still listed as queued, as one is until the key has answered it.

        It looks only among the flow's newest in the key's shard, and also tells whether those were all.
        """
        index = names.runs_index(flow, "queued")
        mark, newest_of = names.beside(key, ""), methodcaller("top", [index], -math.inf, math.inf, _MOST_ARRIVING)
        newest = self._retrying(ask_shard_of, self._store, mark, newest_of)
        since = {names.run_of(record): score for record, score in newest if record.endswith(mark)}
        starts = [start for start in self.origins(list(since)) if start and start.key == key] if since else []
        oldest = min(starts, key=lambda start: (since[start.run], start.order), default=None)
        return oldest.run if oldest else None, len(newest) < _MOST_ARRIVING

    def origins(self, runs: Sequence[str]) -> list[Submission | None]:
        """What each run was started with, or `None` if there is no such run."""
        return [unpack_submission(data) if data else None for data in self._retrying(self._read, runs, ORIGIN)]

    def not_in_store(self, runs: Sequence[str]) -> list[str]:
        """It never asks the history database."""
        origins = self._retrying(self._store.read, [*map(names.run_record, runs)], ORIGIN)
        return [run for run, origin in zip(runs, origins, strict=True) if origin is None]

    def heads(self, runs: Sequence[str]) -> list[RunHead | None]:
        origins, headers = (self._retrying(self._read, runs, field) for field in (ORIGIN, HEADER))
        return list(map(_readable_head, origins, headers))

    def outcomes(self, runs: Sequence[str]) -> list[Outcome | Served | None]:
        """How each run ended, or `None` while it is unfinished. A run that doesn't exist fails with `run_not_found`.

        This raises at once in an outage, because the listener reads again after it has reconnected.
        """
        try:
            return self._outcomes(runs, self._records)
        except HeadraceError as error:
            if not error.code.startswith("history_"):
                raise
            # One run that needs the database mustn't hide the outcomes of those that don't.
            why = failure(error.code, error.message, **{UNREAD: True})
        found = self._outcomes(runs, self._store)
        left = (("run_not_found", ""), ("run_expired", ""))
        return [
            Outcome(each.run, "failed", failure=why)
            if isinstance(each, Outcome) and each.failure and (each.failure.code, each.failure.message) in left
            else each
            for each in found
        ]

    def _outcomes(self, runs: Sequence[str], records: RecordReader) -> list[Outcome | Served | None]:
        headers = records.read([*map(names.run_record, runs)], HEADER)
        unseen = [run for run, header in zip(runs, headers, strict=True) if header is None]
        origins = records.read([*map(names.run_record, unseen)], ORIGIN) if unseen else []
        gone = {run for run, origin in zip(unseen, origins, strict=True) if origin is None}
        return [_outcome(run, header, run in gone) for run, header in zip(runs, headers, strict=True)]

    def stream(self, run: str) -> tuple[Header | None, Stream | None]:
        """A run's header and the extent of its stream, as of one moment."""
        header, stream = self._retrying(self._records.pick, names.run_record(run), [HEADER, STREAM])
        if header is None and self.origins([run]) == [None]:
            raise not_found(run)
        return unpack_header(header) if header else None, unpack_stream(stream) if stream else None

    def answered(self, run: str, tokens: Sequence[str]) -> list[bool]:
        """For the token of each open question, `Waiting.answered`."""
        return list(map(bool, self._retrying(self._store.pick, names.run_record(run), list(map(mark_of, tokens)))))

    def items(self, run: str, offsets: range) -> list[StoredItem | None]:
        stored = self._retrying(self._records.pick, names.stream_record(run), list(map(str, offsets)))
        return [unpack_item(data) if data else None for data in stored]

    def journal(self, run: str, header: Header) -> list[Entry]:
        """Oldest first. Of a long one, the store has only the latest entries, and a history database the rest."""
        entries = entries_in(self._retrying(self._records.load, [names.journal_record(run)])[0])
        if self._history and len(entries) < sum((header.journal or {}).values()):
            merged = {entry.serial: entry for entry in (*self._history.archive.entries(run, header.created), *entries)}
            entries = [merged[serial] for serial in sorted(merged)]
        return entries

    def earlier_round(self, origin: Submission, header: Header, round: int) -> StoredRun | None:
        """A round that has handed over. Only an app with a history database keeps those."""
        (fields,) = self._retrying(self._store.load, [names.round_record(owner(origin.secret, round))])
        if not fields and self._history and (copy := self._history.archive.round(origin.run, header.created, round)):
            fields = copy.records[names.run_record(origin.run)]
        return StoredRun(fields, self._blobs) if fields else None

    def archived(self, query: Query) -> Iterator[tuple[float, str]]:
        """As `newest`, from the history database. A run may be in both, and may have been retried since its copy."""
        if self._history and (states := [state for state in query.states if state in FINISHED]):
            yield from self._history.archive.newest(query._replace(states=states))

    def unread_history(self) -> str:
        """What to tell the user, if the app's runs leave for a database that this client wasn't given."""
        if self._history or self._retrying(backlog.copying_since, self._store) == math.inf:
            return ""
        return "Older runs are in the app's history database, which wasn't read. Set HEADRACE_HISTORY to its URL."

    def archived_span(self) -> tuple[float, float]:
        """The history database has every run that ended between these times."""
        now = self._retrying(self._store.now)
        until = self._retrying(backlog.archived_until, self._store, names.PARTITIONS, now)
        return self._retrying(backlog.copying_since, self._store), until

    def secrets(self) -> RunSecrets:
        """A reader of the secrets in runs' arguments. It remembers them, so make one for each page or command."""
        return RunSecrets(self._records, self._blobs)

    def flows(self) -> list[str]:
        """The flows of which a scheduler has seen a run."""
        return self._in_full(stored_flows, self._store)

    def count(self, flows: Iterable[str], state: RunState, since: float = -math.inf, until: float = math.inf) -> int:
        return sum(self._retrying(self._store.count, [names.runs_index(flow, state) for flow in flows], since, until))

    def newest(
        self,
        flows: Sequence[str],
        states: Sequence[RunState],
        tag: str | None,
        since: float = -math.inf,
        until: float = math.inf,
    ) -> Iterator[tuple[float, str]]:
        """The times and ids of runs that may match, newest first, read a page at a time.

        The indexes by flow or those by tag are read, whichever are smaller, so the caller must check each run.
        A run that ends or is retried between two pages may be left out, unless this is given to `with_moved`.
        """
        if not states:
            return iter(())
        # A run moves between the indexes of its flow or its tag, so those are read as one.
        groups = [frozenset(names.runs_index(flow, state) for state in states) for flow in flows]
        tagged = frozenset(names.tag_index(tag, state) for state in states) if tag else frozenset()
        indexes = [*chain(*groups, tagged)]
        counts = dict(zip(indexes, self._retrying(self._store.count, indexes), strict=True))
        sizes = {group: sum(counts[index] for index in group) for group in (*groups, tagged)}
        if tag and sizes[tagged] <= sum(sizes[group] for group in groups):
            groups = [tagged]
        # The counts aren't of one moment, so those that seem empty are read too, in one request.
        empty = [index for group in groups if not sizes[group] for index in group]
        parts = filter(None, [*(list(group) for group in groups if sizes[group]), empty])
        return heapq.merge(*(self._newest(part, since, until) for part in parts), reverse=True)

    def with_moved(
        self, listed: Iterator[tuple[float, str]], flows: Sequence[str], query: Query, ended_since: float = -math.inf
    ) -> Iterator[tuple[float, str]]:
        """What `listed` gives, and then the runs that it missed because they ended or were retried meanwhile.

        Either gives a run another time, and so another place in the list. `listed` must have read no page yet.
        The caller has another source for the runs that ended before `ended_since`.
        """
        began, given = self._retrying(self._store.now), set[str]()
        for entry in listed:
            given.add(entry[1])
            yield entry
        moved = (
            run
            for run in self._moved(flows, query, max(began - _LONGEST_STEP_SECONDS, ended_since))
            if run not in given
        )
        while page := list(dict.fromkeys(islice(moved, PAGE))):
            given.update(page)
            for run, head in zip(page, self.heads(page), strict=True):
                if head and head.header and head.header.created <= began:
                    time = head.header.ended or head.header.created
                    if query.since <= time <= query.until:
                        yield time, run

    def _moved(self, flows: Sequence[str], query: Query, since: float) -> Iterator[str]:
        """Retries are read last, so a run that leaves the finished ones while those are being read is found too."""
        finished = [state for state in query.states if state in FINISHED]
        yield from (run for _, run in self.newest(flows, finished, query.tag, max(since, query.since), query.until))
        yield from self.retried(since)

    def retried(self, since: float) -> list[str]:
        found = self._retrying(lambda: list(chain(*pages(self._store, names.RETRIED, math.inf, PAGE, since))))
        return [names.run_of(record) for record, _ in found]

    def settled_until(self) -> float:
        """A recent time, such that every run whose end is no later is already listed as finished.

        A step that has yet to be committed began after its events arrived, and those are still in their inboxes.
        """
        now, ages = self._retrying(self._store.now), self._in_full(self._store.inbox_ages, names.PARTITIONS)
        return now - min(max(ages.values(), default=0) + _SKEW_SECONDS, _LONGEST_STEP_SECONDS)

    def unseen_since(self) -> float:
        """A scheduler has seen every start that reached the store before this time."""
        now, ages = self._retrying(self._store.now), self._in_full(self._store.inbox_ages, names.PARTITIONS)
        deferred = any(self._retrying(self._store.count, [*map(names.intake, names.PARTITIONS)]))
        return -math.inf if deferred else now - max(ages.values(), default=0) - 1

    def maybe_unseen(self, flows: Sequence[str]) -> Iterator[str]:
        """The unfinished runs that are so new that no scheduler may have seen them yet."""
        since = self.unseen_since()
        return (run for _, run in takewhile(lambda each: each[0] >= since, self.newest(flows, ["queued"], None)))

    def waiting_for_people(self, offset: int, limit: int) -> list[tuple[float, str]]:
        """The runs that need an answer or an approval, longest first, each after the time when it began to wait."""
        found = self._retrying(partial(self._store.scan, names.ATTENTION, -math.inf, math.inf, limit, offset=offset))
        return [(since, names.run_of(record)) for record, since in found]

    def waking(self, within: float, limit: int) -> list[str]:
        """The runs whose timers fire within so many seconds, and at most `limit` of each partition."""
        scan, until = partial(self._retrying, self._store.scan), self._retrying(self._store.now) + within
        due = (record for each in names.PARTITIONS for record, _ in scan(names.timers(each), -math.inf, until, limit))
        return [run for record in due if (run := names.run_of(record)) != record]  # The others are coordinators.

    def _in_full(self, operation: Callable[..., T], *arguments: object) -> T:
        """A list rests on this read. If it went without a shard that then came back, the list could lack runs."""
        with in_full(self._store):
            return self._retrying(operation, *arguments)

    def _newest(self, indexes: Sequence[str], low: float, high: float) -> Iterator[tuple[float, str]]:
        top = partial(self._retrying, self._store.top, indexes, low)
        return ((score, names.run_of(record)) for record, score in descending(top, high, PAGE))

    def _read(self, runs: Sequence[str], field: str) -> list[bytes | None]:
        return self._records.read([names.run_record(run) for run in runs], field)


def _head(origin: bytes, header: bytes | None) -> RunHead:
    return RunHead(unpack_submission(origin), unpack_header(header) if header else None)


def _readable_head(origin: bytes | None, header: bytes | None) -> RunHead | None:
    """One run that can't be read mustn't spoil a list. Asking for it by its id says what is wrong with it."""
    try:
        return _head(origin, header) if origin else None
    except Unreadable:
        return None


def _outcome(run: str, data: bytes | None, gone: bool) -> Outcome | Served | None:
    if gone:
        return Outcome(run, "failed", failure=failure("run_not_found", ""))
    try:
        if data is None or (header := unpack_header(data)).state not in FINISHED:
            return None
    except Unreadable as error:
        return Outcome(run, "failed", failure=failure(error.code, error.message))
    if header.served_by:
        return Served(run, header.served_by)
    if header.expired and header.stop:  # Its archived copy couldn't be decrypted.
        return Outcome(run, "failed", failure=failure(header.stop.code, header.stop.message, **{UNREAD: True}))
    if header.expired:
        return Outcome(run, "failed", failure=failure("run_expired", ""))
    return Outcome(run, header.state, header.value, header.failure)
