"""Opening a format 1 store stops the 0.1.0 processes that are connected to it, and keeps what they held.

`FIRST_ACCESSES` has the first command of each script that 0.1.0's services run. The stores are 0.1.0's own samples.
"""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_broker.store import FORMAT
from headrace_core import names
from tests.broker.stores import LONG, consuming, drain, refused, serving
from tests.formats import flows
from tests.support.redis_server import RedisServer

APP = flows.app.name
PREFIX = f"headrace:{{{APP}}}:"
FIRST_ACCESSES = {
    "begin_tenure": ("HDEL", "heads", "scheduler"),
    "commit, rebalance, end_tenure": ("HGET", "heads", "scheduler"),
    "renew": ("HEXISTS", "leases", "worker-dead"),
    "leave": ("HGET", "leases", "worker-dead"),
    "claim": ("SMEMBERS", "lanes"),
    "report": ("SMISMEMBER", "claims:worker-dead", "task"),
    "pin_blobs": ("ZADD", "pins", "GT", 1, "digest"),
    "sweep_blobs": ("ZRANGE", "pins", "-inf", 1, "BYSCORE"),
}


def unpack_sample(kind, folder):
    sample = Path(flows.__file__).with_name(f"format-1.{kind}.gz")
    (file := folder / f"dump.{kind}").write_bytes(gzip.decompress(sample.read_bytes()))
    return file


@pytest.fixture
def old_redis(tmp_path):
    unpack_sample("rdb", tmp_path)
    with RedisServer(tmp_path, "--appendonly", "no") as server:
        yield server


def assert_all_is_handed_over(store):
    assert not any(member.alive for member in store.members())
    assert len(store.claims("worker-dead")) == 1
    assert store.inbox_ages(names.PARTITIONS)
    consumer = consuming(store, *names.PARTITIONS)
    assert consumer.inboxes == set(names.PARTITIONS)
    assert drain(consumer)
    assert fleet.bury(store, "worker-dead") == 1
    assert len(drain(consumer)) == 1


def test_on_redis_each_old_script_fails_before_it_writes(old_redis):
    old = old_redis.client()
    old.hset(PREFIX + "heads", "scheduler", "token:0")
    old.hset(PREFIX + "holders", mapping=dict.fromkeys(names.PARTITIONS, "scheduler"))
    old.hset(PREFIX + "adverts", "scheduler", "")
    old.hset(PREFIX + "leases", mapping={"scheduler": 9e9, "worker-dead": 9e9})
    old.sadd(PREFIX + "lanes", "a")
    old.zadd(PREFIX + "lane:a", {"task": 0})
    old.hset(PREFIX + "tasks", "task", "data")
    store = open_store(old_redis.url, APP)
    assert int(old.get(PREFIX + "format")) == FORMAT
    for command, key, *words in FIRST_ACCESSES.values():
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            old.execute_command(command, PREFIX + key, *words)
    assert_all_is_handed_over(open_store(old_redis.url, APP))
    assert serving(store, "a").claim(1, LONG) == [b"data"]


def test_an_upgrade_that_the_server_forgets_is_made_again(old_redis):
    store = open_store(old_redis.url, APP)
    old_redis.kill()
    old_redis.start()
    store.renew("nobody", LONG)
    assert_all_is_handed_over(store)


def test_on_sqlite_each_old_statement_fails(tmp_path):
    file = unpack_sample("db", tmp_path)
    with closing(sqlite3.connect(file, isolation_level=None)) as old:
        tables = [name for (name,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        ((prefix,),) = old.execute("SELECT prefix FROM apps")
        old.execute(f"UPDATE {prefix}members SET lease_ends = 9e9")
        store = open_store(f"sqlite:///{file}", APP)
        assert old.execute("SELECT format FROM apps").fetchall() == [(FORMAT,)]
        for table in set(tables) - {"apps"}:
            with pytest.raises(sqlite3.OperationalError, match="no such table"):
                old.execute(f"DELETE FROM {table}")
    assert_all_is_handed_over(store)


def test_a_running_process_stops_when_a_later_release_upgrades_the_store(redis_server, app_name):
    store = open_store(redis_server.url, app_name)
    redis_server.client().set(f"headrace:{{{app_name}}}:format", FORMAT + 1)
    for write in (
        lambda: store.create([]),
        lambda: store.write(Batch(drops={"r"})),
        lambda: store.renew("worker", LONG, b""),
        lambda: store.consumer("scheduler"),
    ):
        with refused("store_too_new", f"format {FORMAT + 1}"):
            write()
