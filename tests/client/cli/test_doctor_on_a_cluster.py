"""`doctor`, when some of a cluster's servers are dead or frozen."""

import json
import signal
from contextlib import closing

import pytest

from headrace.cli.findings import movement
from headrace_broker import fleet, progress
from headrace_broker.batch import Batch
from headrace_broker.history.opening import open_archive
from headrace_broker.opening import open_store
from headrace_broker.shards.packets import RELAY
from headrace_broker.shards.store import shards_down, shards_of
from headrace_core import names
from tests.broker.stores import refused
from tests.support.redis_cluster import RedisCluster
from tests.support.servers import configure
from tests.support.waiting import eventually


@pytest.fixture
def cluster(tmp_path):
    """It is too patient to fail over during a test, but only once it has formed, since patient nodes gossip slowly."""
    with RedisCluster(tmp_path / "cluster") as cluster:
        configure(cluster, "cluster-node-timeout", 60_000)
        yield cluster


@pytest.fixture
def store(cluster):
    with closing(open_store(cluster.url, "app")) as store:
        store.renew("scheduler-1", 600, fleet.advertise("scheduler", partitions=names.PARTITIONS))
        store.renew("worker-1", 600, fleet.advertise("worker", subqueues=(names.subqueue("q", "work", "sealed"),)))
        yield store


@pytest.fixture
def doctor(headrace, cluster, store, monkeypatch):
    """Gives the exit code, and each check's findings as lines."""
    monkeypatch.setattr("headrace.cli.findings.movement._WATCH_SECONDS", 0.05)

    def doctor():
        outcome, lines = headrace("doctor", "--json", "--app-name", "app", "--url", cluster.url), {}
        for finding in json.loads(outcome.out)["findings"]:
            lines.setdefault(finding["check"], []).append(f"{finding['level']}: {finding['detail']}")
        return outcome.code, lines

    return doctor


def pair(cluster, shard):
    primary = cluster.primary_of(shard.server.prefix)
    return primary, *cluster.replicas_of(primary)


@pytest.mark.chaos
def test_a_frozen_replica_is_named_and_the_scheduler_is_not_blamed(doctor, cluster, store, monkeypatch):
    shard = shards_of(store)[0]
    primary, replica = pair(cluster, shard)
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.001)
    monkeypatch.setattr("headrace_broker.redis.durability._CONFIRM_MILLIS", 20)
    shard.write(Batch(sends={RELAY: [b"for another shard"]}))
    assert "isn't moving. Read the schedulers' logs" in doctor()[1]["messages"][0]

    replica.process.send_signal(signal.SIGSTOP)
    for still_connected in (True, False):
        if not still_connected:
            primary.ask("CLIENT", "KILL", "TYPE", "replica")
        with refused("store_unavailable", rf"{primary.port} answers, but .*waiting for 127.0.0.1:{replica.port}"):
            shard.confirm()
        eventually(lambda: "replicas" in doctor()[1], 30)
        code, found = doctor()
        (line,) = found["replicas"]
        assert line.startswith(f"problem: The replica at 127.0.0.1:{replica.port} ")
        assert "Restore it, or remove it. Starts on that primary now have a single copy" in line
        assert (code, found["events"], "durability" in found) == (1, ["ok: none is unread"], False)
        assert "Restarting a scheduler won't help" in found["messages"][0]


