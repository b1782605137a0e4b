"""Whether the live processes have the right code, and serve every queue."""

from collections.abc import Iterator, Mapping

from headrace import fleet_status, queue_pauses
from headrace.cli.findings.finding import Finding
from headrace.fleet_code import differences, disputed_actions, restart_advice
from headrace.flow_coverage import FlowCoverage
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_broker.fleet import Role, still_renewing
from headrace_core import names
from headrace_core.action_code import AppCode
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan.text import some
from headrace_core.records import Advert


def services(processes: list[fleet_status.Process], unreadable: list[str]) -> Iterator[Finding]:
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
    for process in processes:
        if process.role == "worker" and not process.draining and not process.actions:
            fix = "Check its -A and --queue, and that the app imports the modules that implement its actions."
            yield Finding("warning", "workers", f"{process.id} on {process.host} has no actions. {fix}")
    if unreadable:
        detail = f"The advert of {some(unreadable)} can't be read, so no check counts it. It may be a newer release."
        yield Finding("warning", "versions", detail)
    own = version("headrace")
    if others := sorted({process.version for process in processes} - {own}):
        yield Finding("warning", "versions", f"This is {own}, and the fleet runs {some(others)}. Finish the upgrade.")
    else:
        yield Finding("ok", "versions", own)


def queues(connection: Connection, live: Mapping[str, Advert]) -> Iterator[Finding]:
    backlogs = fleet_status.queues(connection, live)
    stranded = [backlog for backlog in backlogs if backlog.depth and not backlog.served]
    for backlog in stranded:
        queue, start = backlog.queue, f"Start one with `headrace worker --queue {backlog.queue}`"
        if backlog.action == names.ACTORS:
            waiting, start = counted(backlog.depth, "Dramatiq message"), f"{start} or `dramatiq --queues {queue}`"
        else:
            waiting = f"{counted(backlog.depth, 'task')} of {backlog.action}"
        yield Finding("problem", "queues", f"No worker serves {waiting} on the queue {queue}. {start}.")
    if held := sum(backlog.held for backlog in backlogs):
        actions = some([backlog.action for backlog in backlogs if backlog.held])
        yield Finding("ok", "limits", f"{counted(held, 'call')} of {actions} held by a limit or a lock")
    if not stranded:
        yield Finding("ok", "queues", "every queued task has a worker")


def coverage(
    connection: Connection, processes: list[fleet_status.Process], live: Mapping[str, Advert]
) -> Iterator[Finding]:
    app = connection.app
    served = {name for process in processes for name in process.actions}
    if app and (missing := [name for name in app.actions if name not in served]):
        workers = [process for process in processes if process.role == "worker"]
        if workers and all(worker.is_dramatiqs for worker in workers):
            fix = "Dramatiq's own worker runs only actors, so start `headrace worker` too."
        else:
            fix = "Deploy this code to one."
        yield Finding("problem", "actions", f"No worker has {some(missing, 10)}. {fix}")
    elif app and app.actions:
        yield Finding("ok", "actions", f"each has a worker ({len(app.actions):,} in all)")
    flows = FlowCoverage.among(live)
    if flows.partial:
        yield Finding("problem", "flows", flows.split(flows.partial))
    if app and (lacked := _lacked(app, flows.offered)):
        yield Finding("problem", "flows", f"No scheduler has {lacked}. Deploy this code to one.")
    elif app and app.flows and not flows.partial:
        yield Finding("ok", "flows", f"each has a scheduler ({len(app.flows):,} in all)")
    if flows.aside:
        detail = f"Another scheduler has more flows or parameters, so no partition goes to {some(sorted(flows.aside))}."
        yield Finding("warning", "flows", f"{detail} Finish the deploy.")


def caching(
    connection: Connection, processes: list[fleet_status.Process], live: Mapping[str, Advert]
) -> Iterator[Finding]:
    """Workers know best, since they have run their start hooks. For an action that none has, this process looks."""
    reasons = {name: why for process in processes for name, why in process.uncached.items()}
    served = {name for process in processes for name in process.actions}
    live = still_renewing(connection.store, live)
    if connection.app is not None:
        own = AppCode(connection.app, quiet=True)
        reasons |= {name: own.code(name).reason for name in connection.app.actions.keys() - served}
        for advice in restart_advice(differences(connection.app, connection.store, live, connection.app.flows)):
            yield Finding("warning", "code", advice)
    for name in disputed_actions(live):
        reasons.setdefault(name, "the live workers have different code for it. That ends with the deploy.")
    for name, why in sorted(reasons.items()):
        if why:
            yield Finding("warning", "cache", f"`{name}` runs uncached: {why}")


def pauses(connection: Connection) -> Iterator[Finding]:
    """No other check counts a paused queue as stalled, so a forgotten pause would go unseen."""
    for queue, pause in queue_pauses.described(connection).items():
        yield Finding("warning", "paused", f"The queue {queue} is {pause}. Its tasks wait until it is resumed.")


def _lacked(app: Registry, offered: set[str]) -> str:
    """A scheduler needs the actions too. They are counted apart from the flows, as in the rows that are ok."""
    kinds = {"flow": list(app.flows), "action": list(app.actions)}
    missing = {kind: [name for name in declared if name not in offered] for kind, declared in kinds.items()}
    return " or ".join(f"{counted(len(each), kind)} ({some(each, 10)})" for kind, each in missing.items() if each)
