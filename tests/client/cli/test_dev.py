import re
import signal
import socket

import httpx
import psutil

from tests.support.fleet import HEADRACE, Process, own_app
from tests.support.redis_server import free_port
from tests.support.waiting import eventually

APP = """
import headrace as hr
app = hr.App("edited")

@app.action
def version() -> str:
    return "one"
"""


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_dev_serves_reloads_outlasts_a_mistake_and_stops_everything(headrace, tmp_path, app_name):
    file, redis_port, port = own_app(APP, tmp_path, app_name), free_port(), free_port()
    source = file.read_text()
    file.write_text(source + "def broken(:\n")
    command = [*HEADRACE, "dev", "-A", file.name, "--port", port, "--redis-port", redis_port, "--processes", 1]
    with Process(command, tmp_path, tmp_path / "dev.log") as dev:
        eventually(lambda: "Waiting for an edit" in dev.log)
        assert dev.log.count("def broken(:") == 1
        run = ["run", "--app-name", app_name, "--url", re.search("HEADRACE_URL=(.*)", dev.log)[1], "version"]
        for starts, word in enumerate(["one", "two"], 1):
            file.write_text(source.replace("one", word))
            eventually(lambda starts=starts: dev.log.count("Serving") == starts)
            assert headrace(*run).out == f"{word}\n"
        eventually(lambda: answers(port))
        file.write_text(source + "def broken(:\n")
        eventually(lambda: dev.log.count("Waiting for an edit") == 2)
        assert "version" in httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text
        family = psutil.Process(dev.pid).children(recursive=True)
        dev.send(signal.SIGINT)
        assert dev.wait() == 0
        assert [process for process in family if process.is_running()] == []


def test_dev_refuses_a_port_in_use_and_a_missing_redis(headrace, shop, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--redis-port" in headrace("dev", "--redis-port", taken.getsockname()[1]).err
    monkeypatch.setenv("PATH", "")
    outcome = headrace("dev", "--redis-port", free_port(), "--port", free_port())
    assert (outcome.code, "no redis-server on PATH" in outcome.err) == (1, True)


def test_the_dashboard_refuses_a_weak_token_without_showing_it(headrace, shop, monkeypatch):
    monkeypatch.setenv("HEADRACE_UI_TOKEN", "hunter2")
    outcome = headrace("ui", "--port", free_port())
    assert (outcome.code, "invalid_access_token" in outcome.err, "hunter2" in outcome.err) == (2, True, False)
