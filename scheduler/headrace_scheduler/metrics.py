"""Prometheus metrics. Counters are this scheduler's own; gauges are the whole app's, read at each scrape."""

from collections.abc import Callable, Iterator, Mapping
from operator import add

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from headrace_broker import progress
from headrace_broker.fleet import live_members, paused_queues, queue_loads
from headrace_broker.history import backlog
from headrace_broker.shards.store import LeftOut
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call
from headrace_core.messages import EndedDirectly
from headrace_core.records import CallRecord
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.run import Run

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600, 6 * 3600, 86400)
_WATCH_SECONDS = 0.25
"""How long a scrape watches a free slot that has a task waiting, to see whether it takes it."""


class Metrics:
    def __init__(self, store: Store) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_Fleet(store))

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "headrace", registry=registry)

        def histogram(name: str, meaning: str, label: str) -> Histogram:
            return Histogram(name, meaning, [label], "headrace", registry=registry, buckets=_SECONDS)

        self._runs = counter("runs", "Runs that have finished.", "flow", "state")
        self._nodes = counter("nodes", "Nodes of actions that have settled.", "action", "state")
        self._retries = counter("retries", "Attempts that failed and will be made again.", "action")
        self._lookups = counter("cache_lookups", "Nodes of cached actions that succeeded.", "action", "result")
        self._run_seconds = histogram("run_seconds", "From a run's start to its end.", "flow")
        self._attempt_seconds = histogram("attempt_seconds", "How long a node's last attempt ran.", "action")
        self._queued_seconds = histogram("queued_seconds", "From a node's being ready to its only attempt.", "action")

    def serve(self, host: str, port: int) -> None:
        try:
            start_http_server(port, host, self.registry)
        except OSError as error:
            message = f"Can't serve metrics on {host}:{port} ({error.strerror}). Choose another port."
            raise HeadraceError("address_unavailable", message) from None

    def settled(self, run: Run, cell: AnyCell) -> None:
        op, record = cell.node.op, cell.record
        if type(op) is not Call or not isinstance(record, CallRecord) or cell.role != "call" or run.origin.batch:
            return
        self._count_node(op.action, record)
        if op.cache and record.state == "succeeded":
            self._lookups.labels(op.action, "hit" if record.cached else "miss").inc()

    def retrying(self, run: Run, cell: AnyCell) -> None:
        if isinstance(op := cell.node.op, Call):
            self._retries.labels(op.action).inc()

    def finished(self, run: Run) -> None:
        header = run.header
        self._count_run(run.origin.flow, header.state, (header.ended or 0) - header.created)

    def ended_directly(self, event: EndedDirectly) -> None:
        record = CallRecord("succeeded", ready=event.created, started=event.started, ended=event.ended, attempts=1)
        self._count_node(event.action, record)
        self._count_run(event.flow, "succeeded", event.ended - event.created)

    def _count_node(self, action: str, record: CallRecord) -> None:
        self._nodes.labels(action, record.state).inc()
        if record.started and record.ended and record.ready:
            self._attempt_seconds.labels(action).observe(max(record.ended - record.started, 0))
            if record.attempts == 1:
                self._queued_seconds.labels(action).observe(max(record.started - record.ready, 0))

    def _count_run(self, flow: str, state: str, seconds: float) -> None:
        self._runs.labels(flow, state).inc()
        self._run_seconds.labels(flow).observe(max(seconds, 0))


def _by_queue(by_subqueue: Mapping[str, float], combine: Callable[[float, float], float]) -> dict[str, float]:
    values: dict[str, float] = {}
    for subqueue, value in by_subqueue.items():
        queue = names.queue_of(subqueue)
        values[queue] = combine(values.get(queue, 0), value)
    return values


class _Fleet(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        left_out = LeftOut(self._store)
        try:
            subqueues, now = self._store.subqueues(), self._store.now()
            (held, early), unread = progress.calls_in_lines(self._store), self._store.inbox_ages(names.PARTITIONS)
            depths = dict.fromkeys(held, 0) | {subqueue: waiting for subqueue, (waiting, _) in subqueues.items()}
            untaken = progress.untaken_tasks(self._store, _WATCH_SECONDS)
            lag = backlog.lag(self._store)
            paused = paused_queues(self._store)  # more workers wouldn't help these
            claimable = {name: 0 if names.queue_of(name) in paused else depth for name, depth in depths.items()}
            ahead = {name: calls for name, calls in early.items() if names.queue_of(name) not in paused}
            queues = queue_loads(self._store, live_members(self._store), claimable, ahead)
        except HeadraceError:
            yield GaugeMetricFamily("headrace_store_up", "Whether the store answered.", 0)
            return
        yield GaugeMetricFamily("headrace_store_up", "Whether the store answered.", 1)
        meaning = "Shards that didn't answer. The other gauges leave them out."
        yield GaugeMetricFamily("headrace_shards_down", meaning, left_out.count())
        meaning = "The age of the oldest event that no scheduler has dealt with."
        yield GaugeMetricFamily("headrace_unread_event_age_seconds", meaning, max(unread.values(), default=0))
        meaning = "The age of the oldest change that the history database lacks."
        yield GaugeMetricFamily("headrace_history_lag_seconds", meaning, lag.seconds)
        yield GaugeMetricFamily("headrace_history_backlog", "Changes that the history database lacks.", lag.records)
        ages = {subqueue: now - names.task_time(first) for subqueue, (_, first) in subqueues.items()}
        calls = {subqueue: each.calls for subqueue, each in held.items()}
        needed = {queue: load.needed for queue, load in queues.items()}
        gauges: list[tuple[str, str, Mapping[str, float]]] = [
            ("queue_depth", "Tasks that no worker has claimed.", _by_queue(depths, add)),
            ("queue_held", "Calls that wait at a limit or a lock.", _by_queue(calls, add)),
            ("queue_age_seconds", "The longest that the next task of an action has waited.", _by_queue(ages, max)),
            ("queue_untaken_age_seconds", "The same, of tasks that a free slot could take.", _by_queue(untaken, max)),
            ("queue_workers_needed", "Worker processes that would have a slot for each task of the queue.", needed),
        ]
        for name, meaning, values in gauges:
            family = GaugeMetricFamily(f"headrace_{name}", meaning, labels=["queue"])
            for queue in sorted(queues):  # an autoscaler must see an empty queue as 0, not as no data
                family.add_metric([queue], values.get(queue, 0))
            yield family
        for name, meaning in (("slots", "can run at once"), ("claimed", "hold")):
            meaning = f"Tasks that the queue's live workers {meaning}, in one pool of slots."
            family = GaugeMetricFamily(f"headrace_queue_{name}", meaning, labels=["queue", "pool"])
            for queue in sorted(queues):
                for load in queues[queue].pools:
                    family.add_metric([queue, load.pool], getattr(load, name))
            yield family
