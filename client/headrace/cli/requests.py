"""Sends a steering command's request to one run or to many, and prints the verdicts."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import typer
from typer import Option

from headrace import fleet_status
from headrace.bulk import Verb, matching_reachable, steer_reachable, steer_runs
from headrace.cli.embedded import carry
from headrace.cli.exit_codes import exit_code
from headrace.cli.inputs.options import AsJson, Filter
from headrace.cli.kept_steps import kept_steps
from headrace.cli.output import complain, note, show, show_json
from headrace.cli.progress.follow import await_ending, interruptible
from headrace.cli.progress.many import await_all
from headrace.cli.progress.report import View
from headrace.cli.target import Target, check_flow, run_id
from headrace.client import Client
from headrace.run import Run
from headrace.runs import repeated_effects
from headrace.runs.masked import MaskedRun
from headrace.runs.search import Search
from headrace.runs.snapshot import Snapshot
from headrace.runs.taken_back import TakenBack, forecast
from headrace.units import counted
from headrace.verdicts import Closed, Late, Refused, refused
from headrace_broker.shards.store import shard_names
from headrace_core.errors import HeadraceError

Request = Callable[[Client, Run[Any]], str]

_RETRIED = ("accepted", "queued")
_MOST_COMPARED = 200
"""Of the runs to retry, how many have their flows compared with the schedulers' copies."""
_MEANINGS = {
    "duplicate": "That had been done already.",
    "queued": "No scheduler answered. The store holds the request, which counts unless another came first.",
}


@dataclass(frozen=True)
class Then:
    wait: Annotated[
        bool, Option("--wait", help="Then wait for the runs, and print a lone one's result. Embedded runs move here.")
    ] = False
    as_json: AsJson = False


@dataclass(frozen=True)
class Bulk(Filter):
    all: Annotated[bool, Option("--all", help="Every run that it could apply to.")] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the runs.")] = False
    yes: Annotated[bool, Option("--yes", help="Changes nothing, since only `settle` asks first.")] = False

    @property
    def is_given(self) -> bool:
        phrases_and_times = any(given is not None for given in (self.text, self.error, self.since, self.until))
        return bool(self.all or self.flow or self.state or self.tag or self.tenant or phrases_and_times)

    def check_phrases(self) -> None:
        if any(phrase is not None and not phrase.strip() for phrase in (self.text, self.error)):
            message = "An empty --text or --error would match every run. For that, use --all."
            raise HeadraceError("invalid_usage", message)


def steer_one(
    target: Target,
    given: str,
    request: Request,
    then: Then,
    ready: Callable[[Snapshot], object] | None = None,
    retried: bool = False,
    replan: bool = False,
) -> tuple[str, str]:
    """Gives the run's id and the verdict. An embedded run is first carried on until it is `ready` for the request."""
    with target.look() as client:  # Check the id first, so that a wrong one starts no services.
        id = run_id(client, given)
    with target.serve() if then.wait else target.steer() as client:
        run = client.get(id)
        if ready and target.servable:
            with interruptible(target, client, run) if then.wait else nullcontext():
                carry(client.connection, id, ready)
        edited = _warn_of_other_code(target, client, [id]) if retried else set()
        kept = _kept_warning(target, client, [id]) if retried and not replan else ""
        warnings = [kept, _repeat_warning(client, [id])] if retried else []
        retried_at = datetime.fromtimestamp(client.connection.store_time(), UTC) if retried and then.wait else None
        taken_back = TakenBack(client.connection, [id] if replan else [])
        verdict = _verdict(client, run, request, then)
        if verdict == "accepted":
            warnings.append(taken_back.warning([id]))
        if any(warnings) and verdict in _RETRIED:
            note("\n".join(filter(None, warnings)))
        facts: dict[str, object] = {"id": id, "verdict": str(verdict)}
        if isinstance(verdict, Closed):
            masker = MaskedRun.of(client.connection, id).masker
            facts["won"] = verdict.shown(masker)
            note(verdict.explained(masker))
        elif isinstance(verdict, Late):
            facts["why"] = verdict.why
            note(f"{verdict.why} Nothing changed.")
        elif verdict == "closed":
            note(_why_closed(run))
        elif verdict in _MEANINGS:
            note(_MEANINGS[verdict])
        # Until a scheduler hears of a retry, the run still shows its old failure.
        if unheard := then.wait and retried and verdict == "queued":
            note("Not waiting for the run.")
        follows = then.wait and not unheard and (verdict not in ("closed", "refused") or run.done())
        ending = await_ending(target, client, run, retried=retried) if follows else None
        idle = target.embedded and verdict == "accepted" and not ending
        hint = View.of(client.connection, id).serving_hint(target) if idle else None
    if ending:
        ending.report(target, then.as_json, retried_at, edited)
    else:
        show_json(facts) if then.as_json else show(verdict)
    if hint:
        note(hint)
    if isinstance(verdict, Refused):
        raise typer.Exit(exit_code(verdict.error))
    if unheard or (verdict == "closed" and not (ending and request is resume_run)):
        raise typer.Exit(1)
    return id, verdict


