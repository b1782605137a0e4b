"""What the pages and the API both show."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any, Generic, TypeVar

from headrace.runs.cursors import Cursor, Pager
from headrace.runs.describing import Describer, Listed
from headrace.runs.listing import STATES, count_runs
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import Row, mark, node_status
from headrace.runs.previews import MASK, Previews
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import NodeStatus, Status, Summary, Waiting, moment
from headrace.runs.stream import StreamItem
from headrace.runs.why import explain
from headrace.ui.filters import search_of
from headrace.ui.visit import Visit, invalid
from headrace_broker.cache import ResultCache
from headrace_broker.history.copies import Query
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import GLUE, Call, Wait
from headrace_core.records import Reason
from headrace_core.values.display.masking import is_secret

T = TypeVar("T")
NodeT = TypeVar("NodeT", bound=Row | NodeStatus)

_DEEPEST_RUN = 10_000
"""The largest offset in a list of runs. Reaching a page means reading all the pages before it."""
_WAITS_A_RUN = 10
_LISTED_BYTES = 2048
_SEARCH_SECONDS = 2.0
"""How long a list searches large arguments for secrets. After that it leaves out the arguments that would need it."""


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    offset: int
    limit: int
    next: int | None
    """The offset of the page after this one."""


@dataclass(frozen=True, kw_only=True)
class ListedRun(Listed):
    arguments: dict[str, Any]
    cancelling: bool


@dataclass(frozen=True)
class RunsPage(Page[ListedRun]):
    stopped_early: bool
    """Older runs may match too. Narrower filters reach them."""


@dataclass(frozen=True)
class CursorPage:
    items: list[ListedRun]
    limit: int
    next_cursor: str | None
    stopped_early: bool


@dataclass(frozen=True, kw_only=True)
class RunDetail(Status):
    arguments: dict[str, Any]
    result: Any
    paused: bool
    cancelling: bool
    expired: bool
    may_replan: bool
    unsettled: list[str]
    """The nodes whose outcome a person must record before the run can be retried."""
    correctable: list[str]
    """The nodes whose outcome has been recorded, and can be recorded anew until the retry."""
    unsettled_beneath: list[dict[str, str]]
    """The same in its children, each with its `run` and `node`."""


@dataclass(frozen=True, kw_only=True)
class NodeDetail(NodeStatus):
    tier: str | None
    queue: str | None
    inputs: dict[str, Any]
    uses: list[str]
    result: Any
    why: list[str]


@dataclass(frozen=True)
class Attention:
    run: str
    flow: str
    since: datetime | None
    waiting: list[Waiting]
    more: int
    """How many more of the run's questions are open."""


@dataclass(frozen=True)
class WaitingRun:
    attention: Attention
    snapshot: Snapshot
    shown: MaskedRun


@dataclass(frozen=True)
class OutcomeDetail:
    """An irreversible node whose outcome is unknown, or has just been recorded."""

    node: str
    inputs: dict[str, Any]
    evidence: tuple[Any] | None
    recorded: bool
    took_effect: bool


def page(visit: Visit, items: Iterable[T], deepest: int = 10**9, length: int = 50) -> Page[T]:
    offset, limit = visit.number("offset", 0, most=deepest), visit.number("limit", length, 1, 1000)
    found = list(islice(items, offset, offset + limit + 1))
    return Page(found[:limit], offset, limit, offset + limit if len(found) > limit else None)


def runs(visit: Visit) -> RunsPage:
    filters = search_of(visit)
    found = page(visit, filters.runs(visit.connection), _DEEPEST_RUN)
    listed, following = _listed(visit, found.items), found.next if (found.next or 0) <= _DEEPEST_RUN else None
    return RunsPage(
        listed, found.offset, found.limit, following, bool(filters.stopped_early) or following != found.next
    )


def runs_by_cursor(visit: Visit) -> CursorPage:
    if visit.query("offset"):
        raise invalid("The address has both `cursor` and `offset`. Give only one.")
    connection, limit, text = visit.connection, visit.number("limit", 50, 1, 1000), visit.query("cursor")
    try:
        cursor = Cursor.first(connection) if text == "start" else Cursor.parse(text)
    except ValueError:
        raise invalid(f"`cursor` is {text!r:.40}. Give `start`, or the `next_cursor` of the last page.") from None
    pager = Pager(connection, search_of(visit), cursor, visit.readings)
    found, following = pager.page(limit)
    return CursorPage(_listed(visit, found), limit, str(following) if following else None, pager.stopped_early)


def _listed(visit: Visit, runs: list[Summary]) -> list[ListedRun]:
    heads = visit.connection.runs.heads([run.id for run in runs])
    describer, listed = Describer(visit.connection, MASK), []
    described, deadline = describer.describe(runs), time.monotonic() + _SEARCH_SECONDS
    for run, head in zip(described, heads, strict=True):
        previews = Previews(visit.connection, describer.masker(run.id), _LISTED_BYTES)
        if time.monotonic() > deadline and describer.may_be_slow(run.id):
            arguments = {"arguments": "<not loaded>"}
        else:
            arguments = previews.arguments(head.origin.arguments if head else b"")
        stopping = bool(head and head.header and head.header.stop and not run.ended)
        listed.append(ListedRun(**vars(run), arguments=arguments, cancelling=stopping))
    return listed


