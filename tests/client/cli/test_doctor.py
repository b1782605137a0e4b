"""`doctor`, `queues` and the metrics, when every process is alive and yet work doesn't move."""

import json
import threading
from contextlib import closing

import pytest

import headrace as hr
from headrace_broker import fleet, progress
from headrace_broker.batch import Batch, QueuedTask
from headrace_broker.growth import Mark, Marker
from headrace_broker.opening import open_store
from headrace_core import names
from headrace_core.messages import Task
from headrace_core.packing import pack
from headrace_core.records import Pool
from headrace_scheduler.metrics import Metrics
from tests.support.fleet import load_app
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

SUBQUEUE = names.subqueue("default", "work", "sealed")


@pytest.fixture
def store(redis_url, app_name):
    with closing(open_store(redis_url, app_name)) as store:
        yield store


@pytest.fixture
def doctor(headrace, redis_url, app_name, monkeypatch):
    """Gives the level and the text of one check's last finding."""
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.001)
    monkeypatch.setattr("headrace.cli.findings.movement._WATCH_SECONDS", 0.05)

    def doctor(check, url=redis_url):
        findings = json.loads(headrace("doctor", "--json", "--app-name", app_name, "--url", url).out)["findings"]
        return [(each["level"], each["detail"]) for each in findings if each["check"] == check][-1]

    return doctor


def gauge(store, name, **labels):
    return Metrics(store).registry.get_sample_value(f"headrace_{name}", labels)


def test_a_live_scheduler_that_reads_nothing_is_a_problem(doctor, store):
    store.renew("scheduler-stuck", 60, fleet.advertise("scheduler", partitions=names.PARTITIONS))
    assert (doctor("events")[0], gauge(store, "unread_event_age_seconds")) == ("ok", 0)
    batch = Batch()
    batch.sends["p3"].append(b"event")
    store.write(batch)
    assert eventually(lambda: gauge(store, "unread_event_age_seconds"))
    level, detail = doctor("events")
    assert (level, "scheduler-stuck" in detail) == ("problem", True)


@pytest.mark.parametrize(("slots", "level"), [(1, "ok"), (2, "problem")])
def test_an_old_task_is_a_problem_only_beside_a_free_slot(doctor, store, slots, level):
    pools = (Pool("threads", slots, ("work",)),)
    store.renew("worker-stuck", 60, fleet.advertise("worker", subqueues=(SUBQUEUE,), pools=pools))
    batch, minute_ago = Batch(), int((store.now() - 60) * 1e6).to_bytes(8)
    for run in "ab":
        id = names.task_id(minute_ago, bytes(6), run)
        batch.tasks[SUBQUEUE].append(QueuedTask(id, 0, pack(Task(id, run, "root.work", "work", b"", "", 1))))
    store.write(batch)
    with closing(store.claimer("worker-stuck", [SUBQUEUE])) as claimer:
        claimer.claim(1, 0)
    assert doctor("tasks")[0] == level
    assert (gauge(store, "queue_untaken_age_seconds", queue="default") >= 60) == (level == "problem")


def test_one_read_of_the_members_serves_every_check(doctor, store, monkeypatch):
    store.renew("worker-newer", 60, b"no advert")
    members, reads = type(store).members, []
    monkeypatch.setattr(type(store), "members", lambda *given: reads.append(given) or members(*given))
    assert doctor("workers")[0] == "problem"
    assert len([read for read in reads if len(read) == 1]) == 1
    assert len(reads) == 2, "the other asks only who has missed a renewal"


def test_a_worker_with_no_actions_gets_a_warning(doctor, store):
    store.renew("worker-empty", 60, fleet.advertise("worker"))
    level, detail = doctor("workers")
    assert (level, "worker-empty" in detail) == ("warning", True)


def test_it_says_when_the_store_will_be_full_and_why_irreversible_actions_cannot_start(doctor, tmp_path, app_name):
    with (
        RedisServer(tmp_path / "redis", "--appendfsync", "no") as server,
        closing(open_store(server.url, app_name)) as store,
    ):
        assert "host's memory" in doctor("memory", server.url)[1]
        assert "appendfsync" in doctor("durability", server.url)[1]
        server.client().config_set("maxmemory", "100mb")
        Marker(store).note(Mark(store.now() - 60, store.health().used_bytes), batch := Batch())
        store.write(batch)
        assert doctor("growth", server.url) == ("ok", "the store isn't growing")
        server.client().setrange("ballast", 10 * 2**20, "x")
        level, detail = doctor("growth", server.url)
        assert (level, "will be full in" in detail, detail.count(" min.")) == ("warning", True, 1)
        server.client().config_set("maxmemory", "8mb")
        assert doctor("memory", server.url)[0] == "problem"


@pytest.mark.parametrize("by", ["limit", "lock"])
def test_calls_held_by_a_limit_or_a_lock_are_counted(headrace, app_name, store_url, by):
    app, released = hr.App(app_name), threading.Event()
    options = (
        {"limit": hr.Limit("api", concurrency=1, key=lambda n: n)}
        if by == "limit"
        else {"cache": hr.Cache(ignore=["released"])}
    )
    work = app.action(lambda n: released.wait(20), name="work", **options)

    def held():
        return sum(row["held"] for row in headrace("queues", "--json", "--app-name", app_name, "--url", store_url).json)

    with app.serve(store_url) as client:
        try:
            runs = client.start_many(work, [{"n": n % 3} for n in range(30)])
            eventually(lambda: held() == 27)
            assert gauge(client.connection.store, "queue_held", queue="default") == 27
            eventually(lambda: next((run for run in runs if run.status().waiting), None)).cancel()
            eventually(lambda: held() == 26)
        finally:
            released.set()
        eventually(lambda: held() == 0)


def test_an_unknown_outcome_is_a_warning_until_its_run_is_retried(headrace, shop):
    headrace("run", "careless", "n=0")
    headrace("run", "charge", "--run-id", "c")
    (found,) = [each for each in headrace("doctor", "--json").json["findings"] if each["check"] == "outcomes"]
    assert (found["level"], found["detail"].startswith("1 run ")) == ("warning", True)
    listing = found["detail"].split("`")[1].split()[1:]
    assert [run["id"] for run in headrace(*listing, "--json").json] == ["c"]
    headrace("settle", "c", "charge", "--result", "81")
    headrace("retry", "c", "--wait")
    assert "outcomes" not in headrace("doctor").out


def test_flows_are_counted_apart_from_actions_with_or_without_a_scheduler(headrace, shop, redis_url):
    def flows():
        findings = json.loads(headrace("doctor", "--json", "--url", redis_url).out)["findings"]
        return next(each["detail"] for each in findings if each["check"] == "flows")

    app = load_app(shop)
    assert flows().startswith(f"No scheduler has {len(app.flows)} flows (")
    assert f") or {len(app.actions)} actions (" in flows()
    with app.serve(redis_url):
        eventually(lambda: flows() == f"each has a scheduler ({len(app.flows)} in all)")
