import pytest

from tests.support.caching import computed, finish, outcome, versions, why

TOTAL = "\n@app.action(cache=True)\ndef total(x): return tax(x)\n"
LIBRARY = """
#: site-packages/acme/__init__.py
def tax(x): return x + «1|2»
#: site-packages/acme-1.dist-info/RECORD
acme/__init__.py,,
#: site-packages/acme-1.dist-info/METADATA
Name: acme
Version: «1.0|1.1»
"""
# In each, total(10) is 11 before the edit and 12 after it.
EDITS = {
    "body": ("@app.action(cache=True)\ndef total(x): return x + «1|2»", "action `total` in shop.py changed"),
    "helper": ("def tax(x): return x + «1|2»" + TOTAL, "helper `tax` in shop.py changed"),
    "imported helper": (
        "from rates import tax" + TOTAL + "#: rates.py\ndef tax(x): return x + «1|2»",
        "helper `tax` in rates.py changed",
    ),
    "method": ("class Till:\n def add(self, x): return x + «1|2»\ndef tax(x): return Till().add(x)" + TOTAL, "`Till"),
    "constant": ("RATE = «1|2»\ndef tax(x): return x + RATE" + TOTAL, "`RATE`"),
    "default": ("def tax(x, rate=«1|2»): return x + rate" + TOTAL, "helper `tax` in shop.py changed"),
    "closure": ("def make(n):\n def add(x): return x + n\n return add\ntax = make(«1|2»)" + TOTAL, "variable `n`"),
    "decorator": (
        "def plus(f):\n def more(x): return f(x) + «1|2»\n return more\n@plus\ndef tax(x): return x" + TOTAL,
        "more` in shop.py changed",
    ),
    "partial": ("def add(a, b): return a + b\ntax = functools.partial(add, «1|2»)" + TOTAL, "`tax`"),
    "type": (
        "@dataclasses.dataclass\nclass Rate:\n n: int = «1|2»\ndef tax(x): return x + Rate().n" + TOTAL,
        "class `Rate` in shop.py changed",
    ),
    "library version": ("from acme import tax" + TOTAL + LIBRARY, "library `acme` changed"),
    "version": (
        "@app.action(cache=True, version=«1|2»)\ndef total(x): return x + int(total.usage.op.version)",
        "`version` changed",
    ),
    "environment": (
        "app.environment['cc'] = «1|2»\n@app.action(cache=True)\ndef total(x): return x + app.environment['cc']",
        "environment `cc` changed",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_recomputes_and_why_names_it(deploy, edit):
    source, blamed = EDITS[edit]
    before, after = versions(source)
    with deploy(before) as (shop, client):
        assert [outcome(client, shop.total, 10) for _ in range(2)] == [(11, "ran"), (11, "hit")]
    with deploy(after) as (shop, client):
        run = finish(client, shop.total, 10)
        assert (run.result(), computed(run)) == (12, ["total"])
        assert blamed in why(run)
        assert outcome(client, shop.total, 10) == (12, "hit")


def test_a_comment_a_move_and_a_reformat_change_nothing(deploy):
    with deploy("def tax(x): return (x+1)" + TOTAL) as (shop, client):
        finish(client, shop.total, 10)
    with deploy(TOTAL + "\n\n# VAT\ndef tax(\n    x,\n):\n    'Adds one.'\n    return x + 1") as (shop, client):
        run = finish(client, shop.total, 10)
        assert (run.result(), computed(run)) == (11, [])
        assert "did not run" in why(run)


def test_an_edit_that_gives_the_same_output_reruns_nothing_below_it(deploy):
    before, after = versions("""
        @app.action(cache=True)
        def clean(text): return text.«strip()|strip(' ')»
        @app.action(cache=True)
        def count(text): return len(text)
        @app.flow
        def size(text): return count(clean(text))
    """)
    with deploy(before) as (shop, client):
        assert computed(finish(client, shop.size, " a ")) == ["clean", "count"]
    with deploy(after) as (shop, client):
        assert computed(finish(client, shop.size, " a ")) == ["clean"]


ORDER = "@dataclasses.dataclass\nclass Order:\n pad: str\n def price(self): return «11|12»\n"
UNNAMED = {
    "unannotated": ORDER + "value = Order('')\n@app.action(cache=True)\ndef total(x): return x.price()",
    "in a blob": ORDER
    + "value = [Order('.' * 70_000)]\n@app.action(cache=True)\ndef total(x: list[typing.Any]): return x[0].price()",
    "enum": "class Plan(enum.Enum):\n A = 1\n def price(self): return «11|12»\n"
    "value = Plan.A\n@app.action(cache=True)\ndef total(x): return x.price()",
    "decoder": "import fractions\napp.codec(fractions.Fraction, int, lambda n: fractions.Fraction(n + «1|2»))\n"
    "value = fractions.Fraction(10)\n@app.action(cache=True)\ndef total(x): return int(x)",
}


@pytest.mark.parametrize("kind", UNNAMED)
def test_an_edit_to_a_class_that_only_the_arguments_reach_recomputes(deploy, kind):
    before, after = versions(UNNAMED[kind])
    for state in ("ran", "hit"):
        with deploy(before) as (shop, client):
            assert outcome(client, shop.total, shop.value) == (11, state)
    with deploy(after) as (shop, client):
        run = finish(client, shop.total, shop.value)
        assert (run.result(), computed(run)) == (12, ["total"])
        assert "or something that it uses, changed" in why(run)
        assert outcome(client, shop.total, shop.value) == (12, "hit")


def test_a_result_is_not_served_to_another_codec_than_stored_it(deploy):
    before, after = versions("""
        import ipaddress
        IP = ipaddress.IPv4Address
        app.codec(IP, lambda ip: int(ip) * «1|2», lambda n: IP(n // «1|2»))
        @app.action(cache=True)
        def parse(text): return ipaddress.ip_address(text)
    """)
    for source in (before, after):
        with deploy(source) as (shop, client):
            assert outcome(client, shop.parse, "0.0.0.8") == (shop.IP("0.0.0.8"), "ran")


def test_a_plan_that_says_cached_bypasses_the_cache_once_the_code_does_not(deploy):
    before, after = versions("""
        @app.action(cache=«True|False»)
        def price(x): return «1|2»
        @app.flow
        def later(): return price(hr.wait_for("go", int))
    """)
    with deploy(before) as (shop, client):
        finish(client, shop.price, 0)
        id = client.start(shop.later).id
        assert client.get(id).pause() == "accepted"
    with deploy(after) as (shop, client):
        run = client.get(id)
        run.resume()
        run.signal("go", 0)
        assert run.result(30) == 2


def test_the_docstring_of_an_unannotated_argument_counts_if_a_schema_is_made(deploy):
    source = """
        import pydantic
        @pydantic.dataclasses.dataclass
        class Order:
            "«a|b»"
        @app.action(cache=True)
        def describe(order): return pydantic.TypeAdapter(type(order)).json_schema()["description"]
    """
    for text, expected in zip(versions(source), "ab", strict=True):
        with deploy(text) as (shop, client):
            assert outcome(client, shop.describe, shop.Order()) == (expected, "ran")
