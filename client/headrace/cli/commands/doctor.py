"""`doctor`: checks the store, the fleet and the app, and says what to fix."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import typer

from headrace import fleet_status, queue_pauses
from headrace.cli import store_findings
from headrace.cli.inputs.options import AllowVolatile, AsJson
from headrace.cli.output import elapsed, show, show_json, table
from headrace.cli.store_findings import Finding
from headrace.cli.target import Target
from headrace.fleet_code import differences, disputed_actions, restart_advice
from headrace.flow_coverage import FlowCoverage
from headrace.runs.drifted import count_drifted
from headrace.runs.misfits import find_misfits
from headrace.runs.unknown_outcomes import FAILURES_READ, count_unknown
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_broker import progress
from headrace_broker.fleet import Role, live_members, unreadable_members
from headrace_broker.history.backlog import lag as history_lag
from headrace_broker.shards.packets import oldest_packet
from headrace_broker.shards.reaching import shard_down
from headrace_broker.shards.store import LeftOut, ask_those_up, impatient, shard_names, shards_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.action_code import AppCode
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan.text import some

if TYPE_CHECKING:
    from headrace_broker.redis import RedisStore
    from headrace_broker.redis.replication import Primary

_HISTORY_LAG_SECONDS = 60
_OF_EVERY_SHARD = ("queues", "events", "messages", "tasks")
_WATCH_SECONDS = 1.0
"""How long to watch work that is waiting, to see whether it moves."""


def doctor(*, target: Target, allow_volatile: AllowVolatile = False, as_json: AsJson = False) -> None:
    """Check the store, the fleet, and that work moves. Exit 1 on a problem.

    With -A it also checks that each action has a worker, and each flow a scheduler. Warnings don't change the exit
    code, so it can serve as a health probe.

    \b
      headrace doctor -A app.py --url redis://localhost
      headrace doctor --app-name docs --json
    """
    findings: list[Finding] = []
    try:
        with target.look(warns=False) as client:  # The findings say which checks went without a shard.
            for finding in _examine(target, client.connection, allow_volatile):
                findings.append(finding)
    except HeadraceError as error:
        if not error.code.startswith("store_"):
            raise
        findings.append(Finding("problem", "store", error.message))
    findings = store_findings.with_one_for_the_store(findings)
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        show_json({"healthy": healthy, "findings": findings})
    else:
        show(table((), [(finding.level, finding.check, finding.detail) for finding in findings]))
    raise typer.Exit(0 if healthy else 1)


def _examine(target: Target, connection: Connection, allow_volatile: bool) -> Iterator[Finding]:
    store, primaries = connection.store, [] if target.embedded else _primaries(connection.store)
    is_down = any(primary.shards and not primary.answers for primary in primaries)
    is_whole = not is_down and not any(primary.shards and primary.awaited for primary in primaries)
    checks: dict[str, Iterator[Finding]] = {}
    if target.absent:
        yield Finding("ok", "store", f"{target.address} will be made by the first run")
    else:
        health = store.health()
        yield from store_findings.servers(store, health, primaries)
        if is_down and not any(primary.shards and primary.answers for primary in primaries):
            return
        yield from store_findings.lone_node(target.address)
        yield from store_findings.coverage(primaries)
        yield from store_findings.replicas(connection, primaries)
        yield from store_findings.durability(connection, health, allow_volatile, is_whole)
        yield from store_findings.memory(health)
        checks["data"] = store_findings.emptied(store)
        checks["growth"] = store_findings.filling(store, health)
    processes = fleet_status.processes(connection)
    if processes or not target.embedded:
        checks["services"] = _services(store, processes)
        checks["queues"] = _backlogs(connection)
        checks["code"] = _coverage(connection, processes)
        checks["events"] = _events(store)
        checks["messages"] = _messages(store, is_whole)
        checks["tasks"] = _tasks(store)
    checks |= {"paused": _pauses(connection), "history": _history(connection), "cache": _caching(connection, processes)}
    of_runs = {"outcomes": _outcomes(connection), "drift": _drift(connection), "deploy": _misfits(connection)}
    checks |= {} if is_down else of_runs
    missed: dict[str, set[int]] = {name: set() for name in checks}
    with impatient(store):
        for name, findings in checks.items():
            yield from _as_far_as_seen(store, name, findings, missed[name])
    # A primary may answer and still refuse a shard, or may have failed since it was asked.
    silent = {number for primary in primaries if not primary.answers for number in primary.shards}
    if unseen := set[int]().union(*missed.values()) - silent:
        yield _refusing(store, sorted(unseen))
    if is_down or unseen:
        yield _extent(missed, [name for name in of_runs if name not in checks])


def _extent(missed: dict[str, set[int]], skipped: list[str]) -> Finding:
    """Shards may go or come back between two checks, and a check that finds nothing may have no row."""
    kinds = {
        "Checks that saw only some shards": [name for name, numbers in missed.items() if numbers],
        "Checks made while every shard answered, as before or after a failover": [
            name for name in _OF_EVERY_SHARD if name in missed and not missed[name]
        ],
        "Checks not made": skipped,
    }
    return Finding("problem", "store", " ".join(f"{kind}: {', '.join(each)}." for kind, each in kinds.items() if each))


def _refusing(store: Store, numbers: list[int]) -> Finding:
    shards = cast("list[RedisStore]", shards_of(store))
    imports = {number: shards[number].server.unfinished_import() for number in numbers}
    fixes = [f"Shard {number}'s {text}." for number, text in imports.items() if text]
    if len(fixes) < len(numbers):
        fixes.append("Run redis-cli --cluster check, which shows slots that are half moved or have no primary.")
    return Finding("problem", "store", f"There was no answer from {shard_names(numbers)}. {' '.join(fixes)}")


def _as_far_as_seen(store: Store, check: str, findings: Iterator[Finding], unseen: set[int]) -> Iterator[Finding]:
    """What was found in only some of the shards is never "ok". The others are added to `unseen`."""
    left_out, count = LeftOut(store), len(shards_of(store))
    try:
        for finding in findings:
            if down := left_out.count():
                level = "warning" if finding.level == "ok" else finding.level
                yield Finding(level, finding.check, f"In {count - down} of {count} shards: {finding.detail}")
            else:
                yield finding
    except HeadraceError as error:
        if (number := shard_down(error)) is None:
            raise
        unseen.add(number)
        yield Finding("warning", check, "It can't be checked while a shard is down.")
    unseen.update(left_out.numbers())


def _primaries(store: Store) -> list["Primary"]:
    from headrace_broker.redis import replication

    return replication.primaries(cast("list[RedisStore]", shards_of(store)))


def _history(connection: Connection) -> Iterator[Finding]:
    if connection.history:
        try:
            archive = connection.history.archive
            with archive.database.transaction():
                yield Finding("ok", "history", archive.database.address)
            if archive.keys.are_in_store:
                fix = "Set HEADRACE_HISTORY_KEY, so that archived results can be read if the store is lost."
                yield Finding("warning", "history", f"Its key is kept only in the store. {fix}")
        except HeadraceError as error:
            yield Finding("problem", "history", error.message)
    lag = history_lag(connection.store)
    if lag.seconds > _HISTORY_LAG_SECONDS:
        detail = (
            f"It is {elapsed(lag.seconds)} and {counted(lag.records, 'change')} behind, so no run leaves the store."
        )
        yield Finding("problem", "history lag", f"{detail} Check the database and the schedulers' logs.")
    elif connection.history:
        behind = f"{elapsed(lag.seconds)}, {counted(lag.records, 'change')}" if lag.records else "none"
        yield Finding("ok", "history lag", behind)


def _unread(store: Store) -> dict[tuple[Store, str], progress.Unread]:
    """By shard and partition. Each shard has its own clock, and its own holder for each partition."""
    answers = ask_those_up(store, lambda shard: (shard, progress.unread_events(shard)))
    return {(shard, partition): unread for shard, events in answers for partition, unread in events.items()}


def _events(store: Store) -> Iterator[Finding]:
    before = _unread(store)
    age = max((unread.age for unread in before.values()), default=0)
    if age < progress.STALL_SECONDS:
        yield Finding("ok", "events", f"the oldest unread event is {elapsed(age)} old" if before else "none is unread")
        return
    time.sleep(_WATCH_SECONDS)
    stalled: dict[Store, set[str]] = {}
    for (shard, partition), unread in _unread(store).items():
        if (old := before.get((shard, partition))) and unread.age >= progress.STALL_SECONDS and unread.is_still(old):
            stalled.setdefault(shard, set()).add(partition)
    detail = f"The oldest unread event is {elapsed(age)} old"
    if not stalled:
        yield Finding("warning", "events", f"{detail}. The schedulers are moving, but behind. Add one.")
        return
    holders = {
        f"{id} (process {advert.pid} on {advert.host})"
        for shard, partitions in stalled.items()
        for id, advert in live_members(shard).items()
        if partitions.intersection(advert.partitions)
    }
    fix = f"Read the log of {some(sorted(holders))}, and restart it."
    fix = fix if holders else "No live scheduler holds its partition."
    yield Finding("problem", "events", f"{detail}, and it isn't being read. {fix}")


def _messages(store: Store, is_whole: bool) -> Iterator[Finding]:
    """Those on their way between shards. They wait for both shards' servers, as well as for the schedulers."""
    if (count := len(shards_of(store))) == 1:
        return

    def oldest() -> float:
        return max(age or 0 for age in ask_those_up(store, lambda shard: oldest_packet(shard, count)))

    if (age := oldest()) < progress.STALL_SECONDS:
        yield Finding("ok", "messages", f"the oldest between shards is {elapsed(age)} old" if age else "none waits")
        return
    detail = f"The oldest message between shards is {elapsed(age)} old"
    if not is_whole:
        fix = "Mend the servers named above. Restarting a scheduler won't help."
        yield Finding("problem", "messages", f"{detail}. {fix}")
        return
    time.sleep(_WATCH_SECONDS)
    if oldest() < age + 0.9 * _WATCH_SECONDS:  # A message that stood still has aged by all of it.
        yield Finding("warning", "messages", f"{detail}. They are moving, but behind.")
    else:
        yield Finding("problem", "messages", f"{detail}, and it isn't moving. Read the schedulers' logs.")


