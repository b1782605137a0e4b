"""Whether a scheduler on a cluster counts as healthy while messages between shards wait."""

import signal
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_broker.shards.packets import RELAY, oldest_packet
from headrace_broker.shards.relay import Relay
from headrace_broker.shards.store import shards_of
from headrace_broker.shards.view import ShardView
from headrace_core import names
from headrace_worker.supervision.progress import SchedulerProgress
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.chaos


@pytest.fixture
def site(tmp_path, app_name):
    with (
        RedisCluster(tmp_path / "cluster", node_timeout=120) as cluster,
        hr.App(app_name).serve(cluster.url),
        closing(open_store(cluster.url, app_name)) as store,
    ):
        progress, members = SchedulerProgress(), set(fleet.live_members(store))

        def send():
            """From the first shard to the last."""
            batch = Batch()
            batch.released_owners.add(names.run_record(names.in_slot("gone", 11)))
            ShardView(store.shards, 0).write(batch)

        yield SimpleNamespace(
            cluster=cluster, store=store, send=send, stalled=lambda members=members: progress.stalled(store, members)
        )
        for node in cluster.running:
            node.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("method", ["_take", "_send"], ids=["with its inbox unread", "with its inbox empty"])
def test_a_relay_that_hangs_is_a_stall_of_its_own_scheduler(site, monkeypatch, method):
    monkeypatch.setattr("headrace_worker.supervision.progress.STALL_SECONDS", 1)
    released, real = threading.Event(), getattr(Relay, method)
    monkeypatch.setattr(Relay, method, lambda *arguments: released.wait() and real(*arguments))
    try:
        site.send()
        eventually(lambda: site.stalled() == [RELAY])
        assert site.stalled({"another scheduler"}) == []
    finally:
        released.set()
    eventually(lambda: not site.stalled())


@pytest.mark.parametrize("frozen", ["its replica", "the receiver"])
def test_a_relay_that_waits_for_a_server_is_no_stall(site, frozen):
    first, *_, last = shards_of(site.store)
    own, other = (site.cluster.primary_of(shard.server.prefix) for shard in (first, last))
    (other if frozen == "the receiver" else site.cluster.replicas_of(own)[0]).process.send_signal(signal.SIGSTOP)
    site.send()
    while oldest_packet(first, 12) < 22:
        assert site.stalled() == []
        time.sleep(0.5)
