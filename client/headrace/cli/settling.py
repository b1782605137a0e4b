"""Settles the unknown outcomes of all the runs that a filter chooses."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Annotated, Any, NamedTuple

import typer
from typer import Option

from headrace.bulk import matching_reachable
from headrace.cli.output import complain, note, show, show_json
from headrace.cli.progress.report import arguments_text
from headrace.cli.requests import Bulk, report_unsearched
from headrace.cli.target import Target, check_flow
from headrace.client import Client
from headrace.inputs.parsing import result_from
from headrace.runs.masked import MaskedRun
from headrace.runs.search import Search
from headrace.runs.snapshot import Snapshot
from headrace.runs.unknown_outcomes import failed_family
from headrace.store.connection import Connection
from headrace.units import counted
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.flow.graph import Call
from headrace_core.plan.text import some
from headrace_core.values.display.masking import Masker

_MOST_HINTED = 200
"""How many runs with unknown outcomes are read for a hint."""


@dataclass(frozen=True)
class BulkSettle(Bulk):
    error: str | None = field(default=None, init=False)
    """It is no filter here, since `settle --error` says what to record."""
    yes: Annotated[bool, Option("--yes", help="Settle what the filters choose without asking.")] = False


class _Outcome(NamedTuple):
    run: str
    node: str


_Outcomes = dict[_Outcome, dict[str, Any]]
"""Each with its call's masked arguments."""


def settle_matching(target: Target, bulk: BulkSettle, result: str | None, error: str | None, as_json: bool) -> None:
    bulk.check_phrases()
    search = bulk.search()
    search.error = "outcome_unknown"
    with target.look() as client:
        check_flow(client, bulk.flow)
        runs, down = matching_reachable(client.connection, "retry", search, replan=False)
        outcomes = _unsettled(client.connection, runs)
        callers = _flows_calling(client.connection, search) if bulk.flow and not outcomes else []
        # All are read first, so a result that doesn't fit one of the actions settles nothing.
        values = {} if result is None else {each: result_from(client.connection, *each, result) for each in outcomes}
    verdicts = dict.fromkeys(outcomes, "untouched")
    if outcomes and not bulk.dry_run:
        if not bulk.yes:
            _confirm(
                outcomes, f"having taken effect, with {_results(values.values())}" if values else "having had no effect"
            )
        with target.steer() as client:
            verdicts = {each: _settle(client, each, values.get(each), error) for each in outcomes}
    if as_json:
        rows = ((*each, outcomes[each], verdict) for each, verdict in verdicts.items())
        show_json([dict(zip(("id", "node", "arguments", "verdict"), row, strict=True)) for row in rows])
    elif verdicts and bulk.dry_run:
        show(_listing(outcomes))
    elif verdicts:
        show("\n".join("  ".join((*each, verdict)) for each, verdict in verdicts.items()))
    note(f"{counted(len(verdicts), 'unknown outcome')} matched.")
    if callers:
        where = f"The action {bulk.flow} has unknown outcomes in runs of {some(callers, 10)}."
        note(f"{where} --flow chooses whole runs, so try `--flow {callers[0]} --dry-run`.")
    if values and bulk.dry_run:
        note(f"Would record {_results(values.values())}.")
    for verdict, done in (("accepted", "Recorded"), ("queued", "Sent")):
        if sent := [value for each, value in values.items() if verdicts[each] == verdict]:
            note(f"{done} {_results(sent)}.")
    if "accepted" in verdicts.values() and bulk.state != "cancelled":
        note("To let the runs go on, give `retry` the same filters and `--error outcome_unknown`.")
    if report_unsearched(search, down) or "refused" in verdicts.values():
        raise typer.Exit(1)


def _unsettled(connection: Connection, runs: list[str]) -> _Outcomes:
    """Those in the runs' children too, since they are what keeps a parent from being retried."""
    found: _Outcomes = {}
    for run in runs:
        try:
            for member in failed_family(connection, Snapshot(connection, run), only_unknown=True, most=sys.maxsize):
                given = MaskedRun(connection, member).unsettled_arguments()
                found |= {_Outcome(member.origin.run, node): arguments for node, arguments in given.items()}
        except HeadraceError as error:
            if error.code not in ("run_not_found", "run_expired"):
                raise
    return found


def _flows_calling(connection: Connection, search: Search) -> list[str]:
    """The flows with an unknown outcome of the action that was given as the flow. A mere hint, so it never fails."""
    flows = set[str]()
    with suppress(HeadraceError):
        for run in islice(replace(search, flow=None).runs(connection, [search.state or "failed"]), _MOST_HINTED):
            if run.flow != search.flow and run.flow not in flows:
                snapshot = Snapshot(connection, run.id)
                unsettled = set(snapshot.unsettled())
                calls = (row.node.op for row in snapshot.rows if row.id in unsettled)
                if any(isinstance(call, Call) and call.action == search.flow for call in calls):
                    flows.add(run.flow)
    return sorted(flows)


def _listing(outcomes: _Outcomes) -> str:
    return "\n".join("  ".join((*each, arguments_text(given))).rstrip() for each, given in outcomes.items())


def _results(values: Iterable[object]) -> str:
    """Actions with different return types may read one text as different values."""
    return "the result " + " or ".join(dict.fromkeys(map(Masker().brief, values)))


def _confirm(outcomes: _Outcomes, meaning: str) -> None:
    note(_listing(outcomes))
    what = f"{counted(len(outcomes), 'unknown outcome')} as {meaning}"
    if not sys.stdin.isatty():
        raise HeadraceError("invalid_usage", f"Nothing was settled. To record {what}, add --yes.")
    try:
        typer.confirm(f"Record {what}?", abort=True, err=True)
    except typer.Abort:
        complain("Nothing was settled.")
        raise typer.Exit(1) from None


def _settle(client: Client, outcome: _Outcome, value: object, error: str | None) -> str:
    """What someone has settled since it was listed stays as it is. A refusal holds up no other outcome."""
    try:
        if outcome.node not in Snapshot(client.connection, outcome.run).unsettled():
            return "closed"
        run = client.get(outcome.run)
        return str(run.settle(outcome.node, value) if error is None else run.settle(outcome.node, error=error))
    except HeadraceError as refusal:
        if is_outage(refusal):
            message = f"{refusal.message} Some outcomes may have been settled. Repeat this for the rest."
            raise HeadraceError(refusal.code, message, refusal.data) from refusal
        complain(f"{outcome.run}: {refusal}")
        return "refused"
