import pytest

from headrace_scheduler.machine.schedules import ledger
from tests.simulation.schedules import ScheduleWorld
from tests.simulation.seeds import sweep


@sweep(6, 20)
def test_each_tick_starts_one_run_through_crashes_and_deploys(seeds):
    for seed in seeds:
        ScheduleWorld(seed).play()


def test_a_ledger_that_forgets_is_caught(monkeypatch):
    monkeypatch.setattr(ledger, "note_run", lambda *_: None)
    with pytest.raises(AssertionError, match="started twice"):
        ScheduleWorld(0).play()
