import os
import re
import time
from unittest import mock

import headrace as hr
from tests.support.fleet import HEADRACE, Process, load_app
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually


def test_runs_are_listed_newest_first_and_by_filter(headrace, either_store):
    headrace("run", "total", "n=1", "--run-id", "good", "--tag", "t")
    headrace("run", "fragile", "needs=x", "--run-id", "bad")

    def listed(*words):
        return [line.split()[0] for line in headrace("runs", *words).out.splitlines()[1:]]

    assert listed() == ["bad", "good"]
    assert listed("--state", "failed") == listed("--limit", "1") == ["bad"]
    assert listed("--tag", "t") == listed("--flow", "total") == ["good"]


def test_status_shows_nodes_and_the_failure(headrace, shop):
    headrace("run", "brittle", "needs=glue")
    shown = headrace("status", "last")
    assert (shown.code, "root.double" in shown.out, "ValueError: no glue" in shown.out) == (0, True, True)
    assert headrace("status", "last", "--json").json["failure"]["node"] == "root.fragile"
    assert headrace("status", "last", "--watch").code == 1


def test_status_shows_what_a_run_was_given_and_for_whom(headrace, shop):
    headrace("run", "total", "n=3", "--tenant", "acme")
    facts = [line.split() for line in headrace("status", "last").out.splitlines()]
    assert ["Given", "n=3"] in facts
    assert ["Tenant", "acme"] in facts


def test_a_tag_that_is_given_as_a_flow_is_pointed_out(headrace, shop):
    headrace("run", "total", "n=1", "--tag", "shop.tasks.thank")
    assert "--tag" in headrace("runs", "--flow", "shop.tasks.thank").err


def test_watch_follows_a_run_to_its_end(headrace, served):
    run = served.with_options(delay=0.3).start("total", 1)
    watched = headrace("status", run.id, "--watch", "--json")
    assert watched.json["state"] == "succeeded"


def test_why_names_the_argument_that_differs(headrace, either_store):
    headrace("run", "total", "n=1")
    headrace("run", "total", "n=2", "--run-id", "second")
    assert "argument `n` differs" in headrace("why", "second", "double").out
    assert list(headrace("why", "last", "--json").json) == ["root.double", "root.add"]
    assert "unknown_node" in headrace("why", "second", "nothing").err


def test_why_lists_cache_misses_first_and_each_uncached_action_once(headrace, shop):
    wide = "@app.flow\ndef wide(): return [*(add(n) for n in range(12)), echo('a'), double(1)]\n"
    shop.write_text(shop.read_text() + wide)
    load_app(shop)
    headrace("run", "wide")
    said = headrace("why", "last")
    assert [line.split(":")[0] for line in said.out.splitlines()] == [
        "root.double",
        "root.add and 11 more",
        "root.echo",
    ]
    assert said.err == ""


def test_the_cache_is_shown_and_cleared_by_action(headrace, either_store):
    headrace("run", "total", "n=1")
    assert [(each["action"], each["entries"]) for each in headrace("cache", "--json").json] == [("double", 1)]
    assert headrace("cache", "clear", "--action", "shout", "--json").json == {"cleared": 0}
    assert "double" in headrace("cache", "show").out
    assert headrace("cache", "clear").out == "Cleared 1 result.\n"
    assert "2 computed, 0 cached" in headrace("run", "total", "n=1").err


def test_a_healthy_fleet_is_listed_and_passes_the_doctor(headrace, served):
    assert [process["role"] for process in headrace("workers", "--json").json] == ["scheduler", "worker"]
    assert "scheduler-" in headrace("workers").out
    assert "double" in headrace("queues").out
    assert headrace("doctor", "--json").json["healthy"]


def test_the_doctor_names_actions_that_no_worker_has(headrace, served, shop):
    shop.write_text(shop.read_text() + "\n@app.action\ndef novel() -> None: ...\n")
    load_app(shop)
    outcome = headrace("doctor")
    assert (outcome.code, "No worker has novel" in outcome.out) == (1, True)


def test_the_doctor_finds_a_volatile_redis_no_services_and_an_outage(headrace, tmp_path):
    with RedisServer(tmp_path / "redis", "--appendonly", "no") as server:
        sick = headrace("doctor", "--app-name", "shop", "--url", server.url)
    assert (sick.code, "appendonly yes" in sick.out, sick.out.count("None is up")) == (1, True, 2)
    away = headrace("doctor", "--app-name", "shop", "--url", server.url)
    assert (away.code, away.out.split()[:2]) == (1, ["problem", "store"])


def test_last_is_the_run_that_started_last_whenever_it_ended(headrace, either_store, waiting_run):
    first = waiting_run("gated")
    headrace("run", "total", "n=1", "--run-id", "second")
    headrace("signal", first, "word", "x", "--wait")
    assert headrace("status", "last", "--json").json["id"] == "second"
    assert headrace("cancel", "last", first, "--dry-run").out.split() == ["second", first]


def test_last_stays_the_same_when_runs_are_first_served_together(headrace, shop):
    ids = [headrace("start", "total", f"n={n}").out.strip() for n in range(4)]
    assert headrace("result", "last").out == "7\n"
    assert headrace("status", "last", "--json").json["id"] == ids[-1]


