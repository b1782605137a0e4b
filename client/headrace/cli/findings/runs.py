"""The runs that need a person, or other code."""

from collections.abc import Iterator

from headrace.cli.findings.finding import Finding
from headrace.runs.drifted import count_drifted
from headrace.runs.misfits import find_misfits
from headrace.runs.unknown_outcomes import FAILURES_READ, count_unknown
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.plan.text import some


def outcomes(connection: Connection) -> Iterator[Finding]:
    count, has_read_all = count_unknown(connection)
    if count:
        among = "" if has_read_all else f", among the latest {FAILURES_READ:,} that failed"
        detail = f"{counted(count, 'run')} stopped at an unknown outcome{among}. Settle and retry each."
        listing = "headrace runs --state failed --error outcome_unknown"
        yield Finding("warning", "outcomes", f"{detail} List them with `{listing}`.")


def drift(connection: Connection) -> Iterator[Finding]:
    if count := count_drifted(connection):
        detail = f"At least {counted(count, 'run')} drifted, and can't go on with the schedulers' code."
        yield Finding("warning", "drift", f"{detail} List them with `headrace runs --error plan_drift`.")


def misfits(connection: Connection) -> Iterator[Finding]:
    calls, runs = find_misfits(connection)
    for found, noun, fate, role in ((calls, "call", "handed back", "worker"), (runs, "run", "held", "scheduler")):
        if count := found.counts.total():
            what = f"At least {counted(count, noun)} of {some(sorted(found.counts), 10)}"
            detail = (
                f"{what} {'was' if count == 1 else 'were'} {fate} for want of other code. Each fails after about ten "
                f"minutes, unless a {role} takes it. Finish the deploy. `headrace status {found.example}` says what "
                "doesn't fit."
            )
            yield Finding("warning", "deploy", detail)
