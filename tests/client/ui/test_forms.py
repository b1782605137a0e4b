from datetime import date
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel

import headrace as hr
from headrace.ui.forms import form_for
from headrace_core.values import Checker


class Size(Enum):
    SMALL = 1
    LARGE = 2


class Address(BaseModel):
    city: str
    floor: int | None = 3


class Order(BaseModel):
    to: Address
    size: Size
    count: int = 1


class Chain(BaseModel):
    rest: "Chain | None"


@pytest.mark.parametrize(
    ("annotation", "control", "typed", "value"),
    [
        (bool, "choice", {"value": "false"}, False),
        (str, "text", {"value": "true"}, "true"),
        (int, "number", {"value": "007"}, 7),
        (float, "number", {"value": ".5"}, 0.5),
        (int | None, "number", {"value": ""}, None),
        (date, "date", {"value": "2030-01-31"}, date(2030, 1, 31)),
        (Literal["1", 1], "choice", {"value": '"1"'}, "1"),
        (Size, "choice", {"value": "2"}, Size.LARGE),
        (list[int], "json", {"value": "[1, 2]"}, [1, 2]),
        (Chain, "group", {"value.0": '{"rest": null}'}, Chain(rest=Chain(rest=None))),
        (Order, "group", {"value.0.0": "Oslo", "value.1": "1"}, Order(to=Address(city="Oslo", floor=None), size=1)),
    ],
)
def test_a_form_gives_a_value_of_its_type(annotation, control, typed, value):
    checker = Checker(annotation)
    form = form_for(checker.schema(), "question")
    assert (form.control, checker.coerce(form.read(typed), "the answer")) == (control, value)


@pytest.mark.parametrize(("annotation", "typed"), [(bool, ""), (int, "many"), (list[int], "[1,")])
def test_what_cannot_be_read_is_never_sent(annotation, typed):
    with pytest.raises(hr.HeadraceError, match="invalid_request"):
        form_for(Checker(annotation).schema(), "question").read({"value": typed})
