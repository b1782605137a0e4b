"""`unique=`: one unfinished run for each key."""

from contextlib import nullcontext
from datetime import UTC, datetime

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.stage import PATIENCE, Stage, refusal
from tests.support.waiting import eventually


def gated(stage, **unique):
    """A flow that waits for the signal "go", and then gives its `version`."""

    @stage.app.flow(unique=hr.Unique(**unique))
    def rebuild(index: str, version: int = 0) -> int:
        return hr.apply(lambda _: version, hr.wait_for("go"))

    return rebuild


def by_index(index):
    return index


def held(stage, flow, *args, **options):
    run = stage.start(flow, *args, **options)
    stage.waits(run, "signal")
    return run


def test_starts_with_the_same_arguments_share_one_run(everywhere):
    rebuild = gated(everywhere)
    first, other = held(everywhere, rebuild, "a"), held(everywhere, rebuild, "b")
    second = everywhere.client.start(rebuild, version=0, index="a")
    assert second.signal("go") == "accepted"
    assert everywhere.client.results([first, second], PATIENCE) == [0, 0]
    assert second.id == second.status().id == first.id
    assert {run.id for run in everywhere.client.runs(rebuild)} == {first.id, other.id}
    assert other.cancel() == "accepted"


def test_a_start_after_the_end_makes_a_new_run(stage):
    work = stage.step("work", unique=hr.Unique())
    assert [stage.execute(work), stage.execute(work)] == ["work", "work"] == stage.log


@pytest.mark.parametrize("in_child", [False, True])
def test_a_job_that_starts_itself_runs_again(virtual, in_child):
    pages = ["a", "b", "c"]

    @virtual.app.action
    def take() -> None:
        if pages.pop() and pages:
            drain.start()
            drain.start()

    @virtual.app.flow
    def step() -> None:
        with hr.after(take()):
            return hr.sleep(1)

    @virtual.app.flow(unique=hr.Unique())
    def drain() -> None:
        return step.child() if in_child else step()

    virtual.execute(drain)
    virtual.client.advance(10)
    assert (pages, [run.status().state for run in virtual.client.runs(drain)]) == ([], ["succeeded"] * 3)


@pytest.mark.parametrize("names_item", [False, True])
def test_a_job_that_starts_itself_from_a_batch_runs_again(virtual, names_item):
    pages = ["a", "b"]

    @virtual.app.batch(size=2, wait=0.1)
    def take(items: list[int]) -> list[int]:
        if pages.pop() and pages:
            with hr.context().item(0) if names_item else nullcontext():
                drain.start()
        return items

    @virtual.app.flow(unique=hr.Unique())
    def drain() -> int:
        return take(1)

    virtual.execute(drain)
    virtual.client.advance(10)
    assert (pages, len(virtual.client.runs(drain))) == ([], 2)


def test_many_starts_at_once_make_one_run(stage):
    rebuild = gated(stage)
    runs = stage.client.start_many(rebuild, [{"index": "a"}] * 60)
    for run in runs:
        stage.waits(run, "signal")
    runs[-1].signal("go")
    assert stage.client.results(runs, PATIENCE) == [0] * 60
    assert len({run.id for run in runs}) == len(stage.client.runs(rebuild)) == 1


def test_the_id_of_a_start_that_joined_goes_on_working(stage):
    rebuild = gated(stage)
    first = held(stage, rebuild, "a")
    held(stage, rebuild, "a", run_id="second")
    assert stage.client.get("second").id == first.id
    first.signal("go")
    assert stage.execute(rebuild, "a", run_id="second") == 0
    assert refusal(stage.start, rebuild, "b", run_id="second") == "run_id_conflict"


def test_a_start_that_is_cancelled_at_once_cancels_the_run_that_serves_it(stage):
    rebuild = gated(stage)
    first = held(stage, rebuild, "a")
    second = stage.start(rebuild, "a")
    assert second.cancel() == "accepted"
    assert stage.cancelled(first)
    assert stage.cancelled(second)


