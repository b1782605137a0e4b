"""Which finished runs go, and when. Time is the engine's, unless a test needs several schedulers."""

from contextlib import closing
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker.batch import Batch
from headrace_broker.opening import open_store
from headrace_core import names
from headrace_core.messages import Submission
from headrace_core.packing import pack
from headrace_core.records import HEADER, Header
from headrace_scheduler.retention import Retention
from headrace_scheduler.service import Scheduler, SchedulerSettings
from tests.support.audit import run_ids
from tests.support.stage import refusal

DAY = 86400


@pytest.fixture
def app(monkeypatch, app_name):
    monkeypatch.setattr("headrace.testing.SchedulerSettings", lambda **_: SchedulerSettings())
    return hr.App(app_name, retention=DAY)


def is_gone(engine, run):
    return not engine.connection.store.load([names.run_record(run.id)])[0]


def test_a_success_is_forgotten_and_a_failure_stays(app):
    invert = app.action(lambda n: 1 / n, name="invert", retention=0)
    with Engine(app) as engine:
        good, bad = (engine.with_options(tags=["mine"]).start(invert, n) for n in (1, 0))
        engine.advance(4)
        assert engine.get(good.id).result() == 1
        engine.advance(10)
        assert is_gone(engine, good)
        assert [run.id for run in engine.runs(tag="mine")] == [bad.id]
        engine.advance(DAY)
        assert is_gone(engine, bad)


def test_a_longer_retention_holds_even_under_a_scheduler_that_lacks_the_flow(app):
    audited = app.flow(lambda: 1, name="audited", retention=3 * DAY)
    with Engine(app) as engine:
        run = engine.start(audited)
        del app.flows["audited"]
        engine.restart()
        engine.advance(2 * DAY)
        assert not is_gone(engine, run)
        engine.advance(2 * DAY)
        assert is_gone(engine, run)


@pytest.mark.parametrize("way", ["key", "id", "inside an action"])
def test_a_keys_protection_lasts_for_the_apps_retention(app, way):
    send = app.action(lambda: 1, name="send", retention=0)

    @app.action(retry=hr.Retry(attempts=2, initial=60, jitter=0))
    def outer() -> None:
        send.start()
        if hr.context().attempt == 1:
            raise ConnectionError

    with Engine(app) as engine:
        if way == "inside an action":
            engine.execute(outer)
        else:
            start = engine.with_options(run_id="once").start
            again = (lambda: start(send)) if way == "id" else (lambda: engine.ensure("k", send))
            run = again()
            engine.advance(DAY - 60)
            with pytest.raises(hr.HeadraceError, match=r"`retention`.*run_expired"):
                again().result()
            engine.advance(120)
            assert is_gone(engine, run)
        assert engine.calls(send) == 1


def test_an_irreversible_child_stays_while_its_parent_can_be_retried(app):
    charge = app.action(lambda: 1, name="charge", tier="irreversible")
    paying = app.flow(lambda: charge(), name="paying", retention=0)
    order = app.flow(lambda: [paying.child(), hr.wait_for("go")], name="order")
    with Engine(app) as engine:
        parent = engine.start(order)
        (child,) = engine.runs(paying)
        engine.advance(2 * DAY)
        assert not is_gone(engine, child)
        parent.signal("go")
        engine.advance(7200)
        assert is_gone(engine, child)


def test_a_retention_must_be_a_duration(app):
    assert refusal(app.flow, lambda: 1, name="bad", retention=-1) == "invalid_declaration"


def test_a_caller_that_missed_the_push_gets_its_time_again_after_an_outage(app):
    quick = app.action(lambda: 1, name="quick", retention=0)
    with Engine(app) as engine:
        run = engine.start(quick)
        engine.connection._scheduler._upkeep.retention.after_outage()
        engine.advance(600)
        assert not is_gone(engine, run)
        engine.advance(10)
        assert is_gone(engine, run)


def test_each_of_four_schedulers_deletes_its_runs_without_waiting_for_the_others(app, redis_server):
    runs, batch = [f"run-{n}" for n in range(8000)], Batch()
    for n, run in enumerate(runs):
        record, ended = names.run_record(run), 1 + n // 700
        batch.puts[record] = {"o": pack(Submission(run, b"", "old", b"")), HEADER: pack(Header("succeeded", 0, ended))}
        batch.scores[names.runs_index("old", "succeeded")][record] = ended
    batch.scores[names.FLOWS]["old"] = 0
    with closing(open_store(redis_server.url, app.name)) as store:
        store.write(batch)
        schedulers = [Scheduler(app, store) for _ in range(4)]
        for scheduler in schedulers:
            store.renew(scheduler.member, 60, scheduler.advert())
        for scheduler in schedulers:
            # Five turns delete 2,000 runs, with no pause between them.
            for _ in range(7):
                scheduler.turn(wait=False)
            ours = scheduler._consumer.inboxes
            assert len(ours) == 4
            assert not any(names.partition(run) in ours for run in run_ids(store))
        assert not run_ids(store)
        for scheduler in schedulers:
            scheduler.close()


@pytest.mark.parametrize(("rate", "expected"), [(5000, [500, 1500, 500, 4000]), (50_000, [500, 4000, 4000, 1500])])
def test_after_a_slow_step_it_deletes_more_than_ended_meanwhile(app, tmp_path, rate, expected):
    """Direct runs end without a step, so a step's own work says nothing of how many there are."""
    with closing(open_store(f"sqlite:///{tmp_path}/store.db", app.name)) as store:
        index, batch = names.runs_index("job", "succeeded"), Batch()
        batch.scores[names.FLOWS]["job"] = 0
        batch.scores[index] = {names.run_record(f"run-{n}"): n / rate for n in range(10_000)}
        store.write(batch)
        retention, deleted = Retention(app, store, 1), []
        for now in (100, 100.1, 100.101, 200):
            step = SimpleNamespace(now=now, batch=Batch(), surroundings=SimpleNamespace(archives=False))
            retention.go_on(names.PARTITIONS, (), 0, step)
            deleted.append(len(step.batch.drops))
    assert deleted == expected
