"""Why a node ran: what differs between its dispatch key and the nearest one that earlier runs computed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from headrace.link import Link
from headrace.listing import find_runs
from headrace.snapshot import Row, Snapshot
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import changed_parts
from headrace_core.flow.graph import Call, subject
from headrace_core.records import CODE, Basis, unpack_code

_RUNS_BACK = 25
_MOST = 10


def explain(link: Link, run: str, node: str) -> list[str]:
    snapshot = Snapshot(link, run)
    row = snapshot.row(node)
    op, record = row.node.op, row.record
    if record.cached:
        return ["It did not run: the cache had its result for the same code and inputs."]
    if not record.attempts and record.state != "succeeded":
        return [_why_not(row, snapshot)]
    if not isinstance(op, Call) or row.role:
        return ["It ran because only actions are cached."]
    if not op.cache:
        why = "has no `cache=True`" if op.tier == "sealed" else f"is {op.tier}, and so is never cached"
        return [f"It ran because `{op.action}` {why}."]
    if not record.dispatch or not record.basis:
        return ["It ran because the cache was bypassed: its workers had different code, or a global had changed."]
    code_changes = cache(partial(_code_changes, link, record.basis.fingerprint))
    comparisons = [
        (code_changes(earlier.fingerprint) + _input_changes(earlier, record.basis), earlier_row != row.id, id)
        for id, earlier_row, earlier in _earlier_executions(link, snapshot, row)
    ]
    if not comparisons:
        return [f"It ran because no recent run of this flow had computed `{op.action}`."]
    # The same node of another run says most, unless another node came closer, as when a list has shifted.
    differences, _, id = min(comparisons, key=lambda each: (len(each[0]), each[1]))
    more = [f"and {len(differences) - _MOST} more"] if len(differences) > _MOST else []
    if not differences:
        return [f"It ran because the result that run {id} computed had expired, been dropped, or was out of scope."]
    return [f"It ran because, since run {id}:", *differences[:_MOST], *more]


def _why_not(row: Row, snapshot: Snapshot) -> str:
    state = row.record.state
    if state in ("skipped", "cancelled"):
        cause = snapshot.header and snapshot.header.failure
        return f"It did not run: {cause}" if cause else "It did not run: its arm wasn't taken, or its scope had failed."
    return (
        f"It has not run yet: it waits for {f'a {row.record.reason}' if row.record.reason else 'the nodes before it'}."
    )


def _earlier_executions(link: Link, snapshot: Snapshot, row: Row) -> Iterator[tuple[str, str, Basis]]:
    began, action = row.record.ready or 0, subject(row.node.op)
    runs = find_runs(link, snapshot.origin.flow, None, None)
    earlier = (
        run for run in runs if run.created and run.created.timestamp() <= began and run.id != snapshot.origin.run
    )
    for run in islice(earlier, _RUNS_BACK):
        with suppress(HeadraceError):  # it has just expired
            for other in Snapshot(link, run.id).rows:
                if other.record.basis and other.record.state == "succeeded" and subject(other.node.op) == action:
                    yield run.id, other.id, other.record.basis


def _code_changes(link: Link, new: str, old: str) -> list[str]:
    if old == new:
        return []
    before, after = link.patiently(link.store.read, [names.code_record(old), names.code_record(new)], CODE)
    changes = changed_parts(unpack_code(before).parts, unpack_code(after).parts) if before and after else []
    return changes or ["its code changed"]


def _input_changes(old: Basis, new: Basis) -> list[str]:
    return [*_changes("argument", old.arguments, new.arguments), *_changes("file", old.files, new.files)]


def _changes(kind: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{kind} `{name}` {'is new' if name not in old else 'differs' if name in new else 'is gone'}"