def _tasks(store: Store) -> Iterator[Finding]:
    untaken = progress.untaken_tasks(store, _WATCH_SECONDS)
    stalled = {subqueue: age for subqueue, age in sorted(untaken.items()) if age >= progress.STALL_SECONDS}
    for subqueue, age in stalled.items():
        task = f"A task of {names.action_of(subqueue)} on the queue {names.queue_of(subqueue)} is {elapsed(age)} old"
        yield Finding("problem", "tasks", f"{task}, and a free slot doesn't take it. Restart that queue's workers.")
    if untaken and not stalled:
        yield Finding("ok", "tasks", f"the oldest that a free slot could take is {elapsed(max(untaken.values()))} old")
    elif not stalled:
        yield Finding("ok", "tasks", "none waits beside a free slot")


def _services(store: Store, processes: list[fleet_status.Process]) -> Iterator[Finding]:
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
    if unreadable := unreadable_members(store):
        detail = f"The advert of {some(unreadable)} can't be read, so no check counts it. It may be a newer release."
        yield Finding("warning", "versions", detail)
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
        for advice in restart_advice(differences(connection.app, connection.store, connection.app.flows)):
            yield Finding("warning", "code", advice)
    for name in disputed_actions(connection.store):
        reasons.setdefault(name, "the live workers have different code for it. That ends with the deploy.")
    for name, why in sorted(reasons.items()):
        if why:
            yield Finding("warning", "cache", f"`{name}` runs uncached: {why}")


