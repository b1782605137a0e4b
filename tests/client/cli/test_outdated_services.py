"""What commands say when the schedulers or workers haven't been restarted since an edit."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from headrace import fleet_code
from headrace_broker.fleet import LEASE_SECONDS, SILENT_SECONDS, live_members
from headrace_broker.opening import open_store
from headrace_core import names
from headrace_core.packing import pack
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
FLOWS = """
import threading
DATA, LOCK, FIRST = Path(__file__).parent / "data", threading.Lock(), 1
@app.action(priority=1)
def label(n: int, folder: str): return f"is {n}"
def twice(n): return total(total(n))
@app.flow
def inner(n: int): return twice(n)
@app.flow
def outer():
    with LOCK:
        return label(inner(FIRST), str(DATA))
@app.flow
def other(): return steady()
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
        retries = [headrace("retry", "last", *more).err for more in ([], ["--dry-run"])]
        for said in (ran.err, headrace("why", "last").err, headrace("doctor").out, *retries):
            assert ("helper `fee`" in said, "restart the workers" in said, "`steady`" in said) == (True, True, False)


def test_a_retry_that_fails_again_ends_with_the_advice_to_restart(headrace, deploy):
    with deploy(APP.replace("n * 2", "n / 0").replace("cache=True", "cache=True, retry=hr.Retry(attempts=1)")) as edit:
        assert headrace("run", "total", "n=1").code == 1
        assert "restart" not in headrace("retry", "last", "--wait").err
        edit("n / 0", "n * 30")
        assert "restart the workers" in headrace("retry", "last", "--wait").err.splitlines()[-2]


@pytest.mark.chaos
def test_a_plan_marks_an_edited_action_and_no_hit_that_follows_it(headrace, deploy):
    flow = """
@app.action(cache=True)
def after(n: int): return n
@app.flow
def chain(): return [steady(), after(price(1)), hr.each(listed(price(2)), after)]
@app.action(cache=True)
def price(n: int): return fee(n)
@app.action(cache=True)
def listed(n: int): return [n, n + 1]
"""
    with deploy(APP + flow) as edit:
        assert headrace("run", "chain").code == 0
        assert "[2 cached]" in (before := headrace("plan", "chain").out), before
        edit("n * 2", "n * 30")
        plan = headrace("plan", "chain")
        assert (plan.out.count("[changed, needs a restart]"), plan.out.count("cached")) == (2, 1), plan.out
        assert "would serve 1 node " in plan.err


def test_what_a_start_hook_sets_is_not_taken_for_an_edit(headrace, deploy):
    with deploy(APP + HOOK) as edit:
        ran = headrace("run", "total", "n=1")
        assert (ran.out, "restart" in ran.err) == ("107\n", False)
        edit("n * 2", "n * 30")
        said = headrace("start", "total", "n=1").err
        assert ("helper `fee`" in said, "RATE" in said) == (True, False)


def test_starting_an_action_compares_nothing_if_none_is_cached(headrace, shop, redis_url, monkeypatch):
    shop.write_text(shop.read_text().replace("cache=True", "cache=False"))
    compared = []
    monkeypatch.setattr(fleet_code, "differences", lambda *given: compared.append(given))
    assert (headrace("start", "add", "a=1", "--url", redis_url).code, compared) == (0, [])


@pytest.mark.chaos
def test_commands_say_that_a_scheduler_has_another_flow(headrace, deploy):
    with deploy(APP + FLOWS) as edit:
        assert "restart" not in headrace("run", "outer").err
        edit("total(total(n))", "total(n)")
        commands = ["run", "outer"], ["start", "outer"], ["plan", "outer"], ["plan", "outer", "--diff", "last"]
        for said in (*(headrace(*words).err for words in (*commands, ["why", "last"])), headrace("doctor").out):
            assert ("helper `twice`" in said, "restart the schedulers" in said) == (True, True)
            assert ("restart the workers" in said, "`other`" in said) == (False, False)
        assert "restart" not in headrace("start", "other").err


@pytest.mark.chaos
def test_a_process_that_has_missed_a_renewal_is_not_compared(headrace, deploy, redis_url, app_name):
    with closing(open_store(redis_url, app_name)) as store:
        with deploy(APP + FLOWS) as edit:
            adverts = live_members(store)
        edit("total(total(n))", "total(n)")
        edit("n * 2", "n * 30")
        for left, warnings in ((600, 2), (LEASE_SECONDS - SILENT_SECONDS - 0.1, 0)):
            for id, advert in adverts.items():
                store.renew(id, left, pack(advert))
            for said in (headrace("plan", "outer").err, headrace("doctor").out):
                assert said.count("This code differs") == warnings


@pytest.mark.chaos
def test_a_trigger_and_a_backfill_say_that_a_scheduler_has_another_flow(headrace, deploy):
    with deploy(APP + FLOWS) as edit:
        edit("total(total(n))", "total(n)")
        headrace("schedules", "set", "yearly", "outer", "--cron", "0 8 1 1 *")
        backfill = ["backfill", "yearly", "--start", "2020-01-01", "--end", "2020-01-01"]
        for words in (["trigger", "yearly"], [*backfill, "--dry-run"], backfill):
            said = headrace("schedules", *words)
            assert (said.code, said.err.count("restart the schedulers"), "restart" in said.out) == (0, 1, False)


@pytest.mark.chaos
def test_a_command_that_waits_ends_with_the_warning(headrace, deploy):
    with deploy(APP + FLOWS) as edit:
        edit("n * 2", "n * 30")
        headrace("schedules", "set", "yearly", "outer", "--cron", "0 8 1 1 *")
        backfill = ["schedules", "backfill", "yearly", "--start", "2020-01-01", "--end", "2020-01-01", "--wait"]
        for words in (backfill, [*backfill, "--repeat"], ["run", "outer"]):
            first, *between, last = headrace(*words).err.splitlines()
            assert ("succeeded" in "".join(between), "restart the workers" in last, last) == (True, True, first)


def test_what_counts_as_a_flows_code(headrace, deploy):
    edits = {
        ("inner(FIRST)", "inner(FIRST + 1)"): True,
        ("Lock(), 1", "Lock(), 22"): True,
        ("priority=1", "priority=22"): True,
        ("is {n}", "was {n}"): False,
        ("def outer():", "def outer():  # a remark"): False,
    }
    with deploy(APP + FLOWS) as edit:
        for (old, new), counts in edits.items():
            edit(old, new)
            assert ("restart the schedulers" in headrace("start", "outer").err) == counts, new
            edit(new, old)


@pytest.mark.chaos
def test_the_same_code_in_another_folder_is_no_edit(headrace, deploy, tmp_path, monkeypatch):
    with deploy(APP + FLOWS):
        (folder := tmp_path / "elsewhere").mkdir()
        monkeypatch.setenv("HEADRACE_APP", copy := shutil.copy(os.environ["HEADRACE_APP"], folder))
        command = [sys.executable, "-m", "headrace.cli", "start", "outer"]
        assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
        Path(copy).write_text(Path(copy).read_text().replace("inner(FIRST)", "inner(2)"))
        assert "function `outer`" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
