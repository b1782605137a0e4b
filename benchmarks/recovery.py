"""How long recovery takes on default settings, and what a failover loses. Exits 1 if a bound is missed.

python -m benchmarks.recovery [NAME ...]
"""

import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from headrace_broker.batch import ORIGIN
from headrace_core import names
from tests.support import troubles
from tests.support.fleet import Fleet, own_app
from tests.support.redis_server import RedisServer, watched_group
from tests.support.troubles import notes
from tests.support.waiting import eventually

REPEATS = 5


@contextmanager
def deployed(folder, url):
    with Fleet(own_app(Path(troubles.__file__), folder, folder.name), url, folder) as fleet:
        fleet.scheduler()
        with fleet.app.connect(url) as client:
            yield fleet, client


def _restart_time(fleet, client, kill):
    client.start("held", "task")
    ((pid, _),) = eventually(lambda: notes(fleet.folder, "task"))
    began = time.monotonic()
    kill(pid)
    return eventually(lambda: notes(fleet.folder, "task")[1:])[0][1] - began


def dead_process(fleet, client):
    """From the SIGKILL of a worker's only process to its task's next attempt."""
    fleet.worker()
    return _restart_time(fleet, client, lambda pid: os.kill(pid, signal.SIGKILL))


def dead_host(fleet, client):
    """From the loss of a worker with its supervisor to its task's next attempt."""
    hosts = {worker.children()[0]: worker for worker in (fleet.worker(), fleet.worker())}
    return _restart_time(fleet, client, lambda pid: hosts[pid].kill())


def dead_scheduler(fleet, client):
    """From the loss of a scheduler with its supervisor to the end of runs in every partition."""
    fleet.scheduler()
    fleet.worker()
    runs = client.start_many("held", [{"label": "task"}] * 200)
    eventually(lambda: notes(fleet.folder, "task"))
    began = time.monotonic()
    fleet.services[0].kill()
    (fleet.folder / "task").touch()
    client.results(runs, 60)
    return time.monotonic() - began


def behind_a_long_task(fleet, client):
    """Two one-thread workers get 1,000 tiny tasks, one of 30 s and 20 tiny: from its start to the last tiny one's."""
    fleet.worker("--threads", 1, "--processes", 2)
    payloads = [*[{"label": "tiny"}] * 1000, {"label": "long", "seconds": 30}, *[{"label": "tiny"}] * 20]
    runs = client.start_many("work", payloads)
    del runs[1000]
    client.results(runs, 60)
    ((_, began),) = eventually(lambda: notes(fleet.folder, "long"))
    return max(0, max(at for _, at in notes(fleet.folder, "tiny")) - began)


def urgent_task(fleet, client):
    """From the call that starts a task of high priority, behind 10,000 queued ones of 10 ms, to its attempt."""
    fleet.worker()
    last = client.start_many("work", [{"label": "ordinary", "seconds": 0.01}] * 10_500)[-100:]
    eventually(lambda: all(run.nodes() for run in last))
    began = time.monotonic()
    client.with_options(priority=1).execute("work", "urgent")
    return notes(fleet.folder, "urgent")[0][1] - began


BOUNDS = {dead_process: 1, dead_host: 10, dead_scheduler: 10, behind_a_long_task: 0.5, urgent_task: 0.1}


def timed(scenario, folder):
    with RedisServer(folder / "redis") as server, deployed(folder, server.url) as (fleet, client):
        return scenario(fleet, client)


def failover(folder, lag):
    """Kill the primary under a stream of starts, `lag` seconds after its replica was last fed."""
    with (
        watched_group(folder, 1) as (sentinel, primary, (replica,)),
        deployed(folder, sentinel.url) as (fleet, client),
        ThreadPoolExecutor(1) as pool,
    ):
        fleet.worker()
        started, killed = [], []

        def stream():
            while not killed:
                started.append(client.start("inc", 0).id)
                time.sleep(0.001)

        streaming = pool.submit(stream)
        eventually(lambda: len(started) > 1000)
        if lag:
            replica.process.send_signal(signal.SIGSTOP)
            primary.client().client_kill_filter(_type="replica")
            time.sleep(lag)
        killed.append(time.monotonic())
        primary.kill()
        replica.process.send_signal(signal.SIGCONT)
        streaming.exception()
        eventually(lambda: replica.client().role()[0] == b"master")
        client.execute("inc", 0)
        seconds = time.monotonic() - killed[0]
        kept = client.connection.store.read([*map(names.run_record, started)], ORIGIN)
        client.results([client.get(run) for run, origin in zip(started, kept, strict=True) if origin], 30)
        return f"{kept.count(None)} of {len(started)} acknowledged starts lost; a new run ended after {seconds:.1f} s"


def main(wanted):
    missed = False
    with tempfile.TemporaryDirectory() as scratch:

        def folder():
            return Path(tempfile.mkdtemp(prefix="recovery", dir=scratch))

        for scenario, bound in BOUNDS.items():
            if not wanted or scenario.__name__ in wanted:
                times = sorted(timed(scenario, folder()) for _ in range(REPEATS))
                missed |= times[-1] > bound
                print(
                    f"{scenario.__name__}: median {times[REPEATS // 2]:.3f} s, worst {times[-1]:.3f} s, bound {bound} s"
                )
        for lag in (0, 0.5) if not wanted or "failover" in wanted else ():
            print(f"failover, replica {lag} s behind: {failover(folder(), lag)}")
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
