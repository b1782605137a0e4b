"""What an operator sees while the primary of a cluster's first shard is down."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace import fleet_status
from headrace_broker.shards.store import LeftOut, await_relays, in_shards_up, shards_down, shards_of
from headrace_core import names
from headrace_scheduler.metrics import Metrics
from tests.support.dashboard import Page, dashboard
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually

WARNING = "4 of 12 shards didn't answer. This leaves out shards 0, 1, 2, 3."
SCHEDULES = [names.in_slot(f"nightly-{shard:02}", shard) for shard in range(12)]


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    """Each shard has a task of a paused queue. Eleven calls are held at a limit, whose shard stays up."""
    app = hr.App(f"test-{uuid.uuid4().hex[:12]}")
    app.action(lambda: None, name="mail", queue="mail")
    app.action(lambda: None, name="limited", queue="narrow", limit=hr.Limit("door", concurrency=1))
    app.action(lambda: None, name="nothing")
    with RedisCluster(tmp_path_factory.mktemp("cluster"), replicas=0, settings=["--appendfsync", "always"]) as cluster:
        with app.serve(cluster.url) as client:
            client.pause_queue("mail")
            client.pause_queue("narrow")

            def start(action, shard):
                client.with_options(run_id=names.in_slot(action, shard)).start(action)

            def totals():
                rows = fleet_status.queues(client.connection)
                return sum(row.depth for row in rows), sum(row.held for row in rows)

            start("limited", 0)
            eventually(lambda: totals() == (1, 0))
            for shard in range(12):
                start("mail", shard)
                start("limited", shard)
            eventually(lambda: totals() == (13, 11))
            for name in SCHEDULES:
                client.schedules.set(name, "nothing", cron="0 0 1 6 *")
                client.schedules.trigger(name).result(20)
        with app.connect(cluster.url) as client:
            store = client.connection.store
            sample = Metrics(store).registry.get_sample_value
            before = sample("headrace_shards_down"), sample("headrace_queue_held", {"queue": "narrow"})
            cluster.primary_of(shards_of(store)[0].server.prefix).kill()
            target = ("--app-name", app.name, "--url", cluster.url)
            yield SimpleNamespace(client=client, sample=sample, before=before, target=target)


def test_queues_lists_the_other_shards_work_and_says_what_is_missing(outage, headrace):
    listed = headrace("queues", *outage.target, "--json")
    rows = {row["queue"]: (row["depth"], row["held"], row["shards_down"]) for row in listed.json}
    assert rows == {"mail": (8, 0, 4), "narrow": (0, 11, 4)}
    assert WARNING in listed.err
    assert "The queue mail is paused." in listed.err


def test_the_fleet_page_says_what_is_missing(outage):
    with dashboard(outage.client) as http:
        response = http.get("/fleet")
    assert response.status_code == 200
    assert WARNING in Page(response).text
    assert "mail is paused" in Page(response).text


def test_the_metrics_cover_the_other_shards_and_count_those_that_are_down(outage):
    sample = outage.sample
    assert outage.before == (0, 11)
    assert (sample("headrace_store_up"), sample("headrace_shards_down")) == (1, 4)
    assert sample("headrace_queue_depth", {"queue": "mail"}) == 8
    assert sample("headrace_queue_held", {"queue": "narrow"}) == 11
    assert sample("headrace_queue_workers_needed", {"queue": "mail"}) == 0
    assert sample("headrace_queue_untaken_age_seconds", {"queue": "mail"}) == 0
    assert sample("headrace_unread_event_age_seconds") is not None


def test_schedules_lists_those_of_the_other_shards_and_fails(outage, headrace):
    listed = headrace("schedules", *outage.target, "--json")
    assert [each["name"] for each in json.loads(listed.out)] == SCHEDULES[4:]
    assert (listed.code, WARNING in listed.err) == (1, True)


@pytest.mark.parametrize("words", ["runs", "runs --text x", "cache", "cache clear", "status last"])
def test_a_command_that_needs_every_shard_shows_nothing(outage, headrace, monkeypatch, words):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0)
    refused = headrace(*words.split(), *outage.target)
    assert (refused.code, refused.out, "store_unavailable" in refused.err) == (1, "", True)


def test_every_page_says_what_is_missing_or_is_refused(outage, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0)
    with dashboard(outage.client) as http:
        text = Page(http.get("/schedules")).text
        assert WARNING in text
        assert [name for name in SCHEDULES if name in text] == SCHEDULES[4:]
        assert WARNING in Page(http.get("/run", params={"id": names.in_slot("mail", 11)})).text
        assert http.get("/api/queues").headers["Headrace-Shards-Down"] == "0, 1, 2, 3"
        whole = (
            "/",
            "/inbox",
            "/cache",
            "/api/runs",
            "/api/runs?cursor=start",
            "/api/inbox",
            "/api/schedules",
            "/api/cache",
        )
        assert {path: http.get(path).status_code for path in whole} == dict.fromkeys(whole, 503)


def test_the_health_check_names_the_shards_that_are_down(outage):
    with dashboard(outage.client) as http:
        response = http.get("/healthz")
    assert (response.status_code, response.json()) == (200, {"status": "degraded", "shards_down": [0, 1, 2, 3]})


def test_only_a_shard_that_an_answer_went_without_counts_as_left_out(outage):
    store = outage.client.connection.store
    left_out = LeftOut(store)
    assert shards_down(store) == {0, 1, 2, 3}
    await_relays(store)
    with ThreadPoolExecutor(1) as another_request:
        another_request.submit(store.subqueues).result()
    assert left_out.numbers() == []
    assert in_shards_up(store, [SCHEDULES[2], SCHEDULES[7]]) == [SCHEDULES[7]]
    assert left_out.numbers() == [2]
