"""The runs that need a person, or other code."""

from collections.abc import Iterator

from headrace.cli.findings.finding import Finding
from headrace.runs.drifted import count_drifted
from headrace.runs.misfits import find_misfits
from headrace.runs.unknown_outcomes import count_unknown
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.plan.text import some


def outcomes(connection: Connection) -> Iterator[Finding]:
    count, has_read_all = count_unknown(connection)
    if count:
        at_least = "" if has_read_all else "At least "
        detail = f"{at_least}{counted(count, 'run')} stopped at an unknown outcome. Settle and retry each."
        listing = "headrace runs --state failed --error outcome_unknown"
        yield Finding("warning", "outcomes", f"{detail} List them with `{listing}`.")


def drift(connection: Connection) -> Iterator[Finding]:
    if count := count_drifted(connection):
        detail = f"At least {counted(count, 'run')} drifted, and can't go on with the schedulers' code."
        fix = (
            "Deploy the old code again, or guard an async flow's change with `hr.patched`, or move them to the new "
            "code with `headrace retry --error plan_drift --replan`."
        )
        yield Finding("warning", "drift", f"{detail} List them with `headrace runs --error plan_drift`. {fix}")


def misfits(connection: Connection, offered: set[str]) -> Iterator[Finding]:
    """`offered` has the schedulers' flows. If none is up, another check says so."""
    calls, runs, flowless = find_misfits(connection, offered)
    if offered and (count := flowless.counts.total()):
        what = f"No scheduler has {some(sorted(flowless.counts), 10)}, which holds up at least {counted(count, 'run')}"
        fix = "Deploy code that has that name, or cancel them."
        yield Finding("problem", "flows", f"{what}, such as {flowless.example}. {fix}")
    for found, noun, fate, role in ((calls, "call", "handed back", "worker"), (runs, "run", "held", "scheduler")):
        if count := found.counts.total():
            what = f"At least {counted(count, noun)} of {some(sorted(found.counts), 10)}"
            detail = (
                f"{what} {'was' if count == 1 else 'were'} {fate} for want of other code. Each fails after about ten "
                f"minutes, unless a {role} takes it. Finish the deploy. `headrace status {found.example}` says what "
                "doesn't fit."
            )
            yield Finding("warning", "deploy", detail)
