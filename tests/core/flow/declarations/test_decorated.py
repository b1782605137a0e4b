import functools
import sqlite3
from contextlib import closing

import pytest
from pydantic import Field, validate_call

import headrace as hr
from headrace.testing import Engine
from tests.support.bodies import refused


@pytest.fixture
def app():
    return hr.App("decorated")


def decorator(call):
    return lambda fn: functools.wraps(fn)(lambda *args, **kwargs: call(fn, args, kwargs))


with_db = decorator(lambda fn, args, kwargs: fn(*args, **{"db": "connection"} | kwargs))
shows_call = decorator(lambda fn, args, kwargs: [args, kwargs])


def connected(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        with closing(sqlite3.connect(":memory:")) as connection:
            return fn(connection, *args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    ("args", "kwargs"), [((1,), {}), ((), {"a": 1}), ((1,), {"b": 5}), ((1, 5, 6), {"z": 7}), ((), {})]
)
def test_a_decorator_sees_the_call_as_it_was_written(app, args, kwargs):
    def function(a, b=2, *rest, **named): ...

    action = app.action(shows_call(function), name="action", cache=True)
    flow = app.flow(shows_call(function), name="flow")
    body = app.flow(lambda: [action(*args, **kwargs), flow(*args, **kwargs), flow.child(*args, **kwargs)], name="body")
    with Engine(app) as engine:
        assert engine.execute(action, *args, **kwargs) == [args, kwargs]
        assert engine.execute(body) == [[args, kwargs]] * 3


def test_a_decorator_supplies_an_argument_with_or_without_a_default(app):
    optional = app.action(with_db(lambda row, db=None: [row, db]), name="optional")
    required = app.action(with_db(lambda row, db: [row, db]), name="required")
    with Engine(app) as engine:
        for action in (optional, required):
            assert engine.execute(action, 1) == [1, "connection"]
            assert engine.execute(action, 1, db="mine") == [1, "mine"]
            assert engine.calls(action) == [{"row": 1}, {"row": 1, "db": "mine"}]


def test_a_decorator_supplies_the_first_argument(app):
    @app.action(tier="irreversible", idempotency_key=lambda a: f"key {a}")
    @connected
    def add(connection: sqlite3.Connection, a: int, b: int):
        return connection.execute("select ? + ?", (a, b)).fetchone()[0], hr.context().idempotency_key

    @app.flow
    def twice():
        total = add(1, 2)[0]
        return add(total, total)

    with Engine(app) as engine:
        assert engine.execute(twice) == (6, "key 3")
        assert engine.execute(add, a=1, b=1) == (2, "key 1")


def test_a_wrapper_may_have_parameters_of_its_own(app):
    def save(row: int, db):
        return [row, db]

    listed = app.action(functools.wraps(save)(lambda row: save(row, "db")), name="listed")
    extra = app.action(functools.wraps(save)(lambda *args, dry=False, **kwargs: dry), name="extra")
    with Engine(app) as engine:
        assert engine.execute(listed, 1) == [1, "db"]
        assert engine.execute(extra, 1, 2, dry=True) is True
    with refused("invalid_payload", "It takes (row)", "listed()"):
        app.flow(lambda: listed(), name="short").plan()


def test_a_librarys_decorator_gets_no_defaults_and_keeps_its_positions(app):
    @app.action
    @validate_call
    def page(size: int = Field(default_factory=lambda: 3)) -> int:
        return size

    kind = app.action(functools.singledispatch(lambda value: "any"), name="kind")
    with Engine(app) as engine:
        assert (engine.execute(page), engine.execute(kind, 1)) == (3, "any")


def test_the_decorators_of_an_implementation_and_an_undo_supply_arguments_too(app):
    seen = []

    @app.declare(tier="compensable")
    def save(row, db=None, table="rows"): ...

    save.implement(with_db(lambda row, db=None, table="other": seen.append([db, table])))
    save.undo(with_db(lambda result, db=None: seen.append(db)))
    failing = app.flow(lambda: hr.apply(lambda _: 1 / 0, save(1)), name="failing")
    with Engine(app) as engine:
        assert engine.start(failing).status().state == "failed"
    assert seen == [["connection", "rows"], "connection"]


def test_how_arguments_are_passed_changes_neither_a_run_id_nor_a_plan(app):
    @app.action
    @with_db
    def save(row: int, db=None): ...

    with Engine(app) as engine:
        derived = engine.with_options(run_id=hr.DERIVED)
        assert derived.start(save, 1).id == derived.start(save, row=1).id != derived.start(save, 2).id
        with pytest.raises(hr.HeadraceError, match="'row'"):
            engine.start(save, "one")
    by_position, by_name = app.flow(lambda: save(1), name="a").plan(), app.flow(lambda: save(row=1), name="b").plan()
    assert by_position.nodes == by_name.nodes
