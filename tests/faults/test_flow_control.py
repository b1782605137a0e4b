"""Keys and batches while processes die."""

import pytest

from tests.support.audit import audit
from tests.support.files import failure_of
from tests.support.waiting import eventually


def test_a_batch_that_kills_its_worker_is_halved_until_one_item_fails(deploy, redis_url):
    _, client = deploy(redis_url)
    runs = client.start_many("inc_all_or_exit", [{"numbers": n} for n in range(498, 502)])
    assert failure_of(runs.pop(2)).code == "worker_lost"
    assert client.results(runs, 60) == [499, 500, 502]
    audit(client.connection.store)


@pytest.mark.chaos
def test_waiting_starts_and_items_outlive_every_process(deploy, redis_url, notes, release):
    fleet, client = deploy(redis_url, bare=True)
    services = fleet.scheduler(), fleet.worker()
    first = client.start("hold_alone", "gate", 1)
    eventually(lambda: notes("gate"))
    later = [client.start("hold_alone", "gate", version) for version in (2, 3)]
    items = [client.start("inc_all_or_exit", n) for n in range(3)]
    eventually(lambda: all(run.status().waiting for run in later) and all(run.nodes() for run in items))
    for service in services:
        service.kill()
    later.append(client.start("hold_alone", "gate", 4))
    items.append(client.start("inc_all_or_exit", 3))
    fleet.scheduler()
    eventually(lambda: later[-1].status().id == later[0].status().id, 60)
    fleet.worker()
    release("gate")
    assert client.results([first, *later, *items], 60) == [1, 4, 4, 4, 1, 2, 3, 4]
    audit(client.connection.store)
