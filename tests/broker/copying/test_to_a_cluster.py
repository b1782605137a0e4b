"""An app that was busy on one store goes on in a cluster's shards, and leaves nothing behind there."""

import asyncio
from collections import Counter, defaultdict
from contextlib import closing

import pytest

import headrace as hr
from headrace_broker import activity
from headrace_broker.batch import ORIGIN, Batch
from headrace_broker.copying.placing import Placing, held
from headrace_broker.opening import open_raw, open_store
from headrace_broker.raw import BlobRef
from headrace_broker.shards.layout import Layout
from headrace_core import names
from headrace_core.identity import owner
from headrace_core.messages import Submission
from headrace_core.packing import pack
from headrace_scheduler import retention
from headrace_scheduler.service import Scheduler
from headrace_worker.service import Worker
from tests.broker.stores import refused
from tests.support.audit import audit
from tests.support.services import running
from tests.support.waiting import eventually

COUNT = 20


def large(n):
    return bytes([n]) * 100_000


def busy_app(name, calls, **options):
    """Its queue `late` has no worker until the test says so, so calls hold their places and their locks."""
    app = hr.App(name, **options)

    @app.action(cache=True)
    def size(data: bytes) -> int:
        hr.emit(data)
        return len(data)

    @app.action(queue="late", limit=hr.Limit("two", concurrency=2))
    def limited(n: int) -> int:
        return n

    @app.action(tier="irreversible")
    def charge(n: int) -> int:
        calls.append(n)
        return n

    @app.flow
    def asking(n: int, data: bytes) -> list:
        return [charge(n), size(data), hr.ask("ship", "Ship it?", bool)]

    @app.flow
    def parent(n: int) -> int:
        return limited(inner.child(n))

    @app.flow
    def inner(n: int) -> int:
        return limited(n)

    @app.flow
    async def mailbox() -> int:
        await hr.wait_for("go")
        await asyncio.sleep(0.01)
        return len(await hr.receive("data", bytes)) + len(await hr.receive("data", bytes))

    return app


@pytest.mark.chaos
def test_runs_in_every_state_go_on(quick_redis, redis_cluster, app_name, move, monkeypatch):
    calls, numbers = [], range(COUNT)
    app = busy_app(app_name, calls)
    with app.connect(quick_redis.url) as client:
        store = client.connection.store
        with running(Worker(app, store)), running(Scheduler(app, store)):
            asked = [client.start("asking", n=n, data=large(n)) for n in numbers]
            parents = [client.start("parent", n=n) for n in numbers]
            boxes = [client.start("mailbox") for _ in numbers]
            for n, box in enumerate(boxes):
                box.send("data", large(n))
            for n in numbers:
                client.schedules.set(f"yearly-{n}", "asking", cron="0 0 1 7 *", kwargs={"n": -1, "data": large(50 + n)})
            for run in (*asked, *parents, *boxes):
                eventually(lambda run=run: run.status().state == "waiting")
            tokens = [next(wait.token for wait in run.status().waiting if wait.token) for run in asked]
        for n, box in enumerate(boxes):
            assert box.send("data", large(100 + n)) == "queued"
        fresh = [client.with_options(tenant=f"t{n % 3}").start("size", data=large(n)) for n in numbers]

    move(quick_redis.url, redis_cluster.url)

    with app.serve(redis_cluster.url) as client:
        for token in tokens:
            client.complete(token, True)
        for box in boxes:
            client.get(box.id).signal("go")
        for runs, result in [
            (asked, lambda n: [n, 100_000, True]),
            (parents, lambda n: n),
            (boxes, lambda n: 200_000),
            (fresh, lambda n: 100_000),
        ]:
            assert [client.get(run.id).result(30) for run in runs] == [*map(result, numbers)]
        assert all(node.cached for run in fresh for node in client.get(run.id).nodes())
        assert sorted(calls) == [*numbers]
        assert len(client.schedules.list()) == COUNT
        for n in numbers:
            client.schedules.delete(f"yearly-{n}")
        audit(client.connection.store)

    # Once runs, schedules and cache have gone, a reference that went to the wrong shard would still be there.
    monkeypatch.setattr(retention, "UNREAD_SECONDS", 0.05)
    with busy_app(app_name, calls, retention=0.01, cache_bytes=1).serve(redis_cluster.url):
        shards = open_raw(redis_cluster.url, app_name)
        eventually(lambda: not [item for shard in shards for item in held(shard) if type(item) is BlobRef], 30)


def test_what_waits_for_the_history_database_goes_with_its_run(quick_redis, app_name):
    runs, batch = [f"run-{n}" for n in range(COUNT)], Batch()
    for run in runs:
        secret = run.encode()
        batch.puts[names.run_record(run)][ORIGIN] = pack(Submission(run, secret, "flow", b""))
        batch.puts[past := names.round_record(owner(secret, 1))]["of"] = secret
        batch.scores[names.unarchived("p0")][f"1.5 {past}"] = batch.scores[names.unarchived("p0")][f"2 run:{run}"] = 1
        batch.puts[event := names.restore_record(names.task_id(bytes(8), bytes(6), run).hex())]["of"] = secret
        batch.scores[names.unrestored("p0")][event] = 1
        batch.puts[names.FORMAT_1_SCHEDULES][run] = b""
    open_store(quick_redis.url, app_name).write(batch)
    placed, layout = defaultdict(list), Layout(12)
    with closing(Placing(*open_raw(quick_redis.url, app_name), layout.count)) as placing:
        for item, (shard,) in placing:
            placed[shard].append(item)
    assert {shard: len(items) for shard, items in placed.items()} == Counter([*map(layout.of_name, runs)] * 7)


def test_runs_that_were_counted_for_the_charts_are_not_counted_again(quick_redis, redis_cluster, app_name, move):
    noon, ended, counted = 1_900_000_200, Batch(), Batch()
    ended.scores[names.FLOWS]["mail"] = 0
    ended.scores[names.runs_index("mail", "failed")] = {f"run-{n}": noon + 1 for n in range(COUNT)}
    with closing(open_store(quick_redis.url, app_name)) as store:
        store.write(ended)
        activity.sample(store, noon + 10, counted)
        store.write(counted)
    move(quick_redis.url, redis_cluster.url)
    for shard in open_raw(redis_cluster.url, app_name):
        with closing(shard):
            activity.sample(shard.store, noon + 20, again := Batch())
            assert not any(again.puts.values())


def test_an_app_with_several_shards_is_refused_as_a_source(quick_redis, redis_cluster, move):
    with refused("copy_refused", "several shards"):
        move(redis_cluster.url, quick_redis.url)
