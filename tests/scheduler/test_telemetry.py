import json
import socket
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.fleet import Fleet, environment, own_app
from tests.support.waiting import eventually

APP = """
import headrace as hr

app = hr.App("telemetry")

@app.action(cache=True)
def double(x: int) -> int:
    return 2 * x

@app.action(retry=hr.Retry(initial=0))
async def flaky(x: int) -> int:
    if hr.context().attempt == 1:
        raise ConnectionError
    return x

@app.action(queue="gpu")
def train() -> None: ...

@app.flow
def inner(x: int) -> int:
    return flaky(x)

@app.flow
def outer(x: int) -> int:
    with hr.in_order():
        double(x)
        hr.sleep(0)
        return inner.child(double(x))
"""

TRACED = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
with app.serve() as client, trace.get_tracer("test").start_as_current_span("request"):
    client.execute(outer, 1)
spans = exporter.get_finished_spans()
names = {span.context.span_id: span.name for span in spans}
assert len({span.context.trace_id for span in spans}) == 1
print(json.dumps([[span.name, span.parent and names[span.parent.span_id], span.status.is_ok] for span in spans]))
"""


def run_script(source, folder):
    (folder / "script.py").write_text(source)
    ran = subprocess.run([sys.executable, "script.py"], cwd=folder, env=environment(), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_a_trace_runs_from_the_caller_through_every_node(tmp_path):
    nodes = [["double", True], ["double", True], ["flaky", False], ["flaky", True], ["inner", True], ["sleep", True]]
    expected = [[name, "start outer", ok] for name, ok in [*nodes, ["run inner", True], ["run outer", True]]]
    expected += [["request", None, True], ["start outer", "request", True]]
    assert sorted(run_script(APP + TRACED, tmp_path), key=str) == sorted(expected, key=str)


def test_telemetry_is_not_even_imported_unless_it_is_used(tmp_path):
    ending = """
import json, sys
with app.serve() as client:
    client.execute(outer, 1)
print(json.dumps([name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))]))
"""
    assert run_script(APP + ending, tmp_path) == []


def test_metrics_tell_of_queues_retries_and_the_cache(redis_url, app_name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def scrape():
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return {(s.name.removeprefix("headrace_"), *s.labels.values()): s.value for f in families for s in f.samples}

    with Fleet(own_app(APP, tmp_path, app_name), redis_url, tmp_path) as fleet, fleet.app.connect(redis_url) as client:
        fleet.ready(fleet.scheduler("--metrics-port", port, wait=False), fleet.worker("--threads", 3, wait=False))
        assert client.execute("outer", 1) == 2
        client.start_many("train", [{}, {}])
        found = eventually(lambda: (samples := scrape()).get(("queue_depth", "gpu")) == 2 and samples)
    assert found["queue_age_seconds", "gpu"] > 0
    assert (found["queue_depth", "default"], found["queue_workers_needed", "gpu"]) == (0, 1)
    assert found["runs_total", "outer", "succeeded"] == found["retries_total", "flaky"] == 1
    assert found["cache_lookups_total", "double", "hit"] == found["cache_lookups_total", "double", "miss"] == 1
    assert found["attempt_seconds_count", "double"] == 1
