"""Redis as it is set up in production, through the real commands."""

import json
import re
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from headrace_broker.shards.store import shards_of
from tests.support import troubles
from tests.support.fleet import HEADRACE, Fleet, environment, own_app
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer, free_port, self_signed, tls_everywhere, tls_settings, watched_group
from tests.support.waiting import eventually

ADMIN, ANN = "admin-s3cret", "ann-s3cret"
FORBIDDEN = {"keys", "scan", "flushdb", "flushall", "config"}


def headrace(fleet, command, *words, url=None):
    words = [*HEADRACE, command, "-A", fleet.app_file, "--url", url or fleet.url, *words]
    return subprocess.run(words, cwd=fleet.folder, env=environment(), capture_output=True, text=True, timeout=60)


@pytest.mark.chaos
@pytest.mark.one_shard("a cluster has no Unix sockets. The next test locks one down")
def test_two_apps_share_a_locked_down_redis_over_tls_and_a_socket(tmp_path):
    port = free_port()
    tls, cert = tls_settings(tmp_path, port)
    with ExitStack() as stack:
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "s")  # pytest's paths are too long
        locks = ["--requirepass", ADMIN, "--rename-command", "CONFIG", "", "--unixsocket", socket]
        server = stack.enter_context(RedisServer(tmp_path / "redis", *tls, *locks))
        admin = server.client(password=ADMIN)
        rights = ["~headrace:{ann}:*", "&headrace:{ann}:*", "+@all", "-@dangerous", "+info"]
        admin.execute_command("ACL", "SETUSER", "ann", "on", f">{ANN}", *rights)
        admin.set("neighbour", "untouched")
        stated = "appendfsync=everysec"  # without CONFIG, Redis 7.0 can't be asked
        urls = {
            "ann": f"rediss://ann:{ANN}@127.0.0.1:{port}?ssl_ca_certs={cert}&{stated}",
            "bob": f"unix://:{ADMIN}@{socket}?{stated}",
        }
        fleets = [
            stack.enter_context(Fleet(own_app(Path(troubles.__file__), tmp_path, name), url, tmp_path))
            for name, url in urls.items()
        ]
        services = [
            start("--log-level", "debug", wait=False) for fleet in fleets for start in (fleet.scheduler, fleet.worker)
        ]
        for size, fleet in enumerate(fleets, 100_000):
            with fleet.app.connect(fleet.url) as client:
                assert client.with_options(run_id="same").start("measured", 0, size).result(60) == size
                assert client.start("charge", "card").result(30) == "card"
        ran = headrace(fleets[0], "run", "wide", "width=3")
        doctor = headrace(fleets[0], "doctor")
        denied = headrace(fleets[0], "worker", url=urls["ann"].replace(ANN, ADMIN))
        assert (json.loads(ran.stdout), doctor.returncode, denied.returncode) == (6, 0, 1)
        assert "user name or password" in denied.stderr

        assert not {name.split("_")[1].split("|")[0] for name in admin.info("commandstats")} & FORBIDDEN
        assert {re.sub(rb"(?<=}:).*", b"", key, flags=re.DOTALL) for key in admin.scan_iter()} == {
            b"neighbour",
            b"headrace:{ann}:",
            b"headrace:{bob}:",
        }
        assert [entry["reason"] for entry in admin.acl_log()] == ["auth"]
        server.kill()
        eventually(lambda: all("waiting for the store" in service.log for service in services))
        said = [service.log for service in services] + [each.stdout + each.stderr for each in (ran, doctor, denied)]
        assert "s3cret" not in "".join(said)


@pytest.mark.chaos
def test_an_app_works_on_a_locked_down_cluster_over_tls(deploy, tmp_path, app_name):
    key, cert = self_signed(tmp_path)
    settings = [*tls_everywhere(key, cert), "--tls-cluster", "yes", "--rename-command", "CONFIG", ""]
    cluster = RedisCluster(tmp_path / "redis", settings=settings, node_timeout=5, password=ADMIN)
    for node in cluster.nodes:
        node.add_tls_port()
    own = f"headrace:{{{app_name}[:}}]*"
    with cluster:
        for node in cluster.nodes:
            node.ask("ACL", "SETUSER", "ann", "on", f">{ANN}", f"~{own}", f"&{own}", "+@all", "-@dangerous", "+info")
        fleet, client = deploy(f"rediss://ann:{ANN}@127.0.0.1:{cluster.nodes[-1].tls_port}?ssl_ca_certs={cert}")
        runs = [client.start("measured", 0, 100_000), client.start("charge", "card")]
        runs += client.start_many("cached_noise", [{"seed": seed, "size": 0} for seed in range(20)])
        assert client.results(runs, 60) == [100_000, "card", *[b""] * 20]
        doctor = headrace(fleet, "doctor")
        assert doctor.returncode == 0, doctor.stdout
        assert [node.ask("ACL", "LOG") for node in cluster.nodes] == [[]] * len(cluster.nodes)
        assert "s3cret" not in "".join(service.log for service in fleet.services) + doctor.stdout + doctor.stderr


def let_one_primary_evict(servers, store):
    servers.primaries[-1].client().config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")


def raise_the_format(servers, store):
    for shard in shards_of(store):
        shard.server.call("SET", f"{shard.server.prefix}format", 99)


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [(let_one_primary_evict, "maxmemory-policy noeviction"), (raise_the_format, "Upgrade Headrace")],
    ids=["evicting", "newer"],
)
def test_a_service_refuses_a_store_that_may_evict_or_is_too_new(deploy, servers, spoil, advice):
    fleet, client = deploy(servers.url, bare=True)
    spoil(servers, client.connection.store)
    scheduler = fleet.scheduler(wait=False)
    assert (scheduler.wait(), advice in scheduler.log, "Traceback" in scheduler.log) == (1, True, False)


@pytest.mark.chaos
@pytest.mark.one_shard("a cluster has no sentinels")
def test_the_commands_work_through_sentinel(deploy, tmp_path):
    with watched_group(tmp_path, 1) as (sentinel, _, _):
        fleet, _ = deploy(sentinel.url)
        assert headrace(fleet, "run", "charge", "label=card").stdout == "card\n"
        assert headrace(fleet, "doctor").returncode == 0
