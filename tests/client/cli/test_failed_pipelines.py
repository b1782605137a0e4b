"""What the commands say about a run that failed on one of its files."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.fleet import own_app

PIPELINE = """
from pathlib import Path
import headrace as hr
app = hr.App("pipeline")

@app.action(cache=True)
def read(path: str) -> int:
    return int(Path(path).read_text())

@app.action(cache=True)
def double(n: int) -> int:
    return 2 * n

@app.action
def check(n: int, name: str = "", password: str = "") -> int:
    assert n > 100
    return n

@app.action(tier="irreversible")
def post(n: int) -> int:
    return 1 // n

@app.flow
def posting(n: int) -> int:
    return check(post(n))

@app.flow
def posting_in_child() -> int:
    return posting.child(0)

@app.flow
def from_file() -> int:
    return check(read("a.csv"))

@app.flow
def paid_from_file() -> int:
    return check(post(read("a.csv")))

@app.action(tier="compensable")
def hold(n: int) -> int:
    return n

@hold.undo
def release(result, n: int) -> None:
    pass

@app.flow
def held_from_file() -> int:
    return check(hold(read("a.csv")))

@app.flow
def in_child() -> int:
    return from_file.child()

@app.flow
def from_nothing() -> int:
    return check(double(1))

@app.flow
def doubled() -> list[int]:
    return [double(read("a.csv")), double(7)]

@app.flow
def fan(names: list[str]) -> list[int]:
    return hr.each(names, lambda name: check(read(name), name, password="open-sesame"))

@app.action
def discover(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).iterdir()))

@app.action(cache=True)
def add_up(paths: list[str]) -> int:
    return sum(int(Path(path).read_text()) for path in paths)

@app.flow
def daily(folder: str, label=None, password: str = "") -> list:
    return [add_up(discover(folder)), label]

@app.flow
def legs() -> list[int]:
    return [double(7), hr.each(hr.each(discover("in box"), read), double)]

@app.action(cache=True)
def greet(name: str, password: str) -> int:
    return 1
