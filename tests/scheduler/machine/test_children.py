import pytest

import headrace as hr
from headrace_core import names
from tests.support.stage import refusal


@pytest.fixture
def waiter(app):
    @app.flow
    def waiter(x: int):
        return hr.wait_for("value", int)

    return waiter


@pytest.fixture
def family(app, waiter):
    @app.flow
    def family(size: int):
        return hr.each(range(size), waiter.child)

    return family


def children(stage, run, count):
    return [stage.client.get(wait.name) for wait in stage.waits(run, "child", count)]


def test_a_child_is_a_run_of_its_own(everywhere, family):
    run = everywhere.start(family, 2)
    for value, child in enumerate(children(everywhere, run, 2)):
        assert child.status().parent == run.id
        child.signal("value", value)
    assert run.result(20) == [0, 1]


@pytest.mark.parametrize("ending", ["wait_failed", "cancelled"])
def test_when_one_of_ten_children_ends_badly_the_parent_names_it_and_a_retry_takes_all_up(stage, family, ending):
    run = stage.start(family, 10)
    done, culprit, *others = children(stage, run, 10)
    done.signal("value", 0)
    culprit.cancel() if ending == "cancelled" else stage.client.fail(culprit.token("value"), "no")
    failure = stage.failure(run)
    assert (failure.code, failure.data["child"]) == (ending, culprit.id)
    assert {child.status().state for child in others} == {"cancelled"}
    run.retry()
    for child in children(stage, run, 9):
        child.signal("value", 1)
    assert run.result(20) == [0] + [1] * 9


def test_catch_sees_a_childs_exception(app, stage):
    broken = stage.step("broken", fails=1, error=KeyError)
    inner = app.flow(lambda: broken(), name="inner")

    @app.flow
    def outer():
        return hr.catch(inner.child, lambda failure: failure.data["child_node"], errors=LookupError)

    assert stage.execute(outer) == "root.broken"


def test_cancel_reaches_grandchildren(app, stage, family):
    run = stage.start(app.flow(lambda: family.child(1), name="elder"))
    (grandchild,) = children(stage, children(stage, run, 1)[0], 1)
    run.cancel()
    assert stage.cancelled(run)
    assert grandchild.status().state == "cancelled"


@pytest.fixture
def sharer(app, stage):
    work = stage.step("work")

    @app.flow(idempotency_key=lambda key, extra: key)
    def shared(key: str, extra: int):
        return work(hr.wait_for("go"))

    return app.flow(lambda extra: shared.child("one", extra), name="sharer")


def test_parents_share_a_keyed_child_which_outlives_one_of_them(stage, sharer):
    first = stage.start(sharer, 0)
    (child,) = children(stage, first, 1)
    second = stage.start(sharer, 0)
    assert children(stage, second, 1)[0].id == child.id
    assert stage.failure(stage.start(sharer, 1)).code == "run_id_conflict"
    first.cancel()
    assert stage.cancelled(first)
    child.signal("go")
    assert (second.result(20), stage.execute(sharer, 0), stage.log) == ("work", "work", ["work"])


def test_a_shared_child_is_cancelled_with_its_last_parent_and_taken_up_by_the_next(stage, sharer):
    parents = []
    for _ in range(2):
        parents.append(stage.start(sharer, 0))
        (child,) = children(stage, parents[-1], 1)
    for parent in parents:
        parent.cancel()
        stage.cancelled(parent)
    assert stage.cancelled(child)
    latecomer = stage.start(sharer, 0)
    stage.waits(child, "signal")
    child.signal("go")
    assert latecomer.result(20) == "work"


@pytest.mark.parametrize("length", [1, 3])
def test_a_child_that_would_wait_on_its_ancestor_is_a_cycle(app, stage, length):
    @app.flow(idempotency_key=lambda n: n)
    def ring(n: int):
        return hr.catch(lambda: ring.child((n + 1) % length), lambda _: "caught")

    failure = stage.failure(stage.start(ring, 0))
    assert (failure.code, len(failure.data["path"])) == ("flow_cycle_detected", length + 1)


def test_max_rounds_allows_that_many_rounds_in_all(app, stage):
    @app.flow(max_rounds=3)
    def countdown(n: int):
        return countdown.to(n - 1) if n else "done"

    assert stage.execute(countdown, 2) == "done"
    assert stage.failure(stage.start(countdown, 3)).code == "max_rounds_exceeded"


def test_a_loop_keeps_a_record_of_constant_size(app, virtual):
    @app.action
    def measure(padding: str) -> str:
        (fields,) = virtual.client.connection.store.load([names.run_record(hr.context().run_id)])
        virtual.log.append(sum(map(len, fields.values())))
        return padding

    @app.flow
    def loop(n: int, padding: str):
        return loop.to(n - 1, measure(padding)) if n else None

    virtual.execute(loop, 60, "x" * 70_000)
    assert len(virtual.log) == 60
    assert virtual.log[-1] <= virtual.log[2]


def test_one_id_is_one_run(app, stage):
    work, other = stage.step("work"), stage.step("other")
    assert [stage.execute(work, 1, run_id="mine") for _ in range(2)] == ["work", "work"]
    assert refusal(stage.start, work, 2, run_id="mine") == refusal(stage.start, other, 1, run_id="mine")
    assert refusal(stage.start, work, 2, run_id="mine") == "run_id_conflict"
    assert stage.client.ensure("key", other).result(20) == stage.client.ensure("key", other).result(20)
    assert stage.log == ["work", "other"]
