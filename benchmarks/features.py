"""Each feature, small and at ten times the size: `python -m benchmarks.features [PART OF A NAME ...]`."""

import asyncio
import itertools
import os
import statistics
import tempfile
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from benchmarks import wide_flows as flows
from benchmarks.stand import PATIENCE, chosen, stand, timed

_fresh = itertools.count(0, 1_000_000)


def whole(flow):
    def work(on, n):
        assert on.client.execute(flow, n) == n

    return work


def bulk(action):
    def work(on, n):
        inputs = range(first := next(_fresh), first + n)
        runs = on.client.start_many(action, [{"x": x} for x in inputs])
        assert on.client.results(runs, PATIENCE) == [x + 1 for x in inputs]

    return work


def one_key(on, n):
    runs = on.client.start_many(flows.inc_latest, [{"x": x} for x in range(n)])
    assert on.client.results(runs, PATIENCE)[-1] == n


def gathered(on, n):
    async def work():
        async with flows.app.aconnect(on.url) as client:
            assert await asyncio.gather(*(client.execute(flows.inc, x) for x in range(n))) == list(range(1, n + 1))

    asyncio.run(work())


def one_by_one(on, n):
    assert [on.client.execute(flows.inc, x) for x in range(n)] == list(range(1, n + 1))


def signals(on, n):
    runs = on.client.start_many(flows.gated, [{"x": x} for x in range(n)])
    for x, run in enumerate(runs):
        run.signal("go", x)
    assert on.client.results(runs, PATIENCE) == list(range(n))


def timers(on, n):
    assert on.client.results(on.client.start_many(flows.nap, [{"x": 0.001}] * n), PATIENCE) == [None] * n


def payloads(size):
    def work(on, n):
        values = [os.urandom(size) for _ in range(n)]
        runs = on.client.start_many(flows.echo_bytes, [{"x": value} for value in values])
        assert on.client.results(runs, PATIENCE) == [value[::-1] for value in values]

    return work


def records(action, record):
    def work(on, n):
        rows = [record(id=i, name=f"row {i}", scores=[0.5, 1.5]) for i in range(n)]
        assert on.client.execute(action, rows) == rows

    return work


@contextmanager
def embedded():
    with tempfile.TemporaryDirectory() as folder, flows.app.serve(f"sqlite:///{folder}/store.db") as client:
        yield SimpleNamespace(client=client)


always = partial(stand, fsync="always")

CASES = {
    "one-step runs": (stand, bulk(flows.inc), 5000),
    "one-node flows": (stand, bulk(flows.one), 5000),
    "async client, `execute` gathered": (stand, gathered, 1000),
    "async actions": (stand, bulk(flows.inc_async), 2000),
    "irreversible actions": (stand, bulk(flows.inc_once), 500),
    "cache misses": (stand, bulk(flows.inc_cached), 1000),
    "under a limit": (stand, bulk(flows.inc_limited), 1000),
    "`unique`, a key each": (stand, bulk(flows.inc_unique), 2000),
    "`unique`, all with one key": (stand, one_key, 2000),
    "`debounce`, a key each": (stand, bulk(flows.inc_debounced), 2000),
    "batched items": (stand, bulk(flows.inc_batched), 5000),
    "`RetryAfter`": (stand, bulk(flows.inc_second_time), 1000),
    "branches": (stand, whole(flows.branches), 1000),
    "catches that catch": (stand, whole(flows.catches), 500),
    "`apply`": (stand, whole(flows.applies), 2000),
    "`each`": (stand, whole(flows.legs), 5000),
    "children": (stand, whole(flows.children), 1000),
    "rounds of a loop": (stand, whole(flows.loop), 1000),
    "signals, one by one": (stand, signals, 300),
    "timers": (stand, timers, 2000),
    "`DurableQueue` items": (stand, whole(flows.queued), 1000),
    "payloads of 1 KB": (stand, payloads(1000), 2000),
    "payloads of 100 KB": (stand, payloads(100_000), 100),
    "payloads of 10 MB": (stand, payloads(10_000_000), 2),
    "dataclasses in a payload": (stand, records(flows.echo_rows, flows.Row), 5000),
    "pydantic models in a payload": (stand, records(flows.echo_models, flows.Model), 5000),
    "`appendfsync always`: one-step runs": (always, bulk(flows.inc), 2000),
    "`appendfsync always`: chain": (always, whole(flows.chain), 50),
    "`appendfsync always`: one run at a time": (always, one_by_one, 30),
    "embedded: one-step runs": (embedded, bulk(flows.inc), 2000),
    "embedded: chain": (embedded, whole(flows.chain), 50),
    "embedded: one run at a time": (embedded, one_by_one, 30),
}


def main() -> None:
    print("| Case | n | µs each, at n | at 10 n | Growth |\n| --- | ---: | ---: | ---: | ---: |")
    for name, (setting, work, n) in chosen(CASES).items():
        with setting() as on:
            work(on, max(n // 10, 1))
            small = statistics.median(timed(work, on, n) for _ in range(3)) / n
            large = timed(work, on, 10 * n) / (10 * n)
        print(f"| {name} | {n:,} | {small * 1e6:,.0f} | {large * 1e6:,.0f} | {large / small:.2f} |", flush=True)


if __name__ == "__main__":
    main()
