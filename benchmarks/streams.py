"""How long an emitted value takes to reach its reader, and how many a run can emit: `python -m benchmarks.streams`."""

import statistics
import time

from benchmarks import wide_flows as flows
from benchmarks.stand import stand

TARGET_SECONDS = 0.010
SPACED, BURST = 500, 50_000


def main() -> None:
    with stand(workers=1) as on:
        delays = [time.time() - item.value for item in on.client.start(flows.clock_ticks, SPACED, 0.02).stream()]
        began = time.perf_counter()
        assert sum(1 for _ in on.client.start(flows.clock_ticks, BURST, 0).stream()) == BURST
        rate = BURST / (time.perf_counter() - began)
    median, tail = statistics.median(delays), statistics.quantiles(delays, n=100)[98]
    print(f"From emit to reader: {median * 1e3:.1f} ms at the median, {tail * 1e3:.1f} ms at the 99th percentile")
    print(f"One action and one reader: {rate:,.0f} items a second")
    if median > TARGET_SECONDS:
        raise SystemExit(f"That is above the target of {TARGET_SECONDS * 1e3:g} ms at the median.")


if __name__ == "__main__":
    main()
