"""Schedules at two sizes: `python -m benchmarks.schedules [SMALLER SIZE]`. It fails if a cost grows over 1.25 times."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from benchmarks import wide_flows as flows
from benchmarks.stand import PATIENCE, cpu_seconds, stand, timed
from tests.support.waiting import eventually

IDLE_SECONDS = 10
MOST_GROWTH = 1.25
NOISE = {"Idle: scheduler CPU, ms a second": 2.0, "All due at once: another run's worst latency, ms": 50.0}
"""Differences that are too small to count as growth."""


def measure(n: int) -> dict[str, float]:
    with stand(workers=0) as on, ThreadPoolExecutor(16) as threads:
        client = on.client

        def set_all(at: float) -> None:
            line = f"{datetime.fromtimestamp(at, UTC):%S %M %H %d %m *}"
            options = {"cron": line, "kwargs": {"x": 0.001}}
            list(threads.map(lambda number: client.schedules.set(f"s{number}", flows.nap, **options), range(n)))

        def finished() -> int:
            return client.connection.runs.count([flows.nap.name], "succeeded")

        setting = timed(set_all, time.time() + 86400)
        before = cpu_seconds(on.scheduler)
        time.sleep(IDLE_SECONDS)
        idle = cpu_seconds(on.scheduler) - before
        set_all(due := int(time.time() + 1.5 * setting + 3))
        if time.time() > due:
            sys.exit("The schedules weren't all set before they were due. Run it on an idle machine.")
        time.sleep(due - time.time())
        before, latencies = cpu_seconds(on.scheduler), []

        def all_ran() -> bool:
            latencies.append(timed(client.execute, flows.nap, 0.001))
            return finished() >= n + len(latencies)

        eventually(all_ran, PATIENCE)
        return {
            "`set`, from 16 threads: µs each": setting / n * 1e6,
            "Idle: scheduler CPU, ms a second": idle / IDLE_SECONDS * 1e3,
            "All due at once: scheduler CPU, µs a tick and its run": (cpu_seconds(on.scheduler) - before) / n * 1e6,
            "All due at once: another run's worst latency, ms": max(latencies) * 1e3,
        }


def main(n: int = 10_000) -> int:
    small, large = measure(n), measure(10 * n)
    print(f"| Schedules | {n:,} | {10 * n:,} |\n| --- | ---: | ---: |")
    for name in small:
        print(f"| {name} | {small[name]:,.1f} | {large[name]:,.1f} |")
    return int(any(large[name] > MOST_GROWTH * small[name] + NOISE.get(name, 0) for name in small))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
