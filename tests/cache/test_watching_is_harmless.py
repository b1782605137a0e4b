"""Watching what an action reads changes nothing else in its process."""

import os
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.caching import cached, finish

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_reading_a_database_for_its_digest_leaves_its_locks_alone(app, engine):
    action = cached(app, lambda path: 1)
    probe = [sys.executable, "-c", "import sqlite3; sqlite3.connect('shop.db', timeout=0).execute('begin immediate')"]
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as writer:
        writer.executescript("create table t (x); begin immediate")
        finish(engine, action, Path("shop.db"))
        assert "database is locked" in subprocess.run(probe, capture_output=True, text=True).stderr


def test_the_wrapped_stat_behaves_as_the_original(app, engine):
    finish(engine, cached(app, lambda: 1))
    assert pickle.loads(pickle.dumps(os.stat)) is os.stat
    assert os.stat in os.supports_follow_symlinks
    with pytest.raises(TypeError):
        os.stat(None)


def test_the_hooks_change_no_fingerprint(tmp_path):
    (tmp_path / "probe.py").write_text("""
import os
from headrace_core.fingerprint import fingerprint
from headrace_worker.caching.observed import hooks
if __import__("sys").argv[1:]:
    hooks.install()
def size(path): return os.stat(os.path.expanduser(path))
print(fingerprint(size).digest)
""")
    first, second = (subprocess.check_output([sys.executable, tmp_path / "probe.py", *more]) for more in ([], ["on"]))
    assert first == second


def test_between_attempts_only_a_loaders_reads_are_looked_into(tmp_path):
    (tmp_path / "probe.py").write_text("""
import functools, os
from headrace_worker.caching.observed import hooks
def plain(): os.stat(__file__)
@functools.lru_cache
def loader(n): plain()
hooks.install()
plain(), loader(0)
seen = []
hooks._HANDLERS["os.stat"] = lambda event, path: seen.append(path)
plain()
print(len(seen))
loader(1)
print(len(seen))
""")
    assert subprocess.check_output([sys.executable, tmp_path / "probe.py"]).split() == [b"0", b"1"]