def _why_closed(run: Run[Any]) -> str:
    with suppress(HeadraceError):  # The verdict stands, even if the run can't be read now.
        return f"The run's state is `{run.status().state}`, and it can't take that request now. Nothing changed."
    return "It is too late for that. Nothing changed."


def _verdict(client: Client, run: Run[Any], request: Request, then: Then) -> str:
    """With --wait, a request that is refused because the run has ended still goes on to show how it ended."""
    try:
        return request(client, run)
    except HeadraceError as error:
        if not then.wait or error.code.startswith("store_") or not run.done():
            raise
        complain(str(error))
        return refused(error)


def _warn_of_other_code(target: Target, client: Client, ids: list[str]) -> set[str]:
    with suppress(HeadraceError):
        heads = client.connection.runs.heads(ids[:_MOST_COMPARED])
        return target.warn_of_other_code(client, *{head.origin.flow for head in heads if head})
    return set()


def _kept_warning(target: Target, client: Client, ids: Iterable[str]) -> str:
    """It is only advice, so a run that can't be read must not stop a retry."""
    with suppress(HeadraceError):
        if kept := kept_steps(client.connection, (Snapshot(client.connection, id) for id in ids)):
            return kept.warning(target.command)
    return ""


def _repeat_warning(client: Client, ids: list[str]) -> str:
    with suppress(HeadraceError):
        return repeated_effects.warning(client.connection, ids)
    return ""


def resume_run(_: Client, run: Run[Any]) -> str:
    """`steer_one` knows this request by name: with --wait, resuming a run that has already succeeded is no error."""
    return run.resume()


