"""The schedules that were made at run time, and that a deploy has left without their flow."""

from collections.abc import Iterator

from headrace import schedule_status
from headrace.cli.findings.finding import Finding
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.plan.text import some

_MOST_READ = 2000


def without_flows(connection: Connection, offered: set[str]) -> Iterator[Finding]:
    """`offered` has the schedulers' flows. If none is up, another check says so."""
    stored = schedule_status.made_at_run_time(connection, _MOST_READ) if offered else ()
    if lost := {name: each.flow for name, each in stored if each.flow and each.flow not in offered and not each.paused}:
        flows, count = some(sorted({*lost.values()}), 10), counted(len(lost), "schedule")
        detail = (
            f"No scheduler has {flows}, the flow of at least {count}, such as {min(lost)}. Deploy code that has that "
            "name, or set each again with another flow, or delete it. `headrace check` lists them all."
        )
        yield Finding("problem", "schedules", detail)
