"""A store that an earlier release wrote opens whole, and its runs finish, whatever today's date is."""

import gzip
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
import redis

import headrace as hr
from headrace_broker.copying.move import Move
from headrace_broker.history import sealing
from tests.formats import flows
from tests.formats.make_samples import DEAD, HERE, HISTORY_KEY
from tests.support.archived import sql
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer

PREFIX = f"headrace:{{{flows.app.name}}}:"
SYNCING = ("--appendfsync", "always")
TARGETS = {
    "redis": lambda folder: RedisServer(folder, *SYNCING),
    "cluster": partial(RedisCluster, replicas=0, settings=SYNCING),
}


class Sample(NamedTuple):
    url: str
    format: int


def named(pattern):
    return sorted(sample.stem for sample in HERE.glob(f"{pattern}.gz"))


def unpacked(name, folder):
    file = folder / f"dump{Path(name).suffix}"
    file.write_bytes(gzip.decompress((HERE / f"{name}.gz").read_bytes()))
    return file


@pytest.fixture(params=named("format-*"))
def sample(request, tmp_path):
    file, format = unpacked(request.param, tmp_path), int(Path(request.param).stem.removeprefix("format-"))
    with ExitStack() as stack:
        if file.suffix == ".db":
            url = f"sqlite:///{file}"
        else:
            url = stack.enter_context(RedisServer(tmp_path, "--appendonly", "no")).url
        if format == 1:  # Its dead worker's lease ends at a set time, which this machine's clock may not have reached.
            set_format_1_lease(url, 0)
        yield Sample(url, format)


def test_runs_in_every_state_can_be_read_and_finished(sample, tmp_path):
    read_and_finish(sample, tmp_path)


def copies():
    """Each sample with each target. A cluster is slow to form, so the quick tests copy only one sample to it."""
    for name in named("format-*"):
        yield name, "redis"
        yield pytest.param(name, "cluster", marks=() if name == "format-1.rdb" else pytest.mark.chaos)


@pytest.mark.parametrize(("sample", "target"), list(copies()), indirect=["sample"])
@pytest.mark.chaos
def test_they_can_be_after_a_copy_too(sample, tmp_path, target):
    with TARGETS[target](tmp_path / "target") as server:
        with closing(Move(flows.app.name, sample.url, server.url, print)) as move:
            move.run()
        read_and_finish(sample._replace(url=server.url), tmp_path)


@pytest.mark.parametrize("sample", named("format-1.*"), indirect=True)
def test_a_copy_refuses_live_members_without_stopping_them_by_an_upgrade(sample, tmp_path):
    set_format_1_lease(sample.url, 9e9)
    with (
        closing(Move(flows.app.name, sample.url, f"sqlite:///{tmp_path}/new.db", print)) as move,
        pytest.raises(hr.HeadraceError, match=rf"{DEAD}.*\[copy_refused\]"),
    ):
        move.run()
    assert stored_format(sample.url) == 1


@pytest.mark.parametrize("name", named("history-*"))
def test_a_history_database_gives_its_runs_to_an_empty_store(name, tmp_path, monkeypatch):
    monkeypatch.setenv(sealing.VARIABLE, HISTORY_KEY)
    url = f"sqlite:///{unpacked(name, tmp_path)}"
    rows = sql(url, "SELECT run, state, rounds, tenant, started_by FROM headrace_runs ORDER BY run")
    assert rows == [("failed", "failed", 2, None, None), ("succeeded", "succeeded", 1, "acme", "ada")]
    with flows.with_history(url).serve(f"sqlite:///{tmp_path}/store.db") as client:
        assert [run.id for run in client.runs(text="fragile", tag="sample")] == ["succeeded"]
        check_the_parcel(client.get("succeeded"), tmp_path)
        (failed,) = client.runs(error="invalid_result")
        assert story(failed) == [("start", None, None), ("signal", "grace", "counted twice")]
        failed.retry()
        assert failed.result(20) == 40


def set_format_1_lease(url, ends):
    if url.startswith("sqlite"):
        ((prefix,),) = sql(url, "SELECT prefix FROM apps")
        sql(url, f"UPDATE {prefix}members SET lease_ends = {ends}")
    else:
        with redis.Redis.from_url(url) as client:
            client.hset(f"{PREFIX}leases", DEAD, ends)


def stored_format(url):
    if url.startswith("sqlite"):
        return sql(url, "SELECT format FROM apps")[0][0]
    with redis.Redis.from_url(url) as client:
        return int(client.get(f"{PREFIX}format"))


