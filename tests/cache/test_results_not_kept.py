import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.caching import cache_of, finish, outcome, why

LIBRARY = """
#: rates.py
def tax(x): return x + 1
#: site-packages/acme/__init__.py
import pkgutil
def call(name, x): return pkgutil.resolve_name(name)(x)
#: site-packages/acme-1.dist-info/RECORD
acme/__init__.py,,
"""
CACHED = "import acme\n@app.action(cache=True)\n"


@pytest.fixture
def open_shop(load):
    engines = []

    def open_shop(source):
        shop = load(source)
        engines.append(Engine(shop.app))
        return shop, engines[-1]

    yield open_shop
    for engine in engines:
        engine.close()


def test_text_given_to_an_unknown_library_is_followed_from_the_second_attempt(open_shop):
    shop, engine = open_shop(CACHED + "def total(x): return acme.call('rates:tax', x)" + LIBRARY)
    first = why(finish(engine, shop.total, 1))
    assert "helper `tax` in rates.py is new" in first
    assert "ignore" not in first
    assert [outcome(engine, shop.total, 1) for _ in range(2)] == [(2, "ran"), (2, "hit")]


def test_a_module_that_a_library_loads_stops_caching_even_if_that_attempt_fails(open_shop):
    shop, engine = open_shop(CACHED + "def total(x): return acme.call(':'.join(['rates', 'tax']), x)" + LIBRARY)
    with pytest.raises(hr.HeadraceError):
        engine.execute(shop.total, "no number")
    finish(engine, shop.total, 1)
    assert "wasn't kept: a library loaded your module `rates`" in why(finish(engine, shop.total, 1)).splitlines()[0]


@pytest.mark.parametrize(("use", "second"), [("", "ran"), ("rates.tax and ", "hit")])
def test_an_argument_that_names_code_is_cached_only_if_that_code_is_covered(open_shop, use, second):
    shop, engine = open_shop(f"import rates\n{CACHED}def total(how): return {use}acme.call(how['a'][0], 1)" + LIBRARY)
    assert [outcome(engine, shop.total, {"a": ["rates:tax"]}) for _ in range(2)] == [(2, "ran"), (2, second)]


def test_an_ignored_import_does_not_stop_caching(open_shop):
    body = "def total(x):\n from rates import tax\n return tax(x)"
    shop, engine = open_shop("@app.action(cache=hr.Cache(ignore=['tax']))\n" + body + LIBRARY)
    assert [outcome(engine, shop.total, 1) for _ in range(2)] == [(2, "ran"), (2, "hit")]


@pytest.mark.parametrize("default", ["1", "pydantic.PrivateAttr(default_factory=lambda: 1)"])
def test_a_model_with_a_private_attribute_is_cached(open_shop, default):
    model = f"import pydantic\nclass Cart(pydantic.BaseModel): _k: int = {default}\n"
    shop, engine = open_shop(model + "@app.action(cache=True)\ndef total(): return Cart()._k")
    assert [outcome(engine, shop.total) for _ in range(2)] == [(1, "ran"), (1, "hit")]


def test_a_class_that_changes_is_named_in_a_note_and_never_offered_for_ignoring(open_shop):
    shop, engine = open_shop("class Cart: n = 0\n@app.action(cache=True)\ndef total(): Cart.n += 1")
    (note,) = finish(engine, shop.total).nodes()[0].notes
    assert note.startswith("result not cached: while it ran, class `Cart` in shop.py changed")
    assert "ignore" not in note


@pytest.mark.parametrize(
    ("cache", "fate"),
    [(hr.Cache(scope="run"), "was out of scope"), (hr.Cache(ttl=1e-6), "had expired"), (True, "had been dropped")],
)
def test_why_says_what_became_of_the_earlier_result(app, serve, cache, fate):
    one = app.action(lambda: 1, name="one", cache=cache)
    with serve(app) as client:
        first = finish(client, one)
        cache_of(client).clear()
        assert f"the result of run {first.id} {fate}" in why(finish(client, one))


def test_variadic_keywords_arrive_sorted_and_share_a_result(app, engine):
    names = app.action(lambda **given: list(given), name="names", cache=True)
    assert outcome(engine, names, b=2, a=1) == (["a", "b"], "ran")
    assert outcome(engine, names, a=1, b=2) == (["a", "b"], "hit")


@pytest.mark.parametrize(("use", "second"), [("", "ran"), ("LIMIT and ", "hit")])
def test_an_argument_that_names_a_global_is_cached_only_if_the_global_is_covered(open_shop, use, second):
    body = f"def total(where): return {use}len(pandas.DataFrame({{'a': [1, 5]}}).query(where))"
    shop, engine = open_shop(f"import pandas\nLIMIT = 3\n@app.action(cache=True)\n{body}")
    assert [outcome(engine, shop.total, "a < @LIMIT") for _ in range(2)] == [(1, "ran"), (1, second)]
    assert [outcome(engine, shop.total, "a < 9") for _ in range(2)] == [(2, "ran"), (2, "hit")]
