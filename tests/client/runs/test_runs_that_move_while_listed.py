import math
import threading
from itertools import count

import pytest

import headrace as hr
from headrace.store import reader
from headrace.testing import Engine
from headrace_broker.batch import Batch
from headrace_core import names

INDEXES = (names.runs_index, "idle"), (names.tag_index, "all")


def idle():
    return hr.wait_for("go")


def test_a_run_that_ends_while_a_list_is_read_is_still_in_it(store_url, app_name, monkeypatch):
    app, go_on = hr.App(app_name), threading.Event()
    held = app.action(lambda: go_on.wait(20), name="held")
    with app.serve(store_url) as client:
        run, store, lister = client.start(held), client.connection.store, threading.current_thread()
        counted = store.count

        def count_and_then_end(*args):
            counts = counted(*args)
            if threading.current_thread() is lister and not go_on.is_set():
                go_on.set()
                assert run.result(20)
            return counts

        monkeypatch.setattr(store, "count", count_and_then_end)
        assert [found.id for found in client.runs()] == [run.id]


@pytest.mark.parametrize("tag", [None, "all"])
@pytest.mark.parametrize("apart", [0, 1])
def test_runs_that_go_between_running_and_waiting_at_every_read_are_each_listed_once(monkeypatch, tag, apart):
    app = hr.App("listed")
    flow = app.flow(idle)
    with Engine(app) as engine:
        store, runs = engine.connection.store, []
        for _ in range(9):
            runs.append(engine.with_options(tags="all").start(flow))
            engine.advance(apart)
        pairs = [[index(name, state) for state in ("running", "waiting")] for index, name in INDEXES]
        scan = store.scan

        def after_a_move(read):
            def moved(*args, **kwargs):
                batch = Batch()
                for source, target in (each for pair in pairs for each in (pair, pair[::-1])):
                    for record, score in scan(source, -math.inf, math.inf, 5):
                        batch.scores[source][record], batch.scores[target][record] = None, score
                store.write(batch)
                return read(*args, **kwargs)

            return moved

        monkeypatch.setattr(reader, "PAGE", 2)
        for name in ("scan", "top", "count"):
            monkeypatch.setattr(store, name, after_a_move(getattr(store, name)))
        assert sorted(found.id for found in engine.runs(tag=tag)) == sorted(run.id for run in runs)


class Moving:
    """Nine runs, a second apart, which each fail or succeed as they are told. A list of them takes several pages."""

    def __init__(self, engine, monkeypatch):
        self.engine, self._monkeypatch, self.runs = engine, monkeypatch, []
        monkeypatch.setattr(reader, "PAGE", 2)
        for _ in range(9):
            self.runs.append(engine.with_options(tags="all").start("told", "needle"))
            engine.advance(1)

    def fail(self, runs):
        for run in runs:
            self.engine.fail(run.status().waiting[0].token, "no")
            self.engine.advance(1)
        self.engine.advance(60)

    def at_read(self, number, move):
        store, reads = self.engine.connection.store, count()
        top = store.top

        def moved(*args):
            if next(reads) == number:
                self.engine.advance(1)
                move()
            return top(*args)

        self._monkeypatch.setattr(store, "top", moved)

    def is_all(self, ids):
        return sorted(ids) == sorted(run.id for run in self.runs)


@pytest.fixture
def moving(monkeypatch):
    app = hr.App("listed")
    app.flow(lambda text: hr.wait_for("go", int), name="told")
    with Engine(app) as engine:
        yield Moving(engine, monkeypatch)


@pytest.mark.parametrize("read", range(3))
@pytest.mark.parametrize("filters", [{}, {"tag": "all"}, {"text": "needle"}], ids=str)
@pytest.mark.parametrize("move", ["retry", "end", "both"])
def test_a_run_that_is_retried_or_ends_between_two_pages_is_listed_once(moving, move, filters, read):
    def act():
        for run in moving.runs[:2]:
            if move != "end":
                run.retry()
            if move != "retry":
                run.signal("go", 1)

    moving.fail(moving.runs[:5] if move != "end" else ())
    moving.at_read(read, act)
    assert moving.is_all(found.id for found in moving.engine.runs(**filters))


@pytest.mark.parametrize("filters", [{"tag": "all"}, {"text": "needle"}], ids=str)
def test_a_run_that_is_retried_while_all_are_being_cancelled_is_cancelled_too(moving, filters):
    moving.fail([newest := moving.runs[-1]])
    moving.at_read(2, newest.retry)
    assert moving.is_all(moving.engine.cancel_all(**filters))
    assert newest.status().state == "cancelled"


def test_a_run_that_fails_again_while_all_are_being_retried_is_retried_too(moving):
    moving.fail(moving.runs)
    moving.at_read(1, lambda: moving.runs[0].retry() and moving.fail(moving.runs[:1]))
    assert moving.is_all(moving.engine.retry_all(tag="all"))


def test_a_run_that_is_started_while_a_list_is_read_is_not_put_at_its_end(moving):
    moving.at_read(2, lambda: moving.engine.start("told", "new").signal("go", 1))
    assert moving.is_all(found.id for found in moving.engine.runs())


def test_a_retried_run_leaves_no_entry_when_it_is_deleted():
    app, outcomes = hr.App("listed"), iter([0, 1])
    flaky = app.action(lambda: 1 / next(outcomes), name="flaky", retention=0)
    with Engine(app) as engine:
        engine.start(flaky).retry()
        assert engine.connection.store.count([names.RETRIED]) == [1]
        engine.advance(60)
        assert engine.connection.store.count([names.RETRIED]) == [0]
