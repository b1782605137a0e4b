"""Writes a small store of the current format for each back end: `python -m tests.formats.make_samples`.

It also writes a history database of the current version. Run it once for each new format. The samples of released
formats stay as they are.

A sample must work on any later date, so whatever has to stay put waits for two centuries. Format 2's were made with the
clock set back to 2020, so that their short timers are due even on a machine whose clock is behind.
"""

import gzip
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

from headrace_broker import direct, fleet
from headrace_broker.history import sealing, tables
from headrace_broker.store import FORMAT
from headrace_core import names
from headrace_core.messages import unpack_task
from headrace_core.records.fans import fan_fields
from headrace_scheduler.service import Scheduler
from headrace_worker.service import Worker, WorkerSettings
from tests.formats import flows
from tests.support.archived import sql
from tests.support.audit import indexed
from tests.support.redis_server import RedisServer
from tests.support.services import running
from tests.support.waiting import eventually

HERE = Path(__file__).parent
HISTORY_KEY = "the key of the history database's sample"
DEAD = "worker-dead"
INCREMENTS = names.subqueue(flows.ABANDONED, "increment", "sealed")
ACTORS = names.subqueue(flows.ABANDONED, names.ACTORS, "sealed")


def start(client, id, flow, x, state="waiting", **options):
    run = client.with_options(run_id=id, **options).start(flow, x)
    eventually(lambda: run.status().state == state)
    return run


def waits_for(run, reason):
    eventually(lambda: [wait.reason for wait in run.status().waiting] == [reason])


def fill(url):
    with flows.app.connect(url) as client:
        store, tagged = client.connection.store, client.with_options(tags="sample")
        flows.app.destinations.use(client)
        store.renew(DEAD, 600, fleet.advertise("worker", subqueues=(INCREMENTS, ACTORS)))
        with (
            running(Worker(flows.app, store, WorkerSettings(queues=["default"]))),
            running(Scheduler(flows.app, store)),
        ):
            add_planned_runs(tagged)
            add_conversations(client)
            add_coordinators(client)
            add_tasks(client)
            timer = start(tagged, "timer", flows.napping, 10)
        assert not timer.done()
        start(tagged, "queued", flows.double, 11, "queued")
        for tenant in ("acme", "bakery"):
            start(client, f"intake-{tenant}", flows.increment, 30, "queued", tenant=tenant)
        assert sum(len(indexed(store, names.intake(each))) for each in names.PARTITIONS) == 2
        claim(store, names.subqueue("unserved", "remote", "sealed"))
        store.renew(DEAD, 0)


def add_planned_runs(client):
    begin = partial(start, client)
    begin("succeeded", flows.pack, "fragile", "succeeded")
    begin("failed", flows.brittle, 1, "failed")
    begin("cancelled", flows.asking, 2).cancel()
    begin("running", flows.fan, 3)  # It waits for a worker of its queue.
    begin("signal", flows.signalled, 4)
    begin("undo", flows.signalled, 5)
    begin("person", flows.asking, 6)
    begin("approval", flows.double, 7, approval=True)
    begin("parent", flows.parent, 8)
    begin("loop", flows.counting, 2)
    paused = begin("paused", flows.asking, 9)
    paused.pause(), paused.signal("go", True)


def add_conversations(client):
    waits_for(start(client, "async", flows.awaiting, 12), "signal")
    start(client, "race", flows.racing, 13)
    mailbox = start(client, "mailbox", flows.reading, 3)
    mailbox.send("word", "one", id="first"), mailbox.send("word", "two")
    client.send("ada", flows.reading, "word", "keyed", count=2)
    waits_for(start(client, "stream", flows.streaming, "ab"), "signal")
    start(client, "events", flows.brittle, 14, "failed", by="ada")
    client.with_options(by="grace", note="once more").get("events").retry()
    eventually(lambda: client.get("events").status().state == "failed")


