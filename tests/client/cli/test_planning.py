import logging
import re
import sqlite3
import sys
from contextlib import closing
from xml.etree import ElementTree

import pytest

import headrace as hr
from headrace_core.plan import Plan
from tests.support.redis_server import free_port
from tests.support.waiting import eventually


def test_looking_makes_no_store(headrace, shop, tmp_path):
    assert "double(n=2)" in headrace("plan", "total", "n=2").out
    assert "-->" in headrace("plan", "total", "n=2", "--mermaid").out
    assert ElementTree.fromstring(headrace("plan", "total", "n=2", "--svg").out).tag.endswith("svg")
    for command in ("runs", "cache", "queues", "workers", "schedules", "doctor"):
        assert headrace(command).code == 0
    assert headrace("status", "last").code == headrace("cancel", "x").code == 2
    assert not (tmp_path / ".headrace").exists()


def test_the_plan_marks_what_the_cache_would_serve_and_starts_nothing(headrace, either_store):
    headrace("run", "total", "n=2")
    assert headrace("plan", "total", "n=2", "--cached", "--json").json == ["root.double"]
    assert headrace("plan", "total", "n=3", "--cached", "--json").json == []
    assert headrace("plan", "total", "n=2").out.count("[cached]") == 1
    assert len(headrace("runs", "--json").json) == 1


def test_a_cold_plan_marks_the_calls_that_have_a_cache(headrace, shop):
    shown = headrace("plan", "total", "n=2")
    assert ("double(n=2)  (sealed, cache=True)\n" in shown.out, shown.out.count("cache"), shown.err) == (True, 1, "")
    assert Plan.from_json(headrace("plan", "total", "n=2", "--json").out).tree() == shown.out.rstrip("\n")


def test_the_plan_says_when_the_fleet_is_down(headrace, shop, redis_url):
    assert "No scheduler or worker is up" in headrace("plan", "total", "n=2", "--url", redis_url).err


def test_the_plan_says_nothing_of_a_fleet_that_is_up(headrace, either_store):
    headrace("run", "total", "n=2")
    assert " is up" not in headrace("plan", "total", "n=2").err


def test_the_digest_shown_is_the_one_that_approves(headrace, either_store):
    digest = headrace("plan", "total", "n=2", "--json").json["digest"]
    assert digest in headrace("plan", "total", "n=2").out
    id = headrace("start", "total", "n=2", "--approval").out.strip()
    assert "digest_mismatch" in headrace("approve", id, "0" * 64).err
    assert headrace("plan", "--run", id, "--json").json["digest"] == digest
    assert headrace("approve", id, digest, "--wait").out == "5\n"


def test_an_async_flow_is_approved_and_rejected_an_addition_at_a_time(headrace, shop):
    flow = """
@app.action(tier="irreversible")
def spend(n: int) -> int:
    return n

@app.flow
async def spender() -> int:
    return await spend(await add(1, 2))
"""
    shop.write_text(shop.read_text() + flow)
    id = headrace("start", "spender", "--approval").out.strip()
    assert headrace("approve", id, headrace("plan", "spender", "--json").json["digest"]).code == 0
    eventually(
        lambda: headrace("result", id, "--timeout", "20ms") and "spend(n=3)" in headrace("plan", "--run", id).out
    )
    digest = headrace("plan", "--run", id, "--json").json["digest"]
    assert "too dear" in headrace("reject", id, digest, "--reason", "too dear", "--wait").err


def test_a_diff_is_against_a_saved_plan_or_a_run(headrace, shop, tmp_path):
    (tmp_path / "saved.json").write_text(headrace("plan", "total", "n=2", "--json").out, "utf-16")
    headrace("run", "total", "n=2", "--run-id", "before")
    for old in ("saved.json", "before"):
        assert "No changes" in headrace("plan", "total", "n=2", "--diff", old).out
        assert "root.double: argument `n` changed" in headrace("plan", "total", "n=3", "--diff", old).out
    assert headrace("plan", "total", "n=3", "--diff", "before", "--json").json["rekeyed"][0]["id"] == "root.double"
    assert headrace("plan", "total", "n=3", "--diff", "absent.json").code == 2


def test_a_body_that_raises_shows_its_line(headrace, shop):
    outcome = headrace("plan", "careless", "n=0")
    assert (outcome.code, "add(1 // n)" in outcome.err, "builder.py" in outcome.err) == (2, True, False)


def test_the_plan_is_shown_even_if_the_store_is_away(headrace, shop):
    outcome = headrace("plan", "total", "n=2", "--url", f"redis://127.0.0.1:{free_port()}")
    assert (outcome.code, "root.double" in outcome.out, "isn't shown" in outcome.err) == (0, True, True)


def test_an_embedded_run_is_planned_when_its_plan_is_asked_for(headrace, shop):
    headrace("start", "total", "n=2", "--approval")
    plan = hr.Plan.from_json(headrace("plan", "--run", "last", "--json").out)
    assert headrace("approve", "last", plan.digest, "--wait").out == "5\n"


def test_looking_uploads_no_files(headrace, shop, tmp_path):
    headrace("run", "total", "n=1")
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "in.txt").write_text("private")
    assert "shout" in headrace("plan", "loud", "--workspace", "source").out
    with closing(sqlite3.connect(next((tmp_path / ".headrace").glob("*.db")))) as store:
        assert b"private".hex() not in "".join(store.iterdump()).lower()


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "in.txt").write_text("reviewed")
    return tmp_path / "source"


