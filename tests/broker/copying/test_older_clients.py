"""A move loses nothing that a 0.1.0 client on Redis has acknowledged.

Such a client subscribes to a channel of 16 hex digits before its first write. It reads the adverts before its first
start, and before it says that a request is queued.
"""

from contextlib import ExitStack, closing

import pytest
import redis

import headrace as hr
from headrace_broker.gate import Gate
from headrace_broker.opening import open_raw, open_store
from tests.broker.copying.test_move import check, fill, state
from tests.broker.stores import refused

pytestmark = pytest.mark.parametrize("urls", ["redis-sqlite"], indirect=True)


@pytest.fixture
def prefix(app_name):
    return f"headrace:{{{app_name}}}:"


@pytest.fixture
def old(urls, app_name, prefix):
    """A plain connection to a source that has been upgraded."""
    with redis.Redis.from_url(urls[0]) as connection:
        connection.set(prefix + "format", 1)
        fill(urls[0], app_name).close()
        yield connection


@pytest.mark.parametrize("begins", ["before", "during"])
def test_one_that_has_written_has_the_move_refused(urls, move, app_name, prefix, old, begins):
    with ExitStack() as stack:

        def subscribe(line=""):
            notices = stack.enter_context(old.pubsub())
            notices.subscribe(f"{prefix}notice:0:0123456789abcdef")
            assert notices.get_message(timeout=20)

        if begins == "before":
            subscribe()
        with refused("copy_refused", "clients of Headrace 0.1.0"):
            move(*urls, tell=subscribe)
    assert (state(urls[1], app_name), old.hgetall(prefix + "adverts")) == ("empty", {})
    check(urls[0], app_name)


def test_any_other_fails_once_the_source_is_shut(urls, move, app_name, prefix, old):
    def read_adverts(line=""):
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            old.hgetall(prefix + "adverts")

    with hr.App(app_name).connect(urls[0]) as current:
        assert current.connection.listener.channel
        move(*urls, tell=read_adverts)
        with refused("store_moved"):
            current.start("flow")
    read_adverts()
    check(urls[1], app_name)


def test_a_cancel_lets_it_go_on(urls, move, app_name, prefix, old):
    before = {key: old.dump(key) for key in old.keys(prefix + "*")}
    with closing(open_raw(urls[0], app_name)[0]) as source:
        assert source.swap_gate(None, Gate("leaving", "move", "attempt", urls[1]))
    move(*urls, cancel=True)
    assert {key: old.dump(key) for key in old.keys(prefix + "*")} == before
    assert open_store(urls[0], app_name).members() == []
