"""Live schedulers whose flows differ, as in a rolling deploy."""

from collections import Counter
from contextlib import ExitStack, closing

import pytest

import headrace as hr
from headrace_broker import fleet
from headrace_broker.dealing import standing_aside
from headrace_broker.opening import open_store
from headrace_broker.shards.store import shards_of
from headrace_core import names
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
    assert standing_aside({str(n): set(each) for n, each in enumerate(flows)}) == set(map(str, aside))


def added_flow_runs_beside_old_code(url, app_name):
    with version(app_name, "kept").serve(url, allow_volatile=True) as old:
        with version(app_name, "kept", "added").serve(url, allow_volatile=True) as new:
            assert new.results([new.start("added") for _ in range(40)], timeout=20) == [1] * 40
        assert old.results([old.start("kept") for _ in range(40)], timeout=20) == [1] * 40


def test_an_added_flow_runs_beside_an_old_scheduler_which_takes_over_again_afterwards(redis_url, app_name):
    added_flow_runs_beside_old_code(redis_url, app_name)


def test_so_it_does_on_a_cluster(redis_cluster, app_name):
    added_flow_runs_beside_old_code(f"{redis_cluster.url}?shards=2", app_name)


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


@pytest.mark.parametrize("kind", ["action", "flow"])
def test_a_parameter_that_is_too_new_fails_with_the_deploy_order_and_a_retry_mends_it(redis_url, app_name, kind):
    old, new = hr.App(app_name), hr.App(app_name)
    getattr(old, kind)(lambda: "plain", name="job")
    getattr(new, kind)(lambda style="plain": style, name="job")
    with old.serve(redis_url, allow_volatile=True), new.connect(redis_url) as client:
        run = client.start("job", style="bold")
        with pytest.raises(hr.HeadraceError, match=r"no parameter 'style'.*finish deploying"):
            run.result(20)
    with new.serve(redis_url, allow_volatile=True) as client:
        client.get(run.id).retry()
        assert client.get(run.id).result(20) == "bold"
