"""Tenants take turns: in queues, at limits, and on their way in to a scheduler."""

from collections import Counter
from contextlib import contextmanager
from itertools import groupby

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_core import names
from headrace_core.errors import HeadraceError
from tests.support.audit import strays

app = hr.App("tenants")
served = []


@app.action
def job(who: str, n: int = 0) -> None:
    served.append((who, n))


@app.action
def other_job(who: str, n: int = 0) -> None:
    served.append((who, n))


@app.action(limit=hr.Limit("one", concurrency=1))
def limited(who: str, n: int = 0) -> None:
    served.append((who, n))


@app.action(queue="own")
def placed() -> None: ...


@app.flow
def child(who: str, n: int) -> None:
    return job(who, n)


@app.flow
def parent(who: str, children: int) -> list[None]:
    return [child.child(who, n) for n in range(children)]


@app.flow(placement="flows")
def mixed() -> list[None]:
    return [job("anyone"), placed()]


@pytest.fixture(params=[False, True], ids=["remembering", "forgetful"])
def engine(request):
    served.clear()
    with Engine(app, forgetful=request.param) as engine:
        yield engine


@contextmanager
def at_once(engine):
    """Nothing moves until the block ends."""
    engine.connection._turning = True
    yield
    engine.connection._turning = False
    engine.advance(0)


def start(engine, action, who, count, **options):
    return engine.with_options(tenant=who or None, **options).start_many(
        action, [{"who": who, "n": n} for n in range(count)]
    )


@pytest.mark.parametrize("action", [job, limited])
@pytest.mark.parametrize("big", ["big", ""])
def test_a_small_tenant_takes_turns_with_a_backlog(engine, action, big):
    with at_once(engine):
        start(engine, action, big, 30)
        start(engine, action, "small", 5)
    assert Counter(who for who, _ in served[:12])["small"] == 5
    assert [n for who, n in served if who == big] == list(range(30))
    assert not strays(engine.connection.store)


@pytest.mark.parametrize("action", [job, limited])
def test_a_weight_is_the_length_of_a_turn(engine, action):
    with at_once(engine):
        start(engine, action, "heavy", 30, weight=3)
        start(engine, action, "light", 30)
    turns = [(who, len(list(tasks))) for who, tasks in groupby(who for who, _ in served)]
    assert set(turns[2:12]) == {("heavy", 3), ("light", 1)}


def test_a_tenant_has_one_share_however_many_actions_it_uses(engine):
    with at_once(engine):
        start(engine, job, "wide", 10)
        start(engine, other_job, "wide", 10)
        start(engine, other_job, "narrow", 10)
    assert Counter(who for who, _ in served[:20]) == {"wide": 10, "narrow": 10}


@pytest.mark.parametrize("action", [job, limited])
def test_priority_comes_before_turns(engine, action):
    with at_once(engine):
        start(engine, action, "urgent", 5, priority=1)
        start(engine, action, "patient", 5)
    assert [who for who, _ in served[1:5]] == ["urgent"] * 4


def test_children_inherit_the_tenant(engine):
    with at_once(engine):
        engine.with_options(tenant="big").start(parent, "big", 20)
        engine.with_options(tenant="small").start(parent, "small", 3)
    assert Counter(who for who, _ in served[:6]) == {"big": 3, "small": 3}
    assert Counter(run.status().tenant for run in engine.runs(child)) == {"big": 20, "small": 3}


@pytest.mark.parametrize("big", ["big", pytest.param("", marks=pytest.mark.chaos)])
def test_a_scheduler_takes_in_a_small_tenant_ahead_of_a_backlog(big):
    with Engine(app) as engine:
        engine.connection._turning = True
        backlog = start(engine, job, big, 3000)
        small = [*start(engine, job, "small", 5), engine.with_options(tenant="small").ensure("key", job, "small")]
        scheduler, runs = engine.connection._scheduler, engine.connection.runs
        scheduler.turn(wait=False)
        scheduler.turn(wait=False)
        assert all(head.header for head in runs.heads([run.id for run in small]))
        assert sum(bool(head.header) for head in runs.heads([run.id for run in backlog])) < 1000
        while scheduler.turn(wait=False):
            pass
        assert engine.connection.store.subqueues()["default/job/sealed"][0] == 3006


def test_a_request_reaches_a_run_that_has_not_been_taken_in():
    with Engine(app) as engine:
        engine.connection._turning = True
        last = start(engine, job, "big", 1200)[-1]
        engine.connection._turning, engine.connection._attempting = False, True
        assert last.cancel() == "accepted"
        assert last.status().state == "cancelled"
        assert engine.connection.store.subqueues()["default/job/sealed"][0] == 1199


def queues_of(run):
    return {
        node.op.action: node.op.queue
        for node in run._connection.runs.load(run.id).graph.nodes
        if hasattr(node.op, "queue")
    }


def test_a_run_may_be_started_on_another_queue(engine):
    elsewhere = engine.with_options(queue="elsewhere")
    assert queues_of(elsewhere.start(placed)) == {"placed": "elsewhere"}
    assert queues_of(elsewhere.with_options(approval=True).start(placed)) == {"placed": "elsewhere"}
    assert queues_of(run := elsewhere.start(mixed)) == {"job": "elsewhere", "placed": "own"}
    assert run.result() == [None, None]
    assert queues_of(engine.start(mixed)) == {"job": "flows", "placed": "own"}


@pytest.mark.parametrize(
    "options",
    [
        {"tenant": ""},
        {"tenant": 7},
        {"weight": 2},
        {"tenant": "a", "weight": 0},
        {"tenant": "a", "weight": 1.5},
        {"queue": "a/b"},
    ],
)
def test_bad_options_are_refused(options):
    with Engine(app) as engine, pytest.raises(HeadraceError, match="but must be"):
        engine.with_options(**options)


def test_a_task_id_gives_back_its_run_and_time():
    task = names.task_id((5_000_000).to_bytes(8), b"salt!!", "rün", "tenant", 7)
    assert (names.task_run(task), names.task_time(task)) == ("rün", 5)
