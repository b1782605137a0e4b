"""Files that a loader read once count for every attempt that uses what it holds."""

import subprocess
import sys
from pathlib import Path

import pytest

from headrace.testing import Engine
from tests.support.caching import finish, outcome, why

pytestmark = pytest.mark.usefixtures("in_empty_folder")

PREAMBLE = """
import pathlib
from tests.support.caching import read_natively
def read(): return pathlib.Path("".join(["ra", "te"])).read_text()
"""
PRICE = "\n@app.action(cache=True)\ndef price(x): return x * int(rate())\n"
LRU = "@functools.cache\ndef rate(): return read()" + PRICE
LOADERS = {
    "lru_cache": LRU,
    "alias": "rate = functools.lru_cache(1)(read)" + PRICE,
    "nested": "def make():\n @functools.cache\n def rate(): return read()\n return rate\nrate = make()" + PRICE,
    "method": "class C:\n @functools.cache\n def rate(self): return read()\nrate = C().rate" + PRICE,
    "two deep": "inner = functools.cache(read)\n@functools.cache\ndef rate(): return inner()" + PRICE,
    "native, by key": "load = functools.cache(read_natively)\ndef rate(): return load('ra' + 'te'[:])" + PRICE,
    "native, by constant": "@functools.cache\ndef rate(): return read_natively('./rate')" + PRICE,
    "cached_property": "class C:\n @functools.cached_property\n def rate(self): return read()\nc = C()\n"
    "def rate(): return c.rate" + PRICE,
    "ignored global": "held = {}\ndef rate():\n if not held: held[0] = read()\n return held[0]"
    + PRICE.replace("True", "hr.Cache(ignore=['held'])"),
}


@pytest.mark.parametrize("loader", LOADERS)
def test_old_contents_are_never_stored_as_the_new(deploy, loader):
    Path("rate").write_text("2")
    with deploy(PREAMBLE + LOADERS[loader]) as (shop, client):
        assert [outcome(client, shop.price, x) for x in (1, 5, 5)] == [(2, "ran"), (10, "ran"), (10, "hit")]
        Path("rate").write_text("3")
        for x in (5, 7):
            run = finish(client, shop.price, x)
            assert run.result() == 2 * x
            assert "may hold data from before" in why(run)
    with deploy(PREAMBLE + LOADERS[loader]) as (shop, client):
        assert [outcome(client, shop.price, x) for x in (5, 7)] == [(15, "ran"), (21, "ran")]


def test_caching_goes_on_once_the_loader_is_cleared(deploy):
    with deploy(PREAMBLE + LRU) as (shop, client):
        for rate in (2, 3, 4):
            Path("rate").write_text(str(rate))
            shop.rate.cache_clear()
            results = [outcome(client, shop.price, x) for x in (1, 5, 5)]
            assert results == [(rate, "ran"), (5 * rate, "ran"), (5 * rate, "hit")]


@pytest.mark.parametrize("filled", ["app.on_worker_start(rate)", "rate()"])
def test_a_loader_that_was_filled_before_any_attempt(deploy, filled):
    for rate in (2, 3):
        Path("rate").write_text(str(rate))
        with deploy(PREAMBLE + LRU + filled) as (shop, client):
            assert [outcome(client, shop.price, 5) for _ in range(2)] == [(5 * rate, "ran"), (5 * rate, "hit")]


@pytest.mark.parametrize("decorator", ["functools.cache", "functools.lru_cache(4)"])
@pytest.mark.chaos
def test_a_loader_that_was_filled_before_the_hooks_counts_by_its_values(tmp_path, decorator):
    (tmp_path / "shop.py").write_text(f"""
import functools, pathlib, headrace as hr
app = hr.App("shop")
@{decorator}
def rates(): return {{"vat": int(pathlib.Path("".join(["ra", "te"])).read_text())}}
rates()
@app.action(cache=True)
def price(x): return x * rates()["vat"]
with app.serve("sqlite:///store.db") as client:
    run = client.start(price, 5)
    print(run.result(30), run.nodes()[0].cached)
""")
    printed = []
    for rate in "223":
        Path("rate").write_text(rate)
        printed += [subprocess.check_output([sys.executable, tmp_path / "shop.py"], text=True).splitlines()[-1]]
    assert printed == ["10 False", "10 True", "15 False"]


def test_a_loader_that_an_uncached_action_filled(load):
    shop = load(PREAMBLE + LRU + "@app.action\ndef warm(): rate()")
    Path("rate").write_text("2")
    with Engine(shop.app) as engine:
        engine.execute(shop.warm)
        Path("rate").write_text("3")
        assert engine.execute(shop.price, 5) == 10
        shop.rate.cache_clear()
        assert engine.execute(shop.price, 5) == 15


def test_a_file_read_into_a_global_counts_by_its_value(deploy):
    for rate in (2, 3):
        Path("rate").write_text(str(rate))
        with deploy(PREAMBLE + "RATE = read()\ndef rate(): return RATE" + PRICE) as (shop, client):
            assert [outcome(client, shop.price, 5) for _ in range(2)] == [(5 * rate, "ran"), (5 * rate, "hit")]


@pytest.mark.parametrize("cache", ["True", "hr.Cache(ignore=['calls'])"])
def test_an_edit_leaves_the_results_for_other_files_alone(load, cache):
    shop = load(f"""
        calls = []
        @functools.cache
        def suffix(): return "!"
        @app.action(cache={cache})
        def shout(path): return path.read_text() + suffix() + "".join(calls)
    """)
    a, b = Path("a"), Path("b")
    a.write_text("a"), b.write_text("b")
    with Engine(shop.app) as engine:
        finish(engine, shop.shout, a), finish(engine, shop.shout, b)
        a.write_text("A")
        assert [outcome(engine, shop.shout, path) for path in (a, a, b)] == [
            ("A!", "ran"),
            ("A!", "hit"),
            ("b!", "hit"),
        ]
