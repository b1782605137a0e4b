"""The list of runs."""

from contextlib import suppress

from starlette.responses import Response

from headrace import fleet_status
from headrace.runs.describing import Describer
from headrace.runs.listing import MOST_COUNTED, flow_names
from headrace.runs.previews import MASK
from headrace.ui import queries
from headrace.ui.filters import GROUPED_RUNS, NAMES, error_groups, error_name, search_of
from headrace.ui.pages.frame import Routes, page
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit
from headrace_core.errors import HeadraceError


def _runs(visit: Visit) -> Response:
    runs, counts, flows = queries.runs(visit), queries.run_counts(visit), flow_names(visit.connection)
    unserved = [backlog for backlog in fleet_status.queues(visit.connection) if not backlog.served]
    filters = search_of(visit)
    groups, grouped = error_groups(visit.connection, filters) if filters.state == "failed" else ([], 0)
    examples = Describer(visit.connection, MASK).describe([group.latest for group in groups])
    return page(
        visit,
        "runs",
        runs=runs,
        counts=counts,
        flows=flows,
        most_counted=MOST_COUNTED,
        has_history=bool(visit.connection.history),
        unread_history=visit.connection.runs.unread_history(),
        unserved=unserved,
        state=filters.state or "",
        chosen={name: visit.query(name) for name in NAMES},
        error_name=error_name,
        groups=list(zip(groups, examples, strict=True)),
        sampled=grouped if grouped == GROUPED_RUNS else 0,
    )


def _find(visit: Visit) -> Response:
    """A run's whole id leads to its page, and anything else to the runs that match."""
    text = visit.query("text").strip()
    with suppress(HeadraceError):
        return redirect(visit.url("/run", id=visit.client.get(text).id))
    return redirect(visit.url("/", text=text))


ROUTES: Routes = [("GET", "/", _runs), ("GET", "/find", _find)]
