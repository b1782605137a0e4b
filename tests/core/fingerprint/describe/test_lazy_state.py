"""State that changes with no edit: what reading fills in, and the order of a hash table."""

import subprocess
import sys

import pytest

from headrace_core.fingerprint import fingerprint
from tests.support.caching import versions

SETTINGS = """
import functools, pydantic
RATE, runs = 2, []
class Settings{}:
    base: int = 1
    @functools.cached_property
    def rates(self): return [self.base * RATE]
    @functools.cached_property
    def top(self): return max(self.rates)
settings = Settings()
def total(): return settings.top
"""
CONTEXT = "import decimal\nC = decimal.Context(prec=3)\ndef total(): return C.divide(1, 3)"
TABLE = "import collections\nR = collections.defaultdict({}, a=5)\ndef total(key='b'): return {}"
PLAIN, MODEL = SETTINGS.format(""), SETTINGS.format("(pydantic.BaseModel)")


@pytest.mark.parametrize(
    "source",
    [
        PLAIN,
        MODEL,
        CONTEXT,
        TABLE.format("lambda: 7", "R['b']"),
        TABLE.format("float", "R[key.lower() + 'x'] + R[key]"),
        TABLE.format("list", "len(R[key, 1])"),
    ],
)
def test_reading_changes_nothing(projects, source):
    shop = projects.load(source)
    before = fingerprint(shop.total)
    shop.total()
    assert before.current()
    assert fingerprint(shop.total).digest == before.digest == projects.fingerprint(source).digest


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (PLAIN, "settings.top = 9"),
        (PLAIN, "total(); settings.top = 9"),
        (MODEL, "total(); settings.top = 9"),
        (PLAIN, "settings.rates.append(9)"),
        (PLAIN, "settings.rates = [9]; total(); del settings.rates"),
        (PLAIN, "RATE = 9; total(); RATE = 2"),
        (PLAIN, "settings.base = 9; total(); del settings.base"),
        (CONTEXT, "C.prec = 4"),
        (CONTEXT, "C.traps[decimal.Inexact] = True"),
        (CONTEXT + ", C.flags", "total()"),
        (TABLE.format("int", "R[key]"), "R['b'] = 1"),
        (TABLE.format("int", "R[key]"), "R['b'] = False"),
        (TABLE.format("int", "R[key]"), "R.default_factory = list"),
        (TABLE.format("list", "R[key].append(1)"), "total()"),
        (TABLE.format("int", "R[key], len(R)"), "total()"),
        (TABLE.format("int", "R[key], key in R"), "total()"),
        (TABLE.format("int", "R[key], R.get('c')"), "total()"),
        (TABLE.format("int", "R[key], list(R)[0]"), "total()"),
        (TABLE.format("lambda: len(R)", "R[key]"), "total()"),
    ],
)
def test_what_could_change_a_result_still_counts(projects, source, change):
    shop = projects.load(source)
    before = fingerprint(shop.total)
    exec(change, vars(shop))
    assert not before.current()
    assert fingerprint(shop.total).digest != before.digest


def test_a_getter_runs_only_when_the_program_reads_it(projects, capsys):
    shop = projects.load(PLAIN.replace("return max(", "return print('ran') or max("))
    fingerprint(shop.total)
    assert shop.total() == shop.total() == 2
    fingerprint(shop.total)
    assert capsys.readouterr().out == "ran\n"


def test_a_validator_is_the_same_in_every_process(projects):
    source = (
        "import jsonschema\nfrom headrace_core.fingerprint import fingerprint\n"
        "V = jsonschema.Draft7Validator({'maximum': «1|2»})\ndef total(): return V.is_valid(2)\n"
        "print(fingerprint(total).digest)"
    )
    before, after = versions(source)
    old, again, new = (
        subprocess.check_output([sys.executable, projects.write(text) / "shop.py"]) for text in (before, before, after)
    )
    assert old == again != new
