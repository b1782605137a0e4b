"""What tests that were written for Dramatiq's `StubBroker` expect."""

import dramatiq
import pytest
from dramatiq.results import ResultFailure, Results, ResultTimeout
from dramatiq.results.backends import StubBackend

import headrace as hr
from headrace.testing import Engine
from tests.client.dramatiq.serving import run_of


def test_join_raises_a_dead_letters_exception(app, broker):
    divisors = [0, 0, 1]
    invert = dramatiq.actor(lambda: 1 / divisors.pop(0), actor_name="invert", max_retries=1)
    with Engine(app) as engine:
        message = invert.send()
        assert broker.dead_letters == []  # It has a retry left.
        for options in {}, {"fail_fast": True}:
            with pytest.raises(ZeroDivisionError):
                broker.join("default", **options)
        broker.join("other")
        broker.join("default", fail_fast=False)
        broker.fail_fast_default = False
        broker.join("default")
        assert [letter.message_id for letter in broker.dead_letters] == [message.message_id]
        run_of(engine, message).retry()
        broker.join("default", fail_fast=True)


def test_dead_letters_leave_out_flows_calls_and_are_flushed(app, broker):
    fail = dramatiq.actor(lambda: 1 / 0, actor_name="fail", max_retries=0)
    with Engine(app) as engine:
        with pytest.raises(hr.RunFailed):
            engine.execute(app.flow(name="failing")(lambda: fail()))
        fail.send()
        assert len(broker.dead_letters) == 1
        broker.flush_all()
        assert broker.dead_letters == []


def test_on_a_real_store_join_raises_no_actors_exception(app, broker, redis_url):
    fail = dramatiq.actor(lambda: 1 / 0, actor_name="fail", max_retries=0)
    with app.serve(redis_url) as client:
        run = run_of(client, fail.send())
        broker.join("default")
        assert run.status().state == "failed"
        with pytest.raises(TypeError, match="needs an open test engine"):
            broker.join("default", fail_fast=True)
        assert not hasattr(broker, "dead_letters")


def test_waiting_for_a_result_moves_the_clock(app, broker):
    broker.add_middleware(Results(backend=StubBackend(), store_results=True))
    invert, hour = dramatiq.actor(lambda n: 1 / n, actor_name="invert", max_retries=0), 3_600_000
    with Engine(app) as engine:
        began, message = engine.now, invert.send_with_options(args=(2,), delay=hour)
        with pytest.raises(ResultTimeout):
            message.get_result(block=True)
        assert message.get_result(block=True, timeout=2 * hour) == 0.5
        assert (engine.now - began).total_seconds() == pytest.approx(3600, abs=60)
        assert (invert.message(4) | invert.message()).run(delay=hour).get_result(block=True, timeout=2 * hour) == 4
        group = dramatiq.group([invert.message(1), invert.message(0)]).run(delay=hour)
        with pytest.raises(ResultFailure):
            group.wait(timeout=2 * hour)
