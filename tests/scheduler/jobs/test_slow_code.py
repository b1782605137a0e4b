"""One run's slow functions and blobs hold up no other run. Each test blocks them until the others have finished."""

import decimal
import threading
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace_broker.batch import Batch
from headrace_broker.blobs import Blobs
from headrace_broker.redis import RedisStore
from headrace_core.messages import Cancel, Signal
from headrace_core.names import partition
from headrace_core.packing import pack
from headrace_scheduler.sharded import scheduler_for
from tests.support.audit import audit
from tests.support.services import running
from tests.support.waiting import eventually

BULK = 70_000
reached, go_on = threading.Event(), threading.Event()


def stall(value):
    reached.set()
    assert go_on.wait(30)
    return value


def spin(value):
    reached.set()
    while not go_on.is_set():
        pass
    return value


@pytest.fixture
def app(app_name):
    app = hr.App(app_name)
    reached.clear(), go_on.clear()

    @app.action(limit=hr.Limit("keyed", concurrency=1, key=lambda x: stall(x) if x < 0 else x))
    def inc(x: int) -> int:
        return x + 1

    @app.action
    def bulk(letter: str) -> str:
        return letter * BULK

    @app.flow
    def body(x: int) -> int:
        return inc(abs(stall(x) if x < 0 else x))

    @app.flow
    def applying(x: int) -> int:
        return hr.apply(sum, hr.each([x] * 300, lambda item: hr.apply(lambda n: abs(stall(n) if n < 0 else n), item)))

    @app.flow
    def spinning(x: int) -> int:
        return hr.apply(lambda n: abs(spin(n) if n < 0 else n), x)

    @app.flow
    def measured(letter: str) -> int:
        return hr.apply(len, hr.apply(str.upper, bulk(letter)))

    yield app
    go_on.set()


@pytest.mark.parametrize(
    ("flow", "quick", "slow"), [("body", 2, 3), ("applying", 300, 600), ("spinning", 1, 2), ("inc", 2, -1)]
)
def test_other_runs_go_on_even_those_of_the_same_flow(app, store_url, flow, quick, slow):
    with app.serve(store_url) as client:
        run = client.start(flow, -2)
        assert reached.wait(20)
        assert client.results(client.start_many(flow, [{"x": 1}] * 3), 20) == [quick] * 3
        assert run.status().state == "running"
        go_on.set()
        assert run.result(20) == slow
        audit(client.connection.store)


@pytest.mark.parametrize("flow", ["body", "applying"])
def test_a_cancel_does_not_wait_for_the_function(app, redis_url, flow):
    with app.serve(redis_url) as client:
        run = client.start(flow, -2)
        assert reached.wait(20)
        run.cancel()
        with pytest.raises(hr.RunCancelled):
            run.result(20)
        audit(client.connection.store)


@pytest.mark.parametrize("ending", ["deadline_exceeded", "timed out", "cancelled"])
def test_a_run_that_has_had_a_signal_does_not_wait_long_for_it_either(app, redis_url, monkeypatch, ending):
    monkeypatch.setattr("headrace_scheduler.jobs.visits._LOOKS_TO_HANG", 10**6)
    monkeypatch.setattr("headrace_scheduler.machine.lateness._MOST_SECONDS", 0.2)

    @app.flow
    def signalled():
        return hr.first(
            stuck=lambda: hr.apply(stall, hr.wait_for("number", int)),
            expired=lambda: hr.sleep(1 if ending == "timed out" else 3600),
        )

    with app.serve(redis_url) as client:
        run = client.with_options(deadline=1 if ending == "deadline_exceeded" else None).start(signalled)
        run.signal("number", 1)
        assert reached.wait(20)
        if ending == "cancelled":
            late = Signal(run.id, "", "request", "number", "", pack(2), sent=client.connection.store.now())
            cancel = Cancel(run.id, "", "cancel")
            client.connection.store.write(Batch(sends={partition(run.id): [pack(late), pack(cancel)]}))
        if ending == "timed out":
            assert run.result(10) == ("expired", None)
        else:
            with pytest.raises((hr.RunFailed, hr.RunCancelled), match=ending):
                run.result(10)
        audit(client.connection.store)