@pytest.mark.parametrize("edit", [lambda file: file.write_text("unreviewed"), lambda file: file.chmod(0o755)])
def test_an_approval_covers_the_input_files(headrace, either_store, source, edit):
    def digest():
        return headrace("plan", "loud", "--workspace", source, "--json").json["digest"]

    old = digest()
    (source / "unread.md").write_text("no node reads this")
    assert digest() == old
    edit(source / "in.txt")
    id = headrace("start", "loud", "--workspace", source, "--approval").out.strip()
    assert "digest_mismatch" in headrace("approve", id, old).err
    assert f"digest {digest()}\ninput files: in.txt" in headrace("plan", "--run", id).out
    assert headrace("approve", id, digest(), "--wait").code == 0


def test_a_plan_refuses_the_workspace_that_a_start_would(headrace, shop, source):
    (source / "in.txt").unlink()
    (source / "in.txt").mkdir()
    for command in ("plan", "start"):
        refused = headrace(command, "shout", "path=x", "--workspace", source)
        assert "reads 'in.txt', which is a folder" in refused.err


def test_a_client_without_the_code_gets_the_same_digest(headrace, served, app_name, source, monkeypatch):
    (source / "unread.md").write_text("uploaded all the same")
    digest = headrace("plan", "loud", "--workspace", source, "--json").json["digest"]
    monkeypatch.delenv("HEADRACE_APP")
    id = headrace("start", "--app-name", app_name, "loud", "--workspace", source, "--approval").out.strip()
    eventually(served.get(id).plan)
    assert served.get(id).approve(digest) == "accepted"


def test_an_approval_covers_the_files_that_a_later_round_may_read(headrace, shop, source):
    shop.write_text(shop.read_text() + "\n@app.flow\ndef later() -> list[None]:\n    return loud.to()\n")
    plan = headrace("plan", "later", "--workspace", source, "--json").json
    assert list(plan["grounds"]["files"]) == ["in.txt"]
    headrace("start", "later", "--workspace", source, "--approval")
    assert headrace("approve", "last", plan["digest"], "--wait").code == 0


def test_a_diff_names_the_input_files_that_differ(headrace, shop, source, tmp_path):
    loud = ("loud", "--workspace", source)
    (tmp_path / "saved.json").write_text(headrace("plan", *loud, "--json").out)
    headrace("run", *loud, "--run-id", "before")
    assert headrace("plan", *loud, "--diff", "before").out.startswith("No changes: both plans have")
    (source / "in.txt").write_text("edited")
    for old in ("saved.json", "before"):
        assert headrace("plan", *loud, "--diff", old).out.splitlines()[1:] == ["! input file in.txt: changed"]
    without = headrace("plan", "loud", "--diff", "before")
    assert ("in.txt: removed" in without.out, "Give --workspace" in without.err) == (True, True)


def test_a_diff_names_the_actions_whose_code_differs_or_is_unknown(headrace, shop, tmp_path):
    def diff(old):
        return headrace("plan", "total", "n=2", "--diff", old)

    (tmp_path / "saved.json").write_text(headrace("plan", "total", "n=2", "--json").out)
    for id in ("computed", "served"):
        headrace("run", "total", "n=2", "--run-id", id)
        assert re.match("No changes.* Not compared: the code of add; the plans of children", diff(id).out)
    shop.write_text(shop.read_text().replace("2 * n", "30 * n").replace("a + b", "a - b"))
    del sys.modules[shop.stem]
    assert re.findall(r"! code of (\w+): ", diff("saved.json").out) == ["double", "add"]
    for id in ("computed", "served"):
        assert re.search("! code of double: .*`double`.* changed\nNot compared: the code of add.", diff(id).out)


COUNTING = """
SEEN = []

def count() -> int:
    SEEN.append(1)
    return len(SEEN)

@app.action(cache=True)
def tally() -> int:
    return count()

@app.flow
def counting() -> int:
    return hr.apply(lambda _: count(), hr.apply(count))

@app.flow
def doubling(items: list[int]) -> list[int]:
    return hr.each(items, double)
"""


@pytest.fixture
def counting(shop):
    shop.write_text(shop.read_text() + COUNTING)


@pytest.mark.chaos
def test_a_run_that_drifted_with_no_edit_names_the_cause(headrace, shop, counting):
    headrace("start", "counting", "--approval", "--run-id", "a")
    headrace("plan", "--run", "a")
    digest = re.search(r"digest (\w+)", headrace("plan", "counting", "--diff", "a").out)[1]
    headrace("approve", "a", digest, "--wait")
    (wait,) = headrace("status", "a", "--json").json["waiting"]
    del sys.modules[shop.stem]
    for command in (("status", "a"), ("why", "a", wait["node"]), ("plan", "counting", "--diff", "a")):
        outcome = headrace(*command)
        assert "`SEEN`" in outcome.out + outcome.err


def test_an_embedded_run_says_that_an_action_is_not_being_cached(headrace, counting, monkeypatch):
    monkeypatch.setattr(logging.getLogger("headrace"), "handlers", [])  # without those of pytest
    assert re.search("not being cached: `tally`.*`SEEN`", headrace("run", "tally").err)


def test_the_legs_that_the_cache_would_serve_are_marked(headrace, counting):
    headrace("run", "doubling", "items=[1, 2]")
    assert re.search(r"double.*\[2 cached\]", headrace("plan", "doubling", "items=[1, 2, 3]").out)


def test_clearing_a_misspelt_action_is_a_usage_error(headrace, shop):
    assert re.search(
        "(?s)(?=.*invalid_usage).*Did you mean 'double'", headrace("cache", "clear", "--action", "doble").err
    )
