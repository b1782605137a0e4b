import os
import subprocess
import sys
from pathlib import Path

import pytest

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import changed_parts, fingerprint

USES_IT = "\ndef tax(): return thing\ndef total(): return tax()"


@pytest.mark.parametrize(
    "thing",
    [
        *("threading.Lock()", "sqlite3.connect(':memory:')", "io.StringIO()", "(x for x in 'a')", "iter([1])"),
        *("random.Random()", "itertools.count()", "{'a': [threading.local()]}", "queue.Queue()"),
    ],
)
def test_a_global_without_identity_is_refused_and_only_a_lock_is_said_to_be_safe_to_ignore(projects, thing):
    shop = projects.load(f"import io, itertools, queue, random, sqlite3, threading\nthing = {thing}" + USES_IT)
    with pytest.raises(HeadraceError, match=r"`tax` in shop.py uses the global `thing`") as caught:
        fingerprint(shop.total)
    assert caught.value.code == "unfingerprintable"
    assert ('ignore=["thing"]' in str(caught.value)) == (thing == "threading.Lock()")
    assert fingerprint(shop.total, ignore=["thing"]) == fingerprint(shop.total, ignore=["shop.thing"])


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def make(lock): return lambda: lock\ntotal = make(Lock())", "lock"),
        ("def total(lock=Lock()): pass", "lock"),
        ("class A: lock = Lock()\ndef total(): return A", "A.lock"),
        ("class A: pass\nthing = A()\nthing.lock = Lock()" + USES_IT, "A.lock"),
    ],
)
def test_each_refusal_names_something_that_can_be_ignored(projects, source, name):
    shop = projects.load("from threading import Lock\n" + source)
    with pytest.raises(HeadraceError, match=f'"{name}"'):
        fingerprint(shop.total)
    assert fingerprint(shop.total, ignore=[name]).current()


@pytest.mark.parametrize(
    "source",
    [
        "def tax(lock): pass\nthing = partial(tax, Lock())\ndef total(): return thing()",
        "def tax(lock): pass\ntotal = partial(tax, Lock())",
    ],
)
def test_a_refusal_never_advises_ignoring_code(projects, source):
    with pytest.raises(HeadraceError, match="global of its own") as caught:
        projects.fingerprint("from functools import partial\nfrom threading import Lock\n" + source)
    assert "ignore=" not in str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        "from random import choice as thing",
        "from random import random as thing",
        "from sys import stderr as thing",
        "from dataclasses import MISSING as thing",
        "from os import environ as thing",
        "from secrets import choice as thing",
        "import json; thing = json.JSONEncoder(indent=1)",
        "import string; thing = string.Template('$a')",
        "import hashlib; thing = hashlib.sha256",
        "import textwrap; thing = textwrap.TextWrapper()",
        "import fractions; thing = fractions.Fraction(1, 3)",
        "import ipaddress; thing = ipaddress.ip_network('127.0.0.0/8')",
        "import msgspec; thing = msgspec.defstruct('A', ['a'])(1)",
        "import logging; thing = logging.LoggerAdapter(logging.getLogger(), {})",
    ],
)
def test_ordinary_globals_are_accepted(projects, line):
    first, second = (projects.fingerprint(line + USES_IT) for _ in range(2))
    assert first == second
    assert second.current()


def test_a_codec_gives_an_identity_and_its_code_counts(projects):
    source = """
        import io
        thing = io.StringIO("{}")
        def encode(value): return value.getvalue() * {}
        def total(): return thing
    """

    def take(*blanks):
        shop = projects.load(source.format(*blanks))
        return shop, fingerprint(shop.total, codecs={shop.io.StringIO: (shop.encode, shop.io.StringIO)})

    (_, first), (_, other_value), (shop, other_code) = take("a", 1), take("b", 1), take("a", 2)
    assert changed_parts(first.parts, other_value.parts) == ["constant `thing` in shop.py changed"]
    assert "helper `encode` in shop.py changed" in changed_parts(first.parts, other_code.parts)
    assert other_code.current()
    shop.thing.write("c")
    assert not other_code.current()


def test_a_library_imported_in_the_body_is_named_without_being_loaded(projects):
    shop = projects.load("""
        def total():
            from space.heavy import work
            return work()
        #: site-packages/space/heavy/__init__.py
        def work(): return 1
        #: site-packages/heavy-1.dist-info/RECORD
        space/heavy/__init__.py,,
        #: site-packages/heavy-1.dist-info/METADATA
        Name: heavy
    """)
    before = fingerprint(shop.total)
    assert "library `heavy`" in before.parts
    assert "space.heavy" not in sys.modules
    shop.total()
    assert fingerprint(shop.total) == before


def test_headrace_counts_as_a_library(projects):
    parts = projects.fingerprint("from headrace_core.errors import Failure as thing" + USES_IT).parts
    assert set(parts) == {"action `total` in shop.py", "helper `tax` in shop.py", "library `headrace`"}


def test_the_loaded_code_counts_and_not_the_file(projects):
    shop = projects.load("def total(): return 1")
    Path(shop.__file__).write_text("def total(): return 2")
    assert fingerprint(shop.total) == projects.fingerprint("def total(): return 1")


def test_long_chains_cycles_and_shared_data_are_followed_to_the_end(projects):
    source = "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(1500))
    source += """
def f1500(): return total, DEEP, WIDE, LOOP
def total(): return f0()
DEEP, WIDE, LOOP = {}, (), []
LOOP.append(LOOP)
for _ in range(1500): DEEP, WIDE = [DEEP], (WIDE, WIDE)
"""
    old, new = (projects.fingerprint(source.format(end)) for end in (1, 2))
    assert changed_parts(old.parts, new.parts) == ["constant `DEEP` in shop.py changed"]


def test_every_way_of_starting_the_program_agrees(projects):
    folder = projects.write("""
        import dataclasses, enum, logging, typing, pydantic
        from headrace_core.fingerprint import code_identity, fingerprint

        Kind = enum.Enum("Kind", "A B C D")
        Name = typing.NewType("Name", str)
        @dataclasses.dataclass(frozen=True)
        class Cart:
            name: Name
        class Order(pydantic.BaseModel):
            cart: Cart | None = None
            tags: set[str] = {"a", "b", "c"}
        THINGS = {*Kind, Cart("a"), Cart("b"), "c", ("d", frozenset("efg")), Order}, Order(cart=None, tags=set())

        def total(order: Order, things=THINGS):
            logging.getLogger(__name__)
            return order in {"x", "y", "z"}, Cart

        print(fingerprint(total), code_identity(total))
    """)
    traced = "import sys; sys.settrace(lambda *_: None); import shop"
    starts = [["shop.py"], ["-m", "shop"], ["-c", "import shop"], ["-c", traced]]
    outputs = {
        subprocess.check_output([sys.executable, *start], cwd=folder, env={**os.environ, "PYTHONHASHSEED": str(seed)})
        for seed, start in enumerate(starts)
    }
    assert len(outputs) == 1
    assert b"class `Cart` in shop.py" in outputs.pop()
