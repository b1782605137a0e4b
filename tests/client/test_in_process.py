import logging
import re
import subprocess
import sys
import threading

import pytest

import headrace as hr
from headrace_core.logs import logger
from tests.support.waiting import eventually

SCRIPT = """
from dataclasses import dataclass
import headrace as hr

app = hr.App("script")

@dataclass
class Point:
    x: int

@app.action(cache=True, retry=hr.Retry(attempts=4, initial=0))
def move(point: Point) -> Point:
    assert hr.context().attempt > 3
    return Point(point.x + 1)

@app.flow
def walk() -> int:
    return hr.apply(lambda point: point.x * 10, move(Point(1)))

with app.serve() as client:
    print(client.execute(walk))
"""


def test_a_script_prints_one_warning_and_runs_on_a_store_that_git_ignores(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert ended.stdout == "20\n"
    assert re.fullmatch(r"headrace: attempt failed \(run='\w+', node='root.move', attempt=1, .{,80}\)\n", ended.stderr)
    assert (tmp_path / ".headrace/.gitignore").read_text() == "*\n"


def test_serving_again_resumes_a_run(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shop.app.serve() as client:
        run = client.start(shop.gated, 7)
        eventually(lambda: run.status().state == "waiting")
    with shop.app.serve() as client:
        run = client.get(run.id)
        run.signal("go", 1)
        assert run.result(20) == 2
    assert shop.calls == [7, 1]


def test_hooks_surround_the_work_and_closing_ends_every_thread(shop, store_url):
    before = set(threading.enumerate())
    shop.app.on_worker_start(lambda: shop.calls.append("start"))
    shop.app.on_worker_stop(lambda: shop.calls.append("stop"))
    with shop.app.serve(store_url) as client:
        client.execute(shop.double, 1)
    assert shop.calls == ["start", 1, "stop"]
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_start_hook_that_fails_is_raised_from_serve(shop, store_url):
    shop.app.on_worker_start(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        shop.app.serve(store_url)


def test_a_redis_that_may_forget_is_refused_unless_allowed(shop, own_redis):
    with own_redis.client() as admin:
        admin.config_set("appendonly", "no")
    with pytest.raises(hr.HeadraceError, match=r"appendonly.*allow_volatile=True.*\[store_unsafe\]"):
        shop.app.serve(own_redis.url)
    with shop.app.serve(own_redis.url, allow_volatile=True) as client:
        assert client.execute(shop.double, 1) == 2


def test_a_run_that_needs_an_unimplemented_action_is_refused(shop, store_url):
    app = shop.app
    absent = app.declare(lambda x: x, name="absent")
    direct = app.flow(lambda x: absent(x), name="direct")
    parent = app.flow(lambda: direct.child(1), name="parent")
    looping = app.flow(lambda: hr.branch(shop.double(1), then=looping.to, otherwise=parent.to), name="looping")
    with app.serve(store_url) as client:
        for start in (lambda: client.start(absent, 1), lambda: client.start(parent), lambda: client.start(looping)):
            with pytest.raises(hr.HeadraceError, match=r"@absent.implement.*\[unresolved_action\]"):
                start()
        assert client.execute(shop.double, 1) == 2


def test_a_warning_reaches_the_standard_logger_as_one_line(caplog, monkeypatch):
    monkeypatch.setattr("structlog.is_configured", lambda: False)
    with caplog.at_level(logging.WARNING):
        logger().info("worker ready")
        logger(run="r").warning("waiting for the store", error="no\nanswer")
    assert caplog.messages == ["headrace: waiting for the store (run='r', error='no\\nanswer')"]
