"""In each program `«old|new»` marks an edit, and `total` is the cached action."""

import pytest

from headrace_core.fingerprint import changed_parts
from tests.support.caching import versions


def library(name, version="1", requires="", code=""):
    return f"""
#: site-packages/{name}.py
{code}
#: site-packages/{name}-1.dist-info/RECORD
{name}.py,,
#: site-packages/{name}-1.dist-info/METADATA
Name: {name}
Version: {version}
Requires-Dist: {requires}
"""


def changes(projects, source):
    old, new = map(projects.fingerprint, versions(source))
    assert (old.digest == new.digest) == (old.parts == new.parts)
    return changed_parts(old.parts, new.parts)


@pytest.mark.parametrize(
    ("requirement", "counts"),
    [
        ("Deep.Core>=1", True),
        ("deep-core[fast] (>=1); python_version >= '3'", True),
        ('deep_core; extra == "speed"', True),
        ('deep_core; extra == "tests"', False),
        ("not-installed", False),
    ],
)
def test_the_libraries_that_a_library_uses_count(projects, requirement, counts):
    libraries = library("acme", requires="middle") + library("middle", requires=requirement)
    source = "import acme\ndef total(): return acme.ring()" + libraries + library("deep_core", "«1|2»", "acme")
    assert changes(projects, source) == (["library `deep_core` changed"] if counts else [])


def test_a_patch_to_a_library_that_a_library_uses_counts(projects):
    program = "import acme, deep\ndeep.add = lambda: «1|2»\ndef total(): return acme.ring()"
    source = program + library("acme", requires="deep") + library("deep", code="def add(): pass")
    assert changes(projects, source) == ["helper `<lambda>` in shop.py changed"]


@pytest.mark.parametrize(("use", "counts"), [("inspect.getsource(tax)", True), ("inspect.signature(tax)", False)])
def test_comments_count_for_code_that_reads_source(projects, use, counts):
    source = f"import inspect\ndef tax(): pass  # «a|bb»\ndef total(): return {use}"
    assert changes(projects, source) == (["the source text of shop.py changed"] if counts else [])
