"""A project that commits starts, on a real Postgres and a Redis of its own."""

import signal
import textwrap

import pytest

import headrace as hr
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

PRELUDE = """
import os, pathlib, signal, time
import headrace as hr
from django.db import transaction
from headrace.django import app
from headrace.django.models import Unsent
from headrace.django.outbox import lease, outbox, table
from headrace.store import connection
from shop.tasks import basket, count, echo, latest

schedules = app.client.schedules

def committed(call, *arguments, **options):
    with transaction.atomic():
        return call(*arguments, **options)

def error_of(call, *arguments):
    try:
        call(*arguments)
    except hr.HeadraceError as error:
        return error

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def step(name):
    "Tell the test, and wait for its answer."
    print("at", name, flush=True)
    while not pathlib.Path(name).exists():
        time.sleep(0.01)
"""


class Shop:
    def __init__(self, site, server, postgres, folder):
        self.site, self.server, self._postgres, self._folder = site, server, postgres, folder

    def run(self, script):
        """In a process that exits at once afterwards. Gives the words that it printed."""
        ran = self.site.python(*self._words(script))
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.split()

    def run_until_killed(self, script):
        """Gives the words that it printed. Its leases are then made to run out."""
        ran = self.site.python("-u", *self._words(script))
        assert ran.returncode == -signal.SIGKILL, ran.stderr
        self.sql("UPDATE headrace_unsent SET leased = leased - interval '1 minute'")
        return ran.stdout.split()

    def begin(self, script):
        self.process = self.site.serve("shell", *self._words(script)[2:], program=self.site.manage_py)

    def at(self, step, act=lambda: None):
        eventually(lambda: f"at {step}" in self.process.log or "Traceback" in self.process.log, 90)
        assert "Traceback" not in self.process.log, self.process.log
        act()
        (self._folder / step).touch()

    def _words(self, script):
        return self.site.folder / "manage.py", "shell", "-v", 0, "-c", PRELUDE + textwrap.dedent(script)

    def sql(self, query):
        with self._postgres.connect(self.site.database["NAME"]) as connection:
            cursor = connection.execute(query)
            return cursor.description and cursor.fetchall()

    def rows(self):
        return self.sql("SELECT count(*) FROM headrace_unsent")[0][0]

    def worker(self):
        return self.site.serve("worker", "--processes", 1, "--threads", 2)

    def client(self):
        return hr.connect(self.site.headrace["URL"], app=self.site.headrace["NAME"])


@pytest.fixture
def shop(site, postgres_server, migrated_database, tmp_path):
    site.database["NAME"] = postgres_server.new_database(migrated_database)
    with RedisServer(tmp_path / "redis") as server:
        site.headrace["URL"] = server.url
        yield Shop(site, server, postgres_server, tmp_path)
