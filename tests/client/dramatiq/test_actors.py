"""Dramatiq's features behave as on its Redis broker."""

import asyncio
import threading
import time

import dramatiq
from dramatiq.middleware import AsyncIO, CurrentMessage, GroupCallbacks, Shutdown, TimeLimit
from dramatiq.rate_limits.backends import StubBackend as Barriers
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend

from headrace.dramatiq import Broker
from headrace.testing import Engine
from tests.client.dramatiq.serving import WAIT, run_of


def test_pipelines_groups_callbacks_and_async_actors(broker, serve):
    for each in (Results(backend=StubBackend()), GroupCallbacks(Barriers()), AsyncIO()):
        broker.add_middleware(each)
    heard = []

    @dramatiq.actor(store_results=True, queue_name="sums")
    async def add(a, b):
        await asyncio.sleep(0)
        return a + b

    @dramatiq.actor
    def hear(*what):
        heard.append(what[-1])

    client = serve()
    assert (add.message(1, 2) | add.message(4)).run().get_result(block=True, timeout=WAIT) == 7
    group = dramatiq.group([add.message(n, n) for n in range(3)])
    group.add_completion_callback(hear.message("all"))
    assert list(group.run().get_results(block=True, timeout=WAIT)) == [0, 2, 4]
    large = add.send_with_options(args=("é" * 100_000, "!"), on_success=hear)
    broker.join("sums", timeout=WAIT)
    broker.join("default", timeout=WAIT)
    assert sorted(heard) == ["all", "é" * 100_000 + "!"]
    assert (run_of(client, large).status().flow, run_of(client, large).status().state) == ("add", "succeeded")


def test_retries_stay_in_one_run_and_a_dead_letter_can_be_retried(broker, serve):
    broker.add_middleware(CurrentMessage())
    seen = []

    @dramatiq.actor(max_retries=2, min_backoff=1, max_backoff=2)
    def flaky(password):
        message = CurrentMessage.get_current_message()
        seen.append((message.queue_name, message.args, message.options.get("retries", 0), "eta" in message.options))
        if len(seen) < 4:
            raise ValueError("not yet")
        return "done"

    client = serve()
    run = run_of(client, flaky.send("hunter2-hunter2"))
    broker.join("default", timeout=WAIT)
    assert (run.status().failure.type, run.nodes()[0].attempts) == ("ValueError", 3)
    assert run.arguments() == {"password": "hunter2-hunter2"}
    run.retry()
    assert run.result(20) == "done"
    assert seen == [("default", ("hunter2-hunter2",), retries, False) for retries in (0, 1, 2, 0)]


def test_a_message_that_cannot_run_is_a_dead_letter(broker, serve):
    next(each for each in broker.middleware if isinstance(each, TimeLimit)).manager.interval = 0.01

    @dramatiq.actor(time_limit=20, max_retries=0)
    def slow():
        for _ in range(2000):
            time.sleep(0.01)

    client = serve()
    messages = [broker.enqueue(dramatiq.Message("default", "missing", (), {}, {})), slow.send()]
    broker.join("default", timeout=WAIT)
    assert [run_of(client, each).status().failure.type for each in messages] == ["ActorNotFound", "TimeLimitExceeded"]


def test_a_stopping_worker_notifies_actors_and_their_messages_come_back(app, broker, redis_url):
    began, endings = threading.Event(), []

    @dramatiq.actor(notify_shutdown=True, min_backoff=1)
    def patient():
        try:
            began.set()
            while not endings:
                time.sleep(0.005)
        except Shutdown:
            endings.append("told")
            raise
        endings.append("finished")

    with app.serve(redis_url):
        patient.send()
        assert began.wait(20)
    with app.serve(redis_url):
        broker.join("default", timeout=WAIT)
    assert endings == ["told", "finished"]


def test_the_test_engine_runs_actors_on_its_own_clock(app):
    broker, got = Broker(app), []
    actor = dramatiq.actor(lambda n: got.append(n), actor_name="note", broker=broker, queue_name="notes")
    with Engine(app):
        actor.send_with_options(args=(2,), delay=3_600_000)
        actor.send(1)
        assert got == [1]
        broker.join("notes")
    assert got == [1, 2]
