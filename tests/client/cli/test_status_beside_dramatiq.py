import dramatiq

import headrace as hr
from headrace.dramatiq import Broker
from tests.support.fleet import HEADRACE, Process
from tests.support.waiting import eventually


def test_status_says_that_dramatiqs_workers_run_no_actions(headrace, shop, app_name, redis_url, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    with Process([*HEADRACE, "scheduler", "-A", shop, "--url", redis_url], shop.parent, shop.parent / "log"):
        run = headrace("start", "render").out.strip()
        eventually(lambda: "for a worker that has render" in headrace("status", run).out)
        assert "Dramatiq" not in headrace("status", run).out
        broker = Broker(hr.App(app_name), redis_url)
        dramatiq.actor(print, queue_name="gpu", broker=broker)
        worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=50)
        worker.start()
        try:
            eventually(lambda: "only Dramatiq's own workers, which don't run actions" in headrace("status", run).out)
        finally:
            worker.stop()
            broker.close()
