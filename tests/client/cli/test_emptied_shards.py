"""A shard that loses all its keys is reported, and one that is only new is not."""

import json
from contextlib import closing

import pytest

import headrace as hr
from headrace_broker.batch import Batch
from headrace_broker.copying.move import Move
from headrace_broker.opening import open_store
from headrace_broker.shards import losses
from headrace_core import names
from tests.support.waiting import eventually

pytestmark = pytest.mark.chaos


def empty(cluster, shard):
    script = "for _, key in ipairs(redis.call('KEYS', KEYS[1] .. '*')) do redis.call('DEL', key) end"
    cluster.primary_of(shard.server.prefix).ask("EVAL", script, 1, shard.server.prefix)


def test_a_running_fleet_logs_the_shard_and_doctor_names_it(redis_cluster, app_name, headrace, monkeypatch, caplog):
    def warnings():
        out = headrace("doctor", "--json", "--app-name", app_name, "--url", redis_cluster.url).out
        return [each["detail"] for each in json.loads(out)["findings"] if each["check"] == "data"]

    monkeypatch.setattr("headrace_scheduler.sharded._LOSS_SECONDS", 0.1)
    with hr.App(app_name).serve(redis_cluster.url) as client:
        shards = client.connection.store.shards
        eventually(lambda: all(len(shard.load([names.SHARD_MARKS])[0]) == 12 for shard in shards.stores), 40)
        assert (warnings(), "found empty" in caplog.text) == ([], False)
        empty(redis_cluster, shards.stores[0])
        eventually(lambda: losses.recent(shards)[0] is not None, 40)
        (warning,) = warnings()
    assert warning.startswith("Shard 0 was found empty")
    assert caplog.text.count("a shard was found empty") == 1


def test_an_interrupted_start_and_a_copy_raise_no_alarm_and_a_report_ends(redis_cluster, app_name, tmp_path):
    source, told = f"sqlite:///{tmp_path}/source.db", []
    with closing(open_store(source, app_name)) as store:
        store.write(Batch(puts={"record": {"f": b"1"}}))
    with closing(open_store(redis_cluster.url, app_name)) as store:
        shards = store.shards
        shards.stores[3].write(Batch(puts={names.SHARD_MARKS: {"3": b"1"}}))
        losses.look(shards, 3600, told.append)
        with closing(Move(app_name, source, redis_cluster.url, lambda line: None)) as move:
            move.run()
        assert losses.recent(shards) == {}
        losses.look(shards, 3600, told.append)
        assert (told, losses.recent(shards)) == ([], {})

        empty(redis_cluster, shards.stores[5])
        assert losses.recent(shards) == {5: None}
        losses.look(shards, 0, told.append)
        assert (told, losses.recent(shards)) == ([5], {})
