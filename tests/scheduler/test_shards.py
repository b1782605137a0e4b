"""What must hold across shards, on a real cluster. `HEADRACE_TEST_CLUSTER=1` runs the other suites on one too."""

import threading
import time

import pytest

import headrace as hr
from headrace_broker.cache import ResultCache
from headrace_broker.shards.store import shards_of
from headrace_core import names
from tests.support.stage import PATIENCE, Stage
from tests.support.waiting import eventually

SHARDS = 3


@pytest.fixture
def app(app_name):
    return hr.App(app_name)


@pytest.fixture
def stage(app, redis_cluster):
    with Stage(app, f"{redis_cluster.url}?shards={SHARDS}") as stage:
        yield stage


def in_every_shard(stage, flow, *args, each=2):
    return [stage.start(flow, *args, run_id=names.in_slot(f"run-{n}", n)) for n in range(SHARDS * each)]


def shard_of(run):
    return names.slot(run) % SHARDS


def test_runs_spread_over_the_shards_and_are_listed_together(app, stage):
    double = app.action(lambda n: 2 * n, name="double")
    runs = stage.client.start_many(double, [{"n": n} for n in range(900)])
    assert stage.client.results(runs, PATIENCE) == [2 * n for n in range(900)]
    assert {shard_of(run.id) for run in runs} == set(range(SHARDS))
    assert {run.id for run in stage.client.runs(limit=1000)} == {run.id for run in runs}


def test_a_limit_holds_across_shards(app, stage):
    alone = threading.Lock()

    @app.action(limit=hr.Limit("door", concurrency=1))
    def enter() -> bool:
        if was_alone := alone.acquire(blocking=False):
            time.sleep(0.01)
            alone.release()
        return was_alone

    assert all(stage.client.results(in_every_shard(stage, enter, each=4), PATIENCE))


def test_a_cached_action_runs_once_for_all_shards_and_its_large_result_reaches_them(app, stage, tmp_path):
    @app.action(cache=True)
    def make(folder: str) -> bytes:
        time.sleep(0.1)
        return b"x" * 200_000

    runs = in_every_shard(stage, make, str(tmp_path))
    assert set(stage.client.results(runs, PATIENCE)) == {b"x" * 200_000}
    assert sorted(run.nodes()[0].cached for run in runs) == [False] + [True] * (len(runs) - 1)


def test_a_run_of_one_cached_call_lives_with_its_lock_unless_it_is_a_repeat(app, stage):
    double = app.action(lambda n: 2 * n, name="double", cache=True)
    client, store = stage.client, stage.client.connection.store
    runs = client.start_many(double, [{"n": n} for n in range(30)])
    assert client.results(runs, PATIENCE) == [2 * n for n in range(30)]
    repeats = client.start_many(double, [{"n": 0}] * 900)
    assert set(client.results(repeats, PATIENCE)) == {0}
    homes = {
        entry.run: number
        for number, shard in enumerate(shards_of(store))
        for entry in ResultCache(shard).read(shard.load([names.CACHE])[0]).values()
    }
    assert [homes[run.id] for run in runs] == [shard_of(run.id) for run in runs]
    assert {shard_of(run.id) for run in repeats} == set(range(SHARDS))


def test_starts_in_every_shard_join_the_run_that_has_their_key(app, stage):
    @app.flow(unique=hr.Unique(lambda: "only", "join"))
    def only() -> int:
        return hr.wait_for("go", int)

    runs = in_every_shard(stage, only)
    eventually(lambda: len({run.status().id for run in runs}) == 1)
    runs[0].signal("go", 7)
    assert stage.client.results(runs, PATIENCE) == [7] * len(runs)


def test_an_unkeyed_child_stays_in_its_parents_shard_and_a_keyed_one_is_shared(app, stage):
    own_id = app.action(lambda: hr.context().run_id, name="own_id")
    plain = app.flow(lambda: own_id(), name="plain")
    keyed = app.flow(lambda: own_id(), name="keyed", idempotency_key=lambda: "one")
    runs = in_every_shard(stage, app.flow(lambda: [plain.child(), keyed.child()], name="parent"))
    unkeyed, shared = zip(*stage.client.results(runs, PATIENCE), strict=True)
    assert [*map(shard_of, unkeyed)] == [shard_of(run.id) for run in runs]
    assert len(set(shared)) == 1


def test_one_batch_gathers_items_from_every_shard(app, stage):
    @app.batch(size=2 * SHARDS, wait=60)
    def sizes(items: list[int]) -> list[int]:
        return [len(items)] * len(items)

    assert stage.client.results(in_every_shard(stage, sizes, 0), PATIENCE) == [2 * SHARDS] * 2 * SHARDS


def test_messages_to_a_key_are_read_in_order(app, stage):
    @app.flow
    async def reader() -> list[int]:
        return [await hr.receive("n", int) for _ in range(10)]

    runs = [stage.client.send("key", reader, "n", n) for n in range(10)]
    assert runs[0].result(PATIENCE) == list(range(10))
