from headrace_scheduler.machine import events, storage
from tests.simulation import person
from tests.simulation.direct_runs import simulate_direct_runs
from tests.simulation.seeds import is_caught, sweep


@sweep(10, 100)
def test_a_direct_run_ends_once_whoever_ends_it(seeds):
    assert sum(map(simulate_direct_runs, seeds)) > len(seeds)


def test_a_scheduler_that_takes_over_an_open_run_is_caught(monkeypatch):
    for module in (storage, events):
        monkeypatch.setattr(module, "OPEN", "another field")
    assert is_caught(simulate_direct_runs, "stranded|listed wrongly|successes pushed", [0])


def test_a_success_that_overtakes_a_cancel_is_caught(monkeypatch):
    monkeypatch.setattr(person, "OPEN", "another field")
    assert is_caught(simulate_direct_runs, "after it was cancelled", [50])
