"""`check`: what a deploy of the code at hand would do to the unfinished runs."""

from collections import defaultdict
from dataclasses import dataclass

import typer

from headrace.cli.inputs.options import AsJson
from headrace.cli.output import counted, note, one_line, show, show_json, stdout_reserved
from headrace.cli.target import Target
from headrace_core.action_code import AppCode

_MOST_SHOWN = 20
_VERBS = {"stranded": "be stranded", "drifted": "drift", "failed": "fail"}


@dataclass(frozen=True)
class Group:
    """Runs that have the same trouble."""

    fate: str
    flow: str
    why: str
    runs: list[str]


def check(*, target: Target, as_json: AsJson = False) -> None:
    """Check code before you deploy it. Exit 1 if it would do harm.

    It lists the unfinished runs that this code would strand, drift or fail to plan, and the actions that it couldn't
    cache. It builds flows' bodies, runs no action, and changes no run.

    \b
      headrace check -A app.py --url redis://localhost
      headrace check -A app.py --json
    """
    from headrace_scheduler.deploy_check import DeployCheck, Trouble

    app, checked, troubled = target.code, 0, defaultdict[Trouble, list[str]](list)
    with target.look() as client, stdout_reserved():
        # Before any body is built, since a worker builds none, and a body may change what an action uses.
        code = AppCode(app, quiet=True)
        uncached = {name: why for name in sorted(app.actions) if (why := code.code(name).reason)}
        for run, troubles in DeployCheck(app, client.connection.store, client.connection.blobs).runs():
            checked += 1
            for trouble in troubles:
                troubled[trouble].append(run)
    groups = [Group(*trouble, runs) for trouble, runs in sorted(troubled.items())]
    safe = not groups and not uncached
    if as_json:
        show_json({"safe": safe, "checked": checked, "runs": groups, "uncached": uncached})
    else:
        _report(groups, uncached)
        harmed = len({run for group in groups for run in group.runs})
        note(f"Checked {counted(checked, 'unfinished run')}. This code would harm {harmed or 'none'}.")
    raise typer.Exit(0 if safe else 1)


def _report(groups: list[Group], uncached: dict[str, str]) -> None:
    for group in groups:
        show(one_line(f"{counted(len(group.runs), 'run')} of {group.flow} would {_VERBS[group.fate]}: {group.why}"))
        for run in group.runs[:_MOST_SHOWN]:
            show(f"  {one_line(run)}")
        if len(group.runs) > _MOST_SHOWN:
            show(f"  and {len(group.runs) - _MOST_SHOWN:,} more, which --json lists")
    for name, why in uncached.items():
        show(f"`{name}` would run uncached: {why}")
