"""Environment variables that only a library reads."""

import pytest

from headrace.testing import Engine
from tests.support.caching import finish, outcome, why

LIBRARY = """
#: site-packages/acme/__init__.py
import functools, os
def rate(): return os.getenv("ACME_RATE", "none")
remembered = functools.cache(rate)
def size(): return bool(os.environ.copy())
#: site-packages/acme-1.dist-info/RECORD
acme/__init__.py,,
"""


@pytest.fixture
def shop(load):
    return lambda body, cache="True": load(
        f"import acme, os\n@app.action(cache={cache})\ndef total(n=0): return {body}{LIBRARY}"
    )


@pytest.mark.parametrize("body", ["acme.rate()", "os.path.expandvars('$ACME_RATE')"])
def test_a_change_to_the_variable_is_a_miss_that_why_explains(shop, monkeypatch, body):
    shop = shop(body)
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.total)[1] for _ in range(2)] == ["ran", "hit"]
        monkeypatch.setenv("ACME_RATE", "2")
        run = finish(engine, shop.total)
        assert run.result() == "2"
        assert "`ACME_RATE`" in why(run)


def test_a_variable_that_is_read_once_counts_for_later_attempts(shop, monkeypatch):
    shop = shop("acme.remembered()")
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.total, n) for n in (1, 2)] == [("none", "ran")] * 2
        monkeypatch.setenv("ACME_RATE", "2")
        shop.acme.remembered.cache_clear()
        assert outcome(engine, shop.total, 2) == ("2", "ran")


@pytest.mark.parametrize(
    ("body", "cache"), [("acme.size()", "True"), ("acme.rate()", "hr.Cache(ignore=['ACME_RATE'])")]
)
def test_a_copy_of_the_environment_and_an_ignored_variable_do_not_count(shop, monkeypatch, body, cache):
    monkeypatch.setenv("ACME_RATE", "1")
    shop = shop(body, cache)
    with Engine(shop.app) as engine:
        finish(engine, shop.total)
        monkeypatch.setenv("ACME_RATE", "2")
        assert outcome(engine, shop.total)[1] == "hit"
