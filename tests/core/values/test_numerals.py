from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, RootModel, create_model
from typing_extensions import TypedDict

from headrace_core.errors import HeadraceError
from headrace_core.values import Checker, Codec, canonical
from headrace_core.values.numerals import load_json


@dataclass
class Line:
    price: Decimal


class Pair(NamedTuple):
    weight: float
    price: Decimal


class Entry(TypedDict):
    price: Decimal


class Aliased(BaseModel):
    price: Decimal = Field(validation_alias=AliasChoices("cost", AliasPath("costs", 0)))


class Money(BaseModel):
    kind: Literal["money"]
    size: Decimal


class Mass(BaseModel):
    kind: Literal["mass"]
    size: float


SHAPES = [
    (Decimal, "N", lambda v: v, Decimal),
    (Decimal | None, "N", lambda v: v, Decimal),
    (Annotated[Decimal, Field(gt=0)], "N", lambda v: v, Decimal),
    (list[Decimal | str], "[N]", lambda v: v[0], Decimal),
    (dict[str, Decimal], '{"a": N}', lambda v: v["a"], Decimal),
    (tuple[float, Decimal], "[N, N]", lambda v: v[1], Decimal),
    (Line, '{"price": N}', lambda v: v.price, Decimal),
    (Pair, "[N, N]", lambda v: v.price, Decimal),
    (Entry, '{"price": N}', lambda v: v["price"], Decimal),
    (Aliased, '{"cost": N}', lambda v: v.price, Decimal),
    (Aliased, '{"costs": [N]}', lambda v: v.price, Decimal),
    (RootModel[list[Decimal]], "[N]", lambda v: v.root[0], Decimal),
    (Money | Mass, '{"kind": "money", "size": N}', lambda v: v.size, Decimal),
    (Money | Mass, '{"kind": "mass", "size": N}', lambda v: v.size, float),
    (Pair, "[N, N]", lambda v: v.weight, float),
    (float, "N", lambda v: v, float),
    (Any, '{"a": [N]}', lambda v: v["a"][0], float),
    (list[float], "[N]", lambda v: v[0], float),
    (dict, '{"a": N}', lambda v: v["a"], float),
]


@pytest.mark.parametrize(
    "number", ["1.123456789012345678", "19.90", "20.0", "1E+3", "123456789012345678901234567890.5"]
)
@pytest.mark.parametrize(("annotation", "shape", "find", "cls"), SHAPES)
def test_a_number_keeps_its_digits_for_a_decimal_and_is_else_a_plain_float(annotation, shape, find, cls, number):
    text, codec, checker = shape.replace("N", number), Codec(), Checker(annotation)
    in_model = Checker(create_model("Holder", held=(annotation, ...))).parse(f'{{"held": {text}}}').held
    sent = codec.decode(codec.encode(load_json(text)))
    for found in map(find, (checker.parse(text), checker.coerce(sent), in_model)):
        assert (type(found), str(found)) == (cls, str(cls(number)))


def test_a_long_whole_number_is_exact_and_a_duration_is_still_seconds():
    assert Checker(Money).parse(f'{{"kind": "money", "size": {10**30 + 1}}}').size == 10**30 + 1
    assert Checker(timedelta).coerce(load_json("1.50")) == timedelta(seconds=1.5)


@pytest.mark.parametrize(("annotation", "text"), [(str, "1.50"), (int, "1.50"), (Decimal, "1e" + "9" * 30)])
def test_a_number_is_refused_where_it_does_not_fit(annotation, text):
    with pytest.raises(HeadraceError, match="invalid_payload"):
        Checker(annotation).coerce(load_json(text))


def test_payloads_that_round_to_one_float_get_different_ids():
    assert canonical(load_json("12345678901234567.89")) != canonical(load_json("12345678901234567.88"))
    assert canonical(load_json("19.90")) == canonical(19.9)
