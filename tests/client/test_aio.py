import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr


@pytest.mark.parametrize(("sync", "other"), [(hr.Client, hr.AsyncClient), (hr.Run, hr.AsyncRun)])
def test_the_async_classes_have_the_same_methods(sync, other):
    def methods(cls):
        public = ((name, fn) for name, fn in inspect.getmembers(cls, inspect.isfunction) if name[0] != "_")
        return {name: list(inspect.signature(fn).parameters) for name, fn in public}

    assert methods(sync) == methods(other)
    assert [name for name in methods(other) if not inspect.iscoroutinefunction(getattr(other, name))] in (
        ["stream"],
        ["with_options"],
    )


def test_runs_are_started_steered_and_awaited(shop, store_url):
    async def main():
        async with shop.app.aserve(store_url) as client:
            named = client.with_options(run_id="me", tags="t")
            assert await named.execute(shop.introduce) == ("me", "root.introduce", 1)
            assert [run.id for run in await client.runs(tag="t")] == ["me"]
            assert await client.results(await client.start_many(shop.double, [{"x": 1}, {"x": 2}])) == [2, 4]
            assert await client.execute(shop.anything, "x" * 100_000) == "x" * 100_000
            run = await client.ensure("key", shop.gated)
            with pytest.raises(TimeoutError):
                await run.result(0.01)
            while not (waiting := (await run.status()).waiting):
                await asyncio.sleep(0.005)
            assert await client.complete(waiting[0].token, 4) == "accepted"
            assert await (await client.get(run.id)).result(20) == 8
            with pytest.raises(hr.RunFailed, match="boom"):
                await client.execute(shop.explode, "boom")

    asyncio.run(main())


def test_waiting_takes_no_thread(shop, client, store_url):
    async def main():
        async with hr.aconnect(store_url, app=shop.app.name) as remote:
            threads = threading.active_count()
            tasks = [asyncio.create_task(remote.with_options(run_id=f"r{n}").execute("gated")) for n in range(100)]
            while len(await remote.runs(state="waiting")) < 100:
                await asyncio.sleep(0.01)
            assert threading.active_count() - threads < 20
            await asyncio.gather(*[(await remote.get(f"r{n}")).signal("go", n) for n in range(100)])
            assert await asyncio.gather(*tasks) == [2 * n for n in range(100)]

    asyncio.run(main())


def test_cancelling_a_task_or_closing_the_client_leaves_the_run_alone(shop, client, store_url):
    async def main():
        other = shop.app.aconnect(store_url).with_options(priority=1)
        run = await other.start(shop.gated)
        cancelled, closed = asyncio.create_task(run.result()), asyncio.create_task(run.result())
        await run.status()
        cancelled.cancel()
        with pytest.raises(asyncio.CancelledError):
            await cancelled
        await other.close()
        for call in (closed, other.start(shop.gated), run.status()):
            with pytest.raises(hr.HeadraceError, match="client_closed"):
                await call
        return run.id

    run = client.get(asyncio.run(main()))
    run.signal("go", 1)
    assert run.result(20) == 2


def test_starts_that_are_made_together_succeed_or_fail_each_by_itself(shop, client, store_url):
    async def main():
        async with shop.app.aconnect(store_url) as other:
            named = other.with_options(run_id="one")
            return await asyncio.gather(
                other.execute(shop.double, 1),
                other.execute(shop.double, "two"),
                named.execute(shop.double, 3),
                named.execute(shop.double, 4),
                named.execute(shop.double, 3),
                other.execute(shop.anything, "x" * 100_000),
                other.execute("missing"),
                *(other.execute(shop.double, x) for x in range(600)),
                return_exceptions=True,
            )

    outcomes = [getattr(outcome, "code", outcome) for outcome in asyncio.run(main())]
    assert outcomes[:7] == [2, "invalid_payload", 6, "run_id_conflict", 6, "x" * 100_000, "unknown_flow"]
    assert outcomes[7:] == [2 * x for x in range(600)]


def test_one_client_serves_loops_in_turn_and_at_once(shop, client, store_url):
    other = shop.app.aconnect(store_url)

    def doubled(x):
        return asyncio.run(other.execute(shop.double, x))

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(doubled, range(12))) == [2 * x for x in range(12)]
    asyncio.run(other.close())


def test_starts_that_are_made_together_wait_out_an_outage_together(shop, own_redis, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 0.05)

    async def main():
        async with shop.app.aconnect(own_redis.url) as other:
            own_redis.kill()
            return await asyncio.gather(*(other.start(shop.double, x) for x in range(1000)), return_exceptions=True)

    assert {error.code for error in asyncio.run(main())} == {"store_unavailable"}


def test_starts_that_are_made_together_all_hear_of_an_error_that_cannot_be_copied():
    class Odd(Exception):
        def __init__(self, *, why):
            super().__init__(why)

    def connect():
        raise Odd(why="no")

    async def main():
        starts = [client.start("add", n) for client in [hr.AsyncClient(connect)] for n in range(3)]
        return await asyncio.wait_for(asyncio.gather(*starts, return_exceptions=True), 20)

    assert list(map(type, asyncio.run(main()))) == [Odd] * 3
