"""Batched items against one-step runs: `python -m benchmarks.batches [N]`. It fails if they are slower."""

import statistics
import sys

from benchmarks import wide_flows as flows
from benchmarks.features import bulk
from benchmarks.stand import cpu_seconds, stand, timed

_CASES = {"one-step runs": bulk(flows.inc), "batched items": bulk(flows.inc_batched)}


def main(n: int = 20_000) -> int:
    laps = {name: [] for name in _CASES}
    with stand() as on:
        parts = [[on.scheduler], on.workers, [on.redis]]
        for _ in range(3):  # in turns, so that both meet the same noise
            for name, work in _CASES.items():
                before = [cpu_seconds(*part) for part in parts]
                seconds = timed(work, on, n)
                laps[name].append([seconds, *(cpu_seconds(*p) - b for p, b in zip(parts, before, strict=True))])
    print("| | µs each | Scheduler's CPU | Workers' | Redis's |\n| --- | ---: | ---: | ---: | ---: |")
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in laps.items()}
    for name, figures in medians.items():
        print(f"| {name} |", " | ".join(f"{figure / n * 1e6:.0f}" for figure in figures), "|")
    return int(medians["batched items"][0] > medians["one-step runs"][0])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
