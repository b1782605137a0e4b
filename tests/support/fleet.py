"""The real `headrace scheduler` and `headrace worker`, as processes.

file = own_app(SOURCE, tmp_path, app_name)
with Fleet(file, redis_url, tmp_path) as fleet, fleet.app.connect(redis_url) as client:
    fleet.scheduler()
    worker = fleet.worker("--threads", 2)
"""

import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path

import psutil

from headrace.cli.inputs import app_loader
from headrace_broker.fleet import live_members
from headrace_broker.opening import open_store
from tests.support.waiting import eventually

HEADRACE = [sys.executable, "-m", "headrace.cli"]


def own_app(source, folder, name):
    """Write an app (source text, or the `Path` of a file) into `folder`, with `name` as its `App("...")` name.

    The file is named after the app too, so that the apps of several tests can be loaded in one process.
    """
    text = source.read_text() if isinstance(source, Path) else textwrap.dedent(source)
    text, found = re.subn(r"""\bApp\(\s*(["']).*?\1""", f'App("{name}"', text, count=1)
    assert found, 'the source must call App("some name")'
    file = Path(folder) / f"{name.replace('-', '_')}.py"
    file.write_text(text)
    return file


def load_app(file):
    """As the command line loads it. A file that was loaded before is read again."""
    file = Path(file).resolve()
    if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
        del sys.modules[file.stem]
    return app_loader.load_app(str(file))


def environment(extra=None):
    """This process's, without its own Headrace settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HEADRACE_")}
    return inherited | {name: str(value) for name, value in (extra or {}).items()}


class Process:
    """A command, with both of its streams in `log`. Leaving its `with` block kills it."""

    def __init__(self, command, folder, log_file, env=None):
        self._log_file = Path(log_file)
        with self._log_file.open("wb") as log:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    @property
    def running(self):
        return self._process.poll() is None

    def children(self):
        return [child.pid for child in psutil.Process(self.pid).children()] if self.running else []

    def is_parent_of(self, pid):
        """Far cheaper than `children`, which reads the status of every process on the machine."""
        try:
            return psutil.Process(pid).ppid() == self.pid
        except psutil.NoSuchProcess:
            return False

    def send(self, number):
        self._process.send_signal(number)

    def terminate(self):
        self.send(signal.SIGTERM)

    def wait(self, timeout=20):
        return self._process.wait(timeout)

    def kill(self):
        """Like the loss of a machine: it is stopped first, so that it can't react to its children's deaths."""
        if self.running:
            self.send(signal.SIGSTOP)
            for child in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()


class Fleet:
    """Services run in `folder`, and keep their logs there. Each has one process unless given `--processes`.

    The app is loaded here too, as `app`, to learn its name. Give `app_name` if it can't be.
    """

    def __init__(self, app_file, url, folder, app_name=None):
        self.app_file = Path(app_file).resolve()
        self.url = url
        self.folder = Path(folder)
        self.services = []
        self._app_name = app_name
        self._resources = ExitStack()

    @cached_property
    def app(self):
        return app_loader.load_app(str(self.app_file))

    def scheduler(self, *args, env=None, wait=True):
        return self._start("scheduler", args, env, wait)

    def worker(self, *args, env=None, wait=True):
        return self._start("worker", args, env, wait)

    def ready(self, *services):
        """Wait until all the processes of these services, or of all that still run, are listed in the store."""
        for service in services or [service for service in self.services if service.running]:
            eventually(lambda service=service: self._listed(service), timeout=60)

    def _start(self, role, args, env, wait):
        options = ["--processes", "1", *map(str, args)]
        command = [*HEADRACE, role, "-A", self.app_file, "--url", self.url, *options]
        self.folder.mkdir(parents=True, exist_ok=True)
        service = Process(command, self.folder, self.folder / f"{role}-{os.urandom(3).hex()}.log", env)
        service.processes = int(re.findall(r"--processes[ =](\d+)", " ".join(options))[-1])
        self.services.append(self._resources.enter_context(service))
        if wait:
            self.ready(service)
        return service

    def _listed(self, service):
        if not service.running:
            raise RuntimeError(f"the service exited:\n{service.log}")
        listed = {advert.pid for advert in live_members(self.store).values()}
        return sum(map(service.is_parent_of, listed)) >= service.processes

    @cached_property
    def store(self):
        return self._resources.enter_context(closing(open_store(self.url, self._app_name or self.app.name)))

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._resources.close()
