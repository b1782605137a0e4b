"""Users' code that misbehaves, or takes long."""

import pytest

from headrace_broker.fleet import LEASE_SECONDS
from tests.support.audit import audit
from tests.support.files import failure_of
from tests.support.waiting import eventually


def test_odd_results_and_exceptions_fail_their_node_and_the_worker_lives(deploy, redis_url):
    fleet, client = deploy(redis_url)
    before = fleet.services[1].children()
    lock, *raised = [failure_of(client.start("misbehave", how)) for how in ("lock", "two arguments", "no text", "exit")]
    assert (lock.code, "lock" in lock.message) == ("unencodable_value", True)
    assert [failure.type for failure in raised] == ["PickyError", "MuteError", "SystemExit"]
    assert (raised[0].message, raised[2].message) == ("card: expired", "enough")
    assert all(failure.message and "in misbehave" in failure.traceback for failure in raised)
    assert [client.execute("work", "after")] == before


@pytest.mark.chaos
def test_an_action_stuck_in_a_system_call_times_out_and_its_slot_comes_back(deploy, redis_url):
    _, client = deploy(redis_url, "--threads", 1)
    run = client.start("stuck")
    assert failure_of(run).code == "attempt_timed_out"
    assert client.start("inc", 1).result(30) == 2
    audit(client.connection.store)


def test_tiny_tasks_do_not_wait_for_a_long_one_while_another_worker_is_free(deploy, redis_url, notes, release):
    _, client = deploy(redis_url, "--threads", 1, "--processes", 2)
    tiny = client.start_many("inc", [{"n": n} for n in range(1000)])
    long = client.start("held", "long")
    tiny += client.start_many("inc", [{"n": n} for n in range(1000, 1020)])
    assert client.results(tiny, 30) == list(range(1, 1021))
    release("long")
    assert [long.result(30)] == [pid for pid, _ in notes("long")]


@pytest.mark.chaos
def test_an_urgent_task_overtakes_ten_thousand(deploy, redis_url, notes):
    _, client = deploy(redis_url)
    client.start_many("work", [{"label": "ordinary", "seconds": 0.01}] * 10_000)
    client.with_options(priority=1).execute("work", "urgent")
    ((_, urgent),) = notes("urgent")
    assert sum(at < urgent for _, at in notes("ordinary")) < 2000


@pytest.mark.chaos
@pytest.mark.parametrize(("action", "label"), [("hold_gil", "gil"), ("block_loop", "loop")])
def test_an_action_that_blocks_its_process_for_three_leases_runs_once(deploy, redis_url, notes, action, label):
    _, client = deploy(redis_url, "--processes", 2)
    assert client.start(action, int(3 * LEASE_SECONDS)).result(60) == 1
    assert len(notes(label)) == 1


@pytest.mark.chaos
def test_a_terminated_worker_keeps_its_lease_until_its_long_action_ends(deploy, redis_url, notes):
    fleet, client = deploy(redis_url)
    worker = fleet.services[1]
    (process,) = worker.children()
    long = client.start("work", "long", 2 * LEASE_SECONDS)
    eventually(lambda: notes("long"))
    worker.terminate()
    successor = fleet.worker()
    assert set(client.results(client.start_many("work", [{"label": "new"}] * 50), 30)) == set(successor.children())
    assert (long.result(30), worker.wait(), len(notes("long"))) == (process, 0, 1)


@pytest.mark.chaos
@pytest.mark.parametrize("where", ["body", "apply", "native code"])
def test_code_that_never_returns_to_the_scheduler_fails_its_own_run_only(deploy, redis_url, where):
    _, client = deploy(redis_url)
    endless = client.start("endless", where)
    others = client.start_many("inc", [{"n": n} for n in range(100)])
    assert client.results(others, 60) == list(range(1, 101))
    assert failure_of(endless).code == "user_code_stuck"
    assert client.start("inc", 1).result(30) == 2
    audit(client.connection.store)
