"""The schedules, and the forms that run, pause and backfill them."""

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


def _schedules(visit: Visit, error: HeadraceError | None = None) -> Response:
    offset, limit = visit.number("offset", 0), visit.number("limit", 50, 1, 1000)
    found = reachable(visit.connection, offset, limit + 1)
    schedules = Page(found[:limit], offset, limit, offset + limit if found[limit:] else None)
    return page(visit, "schedules", error, path="/schedules", schedules=schedules)


def _steer(visit: Visit) -> Response:
    try:
        return redirect(_act(visit, visit.form.get("name", "")))
    except HeadraceError as error:
        return _schedules(visit, error)


def _act(visit: Visit, name: str) -> str:
    """Gives the address that shows what it did."""
    schedules = visit.client.schedules
    match verb := visit.request.path_params["verb"]:
        case "trigger":
            return visit.url("/run", id=schedules.trigger(name).id)
        case "pause" | "resume":
            return visit.url("/schedules", offset=visit.query("offset"), verdict=getattr(schedules, verb)(name))
        case "backfill":
            zone = schedules.get(name).timezone
            if not schedules.backfill(name, _time(visit, "start", zone), _time(visit, "end", zone)):
                raise invalid(f"{name} has no tick to run in that time, so nothing was started. Choose other times.")
            return visit.url("/", tag=f"schedule:{name}", verdict="accepted")
    raise invalid(f"A schedule can't {verb!r:.40}. Use the buttons on its page.")


def _time(visit: Visit, field: str, zone: str) -> datetime:
    return read_time(visit.form.get(field, ""), field, zone_named(zone))


ROUTES: Routes = [("GET", "/schedules", _schedules), *posted("/schedules/{verb}", _steer, "/schedules")]
