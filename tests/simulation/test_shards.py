from functools import partial

import pytest

from headrace_broker.shards import relay
from headrace_broker.sqlite import SqliteStore
from tests.simulation.seeds import breaches, is_caught, sweep
from tests.simulation.shards import WORLDS, ShardedLineWorld, SimulatedShard, simulate_shards


@sweep(len(WORLDS), 50)
def test_every_invariant_holds_while_shards_go_back_separately(seeds):
    assert breaches(simulate_shards, seeds) == {}


@sweep(1, 51)
def test_no_task_that_was_queued_ahead_of_a_limit_is_repeated_when_shards_go_back(seeds):
    assert breaches(lambda seed: ShardedLineWorld(seed).play(), seeds) == {}


BUGS = {
    "nothing is confirmed": (SimulatedShard, "confirm", lambda shard: None, [46, 52, 41]),
    "nothing is sent again": (relay, "_Receiver", partial(relay._Receiver, patience=1e9), [46]),
    "no intent counts": (SimulatedShard, "report_lost", SqliteStore.report_lost, [905, 984]),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    *plant, seeds = BUGS[bug]
    monkeypatch.setattr(*plant)
    assert is_caught(simulate_shards, "", seeds)
