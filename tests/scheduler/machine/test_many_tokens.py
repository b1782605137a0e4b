"""A retry's work grows with the number of tokens, and not with its square."""

import cProfile

import pytest

import headrace as hr
from headrace.testing import Engine


def calls_made(work):
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("style", ["async", "planned"])
def test_twice_the_tokens_take_twice_the_work(app, style):
    echo = app.action(lambda value: value, name="echo")
    charge = app.action(lambda token: None, name="charge", tier="compensable")
    charge.undo(lambda result, token: None)
    edition = []

    async def awaiting(legs: int):
        await echo(len(edition))
        for n in range(legs):
            await echo(n)
            await echo(f"hook/{await hr.token(f'paid{n}')}")
        await hr.wait_for("go")

    def planned(legs: int):
        return hr.each(range(legs), lambda _: [charge(hr.token("paid")), hr.wait_for("paid")])

    flow = app.flow(awaiting if style == "async" else planned, name="flow")

    def cost(legs):
        engine = Engine(app)
        run = engine.start(flow, legs)
        edition.append(None)
        return calls_made(lambda: run.retry(replan=True))

    assert cost(200) < 2.2 * cost(100)
