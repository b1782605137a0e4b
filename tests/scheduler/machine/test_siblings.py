"""A fan's calls are queued together, and must come out as they would one by one."""

import asyncio

import pytest
from msgspec.structs import replace

import headrace as hr
from headrace_core import names
from headrace_core.messages import unpack_task
from headrace_core.records import NODE, unpack_node
from headrace_core.records.fans import fan_fields, queued_in_fans
from headrace_scheduler.machine.kinds.call import siblings, tasks
from tests.scheduler.machine.test_bounded_steps import size_of

WIDTH = 3 * siblings.FEWEST


@pytest.fixture
def singly(monkeypatch):
    """The cells that have been dispatched one by one."""
    cells, dispatch = [], tasks.dispatch

    def spy(run, cell, *arguments):
        cells.append(cell)
        return dispatch(run, cell, *arguments)

    monkeypatch.setattr(tasks, "dispatch", spy)
    return cells


def written(batches, run):
    """Each task with its subqueue, priority and record, in the order of their ids, less what depends on the run."""
    found = []
    for batch in batches:
        fields = batch.puts.get(names.run_record(run.id), {})
        records = [unpack_node(data) for name, data in fields.items() if name.startswith(NODE)]
        records += queued_in_fans({name: data for name, data in fields.items() if data}).values()
        by_task = {record.task: record for record in records if record.state == "queued"}
        for subqueue, entries in batch.tasks.items():
            for entry in entries:
                task, record = unpack_task(entry.data), by_task[entry.id]
                assert (task.id, task.run, names.task_run(task.id)) == (entry.id, run.id, run.id)
                task, record = replace(task, id=b"", run="", owner=""), replace(record, task=b"", ready=0)
                found.append((entry.id, subqueue, entry.priority, task, record))
    assert len({id for id, *_ in found}) == len(found)
    return [rest for _, *rest in sorted(found)]


def fans(app):
    @app.action
    def echo(x):
        return x

    other = app.action(lambda x: x, name="other", tier="compensable")
    other.undo(lambda result, x: None)

    def mixed():
        source = echo({"field": 7})
        odd = [
            lambda: other(1),
            lambda: echo.options(priority=3)(1),
            lambda: echo.options(timeout=5)(1),
            lambda: echo.options(queue="elsewhere")(1),
            lambda: echo(source["field"]),
            lambda: echo([source, source]),
        ]
        return [[make(), *(echo(source) for _ in range(WIDTH))] for make in odd]

    async def gathered():
        return await asyncio.gather(*(echo(x) for x in range(WIDTH)))

    return {
        "plain": lambda: [echo(x) for x in range(WIDTH)],
        "options": lambda: [echo.options(timeout=5, priority=2, queue="elsewhere")(x) for x in range(WIDTH)],
        "compensable": lambda: [other(x) for x in range(WIDTH)],
        "each": lambda: hr.each(list(range(WIDTH)), lambda x: echo(x)),
        "mixed": mixed,
        "gathered": gathered,
    }


@pytest.mark.parametrize("start", [{}, {"tenant": "acme", "priority": 1}], ids=["plainly", "for a tenant"])
@pytest.mark.parametrize("shape", ["plain", "options", "compensable", "each", "mixed", "gathered"])
def test_siblings_get_what_they_would_alone(app, virtual, commits, singly, monkeypatch, shape, start):
    flow = app.flow(fans(app)[shape], name="fan")

    def play():
        commits.clear()
        singly.clear()
        run = virtual.start(flow, **start)
        return run.result(), written(commits, run)

    together = play()
    assert len(singly) < len(together[1])
    monkeypatch.setattr(siblings, "FEWEST", 10**9)
    assert play() == together
    assert len(singly) == len(together[1])


@pytest.mark.chaos
def test_a_fan_of_large_arguments_takes_many_commits(app, virtual, commits):
    fetch, measure = app.action(lambda: "x" * 60_000, name="fetch"), app.action(lambda text: len(text), name="measure")

    @app.flow
    def spread():
        text = fetch()
        return [measure(text) for _ in range(200)]

    assert virtual.execute(spread) == [60_000] * 200
    assert max(map(size_of, commits)) < 3 << 20


def test_a_failure_among_siblings_is_retried_without_repeating_the_others(app, stage):
    calls = []

    @app.action
    def echo(x):
        calls.append(x)
        if x == WIDTH - 1 and calls.count(x) == 1:
            raise ValueError(x)
        return x

    run = stage.start(app.flow(lambda: [echo(x) for x in range(WIDTH)], name="fan", keep_going=True))
    stage.failure(run)
    run.retry()
    assert run.result() == list(range(WIDTH))
    assert sorted(calls) == [*range(WIDTH), WIDTH - 1]


def test_queued_siblings_share_a_record_and_are_listed_one_by_one(app, virtual, commits):
    seen = []

    @app.action
    def echo(x):
        if x == 0:
            seen.extend(virtual.client.get(hr.context().run_id).nodes())
        return x

    run = virtual.start(app.flow(lambda: [echo(x) for x in range(WIDTH)], name="fan"))
    assert run.result() == list(range(WIDTH))
    assert [(node.state, node.attempts) for node in seen[1:]] == [("queued", 1)] * (WIDTH - 1)
    first, *_, last = [fields for batch in commits if (fields := batch.puts.get(names.run_record(run.id)))]
    (fan,) = fan_fields(first)
    assert sum(name.startswith(NODE) for name in first) == 1
    assert last[fan] is None


def test_a_round_does_not_take_the_last_rounds_siblings_for_its_own(app, stage):
    echo = app.action(lambda x: x, name="echo")

    @app.flow
    def loop(left: int, earlier: list[int]):
        if not left:
            with hr.in_order():
                return [earlier, [echo(-x) for x in range(WIDTH)]]
        return loop.to(left - 1, [echo(x + left) for x in range(WIDTH)])

    assert stage.execute(loop, 2, []) == [[x + 1 for x in range(WIDTH)], [-x for x in range(WIDTH)]]


def test_siblings_that_a_retry_left_pending_run_once(app, stage):
    calls, gate = [], stage.step("gate", fails=1)
    echo = app.action(lambda x: calls.append(x), name="echo")

    @app.flow
    def fan():
        with hr.after(gate()):
            return [echo(x) for x in range(WIDTH)]

    run = stage.start(fan)
    stage.failure(run)
    run.retry()
    assert run.result() == [None] * WIDTH
    assert sorted(calls) == list(range(WIDTH))
