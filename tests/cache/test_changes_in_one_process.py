from unittest import mock

import pytest

from headrace.testing import Engine
from tests.support.caching import PRICING, finish, outcome, why

SHOP = "RATE = 1" + PRICING


@pytest.fixture(params=["engine", "serve"])
def open_shop(request, load, tmp_path):
    clients = []

    def open_shop(source):
        shop = load(source) if isinstance(source, str) else source
        clients.append(Engine(shop.app) if request.param == "engine" else shop.app.serve(f"sqlite:///{tmp_path}/db"))
        return shop, clients[-1]

    yield open_shop
    for client in clients:
        client.close()


def complaints(logs):
    return [entry["reason"] for entry in logs if entry["event"] == "action is not being cached"]


def test_a_changed_constant_or_helper_recomputes_and_caching_goes_on(open_shop):
    shop, client = open_shop(SHOP)
    assert outcome(client, shop.total, 10) == (11, "ran")
    shop.RATE = 2
    run = finish(client, shop.total, 10)
    assert run.result() == 12
    assert "`RATE`" in why(run)
    assert outcome(client, shop.total, 10) == (12, "hit")
    with mock.patch.object(shop, "tax", abs):
        assert outcome(client, shop.total, 10) == (10, "ran")
    shop.RATE = 1
    assert outcome(client, shop.total, 10) == (11, "hit")


def test_a_global_rebound_to_an_equal_value_changes_nothing(open_shop):
    shop, client = open_shop(SHOP.replace("RATE = 1", "RATE = 1000"))
    finish(client, shop.total, 10)
    shop.RATE = int("1000")
    assert outcome(client, shop.total, 10) == (1010, "hit")


def test_a_global_changed_by_the_node_before_is_seen(open_shop):
    shop, client = open_shop(SHOP)
    assert [client.execute(shop.repriced, rate) for rate in (1, 2, 3, 2, 1)] == [11, 12, 13, 12, 11]


def test_a_helper_without_identity_suspends_caching_until_it_is_put_back(open_shop, logs):
    shop, client = open_shop(SHOP)
    finish(client, shop.total, 10)
    lock = shop.threading.Lock()

    def locked(x):
        return int(lock.locked())

    with mock.patch.object(shop, "tax", locked):
        assert [outcome(client, shop.total, 10) for _ in range(2)] == [(0, "ran")] * 2
    assert len(complaints(logs)) == 1
    assert client.execute(shop.total, 10) == 11


def test_what_an_lru_cache_kept_of_old_globals_is_never_published(open_shop, logs):
    shop, client = open_shop(SHOP.replace("def tax", "@functools.cache\ndef tax"))
    finish(client, shop.total, 10)
    shop.RATE = 2
    assert [outcome(client, shop.total, 10) for _ in range(2)] == [(11, "ran")] * 2
    (complaint,) = complaints(logs)
    assert "`tax`" in complaint
    client.close()
    _, client = open_shop(shop)
    assert [outcome(client, shop.total, 10) for _ in range(2)] == [(11, "ran")] * 2
    client.close()
    shop.tax.cache_clear()
    _, client = open_shop(shop)
    assert [outcome(client, shop.total, 10) for _ in range(2)] == [(12, "ran"), (12, "hit")]


def test_an_action_that_ignores_something_is_not_cached_after_a_change(open_shop, logs):
    shop, client = open_shop("""
        RATE, SEEN = 1, {}
        @app.action(cache=hr.Cache(ignore=["SEEN"]))
        def total(x): return SEEN.setdefault(x, x + RATE)
    """)
    assert [outcome(client, shop.total, 10) for _ in range(2)] == [(11, "ran"), (11, "hit")]
    shop.RATE = 2
    assert [outcome(client, shop.total, 10)[1] for _ in range(2)] == ["ran", "ran"]
    assert len(complaints(logs)) == 1


def test_an_action_that_keeps_changing_its_own_globals_is_never_served(open_shop, logs):
    shop, client = open_shop("""
        CALLS = []
        @app.action(cache=True)
        def count():
            CALLS.append(1)
            return len(CALLS)
    """)
    assert [client.execute(shop.count) for _ in range(20)] == list(range(1, 21))
    (complaint,) = complaints(logs)
    assert "`CALLS`" in complaint


