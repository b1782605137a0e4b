"""History in Postgres: whether it keeps up, and how fast it is searched. `python -m benchmarks.history --help`."""

import argparse
import importlib
import os
import statistics
import time
from functools import partial
from types import SimpleNamespace

import psycopg

from benchmarks.stand import PATIENCE, cpu_seconds, stand, timed
from headrace_broker.history.backlog import lag
from tests.support.postgres import PostgresServer
from tests.support.waiting import eventually

TICKS = 10
"""Batches of starts in a second."""
MOST_LAG_SECONDS = 5
MOST_GROWTH = 1.25
"""Of Redis's memory in the last third of the time, against the middle third."""
MOST_SEARCH_SECONDS = 1


def start(on: SimpleNamespace, first: int, count: int) -> list:
    orders = range(first, first + count)
    return on.client.start_many("inc", [{"x": 10_000_000 + x, "customer": f"Customer {x % 9973}"} for x in orders])


def keeping_up(on: SimpleNamespace, url: str, rate: int, seconds: int) -> list[str]:
    store, lags, sizes = on.client.connection.store, [], []
    began, cpu = time.monotonic(), cpu_seconds(on.scheduler)
    for tick in range(seconds * TICKS):
        runs = start(on, tick * rate // TICKS, rate // TICKS)
        lags.append(lag(store).seconds)
        sizes.append(on.redis_bytes())
        time.sleep(max(began + (tick + 1) / TICKS - time.monotonic(), 0))
    on.client.results(runs, PATIENCE)
    eventually(lambda: not lag(store).records, PATIENCE)
    took, total = time.monotonic() - began, archived(url)
    third = len(sizes) // 3
    middle, last = max(sizes[third : 2 * third]), max(sizes[2 * third :])
    print(f"{total:,} runs finished and archived, at {total / took:,.0f} a second. The longest lag: {max(lags):.1f} s")
    print(f"The scheduler's CPU for a run: {(cpu_seconds(on.scheduler) - cpu) / total * 1e6:.0f} µs")
    print(f"Redis: {middle / 1e6:.0f} MB in the middle third, {last / 1e6:.0f} MB in the last")
    missed = {
        f"It fell behind {rate:,} runs a second.": max(max(lags), took - seconds) > MOST_LAG_SECONDS,
        "Redis's memory isn't level.": last > MOST_GROWTH * middle,
    }
    return [what for what, happened in missed.items() if happened]


def searching(on: SimpleNamespace, url: str, total: int) -> list[str]:
    """Every run is a real one, so filling the database takes minutes."""
    for first in range(archived(url), total, 10_000):
        on.client.results(start(on, first, min(10_000, total - first)), PATIENCE)
        eventually(lambda: lag(on.client.connection.store).records < 20_000, PATIENCE)
    eventually(lambda: not lag(on.client.connection.store).records, PATIENCE)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ANALYZE")  # Autovacuum does this within a minute.
        oldest, ended = connection.execute("SELECT run, ended FROM headrace_runs ORDER BY ended LIMIT 1").fetchone()
    searches = {
        "one old order": {"text": "10000042"},
        "part of an old id": {"text": oldest[-10:]},
        "one customer": {"text": "customer 997"},
        "text that all have": {"text": "customer"},
        "text that none has": {"text": "nowhere"},
        "two letters that none has": {"text": "zq"},
        "an error that none has": {"error": "KeyError"},
        "the oldest, by time": {"until": ended},
    }
    slow = []
    for name, filters in searches.items():
        took = statistics.median(timed(partial(on.client.runs, limit=50, **filters)) for _ in range(3))
        print(f"Among {archived(url):,} runs, {name}: {took * 1e3:.0f} ms")
        slow += [f"The search for {name} took over a second."] * (took > MOST_SEARCH_SECONDS)
    return slow


def archived(url: str) -> int:
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT count(*) FROM headrace_runs").fetchone()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000, help="runs to start in a second")
    parser.add_argument("--seconds", type=int, default=60, help="for how long; under 45, Redis is still filling")
    parser.add_argument("--runs", type=int, default=1_000_000, help="how many the searches go through")
    options = parser.parse_args()
    with PostgresServer() as postgres:
        url = os.environ["BENCHMARK_HISTORY"] = postgres.url(postgres.new_database())
        os.environ["HEADRACE_HISTORY_KEY"] = os.urandom(32).hex()  # Or a made key would be left in the home folder.
        with stand(workers=1, module=importlib.import_module("benchmarks.history_app")) as on:
            missed = keeping_up(on, url, options.rate, options.seconds) + searching(on, url, options.runs)
    if missed:
        raise SystemExit(" ".join(missed))


if __name__ == "__main__":
    main()
