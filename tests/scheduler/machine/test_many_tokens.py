"""A retry's work grows with the number of tokens, and not with its square."""

import cProfile

import pytest

import headrace as hr
from headrace.testing import Engine


def most_calls(work, *, builtins=False):
    """Of any one function."""
    with cProfile.Profile(builtins=builtins) as profile:
        work()
    return max(entry.callcount for entry in profile.getstats())


@pytest.mark.chaos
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


def test_what_many_tokens_lead_to_is_not_walked_for_each(app):
    echo = app.action(lambda value: value, name="echo")
    count = app.action(lambda values: len(values), name="count")
    ship = app.action(lambda value: None, name="ship", tier="irreversible")

    @app.flow
    def flow(legs: int):
        hooks = count([echo(hr.token(f"paid{n}")) for n in range(legs)])
        shipped = ship(count([echo([hooks, n]) for n in range(legs)]))
        return [shipped, *(hr.ask(f"paid{n}", "Paid?", bool, timeout=5) for n in range(legs))]

    def cost(legs):
        engine = Engine(app)
        run = engine.start(flow, legs)
        engine.advance(6)
        return most_calls(run.retry, builtins=True)

    assert cost(200) < 2.2 * cost(100)