def add_coordinators(client):
    for flow in (flows.unique, flows.debounced):
        waits_for(start(client, f"{flow.name}-holder", flow, 1), "signal")
        waits_for(start(client, f"{flow.name}-waiter", flow, 2), "key")
        client.with_options(run_id=f"{flow.name}-pointer").start(flow, 3)
        waiter = client.get(f"{flow.name}-waiter")
        eventually(lambda waiter=waiter: waiter.arguments() == {"x": 3})
        waits_for(waiter, "key")
    start(client, "postponed", flows.postponed, 15)
    for number in (1, 2):
        run = client.with_options(run_id=f"item-{number}").start(flows.negate, number)
        eventually(lambda run=run: run.status().state != "queued")
    schedules = client.with_options(tenant="acme").schedules
    schedules.set("yearly", flows.double, cron="0 8 1 7 *", timezone="Asia/Tokyo", kwargs={"x": 16})


def add_tasks(client):
    """The dead worker's lease is still alive here, so the scheduler offers routes to its subqueues."""
    store = client.connection.store
    for field in (
        direct.route_field("square"),
        direct.route_field("increment"),
        direct.actors_route_field(flows.ABANDONED),
    ):
        eventually(partial(direct.read_route, store, field))
    assert client.start(flows.square, 17).result(20) == 289

    start(client, "stretch-claimed", flows.chain, 18, "running")
    assert len(claim(store, INCREMENTS).stretch.links) == 2
    client.start(flows.increment, 19)
    assert claim(store, INCREMENTS).direct
    flows.greet.send("ada")
    assert claim(store, ACTORS).direct

    client.start(flows.increment, 20)
    flows.greet.send("bob")
    start(client, "stretch-queued", flows.chain, 21, "running")
    start(client, "siblings", flows.wide, 23, "running")
    assert fan_fields(store.load([names.run_record("siblings")])[0])
    for tenant in ("acme", "bakery"):
        start(client, f"subqueue-{tenant}", flows.increment, 22, "running", tenant=tenant, weight=2)


def claim(store, subqueue):
    with closing(store.claimer(DEAD, [subqueue])) as claimer:
        (task,) = claimer.claim(1, 0)
    return unpack_task(task)


def fill_history(url, store_url):
    with flows.with_history(url).serve(store_url) as client:
        start(client, "succeeded", "ship", "fragile", "succeeded", tags="sample", tenant="acme", by="ada")
        start(client, "failed", "check", 2)
        client.with_options(by="grace", note="counted twice").get("failed").signal("number", 40)
        eventually(lambda: ("headrace_runs",) in sql(url, "SELECT name FROM sqlite_master"))
        eventually(lambda: sql(url, "SELECT count(*) FROM headrace_runs") == [(2,)])
    sql(url, "DELETE FROM headrace_stores")  # Its row has a path, and would keep out the store of a test.


def vacuumed(file):
    """The database's contents, without what is left of deleted rows."""
    copy = file.with_suffix(".copy")
    with closing(sqlite3.connect(file)) as database:
        database.execute("VACUUM INTO ?", [str(copy)])
    return copy.read_bytes()


def make(folder):
    """The contents of each sample, by its name. Redis compresses nothing, so that its file can be searched."""
    flows.outage["on"] = True
    with RedisServer(folder, "--appendonly", "no", "--rdbcompression", "no") as redis:
        fill(redis.url)
        redis.client().save()
    fill(f"sqlite:///{folder}/store.db")
    fill_history(f"sqlite:///{folder}/history.db", f"sqlite:///{folder}/archived.db")
    return {
        f"format-{FORMAT}.rdb": (folder / "dump.rdb").read_bytes(),
        f"format-{FORMAT}.db": vacuumed(folder / "store.db"),
        f"history-{tables.VERSION}.db": vacuumed(folder / "history.db"),
    }


def main():
    os.environ[sealing.VARIABLE] = HISTORY_KEY
    paths = [str(HERE.parents[1]), sys.prefix, sys.base_prefix, tempfile.gettempdir()]
    with tempfile.TemporaryDirectory() as folder, mock.patch("socket.gethostname", return_value="host"):
        samples = make(Path(folder))
    for name, data in samples.items():
        found = [path for path in paths if path.encode() in data]
        assert not found, f"{name} would hold {found}"
        (HERE / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main()
