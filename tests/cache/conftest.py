import textwrap
from contextlib import contextmanager

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.logs import captured_logs
from tests.support.projects import Projects

PREAMBLE = """
import dataclasses, enum, functools, threading, typing
import headrace as hr
app = hr.App({name!r})
"""


@pytest.fixture
def app(app_name):
    return hr.App(app_name)


@pytest.fixture
def engine(app):
    with Engine(app) as engine:
        yield engine


@pytest.fixture
def serve(store_url):
    return lambda app: app.serve(store_url, threads=4, allow_volatile=True)


@pytest.fixture
def load(tmp_path, app_name):
    """Imports source as a new shop.py, which starts with an `app`."""
    projects = Projects(tmp_path)
    yield lambda source: projects.load(PREAMBLE.format(name=app_name) + textwrap.dedent(source))
    projects.unload()


@pytest.fixture
def deploy(load, serve):
    @contextmanager
    def deploy(source):
        shop = load(source)
        with serve(shop.app) as client:
            yield shop, client

    return deploy


@pytest.fixture
def logs():
    with captured_logs() as entries:
        yield entries


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
