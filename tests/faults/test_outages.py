"""A Redis that restarts, forgets, or whose replies don't arrive."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from headrace_broker.batch import Batch, QueuedTask
from headrace_core import names
from tests.support.audit import audit, run_ids
from tests.support.proxy import proxied
from tests.support.servers import ON_CLUSTER, configure, shard_of
from tests.support.waiting import eventually


def test_work_timers_and_results_outlast_restarts_during_a_recovery(deploy, servers, notes, release):
    fleet, client = deploy(servers.url)
    runs = [client.start("fan", "gate", 10), client.start("nap", 1)]
    eventually(lambda: notes("gate"))
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(client.results, runs, 60)
        os.kill(*fleet.services[1].children(), signal.SIGKILL)
        for _ in range(3):
            servers.kill()
            servers.start()
            eventually(lambda: all(each.client().info()["connected_clients"] > 2 for each in servers.primaries))
        eventually(lambda: len(notes("gate")) == 2)
        for node in servers.nodes:
            node.client().script_flush()
        release("gate")
        assert blocked.result() == [55, 1]
    audit(client.connection.store)


def test_a_lost_reply_to_any_write_loses_doubles_and_strands_nothing(deploy, servers, notes):
    configure(servers, "appendfsync", "always")  # Otherwise each charge waits a second for the disk.
    with proxied(servers) as proxy:
        _, client = deploy(proxy.url)
        labels = (f"card-{n}" for n in count())
        sent = []
        for script in ("create", "claim", "report", "commit", *["write"] * ON_CLUSTER):  # Relays send with the last.
            proxy.lose_replies_to(script)
            while proxy.lost < 10:
                sent.append(next(labels))
                runs = [client.start("charge", sent[-1]), client.start("wide", 2)]
                # With a chosen id, its lock is most likely in another shard.
                runs.append(client.with_options(run_id=f"noise-{len(sent)}").start("cached_noise", len(sent), 0))
                assert client.results(runs, 30) == [sent[-1], 3, b""]
        proxy.lose_replies_to(None)
        audit(client.connection.store)
        assert {len(notes(label)) for label in sent} == {1}
        assert len(run_ids(client.connection.store)) == 3 * len(sent)


@pytest.mark.chaos
@pytest.mark.parametrize("script", ["launch", "end_runs"])
def test_a_lost_reply_to_a_direct_runs_write_loses_and_doubles_nothing(deploy, servers, script):
    with proxied(servers) as proxy:
        _, client = deploy(proxy.url)
        proxy.lose_replies_to(script)
        results = []
        while proxy.lost < 10:
            results.append(client.start("inc", len(results)).result(30))
        proxy.lose_replies_to(None)
        audit(client.connection.store)
        assert results == list(range(1, len(run_ids(client.connection.store)) + 1))


def test_an_irreversible_action_whose_report_the_store_forgets_is_not_repeated(
    deploy, servers, tmp_path, notes, release
):
    _, client = deploy(servers.url)
    configure(servers, "appendfsync", "always")
    run = client.start("charge", "card", True)
    eventually(lambda: notes("card") and run.nodes()[0].state == "running")
    earlier = {node: shutil.copytree(node.directory, tmp_path / f"earlier-{node.port}") for node in servers.nodes}
    release("card")
    assert run.result(30) == "card"
    servers.kill()
    for node, directory in earlier.items():
        node.directory = directory
    servers.start()
    audit(client.connection.store, 30)
    assert (run.status().failure.code, len(notes("card"))) == ("outcome_unknown", 1)


def test_a_worker_that_is_offered_its_own_irreversible_task_again_runs_it_once(deploy, servers, notes, release):
    _, client = deploy(servers.url)
    store = client.connection.store
    run = client.start("charge", "card", True)
    eventually(lambda: notes("card"))
    (worker,) = (member.id for member in store.members() if member.id.startswith("worker"))
    ((task, data),) = store.claims(worker).items()
    # As after a failover that lost the claim.
    server = shard_of(store, run.id).server
    server.call("DEL", f"{server.prefix}tasks")
    store.write(Batch(tasks={names.subqueue("default", "charge", "irreversible"): [QueuedTask(task, 0, data)]}))
    eventually(lambda: not store.subqueues())
    assert client.start("inc", 1).result(30) == 2
    release("card")
    assert run.result(30) == "card"
    audit(store)
    assert len(notes("card")) == 1
