"""`before_enqueue` and `after_enqueue`, for the messages that nobody sent."""

import dramatiq
import pytest
from dramatiq.middleware import CurrentMessage, MiddlewareError

import headrace as hr
from headrace.testing import Engine


class Stamp(dramatiq.Middleware):
    def __init__(self):
        self.seen = []

    def before_enqueue(self, broker, message, delay):
        self.seen.append("before")
        message.options.setdefault("request_id", "r1")
        if message.kwargs.get("refuse"):
            raise MiddlewareError("not this one")
        message.kwargs.get("items", []).append("added")

    def after_enqueue(self, broker, message, delay):
        self.seen.append("after")

    def before_process_message(self, broker, message):
        self.seen.append(message.options["request_id"])


@pytest.fixture
def stamp(broker):
    broker.add_middleware(stamp := Stamp())
    broker.add_middleware(CurrentMessage())
    return stamp


@pytest.fixture
def check_calls(app, stamp):
    tries = []

    @dramatiq.actor(min_backoff=1, max_backoff=2)
    def read(refuse):
        tries.append(CurrentMessage.get_current_message().options["request_id"])
        return 1 // (len(tries) - 1)

    @app.flow
    def calls(refuse: bool) -> int:
        return read(refuse=refuse)

    def check(client):
        assert client.start(calls, False).result(20) == 1
        assert stamp.seen == ["before", "after", "r1"] * 2
        stamp.seen.clear()
        with pytest.raises(hr.RunFailed, match="not this one"):
            client.start(calls, True).result(20)
        assert (stamp.seen, tries) == (["before", "r1"], ["r1", "r1"])

    return check


def test_a_flows_call_is_enqueued_once_for_each_attempt(check_calls, serve):
    check_calls(serve())


def test_so_it_is_in_the_engine(app, check_calls):
    with Engine(app):
        check_calls(app.client)


@pytest.mark.parametrize("serve", ["headrace worker"], indirect=True)
@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_an_action_gets_them_and_they_change_nothing_for_it(app, stamp, serve, caplog, name):
    @app.action
    def plain(items: list[str], refuse: bool) -> list[str]:
        return items

    @app.action
    async def awaiting(items: list[str], refuse: bool) -> list[str]:
        return items

    client = serve()
    assert client.start(name, items=["own"], refuse=False).result(20) == ["own"]
    assert stamp.seen == ["before", "after", "r1"]
    assert "Unexpected failure" not in caplog.text
    assert client.start(name, items=["own"], refuse=True).result(20) == ["own"]
    assert "Unexpected failure in before_enqueue" in caplog.text
