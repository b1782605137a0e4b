import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import headrace as hr
from headrace.app import EMBEDDED_URL
from headrace.store.connection import Connection
from headrace_broker.copying.move import Move
from headrace_broker.opening import open_raw
from tests.support.fleet import environment, load_app
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import eventually


def test_an_embedded_app_goes_on_in_redis_with_its_runs_tokens_and_cache(headrace, shop, redis_url, waiting_run):
    assert headrace("run", "total", "n=4").out.strip() == "9"
    asked = waiting_run("asking")
    with load_app(shop).connect(EMBEDDED_URL) as client:
        token = client.get(asked).status().waiting[0].token
    queued = headrace("start", "total", "n=4").out.strip()

    copied = headrace("copy", "--to", redis_url)
    assert (copied.code, f"has moved to {redis_url}" in copied.out) == (0, True)
    refusal = headrace("runs")
    assert (refusal.code, f"moved to {redis_url}" in refusal.err) == (1, True)
    assert headrace("copy", "--to", redis_url, "--json").json["copied"] is None

    assert headrace("cache", "--url", redis_url, "--json").json[0]["entries"] == 1
    with load_app(shop).serve(redis_url) as client:
        client.complete(token, True)
        assert (client.get(asked).result(20), client.get(queued).result(20)) == ("shipped", 9)


@pytest.mark.one_shard("an app of several shards can't be a source")
def test_a_running_app_a_missing_store_and_an_unsafe_target_are_refused(headrace, served, tmp_path, redis_url):
    served.start("add", a=1).result(20)
    assert "Stop every worker" in headrace("copy", "--to", "sqlite:///new.db").err
    missing = headrace("copy", "--url", "sqlite:///absent.db", "--to", redis_url)
    assert (missing.code, "[copy_refused]" in missing.err, (tmp_path / "absent.db").exists()) == (1, True, False)
    served.close()
    with RedisServer(tmp_path / "lax", "--appendonly", "no") as lax:
        assert "[store_unsafe]" in headrace("copy", "--to", lax.url).err
        assert headrace("copy", "--to", lax.url, "--allow-volatile").code == 0


def test_a_killed_copy_is_cancelled_even_if_its_target_is_gone(headrace, shop, app_name):
    headrace("start", "add", "a=1")
    die_before_verifying = "import os, headrace.cli as cli, headrace_broker.copying.move as move\n"
    die_before_verifying += "move.Move._verify = lambda *_: os.kill(os.getpid(), 9)\ncli.main()"
    command = [sys.executable, "-c", die_before_verifying, "copy", "-A", shop, "--to", "sqlite:///new.db"]
    assert subprocess.run(command, env=environment(), check=False).returncode == -9
    assert "--cancel" in headrace("runs").err
    assert headrace("copy", "--to", f"redis://127.0.0.1:{free_port()}", "--cancel").code == 0
    assert len(headrace("runs", "--json").json) == 1
    assert open_raw("sqlite:///new.db", app_name)[0].gate().shut


@pytest.mark.parametrize("service", ["worker", "scheduler"])
@pytest.mark.one_shard("an app of several shards can't be a source")
@pytest.mark.chaos
def test_a_service_on_the_closed_source_exits_and_says_where_the_app_went(headrace, shop, redis_url, service):
    headrace("start", "add", "a=1", "--url", redis_url)
    assert headrace("copy", "--url", redis_url, "--to", "sqlite:///new.db").code == 0
    command = [sys.executable, "-m", "headrace.cli", service, "-A", shop, "--url", redis_url, "--processes", "1"]
    ended = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=30, check=False)
    assert (ended.returncode != 0, "new.db" in ended.stderr) == (True, True)


@pytest.mark.parametrize("wait", [lambda run: run.result(20), lambda run: list(run.stream())], ids=["result", "stream"])
@pytest.mark.parametrize("on_redis", [True, False])
def test_a_client_that_only_waits_is_told_where_the_app_went(
    app_name, redis_server, tmp_path, monkeypatch, on_redis, wait
):
    monkeypatch.setattr("headrace.store.listener._AUDIT_SECONDS", 0.05)
    monkeypatch.setattr(Connection, "look_seconds", None)  # A read in the middle of the copy gets `store_moving`.
    source = redis_server.url if on_redis else f"sqlite:///{tmp_path}/old.db"
    target = f"sqlite:///{tmp_path}/new.db"
    app = hr.App(app_name)
    action = app.action(lambda: None, name="idle")

    def take_long(line):
        """Shutting an embedded store ends its subscriptions, and the listener must outlive that."""
        eventually(lambda: on_redis or listener._subscription is None)

    with ThreadPoolExecutor() as threads, app.connect(source) as client:
        waiting = threads.submit(wait, client.start(action))
        eventually((listener := client.connection.listener).waits)
        with closing(Move(app_name, source, target, take_long)) as move:
            move.run()
        error = waiting.exception(15)
    assert (error.code, error.data["moved_to"]) == ("store_moved", target)
