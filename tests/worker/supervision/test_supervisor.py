import json
import math
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from select import select

import psutil
import pytest

from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_core import names
from headrace_core.current_run import STRIKES
from headrace_core.messages import Done, Lost, Started
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer
from tests.support.stand_in_scheduler import StandInScheduler, make_task
from tests.support.waiting import eventually


@pytest.fixture
def scheduler(store):
    return StandInScheduler(store)


@pytest.fixture
def health(tmp_path):
    return tmp_path / "health"


@pytest.fixture
def launch(redis_url, app_name, health):
    launched = []

    def launch(role="worker", url=redis_url, wait=True, **settings):
        command = [sys.executable, "-m", "tests.support.supervised", role, url, app_name, health, json.dumps(settings)]
        launched.append(subprocess.Popen(command, cwd=Path(__file__).parents[3], stderr=subprocess.PIPE, text=True))
        if wait:
            eventually(health.exists)
        return launched[-1]

    yield launch
    for process in launched:
        process.kill()
        process.wait()
        process.stderr.close()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pids(store):
    return {advert.pid for advert in fleet.live_members(store).values()} - {os.getpid()}


def strikes(store):
    return dict(store.scan(names.STUCK, 0, math.inf, 10)).get("culprit")


def test_a_dead_worker_is_buried_cleaned_up_after_and_replaced(launch, scheduler, tmp_path):
    launch()
    first = scheduler.result(scheduler.send("pid"))
    assert isinstance(scheduler.hear(scheduler.send("crash", {"note": str(tmp_path / "note")})), Lost)
    assert scheduler.result(scheduler.send("pid")) != first
    folder, helper = json.loads((tmp_path / "note").read_text())
    eventually(lambda: gone(helper) and not os.path.exists(folder))


def test_sigterm_drains_and_exits_zero(launch, scheduler):
    supervisor = launch()
    task = scheduler.send("pid", {"seconds": 0.4})
    scheduler.hear(task, Started)
    supervisor.terminate()
    assert isinstance(scheduler.hear(task), Done)
    assert supervisor.wait() == 0


def test_a_second_signal_kills(launch, scheduler):
    supervisor = launch()
    task = scheduler.send("pid", {"seconds": 60})
    scheduler.hear(task, Started)
    supervisor.terminate()
    supervisor.send_signal(signal.SIGINT)
    assert supervisor.wait() > 128
    assert isinstance(scheduler.hear(task), Lost)


def test_children_die_with_the_supervisor(launch, store):
    supervisor = launch(processes=2)
    children = pids(store)
    assert len(children) == 2
    supervisor.kill()
    eventually(lambda: all(map(gone, children)))


def test_a_service_that_cannot_start_says_why_once(launch):
    supervisor = launch(processes=2, threads=0, wait=False)
    assert supervisor.communicate()[1].count("`threads` is 0") == 1
    assert supervisor.returncode == 1


@pytest.mark.chaos
def test_an_action_that_holds_the_gil_keeps_its_lease_and_a_stopped_process_does_not(launch, scheduler, store):
    launch()
    (child,) = pids(store)
    task = scheduler.send("hold_gil", {"seconds": 2})
    while not scheduler.heard(task, Done):
        assert pids(store) == {child}
        scheduler.listen()
    os.kill(child, signal.SIGSTOP)
    eventually(lambda: not pids(store))
    os.kill(child, signal.SIGCONT)
    assert scheduler.result(scheduler.send("pid")) == child


def test_holding_the_gil_past_a_timeout_gets_the_process_killed(launch, scheduler):
    launch()
    assert isinstance(scheduler.hear(scheduler.send("hold_gil", {"seconds": 60}, timeout=0.05)), Lost)


@pytest.mark.parametrize("marked", [pytest.param(False, marks=pytest.mark.chaos), True])
@pytest.mark.chaos
def test_a_timeout_does_not_kill_the_neighbour_that_holds_the_gil(launch, scheduler, marked):
    launch()
    neighbour = scheduler.send("compute_with_gil", {"seconds": 2.5}, marked=marked)
    scheduler.hear(neighbour, Started)
    scheduler.hear(scheduler.send("pid", {"seconds": 1}, timeout=0.3), Started)
    assert isinstance(scheduler.hear(neighbour), Done)


