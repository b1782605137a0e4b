"""`scheduler` and `worker`. The supervisor never imports the app: each of its processes does."""

import gc
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from headrace.app import EMBEDDED_URL, App, store_url
from headrace.cli.history_key import check_history_key
from headrace.cli.inputs.app_loader import load_app
from headrace.cli.inputs.options import AllowVolatile, AppPath, LogLevel, Threads, Url
from headrace.cli.store_wait import once_up
from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_broker.store import Store
from headrace_core.current_run import CurrentRun
from headrace_core.errors import HeadraceError
from headrace_core.logs import configure_logging

if TYPE_CHECKING:
    from headrace_worker.supervision.child import Service

WORKER_PROCESSES = min(os.cpu_count() or 1, 8)
"""Capped, because a container sees all of its host's cores, and each process holds a copy of the app."""

_YOUNG_OBJECTS = {"scheduler": 100_000, "worker": 10_000}
"""Allocations between collections. A worker's is lower, since actions may leave cycles that hold large buffers."""

HealthFile = Annotated[
    Path | None, Option(metavar="FILE", help="Touched each second while every process serves and the store answers.")
]


def scheduler(
    app: AppPath,
    url: Url = None,
    processes: Annotated[int, Option(min=1, metavar="N", help="Schedulers to run. They share the runs.")] = 1,
    metrics_port: Annotated[
        int | None,
        Option(min=1, max=65535, metavar="PORT", help="Serve Prometheus metrics. Needs the `metrics` extra."),
    ] = None,
    metrics_host: Annotated[str, Option(metavar="ADDRESS", help="Where to serve them.")] = "127.0.0.1",
    allow_volatile: AllowVolatile = False,
    health_file: HealthFile = None,
    log_level: LogLevel = "info",
    developing: Annotated[bool, Option("--developing", hidden=True, help="Start even if it can't archive.")] = False,
) -> None:
    """Plan runs and queue their tasks, until stopped.

    \b
      headrace scheduler -A app.py --url redis://localhost:6379
    """
    from headrace_scheduler.heap import keep_small
    from headrace_scheduler.sharded import scheduler_for

    if metrics_port and processes > 1:
        message = "Each scheduler needs a port of its own, so run the command once for each, without --processes."
        raise HeadraceError("invalid_usage", message)
    if metrics_port and not find_spec("prometheus_client"):
        raise HeadraceError("missing_extra", "--metrics-port needs prometheus-client. Install the `metrics` extra.")

    def make(app: App, store: Store, member: str, current_run: CurrentRun) -> "Service":
        if not developing:
            check_history_key(app, store)
        sys.setswitchinterval(0.0005)  # so that threads in slow bodies and `apply` functions give way to the loop
        service = scheduler_for(app, store, member=member, current_run=current_run)
        keep_small(lambda: service.cells)
        if metrics_port:
            from headrace_scheduler.metrics import Metrics

            metrics = Metrics(store)
            metrics.serve(metrics_host, metrics_port)
            service.observe(metrics)
        return service

    _supervise("scheduler", make, app, url, processes, allow_volatile, health_file, log_level)


def worker(
    app: AppPath,
    url: Url = None,
    processes: Annotated[
        int, Option(min=1, metavar="N", help="Processes to run. By default one for each core, up to 8.")
    ] = WORKER_PROCESSES,
    threads: Threads = 8,
    queue: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The only queues to serve: mail,bulk, or '*' for all. Repeatable."),
    ] = None,
    coroutines: Annotated[int, Option(min=1, metavar="N", help="Async actions that each process runs at once.")] = 2000,
    max_tasks: Annotated[
        int | None, Option(min=1, metavar="N", help="Replace a process after this many tasks.")
    ] = None,
    max_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Replace a process that has grown past this, such as 512MiB or 2GB.")
    ] = None,
    metrics_host: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Where Dramatiq's Prometheus middleware serves metrics. By default 127.0.0.1."),
    ] = None,
    allow_volatile: AllowVolatile = False,
    health_file: HealthFile = None,
    log_level: LogLevel = "info",
) -> None:
    """Run actions and Dramatiq actors, until stopped.

    Without --queue, it serves the queue 'default', and actors on all the queues that they declare.

    SIGTERM or Ctrl-C lets running attempts finish. A second one stops at once, and they run elsewhere.

    \b
      headrace worker -A app.py --url redis://localhost:6379
      headrace worker -A app.py --processes 2 --threads 8 --queue gpu
    """
    from headrace_worker.actors.forks import Forks
    from headrace_worker.service import Worker, WorkerSettings

    forks = Forks(metrics_host)
    settings = WorkerSettings(
        threads,
        [name.strip() for listed in queue or () for name in listed.split(",")],
        coroutines,
        max_tasks,
        _size(max_memory) if max_memory else None,
        allow_volatile=allow_volatile,
    )

    def make(app: App, store: Store, member: str, _: CurrentRun) -> Worker:
        app.destinations.use_store(store)
        app.on_worker_start(partial(forks.start, app))
        return Worker(app, store, settings, member)

    _supervise("worker", make, app, url, processes, allow_volatile, health_file, log_level)


def _size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        size = 0
    if size < 2**20:
        raise typer.BadParameter(f"{text!r} is not a size of 1MiB or more, such as 512MiB.", param_hint="--max-memory")
    return size


def _supervise(
    role: fleet.Role,
    make: Callable[[App, Store, str, CurrentRun], "Service"],
    path: str,
    url: str | None,
    processes: int,
    allow_volatile: bool,
    health_file: Path | None,
    log_level: str,
) -> None:
    from headrace_worker.supervision.supervisor import supervise

    app = cache(partial(load_app, path))

    def locate() -> tuple[str, str]:
        return app().name, store_url(url, app().configured_url or EMBEDDED_URL)

    def make_service(member: str, current_run: CurrentRun) -> "Service":
        name, address = locate()
        if app().broker:
            once_up(partial(app().broker._check_serving, address))
        store = once_up(partial(open_store, address, name))
        app()._check_store(store)
        if not allow_volatile:
            fleet.check_durable(store, app().actions.values() if role == "worker" else ())
        service = make(app(), store, member, current_run)
        app()._work_on(address)
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS[role])
        return service

    configure_logging(log_level)
    raise typer.Exit(supervise(role, make_service, locate=locate, processes=processes, health_file=health_file))
