import json
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from dramatiq import Message

import headrace as hr
from headrace import fleet_status
from headrace.dramatiq import Broker
from headrace_broker.fleet import Lease
from headrace_broker.opening import is_same_store
from tests.support.fleet import HEADRACE, Fleet, Process, environment
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

TASKS = """
import pathlib, dramatiq, headrace.dramatiq

dramatiq.set_broker(headrace.dramatiq.Broker(app := headrace.App({name!r}), {url!r}))
touch = dramatiq.actor(lambda: pathlib.Path("ran").touch(), actor_name="touch")
dramatiq.actor(print, queue_name="mail")
"""


def test_the_services_use_the_brokers_url_until_the_code_names_another(app_name, redis_url, tmp_path):
    (tasks := tmp_path / "tasks.py").write_text(TASKS.format(name=app_name, url=redis_url))
    with (
        Process([*HEADRACE, "scheduler", "-A", tasks], tmp_path, tmp_path / "scheduler.log"),
        Process([*HEADRACE, "worker", "-A", tasks, "--processes", 1], tmp_path, tmp_path / "worker.log") as worker,
    ):
        send = "import tasks; tasks.touch.send(); tasks.touch.broker.join('default')"
        subprocess.run([sys.executable, "-c", send], cwd=tmp_path, check=True, timeout=60)
        assert (tmp_path / "ran").exists()
        assert not (tmp_path / ".headrace").exists()
        assert "actor_queues" in (ready := next(line for line in worker.log.splitlines() if "worker ready" in line))
        assert "mail" in ready

        tasks.write_text(TASKS.format(name=app_name, url="sqlite:///other.db"))
        psutil.Process(*worker.children()).kill()
        eventually(lambda: "now names another store" in worker.log, 60)


def test_a_dead_workers_message_comes_back_and_the_usual_tools_see_actors_and_actions(app_name, redis_url, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {
        "APP_NAME": app_name,
        "dramatiq_prom_port": str(port),
        "dramatiq_prom_db": str(tmp_path / "metrics"),
    }

    def has_metrics(*lines):
        with suppress(httpx.TransportError):
            return set(lines) <= set(httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text.splitlines())

    with (
        Fleet(Path(__file__).with_name("observed_app.py"), redis_url, tmp_path, app_name) as fleet,
        closing(Broker(hr.App(app_name), redis_url)) as broker,
        hr.connect(redis_url, app=app_name) as client,
    ):
        fleet.scheduler(env=env, wait=False)
        worker = fleet.worker(env=env, wait=False)
        for actor, args in (("dies_once", ()), ("failing_actor", ("hunter2-hunter2",))):
            broker.enqueue(Message("mail", actor, args, {}, {}))
            broker.join("mail", timeout=60_000)
        eventually(lambda: "Failed to process message failing_actor('***')" in worker.log)
        assert "hunter2" not in worker.log
        client.start("failing_action")
        eventually(
            lambda: has_metrics(
                'dramatiq_messages_total{actor_name="dies_once",queue_name="mail"} 1.0',
                'dramatiq_message_errors_total{actor_name="failing_actor",queue_name="mail"} 1.0',
                'dramatiq_message_errors_total{actor_name="failing_action",queue_name="default"} 1.0',
            )
        )
        sockets = (each for child in psutil.Process(worker.pid).children(True) for each in child.net_connections())
        assert [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN] == [("127.0.0.1", port)]
        expected = [
            ["sentry", "failing_actor", "KeyError"],
            ["sentry", "failing_action", "ValueError"],
            ["span", "failing_actor", "CONSUMER"],
            ["span", "failing_action", "CONSUMER"],
        ]
        seen = tmp_path / "seen.jsonl"
        eventually(lambda: all(json.dumps(each) in seen.read_text() for each in expected))

        def traces():
            return [each[1:] for each in map(json.loads, seen.read_text().splitlines()) if each[0] == "trace"]

        for _ in range(10):
            client.start("failing_action")
            client.start("calling_flow")
        eventually(lambda: len(traces()) == 22)
        assert len({trace for trace, _ in traces()}) == 22
        assert {parent for _, parent in traces()} == {None}
        counts = (("failing_action", "default"), ("failing_actor", "mail"))
        lines = [f'dramatiq_messages_total{{actor_name="{name}",queue_name="{queue}"}} 11.0' for name, queue in counts]
        eventually(lambda: has_metrics(*lines))
        assert "dramatiq_message_retries_total{" not in httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text


@pytest.mark.chaos
def test_commands_know_an_actor_that_no_scheduler_has_seen(app_name, redis_url, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS.format(name=app_name, url=redis_url))

    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)

    send = "import tasks; print(tasks.touch.send().options['headrace_run_id'])"
    run = output(sys.executable, "-c", send).strip()
    for only in (["--flow", "touch"], []):
        assert run in output(*HEADRACE, "runs", "-A", "tasks.py", "--json", *only)


