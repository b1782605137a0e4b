"""Waiting for several runs, and reporting those that didn't succeed."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from headrace.cli.output import note
from headrace.cli.progress.report import work_counts
from headrace.cli.target import Target
from headrace.client import Client
from headrace.errors import ResultTimeout, RunCancelled, RunFailed
from headrace.runs.drifted import has_drifted
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import NodeStatus
from headrace.units import counted
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call

_MOST_NAMED = 20
_MOST_TOTALLED = 50
_LOOK_SECONDS = 1.0


def await_all(target: Target, client: Client, ids: Collection[str], retried: bool = False) -> bool:
    """Tells whether all went well. A run that has expired counts neither way. It holds one run's result at a time.

    As for a single run, it gives up on one that has drifted if it is embedded, or was just `retried`.
    """
    note(f"Waiting for {counted(len(ids), 'run')}.")
    gives_up = retried or client.connection.serving
    endings, bad = Counter[str](), 0
    try:
        for id in ids:
            endings[ending := _ending(client, id, bool(gives_up))] += 1
            if ending not in ("succeeded", "expired") and (bad := bad + 1) <= _MOST_NAMED:
                note(f"Run {id} {ending}: {target.command('status', id)}")
    except KeyboardInterrupt:
        note(f"\nStopped watching. The runs go on{' when this store is next served' * target.embedded}.")
        raise
    note(", ".join(f"{count:,} {ending}" for ending, count in endings.most_common()) + ".")
    return not bad


def note_cache_use(client: Client, ids: Collection[str]) -> None:
    """The steps of a few runs in total, if any calls a cached action. A run that can't be read means no total."""
    uses_cache = False

    def nodes() -> Iterator[NodeStatus]:
        nonlocal uses_cache
        for id in ids:
            snapshot = Snapshot(client.connection, id)
            uses_cache |= any(isinstance(op, Call) and op.cache is not None for op in snapshot.ops)
            yield from snapshot.nodes()

    if len(ids) <= _MOST_TOTALLED:
        with suppress(HeadraceError):
            total = work_counts(nodes())
            if uses_cache:
                note(f"Steps in total: {total}.")


def _ending(client: Client, id: str, gives_up: bool) -> str:
    try:
        run = client.get(id)
        while True:
            with suppress(ResultTimeout):
                run.result(_LOOK_SECONDS if gives_up else None)
                return "succeeded"
            if has_drifted(client.connection, run.id) and run.status().state == "waiting":
                return "drifted"
    except RunCancelled:
        return "cancelled"
    except RunFailed:
        return "failed"
    except HeadraceError as error:
        return "expired" if error.code in ("run_expired", "run_not_found") else f"couldn't be read ({error.code})"