def read_and_finish(sample, tmp_path):
    with flows.app.connect(sample.url) as client:
        states = {run.id: run.status().state for run in client.runs(tag="sample")}
        assert states.pop("running") in ("running", "waiting")  # It waits once its task is old, by today's clock.
        assert states == dict.fromkeys(states, "waiting") | {id: id for id in ("succeeded", "failed", "cancelled")}
        assert (len(states), client.get("queued").status().state) == (11, "queued")
        assert client.get("failed").status().failure.code == "invalid_result"
        check_the_parcel(client.get("succeeded"), tmp_path)
        alarm = client.get("timer").status().waiting[0].until

    for heard in (flows.refunds, flows.batches, flows.greetings):
        heard.clear()
    with flows.app.serve(sample.url, allow_volatile=True) as client:
        finish_planned_runs(client)
        if alarm < datetime.now(UTC):
            assert client.get("timer").result(20) == 20
        else:  # This machine's clock is behind the one that made the sample.
            assert client.get("timer").status().waiting[0].until == alarm
        if sample.format >= 2:
            finish_conversations(client)
            finish_coordinators(client)
            finish_tasks(client)


def check_the_parcel(run, folder):
    assert run.result() == flows.Parcel("fragile", bytes(100_000))
    run.download(folder)
    assert (folder / "label.txt").read_text() == "fragile"


def story(run):
    return [(event.kind, event.by, event.note) for event in run.events()]


def results(client, ids):
    return {id: client.get(id).result(20) for id in ids}


def finish_planned_runs(client):
    def wait_of(id):
        return client.get(id).status().waiting[0]

    client.get("failed").retry()
    client.get("signal").signal("number", 40)
    client.get("loop").signal("number", 41)
    client.get(wait_of("parent").name).signal("number", 42)
    client.complete(wait_of("person").token, True)
    client.get("approval").approve(wait_of("approval").name)
    client.get("paused").resume()
    client.get("undo").cancel()
    expected = {"failed": 2, "running": 11, "signal": [4, 40], "person": 12, "approval": 14, "parent": [8, 42]}
    expected |= {"loop": [0, 41], "paused": 18, "queued": 22}
    assert results(client, expected) == expected
    with pytest.raises(hr.RunCancelled):
        client.get("undo").result(20)
    assert flows.refunds == [5]
    assert client.with_options(run_id="signal").start(flows.signalled, 4).result(20) == [4, 40]


def finish_conversations(client):
    mailbox, events = client.get("mailbox"), client.get("events")
    assert [mailbox.send("word", "one", id="first"), mailbox.send("word", "three")] == ["duplicate", "accepted"]
    keyed = client.send("ada", flows.reading, "word", "again", count=0)
    for run in (mailbox, keyed, *map(client.get, ("async", "race", "stream"))):
        run.signal("number", 43)
    assert story(events) == [("start", "ada", None), ("retry", "grace", "once more")]
    assert {each.failure.code for each in events.failures()} == {"invalid_result"}
    events.retry()

    expected = {"async": [12, 86], "race": ("number", 43), "mailbox": ["one", "two", "three"], "events": 28}
    expected |= {keyed.id: ["keyed", "again"], "stream": None}
    assert results(client, expected) == expected
    assert flows.refunds == [5, 13]
    assert [(item.offset, item.value) for item in client.get("stream").stream()] == [(0, "a"), (1, "b"), (2, 43)]


def finish_coordinators(client):
    for flow in ("unique", "debounced"):
        holder, waiter, pointer = (client.get(f"{flow}-{role}") for role in ("holder", "waiter", "pointer"))
        assert [wait.reason for wait in waiter.status().waiting] == ["key"]
        holder.signal("number", 44), waiter.signal("number", 45)
        assert [run.result(20) for run in (holder, waiter, pointer)] == [[1, 44], [3, 45], [3, 45]]

    postponed = client.get("postponed")
    assert postponed.status().waiting[0].until > datetime.now(UTC) + flows.AGES / 2
    postponed.cancel()
    with pytest.raises(hr.RunCancelled):
        postponed.result(20)

    items = [client.get("item-1"), client.get("item-2"), client.start(flows.negate, 3), client.start(flows.negate, 4)]
    assert ([run.result(20) for run in items], flows.batches) == ([-1, -2, -3, -4], [[1, 2, 3, 4]])

    schedule = client.schedules.get("yearly")
    assert (schedule.cron, schedule.timezone) == ("0 8 1 7 *", "Asia/Tokyo")
    triggered = client.schedules.trigger("yearly")
    assert (triggered.result(20), triggered.status().tenant) == (32, "acme")


def finish_tasks(client):
    expected = {"stretch-claimed": 21, "stretch-queued": 24, "siblings": [*range(24, 36)]}
    for tenant in ("acme", "bakery"):
        expected |= {f"subqueue-{tenant}": 23, f"intake-{tenant}": 31}
    assert results(client, expected) == expected
    assert {run.id for run in client.runs(tenant="bakery")} == {"subqueue-bakery", "intake-bakery"}

    def direct_results(flow):
        """A direct run can't be given an id."""
        return {run.result(20) for run in client.runs(flow=flow) if run.id not in expected}

    assert [direct_results(flow) for flow in ("square", "increment", "greet")] == [{289}, {20, 21}, {None}]
    assert sorted(flows.greetings) == ["ada", "bob"]
