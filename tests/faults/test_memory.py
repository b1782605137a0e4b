"""A Redis that fills up, and what gives its memory back."""

import asyncio
import json
import threading

import dramatiq
import psutil
import pytest

import headrace as hr
from headrace.dramatiq import Broker
from headrace_broker.redis.tags import shard_tags
from headrace_broker.room import ATTEMPT_SHARE
from headrace_broker.shards.store import shards_of
from tests.broker.stores import refused
from tests.support.audit import audit, run_ids
from tests.support.caching import cache_of
from tests.support.servers import configure, keys
from tests.support.waiting import eventually

MIB = 2**20


def used(servers):
    return sum(primary.client().info("memory")["used_memory"] for primary in servers.primaries)


def ballasts(servers):
    """A key for each primary."""
    return [f"{{{tag}}}" for tag in shard_tags("ballast", len(servers.primaries))]


def fill(servers, share, ballast):
    """Someone else's data brings its primary to this share of its limit."""
    primary = servers.primary_of(ballast)
    primary.client().setrange(ballast, 32 * MIB, "x")
    primary.client().config_set("maxmemory", int(primary.client().info("memory")["used_memory"] / share))


def settings(**app):
    return {"TROUBLES": json.dumps(app)}


def refuses_starts(client):
    try:
        client.start("inc", 1)
    except hr.HeadraceError as error:
        return error.code == "store_full" and "maxmemory" in error.message


def waits_for_room(run):
    return [wait.reason for wait in run.status().waiting] == ["room"]


def test_at_the_limit_starts_are_refused_and_work_with_large_results_ends(deploy, servers, tmp_path, notes, release):
    _, client = deploy(servers.url)
    run = client.start("bulky", "gate", 3 * MIB)
    eventually(lambda: notes("gate"))
    for ballast in ballasts(servers):
        fill(servers, 1.2, ballast)
    with refused("store_full"):
        client.start("length", bytes(MIB))
    with refused("store_full"):
        client.start("inc", 1)
    release("gate")
    assert run.result(30) == (3 * MIB, 6 * MIB, None)
    assert sorted(run.download(tmp_path / "out")) == ["large", "small"]
    audit(client.connection.store)
    assert run_ids(client.connection.store) == [run.id]
    assert len(keys(servers, "*:r:run:*")) == 1


def test_near_the_limit_the_cache_goes_and_then_new_work_waits(deploy, servers, notes, release):
    """On a cluster, one full primary is enough."""
    configure(servers, "maxmemory", 1024 * MIB)
    ballast = ballasts(servers)[-1]
    fleet, client = deploy(servers.url, env=settings(retention=0.5))
    client.results(client.start_many("cached_noise", [{"seed": n, "size": MIB} for n in range(4)]), 30)
    fan, parent = client.start("fan", "gate", 100), client.start("wide_child", "gate", 100)
    eventually(lambda: len(notes("gate")) == 2 and not client.runs(flow="cached_noise"))
    assert cache_of(client).usage()["cached_noise"].entries == 4

    fill(servers, 0.78, ballast)
    eventually(lambda: not cache_of(client).usage() and not keys(servers, "*:chunks:*"), 60)
    assert client.start("inc", 1).result(30) == 2

    fill(servers, 0.93, ballast)
    eventually(lambda: refuses_starts(client))
    eventually(lambda: "nearly full" in fleet.services[0].log)
    release("gate")
    (plan,) = eventually(lambda: client.runs(flow="wide"))
    eventually(lambda: waits_for_room(fan) and waits_for_room(plan))
    assert fleet.services[0].log.count("nearly full") == 1
    servers.primary_of(ballast).client().delete(ballast)
    assert client.results([fan, parent], 30) == [5050, 5050]
    audit(client.connection.store, 30)


