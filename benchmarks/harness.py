"""Process control and timing shared by all contenders.

Run one as a module, so that its file does not shadow the library:

    python -m benchmarks.peers.dramatiq W1 W2=100 W5      # NAME or NAME=SIZE; RUNS=3 repeats each

Each workload takes (n, x), runs n units on inputs from x upwards and verifies the result.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

HOST = "127.0.0.1"
PORT = int(os.environ.get("BENCH_PORT", "17001"))
REDIS_URL = f"redis://{HOST}:{PORT}/0"
TIMEOUT = 40
MAX_STOLEN = 0.03
"""In cores. A run from which a virtual machine's host took more is made again, whoever's it is and whatever it gave."""
MAX_TRIES = 5
SIZES = {"W1": 5000, "W1s": 5000, "W2": 500, "W3": 2000, "W4": 500, "W5": 300, "W6": 2000, "W7": 5000, "W8": 5000}
UNITS = {
    "W1": "runs/s", "W1s": "runs/s", "W2": "ms/step", "W3": "nodes/s", "W4": "runs/s", "W5": "ms", "W6": "nodes/s",
    "W7": "messages/s", "W8": "messages/s",
}  # fmt: skip
_settings: dict[str, str] = {}


def setting(name: str, default: object) -> str:
    """Read a tuning knob from the environment and record it in the output."""
    return _settings.setdefault(name, os.environ.get(name, str(default)))


def increments(n: int, x: int) -> list[int]:
    return list(range(x + 1, x + n + 1))


def diamond_results(n: int, x: int) -> list[int]:
    return [2 * (i + 2) for i in range(x, x + n)]


class Processes(contextlib.ExitStack):
    """A scratch directory and child processes, all removed on exit."""

    def __init__(self) -> None:
        super().__init__()
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="peer-")))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    def spawn(self, *argv: object, port: int | None = None, **popen: Any) -> None:
        if port and _listening(port):
            raise RuntimeError(f"port {port} is taken")
        child = subprocess.Popen([str(a) for a in argv], stdout=sys.stderr, start_new_session=True, **popen)
        self.callback(_stop, child)
        deadline = time.monotonic() + TIMEOUT
        while port and not _listening(port):
            if child.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{argv[0]} did not start")
            time.sleep(0.05)

    def python(self, *argv: object, port: int | None = None) -> None:
        self.spawn(sys.executable, "-m", *argv, port=port)

    def redis(self) -> None:
        self.spawn(
            "redis-server", "--bind", HOST, "--port", PORT, "--dir", self.dir, "--logfile", "redis.log",
            "--appendonly", "yes", "--appendfsync", setting("FSYNC", "everysec"), "--save", "", port=PORT,
        )  # fmt: skip


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(1.5)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def _tree() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def services() -> list[psutil.Process]:
    return [process for process in _tree()[1:] if process.name() != "redis-server"]


def _cpu() -> tuple[float, float, float, float]:
    """CPU seconds used so far by this process tree, this process, the database and the whole machine."""
    own = store = 0.0
    for process in _tree():
        with contextlib.suppress(psutil.NoSuchProcess):
            used = sum(process.cpu_times()[:4])
            own += used
            store += used if process.name() in ("redis-server", "postgres") else 0
    machine = psutil.cpu_times()
    return own, time.process_time(), store, machine.user + machine.nice + machine.system + machine.softirq


def _stolen() -> float:
    return getattr(psutil.cpu_times(), "steal", 0)


def _require_loopback() -> None:
    pids = {process.pid for process in _tree()}
    for conn in psutil.net_connections():
        if conn.pid in pids and conn.laddr.ip not in (HOST, "::1", f"::ffff:{HOST}"):
            raise RuntimeError(f"socket outside loopback: {conn}")


def _settle() -> None:
    """Wait (at most 6 s) until start-up or background work has died down."""
    for _ in range(30):
        before = _cpu()[0]
        time.sleep(0.2)
        if _cpu()[0] - before < 0.12:
            return


def schedule(
    peer: str, supported: Collection[str], setups: Mapping[str, Callable[[int], None]] | None = None
) -> Iterator[tuple[str, int, int]]:
    """Yield (workload, n, x) for the caller to run; time each and print the median run. A setup isn't timed."""
    fresh = itertools.count(0, 100_000)
    yield "W1", 10, next(fresh)
    _settle()
    _require_loopback()
    for arg in sys.argv[1:]:
        name, _, size = arg.partition("=")
        shape = name if name in supported else {"W1s": "W1", "W5": "W1", "W6": "W3"}.get(name, name)
        if name not in SIZES or shape not in supported:
            raise SystemExit(f"{peer} has no workload {name}")
        n = int(size or SIZES[name])
        runs: list[dict[str, float]] = []
        wanted = int(os.environ.get("RUNS", "3"))
        while sum(run["stolen"] <= MAX_STOLEN for run in runs) < wanted and len(runs) < wanted * MAX_TRIES:
            x = next(fresh)
            if name == "W6":
                yield shape, n, x
            _settle()
            setup = (setups or {}).get(name, lambda n: None)
            setup(4)
            yield shape, 4, next(fresh)  # wakes workers that back off while idle
            setup(n)
            laps = []
            before, stolen = _cpu(), _stolen()
            for step in [(shape, 1, x + i) for i in range(n)] if name == "W5" else [(shape, n, x)]:
                start = time.perf_counter()
                yield step
                laps.append(time.perf_counter() - start)
            stolen = _stolen() - stolen
            own, client, store, machine = (b - a for a, b in zip(before, _cpu(), strict=True))
            seconds = sum(laps)
            run = {"seconds": seconds, "stolen": stolen / seconds, "value": (n + (name in ("W3", "W6"))) / seconds}
            if name == "W2":
                run["value"] = 1000 * seconds / n
            if name == "W5":
                run["value"] = 1000 * statistics.median(laps)
                run["p99_ms"] = 1000 * statistics.quantiles(laps, n=100, method="inclusive")[98]
            for key, used in {"cpu": own, "client_cpu": client, "store_cpu": store}.items():
                run[f"{key}_ms_per_n"] = 1000 * used / n
            runs.append(run | {"foreign_cores": max(0, machine - own) / seconds})
        calmest = sorted(runs, key=lambda run: run["stolen"])[:wanted]
        spoilt, runs = len(runs) - wanted, sorted(calmest, key=lambda run: run["value"])
        median = {key: round(value, 3) for key, value in runs[len(runs) // 2].items()}
        extra = {"runs": [round(run["value"], 2) for run in runs], "spoilt": spoilt, "settings": _settings}
        print(json.dumps({"peer": peer, "workload": name, "n": n, **median, "unit": UNITS[name], **extra}), flush=True)
