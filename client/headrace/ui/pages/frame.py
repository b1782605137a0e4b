"""What every page has around it: the sections, who is signed in, and the notice about the last action."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from headrace.ui.access.users import cookie_of
from headrace.ui.addresses import path_of
from headrace.ui.responses import html, redirect, status_of
from headrace.ui.visit import Visit
from headrace_broker.fleet import live_members
from headrace_broker.shards.store import ask_those_up
from headrace_core import names
from headrace_core.errors import HeadraceError

Handler = Callable[[Visit], Response]
Routes = list[tuple[str, str, Handler]]

_LAGGING_SECONDS = 2.0
_VERDICTS = {
    "accepted": "Done.",
    "duplicate": "That had been done already, so nothing changed.",
    "closed": "It was too late for that, so nothing changed.",
}


def page(visit: Visit, template: str, /, error: HeadraceError | None = None, **context: Any) -> Response:
    """A page that answers a POST is given the `path` at which it can be fetched again."""
    store, verdict = visit.connection.store, visit.query("verdict")
    scheduled = any(advert.role == "scheduler" for advert in live_members(store).values())
    ages = store.inbox_ages(names.PARTITIONS).values() if verdict == "queued" else ()
    frame = {
        "now": visit.now,
        "query": {name: value for name, value in visit.request.query_params.items() if name != "verdict"},
        "path": path_of(visit.request),
        "app": visit.connection.app.name if visit.connection.app else "",
        "store": store.address,
        "attention": sum(ask_those_up(store, lambda shard: shard.count([names.ATTENTION])[0])),
        "left_out": visit.left_out.warning(),  # Counting those has asked every shard.
        "scheduled": scheduled,
        "unheard": any(age > _LAGGING_SECONDS or not scheduled for age in ages),
        "user": visit.user if visit.access.required else None,
        "may_act": not visit.user.read_only,
        "signed_in": bool(cookie_of(visit.request)),
        "verdict": verdict,
        "notice": _VERDICTS.get(verdict),
        "error": error,
    }
    return html(visit.request, template, status_of(error) if error else 200, **frame | context)


def posted(path: str, handler: Handler, home: str) -> Routes:
    """A refused form leaves its address in the browser. Opening that leads to the form's own page, at `home`."""
    return [("POST", path, handler), ("GET", path, lambda v: redirect(v.url(home, **v.request.query_params)))]
