"""`dev`: a whole fleet on this machine, restarted when the code changes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option

from headrace.cli.commands.fleet import UI_PORT, Port
from headrace.cli.inputs.app_loader import split_path
from headrace.cli.inputs.options import AppPath, LogLevel, Threads
from headrace.cli.output import note
from headrace_broker.opening import open_store
from headrace_core.errors import HeadraceError
from headrace_core.plan.text import some
from headrace_core.values.display.masking import without_credentials

_HOST = "127.0.0.1"
_FOLDER = Path(".headrace/dev")
_DRAIN_SECONDS = 3.0

Process = subprocess.Popen[bytes]


def dev(
    app: AppPath,
    port: Port = UI_PORT,
    redis_port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The private Redis's port.")] = 6399,
    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="A Redis on this machine to serve, or to start if it isn't up."),
    ] = None,
    processes: Annotated[int, Option(min=1, metavar="N", help="Worker processes. They serve every queue.")] = 2,
    threads: Threads = 8,
    log_level: LogLevel = "warning",
) -> None:
    """Run a local Redis, scheduler, workers and dashboard.

    They restart when a Python file changes, and runs go on. Redis comes from PATH, listens on loopback, and keeps its
    data in .headrace/dev/.

    \b
      headrace dev -A app.py
      headrace run -A app.py --url redis://127.0.0.1:6399 article topic=plans
    """
    from watchfiles import PythonFilter, watch

    target, _, is_file = split_path(app)
    if is_file and not os.path.isfile(target):
        raise HeadraceError("invalid_app", f"There is no file {target!r}. Check -A.")
    folder = Path(target).resolve().parent if is_file else Path.cwd()
    roots = [folder] if Path.cwd() not in folder.parents else [Path.cwd()]
    if url is None:
        _require_free(redis_port, "--redis-port")
        url = f"redis://{_HOST}:{redis_port}"
    elif not (redis_port := local_port(url)):
        raise HeadraceError("dev_failed", "--url must name a Redis on this machine, such as redis://127.0.0.1:6379.")
    _require_free(port, "--port")
    stopping = threading.Event()
    settings = {"HEADRACE_APP": app, "HEADRACE_URL": url, "HEADRACE_LOG_LEVEL": log_level}
    worker = ["worker", "--processes", str(processes), "--threads", str(threads), "--queue", "*"]
    services = _Services(settings, worker, ["ui", "--port", str(port)], stopping)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stopping.set()))
        redis = None if _is_listening(redis_port) else _start_redis(redis_port, url, stack, stopping)
        stack.callback(services.stop)
        note(f"Redis is up. In another terminal: export HEADRACE_URL={without_credentials(url)}")
        started = False
        # The first, empty change comes once the watch is set, so no edit is missed while the services start.
        for changes in watch(
            *roots,
            watch_filter=PythonFilter(ignore_paths=[Path(".headrace").resolve()]),
            stop_event=stopping,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if redis and redis.poll() is not None:
                raise _redis_failed()
            if changes:
                note(f"Reloading: {some(sorted({os.path.relpath(path) for _, path in changes}))} changed.")
            if changes or not started:
                started = True
                services.restart()
        note("Stopping.")


def local_port(url: str) -> int:
    """The port of a URL at which `dev` could start a Redis, or else 0."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "redis" and parts.hostname in (_HOST, "localhost"):
            return parts.port or 6379
    return 0


class _Services:
    def __init__(
        self, settings: Mapping[str, str], worker: list[str], ui: list[str], stopping: threading.Event
    ) -> None:
        # Cached bytecode misses an edit that keeps a file's size and falls within the same second.
        self._environment = {**os.environ, **settings, "PYTHONDONTWRITEBYTECODE": "1"}
        self._worker = worker
        self._ui = ui
        self._stopping = stopping
        self._running: list[Process] = []
        self._dashboards: list[Process] = []

    def restart(self) -> None:
        """Start the scheduler first, so that a mistake in the app is reported once. The dashboard then stays up."""
        _end(self._running)
        health = _FOLDER / "healthy"
        health.unlink(missing_ok=True)
        self._running = [self._start("scheduler", "--developing", "--health-file", str(health))]
        if _comes_up(self._running[0], health.exists, self._stopping):
            self._running.append(self._start(*self._worker))
            _end(self._dashboards)
            self._dashboards = [self._start(*self._ui)]
            note(f"Serving {self._environment['HEADRACE_APP']}. Ctrl-C stops it all.")
        elif not self._stopping.is_set():
            note("Waiting for an edit.")

    def stop(self) -> None:
        _end([*self._running, *self._dashboards])

    def _start(self, *words: str) -> Process:
        command = [sys.executable, "-P", "-m", "headrace.cli", *words]
        return subprocess.Popen(command, env=self._environment, stdin=subprocess.DEVNULL, start_new_session=True)


def _start_redis(port: int, url: str, stack: ExitStack, stopping: threading.Event) -> Process:
    import fcntl

    if not (program := shutil.which("redis-server")):
        message = "There is no redis-server on PATH. Install Redis 7 or later, or use `headrace run`, which needs none."
        raise HeadraceError("dev_failed", message)
    _FOLDER.mkdir(parents=True, exist_ok=True)
    (_FOLDER / ".gitignore").write_text("*\n")
    log = stack.enter_context((_FOLDER / "redis.log").open("ab"))
    try:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise HeadraceError("dev_failed", f"Another `headrace dev` is using {_FOLDER}. Stop it first.") from None
    settings = ["--bind", _HOST, "--port", str(port), "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    # In a session of its own, so that Ctrl-C leaves it up until the services have drained.
    redis = subprocess.Popen([program, *settings], cwd=_FOLDER, stdout=log, stderr=log, start_new_session=True)
    stack.callback(_end, [redis])
    if not _comes_up(redis, lambda: _answers(url), stopping) and not stopping.is_set():
        raise _redis_failed()
    return redis


def _redis_failed() -> HeadraceError:
    return HeadraceError("dev_failed", f"Redis has stopped. {_FOLDER / 'redis.log'} says why.")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _answers(url: str) -> bool:
    try:
        open_store(url, "dev").close()
    except HeadraceError as error:
        if error.code != "store_unavailable":
            raise
        return False
    return True


def _comes_up(process: Process, is_up: Callable[[], bool], stopping: threading.Event) -> bool:
    while process.poll() is None and not stopping.is_set():
        if is_up():
            return True
        time.sleep(0.02)
    return False


def _end(processes: list[Process]) -> None:
    """A second SIGTERM cuts a service's drain short."""
    for end in (Process.terminate, Process.terminate, Process.kill):
        deadline = time.monotonic() + _DRAIN_SECONDS
        for process in processes:
            end(process)
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))


def _require_free(port: int, option: str) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        message = f"Can't listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with {option}."
        raise HeadraceError("dev_failed", message) from None
