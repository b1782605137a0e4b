"""The list of runs."""

from starlette.responses import Response

from headrace import fleet_status
from headrace.runs.describing import Describer
from headrace.runs.listing import flow_names
from headrace.ui import queries
from headrace.ui.filters import GROUPED_RUNS, NAMES, Filters, error_groups, error_name
from headrace.ui.pages.frame import Routes, page
from headrace.ui.previews import MASK
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit


def _runs(visit: Visit) -> Response:
    runs, counts, flows = queries.runs(visit), queries.run_counts(visit), flow_names(visit.connection)
    unserved = [backlog for backlog in fleet_status.queues(visit.connection) if not backlog.served]
    filters = Filters.of(visit)
    groups, grouped = error_groups(visit.connection, filters) if filters.state == "failed" else ([], 0)
    examples = Describer(visit.connection, MASK).describe([group.latest for group in groups])
    return page(
        visit,
        "runs",
        runs=runs,
        counts=counts,
        flows=flows,
        unserved=unserved,
        state=filters.state or "",
        chosen={name: visit.query(name) for name in NAMES},
        error_name=error_name,
        groups=list(zip(groups, examples, strict=True)),
        sampled=grouped if grouped == GROUPED_RUNS else 0,
    )


def _find(visit: Visit) -> Response:
    return redirect(visit.url("/run", id=visit.needed("id").strip()))


ROUTES: Routes = [("GET", "/", _runs), ("GET", "/find", _find)]
