"""The list of runs."""

from starlette.responses import Response

from headrace import fleet_status
from headrace.runs.listing import flow_names
from headrace.ui import queries
from headrace.ui.pages.frame import Routes, page
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit


def _runs(visit: Visit) -> Response:
    runs, counts, flows = queries.runs(visit), queries.run_counts(visit), flow_names(visit.connection)
    unserved = [backlog for backlog in fleet_status.queues(visit.connection) if not backlog.served]
    return page(visit, "runs", runs=runs, counts=counts, flows=flows, unserved=unserved)


def _find(visit: Visit) -> Response:
    return redirect(visit.url("/run", id=visit.needed("id").strip()))


ROUTES: Routes = [("GET", "/", _runs), ("GET", "/find", _find)]
