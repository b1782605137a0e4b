"""A start inside an action happens once, however often the action is attempted."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import headrace as hr
from headrace.store.outages import current_attempt
from headrace.testing import Engine
from headrace_core.identity import started_run_id

TWICE = hr.Retry(attempts=2, initial=0.001)


@pytest.fixture(params=["engine", "redis", "sqlite"])
def open_client(request, shop, tmp_path):
    if request.param == "engine":
        return lambda: Engine(shop.app)
    url = request.getfixturevalue("redis_url") if request.param == "redis" else f"sqlite:///{tmp_path}/store.db"
    return lambda: shop.app.serve(url)


def first_attempt():
    return hr.context().attempt == 1


def fail_the_first_attempt():
    if first_attempt():
        raise ConnectionError


def doubled(shop, client):
    """The result of every run of `double`."""
    return sorted(client.results(client.runs(shop.double), 20))


def test_starts_are_matched_by_arguments_and_count_and_not_by_position(shop, open_client):
    @shop.app.action(retry=TWICE)
    def spawn() -> None:
        for x in [1, 2, 1] if first_attempt() else [3, 1, 1, 1, 2]:
            shop.double.start(x) if first_attempt() else shop.double.start(x=x)
        fail_the_first_attempt()

    with open_client() as client:
        client.execute(spawn)
        assert doubled(shop, client) == [2, 2, 2, 4, 6]
    assert sorted(shop.calls) == [1, 1, 1, 2, 3]


@pytest.mark.parametrize("option", ["queue", "tenant", "approval", "workspace"])
def test_starts_that_differ_in_an_option_are_different_starts(shop, tmp_path, option):
    values = {"approval": [True, False, False], "workspace": [tmp_path / name for name in "abc"]}.get(option, "abc")
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "in.txt").write_text(name)
    reads = shop.app.action(lambda: None, name="reads", reads="in.txt" if option == "workspace" else ())

    @shop.app.action(retry=TWICE)
    def spawn() -> None:
        for value in values[:2] if first_attempt() else values[1:]:
            engine.with_options(**{option: value}).start(reads)
        fail_the_first_attempt()

    with Engine(shop.app) as engine:
        engine.execute(spawn)
        assert len(engine.runs(reads)) == 3


def test_timing_tags_and_priority_do_not_make_another_start(shop):
    @shop.app.action(retry=TWICE)
    def spawn() -> None:
        n = hr.context().attempt
        shop.double.with_options(tenant="a", delay=n, tags=f"try{n}", priority=n).start(1)
        fail_the_first_attempt()

    with Engine(shop.app) as engine:
        engine.execute(spawn)
        assert doubled(shop, engine) == [2]


def test_a_message_is_sent_once_whatever_its_flows_arguments(shop):
    @shop.app.flow
    async def hears(host: str) -> str:
        await hr.receive("say", str)
        return host

    @shop.app.action(retry=hr.Retry(attempts=2, initial=60))
    def tell() -> str:
        run = engine.send("k", hears, "say", "x", host="a" if first_attempt() else "b")
        fail_the_first_attempt()
        return run.id

    with Engine(shop.app) as engine:
        assert engine.get(engine.execute(tell)).result() == "a"
        assert len(engine.runs(hears)) == 1


def test_async_starts_happen_once(shop, open_client):
    @shop.app.action(retry=TWICE)
    async def spawn() -> list[int]:
        runs = await asyncio.gather(*(shop.double.astart(x) for x in [1, 2, 2]))
        fail_the_first_attempt()
        return [await run.result() for run in runs]

    with open_client() as client:
        assert client.execute(spawn) == doubled(shop, client) == [2, 4, 4]


def test_each_node_and_each_run_has_its_own_starts(shop, open_client):
    @shop.app.action(idempotency_key=lambda: "shared")
    def spawn() -> None:
        shop.double.start(1)

    twice = shop.app.flow(name="twice")(lambda: [spawn(), spawn()])
    with open_client() as client:
        client.execute(twice), client.execute(twice)
        assert doubled(shop, client) == [2] * 4


def test_two_flows_with_the_same_arguments_are_two_starts(shop):
    @shop.app.action(retry=TWICE)
    def spawn() -> None:
        (shop.double if first_attempt() else shop.gated).start(x=1)
        fail_the_first_attempt()

    with Engine(shop.app) as engine:
        engine.execute(spawn)
        assert sorted(run.status().flow for run in engine.runs()) == ["double", "gated", "spawn"]


def test_a_retry_of_the_run_and_any_other_client_repeat_no_start(shop, open_client):
    @shop.app.action
    def spawn() -> None:
        client.start_many(shop.double, [{"x": 1}, {"x": 1}])
        fail_the_first_attempt()

    with open_client() as client:
        run = client.start(spawn)
        with pytest.raises(hr.RunFailed):
            run.result(20)
        run.retry()
        run.result(20)
        assert doubled(shop, client) == [2, 2]


def test_an_undo_has_starts_of_its_own(shop):
    @shop.app.action(tier="compensable")
    def book() -> None:
        shop.double.start(1)

    book.undo(lambda result: shop.double.start(1))

    @shop.app.flow
    def trip() -> int:
        with hr.after(book()):
            return shop.explode("no seats")

    with Engine(shop.app) as engine:
        assert trip.start().status().state == "failed"
        assert engine.calls(shop.double) == 2


def test_starts_in_a_thread_pool_belong_to_the_attempt_that_submitted_them(shop, redis_url):
    def in_another_pool(number):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(shop.double.start, x=number).result()

    @shop.app.action(retry=TWICE)
    def spawn() -> None:
        list(shared.map(shop.double.start, [1, 1, 2]))
        shared.submit(in_another_pool, 3).result()
        fail_the_first_attempt()

    with ThreadPoolExecutor(2) as shared, shop.app.serve(redis_url) as client:
        client.execute(spawn)
        client.execute(spawn)
        assert sorted(doubled(shop, client)) == [2, 2, 2, 2, 4, 4, 6, 6]
        assert shared.submit(current_attempt).result() is None


@pytest.mark.parametrize("knows", ["the code", "the advert", "nothing"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"debounce": hr.Debounce(0.01)}, [1, 2]),
        ({"unique": hr.Unique(then="follow")}, [1, 2]),
        ({"unique": hr.Unique(then="replace")}, [1, 2]),
        ({"unique": hr.Unique()}, [1]),
        ({}, [1]),
    ],
    ids=["debounce", "follow", "replace", "join", "plain"],
)
def test_each_attempt_starts_anew_where_the_newest_start_wins(shop, redis_url, monkeypatch, options, expected, knows):
    prices, indexed = {}, []
    if knows == "nothing":
        monkeypatch.setattr("headrace.starts.adverts.live_members", lambda store: {})

    @shop.app.action(**options)
    def index(product: str) -> None:
        indexed.append(prices[product])

    @shop.app.action(retry=TWICE)
    def reprice() -> None:
        prices["kettle"] = hr.context().attempt
        (client if knows == "the code" else stranger).start("index", product="kettle").result(20)
        fail_the_first_attempt()

    with shop.app.serve(redis_url) as client, hr.connect(redis_url, app=shop.app.name) as stranger:
        client.execute(reprice)
    assert indexed == expected


def test_a_start_for_an_item_of_a_batch_is_made_anew_if_it_is_debounced(shop):
    index = shop.app.action(name="index", debounce=hr.Debounce(1))(lambda: None)

    @shop.app.batch(size=1, wait=1, retry=hr.Retry(attempts=2, initial=10))
    def reprice(products: list[str]) -> None:
        index.start()
        if engine.calls(reprice) == 1:
            raise ConnectionError

    with Engine(shop.app) as engine:
        engine.execute(reprice, "kettle")
        engine.advance(60)
        assert engine.calls(index) == 2


def test_a_key_still_names_the_run(shop):
    spawn = shop.app.action(name="spawn")(lambda: shop.keyed.start(7).id)
    with Engine(shop.app) as engine:
        assert engine.execute(spawn) == engine.execute(spawn) == shop.keyed.start(7).id


@pytest.mark.parametrize("start", [lambda action: action.start(1), lambda action: asyncio.run(action.astart(1))])
def test_a_start_that_raised_does_not_count(shop, redis_url, monkeypatch, start):
    def full(*_):
        raise hr.HeadraceError("store_full", "")

    @shop.app.action(retry=TWICE)
    def spawn() -> None:
        if first_attempt():
            with monkeypatch.context() as patch, suppress(hr.HeadraceError):
                patch.setattr(client.connection.store, "create", full)
                start(shop.double)
            with suppress(hr.HeadraceError):
                shop.app.client.start_many(shop.double, [{"x": 1}, {"x": "two"}])
        start(shop.double)
        fail_the_first_attempt()

    with shop.app.serve(redis_url) as client:
        client.execute(spawn)
        assert doubled(shop, client) == [2]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_processes_that_an_action_forks_lose_no_equal_start(shop, redis_url):
    @shop.app.action
    def spawn() -> None:
        for _ in range(2):
            child = multiprocessing.get_context("fork").Process(target=shop.double.start, args=[1], daemon=True)
            child.start()
            child.join(30)

    with shop.app.serve(redis_url) as client:
        client.execute(spawn)
        assert doubled(shop, client) == [2, 2]


def test_an_attempt_that_starts_a_run_is_not_cached(shop, open_client):
    tagged, app = shop.gated.with_options(tags="spawned"), shop.app

    @app.action(cache=True)
    def maybe(start: bool) -> None:
        if start:
            tagged.start()
            app.client.start("gated")

    with open_client() as client:
        runs = []
        for start in (True, True, False, False):
            runs.append(client.start(maybe, start))
            runs[-1].result(20)
        assert [run.nodes()[0].cached for run in runs] == [False, False, False, True]
        assert "it started a run" in " ".join(runs[1].why("maybe"))
        assert len(client.runs("gated")) == 4


def test_the_ids_are_a_fixed_format():
    assert started_run_id("00/0", "root.spawn", "call", "double", "abc") == "681af67aa172a7207b1d220c09be338b"


@pytest.fixture
def listener(shop):
    @shop.app.flow
    async def listener() -> list[str]:
        heard = []
        while text := await hr.receive("say", str):
            heard.append(text)
        return heard

    return listener


@pytest.mark.parametrize("to", ["key", "run"])
def test_sends_are_matched_by_value_and_count(shop, open_client, listener, to):
    @shop.app.action(retry=TWICE)
    def tell(run: str) -> None:
        for text in "aba" if first_attempt() else "caaab":
            if to == "key":
                assert shop.app.client.send("k", listener, "say", text).id == run
            else:
                assert shop.app.client.get(run).send("say", text) == "accepted"
        fail_the_first_attempt()

    with open_client() as client:
        run = client.send("k", listener, "say", ">")
        for _ in range(2):
            client.execute(tell, run.id)
        run.send("say", "")
        assert "".join(run.result(20)) == ">abacaabaca"


def test_equal_async_sends_to_two_keys_each_happen_once(shop, open_client, listener):
    @shop.app.action(retry=TWICE)
    async def tell() -> None:
        for key in "xy" if first_attempt() else "zyx":
            await shop.app.destinations.current().async_client.send(key, listener, "say", "a")
        fail_the_first_attempt()

    with open_client() as client:
        client.execute(tell)
        assert [client.send(key, listener, "say", "").result(20) for key in "xyz"] == [["a"]] * 3


def test_a_send_that_raised_does_not_count(shop, listener):
    @shop.app.action(retry=TWICE)
    def tell() -> None:
        if first_attempt():
            with pytest.raises(hr.HeadraceError, match="invalid_payload"):
                engine.send("k", listener, "say", "a", unknown=1)
        engine.send("k", listener, "say", "a")
        fail_the_first_attempt()

    with Engine(shop.app) as engine:
        engine.execute(tell)
        assert engine.send("k", listener, "say", "").result() == ["a"]


def test_a_send_in_a_batch_must_name_its_item(shop, listener):
    @shop.app.batch(size=2, wait=1, retry=TWICE)
    def tell(texts: list[str]) -> list[str]:
        with pytest.raises(hr.HeadraceError, match="ambiguous_start"):
            engine.send("k", listener, "say", "for no item")
        with pytest.raises(hr.HeadraceError, match=r"asked schedule daily for a trigger .* in the list\. \[ambig"):
            engine.schedules.trigger("daily")
        for index, text in enumerate(texts):
            with hr.context().item(index):
                engine.send("k", listener, "say", text)
        if engine.calls(tell) == 1:
            raise ConnectionError
        return texts

    with Engine(shop.app) as engine:
        engine.results([engine.start(tell, "a") for _ in range(2)])
        assert len(engine.calls(tell)) > 1
        assert engine.send("k", listener, "say", "").result() == ["a", "a"]


def test_a_schedule_is_triggered_once_for_each_call_however_often_the_action_is_attempted(shop, open_client):
    @shop.app.action(retry=TWICE)
    def nudge() -> list[str]:
        runs = [shop.app.client.schedules.trigger("daily").id for _ in range(2)]
        fail_the_first_attempt()
        return runs

    with open_client() as client:
        client.schedules.set("daily", shop.double, every=86400, kwargs={"x": 4})
        triggered = client.execute(nudge)
        assert doubled(shop, client) == [8, 8]
        assert {run.id for run in client.runs(shop.double)} == set(triggered)