def undoable(stage, then):
    @stage.app.action(tier="compensable")
    def reserve(version: int) -> int:
        stage.log.append(f"reserve {version}")
        return version

    @reserve.undo
    def release(result, version):
        stage.log.append(f"release {version}")
        if stage.log.count("break"):
            stage.log.remove("break")
            raise OSError

    @stage.app.flow(unique=hr.Unique(lambda version: "all", then))
    def deploy(version: int) -> int:
        return hr.apply(lambda version, _: version, reserve(version), hr.wait_for("go"))

    return deploy


def test_a_replacement_begins_once_the_old_run_is_undone(virtual):
    deploy = undoable(virtual, "replace")
    old, new = virtual.start(deploy, 1), virtual.start(deploy, 2)
    new.signal("go")
    assert new.result() == 2
    assert virtual.cancelled(old)
    assert virtual.log == ["reserve 1", "release 1", "reserve 2"]
    assert new.id in old.status().failure.message


def test_a_replacement_waits_for_an_undo_that_failed(virtual):
    deploy = undoable(virtual, "replace")
    old = virtual.start(deploy, 1)
    virtual.log.append("break")
    skipped, new = virtual.start(deploy, 2), virtual.start(deploy, 3)
    assert virtual.failure(old).code == "undo_failed"
    assert virtual.cancelled(skipped)
    assert virtual.waits(new, "key")[0].name == old.id
    old.retry()
    assert virtual.log == ["reserve 1", "release 1", "release 1", "reserve 3"]
    new.cancel()


def test_a_start_does_not_join_a_run_that_is_being_cancelled(virtual):
    started = []

    @virtual.app.action(tier="compensable")
    def reserve() -> None: ...

    @reserve.undo
    def release(result):
        started.append(deploy.start())

    @virtual.app.flow(unique=hr.Unique())
    def deploy() -> object:
        return reserve(), hr.wait_for("go")

    old = virtual.start(deploy)
    old.cancel()
    assert virtual.cancelled(old)
    assert virtual.waits(started[0], "signal")
    started[0].signal("go")


@pytest.mark.parametrize("then", ["replace", "follow"])
def test_the_newest_of_starts_made_together_wins(stage, then):
    @stage.app.flow(unique=hr.Unique(lambda version: 0, then))
    def save(version: int) -> int:
        return hr.apply(lambda _: version, hr.sleep(0.05))

    runs = stage.client.start_many(save, [{"version": n} for n in range(40)])
    assert runs[-1].result(PATIENCE) == 39


def test_one_follower_runs_next_with_the_newest_arguments(everywhere):
    rebuild = gated(everywhere, key=by_index, then="follow")
    first = held(everywhere, rebuild, "a", 1)
    later = [everywhere.start(rebuild, "a", version) for version in (2, 3, 4)]
    assert {everywhere.waits(run, "key")[0].name for run in later} == {first.id}
    first.signal("go")
    later[0].signal("go")
    assert everywhere.client.results([first, *later], PATIENCE) == [1, 4, 4, 4]


def test_a_follower_needs_approval_if_any_of_its_starts_did(virtual):
    rebuild = gated(virtual, key=by_index, then="follow")
    first, second = virtual.start(rebuild, "a", 1), virtual.start(rebuild, "a", 2)
    virtual.start(rebuild, "a", 3, approval=True)
    first.signal("go")
    assert virtual.waits(second, "approval")
    second.cancel()


def test_arguments_from_an_overseen_flow_need_approval_in_the_run_that_takes_them(virtual):
    @virtual.app.action(tier="irreversible", debounce=hr.Debounce(10))
    def send(text: str) -> None:
        virtual.log.append(text)

    @virtual.app.flow
    async def agent() -> None:
        await send.acall("from the agent")

    own, overseen = virtual.start(send, "from a person"), virtual.start(agent, approval=True)
    overseen.approve(overseen.status().digest)
    virtual.client.advance(11)
    assert not virtual.log
    own.approve(virtual.waits(own, "approval")[0].name)
    assert (overseen.result(), virtual.log) == (None, ["from the agent"])


