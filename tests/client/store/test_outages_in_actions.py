"""An outage of the worker's store doesn't fail an action that starts a job or sends a message meanwhile."""

import asyncio
import threading
import time
from collections import Counter

import pytest

import headrace as hr
from headrace.store import connection, outages
from tests.support.waiting import eventually


@pytest.fixture
def overdue(monkeypatch):
    """By run, how often a call has found the store away after its ordinary patience had run out."""
    counts = Counter()

    def counted(store):
        if attempt := outages.current_attempt():
            counts[attempt.run_id] += 1
        return outages.attempt_waits_for(store)

    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(connection, "attempt_waits_for", counted)
    monkeypatch.setattr("headrace.aio.batcher.attempt_waits_for", counted)
    return counts


def test_starts_and_sends_wait_for_the_store(shop, own_redis, overdue):
    app, charged, is_down = shop.app, [], threading.Event()

    @app.flow
    async def inbox() -> int:
        return await hr.receive("paid", int)

    def connect_and_start():
        with app.connect(own_redis.url) as other:
            return other.execute(shop.double, 4)

    ways = {
        "start": lambda: shop.double.start(1).result(),
        "many": lambda: app.client.start_many(shop.double, [{"x": 2}, {"x": 0}])[0].result(),
        "send": lambda: app.client.send("k", inbox, "paid", 6).result(),
        "connect": connect_and_start,
    }

    @app.action(tier="irreversible")
    def pay(way: str) -> int:
        charged.append(way)
        is_down.wait(20)
        return ways[way]()

    with app.serve(own_redis.url) as client:
        runs = [client.start(pay, way) for way in ways]
        eventually(lambda: len(charged) == len(ways))
        own_redis.kill()
        is_down.set()
        eventually(lambda: all(overdue[run.id] > 1 for run in runs[:3]))
        own_redis.start()
        assert client.results(runs, 30) == [2, 4, 6, 8]
    assert sorted(charged) == sorted(ways)


def test_async_starts_that_share_a_write_each_wait_for_as_long_as_their_own_attempt(shop, own_redis, overdue):
    attempts, go = {}, asyncio.Event()

    @shop.app.action
    async def spawn(x: int) -> int:
        await shop.double.astart(0)
        attempts[x] = hr.context(), asyncio.get_running_loop()
        await go.wait()
        return await (await shop.double.astart(x)).result()

    with shop.app.serve(own_redis.url) as client:
        runs = {x: client.start(spawn, x) for x in (1, 2, 3)}
        eventually(lambda: len(attempts) == 3)
        own_redis.kill()
        first, loop = attempts[cancelled := next(iter(attempts))]
        loop.call_soon_threadsafe(go.set)
        eventually(lambda: overdue[first.run_id])
        first.cancel()
        del runs[cancelled]
        seen = overdue.copy()
        eventually(lambda: any(overdue[run.id] > seen[run.id] + 1 for run in runs.values()))
        own_redis.start()
        assert client.results(runs.values(), 30) == [2 * x for x in runs]


def test_cancelling_ends_the_wait_and_a_result_keeps_its_timeout(shop, own_redis, overdue):
    attempts, errors, is_down = [], [], threading.Event()

    @shop.app.action
    def spawn() -> None:
        gated = shop.gated.start()
        attempts.append(hr.context())
        is_down.wait(20)
        for call in (lambda: gated.result(0.1), lambda: shop.double.start(1)):
            try:
                call()
            except hr.HeadraceError as error:
                errors.append(error)

    with shop.app.serve(own_redis.url) as client:
        run = client.start(spawn)
        eventually(lambda: attempts)
        own_redis.kill()
        is_down.set()
        eventually(lambda: overdue[run.id] > 1)
        attempts[0].cancel()
        eventually(lambda: len(errors) == 2)
        own_redis.start()
    assert isinstance(errors[0], hr.ResultTimeout)
    assert errors[1].code == "store_unavailable"


@pytest.mark.chaos
def test_only_an_attempts_own_time_counts_towards_its_timeout(shop, own_redis):
    app, began, is_down, timeout = shop.app, [], threading.Event(), 2

    def begin() -> None:
        began.append(hr.context())
        is_down.wait(20)

    @app.action(tier="irreversible", timeout=timeout)
    def pay() -> str:
        begin()
        return shop.double.start(1).id

    @app.action(timeout=timeout)
    async def spawn() -> str:
        await asyncio.to_thread(begin)
        return (await shop.double.astart(2)).id

    @app.action(timeout=timeout)
    def slow(starts: bool) -> None:
        begin()
        if starts:
            shop.double.start(3)
        while True:
            time.sleep(0.01)

    with app.serve(own_redis.url) as client:
        runs, late = [client.start(pay), client.start(spawn)], [client.start(slow, each) for each in (True, False)]
        eventually(lambda: len(began) == 4 and all(run.nodes()[0].state == "running" for run in runs + late))
        own_redis.kill()
        is_down.set()
        eventually(lambda: sum(each.clock[0] for each in began) == 3)
        eventually(lambda: all(time.monotonic() > each.deadline + 0.5 for each in began))
        assert sum(each.is_past_deadline(time.monotonic()) for each in began) == 1
        own_redis.start()
        assert [client.get(id).result(20) for id in client.results(runs, 30)] == [2, 4]
        for run in late:
            with pytest.raises(hr.HeadraceError, match="attempt_timed_out"):
                run.result(20)
        eventually(lambda: all(each.ended for each in began))


def test_another_store_is_not_waited_for(shop, redis_url, own_redis, overdue):
    @shop.app.action
    def spawn() -> None:
        with shop.app.connect(own_redis.url) as other:
            own_redis.kill()
            with pytest.raises(hr.HeadraceError, match="store_unavailable"):
                other.start(shop.double, 1)
        with pytest.raises(hr.HeadraceError, match="store_unavailable"):
            shop.app.connect(own_redis.url)

    with shop.app.serve(redis_url) as client:
        assert client.start(spawn).result(20) is None
