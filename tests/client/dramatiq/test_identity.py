"""Which of a retried action's messages are those of its earlier attempt."""

from uuid import uuid4

import dramatiq
import pytest
from dramatiq.middleware import GroupCallbacks
from dramatiq.rate_limits import backends as barriers
from dramatiq.results import Results
from dramatiq.results.backends import StubBackend

import headrace as hr
from headrace.testing import Engine

TWICE = hr.Retry(attempts=2, initial=60)


class Tenants(dramatiq.Middleware):
    def __init__(self):
        self.stamp, self.tenant, self.before, self.after = dict, None, [], []

    def before_enqueue(self, broker, message, delay):
        if message.actor_name == "whose":
            message.options.update(self.stamp())
            self.before.append(message.options.get("tenant"))

    def after_enqueue(self, broker, message, delay):
        if message.actor_name == "whose":
            self.after.append(message.options.get("tenant"))

    def before_process_message(self, broker, message):
        self.tenant = message.options.get("tenant")


@pytest.fixture
def tenants(broker):
    tenants = Tenants()
    for each in Results(backend=StubBackend(), store_results=True), GroupCallbacks(barriers.StubBackend()), tenants:
        broker.add_middleware(each)
    dramatiq.actor(lambda: tenants.tenant, actor_name="whose")
    dramatiq.actor(lambda value=None: value, actor_name="echo")
    return tenants


def send(broker, shape, delay=None, **options):
    """Gives the message that has the result."""
    message, echo = broker.get_actor("whose").message_with_options(**options), broker.get_actor("echo")
    if shape == "message":
        return broker.enqueue(message, delay=delay)
    if shape == "pipeline":
        return (message | echo.message()).run(delay=delay).messages[-1]
    group = dramatiq.group([message | echo.message() if shape == "piped group" else message])
    if shape != "plain group":
        group.add_completion_callback(echo.message())
    return group.run(delay=delay).children[0]


SHAPES = pytest.mark.parametrize("shape", ["message", "pipeline", "plain group", "group", "piped group"])


@SHAPES
@pytest.mark.parametrize("by_hook", [False, True])
def test_messages_that_differ_only_in_an_option_are_different_sends(app, broker, tenants, shape, by_hook):
    sent = {}

    @app.action(retry=TWICE)
    def spawn() -> None:
        for tenant in "ab" if hr.context().attempt == 1 else "bc":
            tenants.stamp = {"tenant": tenant}.copy if by_hook else dict
            sent[tenant] = send(broker, shape, **{} if by_hook else {"tenant": tenant})
        assert hr.context().attempt == 2

    with Engine(app) as engine:
        engine.execute(spawn)
        engine.advance(1)
        assert [each.get_result() for each in sent.values()] == ["a", "b", "c"]
        assert (len(engine.runs(flow="whose")), tenants.before, tenants.after) == (3, [*"abbc"], [*"abc"])


@SHAPES
@pytest.mark.parametrize("has_own_id", [False, True])
def test_only_what_is_known_to_differ_on_each_attempt_is_left_out(app, broker, tenants, shape, has_own_id):
    def stamp():
        trace = {"traceparent": str(uuid4())}
        headers = {"_sentry_headers": {"sentry-trace": str(uuid4())}, "options": {"trace_context": trace}, **trace}
        return headers | ({"request": str(uuid4())} if has_own_id else {})

    @app.action(retry=TWICE)
    def spawn() -> None:
        n, nested = hr.context().attempt, broker.get_actor("echo").message().asdict()
        send(broker, shape, delay=None if n == 1 else 5, then=[nested], map=dict.fromkeys("xy" if n == 1 else "yx"))
        assert n == 2

    tenants.stamp = stamp
    with Engine(app) as engine:
        engine.execute(spawn)
        assert len(engine.runs(flow="whose")) == (2 if has_own_id else 1)


@pytest.mark.parametrize("place", ["on_success", "stage", "callback"])
def test_the_options_of_what_follows_a_message_count(app, broker, tenants, place):
    whose, echo, got = broker.get_actor("whose"), broker.get_actor("echo"), []
    for name in "abc":
        dramatiq.actor(lambda *_, name=name: got.append(name), actor_name=name)

    @app.action(retry=TWICE)
    def spawn() -> None:
        for name in "ab" if hr.context().attempt == 1 else "bc":
            last = echo.message_with_options(on_success=name)
            if place == "callback":
                group = dramatiq.group([whose.message()])
                group.add_completion_callback(last)
                group.run()
            else:
                (whose.message() | last).run() if place == "stage" else broker.enqueue(last)
        assert hr.context().attempt == 2

    with Engine(app) as engine:
        engine.execute(spawn)
        engine.advance(1)
    assert sorted(got) == ["a", "b", "c"]
