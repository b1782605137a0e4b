"""Memory, start-up, timers, backlogs and scaling out: `python -m benchmarks.capacity [PART OF A NAME ...]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from benchmarks import flows as simple
from benchmarks import wide_flows as flows
from benchmarks.stand import PATIENCE, chosen, cpu_seconds, stand, timed
from tests.support.fleet import HEADRACE, environment
from tests.support.waiting import eventually


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def start(client, flow, n: int, x: object = 0) -> list:
    """In batches, keeping the handles of the last only."""
    for size in [*[50_000] * (n // 50_000), n % 50_000]:
        if size:
            runs = client.start_many(flow, [{"x": x}] * size)
    return runs


def start_up():
    commands = {
        "import headrace": [sys.executable, "-c", "import headrace"],
        "headrace --help": [*HEADRACE, "--help"],
        "a one-step headrace run": [*HEADRACE, "run", "-A", simple.__file__, "inc", "x=1"],
    }
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, so it is kept here too.
        variables = environment({"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder})
        for name, command in commands.items():
            run = partial(subprocess.run, command, cwd=folder, env=variables, check=True, capture_output=True)
            yield f"{name}: {1000 * statistics.median(timed(run) for _ in range(7)):.0f} ms"


def memory():
    with stand() as on:
        yield f"idle scheduler {megabytes(on.scheduler):.0f} MB, idle worker {megabytes(on.workers[0]):.0f} MB"
        before = on.redis_bytes()
        on.client.results(start(on.client, flows.inc, 50_000), PATIENCE)
        yield f"{(on.redis_bytes() - before) / 50_000:.0f} bytes in Redis for a finished one-step run"


def waiting_runs():
    with stand() as on:
        before, sizes = on.redis_bytes(), []
        for n in (10_000, 90_000):
            runs = start(on.client, flows.gated, n)
            eventually(lambda runs=runs: all(run.status().state == "waiting" for run in runs[-200:]), PATIENCE)
            sizes.append(megabytes(on.scheduler))
        yield f"{(on.redis_bytes() - before) / 100_000:.0f} bytes in Redis for each of 100,000"
        yield f"scheduler: {sizes[0]:.0f} MB with 10,000, and {sizes[1]:.0f} MB with 100,000"
        used = cpu_seconds(on.scheduler)
        time.sleep(10)
        yield f"scheduler's CPU while they wait: {(cpu_seconds(on.scheduler) - used) / 10:.2%} of a core"


def timers():
    with stand() as on:
        late = []
        for i in range(100):
            run = on.client.start(flows.nap, length := 0.01 + i % 13 / 100)
            run.result()
            (node,) = run.nodes()
            late.append(1000 * ((node.ended - node.started).total_seconds() - length))
        yield f"late by {min(late):.1f} to {max(late):.1f} ms, median {statistics.median(late):.1f}"


def coroutines():
    with stand(1) as on:
        began = time.perf_counter()
        most = max(on.client.results(start(on.client, flows.rest, 2000, 2.0), PATIENCE))
        took = time.perf_counter() - began
        yield f"{most:,} at once in one process of {megabytes(on.workers[0]):.0f} MB; 2 s each, {took:.1f} s in all"


def large_plans():
    """Small runs arrive every 10 ms whether or not the last has ended, so a stall counts for all that it delays."""
    for flow, priority in [(flows.fan, 1), (flows.chain, 0)]:
        with stand() as on, ThreadPoolExecutor(64) as threads:
            small = on.client.with_options(priority=priority)

            def latency(arrived: float, small=small) -> float:
                assert small.execute(flows.inc, 1) == 2
                return 1000 * (time.perf_counter() - arrived)

            began, samples = time.perf_counter(), []
            large = threads.submit(on.client.execute, flow, 99_999)
            while not large.done():
                samples.append(threads.submit(latency, time.perf_counter()))
                time.sleep(0.01)
            assert large.result() == 99_999
            took, times = time.perf_counter() - began, [sample.result() for sample in samples]
            p99, worst = statistics.quantiles(times, n=100)[98], max(times)
            yield f"a {flow.name} of 100,000 in {took:.1f} s; runs beside it: p99 {p99:.0f} ms, worst {worst:.0f}"


def backlog():
    for n in (100_000, 1_000_000):
        with stand(0) as on:
            began = time.perf_counter()
            runs = start(on.client, flows.inc, n)
            eventually(lambda runs=runs: all(run.nodes() for run in runs[-200:]), PATIENCE)
            queued = time.perf_counter() - began
            size, stored = megabytes(on.scheduler), on.redis_bytes() / n
            on.fleet.worker("--processes", 2, "--log-level", "error")
            urgent = timed(on.client.with_options(priority=1).execute, flows.inc, 1)
            drained = timed(on.client.results, runs, PATIENCE)
            yield (
                f"{n:,}: queued at {n / queued:,.0f}/s, with a scheduler of {size:.0f} MB and {stored:.0f} bytes each "
                f"in Redis; an urgent run took {1000 * urgent:.0f} ms; drained at {n / (drained + urgent):,.0f}/s"
            )


def scaling_out():
    alone = None
    for processes in (1, 2, 4, 8, 16):
        with stand(processes) as on:
            n = 640 * processes
            rate = n / timed(lambda n=n: on.client.results(start(on.client, flows.block, n, 0.05), PATIENCE))
            alone = alone or rate
            yield f"{processes} x 8 threads, 50 ms actions: {rate:,.0f}/s, {rate / alone / processes:.1%} of linear"


def cpu():
    works = {
        "one-step run": (50_000, lambda client: client.results(start(client, flows.inc, 50_000), PATIENCE)),
        "node of a fan": (50_000, lambda client: [client.execute(flows.fan, 2000) for _ in range(25)]),
        "step of a chain": (5000, lambda client: client.execute(flows.chain, 5000)),
    }
    for name, (n, work) in works.items():
        with stand() as on:
            parts = {"client": [psutil.Process(os.getpid())], "scheduler": [on.scheduler], "Redis": [on.redis]}
            parts["workers"] = on.workers
            before = {part: cpu_seconds(*processes) for part, processes in parts.items()}
            work(on.client)
            spent = (f"{part} {(cpu_seconds(*parts[part]) - before[part]) / n * 1e6:.0f}" for part in parts)
            yield f"µs for a {name}: {', '.join(spent)}"


def main() -> None:
    cases = [start_up, memory, waiting_runs, timers, coroutines, large_plans, backlog, scaling_out, cpu]
    for name, case in chosen({case.__name__: case for case in cases}).items():
        for line in case():
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
