"""The pages, and the forms that they post."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from headrace import fleet_status
from headrace.inputs import parsing
from headrace.runs import wait_text
from headrace.runs.listing import flow_names
from headrace.runs.nodes import node_status
from headrace.ui import queries
from headrace.ui.access.users import cookie_of, unreachable
from headrace.ui.addresses import path_of
from headrace.ui.approvals import proposal
from headrace.ui.diagram import draw, tally
from headrace.ui.forms import form_for
from headrace.ui.responses import html, redirect, status_of
from headrace.ui.timeline import Axis, span
from headrace.ui.visit import Visit, invalid, read_json
from headrace_broker.fleet import live_members
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.records import Reason

_MOST_WAITS = 8
_VERDICTS = {
    "accepted": "Done.",
    "duplicate": "That had been done already, so nothing changed.",
    "closed": "It was too late for that, so nothing changed.",
    "queued": "No scheduler answered. The store holds the request, and the next scheduler will act on it.",
}


def _page(visit: Visit, template: str, /, error: HeadraceError | None = None, **context: Any) -> Response:
    connection, query = (
        visit.connection,
        {name: value for name, value in visit.request.query_params.items() if name != "verdict"},
    )
    return html(
        visit.request,
        template,
        status_of(error) if error else 200,
        now=visit.now,
        query=query,
        path="/run" if error else path_of(visit.request),
        app=connection.app.name if connection.app else "",
        store=connection.store.address,
        attention=connection.store.count([names.ATTENTION])[0],
        scheduled=any(advert.role == "scheduler" for advert in live_members(connection.store).values()),
        user=visit.user if visit.access.required else None,
        signed_in=bool(cookie_of(visit.request)),
        verdict=visit.query("verdict"),
        notice=_VERDICTS.get(visit.query("verdict")),
        error=error,
        draft=visit.form if error else {},
        form_for=form_for,
        **context,
    )


def _runs(visit: Visit) -> Response:
    runs, counts, flows = queries.runs(visit), queries.run_counts(visit), flow_names(visit.connection)
    unserved = [backlog for backlog in fleet_status.queues(visit.connection) if not backlog.served]
    return _page(visit, "runs", runs=runs, counts=counts, flows=flows, unserved=unserved)


def _find(visit: Visit) -> Response:
    return redirect(visit.url("/run", id=visit.needed("id").strip()))


def _run(visit: Visit, error: HeadraceError | None = None) -> Response:
    snapshot = visit.snapshot
    run, rows, graph = queries.run_detail(visit), snapshot.steps, snapshot.graph
    diagram = draw(graph.nodes, rows, visit.now) if graph and rows else None
    box = visit.number("box", 0, most=len(diagram.tiles)) if diagram else 0
    tile = diagram.tiles[box - 1] if diagram and box else None
    listed = tile.rows if tile else rows
    waits = wait_text.by_urgency(run.waiting)[:_MOST_WAITS]
    timers = {wait.node for wait in waits if wait.reason == Reason.TIMER}
    return _page(
        visit,
        "run",
        error,
        run=run,
        waits=waits,
        beneath=wait_text.held(wait_text.children(visit.connection, run))[:_MOST_WAITS],
        setbacks={row.id: visit.shown.node(node_status(row)).failure for row in rows if row.id in timers},
        plan=proposal(snapshot, visit.shown),
        child=next((row.child for row in rows if run.failure and row.id == run.failure.node), None),
        diagram=diagram,
        tile=tile,
        counts=tally(listed),
        nodes=queries.page(visit, queries.in_state(visit, listed)),
        axis=Axis(rows, visit.now),
        span=span,
        mark=queries.mark,
    )


def _node(visit: Visit) -> Response:
    snapshot = visit.snapshot
    node, run = queries.node_detail(visit), queries.run_detail(visit)
    waits = [wait for wait in run.waiting if wait.node == node.id]
    return _page(visit, "node", run=run, node=node, waits=waits, times=span(snapshot.row(node.id), visit.now))


def _inbox(visit: Visit) -> Response:
    return _page(visit, "inbox", inbox=queries.inbox(visit))


def _fleet(visit: Visit) -> Response:
    connection = visit.connection
    queues = sorted(fleet_status.queues(connection), key=lambda backlog: (backlog.served, -backlog.depth))
    processes, health = fleet_status.workers(connection), connection.store.health()
    return _page(visit, "fleet", processes=processes, queues=queries.page(visit, queues), health=health)


def _schedules(visit: Visit) -> Response:
    return _page(visit, "schedules", schedules=queries.page(visit, fleet_status.schedules(visit.connection)))


def _cache(visit: Visit) -> Response:
    usage = sorted(queries.cache(visit).usage().items(), key=lambda each: -each[1].bytes)
    entries, size = sum(each.entries for _, each in usage), sum(each.bytes for _, each in usage)
    return _page(visit, "cache", usage=queries.page(visit, usage), entries=entries, size=size)


def _clear_cache(visit: Visit) -> Response:
    queries.cache(visit).clear(visit.form.get("action") or None)
    return redirect(visit.url("/cache", verdict="accepted"))


def _steer(visit: Visit) -> Response:
    """A refusal comes back on the run's page, with what was typed."""
    try:
        verdict = _act(visit)
    except HeadraceError as error:
        return _run(visit, error)
    if visit.form.get("from") == "inbox":
        return redirect(visit.url("/inbox", verdict=verdict))
    return redirect(visit.url("/run", id=visit.query("id"), verdict=verdict))


