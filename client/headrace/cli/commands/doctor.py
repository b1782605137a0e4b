"""`doctor`: checks the store, the fleet and the app, and says what to fix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import typer

from headrace import fleet_status
from headrace.cli.inputs.options import AllowVolatile, AsJson
from headrace.cli.output import counted, show, show_json, table
from headrace.cli.target import Target
from headrace.store.connection import Connection
from headrace_broker.fleet import Role
from headrace_core.action_code import AppCode
from headrace_core.errors import HeadraceError
from headrace_core.plan.text import some

_NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    check: str
    detail: str


def doctor(*, target: Target, allow_volatile: AllowVolatile = False, as_json: AsJson = False) -> None:
    """Check the store and the fleet. Exit 1 on a problem.

    With -A it also checks that each action has a worker, and each flow a scheduler. Warnings don't change the exit
    code, so it can serve as a health probe.

    \b
      headrace doctor -A app.py --url redis://localhost
      headrace doctor --app-name docs --json
    """
    findings: list[Finding] = []
    try:
        with target.look() as client:
            if target.absent:
                findings.append(Finding("ok", "store", f"{target.address} will be made by the first run"))
            else:
                findings += _store(client.connection, allow_volatile)
            processes = fleet_status.workers(client.connection)
            if processes or not target.embedded:
                findings += [*_services(processes), *_coverage(client.connection, processes)]
            findings += _caching(client.connection, processes)
    except HeadraceError as error:
        if not error.code.startswith("store_"):
            raise
        findings.append(Finding("problem", "store", error.message))
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        show_json({"healthy": healthy, "findings": findings})
    else:
        show(table((), [(finding.level, finding.check, finding.detail) for finding in findings]))
    raise typer.Exit(0 if healthy else 1)


def _store(connection: Connection, allow_volatile: bool) -> Iterator[Finding]:
    from rich.filesize import decimal

    health = connection.store.health()
    yield Finding("ok", "store", f"{health.server} at {connection.store.address}")
    for hazard in health.hazards:
        yield Finding("warning" if allow_volatile else "problem", "durability", hazard)
    if not health.hazards:
        yield Finding("ok", "durability", "runs are neither evicted nor lost in a restart")
    if health.used_bytes and health.max_bytes:
        used = f"{decimal(health.used_bytes)} of {decimal(health.max_bytes)} used"
        if health.used_bytes > _NEARLY_FULL * health.max_bytes:
            yield Finding("warning", "memory", f"{used}. Raise maxmemory, or shorten the app's retention.")
        else:
            yield Finding("ok", "memory", used)


def _services(processes: list[fleet_status.Process]) -> Iterator[Finding]:
    from importlib.metadata import version

    roles: tuple[Role, ...] = ("scheduler", "worker")
    for role in roles:
        draining = sum(process.role == role and process.draining for process in processes)
        if count := sum(process.role == role for process in processes) - draining:
            yield Finding("ok", f"{role}s", f"{count:,} live" + (f", {draining:,} draining" if draining else ""))
        elif draining:
            detail = f"{draining:,} draining, and none takes new tasks. Start one with `headrace {role}`."
            yield Finding("problem", f"{role}s", detail)
        else:
            yield Finding("problem", f"{role}s", f"None is up. Start one with `headrace {role}`.")
    own = version("headrace")
    if others := sorted({process.version for process in processes} - {own}):
        yield Finding("warning", "versions", f"This is {own}, and the fleet runs {some(others)}. Finish the upgrade.")
    else:
        yield Finding("ok", "versions", own)


def _caching(connection: Connection, processes: list[fleet_status.Process]) -> Iterator[Finding]:
    """Workers know best, since they have run their start hooks. For an action that none has, this process looks."""
    reasons = {name: why for process in processes for name, why in process.uncached.items()}
    served = {name for process in processes for name in process.actions}
    if connection.app is not None:
        own = AppCode(connection.app, quiet=True)
        reasons |= {name: own.code(name).reason for name in connection.app.actions.keys() - served}
    for name, why in sorted(reasons.items()):
        if why:
            yield Finding("warning", "cache", f"`{name}` runs uncached: {why}")


def _coverage(connection: Connection, processes: list[fleet_status.Process]) -> Iterator[Finding]:
    stranded = [backlog for backlog in fleet_status.queues(connection) if backlog.depth and not backlog.served]
    for backlog in stranded:
        waiting = f"{counted(backlog.depth, 'task')} of {backlog.action} on the queue {backlog.queue}"
        yield Finding("problem", "queues", f"No worker serves {waiting}. Start one with --queue {backlog.queue}.")
    if not stranded:
        yield Finding("ok", "queues", "every queued task has a worker")
    if connection.app is None:
        return
    for check, role, declared, offered in (
        ("actions", "worker", connection.app.actions, {name for process in processes for name in process.actions}),
        ("flows", "scheduler", connection.app.flows, {name for process in processes for name in process.flows}),
    ):
        if missing := [name for name in declared if name not in offered]:
            yield Finding("problem", check, f"No {role} has {some(missing, 10)}. Deploy this code to one.")
        else:
            yield Finding("ok", check, f"all {len(declared):,} have a {role}")
