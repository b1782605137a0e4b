"""`check`: what a deploy of the code at hand would do to the unfinished runs and the stored schedules."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from headrace.app import App
from headrace.bulk import UNFINISHED
from headrace.cli.archived_failures import ArchivedFailures
from headrace.cli.history_key import check_history_key
from headrace.cli.inputs.options import AsJson
from headrace.cli.output import note, one_line, show, show_json, stdout_reserved
from headrace.cli.target import Target
from headrace.runs.listing import find_runs
from headrace.schedule_status import made_at_run_time
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_broker.opening import is_unused, open_store
from headrace_core.action_code import AppCode
from headrace_core.deploys import CLASS_CHANGES
from headrace_core.errors import HeadraceError
from headrace_core.flow.planning.pinning import REPLAYED
from headrace_core.values.display.masking import without_credentials

if TYPE_CHECKING:
    from headrace_scheduler.deploy_check import DeployCheck, Trouble

_MOST_SHOWN = 20
_VERBS = {"stranded": "be stranded", "drifted": "drift", "failed": "fail"}


@dataclass(frozen=True)
class Group:
    """Runs that have the same trouble."""

    fate: str
    flow: str
    why: str
    replan_refused: bool
    refusal: str
    runs: list[str]


@dataclass(frozen=True)
class ScheduleGroup:
    """Schedules that have the same trouble."""

    flow: str
    why: str
    schedules: list[str]


def check(*, target: Target, as_json: AsJson = False) -> None:
    """Check code before you deploy it. Exit 1 if it would do harm.

    It lists the unfinished runs that this code would strand, drift or fail to plan, and the actions that it couldn't
    cache. It also lists the failed runs that it couldn't retry, but counts those as harm only if they still hold a
    conversation's key. It marks the runs that a replan would refuse. It lists the schedules that were made at run time
    and whose flow or arguments no longer fit, and says if the history database needs a key. It builds flows' bodies,
    runs no action, and changes no run.

    \b
      headrace check -A app.py --url redis://localhost
      headrace check -A app.py --json
    """
    app = target.code
    checked, groups, if_retried, empty = 0, list[Group](), list[Group](), True
    stored, schedules, unjudged = 0, list[ScheduleGroup](), Counter[str]()
    archived = None
    with stdout_reserved():
        app.prepare()
        # Before any body is built, since a worker builds none, and a body may change what an action uses.
        code = AppCode(app, quiet=True)
        uncached = {name: why for name in sorted(app.actions) if (why := code.code(name).reason)}
        if not (unused := is_unused(target.address, app.name)):  # Opening an unused store would write to it.
            with target.look() as client:
                deploy = _deploy_check(app, client.connection)
                archived = ArchivedFailures(client.connection)
                checked, groups, if_retried, unjudged = _grouped(deploy, archived)
                stored, schedules = _schedules(deploy, client.connection)
                empty = not checked and not stored and not any(find_runs(client.connection, None, None, None))
        history = _history_trouble(app)
    safe = not groups and not schedules and not uncached and not history
    if as_json:
        found = {"runs": groups, "if_retried": if_retried, "schedules": schedules, "uncached": uncached}
        unchecked = archived.unchecked if archived else 0
        counts = {"checked": checked, "unjudged": dict(unjudged), "unchecked_archived": unchecked}
        show_json({"safe": safe, "empty": empty, **counts, **found, "history": history})
    else:
        for each in schedules:
            show(one_line(f"{counted(len(each.schedules), 'schedule')} of {each.flow} would break: {each.why}"))
            _show_some(each.schedules)
        _report(groups, "run", "would")
        _suggest_for_drift(groups, target)
        _report(if_retried, "failed run", "would, if retried,")
        for name, why in uncached.items():
            show(f"`{name}` would run uncached: {why}")
        if history:
            show(f"A scheduler would refuse to start: {history}")
        if empty:
            note(
                f"The store at {without_credentials(target.address)} has {'nothing' if unused else 'no runs'} of the "
                f"app {app.name!r}, so no run was checked. That is right before a first deploy. Otherwise check the "
                "URL and the app's name, and that any backup was loaded."
            )
        else:
            harmed = len({run for group in groups for run in group.runs})
            note(f"Checked {counted(checked, 'unfinished run')}. This code would harm {harmed or 'none'}.")
        for why, count in sorted(unjudged.items()):
            note(one_line(f"Couldn't judge {counted(count, 'run')}: {why}."))
        if archived and archived.note:
            note(one_line(archived.note))
        if stored:
            broken = sum(len(each.schedules) for each in schedules)
            note(f"Checked {counted(stored, 'stored schedule')}. This code would break {broken or 'none'}.")
    raise typer.Exit(0 if safe else 1)


def drifting(target: Target, flow: str | None) -> dict[str, str]:
    """The runs that `check` says would drift, each with why its replan would be refused, if it would."""
    with stdout_reserved(), target.look() as client:
        _, groups, _, _ = _grouped(_deploy_check(target.code, client.connection))
    drifted = (group for group in groups if group.fate == "drifted" and flow in (None, group.flow))
    return {run: group.refusal for group in drifted for run in group.runs}


def _deploy_check(app: App, connection: Connection) -> "DeployCheck":
    from headrace_scheduler.deploy_check import DeployCheck

    actors = None
    if app.broker:
        from headrace.dramatiq.actor_fit import ActorFit

        actors = ActorFit(app.broker, connection.store)
    return DeployCheck(app, connection.store, connection.blobs, actors, app._misfit)


def _history_trouble(app: App) -> str | None:
    """The question needs nothing of the app's store, which mustn't be opened if it is unused."""
    try:
        with closing(open_store("sqlite:///:memory:", app.name)) as store:
            check_history_key(app, store)
    except HeadraceError as error:
        return error.message
    return None


def _grouped(
    deploy: "DeployCheck", archived: ArchivedFailures | None = None
) -> tuple[int, list[Group], list[Group], Counter[str]]:
    """How many live runs there are. Then those that have troubles, and the other failed runs that do, by trouble.

    Last, how many live runs couldn't be judged, by cause.
    """
    unjudged, seen = Counter[str](), set[str]()
    count, live, failed = 0, defaultdict["Trouble", list[str]](list), defaultdict["Trouble", list[str]](list)
    for states in (UNFINISHED, None):
        for run, is_held, troubles, doubts in deploy.runs(states or ["failed"]):
            seen.add(run)
            count += (is_live := bool(states) or is_held)
            unjudged.update(doubt.why for doubt in doubts if is_live)
            for trouble in troubles:
                (live if is_live else failed)[trouble].append(run)
    for run, _, troubles, _ in archived.check(deploy, seen) if archived else ():
        for trouble in troubles:
            failed[trouble].append(run)
    groups, if_retried = (
        [
            Group(fate, flow, why, bool(refusal), refusal, ids)
            for (fate, flow, why, refusal), ids in sorted(each.items())
        ]
        for each in (live, failed)
    )
    return count, groups, if_retried, unjudged


def _schedules(deploy: "DeployCheck", connection: Connection) -> tuple[int, list[ScheduleGroup]]:
    """How many were made at run time, and those that have troubles, by trouble."""
    count, troubled = 0, defaultdict[tuple[str, str], list[str]](list)
    for name, record in made_at_run_time(connection):
        count += 1
        if why := deploy.schedule_trouble(name, record):
            troubled[record.flow, why].append(name)
    return count, [ScheduleGroup(flow, why, sorted(found)) for (flow, why), found in sorted(troubled.items())]


def _report(groups: list[Group], noun: str, would: str) -> None:
    for group in groups:
        show(one_line(f"{counted(len(group.runs), noun)} of {group.flow} {would} {_VERBS[group.fate]}: {group.why}"))
        if group.replan_refused:
            show(f"  A replan would be refused: {one_line(group.refusal).removesuffix('.')}.")
        if way := _way_on(group):
            show(f"  Let them finish, keep the old code, or {way}.")
        _show_some(group.runs)


def _show_some(names: list[str]) -> None:
    for name in names[:_MOST_SHOWN]:
        show(f"  {one_line(name)}")
    if len(names) > _MOST_SHOWN:
        show(f"  and {len(names) - _MOST_SHOWN:,} more, which --json lists")


def _suggest_for_drift(groups: list[Group], target: Target) -> None:
    drifting = [group for group in groups if group.fate == "drifted" and not _way_on(group)]
    replan = target.command("retry", "--drifting")
    if any(group.why.startswith(REPLAYED) for group in drifting):
        show("To keep async runs on their old path, guard the change with hr.patched.")
        show(f"Or replan after the deploy, which asks their open questions again: {replan}")
    elif drifting:
        show(f"After the deploy, replan those that would drift with: {replan}")


def _way_on(group: Group) -> str:
    """How to change the new code, where a replan isn't the answer. A guard helps only a body that replays otherwise."""
    if fix := next((fix for code, fix in CLASS_CHANGES.items() if code in group.why), ""):
        return fix
    if not group.replan_refused:
        return ""
    return "guard the change with hr.patched" if group.why.startswith(REPLAYED) else "make the new code fit them"