def _act(visit: Visit) -> str:
    run, form = visit.run(), visit.form
    match verb := visit.request.path_params["verb"]:
        case "cancel" | "pause" | "resume":
            return str(getattr(run, verb)())
        case "retry" | "replan":
            return run.retry(verb == "replan")
        case "approve":
            return run.approve(form.get("digest", ""))
        case "settle" if "error" in form:
            return run.settle(form.get("node", ""), error=form["error"] or "A person found that it had no effect.")
        case "settle":
            return run.settle(form.get("node", ""), _settled_result(visit))
        case "answer":
            for wait in run.status().waiting:
                if wait.token and wait.token == form.get("token"):
                    value = None if wait.schema is None else form_for(wait.schema, wait.name).read(form)
                    return visit.client.complete(wait.token, parsing.checked(value, wait))
            return "closed"
    raise invalid(f"A run can't {verb!r:.40}. Use the buttons on its page.")


def _settled_result(visit: Visit) -> Any:
    """Read it as the command line would, except that an empty field is `None`, and text may be in quotes."""
    text = visit.form.get("result", "").strip()
    if not text or text.startswith('"'):
        return read_json(text or "null", "The result")
    return parsing.result_from(visit.connection, visit.needed("id"), visit.form.get("node", ""), text)


def _login(visit: Visit) -> Response:
    back = visit.form.get("back", "")
    # Only to one of our own pages, so that a crafted link can't send a person elsewhere.
    ours = back.partition("?")[0] in {visit.url(path) for method, path, _ in ROUTES if method == "GET"}
    response = redirect(back if ours else visit.url("/"))
    try:
        accepted = visit.access.sign_in(visit.request, response, visit.form.get("token", "").strip())
    except HeadraceError as error:
        raise unreachable(error) from None
    return response if accepted else html(visit.request, "login", 401, back=back, wrong=True)


def _logout(visit: Visit) -> Response:
    response = redirect(visit.url("/"))
    try:
        visit.access.sign_out(visit.request, response)
    except HeadraceError as error:
        raise unreachable(error) from None
    return response


ROUTES: list[tuple[str, str, Callable[[Visit], Response]]] = [
    ("GET", "/", _runs),
    ("GET", "/find", _find),
    ("GET", "/run", _run),
    ("GET", "/run/node", _node),
    ("POST", "/run/{verb}", _steer),
    ("GET", "/inbox", _inbox),
    ("GET", "/fleet", _fleet),
    ("GET", "/schedules", _schedules),
    ("GET", "/cache", _cache),
    ("POST", "/cache/clear", _clear_cache),
    ("POST", "/login", _login),
    ("POST", "/logout", _logout),
]
