from datetime import date
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel

import headrace as hr
from headrace.ui.forms.form import Form
from headrace.ui.forms.schemas import field_for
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


class Letter(BaseModel):
    greeting: str = "Dear you"
    copies: int = 1
    to: list[str] = ["ana"]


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
        (list[int], "rows", {"value.10#": "", "value.10": "2", "value.9#": "", "value.9": "1", "value.3": "0"}, [1, 2]),
        (dict[str, int], "rows", {"value.0#": "", "value.0.0": "a", "value.0.1": "1"}, {"a": 1}),
        (tuple[int, str], "group", {"value.0": "1", "value.1": "a"}, (1, "a")),
        (list[int] | str, "json", {"value": "[1, 2]"}, [1, 2]),
        (Letter, "group", {"value.0": "", "value.1": "2"}, Letter(greeting="", copies=2, to=[])),
        (Chain, "group", {"value.0.0#": ""}, Chain(rest=Chain(rest=None))),
        (
            Order,
            "group",
            {"value.0.0": "Oslo", "value.0.1": "", "value.1": "1"},
            Order(to=Address(city="Oslo", floor=None), size=1),
        ),
    ],
)
def test_a_form_gives_a_value_of_its_type(annotation, control, typed, value):
    checker = Checker(annotation)
    form = Form(field_for(checker.schema(), "question"), typed)
    assert (form.root.control, checker.coerce(form.read(), "the answer")) == (control, value)


def test_an_untouched_form_gives_the_defaults_that_it_shows():
    form = Form(field_for(Checker(Letter).schema(), "question"))
    assert form.read() == Letter().model_dump()


@pytest.mark.parametrize(
    ("annotation", "typed", "marked"),
    [
        (bool, {"value": ""}, "value"),
        (float, {"value": "1_000"}, "value"),
        (list[int] | str, {"value": "[1,"}, "value"),
        (Letter, {"value.1": ""}, "value.1"),
        (dict[str, str], {"value.0#": "", "value.1#": ""}, "value.1"),
    ],
)
def test_what_cannot_be_read_is_marked_and_never_sent(annotation, typed, marked):
    form = Form(field_for(Checker(annotation).schema(), "question"), typed)
    with pytest.raises(hr.HeadraceError, match="invalid_request"):
        form.read()
    assert list(form.mistakes) == [marked]


def test_a_refusal_by_the_type_itself_is_marked_at_its_field():
    checker = Checker(Order)
    form = Form(field_for(checker.schema(), "question"))
    with pytest.raises(hr.HeadraceError) as raised:
        checker.coerce({"to": {"city": 5}, "size": 1}, "the answer")
    form.refused(raised.value)
    assert list(form.mistakes) == ["value.0.0"]
