"""Commits while a primary fails over, or a shard is down."""

import pytest

from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import watched_group


@pytest.mark.chaos
def test_a_failover_loses_no_commit(shop, tmp_path):
    with watched_group(tmp_path / "group", 1) as (sentinel, primary, _):
        shop.site.headrace["URL"] = sentinel.url
        shop.begin("""
            app.client.runs()
            step("down")
            runs = [committed(echo.start, str(n)) for n in range(200)]
            connection.PATIENCE_SECONDS = 60
            assert {run.status().state for run in runs} == {"queued"}
            step("end")
        """)
        shop.at("down", primary.kill)
        shop.at("end")


@pytest.mark.chaos
def test_a_shard_that_is_down_holds_up_only_its_own_starts(shop, tmp_path):
    with RedisCluster(tmp_path / "cluster", replicas=0) as cluster:
        shop.site.headrace["URL"], node = cluster.url, cluster.nodes[2]
        shop.begin("""
            app.client.runs()
            step("down")
            runs = [committed(app.client.ensure, n, echo, "a") for n in range(60)]
            assert 0 < Unsent.objects.count() < 60
            step("up")
            connection.PATIENCE_SECONDS = 60
            assert {run.status().state for run in runs} == {"queued"}
            step("end")
        """)
        shop.at("down", node.kill)
        shop.at("up", node.start)
        shop.at("end")


@pytest.mark.chaos
def test_a_message_does_not_overtake_one_whose_row_waits_for_a_shard(shop, tmp_path):
    with RedisCluster(tmp_path / "cluster", replicas=0) as cluster:
        shop.site.headrace["URL"], node = cluster.url, cluster.nodes[2]
        shop.begin("""
            from headrace.django.outbox.sweep import Sweep
            app.client.runs()
            step("down")
            outbox.DatabaseOutbox._start_thread = lambda self: None
            with transaction.atomic():
                app.client.start_many(echo, [{"text": "a"}] * 60)
                for key in range(20):
                    app.client.send(key, basket, "item", "x")
            for key in range(40):
                committed(app.client.send, key, basket, "item", "y")
            later = [*Unsent.objects.order_by("pk")][1:]
            Sweep(app.client.connection, print).run([table.Table(app.name, "default")])
            assert {*later[:20]} <= {*Unsent.objects.all()}
            assert not {*later[20:]} <= {*Unsent.objects.all()}
            step("end")
        """)
        shop.at("down", node.kill)
        shop.at("end")