@pytest.mark.chaos
@pytest.mark.timeout(400)
def test_runs_that_hold_the_room_that_they_wait_for_still_end(deploy, servers):
    configure(servers, "maxmemory", 40 * MIB // len(servers.primaries))
    fleet, client = deploy(servers.url, bare=True)
    runs = client.start_many("report", [{"seed": n} for n in range(1000)])
    scheduler = fleet.scheduler()
    fleet.worker()
    assert client.results(runs, 300) == [40_000] * 1000
    assert "nearly full" in scheduler.log
    audit(client.connection.store, 30)


@pytest.mark.chaos
def test_over_its_budget_a_store_drops_the_oldest_results_and_remembers_their_ids(deploy, servers, notes):
    budget = 14 * MIB * len(servers.primaries)
    _, client = deploy(servers.url, env=settings(store_bytes=budget))
    once = client.with_options(run_id="order-1")
    assert once.execute("charge", "card") == "card"
    seeds = range(24 * len(servers.primaries))
    ids = [run.id for seed in seeds if (run := client.start("measured", seed, 600_000)).result(30)]
    eventually(lambda: not keys(servers, f"*:r:run:{ids[0]}"), 30)
    eventually(lambda: used(servers) < budget, 60)
    assert client.get(ids[-1]).result(30) == 600_000
    with refused("run_not_found"):
        client.get(ids[0])
    with refused("run_expired"):
        once.start("charge", "card").result(30)
    with refused("run_id_conflict"):
        once.start("charge", "another card")
    assert len(notes("card")) == 1


@pytest.mark.chaos
@pytest.mark.timeout(400)
def test_memory_comes_back_once_100_000_runs_have_passed_their_retention(deploy, servers):
    def finish(count):
        for at in range(0, count, 5000):
            runs = client.start_many("inc", [{"n": n} for n in range(at, at + 4990)])
            runs += client.start_many("measured", [{"seed": at + n, "size": 200_000} for n in range(10)])
            client.results(runs, 60)

    def sizes():
        most = 40 * len(shards_of(fleet.store))
        eventually(lambda: sum(each.client().dbsize() for each in servers.primaries) < most, 60)
        eventually(lambda: not keys(servers, "*:chunks:*"), 60)
        pids = [
            psutil.Process().pid,
            *(pid for service in fleet.services for pid in (service.pid, *service.children())),
        ]
        return [used(servers), *(psutil.Process(pid).memory_info().rss for pid in pids)]

    fleet, client = deploy(servers.url, env=settings(retention=10))
    finish(5000)
    before = sizes()
    finish(100_000)
    redis, *processes = [(after - first) / MIB for first, after in zip(before, sizes(), strict=True)]
    assert redis < 3 * len(servers.primaries)
    assert max(processes) < 25


@pytest.mark.parametrize("share", [0.93, 1.05, 1.3])
def test_an_attempts_starts_are_taken_until_the_store_is_far_past_its_limit(servers, app_name, share):
    app, began, is_full = hr.App(app_name), threading.Event(), threading.Event()
    length = app.action(name="length")(lambda data: len(data))
    actor = dramatiq.actor(lambda: 3, actor_name="three", broker=Broker(app))

    @app.action
    def starting() -> list[str]:
        began.set()
        is_full.wait(20)
        runs = [length.start(b"a"), length.start(bytes(100_000)), asyncio.run(length.astart(b"ab"))]
        return [*(run.id for run in runs), actor.send().options["headrace_run_id"]]

    with app.serve(servers.url, threads=1) as client:
        run = client.start(starting)
        assert began.wait(20)
        for ballast in ballasts(servers):
            fill(servers, share, ballast)
        with app.connect(servers.url) as other, refused("store_full"):
            other.start(length, b"")
        is_full.set()
        if share > ATTEMPT_SHARE:
            with pytest.raises(hr.RunFailed, match="store_full"):
                run.result(20)
        else:
            assert client.results([*map(client.get, run.result(20))], 20) == [1, 100_000, 2, 3]
