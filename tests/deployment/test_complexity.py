import ast
import json
import shutil
import sysconfig
from dataclasses import astuple
from pathlib import Path

import complexity
import pytest

from headrace.cli import main
from headrace_broker.fleet import live_members
from headrace_broker.shards.store import shards_of
from tests.support.fleet import Fleet, load_app, own_app
from tests.support.waiting import eventually

EXAMPLE = Path(complexity.__file__)
STDLIB = Path(sysconfig.get_path("stdlib"))


def plain_loop(root, top):
    found = [
        (complexity.complexity(node), name, file.relative_to(root).as_posix(), node.lineno)
        for file in root.rglob("*.py")
        for name, node in complexity.functions(ast.parse(file.read_bytes()))
    ]
    return sorted(found, key=lambda function: (-function[0], *function[2:]))[:top]


@pytest.fixture
def example(tmp_path, app_name):
    return own_app(EXAMPLE, tmp_path, app_name)


def test_complexity_counts_each_decision():
    source = "def f(a):\n if a and a > 1:\n  return [b for b in a if b]\n while a:\n  pass"
    assert complexity.complexity(ast.parse(source)) == 6


def test_the_embedded_answer_is_a_plain_loops(example, tmp_path):
    with load_app(example).serve(f"sqlite:///{tmp_path / 'store.db'}") as client:
        ranked = client.with_options(workspace=STDLIB / "email").execute("survey", 1000)
    assert list(map(astuple, ranked)) == plain_loop(STDLIB / "email", 1000)


def holders_of_partitions(store):
    return {id for shard in shards_of(store) for id, advert in live_members(shard).items() if advert.partitions}


@pytest.mark.chaos
def test_a_fleets_answer_is_a_plain_loops_even_if_half_of_it_is_killed_midway(example, tmp_path, redis_url):
    for copy in range(3):
        shutil.copytree(STDLIB / "email", tmp_path / f"sources/{copy}", ignore=shutil.ignore_patterns("__pycache__"))
    with Fleet(example, redis_url, tmp_path) as fleet, fleet.app.connect(redis_url) as client:
        schedulers = [fleet.scheduler(wait=False) for _ in range(2)]
        workers = [fleet.worker("--threads", 2, wait=False) for _ in range(2)]
        fleet.ready()
        eventually(lambda: len(holders_of_partitions(fleet.store)) == 2)
        ranked = client.with_options(workspace=STDLIB / "json").execute("survey")
        assert list(map(astuple, ranked)) == plain_loop(STDLIB / "json", 10)

        # Several runs, so that each scheduler is all but sure to have some.
        copies = client.with_options(workspace=tmp_path / "sources")
        runs = copies.start_many("survey", [{"top": top} for top in range(1000, 1012)])
        eventually(lambda: any(node.state == "succeeded" and node.action == "measure" for node in runs[0].nodes()))
        schedulers[0].kill()
        workers[0].kill()
        assert not all(run.done() for run in runs)
        expected = plain_loop(tmp_path / "sources", 2000)
        for top, ranked in enumerate(client.results(runs, 60), 1000):
            assert list(map(astuple, ranked)) == expected[:top]


def test_only_what_an_edit_touches_is_computed_again_and_why_says_so(example, tmp_path, capfd):
    sources = Path(shutil.copytree(STDLIB / "json", tmp_path / "sources"))

    def headrace(*words):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*words, "-A", str(example), "--url", f"sqlite:///{tmp_path / 'store.db'}", "--json"])
        return json.loads(capfd.readouterr().out)

    def computed():
        headrace("run", "survey", "--workspace", str(sources))
        return [n["action"] for n in headrace("status", "last")["nodes"] if n["kind"] == "call" and not n["cached"]]

    assert computed().count("measure") == len(list(sources.glob("*.py")))
    assert computed() == []
    with (sources / "tool.py").open("a") as file:
        file.write("# a comment changes the file, and none of its functions\n")
    assert computed() == ["measure"]
    with (sources / "tool.py").open("a") as file:
        file.write("def added(): pass\n")
    assert computed() == ["measure", "rank"]
    measure, rank = headrace("why", "last").values()
    assert measure[1:] == ["file `tool.py` differs"]
    (difference,) = rank[1:]
    assert difference.startswith("argument `files` differs: it comes from root.tool.py, ")
