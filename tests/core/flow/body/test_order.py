import pytest

import headrace as hr
from tests.support.bodies import app, echo, number, order, page, plan, refused, text

UNUSED = "unused_node"


@app.flow
def gives_its_call():
    return text()


@app.flow
def gives_its_ordered_call():
    with hr.in_order():
        return text()


@app.flow
def gives_nothing():
    with hr.in_order():
        text()


@app.flow
def gives_its_argument(value=1):
    with hr.in_order():
        text()
    return value


SPLICES = [gives_its_call, gives_its_ordered_call, gives_nothing, gives_its_argument]


def test_ids_are_the_scope_the_name_and_a_count():
    def body():
        arms = hr.branch(number(), then=lambda: number(number()), otherwise=gives_its_call)
        return arms, number(), number.options(id="last")(), gives_its_call(), gives_its_call()

    assert set(order(body)) == {
        *("number", "number#2", "last", "branch.then.number", "branch.then.number#2"),
        *("branch.otherwise.gives_its_call.text", "gives_its_call.text", "gives_its_call#2.text"),
    }


def test_two_nodes_cannot_share_an_id():
    def body():
        first = number()
        return text.options(id="number")(), first

    with refused("duplicate_node", "options(id=...)", "text.options"):
        plan(body)


def test_order_comes_from_data_alone():
    assert order(lambda: [echo(number()), text()]) == {"number": set(), "echo": {"number"}, "text": set()}


def test_after_orders_its_block_and_the_scopes_in_it_and_nothing_else():
    def body():
        with hr.after({"check": number()}):
            inside = text(), hr.branch(True, then=page), gives_its_call()
        return inside, echo()

    waiting = {step for step, before in order(body).items() if before == {"number"}}
    assert waiting == {"text", "branch.then.page", "gives_its_call.text"}


def test_in_order_follows_the_calls_above_and_precedes_those_below():
    def body():
        number(), text()
        with hr.in_order():
            page()
            echo()
        return number(), text()

    found = order(body)
    assert found["text"] == set()
    assert found["page"] == {"number", "text"}
    assert found["echo"] == {"number", "text", "page"}
    assert found["number#2"] == found["text#2"] == {"number", "text", "page", "echo"}


def test_in_order_does_not_reach_into_or_out_of_an_arm():
    def body():
        with hr.in_order():
            hr.branch(True, then=lambda: [number(), text()])
            return page()

    def ordered_arm():
        return [page(), hr.branch(True, then=gives_nothing), echo()]

    found = order(body)
    assert (found["branch.then.text"], found["page"]) == (set(), {"branch.then.number", "branch.then.text"})
    assert not any(order(ordered_arm).values())


def test_many_calls_after_many_take_few_edges():
    def body():
        with hr.after([number(n) for n in range(100)]):
            return [echo(n) for n in range(100)]

    assert sum(len(node.depends_on) for node in plan(body).nodes) <= 300
    assert len(order(body)["echo#100"]) == 100


def test_priority_is_inherited_by_calls_that_state_none():
    def body():
        with hr.priority(5):
            inner = number(), text.options(priority=0)(), gives_its_call(), hr.branch(True, then=page)
        return inner, echo(), gives_its_call.options(priority=7, id="urgent")()

    assert [node.priority for node in plan(body).nodes if node.kind == "step"] == [5, 0, 5, 5, 0, 7]


def test_a_call_that_nothing_uses_is_refused_at_its_line():
    def body():
        number(41)
        return text()

    with refused(UNUSED, "hr.in_order()", "number(41)"):
        plan(body)
    with refused(UNUSED, "root.each.number", "number(item)"):
        plan(lambda: hr.each([1], lambda item: [number(item), text()][1]))


@pytest.mark.parametrize("spliced", SPLICES)
def test_a_spliced_flow_never_quietly_runs_beside_the_next_call(spliced):
    def body():
        spliced()
        return number()

    with refused(UNUSED, spliced.name, "()"):
        plan(body)


@pytest.mark.parametrize("spliced", SPLICES)
def test_what_follows_a_spliced_flow_waits_for_all_of_it(spliced):
    def ordered():
        with hr.in_order():
            spliced()
            return number()

    def waiting():
        with hr.after(spliced()):
            return number()

    for body in (ordered, waiting, lambda: number(spliced())):
        assert order(body)["number"] == {f"{spliced.name}.text"}


def test_using_a_flows_argument_is_not_using_the_flow():
    def body():
        value = number()
        gives_its_argument(value)
        return echo(value)

    with refused(UNUSED, "hr.after", "gives_its_argument("):
        plan(body)


@pytest.mark.parametrize(
    "question",
    [
        lambda: hr.ask("ok", "Ship?", bool),
        lambda: hr.wait_for("ok", bool),
        lambda: hr.branch(True, then=lambda: hr.ask("ok", "Ship?", bool)),
        lambda: hr.each([1], lambda _: hr.ask("ok", "Ship?", bool)),
    ],
)
def test_an_answer_must_be_used_and_not_just_awaited(question):
    def body():
        with hr.in_order():
            question()
            return text()

    with refused(UNUSED, "even a no", '"ok"'):
        plan(body)
    assert any(step.endswith("ok") for step in order(lambda: echo(question()))["echo"])


def test_to_must_be_returned():
    def body():
        with hr.in_order():
            gives_nothing.to()
            return text()

    with refused(UNUSED, "return flow.to", ".to()"):
        plan(body)
    with refused("planned_value_computed", "return it", ".to()"):
        plan(lambda: echo(gives_nothing.to()))


def test_a_flow_cannot_splice_itself():
    @app.flow
    def ping():
        return pong()

    @app.flow
    def pong():
        return hr.branch(number(), then=lambda: ping())

    with refused("recursion_requires_boundary", "ping -> pong -> ping", "ping()"):
        ping.plan()


def test_a_flow_placed_elsewhere_needs_a_run_of_its_own():
    placed = app.flow(lambda: text(), name="placed", placement="gpu")
    with refused("placement_requires_boundary", "placed.child(", "placed()"):
        plan(lambda: placed())
    assert order(lambda: placed.child()) == {"placed": set()}


def test_a_flow_calls_only_its_own_apps_actions():
    stranger = hr.App("other").action(lambda: 1, name="stranger")
    with refused("unresolved_action", "Use one App", "stranger()"):
        plan(lambda: stranger())