def test_retention_spares_a_kept_key_and_the_id_of_a_start_that_is_still_served(app_name, tmp_path):
    app = hr.App(app_name, retention=0.05)
    with Stage(app, f"sqlite:///{tmp_path / 'store.db'}") as stage:
        rebuild, passing = gated(stage), stage.step("passing")
        pay = app.action(lambda: stage.take(5), name="pay", tier="irreversible", timeout=0.05, unique=hr.Unique())
        first, unknown = held(stage, rebuild, "a"), stage.start(pay)
        held(stage, rebuild, "a", run_id="second")
        stage.failure(unknown)
        for _ in range(2):
            stage.execute(passing)
            eventually(lambda: not stage.client.runs(passing), PATIENCE)
        assert stage.client.get("second").id == first.id
        assert unknown.settle("pay", None) == first.cancel() == "accepted"


def test_a_retry_is_refused_while_another_run_has_the_key(stage):
    flaky = stage.step("flaky", fails=1)

    @stage.app.flow(unique=hr.Unique())
    def job() -> object:
        return flaky(), hr.wait_for("go")

    failed = stage.start(job)
    stage.failure(failed)
    other = held(stage, job)
    assert refusal(failed.retry) == "key_held"
    other.signal("go")
    other.result(PATIENCE)
    assert refusal(other.retry) == "not_retryable"
    assert failed.retry() == "accepted"
    joined = held(stage, job)
    joined.signal("go")
    assert joined.result(PATIENCE) == failed.result(PATIENCE)
    assert joined.id == failed.id


def unknown_once(stage):
    @stage.app.action(tier="irreversible", timeout=1)
    def pay() -> str:
        stage.log.append("pay")
        if len(stage.log) == 1:
            stage.take(2)
        return "paid"

    return pay


@pytest.mark.parametrize("in_child", [False, True])
def test_an_unknown_outcome_keeps_the_key_until_it_is_settled(virtual, in_child):
    pay = unknown_once(virtual)
    inner = virtual.app.flow(lambda: pay(), name="inner")

    @virtual.app.flow(unique=hr.Unique(then="follow"))
    def payout() -> str:
        return inner.child() if in_child else pay()

    first = virtual.start(payout)
    assert virtual.failure(first).code == "outcome_unknown"
    second = virtual.start(payout)
    virtual.client.advance(3600)
    assert virtual.waits(second, "key")
    assert virtual.log == ["pay"]
    (virtual.client.get(first.nodes()[0].child) if in_child else first).settle("pay", error="It never went out.")
    assert second.result() == "paid"


def test_a_start_joins_a_run_whose_outcome_is_unknown(virtual):
    pay = unknown_once(virtual)
    payout = virtual.app.flow(lambda: pay(), name="payout", unique=hr.Unique())
    first, second = virtual.start(payout), virtual.start(payout)
    assert virtual.failure(second).code == "outcome_unknown"
    assert virtual.log == ["pay"]
    second.settle("pay", "by hand")
    second.retry()
    assert first.result() == second.result() == "by hand"


def test_parents_and_clients_share_a_child(stage):
    rebuild = gated(stage)
    parent = stage.app.flow(lambda: rebuild.child("a", 7), name="parent")
    leaving = stage.start(parent)
    child = stage.client.get(stage.waits(leaving, "child")[0].name)
    stage.waits(child, "signal")
    own, staying = held(stage, rebuild, "a", 7), stage.start(parent)
    leaving.pause()
    leaving.cancel()
    assert stage.cancelled(leaving)
    stage.waits(stage.client.get(stage.waits(staying, "child")[0].name), "signal")
    own.signal("go")
    assert stage.client.results([own, staying], PATIENCE) == [7, 7]
    assert own.id == child.id


def test_the_last_parent_to_leave_cancels_the_child(virtual):
    rebuild = gated(virtual)
    parent = virtual.app.flow(lambda: rebuild.child("a"), name="parent")
    first, second = virtual.start(parent), virtual.start(parent)
    (child,) = virtual.client.runs(rebuild)
    first.cancel()
    assert not child.done()
    second.cancel()
    assert virtual.cancelled(child)
    assert virtual.cancelled(second)


def test_calls_of_a_unique_action_share_a_run(virtual):
    @virtual.app.action(unique=hr.Unique())
    def fetch(page: int) -> int:
        virtual.log.append(page)
        return page

    crawl = virtual.app.flow(lambda: [fetch(1), fetch(2), fetch(1)], name="crawl")
    assert virtual.execute(crawl) == [1, 2, 1]
    assert sorted(virtual.log) == [1, 2]


