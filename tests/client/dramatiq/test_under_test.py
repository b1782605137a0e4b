"""What tests that were written for Dramatiq's `StubBroker` expect."""

from contextvars import ContextVar
from datetime import UTC, datetime

import dramatiq
import pytest
from dramatiq.rate_limits import BucketRateLimiter, WindowRateLimiter
from dramatiq.rate_limits.backends import StubBackend as StubLimits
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


@pytest.mark.parametrize("year", [None, 2001, 2101])
def test_a_message_ages_by_the_virtual_clock(app, broker, year):
    ran, minute = [], 60_000

    @dramatiq.actor(max_age=5 * minute)
    def note(what):
        ran.append(what)
        if what == "again":
            raise dramatiq.Retry(delay=2 * minute)

    with Engine(app, now=year and datetime(year, 1, 1, tzinfo=UTC)) as engine:
        engine.advance(3600)
        late = note.send_with_options(args=("late",), delay=6 * minute)
        note.send_with_options(args=("in time",), delay=4 * minute)
        first = note.message_with_options(args=("first",), max_age=10 * minute, pipe_ignore=True)
        (first | note.message_with_options(args=("second",), pipe_ignore=True)).run(delay=7 * minute)
        broker.join("default", fail_fast=False)
        assert ran == ["in time", "first"]
        assert [letter.args[0] for letter in broker.dead_letters] == ["late", "second"]
        run_of(engine, late).retry()
        engine.execute(app.flow(name="calling")(lambda: note("called")))
        assert ran[2:] == ["late", "called"]

        again = note.send("again")
        broker.join("default", fail_fast=False)
        assert ran.count("again") == 3
        run_of(engine, again).retry()
        broker.join("default", fail_fast=False)
        assert ran.count("again") == 6
        with pytest.raises(hr.RunFailed):
            engine.execute(app.flow(name="retrying")(lambda: note("again")))
        assert ran.count("again") == 9


@pytest.mark.parametrize(
    ("kind", "period"), [(WindowRateLimiter, {"window": 60}), (BucketRateLimiter, {"bucket": 60_000})]
)
def test_a_rate_limit_goes_by_the_virtual_clock(app, broker, kind, period):
    limiter, ran = kind(StubLimits(), "mail", limit=1, **period), []

    @dramatiq.actor(max_retries=5, min_backoff=61_000, max_backoff=200_000)
    def mail():
        with limiter.acquire():
            ran.append(engine.now)

    with Engine(app) as engine:
        mail.send()
        mail.send()
        assert len(ran) == 1
        broker.join("default")
        assert (ran[1] - ran[0]).total_seconds() >= 60


def test_an_actor_does_not_see_its_senders_context_variables(app, broker):
    user, seen = ContextVar("user", default="nobody"), []
    look = dramatiq.actor(lambda: seen.append(user.get()), actor_name="look")
    with Engine(app):
        user.set("ada")
        look.send()
    assert seen == ["nobody"]
