import asyncio
import threading

import pytest

import headrace as hr
from headrace import fleet_status
from headrace_scheduler.metrics import Metrics
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("action", "pool", "slots"), [("plain", "threads", 2), ("awaited", "coroutines", 2000), ("mail", "queue:mail", 3)]
)
def test_the_fullest_pool_says_how_many_workers_are_needed(app_name, store_url, action, pool, slots):
    app, released = hr.App(app_name), threading.Event()

    @app.action
    def plain(item: int) -> bool:
        return released.wait(20)

    @app.action
    async def awaited(item: int) -> bool:
        return await asyncio.to_thread(released.wait, 20)

    app.queue("mail", int, bool).worker(concurrency=3)(lambda item: released.wait(20))

    with app.serve(store_url, threads=2) as client:
        sample = Metrics(client.connection.store).registry.get_sample_value
        try:
            client.start_many(action, [{"item": item} for item in range(12)])
            eventually(lambda: sample("headrace_queue_workers_needed", {"queue": "default"}) == 12 / slots)
            assert sample("headrace_queue_slots", {"queue": "default", "pool": pool}) == slots
            backlogs = {each.action: (each.pool, each.slots) for each in fleet_status.queues(client.connection)}
            assert backlogs[action] == (pool, slots)
        finally:
            released.set()
