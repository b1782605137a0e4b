"""Cancelling, pausing, resuming and retrying many runs."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, Literal, TypedDict

from headrace.runs.listing import flow_names
from headrace.runs.search import Search
from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.runs.unknown_outcomes import check_children_settled
from headrace.store.connection import Connection
from headrace.verdicts import Refused, refused
from headrace_broker.batch import CAUTIONS, Batch
from headrace_broker.history.copies import Query
from headrace_broker.shards.reaching import shard_down, unless_a_shard_is_down
from headrace_broker.shards.store import impatient, in_full, shard_names, shards_down, shards_of
from headrace_core import names
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import is_unknown
from headrace_core.flow import checks
from headrace_core.flow.declarations.options import check_names
from headrace_core.messages import FINISHED, Author, Cancel, Pause, Request, Rerun, RunState, signed
from headrace_core.records import HALT, Reason
from headrace_core.selection import Selection

Verb = Literal["cancel", "pause", "resume", "retry"]

UNFINISHED: tuple[RunState, ...] = ("queued", "running", "waiting")
_PAGE = 1000
"""Runs that are read or asked together. A page is answered before the next is sent, so other work isn't crowded out."""
_CAUTION_SECONDS = 20.0
"""How long workers hold tasks back for a client that has died. It is longer than a page waits for its verdicts."""


class Filters(TypedDict, total=False):
    """The filters of `client.runs` that are given by keyword."""

    text: str | int | None
    since: datetime | None
    until: datetime | None
    error: str | type[BaseException] | None


class Verdicts(dict[str, str]):
    """The verdict of each run that was asked, by its id."""

    stopped_early = ""
    """If other runs may match too, why they weren't searched."""


def search_to_steer(flow: Any, state: Any, tag: Any, tenant: Any, filters: Filters) -> Search:
    """An empty filter is refused, since a variable that was left blank would steer every run."""
    check_names(filters, Filters)
    search = Search.of(flow, state, tag, tenant, **filters)
    for name, understood in (("state", search.state), ("text", search.text), ("error", search.error)):
        if understood is None and (given := state if name == "state" else filters.get(name)) is not None:
            raise checks.invalid(name, given, "left out or not empty, since it would match every run")
    return search


def usual_states(verb: Verb) -> Sequence[RunState]:
    return ("failed",) if verb == "retry" else UNFINISHED


def matching(
    connection: Connection, verb: Verb, search: Search, on_page: Callable[[], None] = lambda: None
) -> dict[str, str]:
    """The flow of each run that a search finds, in its state or else in those that the verb applies to.

    They are listed in full, since steering moves runs between the indexes that are being read.
    """
    states, found = [search.state] if search.state else usual_states(verb), dict[str, str]()
    if search.text or search.error:
        return {run.id: run.flow for run in search.runs(connection, states)}
    if not connection.history and any(state in FINISHED for state in states):
        search.stopped_early = connection.runs.unread_history()
    flows, selection = [search.flow] if search.flow else flow_names(connection), search.selection
    # A run joins its tags' indexes only when a scheduler sees it, so the newest runs are read by flow too. They have
    # no start time yet, and are compared with `since` and `until` by the time at which they were sent.
    unseen = set(connection.runs.maybe_unseen(flows) if search.tag and "queued" in states else ())
    stored = connection.runs.newest(flows, states, search.tag, search.since, search.until)
    query = Query(states, search.flow, search.tag, since=search.since, until=search.until, tenant=search.tenant)
    stored = connection.runs.with_moved(stored, flows, query)
    candidates = chain(unseen, (id for _, id in chain(stored, connection.runs.archived(query))))
    while page := list(islice(candidates, _PAGE)):
        for head in filter(None, connection.runs.heads(page)):
            origin = head.origin
            in_time = origin.run not in unseen or search.since <= origin.order / 1e6 <= search.until
            if in_time and selection.matches(origin) and head.state in states:
                found[origin.run] = origin.flow
        on_page()
    return found