def test_a_run_on_an_unserved_queue_is_waiting_everywhere(headrace, shop, redis_url, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    headrace("start", "render", "--run-id", "r")
    with Process([*HEADRACE, "scheduler", "-A", shop, "--url", redis_url], shop.parent, shop.parent / "log"):
        eventually(lambda: "headrace worker --queue gpu" in headrace("status", "r").out)
        eventually(lambda: headrace("runs", "--state", "waiting", "--json").json)
    for words in ([], ["--state", "waiting"]):
        (listed,) = headrace("runs", "--json", *words).json
        assert (listed["state"], listed["waits"]) == ("waiting", "for a worker that has render on the queue gpu")
    assert headrace("runs", "--state", "running", "--json").json == []
    assert headrace("cancel", "--state", "waiting", "--dry-run").out == "r\n"


def test_waits_are_told_in_words(headrace, shop, waiting_run):
    shown = headrace("status", waiting_run("vendor")).out
    assert ("Waiting to retry vendor, until" in shown, "503…" in shown) == (True, True)
    assert "to retry vendor" in headrace("runs").out
    id = waiting_run("parent")
    headrace("result", id, "--timeout", "50ms")
    child = headrace("status", id, "--json").json["waiting"][0]["name"]
    assert f"is waiting for an answer to ship: Ship it?\n  headrace answer {child} ship" in headrace("status", id).out


def test_a_misspelt_filter_is_refused(headrace, shop):
    for words in (["cache", "clear", "--action"], ["cache", "--action"], ["runs", "--flow"], ["cancel", "--flow"]):
        outcome = headrace(*words, "doubel")
        assert (outcome.code, "Did you mean 'double'?" in outcome.err) == (2, True)


def test_the_doctor_names_an_action_that_runs_uncached(headrace, shop, redis_url):
    unfingerprintable = "\nrows = iter([1])\n@app.action(cache=True)\ndef first() -> int: return next(rows)\n"
    shop.write_text(shop.read_text() + unfingerprintable)
    app = load_app(shop)
    from_the_code = headrace("doctor", "--json").json
    with app.serve(redis_url):
        from_the_worker = headrace("doctor", "--json", "--app-name", app.name, "--url", redis_url).json
    for report in from_the_code, from_the_worker:
        (warning,) = [finding for finding in report["findings"] if finding["check"] == "cache"]
        assert (report["healthy"], warning["level"]) == (True, "warning")
        assert warning["detail"].startswith("`first` runs uncached")
        assert "`rows`" in warning["detail"]


def test_the_doctor_names_a_cached_action_that_workers_differ_in(headrace, redis_url, app_name):
    old, new = hr.App(app_name), hr.App(app_name)
    for app, square in ((old, lambda n: n * n), (new, lambda n: n**2)):
        app.action(square, name="square", cache=True)
        app.action(lambda n: -n, name="negate", cache=True)

    def warnings():
        report = headrace("doctor", "--json", "--app-name", app_name, "--url", redis_url).json
        return [finding["detail"] for finding in report["findings"] if finding["check"] == "cache"]

    with new.serve(redis_url):
        with old.serve(redis_url):
            (warning,) = eventually(warnings)
        assert warning.startswith("`square` runs uncached: the live workers have different code")
        assert warnings() == []


def test_an_idle_action_is_listed_only_under_its_own_queue(headrace, redis_url, app_name, tmp_path):
    code = f"""import headrace as hr
app = hr.App({app_name!r}, qualified_names=True)

@app.action(queue="mail")
def send(): ...

@app.action
def resize(): ...
"""
    (file := tmp_path / "two_queues.py").write_text(code)
    where = ["-A", file, "--url", redis_url]
    worker = [*HEADRACE, "worker", *where, "--allow-volatile", "--processes", 1, "--queue", "default,mail,spare"]
    with Process(worker, tmp_path, tmp_path / "worker.log"):
        eventually(lambda: len(headrace("queues", "--json", *where).json) == 6, timeout=30)
        for target in (where, ["--app-name", app_name, "--url", redis_url]):
            rows = [line.split()[:2] for line in headrace("queues", *target).out.splitlines()[1:]]
            assert rows == [["default", "two_queues.resize"], ["mail", "two_queues.send"], ["spare", "(any)"]]
        assert "Did you mean 'two_queues.send'?" in headrace("start", "send", *where).err


def test_a_worker_of_every_queue_is_listed_as_such(headrace, redis_url, app_name):
    app = hr.App(app_name)
    app.action(lambda: 1, name="job")
    with app.serve(redis_url, allow_volatile=True):
        listed = headrace("workers", "--json", "--app-name", app_name, "--url", redis_url).json
    assert [each["queues"] for each in listed if each["role"] == "worker"] == [["*"]]


def test_times_name_their_zone(headrace, shop, request):
    request.addfinalizer(time.tzset)
    with mock.patch.dict(os.environ, TZ="Asia/Tokyo"):
        time.tzset()
        headrace("run", "total", "n=1")
        for words in (["runs"], ["status", "last"], ["events", "last"]):
            zones = re.findall(r"\d\d:\d\d:\d\d ?(\S*)", headrace(*words).out)
            assert {zone.rstrip(",.") for zone in zones} == {"JST"}
