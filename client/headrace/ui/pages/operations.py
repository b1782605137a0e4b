"""The pages of the fleet and the cache."""

from starlette.responses import Response

from headrace import fleet_status, queue_pauses
from headrace.ui import queries
from headrace.ui.charts import charts
from headrace.ui.pages.frame import Routes, page, posted
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit


def _fleet(visit: Visit) -> Response:
    connection = visit.connection
    queues = sorted(fleet_status.queues(connection), key=lambda backlog: (backlog.served, -backlog.depth))
    return page(
        visit,
        "fleet",
        processes=fleet_status.processes(connection),
        queues=queries.page(visit, [backlog for backlog in queues if backlog.has_work]),
        idle=[backlog for backlog in queues if not backlog.has_work],
        paused=(paused := queue_pauses.described(connection)),
        names=sorted({*paused, *(backlog.queue for backlog in queues)}),
        health=connection.store.health(),
        hours=(hours := visit.number("hours", 6, 1, 24)),
        charts=charts(connection.store, visit.now, hours),
    )


def _pause_queue(visit: Visit) -> Response:
    steer = visit.client.resume_queue if visit.form.get("resume") else visit.client.pause_queue
    return redirect(visit.url("/fleet", verdict=steer(visit.form.get("queue", ""))))


def _cache(visit: Visit) -> Response:
    usage = sorted(queries.cache(visit).usage().items(), key=lambda each: -each[1].bytes)
    entries, size = sum(each.entries for _, each in usage), sum(each.bytes for _, each in usage)
    return page(visit, "cache", usage=queries.page(visit, usage), entries=entries, size=size)


def _clear_cache(visit: Visit) -> Response:
    queries.cache(visit).clear(visit.form.get("action") or None)
    return redirect(visit.url("/cache", verdict="accepted"))


ROUTES: Routes = [
    ("GET", "/fleet", _fleet),
    *posted("/fleet/queue", _pause_queue, "/fleet"),
    ("GET", "/cache", _cache),
    *posted("/cache/clear", _clear_cache, "/cache"),
]
