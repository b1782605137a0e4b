"""Reading a run's stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from headrace.errors import expired
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.messages import FINISHED, RunState
from headrace_core.packing import Damaged
from headrace_core.records import Reason
from headrace_core.records.streams import Revised, Stream
from headrace_core.values import blobs_in

_PAGE = 500
_PAGE_BYTES = 4 << 20


@dataclass(frozen=True)
class StreamItem:
    """One value that a run has emitted, as `Run.stream` gives it."""

    offset: int
    """Its place in the stream, from 0 and without gaps. To resume, give the last one that was read as `after`."""
    node: str
    """The id of the node that emitted it."""
    attempt: int
    """The attempt that emitted it, from 1. A node that is tried again emits again, under a higher number."""
    value: Any
    """What was emitted."""
    round: int = 1
    """The run's round, from 1. Each round has its own nodes, and may use the ids of an earlier one again."""


@dataclass(frozen=True)
class Revision:
    """Of the items that one node has emitted so far, show only those whose `attempt` is `keep`.

    `Run.stream(revisions=True)` gives one when a retry or a replan changes which items stand.
    """

    round: int
    """As in `StreamItem`."""
    node: str
    """As in `StreamItem`."""
    keep: int | None
    """`None` hides them all. A number brings some back, because the new plan has reused that attempt's outcome."""


@dataclass(frozen=True)
class Questions:
    """The questions that a run has open, as `Run.stream(questions=True)` gives them. Each replaces the one before."""

    open: list[Waiting]
    """As in `Status.waiting`, each with its `prompt` and `token`."""
    stalled: bool = False
    """The run has drifted: some of it can't go on until it is replanned, or code that fits it is deployed."""


class StreamReader:
    """`read` never waits. When it gives nothing and the stream hasn't `ended`, wait for `news` and read again."""

    def __init__(self, connection: Connection, run: str, after: int | None, *, revisions: bool = False) -> None:
        if after is not None and (type(after) is not int or after < -1):
            raise checks.invalid("after", after, "the offset of an item, or None", "invalid_offset")
        self.connection = connection
        self._run = run
        self._next = None if after is None else after + 1
        self._outcome = connection.listener.promise(run)
        self.news = connection.listener.news_of(run)
        self.ended: RunState | None = None
        """How the run ended, once all its items have been read."""
        self._wants_revisions = revisions
        self._revised_at: tuple[int, dict[str, int]] = -1, {}
        """The offset before which it last gave revisions, and what they were."""
        self._asked, self._stalled = 0, False
        self._questions: Questions | None = None
        self._questions_read_at: tuple[int, bool, RunState | None] | None = None

    def follow(self, questions: bool) -> Iterator[StreamItem | Revision | Questions]:
        while True:
            yield from (items := self.read())
            if questions and not items and self.may_have_new_questions:
                yield from self.new_questions()
            if self.ended:
                return
            if not items:
                self.connection.wait(self.news, self.connection.look_seconds)

    def read(self) -> list[StreamItem | Revision]:
        """The next few items. After `stream_trimmed`, the next call goes on with the oldest that is kept."""
        connection = self.connection
        self.news = connection.listener.news_of(self._run)  # First, so that nothing after this read goes unnoticed.
        header, stream = connection.runs.stream(self._run)
        if header and header.served_by:
            self._run, self._outcome = header.served_by, connection.listener.promise(header.served_by)
            return self.read()
        if header and header.expired:
            raise expired(self._run, "stream")
        self._asked, self._stalled = (stream.asked, stream.stalled) if stream else (0, False)
        oldest, end = (stream.segments[0].first, stream.end) if stream else (0, 0)
        start = oldest if self._next is None else self._next
        if start < oldest:
            self._next = oldest
            message = (
                f"The stream of run {self._run} is full, so items {start:,} to {oldest - 1:,} have been dropped. "
                f"Go on with after={oldest - 1}."
            )
            raise HeadraceError("stream_trimmed", message, {"oldest": oldest})
        if start < end:
            return self._page(range(start, min(end, start + _PAGE)), stream)
        if stream and (revisions := self._revisions(end, stream.revised)):
            return [*revisions]
        self._next, self.ended = start, header.state if header and header.state in FINISHED else None
        if self._questions and (open := self._questions.open):  # No scheduler is there to announce a queued answer.
            answered = connection.runs.answered(self._run, [wait.token or "" for wait in open])
            if answered != [wait.answered for wait in open]:
                self._questions_read_at = None
        if not self.ended:  # Ask for the outcome to be pushed, since word of the stream goes to the same channel.
            connection.reread(self._outcome) if self._outcome.notice else connection.refresh([self._outcome])
        return []

    @property
    def may_have_new_questions(self) -> bool:
        """As of the last `read`."""
        return self._questions_read_at != (self._asked, self._stalled, self.ended)

    def new_questions(self) -> list[Questions]:
        """The open questions, unless they are those that it gave last. Tokens are never stored in the stream."""
        waits = [] if self.ended else Snapshot(self.connection, self._run).status().waiting
        open = [wait for wait in waits if wait.reason is Reason.PERSON]
        before, self._questions = self._questions, Questions(open, self._stalled and not self.ended)
        self._questions_read_at = self._asked, self._stalled, self.ended
        return [] if self._questions == before else [self._questions]

    def is_held(self) -> bool:
        """Whether it `ended` only for now. It goes on after a retry, which may have come."""
        if self.ended != "failed":
            return False
        status = Snapshot(self.connection, self._run).status()
        return status.held or status.state != "failed"

    def _revisions(self, offset: int, revised: Revised | None) -> list[Revision]:
        """Those just before an offset, less any that it gave while that was the end of the stream."""
        if not (revised and self._wants_revisions):
            return []
        given = self._revised_at[1] if self._revised_at[0] == offset else {}
        self._revised_at = offset, revised.kept
        news = ((node, keep) for node, keep in revised.kept.items() if given.get(node) != keep)
        return [Revision(revised.round + 1, node, keep or None) for node, keep in news]

    def _page(self, offsets: range, extent: Stream | None) -> list[StreamItem | Revision]:
        items, size, last = list[StreamItem | Revision](), 0, -1
        for offset, stored in zip(offsets, self.connection.runs.items(self._run, offsets), strict=True):
            if stored is None or size > _PAGE_BYTES:
                break
            value = self.connection.decode(stored.value)
            if stored.revised:
                items += self._revisions(offset, stored.revised)
            items.append(StreamItem(last := offset, stored.node, stored.attempt, value, stored.round + 1))
            size += sum(length for _, length in blobs_in(stored.value))
        if items:
            self._next = last + 1
        elif self.connection.runs.stream(self._run)[1] == extent:  # So the item wasn't dropped just now.
            raise Damaged("A run's stream", f"it lacks item {offsets[0]}")
        return items or self.read()