def _chosen(connection: Connection, verb: Verb, search: Search, replan: bool, on_page: Callable[[], None]) -> list[str]:
    """A replan takes the drifted runs too, unless the filters rule them out. One is "running" while a call runs."""
    found = matching(connection, verb, search, on_page)
    if replan and search.state in (None, "waiting") and not search.error:
        drifted = replace(search, state=None, error=Reason.PLAN_DRIFT.value)
        found |= matching(connection, verb, drifted, on_page)
        search.stopped_early = search.stopped_early or drifted.stopped_early
    return list(found)


def matching_reachable(
    connection: Connection, verb: Verb, search: Search, replan: bool, on_page: Callable[[], None] = lambda: None
) -> tuple[list[str], list[int]]:
    """The runs that match, and the shards that weren't searched. A short outage, such as a failover, is waited out."""
    store = connection.store
    with _outage_means("No run was steered."), impatient(store):
        try:
            return _chosen(connection, verb, search, replan, on_page), []
        except HeadraceError as error:
            if shard_down(error) is None:
                raise
        on_page()
        down = shards_down(store)
        with in_full(store, [number for number in range(len(shards_of(store))) if number not in down]):
            return _chosen(connection, verb, search, replan, on_page), sorted(down)


def steer_matching(
    connection: Connection, verb: Verb, search: Search, replan: bool = False, author: Author | None = None
) -> Verdicts:
    """Steer the runs that a search finds. If shards are down, it steers those in the others and then raises."""
    verdicts, down = steer_reachable(connection, verb, search, replan, author)
    if down:
        raise _not_reached(down, verdicts)
    return verdicts


def steer_reachable(
    connection: Connection, verb: Verb, search: Search, replan: bool = False, author: Author | None = None
) -> tuple[Verdicts, list[int]]:
    """Gives the shards that are down too. A cancel or a pause first cautions the workers to hold back the runs' tasks.

    A caution can't select by text or error, so runs that are chosen by one go on until they have been found.
    """
    stops_tasks = verb in ("cancel", "pause") and search.state in (None, "queued", "running")
    cautions = stops_tasks and not (search.text or search.error)
    with _cautioned(connection, search.selection) if cautions else nullcontext(lambda: None) as renew:
        ids, down = matching_reachable(connection, verb, search, replan, renew)
        verdicts = Verdicts(steer_runs(connection, verb, ids, replan, author, renew))
    verdicts.stopped_early = search.stopped_early
    return verdicts, down


def steer_runs(
    connection: Connection,
    verb: Verb,
    ids: Sequence[str],
    replan: bool = False,
    author: Author | None = None,
    on_page: Callable[[], None] = lambda: None,
) -> dict[str, str]:
    with _outage_means("Some of the runs may have been steered. Repeat this for the rest."):
        if verb == "retry":
            return _retry(connection, ids, replan, author)
        return _ask(connection, verb, ids, author, on_page=on_page)


def _not_reached(down: Sequence[int], verdicts: Verdicts) -> HeadraceError:
    message = (
        f"There was no answer from {shard_names(down)}, so no run there was steered. The matching runs in the other "
        f"shards were asked ({len(verdicts):,} in all). Repeat this once every shard is back."
    )
    data = {"shards_down": list(down), "verdicts": {id: str(verdict) for id, verdict in verdicts.items()}}
    return HeadraceError("store_unavailable", message, data)


@contextmanager
def _outage_means(consequence: str) -> Iterator[None]:
    try:
        yield
    except HeadraceError as error:
        if not is_outage(error):
            raise
        raise HeadraceError(error.code, f"{error.message} {consequence}", error.data) from error