def _pauses(connection: Connection) -> Iterator[Finding]:
    """No other check counts a paused queue as stalled, so a forgotten pause would go unseen."""
    for queue, pause in queue_pauses.described(connection).items():
        yield Finding("warning", "paused", f"The queue {queue} is {pause}. Its tasks wait until it is resumed.")


def _outcomes(connection: Connection) -> Iterator[Finding]:
    count, has_read_all = count_unknown(connection)
    if count:
        among = "" if has_read_all else f", among the latest {FAILURES_READ:,} that failed"
        detail = f"{counted(count, 'run')} stopped at an unknown outcome{among}. Settle and retry each."
        listing = "headrace runs --state failed --error outcome_unknown"
        yield Finding("warning", "outcomes", f"{detail} List them with `{listing}`.")


def _drift(connection: Connection) -> Iterator[Finding]:
    if count := count_drifted(connection):
        detail = f"At least {counted(count, 'run')} drifted, and can't go on with the schedulers' code."
        yield Finding("warning", "drift", f"{detail} List them with `headrace runs --error plan_drift`.")


def _misfits(connection: Connection) -> Iterator[Finding]:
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


def _backlogs(connection: Connection) -> Iterator[Finding]:
    backlogs = fleet_status.queues(connection)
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


def _coverage(connection: Connection, processes: list[fleet_status.Process]) -> Iterator[Finding]:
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
    flows = FlowCoverage.of(connection)
    if flows.partial:
        yield Finding("problem", "flows", flows.split(flows.partial))
    if app and (lacked := _lacked(app, flows.offered)):
        yield Finding("problem", "flows", f"No scheduler has {lacked}. Deploy this code to one.")
    elif app and app.flows and not flows.partial:
        yield Finding("ok", "flows", f"each has a scheduler ({len(app.flows):,} in all)")
    if flows.aside:
        detail = f"Another scheduler has more flows or parameters, so no partition goes to {some(sorted(flows.aside))}."
        yield Finding("warning", "flows", f"{detail} Finish the deploy.")


def _lacked(app: Registry, offered: set[str]) -> str:
    """A scheduler needs the actions too. They are counted apart from the flows, as in the rows that are ok."""
    kinds = {"flow": list(app.flows), "action": list(app.actions)}
    missing = {kind: [name for name in declared if name not in offered] for kind, declared in kinds.items()}
    return " or ".join(f"{counted(len(each), kind)} ({some(each, 10)})" for kind, each in missing.items() if each)
