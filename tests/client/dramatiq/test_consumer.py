"""What Dramatiq's own worker gets from the broker."""

import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import islice

import dramatiq
import pytest

from headrace.dramatiq import Broker
from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_scheduler.sharded import scheduler_for
from headrace_worker.supervision import stand_in
from tests.client.dramatiq.serving import WAIT, in_thread, run_of
from tests.support.waiting import eventually


def test_a_consumer_that_closes_keeps_what_is_being_processed_and_returns_the_rest(app, broker, redis_url):
    actor = dramatiq.actor(lambda n: None, actor_name="nothing")
    with closing(open_store(redis_url, app.name)) as store, in_thread(scheduler_for(app, store)):
        first, second = broker.consume("default", prefetch=2), broker.consume("default", prefetch=2)
        actor.send(1), actor.send(2)
        kept, returned = (next(filter(None, first)) for _ in range(2))
        first.close()
        first.requeue([returned])
        again = next(filter(None, second))
        assert again.args == returned.args
        second.ack(kept), second.ack(again), second.close()
        broker.join("default", timeout=WAIT)
        assert [member.id[:9] for member in store.members()] == ["scheduler"]


@pytest.mark.parametrize(("verdict", "state"), [("ack", "succeeded"), ("nack", "failed")])
def test_a_verdict_that_is_given_again_changes_nothing(app, broker, redis_url, verdict, state):
    actor = dramatiq.actor(lambda: None, actor_name="nothing")
    with (
        closing(open_store(redis_url, app.name)) as store,
        in_thread(scheduler_for(app, store)),
        closing(broker.consume("default")) as consumer,
        app.connect(redis_url) as client,
    ):
        run, message = run_of(client, actor.send()), next(filter(None, consumer))
        outstanding = [consumer.outstanding_message_count]
        for _ in range(2):
            getattr(consumer, verdict)(message)
            outstanding.append(consumer.outstanding_message_count)
        broker.join("default", timeout=WAIT)
        assert (outstanding, run.status().state, run.nodes()[0].attempts) == ([1, 0, 0], state, 1)


def test_the_messages_of_a_consumer_whose_lease_ends_come_back(app, broker, redis_url):
    actor = dramatiq.actor(lambda n: None, actor_name="nothing")
    with closing(open_store(redis_url, app.name)) as store, in_thread(scheduler_for(app, store)):
        sent = {actor.send(n).message_id for n in range(300)}
        dead, alive = broker.consume("default", prefetch=300), broker.consume("default", prefetch=300)
        assert {message.message_id for message in islice(filter(None, dead), 300)} == sent
        dead._resources.close()
        again = list(islice(filter(None, alive), 300))
        assert {message.message_id for message in again} == sent
        alive.requeue(again), alive.close()


def test_only_the_message_that_kills_its_workers_fails(app, broker, redis_url, monkeypatch):
    monkeypatch.setattr("headrace.dramatiq.consumer._LOOK_SECONDS", 0)
    queues = "default", "other"
    actors = [dramatiq.actor(lambda kills: None, actor_name=queue, queue_name=queue) for queue in queues]

    def live_once():
        """One worker process. It fetches all that it may, and dies if that includes the killer."""
        with closing(Broker(app, redis_url)) as own:
            for actor in actors:
                dramatiq.actor(actor.fn, actor_name=actor.actor_name, queue_name=actor.queue_name, broker=own)
            consumers = [own.consume(queue, prefetch=16, timeout=10) for queue in queues]
            held = [message for each in consumers for message in islice(each, 8) if message]
            if not any(message.args[0] and not message.attempt.task.given_up for message in held):
                for message in held:
                    (message.consumer.nack if message.attempt.task.given_up else message.consumer.ack)(message)
            for consumer in consumers:
                consumer._resources.close()
            eventually(lambda: all(member.id.startswith("scheduler") for member in store.members()))
        return all(run.status().state in ("succeeded", "failed") for run in runs)

    with (
        closing(open_store(redis_url, app.name)) as store,
        in_thread(scheduler_for(app, store)),
        app.connect(redis_url) as client,
    ):
        sent = [actors[0].send(True), *(actor.send(False) for actor in actors for _ in range(3))]
        runs = [run_of(client, message) for message in sent]
        eventually(live_once, timeout=30)
        assert [run.status().state for run in runs] == ["failed"] + ["succeeded"] * 6


