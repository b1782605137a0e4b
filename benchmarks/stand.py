"""A Redis and a fleet for the benchmarks that measure Headrace alone."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import psutil

from benchmarks import wide_flows
from tests.support.fleet import Fleet
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer

PATIENCE = 600
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # so that an app can import its neighbours in any folder
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a benchmark that is stopped stops its fleet


@contextmanager
def stand(
    workers: int = 2,
    *options: object,
    fsync: str = "everysec",
    module: ModuleType = wide_flows,
    primaries: int = 1,
    replicas: int = 0,
) -> Iterator[SimpleNamespace]:
    """Several `primaries` are a cluster, with `replicas` for each."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _servers(Path(folder), primaries, replicas, "--appendfsync", fsync) as redis,
        Fleet(module.__file__, redis.url, folder, module.app.name) as fleet,
        module.app.connect(redis.url) as client,
    ):
        quiet = ("--log-level", "error")
        scheduler = fleet.scheduler(*quiet)
        worker = fleet.worker(*quiet, "--processes", workers, *options) if workers else None
        if worker:
            client.execute(module.inc, 0)
        servers = redis.nodes if primaries > 1 else [redis]
        yield SimpleNamespace(
            client=client,
            fleet=fleet,
            url=redis.url,
            servers=servers,
            redis_bytes=lambda: sum(map(used_bytes, servers)),
            redis=psutil.Process(servers[0].process.pid),
            scheduler=psutil.Process(scheduler.children()[0]),
            workers=[psutil.Process(pid) for pid in worker.children()] if worker else [],
        )


@contextmanager
def embedded() -> Iterator[SimpleNamespace]:
    with tempfile.TemporaryDirectory() as folder, wide_flows.app.serve(url := f"sqlite:///{folder}/store.db") as client:
        yield SimpleNamespace(client=client, url=url)


STORES = {
    "redis": stand,
    "cluster": partial(stand, primaries=3, replicas=1),
    "embedded": embedded,
    "always": partial(stand, fsync="always"),
}
"""`always` is a Redis with `appendfsync always`."""


def _servers(folder: Path, primaries: int, replicas: int, *settings: str) -> RedisServer | RedisCluster:
    if primaries > 1:
        return RedisCluster(folder, primaries, replicas, settings=settings, node_timeout=15)
    return RedisServer(folder, *settings)


def used_bytes(server: RedisServer) -> int:
    return server.client().info("memory")["used_memory"]


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def cpu_seconds(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def chosen(cases: dict[str, Any], parts: list[str] | None = None) -> dict[str, Any]:
    """Those that the command line names a part of, or all."""
    parts = sys.argv[1:] if parts is None else parts
    return {name: case for name, case in cases.items() if any(part in name for part in parts or [""])}
