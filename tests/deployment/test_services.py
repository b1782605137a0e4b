import json

import pytest

import headrace as hr
from tests.support.fleet import Fleet, own_app
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

APP = """
import os
import time
from pathlib import Path

import headrace as hr

app = hr.App("services")


@app.action
def record(label: str) -> None:
    with open("order", "a") as order:
        print(label, file=order)


@app.action
def hold() -> int:
    Path("began").touch()
    while not os.path.exists("go"):
        time.sleep(0.01)
    return hr.context().attempt


@app.action
def fail() -> None:
    hr.context().log.info("about to fail")
    raise ValueError("as planned")


@app.action(queue="gpu")
def pid() -> int:
    return os.getpid()
"""


@pytest.fixture
def fleet(tmp_path, app_name, redis_url):
    with Fleet(own_app(APP, tmp_path, app_name), redis_url, tmp_path) as fleet:
        yield fleet


@pytest.fixture
def client(fleet):
    fleet.scheduler(wait=False)
    with fleet.app.connect(fleet.url) as client:
        yield client


def test_a_higher_priority_overtakes_a_backlog(fleet, client, tmp_path):
    fleet.worker("--threads", 1)
    client.start("hold")
    eventually((tmp_path / "began").exists)
    backlog = client.start_many("record", [{"label": "ordinary"}] * 200)
    urgent = client.with_options(priority=5).start("record", "urgent")
    eventually(lambda: all([node.state for node in run.nodes()] == ["queued"] for run in [urgent, *backlog]))
    (tmp_path / "go").touch()
    client.results([urgent, *backlog], 30)
    assert (tmp_path / "order").read_text().split().index("urgent") < 5


def test_sigterm_lets_a_running_attempt_finish_and_takes_no_more(fleet, client, tmp_path):
    worker = fleet.worker("--threads", 1)
    held = client.start("hold")
    eventually((tmp_path / "began").exists)
    worker.terminate()
    with pytest.raises(TimeoutError):
        held.result(0.3)
    later = client.start("record", "later")
    (tmp_path / "go").touch()
    assert (held.result(20), worker.wait(), later.done()) == (1, 0, False)


def test_logs_are_json_with_run_and_node_ids(fleet, client):
    fleet.worker()
    run = client.start("fail")
    with pytest.raises(hr.RunFailed):
        run.result(20)
    for service in fleet.services:
        service.terminate()
    events = []
    for service in fleet.services:
        assert service.wait() == 0
        events += map(json.loads, service.log.splitlines())
    about = {event["event"] for event in events if (event.get("run"), event.get("node")) == (run.id, "root.fail")}
    assert about >= {"about to fail", "run failed"}


def test_a_worker_serves_its_queue_and_is_replaced_after_max_tasks(fleet, client):
    fleet.worker("--queue", "gpu", "--max-tasks", 1)
    assert client.execute("pid") != client.execute("pid")


def test_services_refuse_a_volatile_redis_unless_allowed(tmp_path, app_name):
    file = own_app(APP, tmp_path, app_name)
    with RedisServer(tmp_path / "redis", "--appendonly", "no") as server, Fleet(file, server.url, tmp_path) as fleet:
        refused = fleet.worker(wait=False)
        assert fleet.scheduler(env={"HEADRACE_ALLOW_VOLATILE": 1}).running
        assert refused.wait() == 1
        assert "appendonly yes" in refused.log
        assert "Traceback" not in refused.log
