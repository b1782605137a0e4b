"""Runs Headrace and its peers, one after another, and prints the table and the ratios of `docs/performance.md`.

python -m benchmarks [PEER ...] [--chart FILE.svg]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from benchmarks.chart import bars

FIVE = "W1 W2 W3 W4 W5"


class Contender(NamedTuple):
    """Each list of workloads runs under its own environment. The better figure counts."""

    runs: list[tuple[str, dict[str, str]]]
    workers: bool = True
    acks: bool = True


class Target(NamedTuple):
    title: str
    must: float
    aim: float
    rivals: str = ""
    """A field of `Contender` that a peer must have to count."""


CONTENDERS = {
    "headrace": Contender([(f"W1s {FIVE} W6", {})]),
    "dramatiq": Contender([("W1 W3 W4 W7 W8", {}), ("W2 W5", {"POLL_MS": "1"})]),
    "huey": Contender([(FIVE, {})], acks=False),
    "celery": Contender([(FIVE, {})]),
    "taskiq": Contender([("W1 W5", {})]),
    "streaq": Contender([(FIVE, {})]),
    "dask": Contender([(FIVE, {})], acks=False),
    "dbos": Contender([("W1=1000 W2 W3=500 W4=200 W5=100", {})], workers=False),
    "redun": Contender([("W1=300 W2=100 W3=300 W4=50 W5=30 W6=300", {"RUNS": "1"})], workers=False),
    "prefect": Contender([("W1=300 W2=100 W3=300 W4=50 W5=20 W6=300", {"RUNS": "1"})], workers=False),
}
TARGETS = {
    "W1": Target("One-step runs, in bulk", 5, 10),
    "W1s": Target("One-step runs, a call each", 2, 4),
    "W2": Target("Chain of 500 steps", 2.5, 5, "workers"),
    "W3": Target("Fan of 2,000 nodes", 8, 20),
    "W4": Target("Four-node flows, in bulk", 8, 15),
    "W5": Target("One run at a time, median", 1.3, 2, "acks"),
    "W6": Target("Fan of 2,000, from the cache", 100, 300),
}
ACTORS = Contender([(f"{FIVE} W7 W8", {"BROKER": "headrace"})])
"""Dramatiq's own contender, on Headrace's broker."""
ACTORS_FLOOR = 2
"""For W8, which drains a backlog. W7 also times one sender, and the rest a result backend, the same for both."""


def measure(name: str, contender: Contender, second_chance: bool) -> dict[str, float]:
    figures = {}
    for workloads, settings in contender.runs:
        with socket.create_server((harness.HOST, 0)) as probe:
            environment = os.environ | settings | {"BENCH_PORT": str(probe.getsockname()[1])}
        command = [sys.executable, "-m", f"benchmarks.peers.{name}", *workloads.split()]
        ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800)
        if ran.returncode and second_chance:
            print(f"{name} failed, and is measured again:\n{ran.stderr[-1000:]}", file=sys.stderr)
            return measure(name, contender, False)
        if ran.returncode:
            sys.exit(f"{name} failed:\n{ran.stderr[-4000:]}")
        for line in filter(lambda line: line.startswith('{"peer"'), ran.stdout.splitlines()):
            print(line, file=sys.stderr)
            result = json.loads(line)
            figures[result["workload"]] = result["value"]
    return {"W1s": figures["W1"]} | figures  # a peer's W1 is already its quickest way to submit


def lead(workload: str, ours: float, theirs: float) -> float:
    return theirs / ours if harness.UNITS[workload].startswith("ms") else ours / theirs


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def compare_actors(on_redis: dict[str, float]) -> bool:
    """Print the same actors on both brokers, and tell whether Headrace's reaches its floor."""
    ours = measure("dramatiq", ACTORS, False)
    print("\n| Unchanged actors | Dramatiq's Redis broker | Headrace's | Lead |\n| --- | ---: | ---: | ---: |")
    leads = {workload: lead(workload, ours[workload], on_redis[workload]) for workload in ["W8", "W7", *FIVE.split()]}
    for workload, ratio in leads.items():
        figures = f"{figure(on_redis[workload])} | {figure(ours[workload])}"
        print(f"| {workload}, {harness.UNITS[workload]} | {figures} | {ratio:.1f}x |")
    return leads["W8"] >= ACTORS_FLOOR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", default=list(CONTENDERS))
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    names = dict.fromkeys(["headrace", *options.peers])
    results = {name: measure(name, CONTENDERS[name], name != "headrace") for name in names}

    print("| |", " | ".join(f"{workload}, {harness.UNITS[workload]}" for workload in TARGETS), "|")
    print("| --- |", "---: | " * len(TARGETS))
    for name, figures in results.items():
        print(f"| {name} |", " | ".join(figure(figures.get(workload)) for workload in TARGETS), "|")
    print("\n| Workload | Best peer | Headrace's lead | Floor | Aim |\n| --- | --- | ---: | ---: | ---: |")
    ours, leads = results.pop("headrace"), {}
    for workload, target in TARGETS.items():
        rivals = [name for name in results if workload in results[name] and getattr(CONTENDERS[name], target.rivals, 1)]
        if rivals:
            ratio, best = min((lead(workload, ours[workload], results[name][workload]), name) for name in rivals)
            leads[workload] = ratio, best
            print(f"| {workload}: {target.title} | {best} | {ratio:.1f}x | {target.must:g}x | {target.aim:g}x |")
    if options.chart:
        options.chart.write_text(bars([(TARGETS[name].title, *found) for name, found in leads.items()]))
    actors_lag = "dramatiq" in results and not compare_actors(results["dramatiq"])
    return int(actors_lag or any(ratio < TARGETS[workload].must for workload, (ratio, _) in leads.items()))


if __name__ == "__main__":
    sys.exit(main())
