"""Steering by filter, while the primary of a cluster's first four shards is away."""

import json
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace.store import connection
from headrace_broker import fleet
from headrace_broker.shards.store import shards_of
from headrace_core import names
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.chaos

IDS = [names.in_slot(f"run-{shard:02}", shard) for shard in range(12)]


@pytest.fixture
def outage(tmp_path, app_name):
    """Each shard has a run that waits, with the tag "held", and one that has failed."""
    app = hr.App(app_name)

    @app.flow
    def held() -> None:
        return hr.sleep(3600)

    @app.action(retry=hr.Retry(attempts=1))
    def broken() -> None:
        raise ValueError("no")

    with (
        RedisCluster(tmp_path / "cluster", replicas=0, settings=["--appendfsync", "always"]) as cluster,
        app.serve(cluster.url) as client,
    ):
        runs = [client.with_options(run_id=id, tags=["held"]).start(held) for id in IDS]
        failed = [client.with_options(run_id=f"failed-{id}").start(broken) for id in IDS]
        eventually(lambda: all(run.done() for run in failed))
        eventually(lambda: all(run.status().state == "waiting" for run in runs))
        primary = cluster.primary_of(shards_of(client.connection.store)[0].server.prefix)
        primary.kill()
        target = ("--app-name", app.name, "--url", cluster.url)
        yield SimpleNamespace(client=client, runs=runs, target=target, revive=lambda: cluster.revive(primary))


def test_the_other_shards_runs_are_steered_and_the_rest_are_named(outage, headrace, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0)
    with pytest.raises(hr.HeadraceError, match="no answer from shards 0, 1, 2, 3") as raised:
        outage.client.pause_all(tag="held")
    assert raised.value.code == "store_unavailable"
    assert raised.value.data == {"shards_down": [0, 1, 2, 3], "verdicts": dict.fromkeys(IDS[4:], "accepted")}

    for words, verdict in (("cancel --dry-run", "untouched"), ("cancel", "accepted")):
        done = headrace(*words.split(), "--tag", "held", "--json", *outage.target)
        assert {each["id"]: each["verdict"] for each in json.loads(done.out)} == dict.fromkeys(IDS[4:], verdict)
        assert (done.code, "no answer from shards 0, 1, 2, 3" in done.err) == (1, True)
    assert [run.status().state for run in outage.runs[4:]] == ["cancelled"] * 8

    done = headrace("retry", "--flow", "broken", *outage.target)
    assert (done.code, sorted(done.out.splitlines())) == (1, [f"failed-{id}  accepted" for id in IDS[4:]]), done.err


@pytest.mark.parametrize("words", ["cancel --tag held", "runs --tag held"])
def test_a_command_that_waits_out_the_outage_says_nothing_of_it(outage, headrace, monkeypatch, words):
    is_away, revivals = connection.is_away, [outage.revive]

    def revive_once_missed(error):
        if revivals:
            revivals.pop()()
        return is_away(error)

    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(connection, "is_away", revive_once_missed)
    done = headrace(*words.split(), "--json", *outage.target)
    assert sorted(each["id"] for each in json.loads(done.out)) == IDS
    assert (done.code, revivals, "shard" in done.err) == (0, [], False)


def test_a_queue_is_paused_and_resumed_in_the_other_shards_and_says_so(outage, headrace, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0)
    for verb, paused in (("pause", {"mail"}), ("resume", set())):
        done = headrace(verb, "--queue", "mail", *outage.target)
        said = f"is {verb}d in 8 of 12 shards. There was no answer from shards 0, 1, 2, 3. Repeat this"
        assert (done.code, said in " ".join(done.err.split())) == (1, True), done.err
        assert set(fleet.paused_queues(outage.client.connection.store)) == paused


def test_steering_does_not_wait_for_a_half_moved_slot(redis_cluster, app_name, headrace, monkeypatch):
    """A request that waited for the move would wait for a day."""
    app = hr.App(app_name)

    @app.flow
    def held() -> None:
        return hr.sleep(3600)

    target = ("--app-name", app.name, "--url", redis_cluster.url)
    with app.serve(redis_cluster.url) as client:
        runs = [client.with_options(run_id=id, tags=["held"]).start(held) for id in IDS]
        eventually(lambda: all(run.status().state == "waiting" for run in runs))
        monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0)
        monkeypatch.setattr("headrace_broker.redis.endpoint._Patience.seconds", 86400)
        with redis_cluster.half_moved(shards_of(client.connection.store)[5].server.prefix):
            resumed = headrace("resume", "--queue", "mail", *target)
            cancelled = headrace("cancel", "--tag", "held", "--json", *target)
    assert (resumed.code, "resumed in 11 of 12 shards" in resumed.err) == (1, True)
    assert (cancelled.code, "no answer from shard 5" in cancelled.err) == (1, True)
    assert sorted(each["id"] for each in json.loads(cancelled.out)) == IDS[:5] + IDS[6:]
