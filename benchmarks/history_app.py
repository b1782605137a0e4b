"""The app of `benchmarks.history`."""

import os

import headrace as hr

app = hr.App("history", history=os.environ["BENCHMARK_HISTORY"], retention=5)


@app.action
def inc(x: int, customer: str = "") -> int:
    return x + 1
