"""One task can't harm the others in its process, or stop its worker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import headrace as hr
from tests.support import neighbours
from tests.support.audit import audit
from tests.support.fleet import Fleet, own_app
from tests.support.waiting import eventually


@pytest.fixture
def fleet(tmp_path, app_name, redis_url):
    with Fleet(own_app(Path(neighbours.__file__), tmp_path, app_name), redis_url, tmp_path) as fleet:
        fleet.scheduler(wait=False)
        yield fleet


@pytest.fixture
def client(fleet):
    with fleet.app.connect(fleet.url) as client:
        yield client


def code_of(run):
    with pytest.raises(hr.RunFailed) as failed:
        run.result(60)
    return failed.value.failure.code


@pytest.mark.parametrize("limit", [pytest.param("--max-tasks=1", marks=pytest.mark.chaos), "--max-memory=1MiB"])
@pytest.mark.chaos
def test_at_most_one_process_drains_for_each_that_serves(fleet, client, notes, release, limit):
    worker = fleet.worker(limit, "--threads", 4)
    runs = [client.start("held", "first")]
    eventually(lambda: len(worker.children()) == 2)
    runs += [client.start("held", "rest") for _ in range(12)]
    eventually(lambda: len(notes("rest")) == 4)
    assert len({pid for pid, _ in notes("rest")}) == 1
    assert len(worker.children()) == 2
    release("first")
    eventually(lambda: len(notes("rest")) == 8)
    assert len(worker.children()) == 2
    release("rest")
    client.results(runs, 60)


@pytest.mark.chaos
def test_tasks_that_were_there_for_two_kills_run_together_beside_new_work(fleet, client, notes, release):
    worker = fleet.worker()
    runs = client.start_many("awaits", [{"label": "innocent"}] * 300)
    for kills in (1, 2):
        eventually(lambda kills=kills: len(notes("innocent")) == 300 * kills)
        os.kill(notes("innocent")[-1][0], 9)
    long = client.start("held", "long")
    eventually(lambda: len(notes("innocent")) == 900 and notes("long"))
    assert client.execute("async_pid") == notes("long")[-1][0] != notes("innocent")[-1][0]
    release("innocent")
    client.results(runs, 60)
    eventually(lambda: len(worker.children()) == 1)
    release("long")
    long.result(20)
    audit(client.connection.store)


@pytest.mark.chaos
def test_the_one_task_that_kills_workers_is_found_among_many(fleet, client):
    runs = client.start_many("crowded", [{"poison": n == 150} for n in range(300)])
    fleet.worker(wait=False)
    assert code_of(runs.pop(150)) == "worker_lost"
    assert all(client.results(runs, 60))
    audit(client.connection.store)


@pytest.mark.chaos
def test_a_timeout_does_not_kill_an_irreversible_neighbour_that_holds_the_gil(fleet, client, notes):
    worker = fleet.worker()
    charge = client.start("charge_with_the_gil", 12)
    eventually(lambda: notes("charging"))
    assert code_of(client.start("short")) == "attempt_timed_out"
    eventually(lambda: len(worker.children()) == 2)  # Until then, the frozen process may still have a claim waiting.
    assert client.execute("pid") != notes("charging")[0][0]
    assert charge.result(60) == "receipt"


def test_stopping_the_event_loop_harms_nobody(fleet, client, notes, release):
    fleet.worker()
    neighbour = client.start("awaits", "neighbour")
    eventually(lambda: notes("neighbour"))
    pid = client.start("stop_loop").result(20)
    release("neighbour")
    assert neighbour.result(20) == client.execute("async_pid") == pid


def test_a_time_limit_ends_only_its_own_async_attempt(fleet, client):
    fleet.worker(env={"TIME_LIMIT": 1})
    pid = client.execute("async_pid")
    slow = client.start("awaits", "never")
    while not slow.done():
        assert client.execute("async_pid") == pid
    assert code_of(slow) == "attempt_timed_out"
    assert client.execute("async_pid") == pid


@pytest.mark.parametrize(
    "thread",
    [
        "headrace-loop",
        "headrace-housekeeping",
        pytest.param("headrace-claims", marks=pytest.mark.chaos),
        pytest.param("headrace-lease", marks=pytest.mark.chaos),
    ],
)
def test_a_process_whose_vital_thread_dies_is_replaced(fleet, client, notes, release, thread):
    fleet.worker()
    plain, awaiting = client.start("held", "plain"), client.start("awaits", "awaiting")
    eventually(lambda: notes("plain") and notes("awaiting"))
    first = client.execute("raise_in", thread)
    eventually(lambda: client.start("async_pid").result(20) != first)
    release("plain"), release("awaiting")
    assert plain.result(20) == first
    assert awaiting.result(20)


def test_a_forked_child_does_not_become_a_worker(fleet, client):
    worker = fleet.worker()
    assert client.start("forks").result(20) == 0
    assert {client.execute("pid") for _ in range(10)} == set(worker.children())


def test_a_process_in_which_a_timeout_cut_a_cleanup_short_is_replaced(fleet, client):
    worker = fleet.worker()
    (first,) = worker.children()
    assert code_of(client.start("leaks_lock")) == "attempt_timed_out"
    eventually(lambda: first not in worker.children())
    assert client.start("takes_lock").result(20)


@pytest.mark.parametrize("options", [pytest.param("", marks=pytest.mark.chaos), "thread=False, select=False"])
def test_gevent_is_refused_at_start_up(tmp_path, app_name, redis_url, options):
    patch = f"from gevent import monkey\nmonkey.patch_all({options})\n"
    file = own_app(patch + "import headrace as hr\napp = hr.App('green')\n", tmp_path, app_name)
    with Fleet(file, redis_url, tmp_path, app_name) as fleet:
        for service in (fleet.worker(wait=False), fleet.scheduler(wait=False)):
            assert service.wait() == 1
            assert "gevent has monkey-patched" in service.log
    serve = f"\ntry:\n    app.serve({redis_url!r})\nexcept hr.HeadraceError as error:\n    print(error.code)"
    assert subprocess.check_output([sys.executable, "-c", file.read_text() + serve], timeout=60) == b"green_threads\n"


def test_a_process_that_an_action_patches_with_gevent_is_replaced(fleet, client):
    worker = fleet.worker()
    (first,) = worker.children()
    client.start("patches").result(20)
    eventually(lambda: first not in worker.children())
    assert client.start("pid").result(20) != first