def steer(
    target: Target,
    ids: list[str] | None,
    bulk: Bulk,
    verb: Verb,
    request: Request,
    then: Then,
    replan: bool = False,
    drifting: dict[str, str] | None = None,
) -> None:
    """`request` is what the verb means for one run. `drifting`, from `check`, takes the place of a search."""
    if drifting is None and bool(ids) == bulk.is_given:
        message = "Give runs' ids, or else choose them with --all or a filter, such as --flow, --tag or --error."
        raise HeadraceError("invalid_usage", message)
    bulk.check_phrases()
    if ids and len(ids) == 1 and not bulk.dry_run:
        steer_one(target, ids[0], request, then, retried=verb == "retry", replan=replan)
        return
    if then.wait and bulk.dry_run:
        raise HeadraceError("invalid_usage", "--dry-run changes no runs to wait for. Leave out --wait.")
    search, down = bulk.search(), list[int]()
    with target.look() as client:
        check_flow(client, bulk.flow)
        chosen = list(dict.fromkeys(client.connection.runs.serving(run_id(client, id)) for id in ids or ()))
        # A cancel or a pause searches later, once it has told the workers to hold back the runs' tasks.
        is_chosen = bool(ids) or bulk.dry_run or verb == "retry"
        if drifting is not None:
            chosen = [id for id, refusal in drifting.items() if not refusal]
        elif is_chosen and not ids:
            chosen, down = matching_reachable(client.connection, verb, search, replan)
        if verb == "retry" and chosen:
            _warn_of_other_code(target, client, chosen)
            if repeats := _repeat_warning(client, chosen):
                note(repeats)
            if replan and bulk.dry_run and (lost := forecast(client.connection, target.app, chosen)):
                note(lost)
    left_out = {id: _left_out(refusal) for id, refusal in (drifting or {}).items() if refusal}
    verdicts, ended_well = dict.fromkeys(chosen, "untouched") | left_out, True
    if bulk.dry_run:
        _show_verdicts(verdicts, bulk, then)
    else:
        serves = then.wait and (chosen or not is_chosen) and not target.absent
        with ExitStack() as afterwards, target.serve() if serves else target.steer() as client:
            taken_back = TakenBack(client.connection, chosen if replan else [])
            if is_chosen:
                verdicts = steer_runs(client.connection, verb, chosen, replan, target.author) | left_out
            else:
                verdicts, down = steer_reachable(client.connection, verb, search, replan, target.author)
            retried = (id for id, verdict in verdicts.items() if verdict in _RETRIED)
            if verb == "retry" and not replan and (kept := _kept_warning(target, client, retried)):
                note(kept)
            if lost := taken_back.warning(id for id, verdict in verdicts.items() if verdict == "accepted"):
                note(lost)
            show_verdicts = partial(_show_verdicts, verdicts, bulk, then)
            # While this process serves the store, its standard output is redirected.
            afterwards.callback(show_verdicts) if target.embedded else show_verdicts()
            if then.wait:
                ended_well = _await_steered(target, client, verdicts, retried=verb == "retry")
    is_partial = report_unsearched(search, down)
    if is_partial or not ended_well or "refused" in verdicts.values() or (ids and "closed" in verdicts.values()):
        raise typer.Exit(1)


def _left_out(refusal: str) -> str:
    why = f"It was left out, since its replan would be refused: {refusal.removesuffix('.')}."
    return refused(HeadraceError("replan_refused", f"{why} Guard the change, deploy the old code, or cancel the run."))


def _await_steered(target: Target, client: Client, verdicts: dict[str, str], retried: bool) -> bool:
    """A run whose retry is only `queued` is still failed, so a wait for it would end at once with its old failure."""
    unheard = {id for id, verdict in verdicts.items() if retried and verdict == "queued"}
    if unheard:
        note(f"Not waiting for {counted(len(unheard), 'run')}. {_MEANINGS['queued']}")
    going = [id for id, verdict in verdicts.items() if verdict not in ("closed", "refused") and id not in unheard]
    return (not going or await_all(target, client, going, retried)) and not unheard


def _show_verdicts(verdicts: dict[str, str], bulk: Bulk, then: Then) -> None:
    for id, verdict in verdicts.items():
        if isinstance(verdict, Refused):
            complain(f"{id}: {verdict.error}")
    if then.as_json:
        show_json([{"id": id, "verdict": str(verdict)} for id, verdict in verdicts.items()])
    elif shown := {id: verdict for id, verdict in verdicts.items() if not (bulk.dry_run and verdict == "refused")}:
        show("\n".join(id if bulk.dry_run else f"{id}  {verdict}" for id, verdict in shown.items()))
    note(f"{counted(len(verdicts), 'run')} matched.")


def report_unsearched(search: Search, down: list[int]) -> bool:
    """Tells whether more runs may match than were found."""
    if search.stopped_early:
        note(search.stopped_early)
    if down:
        complain(f"There was no answer from {shard_names(down)}, so no run there is included. Repeat this later.")
    return bool(down or search.stopped_early)


def steer_queue(target: Target, queue: str, ids: list[str] | None, bulk: Bulk, then: Then, *, paused: bool) -> None:
    if ids or bulk.is_given or bulk.dry_run or then.wait:
        raise HeadraceError("invalid_usage", "--queue is for the whole queue. Give it without runs, filters or --wait.")
    with target.connect() as client:
        verdict = client.pause_queue(queue) if paused else client.resume_queue(queue)
        known = any(backlog.queue == queue for backlog in fleet_status.queues(client.connection))
    show_json({"queue": queue, "verdict": verdict}) if then.as_json else show(verdict)
    if paused and not known:
        note(f"The queue {queue} has no task and no worker now. Check its name with `headrace queues`.")