def test_a_patched_method_of_an_unannotated_argument_recomputes(open_shop):
    shop, client = open_shop("""
        @dataclasses.dataclass
        class Order:
            def price(self): return 1
        @app.action(cache=True)
        def total(order): return order.price()
    """)
    assert [outcome(client, shop.total, shop.Order()) for _ in range(2)] == [(1, "ran"), (1, "hit")]
    shop.Order.price = lambda self: 2
    assert [outcome(client, shop.total, shop.Order()) for _ in range(2)] == [(2, "ran"), (2, "hit")]


def test_an_argument_whose_class_has_no_identity_is_not_cached(open_shop, logs):
    shop, client = open_shop("""
        LOCK = threading.Lock()
        @dataclasses.dataclass
        class Order:
            def price(self): return int(LOCK.locked())
        @app.action(cache=True)
        def total(order): return order.price()
    """)
    assert [outcome(client, shop.total, shop.Order()) for _ in range(2)] == [(0, "ran")] * 2
    (complaint,) = complaints(logs)
    assert 'ignore=["LOCK"]' in complaint


def test_an_action_without_a_fingerprint_runs_uncached_and_the_rest_are_cached(open_shop, logs):
    shop, client = open_shop("""
        import httpx
        web = httpx.Client(base_url="http://127.0.0.1")
        @app.action(cache=True)
        def host(): return web.base_url.host
        @app.action(cache=True)
        def total(x): return x
    """)
    assert [outcome(client, shop.host) for _ in range(2)] == [("127.0.0.1", "ran")] * 2
    assert [outcome(client, shop.total, 1) for _ in range(2)] == [(1, "ran"), (1, "hit")]
    (complaint,) = complaints(logs)
    assert "`web`" in complaint
    assert "ignore" not in complaint


def test_on_a_python_with_unknown_bytecode_actions_run_uncached(open_shop, logs, monkeypatch):
    monkeypatch.setattr("headrace_core.fingerprint.code.bytecode.NEWEST_PYTHON", (3, 10))
    shop, client = open_shop("""
        @app.action(cache=True)
        def total(x): return x
        @app.flow
        def doubled(x): return hr.apply(lambda y: 2 * y, total(x))
    """)
    assert [outcome(client, shop.doubled, 1) for _ in range(2)] == [(2, "ran")] * 2
    (complaint,) = complaints(logs)
    assert "doesn't know the bytecode" in complaint


def test_a_changing_global_that_holds_code_is_not_offered_for_ignoring(open_shop, logs):
    shop, client = open_shop("""
        class Pricer:
            calls = 0
            def price(self):
                self.calls += 1
                return 1
        pricer = Pricer()
        @app.action(cache=True)
        def total(): return pricer.price()
    """)
    assert outcome(client, shop.total) == (1, "ran")
    (complaint,) = complaints(logs)
    assert "`pricer`" in complaint
    assert "ignore" not in complaint


def test_an_override_is_neither_served_nor_kept(load):
    shop = load(SHOP)
    with Engine(shop.app) as engine:
        finish(engine, shop.total, 10)
        with engine.override(shop.total, lambda x: 0):
            assert [engine.execute(shop.total, x) for x in (10, 20)] == [0, 0]
        assert [outcome(engine, shop.total, x) for x in (10, 20)] == [(11, "hit"), (21, "ran")]


COUNTING = """
import headrace as hr

app = hr.App("counting")


class Fake:
    calls = 0


model, seen, count = Fake(), [], 0


@app.action(cache=hr.Cache(ignore=IGNORED))
def ask(n: int) -> int:
    global count
    CHANGE
    return n
"""


@pytest.mark.parametrize(
    ("change", "name"), [("model.calls += 1", "model"), ("seen.append(n)", "seen"), ("count += 1", "count")]
)
def test_an_action_that_changes_a_global_is_told_once_what_to_ignore(open_shop, logs, change, name):
    shop, client = open_shop(COUNTING.replace("CHANGE", change).replace("IGNORED", "[]"))
    assert [outcome(client, shop.ask, 1) for _ in range(20)] == [(1, "ran")] * 20
    (warning,) = [entry for entry in logs if entry["log_level"] == "warning"]
    assert warning["action"] == "ask"
    assert f"`Cache(ignore={[name]})`" in warning["reason"]


def test_ignoring_the_global_that_an_action_changes_lets_it_be_cached(open_shop):
    shop, client = open_shop(COUNTING.replace("CHANGE", "model.calls += 1").replace("IGNORED", "['model']"))
    assert [outcome(client, shop.ask, 1) for _ in range(2)] == [(1, "ran"), (1, "hit")]
