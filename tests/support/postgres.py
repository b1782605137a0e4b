"""A real Postgres on loopback, with its data in a folder that is removed afterwards."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.redis_server import free_port
from tests.support.waiting import eventually

USER = "tests"


def program(name):
    """Debian and Homebrew keep the server's programs off `PATH`, in the folder that `pg_config` names."""
    folder = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True, check=True).stdout.strip()
    return Path(folder, name)


class PostgresServer:
    """Trusts every connection, never waits for the disk, and keeps its port across restarts."""

    def __init__(self):
        self.port = free_port()
        self.process = None
        # Postgres refuses to run as root, and no other user can enter pytest's folders, so it gets one of its own.
        self.directory = Path(tempfile.mkdtemp(prefix="headrace-postgres-"))
        self._how = {"cwd": self.directory}
        if os.geteuid() == 0:
            shutil.chown(self.directory, "nobody")
            self._how["user"] = "nobody"

    def url(self, database="postgres"):
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)

    def new_database(self, template="template1"):
        """Make a database, empty unless it copies `template`, and give its name."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def terminate_backends(self, database):
        """Drop every connection to a database, wait until they have gone, and say how many there were."""
        query = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s"
        with self.connect() as connection:
            return len(connection.execute(query + " AND backend_type = 'client backend'", [database]).fetchall())

    def start(self):
        if not (self.directory / "data").exists():
            options = ["--username", USER, "--auth", "trust", "--encoding", "UTF8", "--no-locale", "--no-sync"]
            subprocess.run([program("initdb"), *options, "data"], stdout=subprocess.DEVNULL, check=True, **self._how)
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
        with self._log.open("ab") as log:
            command = [program("postgres"), "-D", "data", *(f"--{each}" for each in settings)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._how)
        eventually(self._answers)
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)  # A "fast" shutdown, which doesn't wait for clients.
            self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.directory)

    @property
    def _log(self):
        return self.directory / "postgres.log"

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"postgres exited:\n{self._log.read_text()}")
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True
