import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from headrace_core.flow.body import fans
from headrace_core.flow.graph import Call
from headrace_scheduler import stepper
from headrace_scheduler.machine import rounds, semaphores, storage, undo
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.keys.key import KeyState
from headrace_scheduler.machine.kinds.body import approvals, leftovers
from headrace_scheduler.machine.kinds.call import attempts, siblings, stretches
from tests.simulation.approvals import simulate_approvals
from tests.simulation.mail import simulate_mail
from tests.simulation.replans import simulate_replans
from tests.simulation.seeds import breaches, is_caught, sweep
from tests.simulation.world import ChainWorld, FanWorld, LineWorld, simulate

ONCE_FAILED = [232, 269, 282, 556, 584, 618, 774, 941, 4340, 4396, 5669, 6043, 7280, 9611, 9873]
ONCE_FAILED += [11329, 41447, 43473, 53920, 71218, 72174]
"""Seeds change with the generator, so each fault that one finds also gets a test in `tests/scheduler/machine`."""


@sweep(15, 300)
def test_every_invariant_holds_under_faults(seeds):
    assert breaches(simulate, seeds) == {}


@pytest.mark.chaos
def test_the_seeds_that_once_failed_pass():
    assert breaches(simulate, ONCE_FAILED) == {}


@sweep(8, 80)
def test_every_message_to_a_key_is_read_once_and_in_order(seeds):
    assert breaches(simulate_mail, seeds) == {}


@sweep(8, 80)
def test_every_invariant_holds_when_workers_follow_stretches(seeds):
    worlds = {seed: ChainWorld(seed) for seed in seeds}
    assert breaches(lambda seed: worlds[seed].play(), seeds) == {}
    assert sum(world.grants for world in worlds.values()) > len(seeds) / 2


@sweep(8, 80)
def test_every_invariant_holds_when_fans_share_records(seeds, monkeypatch):
    loaded, read = [], storage.queued_in_fans
    monkeypatch.setattr(storage, "queued_in_fans", lambda fields: loaded.append(read(fields)) or loaded[-1])
    assert breaches(lambda seed: FanWorld(seed).play(), seeds) == {}
    assert any(loaded)


@sweep(4, 150)
def test_every_invariant_holds_when_tasks_are_queued_ahead_of_a_limit(seeds):
    worlds = {seed: LineWorld(seed) for seed in seeds}
    assert breaches(lambda seed: worlds[seed].play(), seeds) == {}
    assert sum(world.admissions for world in worlds.values()) > len(seeds)


@sweep(5, 110)
def test_every_invariant_holds_when_the_narrowest_fans_are_handled_as_wide_ones(seeds, monkeypatch):
    monkeypatch.setattr(stretches, "PER_STEP", 0)
    monkeypatch.setattr(siblings, "FEWEST", 1)
    monkeypatch.setattr(siblings, "FEWEST_TO_SHARE", 1)
    monkeypatch.setattr(fans, "FEWEST", 1)
    monkeypatch.setattr(stepper, "_MANY_OUT", 0)
    assert breaches(simulate, seeds) == {}


@sweep(5, 110)
def test_an_async_flow_acts_only_once_it_is_approved(seeds):
    assert breaches(simulate_approvals, seeds) == {}


@sweep(8, 300)
def test_a_run_that_is_cancelled_after_a_replan_is_wholly_undone(seeds):
    assert breaches(simulate_replans, seeds) == {}


def test_an_undo_that_a_replan_loses_is_caught(monkeypatch):
    monkeypatch.setattr(leftovers, "bring_back", lambda run, growth, step: None)
    assert is_caught(simulate_replans, "wholly undone", [24, 76, 80])


def test_an_addition_that_is_not_held_for_approval_is_caught(monkeypatch):
    monkeypatch.setattr(approvals, "is_sealed", lambda nodes: True)
    assert is_caught(simulate_approvals, "without approval", [0])


def test_a_key_that_lets_claims_bounce_is_caught(monkeypatch):
    leave = KeyState._leave
    monkeypatch.setattr(KeyState, "_leave", lambda key, event, now: leave(key, replace(event, joins=None), now))
    assert is_caught(simulate_mail, "out of order|lost or doubled", [23, 28, 41])


@pytest.mark.parametrize("count", ["1", pytest.param("10", marks=pytest.mark.chaos)])
@pytest.mark.chaos
def test_a_seed_replays_exactly_in_another_process(count):
    def checksum(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "0", count]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, check=True)

    assert checksum("1").stdout == checksum("2").stdout


def _ignore_order(cell):
    return [cell.frame[use.node] for use in cell.node.uses] + [cell.frame[index] for index in cell.node.after[:1]]


def _let_everyone_in(handle):
    def planted(semaphore, event, step):
        semaphore._taken = -9
        handle(semaphore, event, step)

    return planted


def _lose_timers(take_up):
    def planted(run, cell):
        take_up(run, cell)
        run.dues.clear()

    return planted


def _keep_blobs(next_round):
    def planted(run, flow, arguments, step):
        next_round(run, flow, arguments, step)
        step.batch.released_owners.clear()

    return planted


def _garble(succeed):
    return lambda run, cell, value, step: succeed(
        run, cell, b"\x01" if getattr(cell.record, "losses", 0) else value, step
    )


BUGS = {
    "started twice": (Call, "repeatable", lambda _: True, [119]),
    "too early|should never have": (Cell, "needs", lambda _: _ignore_order, [63, 85, 157]),
    "was exceeded": (semaphores.SemaphoreState, "handle", _let_everyone_in, [223, 224, 231]),
    "stranded": (storage, "_take_up", _lose_timers, [0, 3, 6]),
    "left after retention": (rounds, "_next_round", _keep_blobs, [7, 19, 127]),
    "before its dependents": (undo, "_to_undo", lambda to_undo: lambda *args: to_undo(*args)[::-1], [1, 9, 30]),
    "under an irreversible": (undo, "_beneath", lambda _: lambda cells: set(), [57, 113, 263]),
    "is under an irreversible": (undo, "seen_before", lambda _: lambda cells: [], [1143]),
    "wrong result": (attempts, "succeed", _garble, [35, 60, 269]),
}
"""By symptom: what to replace, how, and some seeds that are known to catch it."""


@pytest.mark.parametrize("symptom", BUGS)
def test_a_planted_bug_is_caught(symptom, monkeypatch):
    owner, name, plant, seeds = BUGS[symptom]
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    assert is_caught(simulate, symptom, seeds)


def test_a_message_is_not_left_behind_because_its_receive_lost_to_a_timer(caplog):
    simulate_mail(47)
    assert not [line for line in caplog.messages if "messages left unread" in line]
