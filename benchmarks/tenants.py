"""Fair tenants and bulk steering, each at two sizes: `python -m benchmarks.tenants [CASE ...]`."""

import statistics
import sys
import time
from functools import partial

from benchmarks import wide_flows as flows
from benchmarks.stand import PATIENCE, chosen, cpu_seconds, stand, timed
from headrace_core import names
from tests.support.waiting import eventually

SIZES = (10_000, 100_000)
MAX_GROWTH = 1.25
MAX_WAIT = 0.1
PROBES = 10


def backlog(client, runs: int, seconds: float) -> None:
    client.start_many(flows.began_at, [{"seconds": seconds}] * runs)


def queued(on, tasks: int) -> None:
    store = on.client.connection.store
    eventually(lambda: sum(depth for depth, _ in store.subqueues().values()) >= tasks, PATIENCE)


def taken_in(on) -> None:
    eventually(lambda: not on.client.connection.store.inbox_ages(names.PARTITIONS), PATIENCE)


def small_tenant() -> bool:
    """Its jobs start as soon as the backlog has been sent, so most of that has yet to reach its queue."""
    longest = 0.0
    for big in ("big", None):
        for size in SIZES:
            with stand() as on:
                backlog(on.client.with_options(tenant=big), size, 0.01)
                small, waits = on.client.with_options(tenant="small"), []
                for _ in range(PROBES):
                    sent = time.time()
                    waits.append(small.execute(flows.began_at, 0) - sent)
            behind = f"{size:,} runs of {'one tenant' if big else 'no tenant'}"
            print(f"Start behind {behind}: {statistics.median(waits) * 1e3:.0f} ms, at most {max(waits) * 1e3:.0f} ms")
            longest = max(longest, *waits)
    return longest <= MAX_WAIT


def many_tenants() -> bool:
    """The same number of runs each time, all queued before any is claimed. The client's cost is left out."""
    runs, costs = SIZES[-1], []
    for tenants in (0, 10, runs):
        with stand() as on:
            on.client.pause_queue("default")
            before = cpu_seconds(on.redis, on.scheduler, *on.workers)
            started = [
                on.client.with_options(tenant=str(n % tenants) if tenants else None).start(flows.inc, n)
                for n in range(runs)
            ]
            queued(on, runs)
            on.client.resume_queue("default")
            on.client.results(started, PATIENCE)
            costs.append((cpu_seconds(on.redis, on.scheduler, *on.workers) - before) / runs)
        print(f"{runs:,} runs of {tenants:,} tenants: {costs[-1] * 1e6:.0f} µs of CPU each")
    return costs[2] <= costs[1] * MAX_GROWTH


def bulk_cancel() -> bool:
    costs = []
    for size in SIZES:
        with stand() as on:
            client = on.client
            succeeded = partial(client.connection.runs.count, [flows.began_at.name], "succeeded")
            backlog(client.with_options(tags="old"), size, 0.1)
            taken_in(on)
            before, cpu = succeeded(), cpu_seconds(on.redis, on.scheduler, *on.workers)
            costs.append(timed(client.cancel_all, None, None, "old") / size)
            finished, cpu = succeeded() - before, cpu_seconds(on.redis, on.scheduler, *on.workers) - cpu
            pausing = timed(client.pause_queue, "default")
        each = f"{costs[-1] * 1e6:.0f} µs each, {cpu / size * 1e6:.0f} µs of CPU"
        print(f"Cancel {size:,} runs by tag: {each}, and {finished:,} finished meanwhile")
        print(f"Pause a queue: {pausing * 1e3:.1f} ms")
    return costs[1] <= costs[0] * MAX_GROWTH


def main() -> int:
    cases = {case.__name__: case for case in (small_tenant, many_tenants, bulk_cancel)}
    missed = [name for name, case in chosen(cases).items() if not case()]
    if missed:
        print("Missed its target:", ", ".join(missed))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