"""
WARNING = "A retry keeps the result of every finished step, cached or not (read)"


@pytest.fixture(autouse=True)
def pipeline(headrace, tmp_path, app_name, monkeypatch):
    monkeypatch.setenv("HEADRACE_APP", str(own_app(PIPELINE, tmp_path, app_name)))
    Path("a.csv").write_text("1")
    Path("in box").mkdir()


def fresh_run(said):
    (command,) = re.findall(r"^  headrace ((?:run|schedules) .*)", said, re.MULTILINE)
    return shlex.split(command)


@pytest.mark.parametrize("flow", ["from_file", "in_child"])
def test_a_retry_says_that_it_keeps_what_was_read_from_files(headrace, flow):
    assert WARNING in headrace("run", flow).err
    Path("a.csv").write_text("200")
    assert WARNING in headrace("status", "last").out
    assert WARNING in headrace("retry", "last").err
    assert headrace("run", flow).json == 200


def test_the_advice_gives_the_command_that_picks_up_a_late_file(headrace):
    Path("in box/a").write_text("bad")
    failed = headrace("run", "daily", "folder=in box", 'label="7"', "--tenant", "acme")
    Path("in box/a").write_text("1")
    Path("in box/late").write_text("2")
    retried = headrace("retry", "last", "--wait")
    assert (retried.json, "cached or not (discover)" in retried.err) == ([1, "7"], True)
    assert fresh_run(failed.err) == fresh_run(retried.err)
    assert "--tenant=acme" in fresh_run(failed.err)
    assert headrace(*fresh_run(failed.err)).json == [3, "7"]


def test_no_advice_gives_a_command_that_would_repeat_an_effect(headrace):
    said = headrace("run", "paid_from_file").err + headrace("retry", "last").err
    assert said.count("it would repeat every effect too") == 2
    assert "headrace run" not in said
    assert "A retry keeps" not in headrace("run", "posting", "n=1").err + headrace("retry", "last").err


def test_no_advice_says_that_steps_are_kept_where_some_run_again(headrace):
    assert "A retry keeps" not in headrace("run", "held_from_file").err + headrace("retry", "last").err
    headrace("run", "from_file")
    assert "A retry keeps" not in headrace("retry", "last", "--replan").err


def test_the_command_for_a_tick_repeats_that_tick(headrace):
    Path("in box/a").write_text("bad")
    headrace("schedules", "set", "nightly", "daily", "folder=in box", "--cron=30 2 1 1 *", "--timezone=Europe/Paris")
    tick = headrace("schedules", "backfill", "nightly", "--start", "2020-01-01", "--end", "2020-01-01", "--wait").out
    for repeat in ("+r1", "+r2"):
        again = headrace(*fresh_run(headrace("status", "last").out), "--wait")
        assert again.out == f"{tick.strip()}{repeat}\n"


def test_the_command_shows_no_secret(headrace):
    Path("in box/a").write_text("bad")
    said = headrace("run", "daily", "folder=in box", "label=is open-sesame", "password=open-sesame").err
    assert fresh_run(said) == ["run", "daily", "folder=in box", "label=VALUE", "password=VALUE"]
    assert "open-sesame" not in said


def test_why_explains_every_call_of_an_action_whose_first_node_has_its_name(headrace):
    headrace("run", "doubled")
    assert [*headrace("why", "last", "double", "--json").json] == ["root.double", "root.double#2"]
    assert [*headrace("why", "last", "root.double", "--json").json] == ["root.double"]


def test_why_takes_an_action_and_groups_its_legs(headrace):
    for n in range(12):
        Path(f"in box/{n}").write_text(str(n))
    headrace("run", "legs")
    assert "12 legs of read: It ran because no recent run" in headrace("why", "last").out
    Path("in box/3").write_text("30")
    headrace("run", "legs")
    ran, file, served = headrace("why", "last", "read").out.splitlines()
    assert (ran.startswith("root.each[5].read: It ran"), file) == (True, "  file `in box/3` changed")
    assert served.startswith("11 legs of read: It did not run")
    assert len(headrace("why", "last", "read", "--json").json) == 12


@pytest.mark.parametrize(("name", "shown"), [("bo", ' (now "bo")'), ("b" * 200, ""), ("is open-sesame", "")])
def test_why_shows_only_short_values_that_are_not_secret(headrace, name, shown):
    headrace("run", "greet", "name=al", "password=other")
    headrace("run", "greet", f"name={name}", "password=open-sesame")
    said = headrace("why", "last", "greet").out.splitlines()[1:]
    assert said == [f"  argument `name` differs{shown}", "  argument `password` differs"]


def test_a_plan_says_what_it_cannot_know_yet(headrace):
    Path("in box/a").write_text("1")
    headrace("run", "legs")
    said = headrace("plan", "legs").err
    assert "would serve 1 node " in said
    assert "2 later nodes can't be known until root.discover has run" in said
    headrace("run", "doubled")
    assert "can't be known" not in headrace("plan", "doubled").err


def test_a_retry_of_many_runs_says_so_too(headrace):
    headrace("run", "from_file")
    assert WARNING in headrace("retry", "--all").err


def test_steps_that_did_not_finish_need_no_warning(headrace):
    Path("a.csv").write_text("not a number")
    said = headrace("run", "doubled").err + headrace("status", "last").out
    assert ("ValueError" in said, "A retry keeps" in said) == (True, False)


def test_steps_that_read_no_file_need_no_warning(headrace):
    said = headrace("run", "from_nothing").err + headrace("retry", "last", "--wait").err
    assert "To go on from there" in said
    assert "A retry keeps" not in said


def test_run_and_result_show_what_a_failed_leg_was_given(headrace):
    Path("b.csv").write_text("200")
    for failed in headrace("run", "fan", 'names=["b.csv", "a.csv"]'), headrace("result", "last"):
        assert re.search(r'root.each\[1\].check +n=1 name="a.csv" password="\*\*\*', failed.err)
        assert (failed.out, "open-sesame" in failed.err) == ("", False)


def test_status_shows_what_a_failed_leg_was_given(headrace):
    Path("b.csv").write_text("200")
    headrace("run", "fan", 'names=["b.csv", "a.csv"]')
    shown = headrace("status", "last").out
    assert 'n=1 name="a.csv" password="***' in shown
    assert "open-sesame" not in shown
    ((node, given),) = headrace("status", "last", "--json").json["failed_arguments"].items()
    assert (node, given["name"]) == ("root.each[1].check", "a.csv")


@pytest.mark.parametrize("words", [["p"], ["p", "--dry-run"], ["--all"], ["--all", "--dry-run"]])
def test_a_retry_names_the_irreversible_actions_that_raised(headrace, words):
    headrace("run", "posting_in_child", "--run-id", "p")
    assert "may have taken effect before failing: post." in headrace("retry", *words).err


def test_an_irreversible_action_that_succeeded_is_not_named(headrace):
    assert headrace("run", "posting", "n=1").code == 1
    retried = headrace("retry", "last")
    assert (retried.out, "Irreversible" in retried.err) == ("accepted\n", False)


def test_a_run_that_failed_in_a_new_place_is_looked_into_after_the_first_runs(headrace, monkeypatch):
    monkeypatch.setattr("headrace.runs.repeated_effects._FIRST_RUNS", 1)
    monkeypatch.setattr("headrace.runs.repeated_effects._MOST_RUNS", 2)
    for id, n in ("a", 1), ("b", 1), ("c", 0):
        headrace("run", "posting", f"n={n}", "--run-id", id)
    assert "before failing: post." in headrace("retry", "a", "b", "c", "--dry-run").err


def test_a_plan_marks_the_hits_that_depend_on_files(headrace):
    assert "cached" not in headrace("plan", "doubled").out
    assert headrace("run", "doubled").json == [2, 14]
    plan = headrace("plan", "doubled")
    assert re.findall(r"\[(cached.*)\]", plan.out) == ["cached if files are unchanged"] * 2 + ["cached"]
    assert "also serve 2 nodes if no file has changed" in plan.err
    assert len(headrace("plan", "doubled", "--cached", "--json").json) == 1
    assert "files are unchanged" in headrace("plan", "doubled", "--mermaid").out
