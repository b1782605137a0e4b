"""An app on a cluster, while one of its shards is down or goes back."""

import signal
import time
from contextlib import closing

import psutil
import pytest

import headrace as hr
from benchmarks.chaos import CLUSTER_FAULTS, chaos, ending_of, insist
from headrace_broker.fleet import LEASE_SECONDS
from headrace_broker.opening import open_store
from headrace_broker.shards.store import shards_of
from headrace_core import names
from tests.support.audit import audit
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.chaos


def start_in(client, shard, flow, *args):
    return client.with_options(run_id=names.in_slot(f"{flow}-{args}", shard)).start(flow, *args)


@pytest.mark.parametrize("silent", [False, True])
def test_while_one_shard_is_down_the_others_go_on_and_then_it_catches_up(deploy, tmp_path, notes, release, silent):
    with RedisCluster(tmp_path / "cluster", replicas=0, settings=["--appendfsync", "always"]) as cluster:
        fleet, client = deploy(cluster.url + "?shards=3")
        caught = start_in(client, 0, "held", "caught")
        eventually(lambda: notes("caught"))
        primary = cluster.primary_of(shards_of(fleet.store)[0].server.prefix)
        primary.process.send_signal(signal.SIGSTOP if silent else signal.SIGKILL)
        release("caught")
        assert [start_in(client, 1 + n % 2, "inc", n).result(30) for n in range(20)] == list(range(1, 21))
        with pytest.raises(hr.HeadraceError, match="store_unavailable"):
            start_in(client, 0, "inc", 0)
        assert client.results(client.start_many("inc", [{"n": 1}] * 1000), 30) == [2] * 1000

        for service in fleet.services:  # Processes that start meanwhile serve the other shards too.
            service.kill()
        fleet.scheduler(wait=False)
        fleet.worker(wait=False)
        with fleet.app.connect(cluster.url) as newcomer:
            assert start_in(newcomer, 1, "inc", 100).result(60) == 101

        if silent:
            primary.process.send_signal(signal.SIGCONT)
        else:
            primary.kill()
            cluster.revive(primary)
        assert insist(caught.result, 60)
        audit(client.connection.store, 30)


def test_a_shard_that_goes_back_leaks_no_place_in_another_shards_limit(tmp_path, app_name):
    """The run asks for its place while its shard's replica is cut off, and then that replica is promoted."""
    app = hr.App(app_name)
    app.action(lambda: "in", name="enter", limit=hr.Limit("door", concurrency=1))
    with RedisCluster(tmp_path) as cluster, app.serve(cluster.url + "?shards=3&wait_for_replica=no") as client:
        with closing(open_store(cluster.url, app_name)) as store:
            number = (store.layout.of_name("limit:door\n") + 1) % 3
            key = shards_of(store)[number].server.prefix
        primary = cluster.primary_of(key)
        (replica,) = cluster.replicas_of(primary)
        replica.process.send_signal(signal.SIGSTOP)
        primary.ask("CLIENT", "KILL", "TYPE", "replica")
        lost = client.with_options(run_id=names.in_slot("lost", number)).start("enter")
        eventually(lambda: [node for node in lost.nodes() if node.state == "waiting"])
        primary.kill()
        replica.process.send_signal(signal.SIGCONT)
        cluster.primary_of(key)
        assert [insist(start_in, client, shard, "enter").result(60) for shard in range(3)] == ["in"] * 3
        with pytest.raises(hr.HeadraceError, match="run_not_found"):
            lost.status()
        audit(client.connection.store, 30)


def test_a_primary_that_is_paused_past_its_failover_repeats_and_strands_nothing(deploy, tmp_path, notes, release):
    """When it wakes, it takes the writes that were waiting for it, and then drops them as a replica."""
    with RedisCluster(tmp_path / "cluster", node_timeout=3) as cluster:
        _, client = deploy(cluster.url + "?shards=3", "--threads", 2)
        labels, primary = [f"card-{n}" for n in range(8)], cluster.nodes[0]
        (replica,) = cluster.replicas_of(primary)
        runs = [start_in(client, 0, "charge", label, True) for label in labels]
        eventually(lambda: sum(len(notes(label)) for label in labels) == 2)
        eventually(lambda: len(replica.client().keys("*:r:run:*")) == len(runs))
        primary.process.send_signal(signal.SIGSTOP)
        for label in labels:
            release(label)
        assert start_in(client, 1, "inc", 1).result(60) == 2
        eventually(lambda: replica.is_primary, 60)
        primary.process.send_signal(signal.SIGCONT)
        endings = [ending_of(run, label, time.monotonic() + 60) for run, label in zip(runs, labels, strict=True)]
        for label, ending in zip(labels, endings, strict=True):
            assert (ending, len(notes(label))) in [("right", 1), ("outcome_unknown", 1), ("outcome_unknown", 0)]
        audit(client.connection.store, 30)


@pytest.mark.timeout(600)
def test_nothing_is_lost_while_primaries_are_killed_and_slots_are_moved(tmp_path):
    report = chaos(tmp_path, 10_000, CLUSTER_FAULTS, every=2)
    assert report["breaches"] == {}
    assert report["faults"].keys() >= {"kill_primary", "move_slot"}


def test_a_slow_move_of_a_slot_takes_no_live_worker_for_dead(deploy, tmp_path, notes, release):
    """No lease in the shard can be renewed meanwhile. The worker is held until the scheduler has the shard back."""
    with RedisCluster(tmp_path / "cluster", replicas=0, settings=["--appendfsync", "always"]) as cluster:
        fleet, client = deploy(cluster.url + "?shards=3", bare=True)
        fleet.scheduler()
        worker = fleet.worker()
        run = start_in(client, 0, "charge", "card", True)
        eventually(lambda: notes("card"))
        processes = [psutil.Process(pid) for pid in (worker.pid, *worker.children())]
        with cluster.half_moved(shards_of(fleet.store)[0].server.prefix):
            lapsed_at = time.monotonic() + LEASE_SECONDS
            eventually(lambda: time.monotonic() > lapsed_at)
            for process in processes:
                process.suspend()
        assert run.resume() != "queued"
        for process in processes:
            process.resume()
        release("card")
        assert run.result(30) == "card"
