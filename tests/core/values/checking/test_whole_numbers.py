from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import BaseModel, Field

from headrace_core.errors import HeadraceError
from headrace_core.values import Checker
from headrace_core.values.numerals import load_json


class Level(IntEnum):
    HIGH = 2


class Size(Enum):
    LARGE = 2


@dataclass
class Line:
    count: int


class Order(BaseModel):
    count: int = Field(gt=0)
    lines: list[Line] = []
    level: Level | None = None
    kind: Literal[1, 2] = 1
    either: int | float = 0
    anything: Any = None


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (int, "2.0", 2),
        (int, "-0.00", 0),
        (int, "1e3", 1000),
        (int, "9007199254740993.0", 9007199254740993),
        (int | None, "2.0", 2),
        (int | float, "2.0", 2.0),
        (int | Decimal, "2.0", Decimal("2.0")),
        (Annotated[int, Field(gt=1)], "2.0", 2),
        (Literal[1, 2], "2.0", 2),
        (Level, "2.0", Level.HIGH),
        (Size, "2.0", Size.LARGE),
        (dict[str, tuple[Line, int]], '{"a": [{"count": 2.0}, 3.0]}', {"a": (Line(2), 3)}),
        (
            Order,
            '{"count": 2.0, "lines": [{"count": 1e1}], "level": 2.0, "kind": 2.0, "either": 2.0, "anything": 2.0}',
            Order(count=2, lines=[Line(10)], level=Level.HIGH, kind=2, either=2.0, anything=2.0),
        ),
    ],
)
def test_a_whole_number_with_a_point_is_an_int(annotation, text, value):
    checker = Checker(annotation)
    assert repr(checker.parse(text)) == repr(checker.coerce(load_json(text))) == repr(value)


@pytest.mark.parametrize("text", ["2.5", "2.0000000000000000001", "1e-400", "1e999", "NaN", '"2.0"'])
@pytest.mark.parametrize(("annotation", "around"), [(int, "%s"), (Literal[2], "%s"), (Order, '{"count": %s}')])
def test_a_fraction_is_still_refused(annotation, around, text):
    with pytest.raises(HeadraceError, match="invalid_payload"):
        Checker(annotation).coerce(load_json(around % text))


def test_in_python_a_float_is_no_int():
    with pytest.raises(HeadraceError, match="must be int"):
        Checker(int).check(2.0)


class Span(TypedDict):
    seconds: float
    count: int


@dataclass
class Pause:
    seconds: float


class Timing(BaseModel):
    seconds: float


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (float, "2", 2.0),
        (float, "9007199254740993", 9007199254740993),
        (float | None, "2", 2.0),
        (float | int, "2", 2),
        (Any, "2", 2),
        (Annotated[float, Field(gt=1)], "2", 2.0),
        (dict[str, list[float]], '{"a": [1, 2.5]}', {"a": [1.0, 2.5]}),
        (list[float] | list[int], "[1]", [1]),
        (tuple[int, float], "[1, 2]", (1, 2.0)),
        (Span, '{"count": 1, "seconds": 2}', {"count": 1, "seconds": 2.0}),
        (Pause, '{"seconds": 2}', Pause(2.0)),
        (Timing, '{"seconds": 2}', Timing(seconds=2.0)),
    ],
)
def test_a_whole_number_is_a_float_where_only_that_will_do(annotation, text, value):
    checker = Checker(annotation)
    assert repr(checker.parse(text)) == repr(checker.coerce(load_json(text))) == repr(value)
