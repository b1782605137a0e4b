"""How the plan compiler's time and memory grow: `python -m benchmarks.compiler`.

The targets: 10,000 nodes with file effects compile in under a second, and ten times the nodes cost at most 13 times
the time and the memory. Time is CPU time, with the garbage collector on; memory is the peak that Python allocates.
"""

import argparse
import gc
import json
import platform
import time
import tracemalloc
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from headrace.plan import Draft, Effects, Glob, Literal, Material, Ref, compile_plan

MAX_SECONDS_AT_10K = 1.0
MAX_GROWTH = 13.0


def step(index: int, after: Sequence[int] = (), reads: Any = (), writes: Any = (), **options: Any) -> Draft:
    inputs = [Literal(index, "index"), *(Ref(f"n{other}") for other in after)]
    material = Material(body={"action": "step", "version": 1}, inputs=inputs)
    return Draft(f"n{index}", material, Effects(reads, writes), **options)


def chain(i: int, n: int) -> Draft:
    return step(i, [i - 1] if i else [], reads=f"out/{i - 1}.o", writes=f"out/{i}.o")


def fan(i: int, n: int) -> Draft:
    if i == n - 1:
        return step(i, range(1, i), reads=Glob("out/*.o"), writes="app")
    return step(i, [0], reads="config", writes=f"out/{i}.o") if i else step(i, writes="config")


def staged(i: int, n: int) -> Draft:
    """Writers of their own files, one node that joins them, then readers of all those files."""
    if i < n // 2:
        return step(i, writes=f"out/{i}.o")
    return step(i, range(i)) if i == n // 2 else step(i, [n // 2], reads=Glob("out/*.o"))


SHAPES: dict[str, Callable[[int, int], Draft]] = {
    "chain": chain,
    "fan": fan,
    "one file, n writers": lambda i, n: step(i, writes="log"),
    "one file, n lanes": lambda i, n: step(i, writes="log", conflict="lane"),
    "one file, writers and readers": lambda i, n: step(i, reads="log") if i % 2 else step(i, writes="log"),
    "n globs, disjoint": lambda i, n: step(i, reads=Glob(f"in/{i}/*.c"), writes=Glob(f"out/{i}/**")),
    "n globs, all overlapping": lambda i, n: step(i, writes=Glob(f"out/part{i}-*.o")),
    "globs among literals": lambda i, n: step(i, writes=f"out/{i}.o" if i % 2 else Glob("out/**")),
    "writers, join, glob readers": staged,
}


def measure(shape: Callable[[int, int], Draft], size: int) -> tuple[float, int]:
    """The median seconds of several compiles, and the peak bytes of one more."""
    drafts = [shape(index, size) for index in range(size)]
    times = []
    for _ in range(max(1, min(9, 50_000 // size))):
        gc.collect()
        start = time.process_time()
        plan = compile_plan("benchmark", "benchmark", drafts)
        times.append(time.process_time() - start)
        del plan
    gc.collect()
    tracemalloc.start()
    compile_plan("benchmark", "benchmark", drafts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return median(times), peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, choices=(10_000, 100_000), default=100_000)
    parser.add_argument("--shape", choices=SHAPES, action="append", help="may be repeated; default: all")
    parser.add_argument("--json", action="store_true", help="one JSON object a line")
    options = parser.parse_args()
    if not options.json:
        print(f"Python {platform.python_version()} on {platform.machine()}\n")
        print("| Shape | Nodes | CPU ms | Growth | Peak MiB | Growth | Targets |\n" + "| --- " * 7 + "|")
    missed = False
    for name in options.shape or SHAPES:
        previous = None
        for size in (size for size in (1_000, 10_000, 100_000) if size <= options.largest):
            seconds, peak = measure(SHAPES[name], size)
            growth = (seconds / previous[0], peak / previous[1]) if previous else ()
            met = all(factor <= MAX_GROWTH for factor in growth) and (size != 10_000 or seconds < MAX_SECONDS_AT_10K)
            missed |= not met
            previous = seconds, peak
            slower, larger = [f"{factor:.1f}x" for factor in growth] or ("", "")
            cells = (name, f"{size:,}", f"{seconds * 1000:,.0f}", slower, f"{peak / 2**20:.1f}", larger)
            record = {"shape": name, "nodes": size, "cpu_seconds": seconds, "peak_bytes": peak, "met": met}
            row = f"| {' | '.join(cells)} | {'met' if met else 'MISSED'} |"
            print(json.dumps(record) if options.json else row, flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
