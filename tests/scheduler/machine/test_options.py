"""Each option has its effect, in each of the ways that it can be written."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_core import names
from tests.support.stage import refusal


def test_calls_take_the_flows_placement_unless_they_name_a_queue(app):
    plain, placed = app.declare(lambda: None, name="plain"), app.declare(lambda: None, name="placed", queue="disk")

    @app.flow(placement="gpu")
    def work():
        return [plain(), placed(), placed.options(queue="net")()]

    engine, queues = Engine(app), set()

    def look():
        queues.update(map(names.queue_of, engine.connection.store.subqueues()))

    first = app.action(look, priority=1)
    both = app.flow(lambda: [first(), work()], name="both", placement="gpu")
    with engine.override(plain, lambda: None), engine.override(placed, lambda: None):
        engine.execute(both)
    assert queues >= {"gpu", "disk", "net"}
    assert "default" not in queues


def test_one_call_can_have_its_own_retry_and_timeout(app, virtual):
    flaky = virtual.step("flaky", fails=2)
    slow = app.action(lambda: virtual.take(10), name="slow")

    @app.flow
    def work():
        hurried = hr.catch(slow.options(timeout=5), lambda failure: failure.code)
        return [flaky.options(retry=hr.Retry(attempts=3))(), hurried, slow()]

    assert virtual.execute(work) == ["flaky", "attempt_timed_out", None]


def test_a_poll_can_back_off_by_a_factor(app, virtual):
    times = []
    check = app.action(lambda attempt: times.append(virtual.now()), name="check")
    flow = app.flow(lambda: hr.poll(check, every=1, attempts=4, backoff=3, on_timeout="return-last"), name="flow")
    virtual.execute(flow)
    assert [time - times[0] for time in times] == pytest.approx([0, 1, 4, 13], abs=0.01)
    assert refusal(app.flow(lambda: hr.poll(check, backoff=0.5), name="shrinking").plan) == "invalid_declaration"


@pytest.mark.parametrize(
    "key",
    [
        lambda order, amount: order,
        lambda amount, order: order,
        lambda order: order,
        lambda order, **_: order,
        lambda first, second: first,
        lambda order, _amount: order,
        lambda *arguments: arguments[0],
    ],
)
def test_a_key_function_names_its_arguments_or_takes_them_in_order(app, key):
    @app.action(idempotency_key=key, limit=hr.Limit("orders", rate=1, per=60, key=key))
    def charge(order: str, amount: int = 1) -> str:
        return hr.context().idempotency_key

    @app.flow(idempotency_key=key)
    def buy(order: str, amount: int = 1) -> str:
        return charge(amount=amount, order=order)

    engine = Engine(app)
    assert engine.results([engine.start(buy, "a", 5), engine.start(buy, "b")], timeout=0) == ["a", "b"]
    assert refusal(engine.start, buy, "a", 6) == "run_id_conflict"
    assert [wait.reason for wait in engine.start(charge, "a", 6).status().waiting] == ["limit"]


@pytest.mark.parametrize("key", [lambda: 1, lambda other: 1, lambda amount, other: 1, lambda a, b, c: 1])
def test_a_key_function_that_fits_neither_way_is_refused_when_declared(app, key):
    with pytest.raises(hr.HeadraceError, match=r"a function of \(order, amount\).*invalid_declaration"):
        app.action(lambda order, amount: None, name="charge", idempotency_key=key)


def test_an_undo_may_be_async_and_name_its_parameters_as_it_likes(app, stage):
    hold = app.action(lambda item, count: "held", name="hold", tier="compensable")
    fail = stage.step("fail", fails=1)

    @hold.undo
    async def release(_result, _item, _count):
        stage.log.append((_result, _item, _count))

    stage.failure(stage.start(app.flow(lambda: fail(hold(count=2, item="tea")), name="order")))
    assert stage.log == ["fail", ("held", "tea", 2)]


def test_an_undo_that_leaves_out_the_result_is_refused(app):
    hold = app.action(lambda item, count: "held", name="hold", tier="compensable")
    assert refusal(hold.undo, lambda item, count: None) == "invalid_declaration"


def test_a_parameter_may_be_named_like_one_of_headraces_own(app):
    @app.action
    def add(self: int, flow: int, key: int) -> int:
        return self + flow + key

    inner = app.flow(lambda self: add(self=self, flow=1, key=2), name="inner")
    outer = app.flow(lambda self: [inner(self=self), inner.child(self=self)], name="outer")
    assert outer.plan(self=1).flow == "outer"
    assert Engine(app).execute(outer, self=1) == [4, 4]


def test_a_queue_can_be_declared_by_keyword(app):
    queue = app.queue(name="squares", payload=int, result=int)
    queue.worker(lambda n: n * n)
    assert Engine(app).offer(queue, 3).result() == 9


def test_a_schedule_takes_a_zone_as_well_as_its_name(app):
    tick = app.action(lambda: None, name="tick")
    app.schedule("noon", tick, cron="0 12 * * *", timezone=ZoneInfo("Asia/Tokyo"))
    engine = Engine(app, now=datetime(2027, 1, 1, tzinfo=UTC))
    engine.advance(4 * 3600)
    assert [run.status().created.hour for run in engine.runs(tick)] == [3]
