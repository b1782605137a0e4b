import threading
from itertools import pairwise

import pytest

import headrace as hr
from headrace_scheduler.machine.kinds import each
from tests.support.stage import states
from tests.support.waiting import eventually


def test_nested_and_empty_fans_give_results_in_order(app, everywhere):
    @app.action
    def scale(x: int, by: int) -> int:
        return x * by

    @app.flow
    def table(rows: list):
        ten = scale(5, 2)
        return ten, hr.each(rows, lambda row: hr.each(row, lambda x: scale(x, ten)))

    assert everywhere.execute(table, [[1, 2], [], [3]]) == (10, [[10, 20], [], [30]])
    assert everywhere.execute(table, []) == (10, [])


def test_a_large_result_is_not_joined_again_for_each_leg(app, stage, monkeypatch):
    joins, join = [], each.joined
    monkeypatch.setattr(each, "joined", lambda *parts: joins.append(1) or join(*parts))

    @app.flow
    def padded():
        go = hr.wait_for("go", str)
        return hr.each(list(range(200)), lambda _: go)

    run = stage.start(padded)
    eventually(lambda: [node.state for node in run.nodes() if node.kind == "each"] != ["pending"])
    run.signal("go", "x" * 1000)
    assert run.result(20) == ["x" * 1000] * 200
    assert len(joins) <= 4


def test_legs_that_finish_in_reverse_join_once_in_declared_order(app, stage):
    join = stage.step("join")

    @app.flow
    def fan():
        results = hr.each([0, 1, 2], lambda _: hr.wait_for("leg", int))
        return results, join(results)

    run = stage.start(fan)
    for number, wait in reversed(list(enumerate(stage.waits(run, "signal", 3)))):
        stage.client.complete(wait.token, number)
    assert (run.result(20), stage.log) == (([0, 1, 2], "join"), ["join"])


def test_concurrency_bounds_the_open_legs(app, stage):
    @app.flow
    def fan():
        return hr.each(range(4), lambda _: hr.wait_for("leg"), concurrency=2)

    run = stage.start(fan)
    for left in (2, 2, 2, 1):
        stage.client.complete(stage.waits(run, "signal", left)[0].token)
    assert run.result(20) == [None] * 4


def test_legs_run_side_by_side(app, threaded):
    together = threading.Barrier(3)

    @app.action
    def meet(x: int) -> int:
        together.wait(20)
        return x

    @app.flow
    def fan():
        return hr.each([1, 2, 3], meet)

    assert threaded.execute(fan) == [1, 2, 3]


def test_a_failed_leg_is_named_and_no_further_leg_opens(app, stage):
    @app.action
    def invert(x: int) -> float:
        stage.log.append(x)
        return 1 / x

    @app.flow
    def fan():
        return hr.each([1, 0, 2], invert, concurrency=1)

    run = stage.start(fan)
    assert stage.failure(run).node == "root.each[1].invert"
    assert (stage.log, states(run)["each"]) == ([1, 0], "failed")


def test_a_retry_keeps_to_the_concurrency_although_every_leg_was_undone(app, stage):
    hold, last = stage.step("hold", tier="compensable"), stage.step("last", fails=1)

    @app.flow
    def fan():
        return last(hr.each(range(3), hold, concurrency=1))

    run = stage.start(fan)
    stage.failure(run)
    run.retry()
    run.result(20)
    holds = [node for node in run.nodes() if node.id.endswith(".hold")]
    assert all(earlier.ended <= later.queued for earlier, later in pairwise(holds))
    assert stage.log.count("hold") == 6


@pytest.mark.parametrize(("items", "code"), [(range(50_001), "graph_too_large"), (None, "invalid_payload")])
def test_a_fan_that_is_too_wide_or_has_no_list_fails_before_any_leg(app, virtual, items, code):
    leg = virtual.step("leg")

    @app.flow
    def fan():
        return hr.each(hr.apply(lambda: items and list(items)), lambda x: leg(leg(x)))

    assert (virtual.failure(virtual.start(fan)).code, virtual.log) == (code, [])


def test_a_wide_fan_waits_while_the_store_is_nearly_full_and_a_narrow_one_goes_on(app, virtual, monkeypatch):
    fan = app.flow(lambda width: hr.each(range(width), lambda x: x), name="fan")
    with monkeypatch.context() as patch:
        run, narrow = virtual.start(fan, 100, delay=10), virtual.start(fan, 2, delay=10)
        patch.setattr("headrace_broker.room.INTAKE_SHARE", -1)
        virtual.client.advance(12)
        assert (narrow.done(), virtual.waits(run, "room")[0].node) == (True, "root.each")
    assert run.result(20) == list(range(100))


def test_wide_fans_go_on_in_the_end_though_the_store_stays_full(app, virtual, monkeypatch):
    fan = app.flow(lambda: hr.each(range(100), lambda x: x), name="fan")
    runs = [virtual.start(fan, delay=10) for _ in range(3)]
    monkeypatch.setattr("headrace_broker.room.INTAKE_SHARE", -1)
    assert [run.result(60) for run in runs] == [list(range(100))] * 3


def test_a_poll_gives_the_first_reading_that_satisfies_it(app, stage):
    @app.action
    def check(attempt: int) -> int:
        return attempt * 10

    @app.flow
    def watch(attempts: int, on_timeout: str):
        return hr.poll(check, until=lambda n: n >= 30, every=0.001, attempts=attempts, on_timeout=on_timeout)

    assert stage.execute(watch, 9, "fail") == 30
    assert stage.execute(watch, 2, "return-last") == 20
    run = stage.start(watch, 2, "fail")
    assert stage.failure(run).code == "poll_exhausted"
    run.retry()
    assert run.result(20) == 30


@pytest.mark.parametrize(("backoff", "gaps"), [("fixed", [2, 2, 2]), ("linear", [2, 4, 6]), ("exponential", [2, 4, 8])])
def test_a_poll_backs_off_and_catch_sees_it_run_out(app, virtual, backoff, gaps):
    @app.action
    def check(attempt: int) -> None:
        virtual.log.append(virtual.now())

    @app.flow
    def watch():
        return hr.catch(lambda: hr.poll(check, every=2, attempts=4, backoff=backoff), lambda failure: failure.code)

    assert virtual.execute(watch) == "poll_exhausted"
    assert [later - earlier for earlier, later in pairwise(virtual.log)] == pytest.approx(gaps)
