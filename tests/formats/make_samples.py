"""Writes a small store of the current format for each back end: `python -m tests.formats.make_samples`.

Run it once for each new format. The samples of released formats stay as they are.
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from headrace_broker.store import FORMAT
from headrace_core import names
from headrace_core.packing import pack
from headrace_core.records import Advert
from headrace_scheduler.service import Scheduler
from headrace_worker.service import Worker
from tests.formats import flows
from tests.support.redis_server import RedisServer
from tests.support.services import running
from tests.support.waiting import eventually


def fill(url):
    flows.outage["on"] = True
    with flows.app.connect(url) as client:
        store = client.connection.store

        def start(id, flow, x, state, **options):
            run = client.with_options(run_id=id, tags="sample", **options).start(flow, x)
            eventually(lambda: run.status().state == state)
            return run

        with running(Worker(flows.app, store)), running(Scheduler(flows.app, store)):
            start("succeeded", flows.pack, "fragile", "succeeded")
            start("failed", flows.brittle, 1, "failed")
            start("cancelled", flows.asking, 2, "waiting").cancel()
            start("running", flows.fan, 3, "waiting")  # for a worker of its queue
            start("signal", flows.signalled, 4, "waiting")
            start("undo", flows.signalled, 5, "waiting")
            start("person", flows.asking, 6, "waiting")
            start("approval", flows.double, 7, "waiting", approval=True)
            start("parent", flows.parent, 8, "waiting")
            start("loop", flows.counting, 2, "waiting")
            paused = start("paused", flows.asking, 9, "waiting")
            paused.pause(), paused.signal("go", True)
            start("timer", flows.napping, 10, "waiting")
        start("queued", flows.double, 11, "queued")
        store.renew("worker-dead", 1, pack(Advert("worker", "host", 1, "0")))
        with closing(store.claimer("worker-dead", [names.subqueue("unserved", "remote", "sealed")])) as claimer:
            assert len(claimer.claim(1, 0)) == 1


def main():
    with tempfile.TemporaryDirectory() as folder:
        with RedisServer(folder, "--appendonly", "no") as redis:
            fill(redis.url)
            redis.client().save()
        fill(f"sqlite:///{folder}/live.db")
        with closing(sqlite3.connect(f"{folder}/live.db")) as database:
            database.execute("VACUUM INTO ?", [f"{folder}/dump.db"])
        for kind in ("rdb", "db"):
            data = Path(folder, f"dump.{kind}").read_bytes()
            Path(__file__).with_name(f"format-{FORMAT}.{kind}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main()
