"""Retrying or cancelling many runs: those that were selected, or all that match a list's filters."""

from collections import Counter
from datetime import UTC, datetime
from itertools import islice

from starlette.responses import Response

from headrace import bulk
from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.ui.filters import NAMES, search_of
from headrace.ui.pages.frame import Routes, page
from headrace.ui.visit import Visit, invalid
from headrace.verdicts import Refused
from headrace_core.messages import Author

_MOST_RUNS = 50_000
_MOST_LISTED = 20
_VERBS: tuple[bulk.Verb, ...] = ("retry", "cancel")


def _verb(visit: Visit) -> bulk.Verb:
    given = visit.needed("verb")
    if verb := next((verb for verb in _VERBS if verb == given), None):
        return verb
    raise invalid(f"`verb` is {given!r:.40}. Use retry or cancel.")


def _chosen(visit: Visit, verb: bulk.Verb) -> tuple[list[Summary], bool]:
    """The runs that the verb applies to, and whether there may be more than one request takes."""
    connection, states = visit.connection, bulk.usual_states(verb)
    if not visit.query("all"):
        heads = connection.runs.heads(list(dict.fromkeys(visit.request.query_params.getlist("id"))))
        return [run for head in heads if head and (run := summary(*head)).state in states], False
    search = search_of(visit)
    if search.state not in (None, *states):
        return [], False
    runs = bulk.searched(connection, verb, search)
    found = list({run.id: run for run in islice(runs, _MOST_RUNS + 1)}.values())
    return found[:_MOST_RUNS], len(found) > _MOST_RUNS or bool(search.stopped_early)


def _confirm(visit: Visit) -> Response:
    """The form's address fixes the time, so that a run that comes after this page isn't steered unseen."""
    verb, filters = _verb(visit), {name: visit.query(name) for name in NAMES}
    runs, more = _chosen(visit, verb)
    until = (
        filters["until"] if search_of(visit).until < visit.now else datetime.fromtimestamp(visit.now, UTC).isoformat()
    )
    scope = filters | {"all": "yes", "until": until} if visit.query("all") else {"id": [run.id for run in runs]}
    return page(
        visit,
        "bulk",
        verb=verb,
        total=len(runs),
        more=more,
        flows=Counter(run.flow for run in runs).most_common(_MOST_LISTED),
        runs=runs[:_MOST_LISTED],
        filters=filters,
        action=visit.url("/runs/steer", verb=verb, **scope),
    )


def _steer(visit: Visit) -> Response:
    verb = _verb(visit)
    runs, more = _chosen(visit, verb)
    verdicts = bulk.steer_runs(visit.connection, verb, [run.id for run in runs], author=Author(visit.user.by or ""))
    refused = [(id, verdict.error) for id, verdict in verdicts.items() if isinstance(verdict, Refused)]
    counts = Counter(map(str, verdicts.values()))
    return page(
        visit, "steered", path="/", query={}, verb=verb, counts=counts, more=more, refused=refused[:_MOST_LISTED]
    )


ROUTES: Routes = [("GET", "/runs/steer", _confirm), ("POST", "/runs/steer", _steer)]
