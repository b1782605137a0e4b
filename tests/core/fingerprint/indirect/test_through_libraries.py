"""What only a library leads to. In each program `«old|new»` marks an edit, and `total` is the cached action."""

import copyreg
import csv
import sqlite3
import sys
import textwrap

import pytest

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import changed_parts, fingerprint
from tests.support.caching import versions

IMPORTS = """
import abc, collections.abc, dataclasses, functools, importlib.metadata, importlib.util, pkgutil, pydoc, runpy, sys
import msgspec, pydantic, typing_extensions
"""
RATES = "\n#: rates.py\ndef tax(x): return x * «1|2»"
TAX = "helper `tax` in rates.py changed"
CART = "class `Cart` in shop.py changed"
REGISTERED = "what is registered with abstract classes is new"
ACME = """
#: site-packages/acme/__init__.py
from acme.inner import Till
import functools
def ring(): return Till().add()
@functools.singledispatch
def show(value): pass
class Accessor:
    def __init__(self, cls): self.cls = cls
hooks, by_kind, _cache = [], {"text": {}}, {}
#: site-packages/acme/inner.py
class Till:
    def add(self): return 0
#: site-packages/django/__init__.py
def import_string(name): pass
#: site-packages/acme-1.dist-info/RECORD
acme/__init__.py,,
acme/inner.py,,
django/__init__.py,,
"""
PATCH = "import acme\ndef add(*_): return «1|2»\ndef total(): return acme.ring()\n"
ADD = "helper `add` in shop.py changed"
DATACLASS = "@dataclasses.dataclass\nclass Cart:\n '«a|b»'\n size: int\n"

EDITS = {
    "resolve_name": ("def total(): return pkgutil.resolve_name('rates:tax')" + RATES, TAX),
    "whole module": ("def total(): return pkgutil.resolve_name('rates').tax" + RATES, TAX),
    "name in a global": ("NAME = 'rates.tax'\ndef total(): return pydoc.locate(NAME)" + RATES, TAX),
    "submodule": (
        "def total(): return pydoc.locate('pkg.rates.tax')\n#: pkg/__init__.py" + RATES.replace("rates", "pkg/rates"),
        TAX.replace("rates", "pkg/rates"),
    ),
    "loader imported in the body": (
        "def total():\n from django import import_string as load\n return load('rates.tax')" + RATES + ACME,
        TAX,
    ),
    "text in code": ("import rates\ndef total(load): return load(['rates:tax', 'b', 'c'])" + RATES, TAX),
    "text in data": ("import rates\nUSE = {'a': 'rates.tax'}\ndef total(load): return load(USE)" + RATES, TAX),
    "text in a tuple": ("import rates\ndef total(load, use=(('rates.tax',),)): return load(use)" + RATES, TAX),
    "patched method": (PATCH + "acme.Till.add = add" + ACME, ADD),
    "patched property": (PATCH + "acme.Till.add = property(add)" + ACME, ADD),
    "patched inner global": (PATCH + "acme.inner.helper = add" + ACME, ADD),
    "adapter": (
        "import sqlite3\nclass Cart: pass\ndef add(_): return «1|2»\nsqlite3.register_adapter(Cart, add)\n"
        "def total(): return sqlite3.connect(':memory:')",
        ADD,
    ),
    "reducer": (
        "import copyreg\nfrom pickle import dumps\nclass Cart: pass\ndef add(_): return «1|2»\n"
        "copyreg.pickle(Cart, add)\ndef total(x): return dumps(x)",
        ADD,
    ),
    "dialect": (
        "import csv\ncsv.register_dialect('excel-shop', delimiter='«;|:»')\ndef total(x): return csv.reader(x)",
        "what is registered in `csv.list_dialects` changed",
    ),
    "accessor": (PATCH + "class Cart: add = add\nacme.Till.cart = acme.Accessor(Cart)" + ACME, ADD),
    "overload": (PATCH + "acme.show.register(int, add)" + ACME, ADD),
    "hook in a list": (PATCH + "acme.hooks.append(functools.partial(add, 1))" + ACME, ADD),
    "object in a table": (PATCH + "class Cart: add = add\nacme.by_kind['text']['a'] = Cart()" + ACME, ADD),
    "library's function for a class": (
        "import acme\nclass Cart: pass\nacme.by_kind[Cart] = «str|repr»\ndef total(): return acme.ring()" + ACME,
        "what is registered in `acme.by_kind` changed",
    ),
    "private attribute": ("class Cart(pydantic.BaseModel): _k: int = «1|2»\ndef total(): return Cart()._k", CART),
    "dataclass schema": (DATACLASS + "def total(): return pydantic.TypeAdapter(Cart).json_schema()", CART),
    "aliased schema": (DATACLASS + "from msgspec.json import schema as s\ndef total(): return s(Cart)", CART),
    "typed dict schema": (
        "class Cart(typing_extensions.TypedDict):\n '«a|b»'\nA = pydantic.TypeAdapter(Cart)\n"
        "def total(): return A.json_schema()",
        CART,
    ),
    "struct schema": ("class Cart(msgspec.Struct):\n '«a|b»'\ndef total(): return msgspec.json.schema(Cart)", CART),
    "typed lru_cache": (
        "@functools.lru_cache(typed=«True|False»)\ndef tax(x): pass\ndef total(): return tax(1)",
        "action `total` in shop.py changed",
    ),
    "registered": ("class A(abc.ABC): pass\nclass B(A): pass\n«|B.register(int)»\ndef total(): return A", REGISTERED),
    "registered with a library": (
        "class Odd: pass\n«|collections.abc.Sized.register(Odd)»\n"
        "def total(): return isinstance(Odd(), collections.abc.Sized)",
        REGISTERED,
    ),
}


