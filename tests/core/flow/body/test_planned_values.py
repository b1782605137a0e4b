import copy
import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.bodies import Page, app, echo, flow, number, order, page, plan, refused, text

COMPUTED = "planned_value_computed"


class Pair(NamedTuple):
    left: int
    right: int


class Order(pydantic.BaseModel):
    count: int = 0
    note: str = ""


class Shipment(pydantic.BaseModel):
    order: Order


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("body", "fix"),
    [
        (lambda: 1 if number() else 2, "hr.branch"),
        (lambda: not number(), "hr.branch"),
        (lambda: number() == 1, "hr.branch"),
        (lambda: number() in [1, 2], "hr.branch"),
        (lambda: 1 in page().links, "hr.branch"),
        (lambda: text() in "abc", "hr.apply"),
        (lambda: len(page().links), "hr.apply"),
        (lambda: [number(link) for link in page().links], "hr.each"),
        (lambda: echo(*page().links), "hr.each"),
        (lambda: page().links[1:], "hr.apply"),
        (lambda: page().links[number()], "hr.apply"),
        (lambda: number() + 1, "hr.apply"),
        (lambda: "a" + text(), "hr.apply"),
        (lambda: range(number()), "hr.apply"),
        (lambda: f"{text()}", "format it"),
        (lambda: f"{[text()]}", "format it"),
        (lambda: "%s" % text(), "format it"),  # noqa: UP031
        (lambda: "{}".format(text()), "format it"),  # noqa: UP032
        (lambda: ",".join([text()]), "hr.apply"),
        (lambda: Path("a") / text(), "hr."),
        (lambda: json.dumps({"a": number()}), "hr.apply"),
        (lambda: copy.deepcopy([number()]), "as it is"),
        (lambda: text().upper(), "hr.apply"),
        (lambda: echo().upper(), "hr.apply"),
        (lambda: isinstance(echo(), int), "hr.branch"),
        (lambda: {text(): 1}, "hr.apply"),
        (lambda: Order(count=number()), "hr.apply(Model, field=value)"),
        (lambda: Order(note=text()), "hr.apply(Model, field=value)"),
        (lambda: Shipment(order=echo()), "hr.apply(Model, field=value)"),
        (lambda: echo(Order.model_construct(count=number())), "hr.apply(Order, field=value)"),
        (lambda: echo([Order().model_copy(update={"count": [number()]})]), "hr.apply(Order, field=value)"),
        (lambda: number.options(priority=number())(), "flow's own arguments"),
        (lambda: number.options(timeout=number())(), "flow's own arguments"),
        (lambda: number.options(reads=[text()])(), "flow's own arguments"),
        (lambda: hr.each([1], number, concurrency=number()), "flow's own arguments"),
        (lambda: hr.wait_for(text()), "flow's own arguments"),
        (lambda: hr.branch(True, then=number()), "`lambda`"),
        (lambda: hr.apply(partial(max, number()), 1), "as an argument"),
    ],
)
def test_computing_with_a_planned_value_is_refused(body, fix):
    with refused(COMPUTED, fix, "lambda: "):
        plan(body)


def test_the_refusal_names_the_node_the_path_and_the_operation():
    with refused(COMPUTED, "`root.page.links[0]` was used in arithmetic", "* 2") as caught:
        plan(lambda: page().links[0] * 2)
    assert (caught.value.data["node"], caught.value.data["path"]) == ("root.page", ["links", 0])


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: {"deep": [value]}])
def test_an_apply_function_may_not_capture_one(wrap):
    def body():
        captured = wrap(number())
        return hr.apply(lambda: captured)

    with refused(COMPUTED, "as an argument", "hr.apply"):
        plan(body)


@pytest.mark.parametrize("compute", [lambda value: value + "!", lambda value: value.upper()])
def test_an_except_cannot_swallow_the_refusal(compute):
    def body():
        value = text()
        with suppress(Exception):
            value = compute(value)
        return value

    with refused(COMPUTED, "hr.apply", "lambda value"):
        plan(body)


def test_an_except_cannot_leave_half_an_arm_in_the_plan():
    def body():
        with suppress(ZeroDivisionError):
            return hr.branch(True, then=lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        plan(body)


@app.flow
def lookup():
    return echo()


@app.flow
def or_default(value):
    return 0 if value is None else value


def on_a_variable():
    found = echo()
    return 0 if found is None else found


def on_a_field():
    return echo().owner is not None


def on_an_item():
    return hr.each([None], lambda item: 0 if item is None else 1)


def on_a_splice():
    found = lookup()
    return 0 if found is None else found


def on_a_child():
    return lookup.options(id="c").child() is None


def on_a_parameter():
    return or_default(echo())


@pytest.mark.parametrize("body", [on_a_variable, on_a_field, on_an_item, on_a_splice, on_a_child, on_a_parameter])
def test_a_test_for_none_is_refused(body):
    with refused(COMPUTED, "hr.branch(hr.apply(", " None"):
        plan(body)


def test_match_is_refused():
    def body():
        match echo():
            case None:
                return 1

    with refused(COMPUTED, "hr.branch", "match echo()"):
        plan(body)


def test_real_values_may_be_tested_for_none():
    def body(limit=None):
        previous = None
        for _ in range(2 if limit is None else limit):
            previous = number() if previous is None else number(previous)
        real = or_default(None)
        polled = hr.poll(lambda attempt: number(attempt), until=lambda reading: reading is not None)
        return previous, real is None, hr.apply(lambda previous: echo(previous) is None, polled)

    assert order(body)["number#2"] == {"number"}


def test_a_field_that_the_type_lacks_is_refused():
    with refused("unknown_field", "text", "page().txet"):
        plan(lambda: page().txet)
    with refused("unknown_field", "message", "failure.mesage"):
        plan(lambda: hr.catch(number, lambda failure: failure.mesage))


def test_real_arguments_are_checked_beside_planned_ones():
    @app.action
    def total(prices: list[int], more: list[int]) -> int: ...

    with refused("invalid_payload", "'prices' of total", "total("):
        plan(lambda: total(["1"], [number()]))


def test_a_value_stays_in_its_arm_and_its_plan():
    leaked = []

    def body():
        chosen = hr.branch(True, then=lambda: leaked.append(number()) or leaked[0])
        return chosen, echo(leaked[0])

    with refused("unresolved_reference", "Return it from there", "echo(leaked"):
        plan(body)
    with refused("unresolved_reference", "another plan", "echo(leaked"):
        plan(lambda: echo(leaked[0]))
    assert repr(leaked[0]) == "<planned root.branch.then.number>"


def test_planned_values_travel_inside_containers_and_records():
    def body():
        one = number()
        records = Page(text(), True, [one]), Pair(one, 2), hr.apply(Order, count=one)
        return echo({"records": records, "link": page().links[-1]})

    body = flow(body)
    with Engine(app) as engine:
        assert engine.execute(body) == {"records": (Page("text", True, [1]), Pair(1, 2), Order(count=1)), "link": 2}


def test_inside_apply_or_an_action_an_action_is_its_function():
    @app.action
    def outer() -> int:
        return number(1)

    body = flow(lambda: (hr.apply(lambda n: number(n), outer()), [hr.apply(lambda: i) for i in range(2)]))  # noqa: B023
    with Engine(app) as engine:
        assert engine.execute(body) == (3, [0, 1])
        assert engine.calls(number) == []