@pytest.mark.chaos
def test_it_tells_what_is_left_as_servers_die(doctor, cluster, store):
    (first, its_replica), (second, other_replica) = (pair(cluster, shards_of(store)[n]) for n in (0, -1))
    second.ask("CONFIG", "SET", "maxmemory", "50000000")
    code, found = doctor()
    assert (code, "replicas" in found) == (0, False)
    assert found["memory"][0].endswith(f" of 50.0 MB used on the fullest primary, 127.0.0.1:{second.port}")

    its_replica.kill()
    eventually(lambda: "replicas" in doctor()[1])
    code, found = doctor()
    (line,) = found["replicas"]
    assert (code, line.startswith(f"warning: The primary at 127.0.0.1:{first.port} has no live replica")) == (0, True)
    assert line.endswith("can be lost if it fails. To refuse them instead, set min-replicas-to-write 1.")
    first.ask("CONFIG", "SET", "min-replicas-to-write", 1)
    assert doctor()[1]["replicas"][0].endswith("are refused, because of min-replicas-to-write.")
    first.ask("CONFIG", "SET", "min-replicas-to-write", 0)

    second.kill()
    code, found = doctor()
    (line,) = found["store"]
    assert (code, line.startswith("problem: 4 of 12 shards are down.")) == (1, True)
    assert f"replica at 127.0.0.1:{other_replica.port} can take over" in line
    assert [found[check] for check in ("schedulers", "workers", "events")] == [
        ["ok: 1 live"],
        ["ok: 1 live"],
        ["warning: In 8 of 12 shards: none is unread"],
    ]
    assert f"{second.port}, which has shards 8, 9, 10, 11, doesn't answer" in line
    assert "queues, events, messages, tasks" in line.partition("Checks that saw only some shards: ")[2]
    assert "every shard answered" not in line
    fine = {check for check, lines in found.items() if any(line.startswith("ok") for line in lines)}
    assert fine == {"schedulers", "workers", "versions"}, "every shard lists the whole fleet"

    first.kill()
    (line,) = doctor()[1]["store"]
    assert line.startswith("problem: 8 of 12 shards are down.")
    assert f"{first.port}, which has shards 0, 1, 2, 3, doesn't answer, and no replica can take over" in line
    assert f"too few are left to elect its replica at 127.0.0.1:{other_replica.port}" in line