@pytest.mark.chaos
def test_an_irreversible_neighbour_does_not_save_a_late_attempt_that_computes_for_ever(launch, scheduler):
    launch()
    scheduler.hear(scheduler.send("pid", {"seconds": 60}, marked=True), Started)
    assert isinstance(scheduler.hear(scheduler.send("compute_with_gil", {"seconds": 600}, timeout=0.3)), Lost)


@pytest.mark.chaos
def test_the_health_file_goes_stale_while_a_free_slot_leaves_a_task_waiting(launch, scheduler, health, tmp_path):
    supervisor = launch()
    scheduler.hear(scheduler.send("block_loop", {"until": str(tmp_path / "go")}), Started)
    waiting = scheduler.put([make_task("block_loop", {"until": "/"}) for _ in range(10)])
    while not select([supervisor.stderr], [], [], 0)[0] or "free slots" not in supervisor.stderr.readline():
        scheduler.listen()
    health.unlink()
    scheduler.result(scheduler.send("pid", {"seconds": 0.3}))
    assert not health.exists()
    (tmp_path / "go").touch()
    for task in waiting:
        scheduler.result(task)
    eventually(health.exists)


def test_a_schedulers_health_file_goes_stale_while_events_stay_unread(launch, store, health):
    supervisor = launch(role="scheduler")
    batch = Batch()
    batch.sends["p1"].append(b"event")
    store.write(batch)
    assert any("aren't read" in line for line in supervisor.stderr)
    health.unlink()
    # Once the partition is another scheduler's, this one isn't to blame.
    store.renew("scheduler-other", 60, fleet.advertise("scheduler", partitions=("p1",)))
    eventually(health.exists)


def test_a_backlog_behind_full_slots_is_healthy(launch, scheduler, health):
    launch(threads=1)
    scheduler.put([make_task("pid", {"seconds": 60}) for _ in range(2)])
    for _ in range(6):
        health.unlink()
        eventually(health.exists)


def test_a_process_with_a_stuck_thread_is_replaced_and_then_ends(launch, scheduler, store):
    launch(threads=1)
    (first,) = pids(store)
    stuck = scheduler.send("pid", {"seconds": 60}, timeout=0.01)
    scheduler.hear(stuck, Started)
    scheduler.abort(stuck)
    assert scheduler.result(scheduler.send("pid")) != first
    assert scheduler.hear(stuck).failure.code == "attempt_timed_out"
    eventually(lambda: gone(first))


def test_processes_are_recycled_without_losing_a_task(launch, scheduler):
    launch(max_tasks=2)
    tasks = scheduler.put([make_task("pid") for _ in range(6)])
    assert len({scheduler.result(task) for task in tasks}) == 3


def test_computing_tasks_spread_over_the_processes(launch, scheduler):
    launch(processes=2)
    tasks = scheduler.put([make_task("compute") for _ in range(8)])
    assert len({scheduler.result(task) for task in tasks}) == 2


def test_each_death_in_a_runs_code_is_a_strike(launch, store):
    launch("scheduler")
    for count in (1, 2):
        (child,) = eventually(lambda: pids(store))
        os.kill(child, signal.SIGKILL)
        eventually(lambda child=child: child not in pids(store))
        assert strikes(store) == count


def test_a_hang_in_a_runs_code_is_all_its_strikes(launch, store):
    launch("scheduler", hang=0.1, wait=False)
    assert eventually(lambda: strikes(store)) == STRIKES


def test_a_result_and_the_supervisor_outlast_an_outage(launch, app_name, health, tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        scheduler = StandInScheduler(open_store(server.url, app_name))
        supervisor = launch(url=server.url)
        task = scheduler.send("pid", {"seconds": 0.4})
        scheduler.hear(task, Started)
        server.stop()
        assert any("keeping results" in line for line in supervisor.stderr)
        health.unlink()
        server.start()
        assert scheduler.result(task) == scheduler.result(scheduler.send("pid"))
        eventually(health.exists)


@pytest.mark.chaos
def test_a_process_is_replaced_after_the_only_node_in_the_url_has_died(launch, app_name, health, tmp_path):
    with RedisCluster(tmp_path / "cluster") as cluster, closing(open_store(cluster.url, app_name)) as store:
        named = cluster.replicas_of(cluster.primaries[0])[0]
        launch(url=f"redis://127.0.0.1:{named.port}")
        (first,) = pids(store)
        named.kill()
        os.kill(first, signal.SIGKILL)
        eventually(lambda: pids(store) - {first})
        health.unlink()
        eventually(health.exists)
