from types import SimpleNamespace

import pytest

from headrace_scheduler.machine.keys import claims, key
from headrace_scheduler.machine.kinds.call import batch_runs
from tests.simulation.copied_runs import simulate_copied_runs
from tests.simulation.flow_control import simulate
from tests.simulation.seeds import breaches, is_caught, sweep


@sweep(8, 100)
def test_keys_and_batches_keep_their_promises_under_faults(seeds):
    assert breaches(simulate, seeds) == {}


BUGS = {
    "two runs had one key": (claims, "regain", lambda run, step: None, [22]),
    "older arguments": (claims, "_take_arguments", lambda run, newer, step: None, [5]),
    "before its period": (key.KeyState, "_postpone", lambda state, claim, now: None, [3]),
    "another item's crash": (batch_runs, "suspects", SimpleNamespace(is_suspect=lambda losses: False), [5]),
}


@pytest.mark.parametrize("symptom", BUGS)
def test_a_planted_bug_is_caught(symptom, monkeypatch):
    *plant, seeds = BUGS[symptom]
    monkeypatch.setattr(*plant)
    assert is_caught(simulate, symptom, seeds)


@sweep(8, 100)
def test_a_copied_run_ends_once_whatever_happens_to_it(seeds):
    assert breaches(simulate_copied_runs, seeds) == {}
