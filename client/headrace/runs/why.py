"""Why a node ran: what differs between its dispatch key and the most alike that earlier runs computed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

from headrace.runs.argument_sources import argument_sources, input_sources
from headrace.runs.listing import find_runs
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import Row
from headrace.runs.previews import in_full
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import FITTING_CODE, OLD_CODE, moment
from headrace.runs.why_not import why_unfinished
from headrace.store.connection import Connection
from headrace_broker.cache import CacheEntry, ResultCache
from headrace_broker.shards.store import await_relays
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import changed_parts
from headrace_core.fingerprint.record import class_title
from headrace_core.flow.graph import Call, Each, subject
from headrace_core.flow.planning.pinning import NOT_REPEATED
from headrace_core.flow.timetable import earlier_tick_runs
from headrace_core.messages import Submission
from headrace_core.records import CODE, Basis, unpack_code
from headrace_core.records.nodes import NOT_KEPT
from headrace_core.values import split_arguments
from headrace_core.values.display.masking import is_secret
from headrace_core.values.wire import POSITIONAL

_RUNS_BACK = 25
_REPEATS_BACK = 3
_MOST = 10
_LONGEST_VALUE = 100
_SINCE_CACHED = "It ran because, since its result was last cached:"
_WAYS_ON = {OLD_CODE: "guard the change with hr.patched", FITTING_CODE: "make the new code fit the run"}
_FORMAT_1 = (
    "It ran because Headrace 0.1.0 had cached its result, with no record of the files that it read. "
    "Each such result is computed once more."
)


def explain(connection: Connection, run: str, node: str) -> list[str]:
    snapshot = Snapshot(connection, run)
    return explain_each(connection, snapshot, [snapshot.row(node)])[0]


def explain_each(connection: Connection, snapshot: Snapshot, rows: Iterable[Row]) -> list[list[str]]:
    """Each earlier run is read once for all of them."""
    load, reasons = lru_cache(2 * _RUNS_BACK)(partial(Snapshot, connection)), []
    for row in rows:
        unkept = _unkept(row)
        reasons.append(_why(connection, snapshot, row, load) + [f"Its result wasn't kept: {unkept}"] * bool(unkept))
    return reasons


def _why(connection: Connection, snapshot: Snapshot, row: Row, load: Callable[[str], Snapshot]) -> list[str]:
    run = snapshot.origin.run
    op = row.node.op
    if row.cached:
        return ["It did not run: the cache had its result for the same code and inputs."]
    if row.drift.startswith(NOT_REPEATED):
        return [f"It has drifted: {row.drift}"]
    if row.drift:
        way = _WAYS_ON.get(row.wait.name if row.wait else "", "replan the run")
        return [f"It waits for the code that it was planned with: {row.drift}.", f"Put that back, or {way}."]
    if row.state != "succeeded" and (not row.attempts or (row.state == "cancelled" and not isinstance(op, Call))):
        return [why_unfinished(row, snapshot)]
    if not isinstance(op, Call) or row.role:
        sources, what = input_sources(snapshot, row), "items come" if isinstance(op, Each) else "input comes"
        return ["It ran because only actions are cached."] + [f"Its {what} from {sources}."] * bool(sources)
    if names.is_actor(op.action):
        return ["It ran because Dramatiq actors are never cached. An action can be."]
    if not op.cache:
        why = "has no `cache=True`" if op.tier == "sealed" else f"is {op.tier}, and so is never cached"
        return [f"It ran because `{op.action}` {why}."]
    if not row.cache_key or not row.basis:
        return ["It ran because the cache was bypassed: its workers had different code, or couldn't fingerprint it."]
    if row.basis.had_format_1_entry:
        return [_FORMAT_1]
    if row.verdict and row.verdict.changes:
        return [_SINCE_CACHED, *row.verdict.changes]
    if (entry := _entries(connection, [row.cache_key]).get(row.cache_key)) and entry.run == run and entry.outdated:
        changes = (f"{class_title(label)}, or something that it uses, changed" for label in entry.outdated[:_MOST])
        return [_SINCE_CACHED, *changes]
    code_changes = cache(partial(_code_changes, connection, row.basis.fingerprint))
    values = cache(lambda: MaskedRun(connection, snapshot).arguments_of([row])[row.id])
    details = cache(partial(_argument_details, snapshot, row, values))
    comparisons = [
        (code_changes(earlier.fingerprint) + _input_changes(earlier, row.basis, details), other, origin)
        for origin, other, earlier in _earlier_executions(connection, snapshot, row, load)
    ]
    if not comparisons:
        return [f"It ran because no recent run of this flow had cached `{op.action}`."]
    by_name = cache(_by_name)
    given, arguments = by_name(snapshot.origin.arguments), row.basis.arguments

    def distance(comparison: tuple[list[str], Row, Submission]) -> tuple[int, int, bool, bool]:
        """A call with the same arguments says most, however much code has changed, and then a run with the same.

        The node's id only breaks ties, since another node may be nearer, as when a list has shifted.
        """
        differences, other, origin = comparison
        same_call = other.basis is not None and other.basis.arguments == arguments
        same_run = by_name(origin.arguments) == given
        return 0 if same_call else 1 if same_run else 2, len(differences), not same_run, other.id != row.id

    differences, other, origin = min(comparisons, key=distance)
    if distance((differences, other, origin))[0] == 2 and (without := _run_without(connection, snapshot, op.action)):
        return [f"It ran because it is new since run {without}, which had the same arguments and no `{op.action}`."]
    id = origin.run
    more = [f"and {len(differences) - _MOST} more"] if len(differences) > _MOST else []
    if not differences:
        return [f"It ran because the result of run {id} {_fate(other, row)}"]
    return [f"It ran because, since run {id}:", *differences[:_MOST], *more]


def _run_without(connection: Connection, snapshot: Snapshot, action: str) -> str | None:
    """The last run to succeed with the same flow arguments, if it has no call of the action."""
    if not (header := snapshot.header) or header.round:  # Only the first round gets the run's arguments.
        return None
    given = _by_name(snapshot.origin.arguments)
    for id in _recent_runs(connection, snapshot, header.created):
        with suppress(HeadraceError):  # it has expired
            run = Snapshot(connection, id)
            if run.header and run.header.state == "succeeded" and _by_name(run.origin.arguments) == given:
                return None if run.header.round or action in map(subject, run.ops) else id
    return None


def _by_name(arguments: bytes) -> dict[str, bytes]:
    """Equal for the same arguments, however they were passed."""
    try:
        return {name: value for name, value in split_arguments(arguments).items() if name != POSITIONAL}
    except HeadraceError:  # Together they are one blob.
        return {"": arguments}


def _unkept(row: Row) -> str:
    """Why a result wasn't cached. The node's notes have the reason, or else how it broke its file declarations."""
    op, notes = row.node.op, row.notes
    if not (notes and isinstance(op, Call) and op.cache and row.state == "succeeded"):
        return ""
    if notes[0].startswith(NOT_KEPT):
        return notes[0].removeprefix(NOT_KEPT)
    return f"it didn't keep to its declared files ({notes[0]})."


def _fate(earlier: Row, row: Row) -> str:
    """Why a result for the same code and inputs wasn't served."""
    if unkept := _unkept(earlier):
        return f"wasn't kept: {unkept}"
    policies = [op.cache for op in (earlier.node.op, row.node.op) if isinstance(op, Call) and op.cache]
    if earlier.cache_key != row.cache_key:
        if len(scopes := {policy.scope for policy in policies}) > 1:
            return "was cached under another `scope`."
        if scopes == {"run"}:
            return 'was out of scope: with `scope="run"`, no other run shares it.'
        return "was cached for another flow, or under other file declarations."
    ttl = min(policy.ttl for policy in policies)
    made, asked = earlier.ended or 0, row.ready or 0
    if asked >= made + ttl:
        return f"had expired: it was {asked - made:,.1f} s old, and the `ttl` is {ttl:,.10g} s."
    return "had been dropped: the cache was cleared or short of room, or the entry was damaged."


