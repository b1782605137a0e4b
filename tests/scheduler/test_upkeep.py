"""What schedulers tidy away by themselves."""

import math

import headrace as hr
from headrace_broker.batch import Batch
from headrace_core import names
from tests.support.waiting import eventually


def test_declined_calls_that_no_run_unlists_are_dropped(app_name, redis_url):
    app = hr.App(app_name)
    with app.connect(redis_url) as client:
        store, batch, index = client.connection.store, Batch(), names.declined("default:work")
        old, new = (f"{address} {names.run_record('damaged')}" for address in (0, 1))
        batch.scores[names.HOLDING]["default:work"] = now = store.now()
        batch.scores[index].update({old: now - 2 * 86400, new: now})
        store.write(batch)
        with app.serve(redis_url):
            eventually(lambda: [member for member, _ in store.scan(index, -math.inf, math.inf, 9)] == [new])
