"""Django can be set up only once in a process, so `project/` always runs in one of its own."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.fleet import Process, environment
from tests.support.postgres import USER


class Site:
    folder = Path(__file__).with_name("project")
    manage_py = sys.executable, folder / "manage.py"

    def __init__(self, postgres, url, name, scratch, resources):
        self.database = {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": USER, "NAME": postgres.new_database()}
        self.headrace = {"URL": url, "NAME": name}
        self.variables = {}
        self._scratch = scratch
        self._resources = resources

    def python(self, *words, folder=None):
        command = [sys.executable, *map(str, words)]
        variables = environment(self._variables())
        return subprocess.run(command, cwd=folder or self._scratch, env=variables, capture_output=True, text=True)

    def manage(self, *words):
        return self.python(self.folder / "manage.py", *words)

    def serve(self, *words, program=(*manage_py, "headrace")):
        command = [*program, *words]
        log = self._scratch / f"{words[0]}.log"
        return self._resources.enter_context(Process(command, self._scratch, log, self._variables()))

    def _variables(self):
        return {"SITE_DATABASE": json.dumps(self.database), "SITE_HEADRACE": json.dumps(self.headrace)} | self.variables


@pytest.fixture(scope="session")
def migrated_database(postgres_server, redis_url, tmp_path_factory):
    """The name of a database with the project's tables. Copying it is far quicker than migrating another."""
    site = Site(postgres_server, redis_url, "migrated", tmp_path_factory.mktemp("migrated"), None)
    assert site.manage("migrate", "--run-syncdb").returncode == 0
    return site.database["NAME"]


@pytest.fixture
def site(postgres_server, redis_url, app_name, tmp_path):
    with ExitStack() as resources:
        yield Site(postgres_server, redis_url, app_name, tmp_path, resources)
