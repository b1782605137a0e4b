"""Globals that are named only inside text. `«old|new»` marks an edit."""

import pytest

from headrace_core.errors import HeadraceError
from tests.support.caching import versions


@pytest.mark.parametrize(
    "source",
    [
        "def total(df): return df.query('a < @LIM')",
        "def total(df, n): return df.query(f'a < {n} and b < @LIM')",
        "def total(df): return [df.query('a < @LIM') for _ in 'ab']",
        "RULES = {'low': ['a < @LIM']}\ndef total(df): return df.query(RULES['low'][0])",
        "def keep(df, rule): return df.query(rule)\ndef total(df): return keep(df, 'a < @LIM')",
        "def total(pd): return pd.eval('LIM')",
        "def total(ne, n): return ne.evaluate(f'a * LIM + {n}')",
        "def total(run): return run('a * LIM + 1')",
        "def scale(x): return x * LIM\ndef total(smf): return smf.logit('y ~ scale(x) + a:b')",
        "def total(db): return db.sql('from LIM')",
        "def total(db, n): return db.execute(f'select {n} from a x, LIM y')",
        "QUERY = 'WITH a AS (SELECT 1) SELECT * FROM a JOIN \"LIM\" USING (k)'\ndef total(db): db.execute(QUERY)",
        "def total(df):\n from rates import TOP\n return df.query('a < @TOP')\n#: rates.py\nTOP = «1|2»",
        "import rates\ndef total(df): return df.query('a < @rates.TOP')\n#: rates.py\nTOP = «1|2»",
    ],
)
def test_a_global_named_in_an_expression_is_followed(projects, source):
    before, after = versions("LIM = «1|2»\n" + source)
    old, again, new = map(projects.fingerprint, (before, before, after))
    assert old.digest == again.digest != new.digest


@pytest.mark.parametrize("call", ["print", "db.execute"])
@pytest.mark.parametrize(
    "text",
    [
        "'cache'",
        "'the cache is full (lock held)'",
        "f'loaded {n} from cache'",
        "f'helper({n}) took the lock'",
        "'cache=%s lock: %d'",
        "'data/cache.json'",
        "'me@cache'",
        "'select a from helper'",
    ],
)
def test_ordinary_text_is_neither_followed_nor_refused(projects, call, text):
    source = f"""
        import threading
        cache, lock = «1|2», threading.Lock()
        def helper(): return lock
        def total(db, n):
            'Uses @cache and @lock.'
            {call}({text})
    """
    old, new = map(projects.fingerprint, versions(source))
    assert old.digest == new.digest


def test_what_is_evaluated_needs_an_identity(projects):
    source = "import random\nrng = random.Random()\ndef total(df): return df.query('a < @rng.random()')"
    with pytest.raises(HeadraceError, match="`rng`"):
        projects.fingerprint(source)
    assert projects.fingerprint(source, ignore=["rng"]).current()