def test_the_next_scheduler_takes_up_a_run_and_the_requests_that_waited_for_it(app, redis_url):
    @app.flow
    def asking(x: int) -> int:
        return stall(x) and hr.wait_for("number", int)

    with app.serve(redis_url) as client:
        run = client.start(asking, 1)
        assert reached.wait(20)
        signal = Signal(run.id, "", "request", "number", "", pack(7))
        client.connection.store.write(Batch(sends={partition(run.id): [pack(signal)]}))
        eventually(lambda: "e0" in client.connection.store.load([f"run:{run.id}"])[0])
    go_on.set()
    with app.serve(redis_url) as client:
        assert client.get(run.id).result(20) == 7
        audit(client.connection.store)


@pytest.mark.parametrize("flow", ["body", "spinning"])
def test_a_function_that_never_returns_fails_its_own_run(app, redis_url, monkeypatch, flow):
    monkeypatch.setattr("headrace_scheduler.jobs.visits._LOOKS_TO_HANG", 20)
    with app.serve(redis_url) as client:
        for _ in range(2):  # first on the stepping thread, and then in a thread for slow code
            with pytest.raises(hr.RunFailed, match="user_code_stuck"):
                client.start(flow, -1).result(20)
        assert client.start("inc", 1).result(20) == 2


def test_a_slow_blob_store_holds_up_no_other_run_and_blobs_share_their_trips(app, redis_url, monkeypatch):
    trips, get_blobs = [], RedisStore.get_blobs

    def slowly(store, digests):
        trips.append(len(digests))
        return get_blobs(store, stall(digests))

    monkeypatch.setattr(RedisStore, "get_blobs", slowly)
    # On a busy machine any function may seem slow, and a slow one loads its own blobs on its own thread.
    monkeypatch.setattr("headrace_scheduler.jobs.threaded._QUICK_SECONDS", 60)
    monkeypatch.setattr(Blobs, "load", lambda *_: pytest.fail("A small blob was loaded by itself."))
    with app.serve(redis_url) as client:
        runs = client.start_many("measured", [{"letter": chr(0x61 + n % 26)} for n in range(40)])
        eventually(lambda: all(run.nodes() and run.nodes()[0].state == "succeeded" for run in runs))
        assert client.start("inc", 1).result(20) == 2
        go_on.set()
        assert client.results(runs, 20) == [BULK] * 40
    assert max(trips) > 1


def test_functions_see_the_decimal_context_of_the_thread_that_runs_the_scheduler(app, redis_url):
    third = app.flow(lambda: hr.apply(lambda: str(decimal.Decimal(1) / 3)), name="third")

    def imprecise(scheduler):
        def run():
            decimal.getcontext().prec = 3
            scheduler.run()

        return SimpleNamespace(run=run, ready=scheduler.ready, stop=scheduler.stop)

    with app.connect(redis_url) as client, running(imprecise(scheduler_for(app, client.connection.store))):
        assert client.start(third).result(20) == "0.333"


def test_a_function_waits_out_an_outage_of_the_blob_store(s3, app_name, redis_url):
    app = hr.App(app_name, blobs="s3://bucket/blobs")
    bulk, small = app.action(lambda: "x" * BULK, name="bulk"), app.action(lambda: 1, name="small")
    flow = app.flow(lambda: hr.apply(lambda text, _: text.upper(), bulk(), hr.wait_for("go")), name="shout")
    with app.serve(redis_url) as client:
        run = client.start(flow)
        eventually(lambda: run.status().state == "waiting")
        s3.down = True
        run.signal("go")
        eventually(lambda: s3.refused > 1)
        assert client.start(small).result(20) == 1
        s3.down = False
        assert run.result(20) == "X" * BULK


def test_an_outage_that_a_function_itself_raises_is_its_failure(app, redis_url):
    def complain():
        raise hr.HeadraceError("store_unavailable", "Some other store is away.")

    flow = app.flow(lambda: hr.apply(complain), name="complaining")
    with app.serve(redis_url) as client, pytest.raises(hr.RunFailed, match="Some other store"):
        client.start(flow).result(20)
