"""Sends a steering command's request to one run or to many, and prints the verdicts."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer import Option

from headrace.cli.embedded import carry
from headrace.cli.inputs.options import AsJson, Filter
from headrace.cli.output import complain, counted, note, show, show_json
from headrace.cli.progress.follow import await_ending, interruptible
from headrace.cli.progress.report import View
from headrace.cli.target import Target, check_flow, run_id
from headrace.client import Client
from headrace.run import Run
from headrace.runs.listing import find_runs
from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Snapshot, summary
from headrace.runs.status import Summary
from headrace.verdicts import Closed
from headrace_core.errors import HeadraceError
from headrace_core.messages import RunState

Request = Callable[[Client, Run[Any]], str]

UNFINISHED: tuple[RunState, ...] = ("queued", "running", "waiting")
RETRYABLE: tuple[RunState, ...] = ("failed",)
_MEANINGS = {
    "duplicate": "That had been done already.",
    "closed": "It is too late for that, or the run is in no state for it. Nothing changed.",
    "queued": "No scheduler answered. The store holds the request, which counts unless another came first.",
}


@dataclass(frozen=True)
class Then:
    wait: Annotated[
        bool, Option("--wait", help="Then wait for the run and print its result. An embedded run is carried on here.")
    ] = False
    as_json: AsJson = False


@dataclass(frozen=True)
class Bulk(Filter):
    all: Annotated[bool, Option("--all", help="Every run that it could apply to.")] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the runs.")] = False


def steer_one(
    target: Target,
    given: str,
    request: Request,
    then: Then,
    ready: Callable[[Snapshot], object] | None = None,
    retried: bool = False,
) -> str:
    """Gives the run's id. An embedded run is first carried on until it is `ready` for the request."""
    with target.look() as client:  # Check the id first, so that a wrong one starts no services.
        id = run_id(client, given)
    with target.serve() if then.wait else target.steer() as client:
        run = client.get(id)
        if ready and target.servable:
            with interruptible(target, client, run) if then.wait else nullcontext():
                carry(client.connection, id, ready)
        verdict = _verdict(client, run, request, then)
        facts: dict[str, object] = {"id": id, "verdict": str(verdict)}
        if isinstance(verdict, Closed):
            masker = MaskedRun(client.connection, Snapshot(client.connection, id)).masker
            facts["won"] = verdict.shown(masker)
            note(verdict.explained(masker))
        elif verdict in _MEANINGS:
            note(_MEANINGS[verdict])
        follows = then.wait and (verdict not in ("closed", "refused") or run.done())
        ending = await_ending(target, client, run, retried=retried) if follows else None
        idle = target.embedded and verdict == "accepted" and not ending
        hint = View.of(client.connection, id).serving_hint(target) if idle else None
    if ending:
        ending.report(target, then.as_json)
    else:
        show_json(facts) if then.as_json else show(verdict)
    if hint:
        note(hint)
    if verdict == "refused":
        raise typer.Exit(2)
    if verdict == "closed" and not (ending and request is resume_run):
        raise typer.Exit(1)
    return id


def _verdict(client: Client, run: Run[Any], request: Request, then: Then) -> str:
    """With --wait, a request that is refused because the run has ended still goes on to show how it ended."""
    try:
        return request(client, run)
    except HeadraceError as error:
        if not then.wait or error.code.startswith("store_") or not run.done():
            raise
        complain(str(error))
        return "refused"


def resume_run(_: Client, run: Run[Any]) -> str:
    """`steer_one` knows this request by name: with --wait, resuming a run that has already succeeded is no error."""
    return run.resume()


def steer(
    target: Target, ids: list[str] | None, bulk: Bulk, states: Sequence[RunState], request: Request, then: Then
) -> None:
    if bool(ids) == bool(bulk.all or bulk.flow or bulk.state or bulk.tag):
        raise HeadraceError("invalid_usage", "Give runs' ids, or else choose them by --flow, --state, --tag or --all.")
    if ids and len(ids) == 1 and not bulk.dry_run:
        steer_one(target, ids[0], request, then, retried=states == RETRYABLE)
        return
    if then.wait:
        raise HeadraceError("invalid_usage", "--wait is for one run, given by its id.")
    with target.look() as client:
        chosen = list(dict.fromkeys(run_id(client, id) for id in ids)) if ids else _matching(client, bulk, states)
    verdicts = (
        dict.fromkeys(chosen, "untouched") if bulk.dry_run else _ask_each(target, chosen, request, states == RETRYABLE)
    )
    if then.as_json:
        show_json([{"id": id, "verdict": verdict} for id, verdict in verdicts.items()])
    elif verdicts:
        show("\n".join(id if bulk.dry_run else f"{id}  {verdict}" for id, verdict in verdicts.items()))
    note(f"{counted(len(verdicts), 'run')} matched.")
    if "refused" in verdicts.values() or (ids and "closed" in verdicts.values()):
        raise typer.Exit(1)


def _matching(client: Client, bulk: Bulk, states: Sequence[RunState]) -> list[str]:
    """Listed in full first, since steering moves runs between the indexes that are being read."""
    check_flow(client, bulk.flow)
    found = [
        find_runs(client.connection, bulk.flow, each, bulk.tag) for each in ([bulk.state] if bulk.state else states)
    ]
    return list(dict.fromkeys(run.id for runs in found for run in runs))


def _ask_each(target: Target, ids: list[str], request: Request, retrying: bool) -> dict[str, str]:
    """One run's refusal doesn't hold up the others. A retry reaches a run's failed children, so parents go first."""
    verdicts = dict.fromkeys(ids, "")
    with target.steer() as client:
        runs = _summaries(client, ids) if retrying else {}
        for id in sorted(ids, key=lambda id: len(_ancestors(id, runs))):
            retried = [run for run in _ancestors(id, runs) if verdicts[run.id] in ("accepted", "queued")]
            if retried and retried[0].failure and retried[0].failure.data.get("child") == id:
                verdicts[id] = verdicts[retried[0].id]
                continue
            try:
                verdicts[id] = request(client, client.get(id))
            except HeadraceError as error:
                if error.code in ("store_unavailable", "cancel_request_failed"):
                    raise
                if retried and error.code == "not_retryable" and runs[id].state == "failed":
                    verdicts[id] = "accepted"  # its parent's retry got there first
                    continue
                complain(f"{id}: {error}")
                verdicts[id] = "refused"
    return verdicts


def _summaries(client: Client, ids: list[str]) -> dict[str, Summary]:
    """A run that is gone is left out: its own request will say so."""
    return {head.origin.run: summary(*head) for head in client.connection.runs.heads(ids) if head}


def _ancestors(id: str, runs: dict[str, Summary]) -> list[Summary]:
    """A run's ancestors, nearest first, up to the first that isn't in `runs`."""
    line: dict[str, Summary] = {}
    while id in runs and (id := runs[id].parent or "") in runs and id not in line:
        line[id] = runs[id]
    return list(line.values())
