import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.starts import shared_writes
from tests.support.waiting import eventually


@pytest.fixture
def together(shop, store_url, monkeypatch):
    """Makes calls in threads so that they all fall in one group, and notes the size of each write."""
    with shop.app.connect(store_url) as client, ThreadPoolExecutor(9) as threads:
        client.with_options(run_id="taken").start(shop.double, 0)
        store, writes = client.connection.store, client.starter.sender._writes
        create, sizes = store.create, []

        def run(*calls, shared_write=create, ahead=0):
            def noting(creations, *rest):
                sizes.append(len(creations))
                return (shared_write if len(creations) > 1 else create)(creations, *rest)

            monkeypatch.setattr(store, "create", noting)
            writes._writers.update(range(ahead or len(calls)))  # Threads whose write is under way.
            return [threads.submit(call, client) for call in calls], sizes

        run.client, run.writes = client, writes
        monkeypatch.setattr(shared_writes, "_GATHER_SECONDS", 60)
        monkeypatch.setattr(shared_writes, "_WAIT_SECONDS", 60)
        yield run


def starts(shop, *ids):
    return [lambda client, id=id: client.with_options(run_id=id).start(shop.double, 1).id for id in ids]


def test_threads_share_one_write_and_each_gets_its_own_answer(shop, together):
    (*started, conflict), sizes = together(*starts(shop, "a", "b", "b", "c", "taken"))
    assert [future.result() for future in started] == ["a", "b", "b", "c"]
    assert (conflict.exception().code, sizes) == ("run_id_conflict", [5])
    assert sorted(run.id for run in together.client.runs()) == ["a", "b", "c", "taken"]


def test_an_interrupted_writer_fails_alone(shop, together):
    def interrupted(*_):
        raise KeyboardInterrupt

    futures, _ = together(*starts(shop, "a", "b", "c"), shared_write=interrupted)
    assert sorted(type(future.exception()).__name__ for future in futures) == ["KeyboardInterrupt", *["NoneType"] * 2]
    assert len(together.client.runs()) == 3


def test_a_start_that_breaks_a_shared_write_fails_alone(shop, together, monkeypatch):
    routes = together.client.starter.sender._routes
    creation = routes.creation
    monkeypatch.setattr(routes, "creation", lambda start: 1 / 0 if start.run == "bad" else creation(start))
    (bad,), _ = together(*starts(shop, "bad"), ahead=3)
    eventually(lambda: together.writes._open)
    good, _ = together(*starts(shop, "a", "b"), ahead=3)
    assert [future.result(20) for future in good] == ["a", "b"]
    assert isinstance(bad.exception(20), ZeroDivisionError)


def test_no_thread_waits_for_ever_on_a_stuck_write(shop, together, monkeypatch):
    create, unstuck = together.client.connection.store.create, threading.Event()
    monkeypatch.setattr(shared_writes, "_GATHER_SECONDS", 0.3)
    monkeypatch.setattr(shared_writes, "_WAIT_SECONDS", 0.3)
    futures, _ = together(*starts(shop, "a", "b"), shared_write=lambda *given: unstuck.wait(20) and create(*given))
    eventually(lambda: any(future.done() for future in futures))
    unstuck.set()
    assert [future.result() for future in futures] == ["a", "b"]


def test_a_group_is_written_once_the_threads_ahead_of_it_have_left(shop, together, monkeypatch):
    futures, sizes = together(*starts(shop, "a", "b"), ahead=5)
    eventually(lambda: together.writes._open and len(together.writes._open.starts) == 2)
    together.writes._writers.difference_update(range(5))
    monkeypatch.setattr(shared_writes, "_FEWEST_SHARING", 9)
    together.client.start(shop.double, 1)
    assert ([future.result(20) for future in futures], sizes) == (["a", "b"], [1, 2])


def test_a_group_waits_only_briefly_for_the_threads_ahead_of_it(shop, together, monkeypatch):
    monkeypatch.setattr(shared_writes, "_GATHER_SECONDS", 0.001)
    (future,), _ = together(*starts(shop, "a"), ahead=5)
    assert future.result(20) == "a"


def test_many_threads_lose_and_repeat_nothing(shop, client):
    with ThreadPoolExecutor(8) as threads:
        runs = list(threads.map(lambda x: client.start(shop.double, x), range(400)))
    assert client.results(runs, 60) == [2 * x for x in range(400)]
    assert sorted(shop.calls) == list(range(400))


def test_a_lone_start_waits_for_no_one(shop, client, monkeypatch):
    monkeypatch.setattr(shared_writes, "_Group", None)
    assert client.execute(shop.double, 1) == 2


def test_starts_that_share_a_write_are_numbered_in_a_row(shop, together):
    futures, sizes = together(*starts(shop, "a", "b", "c"))
    origins = together.client.connection.runs.origins([future.result(20) for future in futures])
    first = min(origin.order for origin in origins)
    assert (sizes, sorted(origin.order - first for origin in origins)) == ([3], [0, 1, 2])
    assert all(origin.channel == together.client.connection.listener.channel for origin in origins)