_FREEZING_WORKER = """
import ctypes, sys, dramatiq, headrace, headrace.dramatiq

broker = headrace.dramatiq.Broker(headrace.App(sys.argv[1]), sys.argv[2], heartbeat_timeout=int(sys.argv[3]))

@dramatiq.actor(broker=broker)
def freeze():
    print("frozen", flush=True)
    ctypes.PyDLL(None).sleep(60)

dramatiq.Worker(broker, worker_threads=1).start()
freeze.send()
sys.stdin.read()
"""


@pytest.mark.chaos
@pytest.mark.parametrize("heartbeat_timeout", [60_000, 12_000])
def test_a_frozen_worker_keeps_its_message_until_it_dies_or_times_out(app, broker, redis_url, heartbeat_timeout):
    dramatiq.actor(lambda: None, actor_name="freeze")
    command = [sys.executable, "-c", _FREEZING_WORKER, app.name, redis_url, str(heartbeat_timeout)]
    with (
        closing(open_store(redis_url, app.name)) as store,
        in_thread(scheduler_for(app, store)),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker,
        ExitStack() as stack,
    ):
        stack.callback(worker.kill)
        assert worker.stdout.readline() == b"frozen\n"
        other = stack.enter_context(closing(broker.consume("default", timeout=100)))
        past_lease = store.now() + fleet.LEASE_SECONDS + 3
        while store.now() < past_lease:
            assert next(other) is None
        if heartbeat_timeout == 60_000:
            worker.kill()
        other.ack(eventually(lambda: next(other), timeout=15))


def test_a_side_process_renews_the_lease_of_a_member_that_falls_silent(app, redis_url):
    with closing(open_store(redis_url, app.name)) as store:
        store.renew("silent", 0, fleet.advertise("worker"))
        stand_in.tell(beat := stand_in.Beat(redis_url, app.name, "silent", 60))
        eventually(lambda: store.members()[0].alive)
        stand_in.tell(beat._replace(patience=0))


def test_dramatiqs_worker_keeps_an_acknowledgement_through_an_outage(app, own_redis):
    broker, calls = Broker(app, own_redis.url), []

    @dramatiq.actor(broker=broker)
    def work(n):
        calls.append(n)
        if n == 1:
            own_redis.stop()
            calls.append("stopped")

    worker = dramatiq.Worker(broker, worker_threads=1, worker_timeout=50)
    with closing(broker), closing(open_store(own_redis.url, app.name)) as store, in_thread(scheduler_for(app, store)):
        worker.start()
        work.send(1)
        eventually(lambda: "stopped" in calls)
        worker.join()
        own_redis.start()
        work.send(2)
        broker.join("default", timeout=WAIT)
        worker.stop()
    assert calls == [1, "stopped", 2]


def test_a_worker_warns_once_for_all_its_queues_that_no_scheduler_is_running(broker, monkeypatch, caplog):
    monkeypatch.setattr("headrace_worker.scheduler_watch._LOOK_SECONDS", 0)
    monkeypatch.setattr("headrace_worker.scheduler_watch._SECONDS_PER_MEMBER", 0)
    monkeypatch.setattr("headrace_worker.scheduler_watch._ABSENT_SECONDS", 0)
    for queue in "default", "other":
        with closing(broker.consume(queue, timeout=10)) as consumer:
            assert next(consumer) is None
    assert caplog.text.count("no scheduler is running") == 1
