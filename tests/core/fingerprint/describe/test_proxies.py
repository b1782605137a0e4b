"""In each program `«old|new»` marks an edit, and `total` is the cached action."""

import os
import subprocess
import sys

import pytest

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint import fingerprint
from tests.support.caching import versions

IMPORTS = """
import functools, sqlite3, weakref, wrapt
@wrapt.decorator
def traced(fn, instance, args, kwargs): return fn(*args, **kwargs)
"""
TAX = "def tax(x): return x * «1|2»"
USES_TAX = "\ndef total(): return tax(1)"
ACME = """
#: site-packages/acme/__init__.py
import functools
def tax(x): return x
class Curry:
    def __init__(self, fn): self.bound = functools.partial(fn)
    def __call__(self, x): return self.bound(x)
    def __reduce__(self): return Curry, (self.bound.func.__name__,)
#: site-packages/acme-1.dist-info/RECORD
acme/__init__.py,,
"""

EDITS = {
    "helper": f"@traced\n{TAX}{USES_TAX}",
    "wrapper": "tax = wrapt.decorator(lambda *_: «1|2»)(abs)" + USES_TAX,
    "action": "@traced\ndef total(): return «1|2»",
    "stack": f"@traced\n@functools.lru_cache\n@traced\n{TAX}{USES_TAX}",
    "method": "class A:\n @traced\n @classmethod\n def tax(cls, x): return «1|2»\ndef total(): return A.tax(1)",
    "bound method": "class A:\n @traced\n def tax(self, x): return «1|2»\ntax = A().tax" + USES_TAX,
    "class": "@traced\nclass A:\n def tax(self): return «1|2»\ndef total(): return A().tax()",
    "data": "RATES = wrapt.ObjectProxy({'a': «1|2»})\ndef total(): return RATES['a']",
    "state of the proxy": (
        "class Scaled(wrapt.ObjectProxy):\n def __call__(self, x): return self._self_by * x\n"
        "tax = Scaled(abs)\ntax._self_by = «1|2»" + USES_TAX
    ),
    "partial": "tax = wrapt.PartialCallableObjectProxy(max, «1|2»)" + USES_TAX,
    "weak proxy": f"{TAX}\nweak = weakref.proxy(tax)\ndef total(): return weak(1)",
    "patch": (
        "import acme\nwrapt.wrap_function_wrapper(acme, 'tax', lambda *_: «1|2»)\ndef total(): return acme.tax(1)"
        + ACME
    ),
    "wrapper that pickles by name": f"import acme\n@acme.Curry\n{TAX}{USES_TAX}{ACME}",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_behind_a_wrapper_is_noticed(projects, edit):
    before, after = versions(IMPORTS + EDITS[edit])
    shop = projects.load(before)
    old = fingerprint(shop.total)
    shop.total()
    assert old.current()
    assert old.digest == projects.fingerprint(before).digest != projects.fingerprint(after).digest


def test_wrapt_is_followed_without_its_extension_too(projects):
    program = IMPORTS + EDITS["helper"] + "\nfrom headrace_core.fingerprint import *\nprint(fingerprint(total))"
    environment = {**os.environ, "WRAPT_DISABLE_EXTENSIONS": "1"}
    old, new = (
        subprocess.check_output([sys.executable, "shop.py"], cwd=projects.write(text), env=environment)
        for text in versions(program)
    )
    assert old != new


def test_pointing_a_proxy_elsewhere_is_noticed(projects):
    shop = projects.load(IMPORTS + "RATE = wrapt.ObjectProxy(1)\ndef total(): return RATE + 1")
    taken = fingerprint(shop.total)
    shop.RATE.__wrapped__ = 2
    assert not taken.current()


def test_a_proxy_of_something_without_identity_is_refused_with_no_advice_to_ignore_it(projects):
    with pytest.raises(HeadraceError, match="`db`") as caught:
        projects.fingerprint(IMPORTS + "db = wrapt.ObjectProxy(sqlite3.connect(':memory:'))\ndef total(): return db")
    assert "ignore" not in str(caught.value)
