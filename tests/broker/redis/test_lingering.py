"""A claimer that lets a streak's tasks gather is woken by anything that someone may wait for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from headrace_broker.batch import ROUTES, Batch, Creation, Launch, QueuedTask
from headrace_broker.opening import open_store
from tests.broker.stores import LONG, serving, tasks
from tests.support.waiting import eventually


def launch(store, name, in_streak):
    task = QueuedTask(name.encode(), 0, b"task")
    store.create([Creation(name, b"start", "inbox", "runs", launch=Launch("good", (), "flow", "sub", task, in_streak))])


ENDINGS = {
    "a lone start": lambda store, _: launch(store, "lone", in_streak=False),
    "a scheduler's task": lambda store, _: store.write(tasks(b"1", subqueue="sub")),
    "a sender that waits": lambda store, _: store.write(Batch(hurried=["sub"])),
    "a full claim": lambda store, _: serving(store, "sub", member="other").claim(1, 0),
    "its own worker": lambda _, claimer: claimer.wake(),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_streak_leaves_a_linger_alone_and_all_else_ends_it(server, ending):
    store, licence = open_store(server.url, "app"), Batch()
    licence.puts[ROUTES]["good"] = b"1"
    store.write(licence)
    claimer = serving(store, "sub")
    with ThreadPoolExecutor(1) as pool:
        lingering = pool.submit(claimer.linger, 0, LONG)
        eventually(lambda: server.client().info("clients")["blocked_clients"])
        for name in "ab":
            launch(store, name, in_streak=True)
        assert server.client().info("clients")["blocked_clients"] == 1
        ENDINGS[ending](store, claimer)
        lingering.result()
    assert claimer.claim(10, 0)
    assert server.client().keys("*:hurry:*") == []


def test_a_sender_that_begins_to_wait_ends_a_workers_linger(server, monkeypatch):
    monkeypatch.setattr("headrace.starts.order.STREAK_MICROS", 60_000_000)
    monkeypatch.setattr("headrace_worker.slots.linger._POURING_SECONDS", LONG)
    monkeypatch.setattr("headrace_worker.slots.linger._SECONDS_PER_TASK", LONG)
    monkeypatch.setattr("headrace_worker.slots.linger._LONGEST_WATCHFUL_SECONDS", LONG)
    app, runs = hr.App("app"), []
    echo = app.action(lambda n: n, name="echo")

    def is_lingering():
        runs.append(client.start(echo, len(runs)))
        return server.client().zcard("headrace:{app}:lane:default/echo/sealed") > 100

    with app.serve(server.url) as client:
        eventually(lambda: any(is_lingering() for _ in range(200)))
        assert client.results(runs, 30) == list(range(len(runs)))