@pytest.mark.chaos
def test_the_history_is_not_blamed_for_a_primary_that_is_down(headrace, cluster, store, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HISTORY", url := f"sqlite:///{tmp_path}/history.db")
    archive = open_archive(url, "app", store)
    with closing(archive.database):
        archive.ownership.claim()
    for server in reversed(pair(cluster, shards_of(store)[0])):
        server.kill()
    findings = json.loads(headrace("doctor", "--json", "--app-name", "app", "--url", cluster.url).out)["findings"]
    rows = [(each["level"], each["detail"]) for each in findings if each["check"] == "history"]
    assert rows == [("warning", "It can't be checked while a primary is down.")]


@pytest.mark.chaos
def test_it_says_which_checks_came_after_a_failover(headrace, cluster, store, monkeypatch):
    primary, replica = pair(cluster, shards_of(store)[0])
    events = movement.events

    def after_a_failover(seen):
        replica.ask("CLUSTER", "FAILOVER", "TAKEOVER")
        eventually(lambda: not shards_down(seen), 30)
        yield from events(seen)

    monkeypatch.setattr(movement, "events", after_a_failover)
    primary.kill()
    outcome = headrace("doctor", "--json", "--app-name", "app", "--url", cluster.url)
    found = {each["check"]: each for each in json.loads(outcome.out)["findings"]}
    assert [found[check]["level"] for check in ("store", "queues", "events")] == ["problem", "warning", "ok"]
    ending = "queues. Checks made while every shard answered, as before or after a failover: events, messages, tasks."
    assert found["store"]["detail"].endswith(f"{ending} Checks not made: durability, outcomes, drift, deploy.")
    assert "This leaves out" not in outcome.err


@pytest.mark.chaos
def test_a_frozen_primary_is_named_without_waiting_for_any_request_to_it(headrace, cluster, store):
    """A request would wait for a day."""
    primary, _ = pair(cluster, shards_of(store)[0])
    primary.process.send_signal(signal.SIGSTOP)
    for url in (cluster.url, cluster.nodes[-1].url):
        target = ("--app-name", "app", "--url", f"{url}?socket_timeout=86400")
        assert f"{primary.port}, which has shards 0, 1, 2, 3, doesn't answer" in headrace("doctor", *target).out
        for command in ("queues", "workers", "schedules"):
            assert "This leaves out shards 0, 1, 2, 3." in headrace(command, *target).err


@pytest.mark.chaos
def test_a_primary_that_freezes_costs_one_timeout_and_is_used_again_when_it_thaws(cluster, store):
    primary, _ = pair(cluster, shards_of(store)[0])
    primary.process.send_signal(signal.SIGSTOP)
    with refused("store_unavailable", "no reply in 5 s"):
        shards_of(store)[0].now()
    for shard in shards_of(store)[:4]:
        with refused("store_unavailable", "an earlier request still has no reply"):
            shard.now()
    primary.process.send_signal(signal.SIGCONT)
    eventually(lambda: not shards_down(store))


@pytest.mark.chaos
def test_a_half_moved_slot_gives_the_store_one_row(doctor, cluster, store):
    with cluster.half_moved(shards_of(store)[5].server.prefix):
        code, found = doctor()
    (line,) = found["store"]
    assert (code, line.startswith("problem: There was no answer from shard 5.")) == (1, True)


@pytest.mark.chaos
@pytest.mark.parametrize("number", [0, 5])
def test_a_move_that_has_only_set_its_flags_is_named_and_not_waited_for(doctor, cluster, store, monkeypatch, number):
    monkeypatch.setattr("headrace.store.connection.PATIENCE_SECONDS", 86400)
    monkeypatch.setattr("headrace_broker.redis.endpoint._Patience.seconds", 86400)
    server = shards_of(store)[number].server
    source, target = cluster.flag_move(server.prefix)
    code, found = doctor()
    (line,) = found["store"]
    move = f"slot {server.slot} is being moved from the primary at 127.0.0.1:{source.port} to the one at 127.0.0.1:"
    assert (code, f"Shard {number}'s {move}{target.port}." in line) == (1, True)
    for node in (source, target):
        node.ask("CLUSTER", "SETSLOT", server.slot, "STABLE")
    assert doctor()[0] == 0


@pytest.mark.chaos
def test_an_importer_that_failed_over_is_named_by_its_heir_and_the_move_can_be_finished(headrace, tmp_path):
    def advice():
        return headrace("doctor", "--json", "--app-name", "app", "--url", cluster.url).out

    with RedisCluster(tmp_path) as cluster, closing(open_store(cluster.url, "app")) as store:
        shard = shards_of(store)[5]
        key, slot, records = shard.server.prefix, shard.server.slot, [f"record-{n}" for n in range(20)]
        shard.write(Batch(puts={record: {"f": b"kept"} for record in records}))
        source, old = cluster.begin_move(key)
        (heir,) = cluster.replicas_of(old)
        count = ("CLUSTER", "COUNTKEYSINSLOT", slot)
        eventually(lambda: heir.ask(*count) == old.ask(*count) > 0)
        old.kill()
        eventually(lambda: heir.is_primary)
        cluster.settle()
        while_down = advice()
        cluster.revive(old)
        for said in (while_down, advice()):
            assert f"to the one at 127.0.0.1:{heir.port}" in said
            assert f"gives 0 at every primary but 127.0.0.1:{source.port}," in said
            assert "'When a slot is half moved' in docs/cluster.md" in said

        heir.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", heir.id)
        cluster.finish_move(key, source, heir)
        assert shard.read(records, "f") == [b"kept"] * len(records)


@pytest.mark.chaos
def test_a_stale_importing_flag_is_named_with_the_way_to_end_it(doctor, cluster, store):
    server = shards_of(store)[5].server
    owner = cluster.primary_of(server.prefix)
    flagged = next(node for node in cluster.primaries if node is not owner)
    flagged.ask("CLUSTER", "SETSLOT", server.slot, "IMPORTING", owner.id)
    owner.ask("MIGRATE", "127.0.0.1", flagged.port, f"{server.prefix}adverts", 0, 20_000, "COPY")
    advice = f"run CLUSTER SETSLOT {server.slot} STABLE at 127.0.0.1:{flagged.port}"
    with closing(open_store(cluster.url, "app")) as later:
        shard = shards_of(later)[5]
        with shard.impatient(), refused("store_unavailable", f"slot {server.slot} is being moved to .*{advice}"):
            shard.members()
    code, found = doctor()
    assert (code, advice in found["store"][0]) == (1, True)
    flagged.ask("CLUSTER", "SETSLOT", server.slot, "STABLE")
    assert doctor()[0] == 0


@pytest.mark.chaos
def test_it_warns_of_a_primary_that_needs_full_coverage(headrace, tmp_path):
    def warnings(query=""):
        findings = headrace("doctor", "--json", "--app-name", "app", "--url", cluster.url + query).out
        found = [each for each in json.loads(findings)["findings"] if each["check"] == "coverage"]
        return [f"{each['level']}: {each['detail']}" for each in found]

    stated = "?cluster_require_full_coverage=no"
    with RedisCluster(tmp_path / "cluster", primaries=2, replicas=0) as cluster:
        assert warnings() == []
        cluster.nodes[1].ask("CONFIG", "SET", "cluster-require-full-coverage", "yes")
        (line,) = warnings(stated)
        assert line.startswith("warning: With cluster-require-full-coverage yes")
        assert line.endswith("Fix: CONFIG SET cluster-require-full-coverage no")
        for node in cluster.nodes:
            node.ask("ACL", "SETUSER", "default", "-config")
        (line,) = warnings()
        assert line.startswith("warning: Redis won't tell")
        assert stated in line
        assert warnings(stated) == []
