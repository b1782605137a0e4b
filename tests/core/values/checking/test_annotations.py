from __future__ import annotations

import enum
import inspect
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, PositiveInt

from headrace_core.errors import Failure, HeadraceError
from headrace_core.values import MISSING, Checker, Missing, field_type

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


class Options(TypedDict):
    size: int
    day: NotRequired[date]


class Pair(NamedTuple):
    left: int
    right: str = ""


@dataclass
class Tree:
    size: int
    children: list[Tree] = field(default_factory=list)

    @property
    def leaf(self):
        return not self.children


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Names(Box[list[str]]):
    pass


@dataclass
class Job:
    options: Options
    event: threading.Event | None = None


class Order(BaseModel):
    count: PositiveInt
    day: date | None = None


DAY = date(2024, 1, 2)


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "place"),
    [
        (int, 5, "5", ""),
        (int, 5, True, ""),
        (float, 5, True, ""),
        (None, None, 0, ""),
        (date, DAY, datetime(2024, 1, 2), ""),
        (NewType("Id", int), 1, "1", ""),
        (int | None, None, MISSING, ""),
        (Literal[1, "a"], 1, True, ""),
        (Colour, Colour.RED, "red", ""),
        (list[int], [1], (1,), ""),
        (Sequence[int], (1,), [1, True], "[1]"),
        (tuple[int, str], (1, "a"), (1, 2), "[1]"),
        (tuple[int, ...], (), (1, "2"), "[1]"),
        (tuple[()], (), (1,), ""),
        (tuple, (1,), [1], ""),
        (Mapping[str, list[int]], {"a": []}, {"a": [None]}, "['a'][0]"),
        (dict[int, Any], {1: 1}, {"1": 1}, ""),
        (Tree, Tree(1), {"size": 1}, ""),
        (Tree | None, Tree(1, [Tree(2)]), Tree(1, [Tree("2")]), ".children[0].size"),
        (Box[int], Box(1), Box("1"), ".item"),
        (Names, Names(["a"]), Names([1]), ".item[0]"),
        (Pair, Pair(1), Pair(1, 2), ".right"),
        (Options, {"size": 1}, {}, ".size"),
        (Order, Order(count=1), {"count": 1}, ""),
        (threading.Event, threading.Event(), 1, ""),
        (Annotated[int | None, Field(gt=0, strict=True)], None, 0, ""),
        (Annotated[int | float, Field(gt=0, union_mode="smart")], 0.5, 0, ""),
        (list[PositiveInt], [1], [1, 0], "[1]"),
        (Annotated[list[Tree], Field(min_length=1)], [Tree(1)], [], ""),
        (Annotated[str | None, Field(pattern="^a")], "ab", "b", ""),
        (Annotated[Decimal, Field(max_digits=2)], Decimal(10), Decimal(100), ""),
        (HttpUrl, HttpUrl("https://example.com"), "https://example.com", ""),
        (AwareDatetime, datetime(2024, 1, 2).astimezone(), datetime(2024, 1, 2), ""),
    ],
)
def test_checks_are_strict_and_name_the_place(annotation, good, bad, place):
    checker = Checker(annotation)
    checker.check(good, "x")
    assert checker.coerce(good, "x") is good or (annotation, repr(checker.coerce(good))) == (float, "5.0")
    assert isinstance(checker.schema(), dict)
    with pytest.raises(HeadraceError) as caught:
        checker.check(bad, "x", code="invalid_signal")
    assert (caught.value.code, caught.value.message.split()[0]) == ("invalid_signal", f"x{place}")


def test_a_check_leaves_an_iterator_unread():
    numbers = iter([1, 2])
    Checker(Iterable[int]).check(numbers, "x")
    assert list(numbers) == [1, 2]


def test_checking_a_cycle_is_a_refusal():
    tree = Tree(1)
    tree.children.append(tree)
    with pytest.raises(HeadraceError, match="payload_too_deep"):
        Checker(Tree).check(tree, "x")


@pytest.mark.parametrize(
    ("annotation", "data", "expected"),
    [
        (Tree | None, {"size": 1, "children": [{"size": 2}]}, Tree(1, [Tree(2)])),
        (Job, {"options": {"size": 1, "day": "2024-01-02"}}, Job({"size": 1, "day": DAY})),
        (list[Order], [{"count": 1, "day": "2024-01-02"}, {"count": 1, "day": DAY}], [Order(count=1, day=DAY)] * 2),
        (tuple[Colour, Decimal, Path], ["red", "1.10", "a"], (Colour.RED, Decimal("1.10"), Path("a"))),
        (dict[int, set[bytes]], {"1": ["a"]}, {1: {b"a"}}),
        (list[Pair], [[1], {"left": 2, "right": "b"}], [Pair(1), Pair(2, "b")]),
        (list[timedelta], [90, "PT1M"], [timedelta(seconds=90), timedelta(minutes=1)]),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com")),
        (Literal[Colour.RED], "red", Colour.RED),
        (AwareDatetime, "2024-01-02T00:00Z", datetime.fromisoformat("2024-01-02T00:00Z")),
    ],
)
def test_outside_data_is_read_as_json_would_be(annotation, data, expected):
    value = Checker(annotation).coerce(data, "x")
    assert (type(value), value) == (type(expected), expected)


