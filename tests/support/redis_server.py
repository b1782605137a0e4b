"""A real redis-server that a test may stop, kill and restart."""

import socket
import subprocess
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.waiting import eventually


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Listens on loopback, keeps an AOF in `directory`, and keeps its port across restarts.

    `extra_args` come last, so they override the defaults. Nothing runs until `start` or `with`.
    """

    def __init__(self, directory, *extra_args):
        self.directory = Path(directory)
        self.extra_args = [str(arg) for arg in extra_args]
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None

    def command(self):
        settings = ["--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes", "--save", ""]
        return ["redis-server", *settings, *self.extra_args]

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.directory, stdout=log, stderr=log)
        try:
            eventually(self._answers)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:  # It is paused, or won't quit while it writes its first AOF.
                self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def client(self, **options):
        return redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0), **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()

    @property
    def _log(self):
        return self.directory / f"redis-{self.port}.log"

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"redis-server exited:\n{self._log.read_text()}")
        try:
            with self.client() as client:
                return client.ping()
        except (redis.AuthenticationError, redis.ResponseError):
            return True
        except redis.ConnectionError:
            return False
