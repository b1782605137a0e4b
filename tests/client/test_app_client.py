"""`flow.start`, and the store that `app.client` chooses for it."""

import asyncio
import multiprocessing
import threading
from datetime import timedelta

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.fleet import Fleet, own_app
from tests.support.shop import make_shop
from tests.support.waiting import eventually


@pytest.fixture
def fleet(shop, store_url, monkeypatch):
    """A client of services that belong to another copy of the app, as they would in another process."""
    monkeypatch.setenv("HEADRACE_URL", store_url)
    with make_shop(shop.app.name).app.serve(threads=2) as client, shop.app.client:
        yield client


async def doubled(shop, x):
    return await (await shop.double.astart(x)).result(20)


def test_flows_and_actions_start_themselves_on_the_fleet_that_the_environment_names(shop, fleet):
    assert shop.double.start(2).result(20) == 4
    assert shop.keyed.start(order=3).id == shop.keyed.start(3).id
    assert [asyncio.run(doubled(shop, x)) for x in (4, 5)] == [8, 10]
    assert shop.app.client.execute(shop.double, 6) == 12
    assert shop.calls == []


def test_nothing_connects_until_a_call_needs_to(shop, store_url, monkeypatch):
    tagged = shop.app.client.with_options(tags="early")
    with pytest.raises(hr.HeadraceError, match=r"HEADRACE_URL.*\[invalid_url\]"):
        shop.double.start(1)
    monkeypatch.setenv("HEADRACE_URL", store_url)
    with shop.app.client:
        run = tagged.start(shop.double, 1)
    with shop.app.client as again:
        assert again.get(run.id).status().tags == ("early",)


def test_options_add_up_and_leave_the_flow_as_it_was(shop):
    urgent = shop.double.with_options(priority=5)
    with Engine(shop.app):
        runs = [urgent.with_options(tags="a").start(1), urgent.start(1), shop.double.start(1)]
        assert [(run.status().priority, run.status().tags) for run in runs] == [(5, ("a",)), (5, ()), (0, ())]
        assert asyncio.run(urgent.with_options(run_id="mine").astart(1)).id == "mine"


def test_arguments_are_checked_before_anything_is_stored(shop):
    with Engine(shop.app) as engine:
        with pytest.raises(hr.HeadraceError, match="invalid_payload"):
            shop.double.start("two")
        assert engine.runs() == []


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_process_goes_on_starting_runs(shop, fleet):
    def both(x):
        assert (shop.double.start(x).result(20), asyncio.run(doubled(shop, x))) == (2 * x, 2 * x)

    both(1)
    child = multiprocessing.get_context("fork").Process(target=both, args=[2], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    both(3)
    assert len(fleet.runs(state="succeeded")) == 6


def test_the_newest_open_engine_takes_the_place_of_the_fleet(shop, fleet):
    with Engine(shop.app) as outer:
        with Engine(shop.app) as inner:
            shop.double.start(1)
            assert inner.calls(shop.double) == [{"x": 1}]
        shop.app.client.start(shop.double, 2)
        assert outer.calls(shop.double) == [{"x": 2}]
    assert fleet.runs() == []
    assert shop.double.start(3).id == eventually(fleet.runs)[0].id


def test_an_async_start_under_the_engine_waits_in_virtual_time(shop):
    async def tomorrow():
        run = await shop.double.with_options(delay=timedelta(days=1)).astart(2)
        assert (await run.status()).state == "waiting"
        return await run.result()

    with Engine(shop.app):
        assert asyncio.run(tomorrow()) == 4


def test_a_served_app_starts_its_runs_in_the_store_that_it_serves(shop, client):
    assert client.get(shop.double.start(2).id).result(20) == 4


def test_an_action_uses_its_own_workers_store_even_while_that_is_closing(shop, store_url):
    began, closing = threading.Event(), threading.Event()

    @shop.app.action
    def spawn() -> str:
        began.set()
        closing.wait(20)
        return shop.double.start(2).id

    with shop.app.serve(store_url) as client, Engine(shop.app) as engine:
        run = client.start(spawn)
        began.wait(20)
        client.connection.resources.callback(closing.set)
        client.close()
        assert engine.runs() == []
    with shop.app.serve(store_url) as client:
        assert client.get(client.get(run.id).result(20)).result(20) == 4


WORKER = """
import headrace as hr

app = hr.App("spawning")


@app.action
def echo(text: str) -> str:
    return text


@app.action
async def spawn() -> str:
    return (await echo.astart("from an action")).id


@app.on_worker_start
def announce():
    echo.with_options(run_id="hook").start("from a hook")
"""


def test_a_worker_that_was_given_a_url_needs_no_variable(tmp_path, app_name, redis_url):
    with Fleet(own_app(WORKER, tmp_path, app_name), redis_url, tmp_path) as fleet:
        fleet.scheduler(), fleet.worker()
        with fleet.app.connect(redis_url) as client:
            runs = [client.get(client.execute("spawn")), client.get("hook")]
            assert client.results(runs, 20) == ["from an action", "from a hook"]


@pytest.mark.parametrize(
    ("start", "fix"),
    [
        (lambda shop: shop.keyed.start(1), r"keyed\.child\("),
        (lambda shop: shop.keyed.astart(1), r"keyed\.child\("),
        (lambda shop: shop.keyed.with_options(delay=1).start(1), r"keyed\.child\("),
        (lambda shop: shop.double.start(1), r"Call `double\("),
        (lambda shop: shop.app.client.start(shop.keyed, 1), r"flow\.child\("),
    ],
)
def test_a_body_is_told_to_use_child(shop, start, fix):
    flow = shop.app.flow(name="careless")(lambda: start(shop))
    with Engine(shop.app) as engine:
        with pytest.raises(hr.RunFailed, match=fix) as refusal:
            engine.execute(flow)
        assert (refusal.value.code, len(engine.runs())) == ("start_in_body", 1)
