"""A new day's file leaves the other days' results alone, or `why` says what ties them to it."""

from pathlib import Path

import pytest

from headrace.testing import Engine
from tests.support.caching import finish, outcome, why

SHOP = """
import glob, os
from pathlib import Path
FLAT = Path("flat")
def read(day): return {body}
@app.action(cache=True)
def subject(day, root=None): return read(day)
"""
NAMES = "sorted(map(str, {}))"
UNOPENED = "wasn't seen to open"


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    put("flat/d1.csv")


@pytest.mark.parametrize(
    ("found", "match", "other"),
    [
        ("Path('flat').glob(day + '*')", "flat/d1b.csv", "flat/d2.csv"),
        ("Path('flat').absolute().glob('*' + day + '*')", "flat/.d1.csv", "flat/d2.csv"),
        ("Path().glob(day + '*')", "d1.csv", "d2.csv"),
        ("Path('late').glob(day + '*')", "late/d1.csv", "flat/d2.csv"),
        ("Path('flat').glob(os.path.join('s*', day + '*'))", "flat/sub/d1.csv", "flat/tub/d1.csv"),
        ("Path('flat').glob(day + '[!x]%41é*')", "flat/d1y%41é", "flat/d1x%41é"),
        ("glob.glob(os.path.join('flat', day + '*'))", "flat/d1b.csv", "flat/d2.csv"),
        ("glob.iglob(day + '*', root_dir='flat')", "flat/d1b.csv", "flat/d2.csv"),
        ("glob.glob(day + '*')", "d1.csv", "d2.csv"),
    ],
)
def test_a_glob_depends_only_on_its_matches(load, found, match, other):
    shop = load(SHOP.format(body=NAMES.format(found)))
    with Engine(shop.app) as engine:
        before = engine.execute(shop.subject, "d1")
        put(other)
        assert outcome(engine, shop.subject, "d1") == (before, "hit")
        put(match)
        assert outcome(engine, shop.subject, "d1") == (shop.read("d1"), "ran")
        assert shop.read("d1") != before
        Path(match).unlink()
        run = finish(engine, shop.subject, "d1")
        assert (run.result(), f"{match}` is gone" in why(run)) == (before, True)


@pytest.mark.parametrize(
    ("found", "new"),
    [
        ("Path('flat').rglob(day + '*')", "flat/a/b/d1.csv"),
        ("glob.glob(os.path.join('flat', '**', day + '*'), recursive=True)", "flat/a/b/d1.csv"),
        ("glob.glob(os.path.join(b'flat', day.encode() + b'*'))", "flat/d1b.csv"),
        ("[*Path('flat').glob(day + '*'), *os.listdir('flat')]", "flat/d2.csv"),
        ("[*Path('flat').glob(day + '*'), *Path('flat').glob('e*')]", "flat/e.csv"),
    ],
)
def test_other_listings_still_count(load, found, new):
    shop = load(SHOP.format(body=NAMES.format(found)))
    with Engine(shop.app) as engine:
        before = engine.execute(shop.subject, "d1")
        put(new)
        assert engine.execute(shop.subject, "d1") == shop.read("d1") != before


def test_a_loader_that_holds_an_old_glob_leaves_no_result(load):
    source = SHOP.format(body=NAMES.format("Path('flat').glob(day + '*')"))
    shop = load(source.replace("def read(", "@functools.cache\ndef read("))
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.subject, "d1")[1] for _ in range(2)] == ["ran", "hit"]
        put("flat/d1b.csv")
        assert engine.execute(shop.subject, "d1") == ["flat/d1.csv"]
        shop.read.cache_clear()
        assert engine.execute(shop.subject, "d1") == ["flat/d1.csv", "flat/d1b.csv"]


@pytest.mark.parametrize(
    ("body", "root", "named_by"),
    [
        ("Path('flat', day + '.csv').read_text()", Path("flat"), "an argument"),
        ("[each.read_text() for each in FLAT.glob(day + '*.csv')]", None, "a constant"),
    ],
)
def test_why_says_when_a_file_counts_only_for_its_folder(load, body, root, named_by):
    shop = load(SHOP.format(body=body))
    with Engine(shop.app) as engine:
        finish(engine, shop.subject, "d1", root)
        for text in ("new", "edited"):
            put("flat/d2.csv", text)
            _, change, advice = why(finish(engine, shop.subject, "d1", root)).splitlines()
            assert ("flat/d2.csv" in change, UNOPENED in advice, f"{named_by} names" in advice) == (True, True, True)
        put("flat/d1.csv", "edited")
        put("flat/d3.csv")
        assert UNOPENED not in why(finish(engine, shop.subject, "d1", root))


def test_why_lists_a_file_once_however_its_path_was_written(load):
    shop = load(SHOP.format(body="[path.read_text() for path in (FLAT / day, (FLAT / day).absolute())]"))
    with Engine(shop.app) as engine:
        finish(engine, shop.subject, "d1.csv")
        put("flat/d1.csv", "edited")
        assert why(finish(engine, shop.subject, "d1.csv")).count("d1.csv` changed") == 1


def test_making_a_days_folder_and_its_parents_keeps_the_result(load):
    shop = load(SHOP.format(body="os.makedirs(f'o/2026/12/{day}', exist_ok=True)"))
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.subject, "31")[1] for _ in range(2)] == ["ran", "hit"]


def test_a_parent_that_the_action_asks_about_still_counts(load):
    shop = load(SHOP.format(body="[os.path.exists('o/2026'), os.makedirs(f'o/2026/{day}', exist_ok=True)][0]"))
    with Engine(shop.app) as engine:
        assert [engine.execute(shop.subject, "12") for _ in range(2)] == [False, True]


DISCOVERING = """
from pathlib import Path
@app.action
def discover(): return sorted(path.stem for path in Path("flat").iterdir())
@app.action(cache=True)
def clean(day): return day
@app.action(cache=True)
def join(parts): return len(parts)
@app.flow
def daily(): return join(hr.each(discover(), clean))
"""


def test_why_leads_through_an_each_to_where_its_items_come_from(load):
    shop = load(DISCOVERING)
    put("flat/d2.csv")
    with Engine(shop.app) as engine:
        finish(engine, shop.daily)
        Path("flat/d2.csv").unlink()
        run = finish(engine, shop.daily)
        assert run.why("join")[1].endswith("it comes from root.each")
        assert run.why("root.each")[1:] == ["Its items come from root.discover."]
