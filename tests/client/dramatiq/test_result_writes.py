"""Results that `headrace worker` stores together, since their backend is on the store's server."""

import dramatiq
import pytest
import redis
from dramatiq.results import ResultMissing, Results
from dramatiq.results.backends import RedisBackend

from headrace.dramatiq.redis_backend import writes
from tests.client.dramatiq.serving import WAIT, run_of


@pytest.fixture
def redis_url(own_redis):
    return own_redis.url


@pytest.fixture
def double(broker):
    broker.add_middleware(Results(backend=RedisBackend(client=broker.client)))
    yield dramatiq.actor(lambda n: 2 * n, actor_name="double", store_results=True)
    broker.client.close()


@pytest.fixture
def client(app, double, redis_url):
    with app.serve(redis_url, threads=1) as client:
        assert run_of(client, double.send(0)).result(20) == 0  # The first result is always stored at once.
        yield client


def test_they_share_writes_and_are_there_once_their_runs_have_ended(broker, client, double):
    client.pause_queue("default")
    messages = [double.send(n) for n in range(200)]
    client.resume_queue("default")
    broker.join("default", timeout=WAIT)
    assert [message.get_result() for message in messages] == list(range(0, 400, 2))
    assert broker.client.info("commandstats")["cmdstat_exec"]["calls"] < 200
    assert 0 < broker.client.pttl(broker.get_results_backend().build_message_key(messages[-1])) <= 600_000


def test_a_result_is_stored_before_the_next_message_is_sent(broker, client, double, monkeypatch):
    seen, enqueue = [], broker.enqueue
    first, *_ = (pipeline := double.message(1) | double.message()).messages
    monkeypatch.setattr(broker, "enqueue", lambda message, **_: seen.append(first.get_result()) or enqueue(message))
    enqueue(first)
    assert (pipeline.get_result(block=True, timeout=WAIT), seen) == (4, [2])


def test_a_write_that_meets_an_outage_is_repeated(client, double, monkeypatch):
    errors, replies_to = [redis.ConnectionError()], writes.replies_to

    def failing(*args):
        if errors:
            raise errors.pop()
        return replies_to(*args)

    monkeypatch.setattr(writes, "replies_to", failing)
    run = run_of(client, message := double.send(1))
    assert (run.result(20), message.get_result(), run.nodes()[0].attempts, errors) == (2, 2, 1, [])


def test_a_result_that_is_refused_is_logged_and_costs_no_other(broker, client, double, caplog):
    client.pause_queue("default")
    messages = [double.send(n) for n in range(20)]
    refused = messages.pop(10)
    allowed = (f"~{broker.get_results_backend().build_message_key(each)}" for each in messages)
    broker.client.execute_command("ACL", "SETUSER", "default", "resetkeys", "~*:*", *allowed)
    client.resume_queue("default")
    broker.join("default", timeout=WAIT)
    broker.client.execute_command("ACL", "SETUSER", "default", "allkeys")
    assert [each.get_result() for each in messages] == [2 * each.args[0] for each in messages]
    assert run_of(client, refused).result(20) == 20
    assert "the result backend refused a result" in caplog.text
    with pytest.raises(ResultMissing):
        refused.get_result()
