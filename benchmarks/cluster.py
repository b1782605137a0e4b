"""One Redis beside clusters of 3 and 6 primaries: `python -m benchmarks.cluster [PART OF A NAME ...]`.

Two cores can't show a cluster's speed by the clock, so this measures CPU and memory. It fails if a bound is missed.
"""

import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import psutil

from benchmarks import wide_flows as flows
from benchmarks.stand import PATIENCE, chosen, cpu_seconds, stand, used_bytes
from tests.support.waiting import eventually

SIZES = (1, 3, 6)
BOUND = 1.3
ROUNDS = 3
"""Whatever else the machine does makes CPU time longer, so the cheapest round counts."""
IDLE_SECONDS = 8
MISSED = "MISSED"


class Cost(NamedTuple):
    """For each run: µs of CPU by part, and each primary's µs and bytes."""

    parts: dict[str, float]
    cpu: list[float]
    memory: list[float]

    @property
    def total(self) -> float:
        return sum(self.parts.values())


def cost(primaries: int, flow, arguments: Callable[[int], dict], runs: int) -> Cost:
    with stand(primaries=primaries) as on:

        def work(numbers: range) -> None:
            on.client.results(on.client.start_many(flow, [*map(arguments, numbers)]), PATIENCE)

        def reading() -> list[float]:
            cpu = [1e6 * cpu_seconds(*processes) for processes in [*parts.values(), *([each] for each in servers)]]
            return [*cpu, *map(used_bytes, on.servers)]

        servers = [psutil.Process(server.process.pid) for server in on.servers]
        parts = {"client": [psutil.Process()], "scheduler": [on.scheduler], "workers": on.workers, "Redis": servers}
        work(range(-runs // 10, 0))
        readings = [reading()]
        for first in range(0, ROUNDS * runs, runs):
            work(range(first, first + runs))
            readings.append(reading())

    def each_run(before: list[float], after: list[float], count: int) -> list[float]:
        return [(later - earlier) / count for earlier, later in zip(before, after, strict=True)]

    rounds = [each_run(before, after, runs)[: len(parts)] for before, after in pairwise(readings)]
    overall = each_run(readings[0], readings[-1], ROUNDS * runs)[len(parts) :]
    return Cost(dict(zip(parts, min(rounds, key=sum), strict=True)), overall[:primaries], overall[primaries:])


def against_bound(ratio: float, bound: float = BOUND) -> str:
    return f"{ratio:.2f}" + (f" ({MISSED})" if ratio > bound else "")


def in_bulk(flow, arguments: Callable[[int], dict], runs: int, bound: float = BOUND) -> Iterator[str]:
    alone = None
    for primaries in SIZES:
        spent = cost(primaries, flow, arguments, runs)
        alone = alone or spent
        cpu, memory = (against_bound(max(each) / statistics.mean(each)) for each in (spent.cpu, spent.memory))
        yield (
            f"{primaries} primaries: µs a run: {', '.join(f'{part} {us:.1f}' for part, us in spent.parts.items())}; "
            f"{against_bound(spent.total / alone.total, bound)} of one Redis; {sum(spent.memory):.0f} bytes a run; "
            f"busiest primary {max(spent.cpu):.1f} µs, {cpu} of an even share; "
            f"fullest {max(spent.memory):.0f} bytes, {memory}"
        )


def idle() -> Iterator[str]:
    for primaries in SIZES:
        with stand(1, primaries=primaries) as on:
            on.client.results(on.client.start_many(flows.chain, [{"n": 2}] * 3000), PATIENCE)
            time.sleep(1)
            (worker,) = on.workers
            parts = {"worker": [worker], "its supervisor": [worker.parent()], "scheduler": [on.scheduler]}
            parts["Redis"] = [psutil.Process(server.process.pid) for server in on.servers]
            before = {part: cpu_seconds(*processes) for part, processes in parts.items()}
            time.sleep(IDLE_SECONDS)
            figures = [
                f"{part} {(cpu_seconds(*processes) - before[part]) / IDLE_SECONDS:.1%} of a core"
                + (f", {len(processes[0].net_connections('tcp'))} connections" if part != "Redis" else "")
                for part, processes in parts.items()
            ]
            yield f"{primaries} primaries: {'; '.join(figures)}"


def priority_in_a_backlog() -> Iterator[str]:
    """Tasks of ten priorities wait before one thread begins. A task is early if a more urgent one begins after it."""
    chance = random.Random(0)
    priorities = [chance.randrange(10) for _ in range(2000)]
    for primaries in SIZES:
        with stand(0, primaries=primaries) as on:
            runs = [on.client.with_options(priority=each).start(flows.began_at, 0.001) for each in priorities]
            eventually(lambda runs=runs: all(run.nodes() for run in runs[-100:]), PATIENCE)
            on.fleet.worker("--threads", 1, "--log-level", "error")
            began = sorted(zip(on.client.results(runs, PATIENCE), priorities, strict=True))
        last = {priority: at for at, priority in began}
        leads = [max((last[higher] for higher in last if higher > own), default=-math.inf) - at for at, own in began]
        early = sum(lead > 0 for lead in leads)
        yield f"{primaries} primaries: {early / len(began):.1%} began early, by at most {1000 * max(0, *leads):.0f} ms"


def priority_of_an_arrival() -> Iterator[str]:
    """Urgent runs arrive one at a time, behind a backlog of 10 ms tasks."""
    for primaries in SIZES:
        with stand(1, primaries=primaries) as on:
            on.client.start_many(flows.began_at, [{"seconds": 0.01}] * 15_000)
            time.sleep(1)
            urgent, waits = on.client.with_options(priority=1), []
            for _ in range(40):
                time.sleep(random.uniform(0, 0.1))
                started = time.time()
                waits.append(1000 * (urgent.execute(flows.began_at, 0) - started))
            yield f"{primaries} primaries: it waits {statistics.median(waits):.0f} ms, at worst {max(waits):.0f}"


def main() -> None:
    cases = {
        "one_step": partial(in_bulk, flows.inc, lambda n: {"x": n}, 36_000),
        "three_steps": partial(in_bulk, flows.chain, lambda _: {"n": 3}, 12_000),
        "cache_misses": partial(in_bulk, flows.inc_cached, lambda n: {"x": n}, 9_000),
        # A flow's call has its memo lock in another shard. That may cost more than the bound, and is only reported.
        "misses_in_flows": partial(in_bulk, flows.one_cached, lambda n: {"x": n}, 9_000, math.inf),
        **{case.__name__: case for case in (idle, priority_in_a_backlog, priority_of_an_arrival)},
    }
    missed = False
    for name, case in chosen(cases).items():
        for line in case():
            print(f"{name}: {line}", flush=True)
            missed |= MISSED in line
    sys.exit(missed)


if __name__ == "__main__":
    main()