@contextmanager
def _cautioned(connection: Connection, selection: Selection) -> Iterator[Callable[[], None]]:
    """Gives the function that keeps the caution in force."""
    caution, store, renew_at = selection.as_caution(os.urandom(8).hex()), connection.store, -math.inf

    def post(until: float | None) -> None:
        batch = Batch()
        batch.scores[CAUTIONS][caution] = until
        with unless_a_shard_is_down(), impatient(store):  # No task is claimed there, and it gets the next renewal.
            store.write(batch)

    def renew() -> None:
        nonlocal renew_at
        if time.monotonic() >= renew_at:
            renew_at = time.monotonic() + 1
            connection.patiently(post, connection.patiently(store.now) + _CAUTION_SECONDS)

    renew()
    try:
        yield renew
    finally:
        with suppress(HeadraceError):  # it will lapse
            connection.patiently(post, None)


def _request(verb: Verb, replan: bool, author: Author | None, run: str, channel: str, id: str) -> Request:
    if verb == "retry":
        return signed(Rerun(run, channel, id, replan), author)
    return signed(Cancel(run, channel, id) if verb == "cancel" else Pause(run, channel, id, verb == "pause"), author)


def _ask(
    connection: Connection,
    verb: Verb,
    ids: Sequence[str],
    author: Author | None,
    replan: bool = False,
    on_page: Callable[[], None] = lambda: None,
) -> dict[str, str]:
    verdicts: dict[str, str] = {}
    for start in range(0, len(ids), _PAGE):
        page, batch = ids[start : start + _PAGE], Batch()
        for run in page if verb == "cancel" else ():
            batch.puts[names.run_record(run)][HALT] = b"1"
        replies = connection.ask_all([partial(_request, verb, replan, author, run) for run in page], batch)
        for run, reply in zip(page, replies, strict=True):
            if reply and reply.refusal:
                verdicts[run] = refused(HeadraceError(reply.verdict, reply.refusal))
            else:
                verdicts[run] = reply.verdict if reply else "queued"
        on_page()
    return verdicts


def _retry(connection: Connection, ids: Sequence[str], replan: bool, author: Author | None) -> dict[str, str]:
    """A retry reaches a run's failed children, so parents go first."""
    heads = (head for start in range(0, len(ids), _PAGE) for head in connection.runs.heads(ids[start : start + _PAGE]))
    runs = {head.origin.run: summary(*head) for head in heads if head}
    ancestors = {id: _ancestors(id, runs) for id in ids}
    verdicts = dict.fromkeys(ids, "")
    for _, generation in groupby(sorted(ids, key=lambda id: len(ancestors[id])), lambda id: len(ancestors[id])):
        retried = {
            id: [run for run in ancestors[id] if verdicts[run.id] in ("accepted", "queued")] for id in generation
        }
        for id, above in retried.items():
            if above and above[0].failure and above[0].failure.data.get("child") == id:
                verdicts[id] = verdicts[above[0].id]
            elif id in runs and (refusal := _unsettled_child(connection, runs[id])):
                verdicts[id] = refusal
        undecided = [id for id in retried if not verdicts[id]]
        for id, verdict in _ask(connection, "retry", undecided, author, replan).items():
            too_late = isinstance(verdict, Refused) and verdict.error.code == "not_retryable"
            # Its parent's retry may have got there first.
            verdicts[id] = "accepted" if too_late and retried[id] and runs[id].state == "failed" else verdict
    return verdicts


def _unsettled_child(connection: Connection, run: Summary) -> Refused | None:
    try:
        if is_unknown(run.failure) or (run.failure and "child" in run.failure.data):
            check_children_settled(connection, run.id)
    except HeadraceError as error:
        if is_outage(error):
            raise
        return refused(error)
    return None


def _ancestors(id: str, runs: dict[str, Summary]) -> list[Summary]:
    """A run's ancestors, nearest first, up to the first that isn't in `runs`."""
    line: dict[str, Summary] = {}
    while id in runs and (id := runs[id].parent or "") in runs and id not in line:
        line[id] = runs[id]
    return list(line.values())
