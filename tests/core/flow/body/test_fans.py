"""A fan's calls are recorded as copies, and must come out as they would one by one."""

import functools

import pytest

import headrace as hr
from headrace_core.flow.body import builder, fans
from headrace_core.flow.planning.build import build, reference_only

WIDTH = 3 * fans.FEWEST
app = hr.App("fans")


@app.action(priority=2)
def urgent(x: int) -> int:
    return x


@app.action
def echo(x: int | str | list[int]) -> dict[str, int]:
    return {}


@app.action
def pair(x: int, text: str = "") -> int:
    return x


@app.action(unique=hr.Unique())
def shared(x: int) -> int:
    return x


@app.action(reads=["input.txt"])
def reader(x: int) -> int:
    return x


@app.action
@functools.wraps(lambda x: x, assigned=())
def wrapped(*args):
    return args


def fan(action=pair, *rest):
    return [action(x, *rest) for x in range(WIDTH)]


@app.flow
def spliced():
    return fan(urgent)


def under(block):
    def body():
        before = fan(urgent), fan(echo)
        with block(before[0][0]):
            inside = fan(urgent), fan(echo)
        return before, inside, fan(urgent), fan(echo)

    return body


ODD = [2**70, "text", "\ud800", "x" * 100_000, [1]]
BODIES = {
    "two actions": lambda: [(urgent(x), pair(x, "a")) for x in range(WIDTH)],
    "gathered": lambda: echo(fan(urgent)),
    "fields gathered": lambda: echo([each["field"] for each in fan(echo)]),
    "odd arguments": lambda: (fan(echo), [*map(echo, ODD)], echo(urgent(1)), echo(x=1), fan(echo)),
    "defaults": lambda: (fan(pair, "a"), pair(1), pair(1, text="b")),
    "options": lambda: (fan(urgent), urgent.options(timeout=1)(1), urgent.options(id="own")(1), fan(urgent)),
    "after": under(hr.after),
    "in order": under(lambda _: hr.in_order()),
    "priority": under(lambda _: hr.priority(5)),
    "arms": lambda: (fan(urgent), hr.branch(urgent(1), then=spliced.fn, otherwise=spliced), fan(urgent)),
    "spliced": lambda: (fan(urgent), spliced(), spliced.options(priority=3)(), fan(urgent)),
    "others": lambda: (fan(shared), fan(reader), fan(wrapped), fan(urgent)),
}


def graph_of(body, queue=""):
    return build(app.flow(body, name=f"flow{len(app.flows)}"), {}, reference_only, queue=queue).graph


@pytest.mark.parametrize("queue", ["", "elsewhere"])
@pytest.mark.parametrize("shape", BODIES)
def test_copies_are_what_each_call_would_record_alone(monkeypatch, shape, queue):
    steps, step = [], builder.Builder.step
    monkeypatch.setattr(builder.Builder, "step", lambda *args, **options: steps.append(1) or step(*args, **options))
    copied, fewer = graph_of(BODIES[shape], queue), len(steps)
    monkeypatch.setattr(fans, "FEWEST", 0)
    assert graph_of(BODIES[shape], queue) == copied
    assert fewer < len(steps) - fewer


def from_an_arm():
    kept = []
    hr.branch(urgent(1), then=lambda: kept.append(urgent(2)) or kept[0], otherwise=lambda: 0)
    return echo([*fan(urgent), *kept])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (lambda: [*fan(urgent), urgent("text")], "invalid_payload"),
        (lambda: [*fan(urgent), urgent(True)], "invalid_payload"),
        (lambda: [*fan(urgent), urgent(1, 2)], "invalid_payload"),
        (lambda: fan(urgent)[:-1], "unused_node"),
        (from_an_arm, "unresolved_reference"),
        (lambda: [urgent(x) for x in range(10 * WIDTH + 1)], "graph_too_large"),
    ],
)
def test_a_mistake_late_in_a_fan_is_refused_at_its_line(monkeypatch, body, code):
    monkeypatch.setattr(builder, "MAX_NODES", 10 * WIDTH)
    monkeypatch.setattr(fans, "MAX_NODES", 10 * WIDTH)
    with pytest.raises(hr.HeadraceError) as caught:
        graph_of(body)
    assert (caught.value.code, caught.value.data["file"]) == (code, __file__)


def test_a_call_under_try_is_refused_late_in_a_fan():
    def body():
        calls = fan(urgent)
        try:
            return calls, urgent(1)
        except ValueError:
            return calls

    with pytest.raises(hr.HeadraceError, match="inside a `try`"):
        graph_of(body)
