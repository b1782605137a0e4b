from dataclasses import dataclass, field
from datetime import UTC, datetime

import pydantic
import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.bodies import app, echo, flow, number, plan, text


class Payment(pydantic.BaseModel):
    cents: int = pydantic.Field(gt=0)


@dataclass
class Login:
    user: str
    password: str
    pin: int = field(repr=False)
    key: pydantic.SecretStr


def priced(cents) -> Payment:
    return Payment(cents=cents)


def postponed(cents) -> "Payment":
    return Payment(cents=cents)


def test_keywords_reach_the_function_in_their_order():
    body = flow(lambda: hr.apply(lambda *values, **named: (values, [*named.items()]), {"a": 1}, z=number(), fn=text()))
    with Engine(app, forgetful=True) as engine:
        assert engine.execute(body) == (({"a": 1},), [("z", 1), ("fn", "text")])


def test_a_model_is_validated_before_an_action_gets_it():
    good, bad = (
        flow(lambda: echo(hr.apply(Payment, cents=number()).cents)),
        flow(lambda: echo(hr.apply(Payment, cents=echo(-1)))),
    )
    with Engine(app) as engine:
        assert engine.execute(good) == 1
        failure = engine.start(bad).status().failure
    assert (failure.code, failure.type) == ("apply_failed", "ValidationError")


def test_a_flow_cannot_return_a_model_that_was_never_validated():
    with pytest.raises(hr.HeadraceError, match="would never validate"):
        plan(lambda: Payment.model_construct(cents=number()))


@pytest.mark.parametrize("fn", [Payment, priced, postponed])
def test_the_fields_of_a_declared_result_are_checked_in_the_plan(fn):
    with pytest.raises(hr.HeadraceError, match="Did you mean 'cents'"):
        plan(lambda: hr.apply(fn, cents=number()).cent)


def test_the_name_of_a_keyword_is_part_of_the_key():
    assert plan(lambda: hr.apply(dict, a=number())).digest != plan(lambda: hr.apply(dict, b=number())).digest
    assert plan(lambda: hr.apply(dict, a=number())).digest != plan(lambda: hr.apply(dict, {"a": number()})).digest


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (Payment(cents=1), "Payment(cents=1)"),
        (
            Login("ada", "hunter2", 7, pydantic.SecretStr("s3")),
            "Login(user='ada', password=…, pin=…, key=SecretStr('**********'))",
        ),
        (pydantic.HttpUrl("https://ada:pw@a.example"), "HttpUrl('https://…@a.example/')"),
        (datetime(2030, 1, 2, 3, 4, 5, 6, UTC), "datetime(…)"),
    ],
)
def test_a_drawing_shortens_records_field_by_field_and_hides_their_secrets(value, shown):
    assert f"={shown})" in plan(lambda: echo(value)).nodes[0].label


def test_a_drawing_hides_a_secret_keyword():
    assert "hunter2" not in plan(lambda: hr.apply(dict, password="hunter2")).tree()
