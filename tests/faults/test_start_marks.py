"""Irreversible actions on a Redis that syncs its AOF once a second, or never."""

import os
import signal
from itertools import accumulate

import pytest

import headrace as hr
from headrace.fleet_status import queues
from headrace_scheduler.metrics import _Fleet
from tests.support.audit import audit
from tests.support.power_cut import FragileServer, cut_power
from tests.support.servers import own_servers
from tests.support.waiting import eventually


def endings(runs):
    eventually(lambda: all(run.status().state in ("succeeded", "failed") for run in runs), 60)
    return [status.failure.code if status.failure else status.state for status in (run.status() for run in runs)]


@pytest.mark.also_on_cluster
@pytest.mark.parametrize("worker_dies", [pytest.param(False, marks=pytest.mark.chaos), True])
def test_no_action_is_repeated_after_a_power_cut(deploy, tmp_path, notes, worker_dies):
    with own_servers(tmp_path / "redis", kind=FragileServer) as servers:
        fleet, client = deploy(servers.url)
        labels = [f"card-{n}" for n in range(50)]
        runs = client.start_many("charge", [{"label": label} for label in labels])
        eventually(lambda: notes(labels[-1]))
        if worker_dies:
            os.kill(*fleet.services[1].children(), signal.SIGKILL)
        cut_power(servers)
        assert set(endings(runs)) <= {"succeeded", "outcome_unknown"}
        assert max(len(notes(label)) for label in labels) == 1
        audit(client.connection.store)


def test_a_killed_worker_leaves_no_more_unknown_outcomes_than_it_had_attempts_running(deploy, servers, notes, release):
    fleet, client = deploy(servers.url, "--threads", 2)
    runs = client.start_many("charge", [{"label": "card", "wait": True}] * 40)
    eventually(lambda: len(notes("card")) == 2)
    os.kill(*fleet.services[1].children(), signal.SIGKILL)
    release("card")
    assert sorted(endings(runs)) == ["outcome_unknown"] * 2 + ["succeeded"] * 38
    assert len(notes("card")) == 40


@pytest.mark.one_shard("replicas confirm in place of the disk, and test_hosted.py has a cluster without them")
def test_appendfsync_no_is_refused_only_where_an_action_is_irreversible(server, app_name):
    server.client().config_set("appendfsync", "no")
    plain, risky = hr.App(app_name), hr.App(app_name)
    one = plain.action(lambda: 1, name="one")
    with plain.serve(server.url) as client:
        assert client.start(one).result(30) == 1
    charge = risky.action(lambda: "charged", name="charge", tier="irreversible")
    with pytest.raises(hr.HeadraceError, match=r"'charge'.*appendfsync no.*\[store_unsafe\]"):
        risky.serve(server.url)
    with risky.serve(server.url, allow_volatile=True) as client:
        assert client.start(charge).result(30) == "charged"


def start_mailing(client, notes, count=200):
    """Gives the labels and the runs, once more tasks have been claimed at once than their limit of 2 lets run."""
    labels, store = [f"mail-{n}" for n in range(count)], client.connection.store
    runs = client.start_many("mail", [{"label": label} for label in labels])
    eventually(lambda: any(len(store.claims(member.id)) > 10 for member in store.members()), 30)
    eventually(lambda: len(notes("sent")) > 10, 30)
    return labels, runs


@pytest.mark.chaos
@pytest.mark.also_on_cluster
def test_intents_are_confirmed_ahead_of_a_limit_that_still_holds(deploy, servers, notes):
    fleet, client = deploy(servers.url)
    fleet.worker()
    labels, runs = start_mailing(client, notes)
    runs[-1].cancel()
    assert client.results(runs[:-1], timeout=60) == labels[:-1]
    changes = sorted([(at, 1) for _, at in notes("sending")] + [(at, -1) for _, at in notes("sent")])
    assert max(accumulate(change for _, change in changes)) <= 2
    eventually(runs[-1].done)
    audit(client.connection.store)


@pytest.mark.chaos
@pytest.mark.also_on_cluster
def test_a_call_that_is_queued_ahead_of_a_limit_counts_once_and_needs_no_worker(deploy, servers, notes):
    _, client = deploy(servers.url)
    store = client.connection.store
    labels, runs = start_mailing(client, notes)
    (needed,) = (each for each in _Fleet(store).collect() if each.name == "headrace_queue_workers_needed")
    client.pause_queue("default")
    eventually(lambda: not any(store.claims(member.id) for member in store.members()), 30)
    assert max(sample.value for sample in needed.samples) < 5
    eventually(lambda: sum(q.depth + q.held for q in queues(client.connection)) == len(labels) - len(notes("sent")))
    client.resume_queue("default")
    assert client.results(runs, timeout=60) == labels
    audit(store)


@pytest.mark.chaos
@pytest.mark.also_on_cluster
@pytest.mark.parametrize(("worker_dies", "power_fails"), [(True, False), (False, True), (True, True)])
def test_nothing_that_was_queued_ahead_of_a_limit_is_repeated(deploy, tmp_path, notes, worker_dies, power_fails):
    with own_servers(tmp_path / "redis", kind=FragileServer) as servers:
        fleet, client = deploy(servers.url)
        labels, runs = start_mailing(client, notes)
        if worker_dies:
            os.kill(*fleet.services[1].children(), signal.SIGKILL)
        if power_fails:
            cut_power(servers)
        unknown = {label for label, end in zip(labels, endings(runs), strict=True) if end != "succeeded"}
        assert all(len(notes(label)) in ((0, 1) if label in unknown else (1,)) for label in labels)
        assert power_fails or len(unknown) <= 2
        audit(client.connection.store)