@pytest.fixture
def load(projects):
    """Each program starts with the standard library's registries as a new process has them."""
    saved = [(table, dict(table)) for table in (sqlite3.adapters, copyreg.dispatch_table)]

    def restore():
        for table, entries in saved:
            for key in [key for key in table if key not in entries and key_module(key) == "shop"]:
                del table[key]
        if "excel-shop" in csv.list_dialects():
            csv.unregister_dialect("excel-shop")

    def key_module(key):
        return (key[0] if type(key) is tuple else key).__module__

    yield lambda source: restore() or projects.fingerprint(source)
    restore()


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_digest_and_is_named(load, edit):
    source, change = EDITS[edit]
    before, after = versions(IMPORTS + source)
    old, again, new = map(load, (before, before, after))
    assert new.current()
    assert old.digest == again.digest != new.digest
    assert change in changed_parts(old.parts, new.parts)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def total(x): return importlib.import_module(x)", "import_module"),
        ("def total(x): return pkgutil.resolve_name(x)", "resolve_name"),
        ("USE = [pydoc.locate]\ndef total(x): return USE[0](x)", "locate"),
        ("def total(): return runpy.run_module('rates')", "run_module"),
        ("def total():\n import runpy\n return runpy.run_path('rates.py')", "run_path"),
        ("def total(): return importlib.util.spec_from_file_location('a', 'a.py')", "spec_from_file_location"),
        ("def total(): return importlib.metadata.entry_points(group='a')", "entry_points"),
        ("class A(pydantic.BaseModel): use: pydantic.ImportString\ndef total(x): return A(use=x)", "ImportString"),
    ],
)
def test_code_that_is_chosen_at_run_time_is_refused_unless_waived(projects, source, name):
    shop = projects.load(IMPORTS + source)
    with pytest.raises(HeadraceError, match=f"uses `{name}` to load code") as caught:
        fingerprint(shop.total)
    assert "ignore" not in str(caught.value)
    assert fingerprint(shop.total, ignore=[name]).loads_freely


def test_text_imports_nothing_and_counts_once_its_module_is_loaded(projects):
    shop = projects.load("def total(): return 'rates.tax'\n#: rates.py\ndef tax(): pass")
    before = fingerprint(shop.total)
    assert "rates" not in sys.modules
    __import__("rates")
    assert not before.current()
    assert "helper `tax` in rates.py" in fingerprint(shop.total).parts


def test_what_a_library_has_merely_cached_does_not_count(projects):
    shop = projects.load(versions(PATCH + ACME)[0])
    before = fingerprint(shop.total)
    shop.acme._cache["add"] = shop.add
    assert fingerprint(shop.total).digest == before.digest


def test_a_registration_that_is_replaced_is_noticed(projects):
    shop = projects.load(versions(PATCH + "acme.show.register(int, add)" + ACME)[0])
    before = fingerprint(shop.total)
    shop.acme.show.register(int, shop.total)
    assert not before.current()


def test_the_command_line_counts(projects, monkeypatch):
    shop = projects.load("import sys\ndef total(): return sys.argv[-1]")
    before, ignoring = fingerprint(shop.total), fingerprint(shop.total, ignore=["sys.argv"])
    monkeypatch.setattr(sys, "argv", ["other"])
    assert (before.current(), ignoring.current()) == (False, True)
    assert changed_parts(before.parts, fingerprint(shop.total).parts) == ["`sys.argv` changed"]


def test_a_later_patch_to_a_class_that_the_code_names_is_noticed(projects, monkeypatch):
    shop = projects.load("import textwrap\ndef fill(*_): pass\ndef total(): return textwrap.TextWrapper().fill('a')")
    before = fingerprint(shop.total)
    monkeypatch.setattr(textwrap.TextWrapper, "fill", shop.fill)
    assert not before.current()
    assert "patched `TextWrapper.fill`" in fingerprint(shop.total).parts
