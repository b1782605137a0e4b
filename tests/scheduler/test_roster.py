from contextlib import closing

import pytest

import headrace as hr
from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_broker.shards.view import ShardView
from headrace_scheduler.roster import LARGE_FLEET, Roster
from headrace_scheduler.service import Scheduler
from tests.broker.stores import LONG


@pytest.mark.parametrize(("workers", "reads"), [(1, 5), (LARGE_FLEET, 0)])
@pytest.mark.chaos
def test_in_a_large_fleet_a_scheduler_reads_a_shards_members_only_when_it_is_wanted_there(
    redis_cluster, app_name, monkeypatch, workers, reads
):
    def turn_each(times):
        for scheduler in schedulers * times:
            scheduler.turn(wait=False)

    monkeypatch.setattr("headrace_scheduler.service._ROLL_CALL_SECONDS", 0)
    monkeypatch.setattr("headrace_scheduler.roster._FRESH_SECONDS", LONG)
    with closing(open_store(f"{redis_cluster.url}?shards=2", app_name)) as store:
        for n in range(workers):
            store.renew(f"worker-{n}", LONG, fleet.advertise("worker"))
        views, app, roster = [ShardView(store.shards, n) for n in (0, 1)], hr.App(app_name), Roster()
        schedulers = [Scheduler(app, view, member="scheduler-a") for view in views]
        for scheduler, member in zip(schedulers, ["scheduler-a", "scheduler-b"], strict=True):
            scheduler.roster = roster
            store.renew(member, LONG, scheduler.advert())
        turn_each(2)
        assert [scheduler.leads.is_set() for scheduler in schedulers] == [True, False]

        calls, roll = [], views[1].roll_promptly
        monkeypatch.setattr(views[1], "roll_promptly", lambda *args: calls.append(1) or roll(*args))
        turn_each(5)
        assert len(calls) == reads

        store.renew("scheduler-b", 0)
        turn_each(1)
        assert schedulers[1].leads.is_set()
