"""One record that can't be read stops neither retention nor schedules."""

import msgspec
import pytest

import headrace as hr
from headrace_broker.batch import ORIGIN, Batch
from headrace_core import names
from headrace_core.records import HEADER, SCHEDULE
from tests.support.audit import run_ids
from tests.support.waiting import eventually

DAMAGE = b"\xc1"


def overwrite(client, record, field, data):
    batch = Batch()
    batch.puts[record][field] = data
    client.connection.store.write(batch)


@pytest.mark.parametrize("field", [HEADER, ORIGIN])
def test_retention_deletes_damaged_runs_and_passes_newer_ones(app_name, redis_url, field):
    app = hr.App(app_name, retention=1)
    echo = app.action(lambda n: n, name="echo")
    with app.serve(redis_url) as client:
        damaged, newer, *_ = runs = client.start_many(echo, [{"n": n} for n in range(20)])
        client.results(runs, 20)
        overwrite(client, names.run_record(damaged.id), field, DAMAGE)
        overwrite(client, names.run_record(newer.id), HEADER, msgspec.msgpack.encode(["archived", 0.0]))
        store = client.connection.store
        eventually(lambda: run_ids(store) == [newer.id])
        assert store.load([names.run_record(damaged.id)]) == [{}]


def test_schedules_go_on_past_a_damaged_record_and_a_damaged_last_run(app_name, redis_url):
    app = hr.App(app_name)
    tick = app.action(lambda: 1, name="tick")
    app.schedule("often", tick, cron="* * * * * *")
    with app.serve(redis_url) as client:

        def last_run(other_than=None):
            return eventually(lambda: (run := client.schedules.get("often").run) != other_than and run)

        eventually(client.schedules.list)
        overwrite(client, names.schedule_record("retired"), SCHEDULE, DAMAGE)
        overwrite(client, names.schedule_record("often"), SCHEDULE, DAMAGE)
        first = last_run()
        eventually(lambda: first in run_ids(client.connection.store, ["succeeded"]))
        overwrite(client, names.run_record(first), HEADER, DAMAGE)
        assert last_run(other_than=first) > first
        assert "damaged" in client.schedules.get("retired").note
