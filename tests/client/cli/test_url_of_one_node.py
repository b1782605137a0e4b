"""A cluster's URL that names only one of its nodes."""

import json
from contextlib import closing

import pytest

from headrace_broker.opening import open_store, url_with_several_nodes
from headrace_broker.redis import known_nodes
from headrace_broker.redis.url import RedisUrl
from tests.broker.stores import refused
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import free_port


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(known_nodes, "_by_hosts", {})


@pytest.mark.chaos
def test_copy_and_doctor_show_a_url_with_several_nodes_and_no_password(headrace, shop, tmp_path):
    def warnings(url):
        findings = json.loads(headrace("doctor", "--json", "--url", url).out)["findings"]
        return [(each["level"], each["detail"]) for each in findings if each["check"] == "url"]

    headrace("start", "add", "a=1")
    settings = ("--appendfsync", "always")
    with RedisCluster(tmp_path / "cluster", replicas=0, password="s3cret", settings=settings) as cluster:
        ports = sorted(node.port for node in cluster.nodes)
        one, several = f"redis://:s3cret@127.0.0.1:{ports[1]}", ",".join(f"127.0.0.1:{port}" for port in ports)
        copied = headrace("copy", "--to", one)
        assert copied.out.split()[-1] == f"redis://{several}"
        assert headrace("copy", "--to", one, "--json").json["suggested_url"] == f"redis://{several}"
        ((level, detail),) = warnings(one)
        assert (level, detail.split()[-1]) == ("warning", f"redis://{several}")
        assert "s3cret" not in copied.out + copied.err + detail
        assert warnings(f"redis://:s3cret@{several}") == []


@pytest.mark.parametrize(
    ("url", "nodes", "expected"),
    [
        ("rediss://u:pw@[::1]:1?password=pw", [("::1", 1), ("::1", 2)], "rediss://[::1]:1,[::1]:2"),
        ("redis://localhost:1", [("127.0.0.1", 1), ("127.0.0.1", 2)], "redis://127.0.0.1:1,127.0.0.1:2"),
        ("redis://hosted.test:1", [("hosted.test", 1), ("hosted.test", 2)], None),
        ("redis://127.0.0.1:9", [("127.0.0.1", 1), ("127.0.0.1", 2)], None),
        ("redis://127.0.0.1:1", [("127.0.0.1", 1)], None),
    ],
)
def test_only_the_address_of_one_node_among_several_is_worth_replacing(url, nodes, expected):
    known_nodes.remember(RedisUrl(url), nodes)
    assert url_with_several_nodes(url) == expected


def test_a_former_node_that_is_now_a_lone_redis_is_not_taken_for_the_store(redis_server, app_name):
    url = f"redis://127.0.0.1:{free_port()}"
    known_nodes.remember(RedisUrl(url), [("127.0.0.1", redis_server.port)])
    with refused("store_unavailable", "refused"):
        open_store(url, app_name)


def test_a_url_that_no_longer_leads_to_a_cluster_loses_its_nodes(redis_server, app_name):
    known_nodes.remember(RedisUrl(redis_server.url), [("127.0.0.1", redis_server.port), ("127.0.0.1", free_port())])
    with closing(open_store(redis_server.url, app_name)) as store:
        assert (store.members(), url_with_several_nodes(redis_server.url)) == ([], None)
