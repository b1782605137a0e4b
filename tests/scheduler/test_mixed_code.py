"""Live schedulers whose flows differ, as in a rolling deploy."""

from collections import Counter
from contextlib import ExitStack, closing
from typing import Literal

import pytest

import headrace as hr
from headrace_broker import fleet
from headrace_broker.dealing import standing_aside
from headrace_broker.opening import open_store
from headrace_broker.shards.store import shards_of
from headrace_core import names
from headrace_core.records import FlowAdvert
from tests.support.waiting import eventually


def version(name, *flows):
    app = hr.App(name)
    for flow in flows:
        app.flow(lambda: 1, name=flow)
    return app


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("headrace_scheduler.service._ROLL_CALL_SECONDS", 0.05)
    monkeypatch.setattr("headrace_scheduler.machine.nodes.DRIFT_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("flows", "aside"),
    [(["a", "a"], []), (["a", "ab", "ab"], [0]), (["ab", "ac"], []), (["ab", "ac", "abc", ""], [0, 1, 3])],
)
def test_only_a_scheduler_whose_flows_another_exceeds_stands_aside(flows, aside):
    assert standing_aside({str(n): dict.fromkeys(each, taking("")) for n, each in enumerate(flows)}) == set(
        map(str, aside)
    )


def taking(parameters):
    return FlowAdvert({name: {} for name in parameters}, ())


def test_parameters_decide_only_between_schedulers_that_have_the_same_flows():
    assert standing_aside({"old": {"a": taking("x")}, "new": {"a": taking("xy")}}) == {"old"}
    assert standing_aside({"old": {"a": taking("x")}, "new": {"a": taking("y")}}) == set()
    assert standing_aside({"old": {"a": taking("xy")}, "new": {"a": taking("x"), "b": taking("")}}) == {"old"}


def added_flow_runs_beside_old_code(url, app_name):
    with version(app_name, "kept").serve(url, allow_volatile=True) as old:
        with version(app_name, "kept", "added").serve(url, allow_volatile=True) as new:
            assert new.results([new.start("added") for _ in range(40)], timeout=20) == [1] * 40
        assert old.results([old.start("kept") for _ in range(40)], timeout=20) == [1] * 40


def test_an_added_flow_runs_beside_an_old_scheduler_which_takes_over_again_afterwards(redis_url, app_name):
    added_flow_runs_beside_old_code(redis_url, app_name)


@pytest.mark.chaos
def test_so_it_does_on_a_cluster(redis_cluster, app_name):
    added_flow_runs_beside_old_code(f"{redis_cluster.url}?shards=2", app_name)


def test_a_waiting_run_is_planned_as_soon_as_a_scheduler_with_its_flow_takes_over(redis_url, app_name, monkeypatch):
    monkeypatch.setattr("headrace_scheduler.machine.nodes.DRIFT_SECONDS", 3600)
    new = version(app_name, "kept", "added")
    with version(app_name, "kept").serve(redis_url, allow_volatile=True), new.connect(redis_url) as client:
        runs = [client.start("added") for _ in range(20)]
        eventually(lambda: all(run.status().state == "waiting" for run in runs))
        with new.serve(redis_url, allow_volatile=True):
            assert client.results(runs, timeout=20) == [1] * 20
        assert not any(client.connection.store.count([names.interrupted(each) for each in names.PARTITIONS]))


def test_schedulers_that_each_lack_something_share_the_partitions(redis_url, app_name):
    with ExitStack() as stack, closing(open_store(redis_url, app_name)) as store:
        for flow in ("before", "after"):
            stack.enter_context(version(app_name, flow).serve(redis_url, allow_volatile=True))

        def shares():
            held = Counter()
            for shard in shards_of(store):
                held.update({id: len(advert.partitions) for id, advert in fleet.live_members(shard).items()})
            return [count for count in held.values() if count]

        assert eventually(lambda: shares() == [len(names.PARTITIONS) * len(shards_of(store)) // 2] * 2)


def holders(store):
    return {id for shard in shards_of(store) for id, advert in fleet.live_members(shard).items() if advert.partitions}


def versions(app_name, kind, before, after):
    old, new = hr.App(app_name), hr.App(app_name)
    getattr(old, kind)(before, name="job")
    getattr(new, kind)(after, name="job")
    return old, new


@pytest.mark.parametrize("kind", ["action", "flow"])
def test_a_parameter_that_no_process_gets_fails_in_the_end_and_a_retry_mends_it(redis_url, app_name, kind, monkeypatch):
    monkeypatch.setattr("headrace_core.deploys.MOST_DECLINES", 2)
    monkeypatch.setattr("headrace_core.deploys.PATIENCE_SECONDS", 0.2)
    old, new = versions(app_name, kind, lambda: "plain", lambda style="plain": style)
    with old.serve(redis_url, allow_volatile=True), new.connect(redis_url) as client:
        run = client.start("job", style="bold")
        with pytest.raises(hr.HeadraceError, match=r"no parameter 'style'.*Deploy that code"):
            run.result(20)
    with new.serve(redis_url, allow_volatile=True) as client:
        client.get(run.id).retry()
        assert client.get(run.id).result(20) == "bold"


def test_a_flows_argument_that_only_the_new_scheduler_reads_waits_for_the_old_one_to_stop(redis_url, app_name):
    def before(size: Literal["small"]) -> str:
        return size

    def after(size: Literal["small", "large"]) -> str:
        return size

    old, new = hr.App(app_name), hr.App(app_name)
    for app, body in ((old, before), (new, after)):
        app.flow(body, name="job", unique=hr.Unique())
    with new.serve(redis_url, allow_volatile=True) as client:
        with old.serve(redis_url, allow_volatile=True):
            eventually(lambda: len(holders(client.connection.store)) == 2)
            runs = [client.start("job", "large") for _ in range(40)]
            eventually(lambda: any(wait.reason == "flow" for run in runs for wait in run.status().waiting))
        assert client.results(runs, 20) == ["large"] * 40
