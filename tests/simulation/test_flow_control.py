import logging
from types import SimpleNamespace

import pytest

from headrace_scheduler.machine.keys import claims, key
from headrace_scheduler.machine.kinds.call import batch_runs
from tests.simulation.flow_control import simulate

SEEDS = 100


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "headrace")


def breach_of(seed):
    try:
        simulate(seed)
    except AssertionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("start", range(0, SEEDS, 25))
def test_keys_and_batches_keep_their_promises_under_faults(start):
    assert {seed: breach for seed in range(start, start + 25) if (breach := breach_of(seed))} == {}


BUGS = {
    "two runs had one key": (claims, "regain", lambda run, step: None),
    "older arguments": (claims, "_take_arguments", lambda run, newer, step: None),
    "before its period": (key.KeyState, "_postpone", lambda state, claim, now: None),
    "another item's crash": (batch_runs, "suspects", SimpleNamespace(is_suspect=lambda losses: False)),
}


@pytest.mark.parametrize("symptom", BUGS)
def test_a_planted_bug_is_caught(symptom, monkeypatch):
    monkeypatch.setattr(*BUGS[symptom])
    assert any(symptom in breach_of(seed) for seed in range(3 * SEEDS))
