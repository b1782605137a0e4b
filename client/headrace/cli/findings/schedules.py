"""The schedules that were made at run time, and that a deploy has left without their flow or its parameters."""

from collections.abc import Iterator
from dataclasses import replace

from headrace import schedule_status
from headrace.app import App
from headrace.cli.findings.finding import Finding
from headrace.cli.output import stdout_reserved
from headrace.schedule_status import ScheduleStatus
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.plan.text import some
from headrace_core.records import ScheduleRecord

_MOST_READ = 2000
_PAGE = 1000


def broken(connection: Connection, offered: set[str], app: App | None) -> Iterator[Finding]:
    """`offered` has the schedulers' flows. If none is up, another check says so."""
    stored = schedule_status.made_at_run_time(connection, _MOST_READ) if offered or app else ()
    active = {name: each for name, each in stored if each.flow and not each.paused}
    if offered:
        yield from _without_flows(active, offered)
    if app and active:
        yield from _misfits(connection, active, app)


def _without_flows(active: dict[str, ScheduleRecord], offered: set[str]) -> Iterator[Finding]:
    if lost := {name: each.flow for name, each in active.items() if each.flow not in offered}:
        flows, count = some(sorted({*lost.values()}), 10), counted(len(lost), "schedule")
        detail = (
            f"No scheduler has {flows}, the flow of at least {count}, such as {min(lost)}. Deploy code that has that "
            "name, or set each again with another flow, or delete it. `headrace check` lists them all."
        )
        yield Finding("problem", "schedules", detail)


def with_misfits(connection: Connection, listed: list[ScheduleStatus], app: App | None) -> list[ScheduleStatus]:
    """Adds to a schedule's note if the app's code doesn't fit its arguments."""
    stored, found = [each.name for each in listed if not each.declared], dict[str, str]()
    for start in range(0, len(stored), _PAGE):
        if app:
            found |= _troubles(connection, schedule_status.records_of(connection, stored[start : start + _PAGE]), app)
    return [
        replace(each, note=f"Its arguments don't fit: {why}. {each.note}".rstrip())
        if (why := found.get(each.name))
        else each
        for each in listed
    ]


def _troubles(connection: Connection, records: dict[str, ScheduleRecord], app: App) -> dict[str, str]:
    from headrace_scheduler.deploy_check import DeployCheck

    with stdout_reserved():
        trouble = DeployCheck(app, connection.store, connection.blobs).schedule_trouble
        return {name: why for name, each in records.items() if app.find(each.flow) and (why := trouble(name, each))}


def _misfits(connection: Connection, active: dict[str, ScheduleRecord], app: App) -> Iterator[Finding]:
    if found := _troubles(connection, active, app):
        count, example = counted(len(found), "schedule"), min(found)
        detail = (
            f"The app's code doesn't fit the arguments of at least {count}, such as {example}: {found[example]}. "
            "Change the code, or set each again. `headrace check` lists them all."
        )
        yield Finding("problem", "schedules", detail)
