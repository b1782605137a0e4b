"""The pages of a run and of its nodes, and the forms that steer it."""

from typing import Any

from starlette.responses import Response

from headrace.flow_coverage import FlowCoverage
from headrace.inputs import parsing
from headrace.runs import wait_text
from headrace.runs.nodes import mark, node_status, unopened_nodes
from headrace.runs.status import Waiting
from headrace.ui import queries
from headrace.ui.approvals import proposal
from headrace.ui.cards import ANSWERABLE, cards
from headrace.ui.diagram import draw, tally
from headrace.ui.pages.frame import Routes, page, posted
from headrace.ui.responses import redirect
from headrace.ui.timeline import Axis, span
from headrace.ui.visit import Visit, invalid, read_json
from headrace_core.errors import HeadraceError
from headrace_core.records import Reason

_MOST_WAITS = 8
_MOST_OUTCOMES = 5
_MOST_EVENTS = 50
_MOST_UNREPEATED = 50


def _run(visit: Visit, error: HeadraceError | None = None) -> Response:
    snapshot = visit.snapshot
    run, rows, graph = queries.run_detail(visit), snapshot.steps, snapshot.graph
    unopened = unopened_nodes(rows, snapshot.graph_nodes)
    diagram = draw(graph.nodes, rows, visit.now) if graph and rows else None
    # A loop's next round may have fewer boxes than the one in which the box was chosen.
    tile = dict(enumerate(diagram.tiles if diagram else (), 1)).get(visit.number("box", 0))
    listed = tile.rows if tile else rows
    waits = wait_text.by_urgency(run.waiting)[:_MOST_WAITS]
    timers = {wait.node for wait in waits if wait.reason == Reason.TIMER}
    return page(
        visit,
        "run",
        error,
        path="/run",
        run=run,
        **_needs(visit, waits, run.unsettled + run.correctable),
        more_waits=len(run.waiting) - len(waits),
        beneath=wait_text.held(wait_text.children(visit.connection, run))[:_MOST_WAITS],
        setbacks={row.id: visit.shown.node(node_status(row)).failure for row in rows if row.id in timers},
        plan=proposal(visit),
        child=next((row.child for row in rows if run.failure and row.id == run.failure.node), None),
        events=visit.shown.events(),
        earlier_failures=visit.shown.events(failures=True),
        emitted=queries.latest_emitted(visit, _MOST_EVENTS),
        most_events=_MOST_EVENTS,
        is_actor_message=bool(visit.snapshot.origin.actor_message),
        diagram=diagram,
        tile=tile,
        counts=tally(listed),
        unopened=sum(
            count
            for (index, _), count in unopened.items()
            if (index in tile.fold.indexes if tile else graph and not graph.nodes[index].op.glue)
        ),
        nodes=queries.page(visit, queries.in_state(visit, listed)),
        unrepeated=snapshot.unrepeated(),
        most_unrepeated=_MOST_UNREPEATED,
        axis=Axis(rows, visit.now),
        span=span,
        mark=mark,
    )


def _node(visit: Visit) -> Response:
    run = queries.run_detail(visit)
    try:
        node = queries.node_detail(visit)
    except HeadraceError as error:
        if error.code != "unknown_node" or (run.ended and run.round == 1):
            raise
        return page(visit, "absent_node", run=run)  # a loop or a retry may bring it back
    waits = [wait for wait in run.waiting if wait.node == node.id]
    needs = _needs(visit, waits, [node.id] if node.id in run.unsettled + run.correctable else [])
    return page(visit, "node", run=run, node=node, **needs, times=span(visit.snapshot.row(node.id), visit.now))


def _needs(visit: Visit, waits: list[Waiting], unknown: list[str]) -> dict[str, Any]:
    """What a person can answer or settle, and the waits that end in other ways."""
    chosen = set(unknown[:_MOST_OUTCOMES])
    rows = [row for row in visit.snapshot.rows if row.id in chosen] if visit.shown.has_ended else []
    return {
        "cards": cards(visit.snapshot, [wait for wait in waits if wait.reason in ANSWERABLE], visit.previews),
        "waits": [wait for wait in waits if wait.reason not in ANSWERABLE],
        "outcomes": [queries.outcome_detail(visit, row) for row in rows],
        "draft": visit.form,
        "why_no_flow": lambda flow: FlowCoverage.of(visit.connection).why_waiting(flow),
    }


def _steer(visit: Visit) -> Response:
    """A refusal comes back on the run's page, with what was typed."""
    try:
        verdict = _act(visit)
    except HeadraceError as error:
        return _run(visit.afresh(), error)
    return redirect(visit.url("/run", id=visit.query("id"), verdict=verdict))


def _act(visit: Visit) -> str:
    match verb := visit.request.path_params["verb"]:
        case "cancel" | "pause" | "resume":
            return str(getattr(visit.run(), verb)())
        case "retry" | "replan":
            return visit.run().retry(verb == "replan")
        case "settle":
            return _settle(visit)
    raise invalid(f"A run can't {verb!r:.40}. Use the buttons on its page.")


def _settle(visit: Visit) -> str:
    form = visit.form
    node, outcome = form.get("node", ""), form.get("outcome")
    if outcome not in ("effect", "none") or not form.get("confirmed"):
        raise invalid("Nothing was recorded. Choose whether it took effect, and confirm that you have checked.")
    if visit.snapshot.row(node).correctable and not form.get("correcting"):
        message = f"Someone has just recorded what became of {node}. Read that, and correct it if it is wrong."
        raise HeadraceError("not_settleable", message)
    if outcome == "none":
        return visit.run().settle(node, error=form.get("error") or "A person found that it had no effect.")
    return visit.run().settle(node, _settled_result(visit))


def _settled_result(visit: Visit) -> Any:
    """Read it as the command line would, except that an empty field is `None`, and text may be in quotes."""
    text = visit.form.get("result", "").strip()
    if not text or text.startswith('"'):
        return read_json(text or "null", "The result")
    return parsing.result_from(visit.connection, visit.needed("id"), visit.form.get("node", ""), text)


ROUTES: Routes = [("GET", "/run", _run), ("GET", "/run/node", _node), *posted("/run/{verb}", _steer, "/run")]
