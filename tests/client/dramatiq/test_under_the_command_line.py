import json
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
from dramatiq import Message

import headrace as hr
from headrace.dramatiq import Broker
from tests.support.fleet import HEADRACE, Fleet, Process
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


def test_commands_know_an_actor_that_no_scheduler_has_seen(app_name, redis_url, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS.format(name=app_name, url=redis_url))

    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)

    send = "import tasks; print(tasks.touch.send().options['headrace_run_id'])"
    run = output(sys.executable, "-c", send).strip()
    for only in (["--flow", "touch"], []):
        assert run in output(*HEADRACE, "runs", "-A", "tasks.py", "--json", *only)
