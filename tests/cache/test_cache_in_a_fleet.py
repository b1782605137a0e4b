import re
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from headrace_broker.fleet import live_members
from tests.support.caching import PRICING, computed, finish, outcome, why
from tests.support.fleet import Fleet, own_app
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

SOURCE = f"""
import dataclasses, os, threading
import headrace as hr
app = hr.App("shop")
RATE = int(os.environ.get("RATE", 1))
PRICE = int(os.environ.get("PRICE", 1))

{PRICING}
@dataclasses.dataclass
class Order:
    def price(self): return PRICE

@app.action
def order(): return Order()

@app.action(cache=True)
def price(thing): return thing.price()

@app.flow
def priced(): return price(order())

@app.action(cache=True)
def hangs_once(mark):
    if not mark.exists():
        mark.write_text(str(os.getpid()))
        threading.Event().wait(60)
    return os.getpid()

@app.action(cache=True, queue="makers")
def make(size): return os.getpid(), bytes(size)

@app.action(cache=True)
def text(path): return path.read_text()

@app.action
def measure(made): return made[0] != os.getpid(), len(made[1])

@app.flow
def handed_over(size): return measure(make(size))
"""


@pytest.fixture
def open_fleet(tmp_path, app_name):
    @contextmanager
    def open_fleet(url, source=SOURCE):
        with Fleet(own_app(source, tmp_path, app_name), url, tmp_path) as fleet, fleet.app.connect(url) as client:
            fleet.scheduler("--allow-volatile")
            yield fleet, client

    return open_fleet


def workers(fleet, *environments, queue="default"):
    started = [fleet.worker("--allow-volatile", "--queue", queue, env=env, wait=False) for env in environments]
    fleet.ready()
    return started


def stop(worker):
    worker.terminate()
    worker.wait()


@pytest.mark.chaos
def test_old_and_new_workers_cache_nothing_under_each_others_keys(open_fleet, redis_url):
    with open_fleet(redis_url) as (fleet, client):
        (old,) = workers(fleet, {})
        assert [outcome(client, "total", 10) for _ in range(2)] == [(11, "ran"), (11, "hit")]
        assert [computed(finish(client, "priced")) for _ in range(2)] == [["order", "price"], ["order"]]
        workers(fleet, {"RATE": 2, "PRICE": 2})
        mixed = client.start_many("total", [{"x": x} for x in range(16)])
        client.results(mixed, 30)
        assert all(map(computed, mixed))
        assert "bypassed" in why(mixed[0])
        stop(old)
        assert client.execute("priced") == 2
        assert computed(finish(client, "priced")) == ["order"]
        run = finish(client, "total", 10)
        assert "`RATE`" in why(run)
        assert [client.execute("total", x) for x in range(16)] == [x + 2 for x in range(16)]
        # The worker's own globals change, and its advert is ahead of the report that starts the cached node.
        assert [client.execute("repriced", rate) for rate in (3, 4, 2, 3)] == [13, 14, 12, 13]


@pytest.mark.chaos
def test_a_hit_waits_for_a_worker_only_if_a_file_was_read(open_fleet, redis_url, tmp_path):
    (file := tmp_path / "notes").write_text("old")
    with open_fleet(redis_url) as (fleet, client):
        (worker,) = workers(fleet, {})
        finish(client, "total", 10), finish(client, "text", file)
        stop(worker)
        waiting = client.start("text", file)
        assert outcome(client, "total", 10) == (11, "hit")
        eventually(lambda: [node.state for node in waiting.nodes()] == ["queued"])
        workers(fleet, {})
        assert (waiting.result(30), computed(waiting)) == ("old", [])
        file.write_text("new")
        run = finish(client, "text", file)
        assert (run.result(), why(run).splitlines()[1]) == ("new", f"file `{file}` changed")


@pytest.mark.chaos
def test_a_deploy_that_kills_everything_serves_only_what_the_new_code_would_give(open_fleet, redis_url):
    with open_fleet(redis_url) as (fleet, client):
        workers(fleet, {})
        assert (client.execute("total", 10), client.execute("priced")) == (11, 1)
        scheduler, worker = fleet.services
        stop(scheduler)
        worker.kill()
        fleet.scheduler("--allow-volatile", env={"RATE": 2})
        run = client.start("total", 10)
        eventually(lambda: any(node.state in ("queued", "succeeded") for node in run.nodes()))
        workers(fleet, {"RATE": 2})
        assert run.result(30) == 12
        for member, advert in live_members(client.connection.store).items():
            if not psutil.pid_exists(advert.pid) or psutil.Process(advert.pid).status() == psutil.STATUS_ZOMBIE:
                client.connection.store.renew(member, 0)
        # The new worker has never been given an `Order`, and advertises the class all the same.
        assert computed(finish(client, "priced")) == ["order"]


@pytest.mark.chaos
def test_a_waiter_takes_over_when_the_leaders_worker_is_killed(open_fleet, store_url, tmp_path):
    mark = tmp_path / "mark"
    with open_fleet(store_url) as (fleet, client):
        workers(fleet, {})
        runs = client.start_many(fleet.app.actions["hangs_once"], [{"mark": mark}] * 20)
        leader = int(eventually(lambda: mark.exists() and mark.read_text()))
        psutil.Process(leader).kill()
        (successor,) = set(client.results(runs, 30))
        assert successor != leader
        assert sum(node.attempts for run in runs for node in run.nodes()) == 2


@pytest.mark.chaos
def test_a_200_mb_result_passes_between_workers_and_stays_out_of_the_scheduler(open_fleet, tmp_path):
    size = 200_000_000
    with RedisServer(tmp_path) as server, open_fleet(server.url) as (fleet, client):
        fleet.worker("--allow-volatile", "--queue", "makers", wait=False)
        workers(fleet, {})
        for attempted in (["make", "measure"], ["measure"]):
            run = finish(client, "handed_over", size)
            assert (run.result(), computed(run)) == ((True, size), attempted)
        (pid,) = (advert.pid for advert in live_members(client.connection.store).values() if advert.role == "scheduler")
        assert int(re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 < size / 2
