"""Services that start while their Redis is restarting."""

from functools import partial

import pytest

import headrace as hr
from headrace.cli import store_wait
from headrace_broker.opening import open_store
from tests.support.fleet import HEADRACE, Process, own_app
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually


def test_a_scheduler_starts_once_redis_is_back(tmp_path, app_name):
    file = own_app("import headrace as hr\napp = hr.App('x')", tmp_path, app_name)
    with RedisServer(tmp_path) as server:
        server.stop()
        command = [*HEADRACE, "scheduler", "-A", file, "--url", server.url, "--allow-volatile"]
        with Process(command, tmp_path, tmp_path / "scheduler.log") as process:
            eventually(lambda: "waiting for the store" in process.log, timeout=30)
            server.start()
            assert eventually(lambda: "scheduler started" in process.log, timeout=30)


def test_a_wrong_login_or_port_ends_the_wait(tmp_path, app_name, monkeypatch):
    def tries(url):
        calls = []
        with pytest.raises(hr.HeadraceError, match="store_unavailable"):
            store_wait.once_up(lambda: calls.append(1) or open_store(url, app_name))
        return len(calls)

    monkeypatch.setattr(store_wait, "_CLOSED_SECONDS", 1)
    with RedisServer(tmp_path) as server:
        assert tries(server.url.replace("//", "//nobody:wrong@")) == 1
        server.stop()
        assert tries(server.url) > 1


def test_it_waits_while_redis_loads_its_data(tmp_path, app_name, monkeypatch):
    monkeypatch.setattr(store_wait, "_CLOSED_SECONDS", 0)
    slowly = "--key-load-delay", "5000", "--loading-process-events-interval-bytes", "1024", "--rdbcompression", "no"
    with RedisServer(tmp_path, *slowly, "--enable-debug-command", "local") as server, server.client() as client:
        client.mset({f"key{n}": "x" * 1024 for n in range(200)})
        reloading = client.connection_pool.get_connection()
        reloading.send_command("DEBUG", "RELOAD")
        eventually(lambda: client.info("persistence")["loading"])
        store_wait.once_up(partial(open_store, server.url, app_name)).close()
        assert not client.info("persistence")["loading"]