@pytest.mark.parametrize("then", ["join", "follow"])
def test_a_run_that_would_wait_for_its_own_key_fails(virtual, then):
    @virtual.app.flow(unique=hr.Unique(then=then))
    def loop() -> object:
        return loop.child()

    assert virtual.failure(virtual.start(loop)).code == "flow_cycle_detected"


def test_a_run_keeps_its_key_from_round_to_round(virtual):
    @virtual.app.flow(unique=hr.Unique(lambda n: 0))
    def count(n: int) -> object:
        return count.to(n - 1) if n else hr.wait_for("go")

    first = virtual.start(count, 3)
    assert virtual.start(count, 5).id == first.id
    first.cancel()


def test_what_would_bypass_the_key_is_refused(virtual):
    rebuild, app = gated(virtual), virtual.app
    undone, plain = virtual.step("a", tier="compensable", unique=hr.Unique()), virtual.step("b", unique=hr.Unique())
    bodies = [lambda: rebuild("a"), lambda: rebuild.to("a"), lambda: undone(), lambda: plain.options(timeout=1)()]
    for flow in [app.flow(body, name=f"f{number}") for number, body in enumerate(bodies)]:
        assert virtual.failure(virtual.start(flow)).code == "shared_run_requires_boundary"


def test_a_key_function_that_raises_fails_only_its_own_run(stage):
    half = stage.app.action(lambda n: n, name="half", unique=hr.Unique(lambda n: 1 / n))
    assert stage.failure(stage.start(half, 0)).type == "ZeroDivisionError"
    assert stage.execute(half, 2) == 2


def test_a_tick_joins_the_unfinished_run(app):
    flow = app.flow(lambda: hr.wait_for("go"), name="nightly", unique=hr.Unique())
    app.schedule("nightly", flow, cron="0 * * * *", overlap="allow")
    with Engine(app, now=datetime(2030, 1, 1, 0, 30, tzinfo=UTC)) as engine:
        by_hand = flow.start()
        engine.advance(3 * 3600)
        assert [run.id for run in engine.runs(flow)] == [engine.get("nightly@2030-01-01T02:00:00Z").id] == [by_hand.id]


@pytest.mark.parametrize(
    "declare",
    [
        lambda app: hr.Unique(then="queue"),
        lambda app: hr.Unique(key="user"),
        lambda app: hr.Debounce(0),
        lambda app: app.action(by_index, unique=True),
        lambda app: app.flow(by_index, debounce=5),
        lambda app: app.flow(by_index, unique=hr.Unique(lambda a, b: a)),
        lambda app: app.flow(by_index, unique=hr.Unique(), debounce=hr.Debounce(1)),
    ],
)
def test_wrong_declarations_are_refused(app, declare):
    assert refusal(declare, app) == "invalid_declaration"


@pytest.mark.parametrize("depth", ["action", "flow", "child"])
def test_a_replacement_waits_for_the_attempt_that_is_still_running(stage, depth):
    unique = hr.Unique(key=lambda version: "all", then="replace")

    @stage.app.action(unique=unique if depth == "action" else None)
    def write(version: int) -> int:
        stage.log.append(f"begin {version}")
        if version == 1:
            newer.append(stage.start(target, 2))
            stage.take(0.3)
        stage.log.append(f"end {version}")
        return version

    inner = stage.app.flow(lambda version: write(version), name="inner")
    body = inner.child if depth == "child" else write
    outer = stage.app.flow(lambda version: body(version), name="outer", unique=unique)
    target, newer = write if depth == "action" else outer, []
    assert stage.cancelled(stage.start(target, 1))
    assert eventually(lambda: newer, PATIENCE)[0].result(PATIENCE) == 2
    assert stage.log == ["begin 1", "end 1", "begin 2", "end 2"]


def test_a_run_that_was_replaced_says_by_which(stage):
    rebuild = gated(stage, key=lambda: "all", then="replace")
    old, new = held(stage, rebuild, "a"), held(stage, rebuild, "b")
    assert [event.note for event in old.events() if event.kind == "cancel"] == [f"Run {new.id} replaced it."]
    new.cancel()
