"""The schedules, and the forms that run, pause and backfill them."""

from collections import Counter
from datetime import datetime

from starlette.responses import Response

from headrace.schedule_status import reachable
from headrace.ui.filters import read_time
from headrace.ui.pages.frame import Routes, page, posted
from headrace.ui.queries import Page
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit, invalid
from headrace_core.errors import HeadraceError
from headrace_core.flow.cron import zone_named
from headrace_core.messages import FINISHED

_MOST_LISTED = 100


def _schedules(visit: Visit, error: HeadraceError | None = None) -> Response:
    offset, limit = visit.number("offset", 0), visit.number("limit", 50, 1, 1000)
    found = reachable(visit.connection, offset, limit + 1)
    schedules = Page(found[:limit], offset, limit, offset + limit if found[limit:] else None)
    return page(visit, "schedules", error, path="/schedules", schedules=schedules)


def _steer(visit: Visit) -> Response:
    try:
        name = visit.form.get("name", "")
        return _plan(visit, name) if visit.request.path_params["verb"] == "plan" else redirect(_act(visit, name))
    except HeadraceError as error:
        return _schedules(visit, error)


def _plan(visit: Visit, name: str) -> Response:
    start, end = _range(visit, name)
    plan = visit.client.schedules.plan_backfill(name, start, end)
    return page(
        visit,
        "backfill",
        path="/schedules",
        query={},
        fields={"name": name, "start": start.isoformat(), "end": end.isoformat()},
        counts=Counter(each.state for each in plan),
        finished=sum(each.run_state in (*FINISHED, "expired") for each in plan),
        listed=plan[:_MOST_LISTED],
        more=len(plan[_MOST_LISTED:]),
    )


def _act(visit: Visit, name: str) -> str:
    """Gives the address that shows what it did."""
    schedules = visit.client.schedules
    match verb := visit.request.path_params["verb"]:
        case "trigger":
            return visit.url("/run", id=schedules.trigger(name).id)
        case "pause" | "resume":
            return visit.url("/schedules", offset=visit.query("offset"), verdict=getattr(schedules, verb)(name))
        case "backfill":
            if not schedules.backfill(name, *_range(visit, name), repeat=bool(visit.form.get("repeat"))):
                raise invalid(f"{name} has no tick to run in that time, so nothing was started. Choose other times.")
            return visit.url("/", tag=f"schedule:{name}", verdict="accepted")
    raise invalid(f"A schedule can't {verb!r:.40}. Use the buttons on its page.")


def _range(visit: Visit, name: str) -> tuple[datetime, datetime]:
    zone = zone_named(visit.client.schedules.get(name).timezone)
    start, end = (read_time(visit.form.get(field, ""), field, zone) for field in ("start", "end"))
    return start, end


ROUTES: Routes = [("GET", "/schedules", _schedules), *posted("/schedules/{verb}", _steer, "/schedules")]