def _recent_runs(connection: Connection, snapshot: Snapshot, before: float | None) -> list[str]:
    began = moment(before)  # rounded as the runs' times are
    runs = find_runs(connection, snapshot.origin.flow, None, None)
    earlier = (run for run in runs if run.created and began and run.created <= began and run.id != snapshot.origin.run)
    recent = [run.id for run in islice(earlier, _RUNS_BACK)]
    # In a long backfill, the other ticks' runs push this tick's earlier ones out of the recent runs.
    return recent + [id for id in islice(earlier_tick_runs(snapshot.origin.run), _REPEATS_BACK) if id not in recent]


def _earlier_executions(
    connection: Connection, snapshot: Snapshot, row: Row, load: Callable[[str], Snapshot]
) -> Iterator[tuple[Submission, Row, Basis]]:
    action, pending = subject(row.node.op), _recent_runs(connection, snapshot, row.ready)
    for id in islice(pending, 2 * _RUNS_BACK):
        with suppress(HeadraceError):  # it has expired
            run = load(id)
            rows = [other for other in run.rows if subject(other.node.op) == action]
            for other in rows:
                if other.cache_key and other.basis and other.state == "succeeded":
                    yield run.origin, other, other.basis
            # A hit doesn't record what its key was made of. The run that computed it did, however long ago.
            served = _entries(connection, [other.cache_key for other in rows if other.cached])
            pending += sorted({entry.run for entry in served.values()} - {*pending, snapshot.origin.run})


def _entries(connection: Connection, keys: Iterable[str]) -> dict[str, CacheEntry]:
    connection.patiently(await_relays, connection.store)
    return connection.patiently(ResultCache(connection.store).read, keys)


def _code_changes(connection: Connection, new: str, old: str) -> list[str]:
    if old == new:
        return []
    before, after = connection.patiently(connection.store.read, [names.code_record(old), names.code_record(new)], CODE)
    changes = changed_parts(unpack_code(before).parts, unpack_code(after).parts) if before and after else []
    return changes or ["its code changed"]


def _argument_details(snapshot: Snapshot, row: Row, values: Callable[[], dict[str, Any]], name: str) -> str:
    """Its value and where that came from. What a step such as `fetch_token` returned is taken for a secret."""
    source = argument_sources(snapshot, row, name)
    value = in_full(values()[name], _LONGEST_VALUE) if not is_secret(source) and name in values() else ""
    return (value and f" (now {value})") + (source and f": it comes from {source}")


def _input_changes(old: Basis, new: Basis, details: Callable[[str], str]) -> list[str]:
    arguments = [f"argument `{name}` {how}{details(name)}" for name, how in _changes(old.arguments, new.arguments)]
    return [*arguments, *(f"file `{name}` {change}" for name, change in _changes(old.files, new.files))]


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield name, "is new" if name not in old else "differs" if name in new else "is gone"
