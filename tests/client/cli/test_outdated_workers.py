"""What commands say when the workers haven't been restarted since an edit."""

import sys
from contextlib import contextmanager

import pytest

from headrace import worker_code
from headrace_broker.fleet import live_members
from headrace_core import names
from headrace_core.records import CODE
from tests.support.fleet import Fleet, load_app, own_app
from tests.support.waiting import eventually

APP = """
import os
from pathlib import Path
import headrace as hr
app = hr.App("shop")
RATE = int(Path("rate").read_text())
def fee(n): return n * 2
@app.action(cache=True)
def total(n: int): return fee(n) + RATE + len(os.environ.get("REGION", ""))
@app.action(cache=True)
def steady(): return 1
"""
HOOK = """
@app.on_worker_start
def set_rate():
    global RATE
    RATE = 100
"""


@pytest.fixture
def deploy(headrace, tmp_path, app_name, redis_url, monkeypatch):
    """Starts a worker whose REGION differs from the command's, and gives a function that edits the app."""

    @contextmanager
    def deployed(source):
        (tmp_path / "rate").write_text("1")
        file = own_app(source, tmp_path, app_name)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.setenv("HEADRACE_APP", str(file))
        monkeypatch.setenv("HEADRACE_URL", redis_url)

        def edit(old, new):
            file.write_text(file.read_text().replace(old, new))
            load_app(file)

        with Fleet(file, redis_url, tmp_path) as fleet:
            fleet.scheduler(wait=False)
            fleet.worker(env={"REGION": "north"}, wait=False)
            fleet.ready()
            adverts = live_members(fleet.store).values()
            records = [names.code_record(code.fingerprint) for advert in adverts for code in advert.code.values()]
            eventually(lambda: all(fleet.store.read(records, CODE)))
            yield edit

    return deployed


def test_commands_name_the_actions_that_an_edit_has_changed(headrace, deploy, tmp_path):
    with deploy(APP) as edit:
        assert "restart" not in headrace("run", "total", "n=1").err
        (tmp_path / "rate").write_text("2")
        edit("", "")
        assert "in `total`: constant `RATE`" in headrace("start", "total", "n=1").err
        edit("n * 2", "n * 30")
        ran = headrace("run", "total", "n=1", "--json")
        assert ran.code == 0
        assert "restart" not in ran.out
        for said in (ran.err, headrace("why", "last").err, headrace("doctor").out):
            assert ("helper `fee`" in said, "restart the workers" in said, "`steady`" in said) == (True, True, False)


def test_what_a_start_hook_sets_is_not_taken_for_an_edit(headrace, deploy):
    with deploy(APP + HOOK) as edit:
        ran = headrace("run", "total", "n=1")
        assert (ran.out, "restart" in ran.err) == ("107\n", False)
        edit("n * 2", "n * 30")
        said = headrace("start", "total", "n=1").err
        assert ("helper `fee`" in said, "RATE" in said) == (True, False)


def test_an_app_with_no_cached_action_compares_nothing(headrace, shop, redis_url, monkeypatch):
    shop.write_text(shop.read_text().replace("cache=True", "cache=False"))
    compared = []
    monkeypatch.setattr(worker_code, "restart_advice", lambda *given: compared.append(given))
    assert (headrace("start", "total", "n=1", "--url", redis_url).code, compared) == (0, [])
