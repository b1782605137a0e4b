"""Cached actions that use actors."""

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker

import headrace as hr
from headrace.dramatiq import Broker
from headrace.testing import Engine
from headrace_core.fingerprint import fingerprint


@pytest.mark.parametrize(("use", "attempts"), [("call", 1), ("fn", 1), ("generic", 1), ("send", 2)])
def test_an_action_that_uses_an_actor_is_cached_unless_it_sends(app, broker, use, attempts):
    rate = dramatiq.actor(lambda n: 2 * n, actor_name="rate", max_retries=1, throws=(KeyError,))

    class Rate(dramatiq.GenericActor):
        def perform(self, n):
            return 2 * n

    @app.action(cache=True)
    def score(use: str) -> None:
        {"call": rate, "fn": rate.fn, "generic": Rate, "send": rate.send}[use](1)

    with Engine(app) as engine:
        engine.execute(score, use), engine.execute(score, use)
        assert (engine.calls(score), engine.calls(rate)) == (attempts, 2 if use == "send" else 0)


def test_an_actor_counts_by_its_function_and_options(broker):
    def digest(fn, **options):
        rate = dramatiq.actor(fn, actor_name="rate", broker=Broker(hr.App("shop")), **options)
        return fingerprint(lambda: rate(1)).digest

    def generic(factor):
        dramatiq.set_broker(Broker(hr.App("shop")))

        class Rate(dramatiq.GenericActor):
            def perform(self, n):
                return factor * n

        return fingerprint(lambda: Rate(1)).digest

    assert digest(lambda n: 2 * n) == digest(lambda n: 2 * n)
    assert len({digest(lambda n: 2 * n), digest(lambda n: 3 * n), digest(lambda n: 2 * n, max_retries=1)}) == 3
    assert generic(2) == generic(2) != generic(3)


def test_what_a_cache_hit_could_get_wrong_is_not_fingerprinted(broker):
    own = dramatiq.actor(lambda: None, actor_name="own")
    other = dramatiq.actor(lambda: None, actor_name="other", broker=StubBroker())
    for fn in lambda: other.send(), lambda: own.broker.get_actor("any")():
        with pytest.raises(hr.HeadraceError, match="no identity"):
            fingerprint(fn)