def command(folder, *words, env=None):
    words = [*HEADRACE, words[0], "-A", "tasks.py", *words[1:]]
    return subprocess.run(words, cwd=folder, env=environment(env), capture_output=True, text=True, timeout=60)


def test_a_service_refuses_another_store_than_the_brokers(app_name, redis_url, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS.format(name=app_name, url=redis_url))
    for refused in (
        command(tmp_path, "worker", "--processes", "1", env={"HEADRACE_URL": "sqlite:///other.db"}),
        command(tmp_path, "scheduler", "--url", "sqlite:///other.db"),
    ):
        assert (refused.returncode, "The Dramatiq broker sends to" in refused.stderr) == (1, True), refused.stderr
    assert not (tmp_path / "other.db").exists()


def test_a_store_is_the_same_under_any_name_and_another_on_any_other_server_or_database(tmp_path):
    with RedisServer(tmp_path / "one") as one, RedisServer(tmp_path / "other") as other:
        broker = Broker(hr.App("shop"), f"redis://localhost:{one.port}/0?socket_timeout=9")
        for host in ("localhost", "127.0.0.1", "127.1"):
            broker._check_serving(f"redis://{host}:{one.port}")
        for url in (f"redis://localhost:{one.port}/1", f"redis://localhost:{one.port}?db=1", other.url):
            with pytest.raises(hr.HeadraceError, match="invalid_url"):
                broker._check_serving(url)
        with pytest.raises(hr.HeadraceError, match="invalid_url") as refusal:
            Broker(hr.App("shop"), f"redis://ann:hunter2@127.0.0.1:{other.port}")._check_serving(one.url)
        assert "hunter2" not in str(refusal.value)


@pytest.mark.chaos
def test_a_cluster_is_the_same_from_any_of_its_nodes(tmp_path):
    with RedisCluster(tmp_path, replicas=0) as cluster:
        first, *others = (f"redis://127.0.0.1:{node.port}" for node in cluster.nodes)
        assert [is_same_store(first, other, "shop") for other in others] == [True, True]


GREETING = """
@dramatiq.actor
def greet(name: str, times=1):
    return name * times

app.action(lambda: 1, name="tidy")
"""


@pytest.mark.chaos
def test_the_commands_send_to_an_actor_and_know_dramatiqs_own_worker(app_name, redis_url, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS.format(name=app_name, url=redis_url) + GREETING)
    (tmp_path / "names.jsonl").write_text('{"name": "a"}\n{"name": "b"}')
    dramatiqs = [sys.executable, "-m", "dramatiq", "tasks", "--processes", 1, "--threads", 1]
    with (
        Process([*HEADRACE, "scheduler", "-A", "tasks.py"], tmp_path, tmp_path / "scheduler.log"),
        Process(dramatiqs, tmp_path, tmp_path / "worker.log"),
        hr.connect(redis_url, app=app_name) as client,
    ):
        assert command(tmp_path, "run", "greet", "name=07", "times=2").stdout == "0707\n"
        ids = command(tmp_path, "start", "greet", "times=3", "--from", "names.jsonl", "--delay", "0.1").stdout.split()
        assert [client.get(id).result(20) for id in ids] == ["aaa", "bbb"]
        assert "no parameter 'nmae'" in command(tmp_path, "start", "greet", "nmae=a").stderr
        assert "but not --tenant" in command(tmp_path, "start", "greet", "name=a", "--tenant", "t").stderr

        workers = [each for each in fleet_status.processes(client.connection) if each.role == "worker"]
        assert [each.queues for each in workers] == [("default", "mail")]
        stranded = client.get(command(tmp_path, "start", "greet", "name=a", "--queue", "slow").stdout.strip())
        eventually(lambda: stranded.status().state == "waiting")
        with Lease(client.connection.store, "worker-garbled", b"\xc1"):
            findings = json.loads(command(tmp_path, "doctor", "--json").stdout)["findings"]
        found = {(each["check"], each["level"]): each["detail"] for each in findings}
        assert found["workers", "ok"] == "1 live"
        assert "start `headrace worker` too" in found["actions", "problem"]
        assert "1 Dramatiq message on the queue slow" in found["queues", "problem"]
        assert "worker-garbled" in found["versions", "warning"]