def run_counts(visit: Visit) -> dict[str, int]:
    """By state, for the flow and the times that were asked for. Queued runs count as running."""
    connection, filters = visit.connection, search_of(visit)
    states = [state for state in STATES if state != "queued"]
    return count_runs(connection, Query(states, filters.flow, since=filters.since, until=filters.until))


def latest_emitted(visit: Visit, most: int) -> list[StreamItem]:
    """The end of the run's stream, oldest first, with previews for values."""
    runs, id = visit.connection.runs, visit.snapshot.origin.run
    _, stream = runs.stream(id)
    offsets = range(stream.segments[0].first, stream.end)[-most:] if stream else range(0)
    stored = zip(offsets, runs.items(id, offsets) if offsets else [], strict=True)
    previews = Previews(visit.connection, visit.shown.masker, _LISTED_BYTES)
    return [
        StreamItem(offset, item.node, item.attempt, previews.value(item.value), item.round + 1)
        for offset, item in stored
        if item
    ]


def in_state(visit: Visit, rows: Iterable[NodeT]) -> Iterable[NodeT]:
    state = visit.query("state")
    return (row for row in rows if mark(row) == state) if state else rows


def arguments_of(snapshot: Snapshot) -> bytes:
    """Those of the current round."""
    return (snapshot.header and snapshot.header.arguments) or snapshot.origin.arguments


def run_detail(visit: Visit) -> RunDetail:
    snapshot = visit.snapshot
    header, shown = snapshot.header, visit.shown
    previews = visit.previews
    return RunDetail(
        **vars(shown.status()),
        arguments=previews.arguments(arguments_of(snapshot)),
        result=previews.value(header.value) if header and header.value else None,
        paused=bool(header and header.paused),
        cancelling=snapshot.cancelling,
        expired=bool(header and header.expired),
        may_replan=snapshot.may_replan,
        unsettled=snapshot.unsettled(),
        correctable=[row.id for row in snapshot.rows if row.correctable],
        unsettled_beneath=[{"run": run, "node": node} for run, node in shown.unsettled if run != snapshot.origin.run],
    )


def node_detail(visit: Visit) -> NodeDetail:
    snapshot = visit.snapshot
    row, previews = snapshot.row(visit.needed("node")), visit.previews
    op, sources = row.node.op, snapshot.sources_of(row)
    result = previews.value(row.value) if row.value else None
    evidence = (previews.value(row.evidence),) if row.evidence else None
    return NodeDetail(
        **vars(replace(visit.shown.node(node_status(row)), evidence=evidence)),
        tier=op.tier if isinstance(op, Call) else None,
        queue=op.queue if isinstance(op, Call) else None,
        inputs=previews.inputs(row, sources),
        uses=list({source.id: None for source in sources if type(source.node.op) not in GLUE}),
        result=MASK if row.value and isinstance(op, Wait) and is_secret(op.name) else result,
        why=list(map(visit.shown.masker.text, explain(visit.connection, snapshot.origin.run, row.id))),
    )


def outcome_detail(visit: Visit, row: Row) -> OutcomeDetail:
    inputs = visit.previews.inputs(row, visit.snapshot.sources_of(row))
    evidence = (visit.previews.value(row.evidence),) if row.evidence else None
    return OutcomeDetail(row.id, inputs, evidence, row.correctable, row.state == "succeeded")


def inbox(visit: Visit) -> Page[Attention]:
    found = waiting_for_people(visit)
    return Page([each.attention for each in found.items], found.offset, found.limit, found.next)


def waiting_for_people(visit: Visit) -> Page[WaitingRun]:
    """The runs that wait for a person, longest first."""
    offset, limit = visit.number("offset", 0), visit.number("limit", 20, 1, 200)
    found = visit.connection.runs.waiting_for_people(offset, limit + 1)
    items = []
    for since, run in found[:limit]:
        try:
            shown = visit.masked(snapshot := Snapshot(visit.connection, run))
            status = shown.status()
        except HeadraceError as error:
            if error.code != "run_not_found":
                raise
            continue
        if waits := [wait for wait in status.waiting if wait.reason in (Reason.PERSON, Reason.APPROVAL)]:
            more = max(len(waits) - _WAITS_A_RUN, 0)
            attention = Attention(status.id, status.flow, moment(since), waits[:_WAITS_A_RUN], more)
            items.append(WaitingRun(attention, snapshot, shown))
    return Page(items, offset, limit, offset + limit if len(found) > limit else None)


def cache(visit: Visit) -> ResultCache:
    return ResultCache(visit.connection.store)
