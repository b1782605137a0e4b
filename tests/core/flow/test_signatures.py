from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.bodies import refused

if TYPE_CHECKING:
    from decimal import Decimal


@pytest.fixture
def app():
    return hr.App("signatures")


def test_every_kind_of_parameter_reaches_the_action(app):
    @app.action
    def gather(first: int, /, second: int = 2, *rest: int, flag: bool = False, **named: int) -> list:
        return [first, second, rest, flag, named]

    @app.flow
    def spread(*numbers: int, **named: int):
        one = gather(1)[0]
        return gather(one, *numbers, one, flag=True, z=one, **named)

    with Engine(app) as engine:
        assert engine.execute(spread, 5, 6, a=7) == [1, 5, (6, 1), True, {"a": 7, "z": 1}]
        with pytest.raises(hr.HeadraceError, match="'numbers'"):
            engine.start(spread, "5")


def test_keyword_and_positional_calls_make_one_plan(app):
    add = app.action(lambda a, b: a + b, name="add")
    calls = [lambda: add(1, 2), lambda: add(1, b=2), lambda: add(b=2, a=1)]
    assert len({app.flow(call, name=f"f{n}").plan().nodes[0].key for n, call in enumerate(calls)}) == 1
    with refused("invalid_payload", "It takes (a, b)", "add(1)"):
        app.flow(lambda: add(1), name="short").plan()


def test_postponed_annotations_may_name_local_classes_and_names_for_type_checkers(app):
    @dataclass
    class Point:
        x: int

    @app.action
    def move(point: Point, by: Decimal | None = None) -> Point:
        return Point(point.x + 1)

    with Engine(app) as engine:
        assert engine.execute(move, Point(1)) == Point(2)
    with refused("unknown_field", "Point", ").y"):
        app.flow(lambda: move(Point(1)).y, name="f").plan()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [({"size": 1, "sise": 2}, "no parameter 'sise'"), ({"deep": True}, "required argument: 'size'")],
)
def test_untyped_arguments_must_fit_keyword_only_parameters(app, arguments, problem):
    @app.flow
    def scan(*rest: int, size: int, deep: bool = False):
        return size

    assert scan.signature.coerce({"size": 1}) == {"size": 1}
    with pytest.raises(hr.HeadraceError, match=problem) as caught:
        scan.signature.coerce(arguments)
    assert caught.value.code == "invalid_payload"
