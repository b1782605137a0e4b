"""Each behaviour is shown on the test engine, on one whose scheduler forgets all after every commit, and on Redis."""

import pytest

import headrace as hr
from headrace_broker.sqlite.consumer import SqliteConsumer
from tests.support.stage import Stage


@pytest.fixture
def app(app_name):
    return hr.App(app_name)


def _stage(request, app):
    urls = {
        "redis": lambda: request.getfixturevalue("redis_url"),
        "sqlite": lambda: f"sqlite:///{request.getfixturevalue('tmp_path') / 'store.db'}",
    }
    url = urls[request.param]() if request.param in urls else None
    with Stage(app, url, forgetful=request.param == "forgetful") as stage:
        yield stage


@pytest.fixture(params=["engine", "forgetful", "redis"])
def stage(request, app):
    yield from _stage(request, app)


@pytest.fixture(params=["engine", "forgetful", "redis", "sqlite"])
def everywhere(request, app):
    yield from _stage(request, app)


@pytest.fixture(params=["engine", "forgetful"])
def virtual(request, app):
    """For what needs an exact clock, or an exact order of attempts."""
    yield from _stage(request, app)


@pytest.fixture(params=["redis"])
def threaded(request, app):
    """For what needs attempts side by side."""
    yield from _stage(request, app)


@pytest.fixture
def commits(monkeypatch):
    """The batches that schedulers have committed to SQLite."""
    batches, exchange = [], SqliteConsumer.exchange

    def watched(consumer, batch, *arguments, **options):
        batches.extend([batch] if batch else [])
        return exchange(consumer, batch, *arguments, **options)

    monkeypatch.setattr(SqliteConsumer, "exchange", watched)
    return batches
