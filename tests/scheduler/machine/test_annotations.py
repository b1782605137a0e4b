"""Annotations hold between nodes too, where a type checker may never have looked."""

import enum
from typing import Literal

import pytest

import headrace as hr
from headrace.testing import Engine


@pytest.fixture
def shop(app):
    app.charged = []
    app.amount = app.action(name="amount")(lambda: "12")

    @app.action(tier="irreversible")
    def charge(cents: int) -> None:
        app.charged.append(cents * 3)

    @app.flow
    def charging(cents: int) -> None:
        return charge(cents)

    return app


@pytest.mark.parametrize("way", ["call", "child", "to"])
def test_a_planned_argument_of_the_wrong_type_never_reaches_the_action(shop, way):
    charging = shop.flows["charging"]
    passing = {"call": charging, "child": charging.child, "to": charging.to}[way]
    flow = shop.flow(name="pay")(lambda: passing(shop.amount()))
    with pytest.raises(hr.RunFailed, match=r"argument 'cents' .* must be int") as failed:
        Engine(shop).execute(flow)
    assert (failed.value.code, shop.charged) == ("invalid_payload", [])


def test_a_forgotten_return_is_refused(shop):
    @shop.flow
    def forgetful() -> int:
        with hr.in_order():
            shop.amount()

    with pytest.raises(hr.HeadraceError, match="`return` missing") as refused:
        forgetful.plan()
    assert refused.value.code == "invalid_result"


@pytest.mark.parametrize("kind", [str, Literal["yes", "no"], enum.Enum("Verdict", "YES NO")])
def test_an_answer_that_is_always_true_is_no_condition(app, kind):
    flow = app.flow(name="ship")(lambda: hr.branch(hr.ask("go", "Ship?", kind), then=lambda: "shipped"))
    with pytest.raises(hr.HeadraceError, match="even a no would count"):
        flow.plan()


def test_another_runs_ending_is_only_an_exception_to_the_action_that_meets_it(app):
    @app.action
    def watch() -> None:
        raise hr.RunCancelled("another")

    flow = app.flow(name="careful")(lambda: hr.catch(watch, lambda failure: failure.type, errors=hr.RunCancelled))
    assert Engine(app).execute(flow) == "RunCancelled"
