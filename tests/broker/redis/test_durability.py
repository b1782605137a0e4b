"""An intent is on disk when it is confirmed, whichever server this is."""

import pytest

from headrace_broker.batch import Durability, Report
from headrace_broker.opening import open_store
from tests.broker.stores import consuming, drain, refused, serving, tasks
from tests.support.power_cut import FragileServer
from tests.support.redis_server import replica_of


def claiming(url, *ids):
    store = open_store(url, "app")
    store.write(tasks(*ids))
    serving(store, "subqueue").claim(len(ids), 0)
    return store


def recovered(store, *ids):
    store.report_lost("worker", [Report(id, "0", b"lost " + id) for id in ids])
    return drain(consuming(store, "0"))


@pytest.mark.parametrize("appendfsync", ["everysec", "always"])
def test_after_a_power_cut_an_intent_stands_in_for_the_report_that_followed_it(tmp_path, appendfsync):
    with FragileServer(tmp_path, "--appendfsync", appendfsync) as server:
        store = claiming(server.url, b"1", b"2")
        assert store.confirm_intents("worker", {b"1": b"started", b"not claimed": b"started"}) == {b"1"}
        server.cut_power()
        assert recovered(store, b"1", b"2") == [b"started", b"lost 1", b"lost 2"]
        assert server.client().keys("*:intents:*") == []


def test_an_intent_counts_for_nothing_while_the_store_has_not_gone_back(server):
    server.client().config_set("appendfsync", "always")
    store = claiming(server.url, b"1")
    store.confirm_intents("worker", {b"1": b"started"})
    assert recovered(store, b"1") == [b"lost 1"]


def test_only_a_lone_server_that_syncs_each_write_needs_no_intents(server, tmp_path):
    store = open_store(server.url, "app")
    assert store.durability() == Durability(immediate=False)
    server.client().config_set("appendfsync", "always")
    assert store.durability() == Durability(immediate=True)
    with replica_of(server, tmp_path / "replica"):
        assert store.durability() == Durability(immediate=False)


@pytest.mark.parametrize("setting", ["appendfsync", "appendonly"])
def test_a_setting_that_rules_out_confirmation_is_named_unless_a_replica_confirms(server, tmp_path, setting):
    store = claiming(server.url, b"1")
    server.client().config_set(setting, "no")
    assert f"Fix: CONFIG SET {setting}" in store.durability().problem
    with refused("store_unsafe", f"Fix: CONFIG SET {setting}"):
        store.confirm_intents("worker", {b"1": b"started"})
    with replica_of(server, tmp_path / "replica"):
        assert store.durability().problem == ""
        assert store.confirm_intents("worker", {b"1": b"started"}) == {b"1"}


def test_a_server_that_hides_its_settings_confirms_with_waitaof_or_with_what_the_url_states(tmp_path):
    with FragileServer(tmp_path, "--rename-command", "CONFIG", "") as server:
        has_waitaof = not server.client().info("server")["redis_version"].startswith("7.0.")
        assert ("?appendfsync=" in open_store(server.url, "app").durability().problem) is not has_waitaof
        store = claiming(server.url + ("" if has_waitaof else "?appendfsync=everysec"), b"1")
        store.confirm_intents("worker", {b"1": b"started"})
        server.cut_power()
        assert recovered(store, b"1") == [b"started", b"lost 1"]
