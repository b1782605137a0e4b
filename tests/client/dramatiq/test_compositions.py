"""Pipelines and groups that an action sends, when it is attempted again."""

import dramatiq
import pytest
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits import backends as barriers
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend, StubBackend

import headrace as hr
from headrace.testing import Engine
from headrace_worker.actors.followers import Guard
from tests.client.dramatiq.serving import WAIT

TWICE = hr.Retry(attempts=2, initial=0.01)


class Death:
    """Ends an attempt as it is about to store one message more than `sends`."""

    sends = -1

    def __init__(self, broker):
        self._new_run, broker._new_run = broker._new_run, self

    def __call__(self, actor_name):
        if actor_name == "double":
            self.sends -= 1
            if self.sends == -1:
                raise dramatiq.middleware.MiddlewareError
        return self._new_run(actor_name)


class Shop:
    def __init__(self, broker, results, counts):
        self.results, self.counts, self.death, self.calls = results, counts, Death(broker), []
        for each in Results(backend=results, store_results=True), GroupCallbacks(counts):
            broker.add_middleware(each)
        self.double = dramatiq.actor(lambda n: self.calls.append(n) or 2 * n, actor_name="double")
        self.negate = dramatiq.actor(lambda n: self.calls.append(-n) or -n, actor_name="negate")
        self.done = dramatiq.actor(lambda: self.calls.append("done") or len(self.calls), actor_name="done")

    def group(self, numbers, *, piped=False):
        members = [self.double.message(n) for n in numbers]
        group = dramatiq.group([member | self.negate.message() for member in members] if piped else members)
        group.add_completion_callback(callback := self.done.message())
        return group, callback


@pytest.fixture
def shop(broker):
    return Shop(broker, StubBackend(), barriers.StubBackend())


def is_first_attempt():
    return hr.context().attempt == 1


@pytest.mark.parametrize("has_expired", [False, True])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_pipeline_is_sent_once_and_gives_the_first_attempts_results(app, broker, shop, has_expired, by_hand):
    ids = []

    @app.action(retry=hr.Retry(attempts=2, initial=60))
    def send() -> list:
        pipeline = shop.double.message(1) | shop.double.message() | shop.negate.message()
        broker.enqueue(pipeline.messages[0]) if by_hand else pipeline.run()
        ids.append([message.message_id for message in pipeline.messages])
        assert not is_first_attempt()
        if has_expired:
            shop.results.results.clear()
        return [*pipeline.get_results(), pipeline.get_result(), pipeline.completed_count]

    with Engine(app) as engine:
        assert (engine.execute(send), shop.calls) == ([2, 4, -4, -4, 3], [1, 2, -4])
    assert by_hand or ids[0] == ids[1]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("sends", [0, 2, 4])
@pytest.mark.parametrize("has_expired", [False, True])
def test_a_group_is_sent_once_however_far_the_first_attempt_got(app, shop, piped, sends, has_expired):
    shop.death.sends, sent = sends, []

    @app.action(retry=hr.Retry(attempts=2, initial=60))
    def send() -> None:
        if has_expired:
            shop.results.results.clear(), shop.counts.db.clear()
        sent.append(shop.group([1, 2, 2, 3] if is_first_attempt() else [3, 2, 1, 2], piped=piped))
        sent[-1][0].run()
        assert not is_first_attempt()

    with Engine(app) as engine:
        engine.execute(send)
        engine.advance(1)
        (group, callback), sign = sent[1], -1 if piped else 1
        assert (list(group.get_results()), group.completed_count) == ([6 * sign, 4 * sign, 2 * sign, 4 * sign], 4)
        assert sorted(shop.calls[:-1]) == ([-6, -4, -4, -2] if piped else []) + [1, 2, 2, 3]
        assert (shop.calls[-1], callback.get_result()) == ("done", len(shop.calls))
        assert len(engine.runs(flow="done", text=callback.message_id)) == 1


def test_groups_that_differ_or_are_run_twice_each_get_their_callback(app, shop):
    @app.action(retry=TWICE)
    def send() -> None:
        shop.group([1])[0].run().run()
        shop.group([2] if is_first_attempt() else [2, 3])[0].run()
        assert not is_first_attempt()

    with Engine(app) as engine:
        engine.execute(send)
        engine.advance(1)
    assert sorted(map(str, shop.calls)) == ["1", "1", "2", "2", "3", *["done"] * 4]


def test_a_group_that_is_run_again_after_an_error_sends_only_the_rest(app, shop):
    shop.death.sends = 1

    @app.action
    def send() -> None:
        group, _ = shop.group([1, 2])
        with pytest.raises(dramatiq.middleware.MiddlewareError):
            group.run()
        group.run()

    with Engine(app) as engine:
        engine.execute(send)
        engine.advance(1)
    assert shop.calls == [1, 2, "done"]


@pytest.mark.parametrize("serve", ["headrace worker"], indirect=True)
def test_a_later_attempt_waits_for_a_group_on_redis(app, broker, serve, own_redis):
    shop = Shop(broker, RedisBackend(url=own_redis.url), barriers.RedisBackend(url=own_redis.url))
    shop.death.sends = 5

    @app.action(retry=TWICE)
    def send() -> list:
        group, callback = shop.group(range(1, 11), piped=True)
        group.run(delay=100).wait(timeout=WAIT)
        return [*group.get_results(), callback.get_result(block=True, timeout=WAIT)]

    assert serve(threads=3).start(send).result(30) == [*range(-2, -22, -2), 21]
    broker.join("default", timeout=WAIT)
    assert len(shop.calls) == 21


def test_a_last_member_that_is_processed_twice_sends_the_callback_once(app, broker, shop, monkeypatch):
    count = Guard.after_process_message
    monkeypatch.setattr(Guard, "after_process_message", lambda *a, **k: (count(*a, **k), count(*a, **k)))

    @app.action
    def send() -> None:
        shop.group([1])[0].run()

    with Engine(app) as engine:
        engine.execute(send)
        engine.advance(1)
        assert [run.status().state for run in engine.runs(flow="done")] == ["succeeded"]
    assert shop.calls == [1, "done"]
