"""A retry's work grows with the number of tokens, and not with its square."""

import cProfile

import pytest

import headrace as hr
from headrace.testing import Engine


def most_calls(work):
    """Of any one Python function."""
    with cProfile.Profile(builtins=False) as profile:
        work()
    return max(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("style", ["async", "planned"])
def test_twice_the_tokens_take_twice_the_work(app, style):
    echo = app.action(lambda value: value, name="echo")
    charge = app.action(lambda token: None, name="charge", tier="compensable")
    charge.undo(lambda result, token: None)
    ship = app.action(lambda: None, name="ship", tier="irreversible")
    edition = []

    async def awaiting(legs: int):
        await echo(len(edition))
        for n in range(legs):
            await echo(n)
            await echo(f"hook/{await hr.token(f'paid{n}')}")
        await hr.wait_for("go")

    def leg(_):
        with hr.in_order():
            return [charge(hr.token("paid")), ship(), charge(None), hr.wait_for("paid", timeout=5)]

    def planned(legs: int):
        return hr.each(range(legs), leg)

    flow = app.flow(awaiting if style == "async" else planned, name="flow")

    def cost(legs):
        engine = Engine(app)
        run = engine.start(flow, legs)
        engine.advance(6)
        edition.append(None)
        engine.restart()
        return most_calls(lambda: run.retry(replan=style == "async"))

    assert cost(200) < 2.2 * cost(100)
