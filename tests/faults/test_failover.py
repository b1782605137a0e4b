"""A primary that dies under Sentinel, or in a cluster."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import redis

from benchmarks.chaos import insist, read_ledger, run_wave
from headrace_core import names
from tests.support import mixed
from tests.support.audit import audit
from tests.support.fleet import Fleet, own_app
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import watched_group
from tests.support.servers import ON_CLUSTER
from tests.support.waiting import eventually

pytestmark = [pytest.mark.chaos, pytest.mark.also_on_cluster]

FIRST = names.in_slot("charge", 0)
"""The id of a run in the first shard."""


@contextmanager
def group(directory, replicas):
    """A URL, the primary of the first shard, and its replicas. Each of a cluster's primaries has one."""
    if ON_CLUSTER:
        with RedisCluster(directory / "cluster", node_timeout=3) as cluster:
            yield cluster.url, cluster.nodes[0], cluster.replicas_of(cluster.nodes[0])
    else:
        with watched_group(directory, replicas) as (sentinel, primary, copies):
            yield sentinel.url, primary, copies


def cut_off(primary, replica):
    replica.process.send_signal(signal.SIGSTOP)
    primary.client().client_kill_filter(_type="replica")


def promote(primary, replica):
    primary.kill()
    replica.process.send_signal(signal.SIGCONT)
    eventually(lambda: is_primary(replica), 60)


def is_primary(server):
    with suppress(redis.ConnectionError):  # Sentinel disconnects all clients as it promotes one
        return server.client().role()[0] == b"master"


def test_everything_reconnects_and_no_run_is_stranded(tmp_path, app_name):
    file, numbers = own_app(Path(mixed.__file__), tmp_path, app_name), range(3000)
    with (
        group(tmp_path, 2) as (url, primary, _),
        Fleet(file, url, tmp_path) as fleet,
        fleet.app.connect(url) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        fleet.scheduler()
        fleet.worker()
        first = pool.submit(run_wave, client, numbers)
        eventually((tmp_path / "ledger").exists)
        primary.kill()
        assert {ending for *_, ending in first.result()} <= {"right", "outcome_unknown"}
        endings = {(flow, ending) for _, flow, _, ending in run_wave(client, numbers) if ending != "right"}
        assert endings <= {("keyless", "outcome_unknown"), ("awaited_keyless", "outcome_unknown")}
        audit(client.connection.store, 30)
    assert all(effects.count(("charge", "-")) <= 1 for effects in read_ledger(tmp_path).values())


def test_an_irreversible_action_waits_while_the_primary_has_no_replica_left(deploy, tmp_path, notes):
    with group(tmp_path, 1) as (url, primary, (replica,)):
        fleet, client = deploy(url, bare=True)
        fleet.scheduler()
        run = client.with_options(run_id=FIRST).start("charge", "card")
        eventually(lambda: replica.client().keys("*:tasks"))
        cut_off(primary, replica)
        worker = fleet.worker()
        assert client.start("inc", 1).result(30) == 2
        eventually(lambda: "so a failover" in worker.log or notes("card"))
        assert notes("card") == []
        promote(primary, replica)
        if not ON_CLUSTER:  # A cluster's node finds its new place by itself.
            primary.extra_args += ["--replicaof", "127.0.0.1", str(replica.port)]
        primary.start()
        assert (run.result(60), len(notes("card"))) == ("card", 1)
        audit(client.connection.store)


def test_a_replica_that_is_behind_loses_the_result_and_keeps_the_mark(deploy, tmp_path, notes, release):
    with group(tmp_path, 1) as (url, primary, (replica,)):
        _, client = deploy(url)
        run = client.with_options(run_id=FIRST).start("charge", "card", True)
        eventually(lambda: notes("card"))
        cut_off(primary, replica)
        release("card")
        assert run.result(30) == "card"
        promote(primary, replica)
        eventually(lambda: insist(run.status).state == "failed", 60)
        assert (run.status().failure.code, len(notes("card"))) == ("outcome_unknown", 1)
        audit(client.connection.store)
