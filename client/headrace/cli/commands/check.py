"""`check`: what a deploy of the code at hand would do to the unfinished runs."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from headrace.bulk import UNFINISHED
from headrace.cli.inputs.options import AsJson
from headrace.cli.output import note, one_line, show, show_json, stdout_reserved
from headrace.cli.target import Target
from headrace.units import counted
from headrace_broker.opening import is_unused
from headrace_core.action_code import AppCode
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


def check(*, target: Target, as_json: AsJson = False) -> None:
    """Check code before you deploy it. Exit 1 if it would do harm.

    It lists the unfinished runs that this code would strand, drift or fail to plan, and the actions that it couldn't
    cache. It also lists the failed runs that it couldn't retry, but counts those as harm only if they still hold a
    conversation's key. It marks the runs that a replan would refuse. It builds flows' bodies, runs no action, and
    changes no run.

    \b
      headrace check -A app.py --url redis://localhost
      headrace check -A app.py --json
    """
    from headrace_scheduler.deploy_check import DeployCheck

    app = target.code
    checked, groups, if_retried, empty = 0, list[Group](), list[Group](), True
    with stdout_reserved():
        app.prepare()
        # Before any body is built, since a worker builds none, and a body may change what an action uses.
        code = AppCode(app, quiet=True)
        uncached = {name: why for name in sorted(app.actions) if (why := code.code(name).reason)}
        if not (unused := is_unused(target.address, app.name)):  # Opening an unused store would write to it.
            with target.look() as client:
                deploy = DeployCheck(app, client.connection.store, client.connection.blobs)
                checked, groups, if_retried = _grouped(deploy)
                empty = not checked and not client.runs(limit=1)
    safe = not groups and not uncached
    if as_json:
        found = {"runs": groups, "if_retried": if_retried, "uncached": uncached}
        show_json({"safe": safe, "empty": empty, "checked": checked, **found})
    else:
        _report(groups, "run", "would")
        _report(if_retried, "failed run", "would, if retried,")
        for name, why in uncached.items():
            show(f"`{name}` would run uncached: {why}")
        if empty:
            note(
                f"The store at {without_credentials(target.address)} has {'nothing' if unused else 'no runs'} of the "
                f"app {app.name!r}, so no run was checked. That is right before a first deploy. Otherwise check the "
                "URL and the app's name, and that any backup was loaded."
            )
        else:
            harmed = len({run for group in groups for run in group.runs})
            note(f"Checked {counted(checked, 'unfinished run')}. This code would harm {harmed or 'none'}.")
    raise typer.Exit(0 if safe else 1)


def _grouped(deploy: "DeployCheck") -> tuple[int, list[Group], list[Group]]:
    """How many live runs there are. Then those that have troubles, and the other failed runs that do, by trouble."""
    count, live, failed = 0, defaultdict["Trouble", list[str]](list), defaultdict["Trouble", list[str]](list)
    for states in (UNFINISHED, None):
        for run, is_held, troubles in deploy.runs(states or ["failed"]):
            count += (is_live := bool(states) or is_held)
            for trouble in troubles:
                (live if is_live else failed)[trouble].append(run)
    groups, if_retried = (
        [
            Group(fate, flow, why, bool(refusal), refusal, ids)
            for (fate, flow, why, refusal), ids in sorted(each.items())
        ]
        for each in (live, failed)
    )
    return count, groups, if_retried


def _report(groups: list[Group], noun: str, would: str) -> None:
    for group in groups:
        show(one_line(f"{counted(len(group.runs), noun)} of {group.flow} {would} {_VERBS[group.fate]}: {group.why}"))
        if group.replan_refused:
            show(f"  A replan would be refused: {one_line(group.refusal)}.")
            show("  Let them finish, keep the old code, or guard the change with hr.patched.")
        for run in group.runs[:_MOST_SHOWN]:
            show(f"  {one_line(run)}")
        if len(group.runs) > _MOST_SHOWN:
            show(f"  and {len(group.runs) - _MOST_SHOWN:,} more, which --json lists")
