import msgspec
import pytest

from headrace_core.plan import Effects, Filegroup, Glob, Tree, canonical_path, expand, matches, overlaps
from headrace_core.plan.files.filesets import checked_effects, covers, literal_prefixes
from tests.support.plans import refused

NFC, NFD = "caf\u00e9", "cafe\u0301"
BAD_PATHS = ["/etc/passwd", "\\share", "C:/tmp", "C:tmp", "..", "a/../b", "a\\..", ".", "a/./b", "a//b", "a/", ""]


@pytest.mark.parametrize(
    "path", [*BAD_PATHS, "a\x00", "a\n", "a\x1f", "a\x7f", "\ud800", pytest.param("a" * 5000, id="long"), 7]
)
def test_a_path_that_escapes_or_has_another_spelling_is_refused_wherever_it_is_declared(path):
    for entry in (Glob([path]), Glob("*", exclude=[path]), Tree(path)):
        with refused("invalid_path"):
            checked_effects(Effects(writes=[entry]))
    with refused("invalid_path"):
        canonical_path(path)


@pytest.mark.parametrize("path", ["a\x80", "a\x9f", "..a", "a..", ".hidden/...", "ab:c", "a/C:b", "a *"])
def test_unusual_but_unambiguous_paths_are_legal(path):
    assert canonical_path(path) == path


def test_paths_get_forward_slashes_and_nfc():
    assert canonical_path(f"Dist\\{NFD}") == f"Dist/{NFC}"


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.py", "a.py", True),
        ("*.py", "src/a.py", False),
        ("*.py", ".py", True),
        ("*.py", "A.PY", False),
        ("src/**/*.py", "src/a.py", True),
        ("src/**/*.py", "src/x/y/a.py", True),
        ("src/**", "src/x/y", True),
        ("src/**", "src", False),
        ("a**b", "a/b", False),
        ("a*a", "a", False),
        ("a?[b]", "a?[b]", True),
        ("a?", "ab", False),
        ("src/*", "src\\a", False),
    ],
)
def test_matching(pattern, path, expected):
    assert matches(Glob(pattern), path) is expected


def test_patterns_that_make_a_backtracking_matcher_hang_are_answered():
    assert not matches("*a" * 200 + "*b*", "a" * 2000)
    assert not matches("**/a/" * 100 + "b", "a/" * 500 + "c")


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("src/A.py", "src\\a.py", True),
        (NFC, NFD.upper(), True),
        ("straße", "STRASSE", True),
        ("*.py", "a.py", False),
        ("*.py", "*.py", True),
        (Glob("SRC/*.py"), "src/a.PY", True),
        (Glob("src/*.py"), "src/a.c", False),
        (Glob("src/**", exclude="src/gen/**"), "src/gen/a", False),
        (Glob("src/**", exclude="src/gen/**"), "src/GEN/a", True),
        (Glob("\u00e1*"), "\u00e1\u0323", True),
        (Glob("x\u0301*"), "x\u0301\u0323", True),
        (Glob("src/**"), Glob("docs/**"), False),
        (Glob("src/**"), Glob("src2/**"), False),
        (Glob("src/**"), Glob("SRC/x/*"), True),
        (Glob("src/a*"), Glob("src/b*"), True),
        (Glob("**/*.py"), Glob("**/*.c"), False),
        (Glob("**/*.gz"), Glob("**/*.tar.GZ"), True),
        (Tree("dist"), "dist", True),
        (Tree("dist"), "DIST/a/b", True),
        (Tree("dist"), "dist2/a", False),
        (Tree("dist"), Tree("dist/a"), True),
        (Tree("dist/a"), Tree("dist/b"), False),
        (Tree("*"), "a/b", False),
        (Tree("dist"), Glob("*.py"), True),
        (Tree("dist"), Glob("src/**"), False),
        (Filegroup("g", ["a", "b"]), "b", True),
    ],
)
def test_overlap(left, right, expected):
    assert overlaps(left, right) is overlaps(right, left) is expected


def test_groups_expand_in_the_order_declared():
    inner = Filegroup("inner", ["b", Glob("*.c")])
    assert expand(["a", Filegroup("outer", [inner, "d"]), Tree("e")]) == ("a", "b", Glob(["*.c"]), "d", Tree("e"))


def test_groups_may_nest_deeply_and_be_shared():
    group = Filegroup("leaf", "a")
    for _ in range(2000):
        group = Filegroup("pair", [group, group])
    assert checked_effects(Effects(reads=group)).reads == ("a",)


@pytest.mark.parametrize(
    "effects",
    [
        Effects(writes="a/B", removes="a\\b"),
        Effects(writes=Filegroup("g", "a"), removes="a"),
        Effects(reads=Tree("a")),
        Effects(reads=Filegroup("g", Tree("a"))),
        Effects(removes=Glob("*")),
        Effects(removes=Tree("a")),
        Effects(writes=Glob([])),
        Effects(writes=[None]),
        Effects(boundary="soft"),
        {"writes": ["a"]},
    ],
)
def test_contradictory_or_misshapen_effects_are_refused(effects):
    with refused("invalid_effects"):
        checked_effects(effects)


def test_a_lone_string_is_one_entry_and_a_set_is_sorted():
    assert Effects(reads="ab", writes={"c", "b", "a"}) == Effects(reads=["ab"], writes=["a", "b", "c"])


def test_effects_are_frozen_hashable_and_survive_msgpack():
    effects = Effects([Filegroup("g", [Glob(["*.c"], ["x.c"]), "h"])], [Tree("out")], ["old"], "expected")
    decoded = msgspec.msgpack.decode(msgspec.msgpack.encode(effects), type=Effects)
    assert {decoded} == {effects}
    with pytest.raises(AttributeError):
        effects.reads = ()


def test_covers_takes_a_measured_path_as_it_is():
    assert covers("a/b", "a/b")
    assert not covers("a/*", "a/b")
    assert not covers("a/b", "a/B")
    assert covers(Tree("a"), "a/b/c")
    assert not covers(Tree("a"), "ab")


def test_literal_prefixes_are_the_outermost_folders():
    assert literal_prefixes(Glob(["a/b/*.c", "a-z/x*/y", "a/**", "d/e"])) == ("a", "a-z", "d")
    assert literal_prefixes(Glob(["a/*", "*.c"])) == literal_prefixes("file") == ("",)
    assert literal_prefixes(Tree("a/b")) == literal_prefixes("a/b/*") == ("a/b",)
