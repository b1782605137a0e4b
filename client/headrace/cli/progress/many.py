"""Waiting for several runs, and reporting those that didn't succeed."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from headrace.cli.output import note
from headrace.cli.target import Target
from headrace.errors import RunCancelled, RunFailed
from headrace.run import Run
from headrace.units import counted
from headrace_core.errors import HeadraceError

_MOST_NAMED = 20


def await_all(target: Target, runs: Sequence[Run[Any]]) -> bool:
    """Tells whether all went well. A run that has expired counts neither way."""
    note(f"Waiting for {counted(len(runs), 'run')}.")
    endings, bad = Counter[str](), 0
    try:
        for run in runs:
            endings[ending := _ending(run)] += 1
            if ending not in ("succeeded", "expired") and (bad := bad + 1) <= _MOST_NAMED:
                note(f"Run {run.id} {ending}: {target.command('status', run.id)}")
    except KeyboardInterrupt:
        note(f"\nStopped watching. The runs go on{' when this store is next served' * target.embedded}.")
        raise
    note(", ".join(f"{count:,} {ending}" for ending, count in endings.most_common()) + ".")
    return not bad


def _ending(run: Run[Any]) -> str:
    try:
        run.result()
    except RunCancelled:
        return "cancelled"
    except RunFailed:
        return "failed"
    except HeadraceError as error:
        return "expired" if error.code in ("run_expired", "run_not_found") else f"couldn't be read ({error.code})"
    return "succeeded"
