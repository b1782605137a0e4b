"""`doctor`: checks the store, the fleet and the app, and says what to fix."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, cast

import typer

from headrace import fleet_status
from headrace.cli.findings import fleet, movement, runs, schedules
from headrace.cli.findings import store as store_findings
from headrace.cli.findings.finding import Finding
from headrace.cli.inputs.options import AllowVolatile, AsJson
from headrace.cli.output import show, show_json, table
from headrace.cli.target import Target
from headrace.flow_coverage import FlowCoverage
from headrace.store.connection import Connection
from headrace_broker.fleet import read_members
from headrace_broker.shards.reaching import shard_down
from headrace_broker.shards.store import LeftOut, impatient, shard_names, shards_of
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError

if TYPE_CHECKING:
    from headrace_broker.redis import RedisStore
    from headrace_broker.redis.replication import Primary

_OF_EVERY_SHARD = ("queues", "events", "messages", "tasks")


def doctor(*, target: Target, allow_volatile: AllowVolatile = False, as_json: AsJson = False) -> None:
    """Check the store, the fleet, and that work moves. Exit 1 on a problem.

    With -A it also checks that each action has a worker, each flow a scheduler, and that stored schedules' arguments
    fit. Warnings don't change the exit code, so it can serve as a health probe.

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
    if any((each.level, each.check) == ("problem", "flows") for each in findings):  # Several checks have this row.
        findings = [each for each in findings if (each.level, each.check) != ("ok", "flows")]
    if target.app:
        findings += [Finding(*each) for each in target.app._findings()]
    healthy = all(finding.level != "problem" for finding in findings)
    if as_json:
        show_json({"healthy": healthy, "findings": findings})
    else:
        show(table((), [(finding.level, finding.check, finding.detail) for finding in findings]))
    raise typer.Exit(0 if healthy else 1)


def _examine(target: Target, connection: Connection, allow_volatile: bool) -> Iterator[Finding]:
    store, primaries = connection.store, [] if target.embedded else _primaries(connection.store)
    silent = {number for primary in primaries if not primary.answers for number in primary.shards}
    moves = {number: move for primary in primaries for number, move in primary.moves.items()}
    is_down = bool(silent or moves)
    is_whole = not is_down and not any(primary.shards and primary.awaited for primary in primaries)
    checks: dict[str, Iterator[Finding]] = {}
    skipped: list[str] = []
    read_fleet = cache(partial(connection.patiently, read_members, store))  # once, and only after the servers' report
    if target.absent:
        yield Finding("ok", "store", f"{target.address} will be made by the first run")
    else:
        health = store.health()
        yield from store_findings.servers(store, health, primaries)
        if moves:
            yield _refusing(store, sorted(moves), moves)
        if is_down and len(silent) + len(moves) == sum(len(primary.shards) for primary in primaries):
            return
        yield from store_findings.lone_node(target.address)
        yield from store_findings.coverage(primaries)
        yield from store_findings.replicas(connection, read_fleet().adverts, primaries)
        durability = list(store_findings.durability(connection, health, read_fleet().adverts, allow_volatile, is_whole))
        skipped += [] if durability else ["durability"]
        yield from durability
        yield from store_findings.memory(health)
        checks["data"] = store_findings.emptied(store)
        checks["growth"] = store_findings.filling(store, health)
    live, unreadable = read_fleet()
    processes = fleet_status.processes(connection, live)
    if processes or not target.embedded:
        checks["services"] = fleet.services(processes, unreadable)
        checks["queues"] = fleet.queues(connection, live)
        checks["code"] = fleet.coverage(connection, processes, live)
        checks["events"] = movement.events(store)
        checks["messages"] = movement.messages(store, is_whole)
        checks["tasks"] = movement.tasks(store)
    checks["paused"] = fleet.pauses(connection)
    checks["history"] = store_findings.history(connection)
    checks["cache"] = fleet.caching(connection, processes, live)
    offered = FlowCoverage.among(live).offered
    of_runs: dict[str, Iterator[Finding]] = {
        "outcomes": runs.outcomes(connection),
        "drift": runs.drift(connection),
        "deploy": chain(runs.misfits(connection, offered), schedules.broken(connection, offered, target.app)),
    }
    checks |= {} if is_down else of_runs
    missed: dict[str, set[int]] = {name: set() for name in checks}
    with impatient(store):
        for name, findings in checks.items():
            yield from _as_far_as_seen(store, name, findings, missed[name])
    # A primary may answer and still refuse a shard, or may have failed since it was asked.
    if unseen := set[int]().union(*missed.values()) - silent - moves.keys():
        yield _refusing(store, sorted(unseen), {})
    if is_down or unseen:
        yield _extent(missed, skipped + [name for name in of_runs if name not in checks])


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


def _refusing(store: Store, numbers: list[int], moves: dict[int, str]) -> Finding:
    shards = cast("list[RedisStore]", shards_of(store))
    imports = {number: moves.get(number) or shards[number].server.unfinished_import() for number in numbers}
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