@pytest.mark.parametrize(
    ("annotation", "data", "start"),
    [
        (bool, "yes", "x must be bool"),
        (int, "5", "x must be int"),
        (Order, {"count": "5"}, "x.count is '5'"),
        (Order, {}, "x.count is required"),
        (Tree, {"size": 1, "childs": []}, "x has 'childs'"),
        (list[Tree], [{}], "x[0].size is required"),
        (Colour, "blue", "x is 'blue'"),
        (threading.Event, {}, "x must be Event"),
    ],
)
def test_outside_data_of_the_wrong_type_is_refused(annotation, data, start):
    with pytest.raises(HeadraceError, match="invalid_payload") as caught:
        Checker(annotation).coerce(data, "x")
    assert caught.value.message.startswith(start)


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (str, '"5"', '"5"'),
        (int, "5", 5),
        (int, "007", 7),
        (float, ".5", 0.5),
        (bool, "True", True),
        (int | None, "null", None),
        (Decimal, "1.10", Decimal("1.10")),
        (Path, "2024", Path("2024")),
        (Path, "true", Path("true")),
        (date, "2024-01-02", DAY),
        (timedelta, "90", timedelta(seconds=90)),
        (Colour, "red", Colour.RED),
        (list[Tree], '[{"size": 1}]', [Tree(1)]),
        (Any, "[1]", [1]),
        (Any, "NaN", "NaN"),
        (inspect.Parameter.empty, "plans", "plans"),
    ],
)
def test_command_line_text_is_read_by_the_annotation(annotation, text, expected):
    assert repr(Checker(annotation).parse(text, "x")) == repr(expected)


@pytest.mark.parametrize(("annotation", "text"), [(int, "five"), (int, "1.5"), (list[int], "[1,"), (PositiveInt, "0")])
def test_command_line_text_of_the_wrong_type_is_refused(annotation, text):
    with pytest.raises(HeadraceError, match="invalid_payload"):
        Checker(annotation).parse(text, "x")


def test_schemas_describe_what_json_can_hold():
    assert Checker(list[PositiveInt]).schema() == {"type": "array", "items": {"type": "integer", "exclusiveMinimum": 0}}
    assert Checker(threading.Event).schema() == {}
    assert Checker(Job).schema()["$defs"]["Options"]["required"] == ["size"]
    assert Checker(Order).schema() == Order.model_json_schema()


def test_missing_is_accepted_only_where_the_annotation_allows_it():
    assert all(Checker(hint).accepts_missing for hint in (Any, object, inspect.Parameter.empty, int | Missing))
    assert not any(Checker(hint).accepts_missing for hint in (int, None, int | None, list[Missing]))


def test_plain_annotations_need_no_pydantic():
    source = (
        "import sys; from headrace_core.values import *; from headrace_core.errors import Failure\n"
        "Checker(list[Failure]).check([Failure('a', 'b')]); Checker(int).schema(); Codec().learn(Failure)\n"
        "print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"


@pytest.mark.parametrize(
    ("annotation", "segment", "expected"),
    [
        (Tree | None, "children", list[Tree]),
        (Annotated[Tree, "note"], "size", int),
        (Tree | Pair | Box[str], "item", str),
        (Box[int] | Box[str], "item", int | str),
        (Names, "item", list[str]),
        (Order, "day", date | None),
        (Options, "size", int),
        (Pair, -1, str),
        (tuple[int, str], 1, str),
        (tuple[int, ...], 9, int),
        (Sequence[Tree], 0, Tree),
        (Mapping[str, int], "key", int),
        (Failure, "code", str),
        (dict, "key", Any),
        (Any, "anything", Any),
    ],
)
def test_a_field_has_its_declared_type(annotation, segment, expected):
    assert field_type(annotation, segment) == expected


@pytest.mark.parametrize(
    ("annotation", "segment", "message"),
    [
        (Tree | None, "sise", r"Did you mean 'size'\? Its fields are: size, children.*unknown_field"),
        (Tree, "leaf", "property.*hr.apply.*unknown_field"),
        (tuple[int, str], 2, "2 items.*unknown_field"),
        (list[int], "size", "unknown_field"),
        (int, 0, "unknown_field"),
        (str, "upper", "planned_value_computed"),
        (dict[str, int], "get", "planned_value_computed"),
        (Order, "model_dump", "planned_value_computed"),
    ],
)
def test_a_field_that_the_type_lacks_is_refused(annotation, segment, message):
    with pytest.raises(HeadraceError, match=message):
        field_type(annotation, segment)


def test_a_key_may_be_named_like_a_method():
    assert field_type(dict[str, int], "items", item=True) is int


def test_a_name_that_only_type_checkers_import_costs_one_field_its_type(tmp_path, monkeypatch):
    """Python 3.14 defers annotations by itself, so there they need no quotes and no import."""
    deferring = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    (tmp_path / "deferred_types.py").write_text(
        f"{deferring}import attrs, dataclasses, typing\n"
        + "".join(
            f"{head}:\n    unknown: Absent\n    later: list[Later]\n"
            for head in (
                "@dataclasses.dataclass\nclass Data",
                "@attrs.define\nclass Attrs",
                "class Named(typing.NamedTuple)",
                "class Typed(typing.TypedDict)",
            )
        )
        + "@dataclasses.dataclass\nclass Later:\n    size: int\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import deferred_types as module

    for cls in (module.Data, module.Attrs, module.Named, module.Typed):
        value = Checker(cls).coerce({"unknown": 1, "later": [{"size": 2}]})
        assert value == cls(unknown=1, later=[module.Later(2)])
        with pytest.raises(HeadraceError, match="size must be int"):
            Checker(cls).coerce({"unknown": 1, "later": [{"size": "2"}]})
