from dataclasses import dataclass

import pytest

import headrace as hr
from headrace_core.flow.planning.build import build, reference_only
from tests.support.bodies import app, echo, flow, number, page, plan, refused, text


@app.flow
def article(topic: str):
    draft = page()
    return hr.branch(draft.long, then=lambda: echo(draft.text, topic), otherwise=lambda: "too short")


def keys(plan):
    return [node.key for node in plan.nodes]


def test_a_plans_digest_is_pinned_and_follows_its_arguments():
    assert article.plan("a").digest == "d56fa4307493ae543801fd47fb7d3a5719ec50487d7d72008ac73fc5d821f349"
    assert article.plan(topic="a").digest == article.plan("a").digest != article.plan("b").digest


def test_ids_and_priorities_change_the_digest_and_no_key():
    options = {}
    body = flow(lambda: echo(number.options(**options)(1)))
    plans = [body.plan()]
    for change in ({"id": "renamed"}, {"priority": 3}):
        options |= change
        plans.append(body.plan())
    assert keys(plans[0]) == keys(plans[1]) == keys(plans[2])
    assert len({each.digest for each in plans}) == 3


def test_an_edit_rekeys_what_is_below_it_only():
    body = flow(lambda n: [echo(number(n)), text()])
    assert [a == b for a, b in zip(keys(body.plan(1)), keys(body.plan(2)), strict=True)] == [False, False, True, False]


def test_the_tree_shows_conditions_and_arms_that_only_give_a_value():
    tree = article.plan("plans").tree()
    assert "if <page.long>" in tree
    assert "echo(value=<page.text>, other='plans')" in tree
    assert "otherwise → 'too short'" in tree


def test_the_tree_shows_what_is_caught_and_how_wide_a_fan_is():
    tree = plan(lambda: hr.catch(lambda: hr.each([1], number, concurrency=3), lambda _: [], errors=KeyError)).tree()
    assert "try, catching KeyError" in tree
    assert "each([1], concurrency=3)" in tree
    assert "except → []" in tree


def test_drawings_hide_secrets_and_keys_do_not():
    @dataclass
    class Login:
        user: str
        password: str

    @app.action
    def connect(api_key: str, url: str, login: Login, headers: list[dict[str, str]]): ...

    body = flow(lambda key: connect(key, f"pg://u:{key}@h", Login("ada", key), [{"Authorization": key}]))
    drawn = body.plan("hunter2")
    assert "hunter2" not in drawn.tree() + drawn.mermaid() + drawn.svg() + drawn.nodes[0].label
    assert "'ada'" in drawn.nodes[0].label
    assert keys(drawn) != keys(body.plan("another"))


def test_planning_checks_the_arguments():
    with pytest.raises(hr.HeadraceError, match=r"'topic'.*\[invalid_payload\]"):
        article.plan(1)


def test_a_chain_may_have_100_000_steps_and_no_more():
    def chain(length):
        value = 0
        for _ in range(length):
            value = number(value)
        return value

    chain = flow(chain)
    assert build(chain, {"length": 100_000}, reference_only).graph.nodes[-1].id == "root.number#100000"
    with refused("graph_too_large", "`child` or `to`", "number(value)"):
        chain.plan(100_001)


NESTINGS = {
    "arms": lambda inner: hr.branch(True, then=inner),
    "catches": lambda inner: hr.catch(inner, lambda _: 0),
    "legs": lambda inner: hr.each([1], lambda _: inner()),
    "splices": lambda inner: flow(lambda: inner())(),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_scopes_may_nest_200_deep_and_no_more(nesting):
    def nest(depth):
        return NESTINGS[nesting](lambda: nest(depth - 1)) if depth else number()

    assert "number" in plan(nest, 200).tree()
    for depth in (201, 10_000):
        with refused("graph_too_deep", "`child` or `to`", "lambda inner"):
            plan(nest, depth)


def test_a_value_nested_too_deep_is_refused():
    def body():
        value = number()
        for _ in range(5000):
            value = [value]
        return echo(value)

    with refused("payload_too_deep", "Flatten", "echo(value)"):
        plan(body)


@pytest.mark.parametrize(
    ("code", "body"),
    [
        ("missing_deadline", lambda: hr.sleep()),
        ("ambiguous_deadline", lambda: hr.sleep(1, until=1)),
        ("invalid_deadline", lambda: hr.sleep(-1)),
    ],
)
def test_a_sleep_needs_one_length_of_time(code, body):
    with refused(code, "duration", "hr.sleep("):
        plan(body)
