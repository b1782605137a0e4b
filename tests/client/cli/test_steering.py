import getpass
import io
import json
import sys
from unittest import mock

import pytest

from headrace import bulk
from tests.support.fleet import load_app


def states(headrace, *words):
    return sorted(run["state"] for run in headrace("runs", "--json", *words).json)


def test_a_signal_is_read_by_its_waits_type(headrace, either_store, waiting_run):
    id = waiting_run("gated")
    assert f"headrace signal {id} word VALUE" in headrace("status", id).out
    assert headrace("signal", id, "word", "12", "--json").json == {"id": id, "verdict": "accepted"}
    lost = headrace("signal", id, "word", "13", "--json")
    assert (lost.code, json.loads(lost.out)) == (1, {"id": id, "verdict": "closed", "won": "12"})
    assert headrace("result", id, "--json").json == "12"


def test_an_answer_needs_an_open_question(headrace, either_store, waiting_run):
    id = waiting_run("asking")
    assert "Ship it?" in headrace("status", id).out
    assert "It asks: ship" in headrace("answer", id, "other", "yes").err
    assert "the question's name" in headrace("answer", id, "ship").err
    assert headrace("answer", id, "no", "--wait").out == "kept\n"
    assert "answer_not_open" in headrace("answer", id, "yes").err
    same, other = headrace("answer", id, "ship", "no"), headrace("answer", id, "ship", "yes", "--json")
    assert (same.code, same.out, other.code, json.loads(other.out)["verdict"]) == (0, "duplicate\n", 1, "closed")


def test_questions_that_share_a_name_go_by_node(headrace, shop, waiting_run):
    id = waiting_run("polling_two")
    first, second = (wait["node"] for wait in headrace("status", id, "--json").json["waiting"])
    assert first in headrace("answer", id, "5").err
    assert headrace("answer", id, second, "6").code == 0
    assert headrace("signal", id, first, "5", "--wait").json == [5, 6]


def test_pause_holds_a_run_until_resume(headrace, either_store, waiting_run):
    id = waiting_run("gated")
    assert headrace("pause", id).out == headrace("signal", id, "word", "x").out == "accepted\n"
    assert f"headrace resume {id}" in headrace("status", id).out
    assert headrace("resume", id, "--wait").out == "x\n"


def test_cancel_gets_a_verdict_and_is_closed_once_a_run_has_succeeded(headrace, either_store):
    id = headrace("start", "gated").out.strip()
    assert headrace("cancel", id).out == "accepted\n"
    assert headrace("result", id).code == 1
    headrace("run", "total", "n=1", "--run-id", "done")
    late = headrace("cancel", "done")
    assert (late.code, late.out) == (1, "closed\n")
    assert "state is `succeeded`" in late.err


def test_without_the_code_an_embedded_request_is_kept_for_later(headrace, shop, app_name, monkeypatch):
    id = headrace("start", "gated").out.strip()
    monkeypatch.delenv("HEADRACE_APP")
    assert headrace("signal", "--app-name", app_name, id, "word", "kept").out == "queued\n"
    assert headrace("result", "-A", shop, id).out == "kept\n"


def test_cancel_by_filter_takes_only_what_matches(headrace, served, waiting_run):
    doomed = {waiting_run("gated", "--tag", "old") for _ in range(2)}
    waiting_run("gated")
    assert headrace("cancel").code == 2
    assert set(headrace("cancel", "--tag", "old", "--dry-run").out.split()) == doomed
    assert states(headrace) == ["waiting"] * 3
    assert {each["id"] for each in headrace("cancel", "--tag", "old", "--yes", "--json").json} == doomed
    assert states(headrace) == ["cancelled", "cancelled", "waiting"]


def test_retry_takes_the_filters_of_a_search(headrace, shop):
    for needs in ("glue", "tape"):
        headrace("run", "brittle", f"needs={needs}", "--run-id", f"run-{needs[0]}")
    assert headrace("retry", "--text", "GLUE", "--dry-run").out == "run-g\n"
    for nothing in (["--error", "no such error"], ["--until", "1h"], ["--since", "1h", "--tenant", "ann"]):
        assert headrace("retry", *nothing, "--json").json == []
    assert "use --all" in headrace("retry", "--text", "").err
    assert headrace("retry", "--text", "tape", "--error", "action_failed", "--since", "1h").out == "run-t  accepted\n"


def test_retry_by_filter_goes_on_from_what_failed(headrace, either_store, tmp_path):
    for id in ("a", "b"):
        headrace("run", "brittle", "needs=glue", "--run-id", id)
    headrace("run", "fragile", "needs=glue")
    (tmp_path / "glue").touch()
    assert sorted(headrace("retry", "--flow", "brittle").out.splitlines()) == ["a  accepted", "b  accepted"]
    assert headrace("result", "a").json == headrace("result", "b").json == ["mended"]
    assert states(headrace, "--flow", "fragile") == ["failed"]


def test_retry_by_filter_searches_once(headrace, shop):
    headrace("run", "brittle", "needs=glue", "--run-id", "a")
    with mock.patch.object(bulk, "matching", wraps=bulk.matching) as search:
        assert headrace("retry", "--flow", "brittle").out == "a  accepted\n"
    assert search.call_count == 1


def test_an_unknown_outcome_is_settled_and_then_retried(headrace, shop):
    assert "headrace settle c root.charge" in headrace("run", "charge", "--run-id", "c").err
    assert headrace("settle", "c", "charge").code == 2
    settled = headrace("settle", "last", "charge", "--result", "81")
    assert (settled.out, "headrace retry c --wait" in settled.err) == ("accepted\n", True)
    assert "Recorded the result '81'." in settled.err
    shown = headrace("status", "c").out
    assert ("headrace retry c --wait" in shown, "headrace settle" in shown) == (True, False)
    retried = headrace("retry", "c", "--wait", "--json")
    assert (retried.json, "s after the retry: " in retried.err) == ("81", True)


def test_a_queued_request_is_followed_by_no_advice_from_the_old_state(headrace, shop, redis_url):
    with load_app(shop).serve(redis_url):
        assert "headrace settle" in headrace("run", "charge", "--run-id", "c", "--url", redis_url).err
    for words, code in ((["settle", "c", "charge", "--result", "81"], 0), (["retry", "c", "--wait"], 1)):
        said = headrace(*words, "--url", redis_url)
        assert (said.code, said.out, "headrace " in said.err) == (code, "queued\n", False), said.err


def test_a_childs_unknown_outcome_is_settled_in_the_child_and_retried_in_the_parent(headrace, shop):
    words = headrace("run", "billing", "--run-id", "b").err.partition("headrace settle ")[2].split()[:2]
    assert "headrace retry b --wait" in headrace("settle", *words, "--result", "81").err
    assert headrace("retry", "b", "--wait", "--json").json == "81"


def test_settle_by_filter_takes_only_outcomes_that_are_still_unknown(headrace, shop):
    for flow, id in (("charge", "a"), ("charge", "known"), ("billing", "parent")):
        headrace("run", flow, "--run-id", id)
    headrace("run", "brittle", "needs=glue")
    headrace("settle", "known", "charge", "--result", "first")
    assert len(headrace("settle", "--all", "--dry-run").out.splitlines()) == 2
    assert headrace("settle", "--until", "1h", "--result", "81", "--json").json == []
    (in_child,) = headrace("settle", "--flow", "billing", "--result", "81", "--yes", "--json").json
    assert (in_child["id"] != "parent", in_child["verdict"]) == (True, "accepted")
    assert headrace("settle", "--all", "--result", "82", "--yes").out == "a  root.charge  accepted\n"
    headrace("retry", "--error", "outcome_unknown")
    assert [headrace("result", id, "--json").json for id in ("a", "known", "parent")] == ["82", "first", "81"]


def test_settle_given_an_action_as_the_flow_names_the_flows_that_call_it(headrace, shop):
    headrace("run", "charging", "--run-id", "c")
    said = headrace("settle", "--flow", "charge", "--dry-run")
    assert (said.code, said.out, "unknown outcomes in runs of charging." in said.err) == (0, "", True)
    assert "charging" not in headrace("settle", "--flow", "pay", "--dry-run").err
    headrace("settle", "--flow", "charging", "--result", "81", "--yes")
    assert "charging" not in headrace("settle", "--flow", "charge", "--dry-run").err


MAILING = """
import asyncio


@app.action(tier="irreversible", timeout=0.3)
async def mail(pk: int, token: str, link: str) -> None:
    await asyncio.sleep(60)


@app.flow
def mailing() -> list[None]:
    return [mail(pk, f"hunter2-{pk}-key", f"/?t=hunter2-{pk}-key") for pk in range(35)]
"""


def test_settle_by_filter_lists_the_masked_arguments_of_every_call(headrace, shop):
    shop.write_text(shop.read_text() + MAILING)
    headrace("run", "mailing", "--run-id", "m")
    listed = headrace("settle", "--all", "--dry-run").out
    assert [line.split()[2] for line in listed.splitlines()] == [f"pk={pk}" for pk in range(35)]
    assert listed in headrace("settle", "--all", "--result", "null").err
    as_json = headrace("settle", "--all", "--dry-run", "--json")
    assert [each["arguments"]["pk"] for each in as_json.json] == [*range(35)]
    assert "hunter2" not in listed + as_json.out


def test_settle_by_filter_lists_and_asks_first(headrace, shop, monkeypatch):
    def answering(line):
        monkeypatch.setattr(sys, "stdin", mock.Mock(wraps=io.StringIO(line), isatty=lambda: True))
        return headrace("settle", "--all", "--error", "not sent")

    headrace("run", "charge", "--run-id", "a")
    for wrong in ([], ["a"], ["a", "charge", "--all"], ["a", "charge", "--dry-run"], ["--text", "", "--yes"]):
        assert headrace("settle", *wrong, "--result", "81").code == 2
    unasked = headrace("settle", "--all", "--error", "outcome_unknown")
    assert (unasked.code, "a  root.charge" in unasked.err, "no effect, add --yes" in unasked.err) == (2, True, True)
    assert answering("n\n").code == 1
    assert headrace("settle", "--all", "--dry-run").out == "a  root.charge\n"
    assert answering("y\n").out.endswith("a  root.charge  accepted\n")
    assert headrace("settle", "--all", "--dry-run").out == ""


def test_an_embedded_run_is_first_carried_to_its_question(headrace, shop):
    headrace("start", "asking")
    assert headrace("answer", "last", "yes").out == "accepted\n"
    headrace("start", "reviewed")
    assert "add --wait" in headrace("answer", "last", "fine").err
    assert headrace("answer", "last", "fine", "--wait").out == "fine\n"
    headrace("start", "gated")
    assert "It is waiting for the signal word" in headrace("answer", "last", "fine", "--wait").err
    headrace("start", "gated")
    assert headrace("signal", "last", "word", "12", "--wait", "--json").json == "12"


def test_a_negative_number_is_a_value_and_a_misspelt_option_is_not(headrace, shop):
    headrace("start", "paid")
    assert "No such option" in headrace("signal", "last", "paid", "--wiat").err
    assert headrace("signal", "last", "paid", "-5", "--wait").json == -4
    headrace("start", "gated")
    assert headrace("signal", "--wait", "last", "word", "--", "--x").out == "--x\n"


def test_waiting_on_a_run_that_has_ended_shows_how(headrace, shop):
    headrace("run", "fragile", "needs=glue")
    resumed = headrace("resume", "last", "--wait")
    assert (resumed.code, "ValueError: no glue" in resumed.err) == (1, True)
    headrace("run", "total", "n=1")
    retried = headrace("retry", "last", "--wait")
    assert (retried.code, retried.out) == (1, "3\n")
    assert ("with --replan" in retried.err, "=True" in retried.err) == (True, False)


def test_a_retry_that_drifts_exits_and_says_to_replan(headrace, shop, tmp_path):
    assert "add --replan" in headrace("run", "mended", "needs=glue", "--run-id", "m").err
    (tmp_path / "glue").touch()
    shop.write_text(
        shop.read_text().replace('hr.apply(lambda text: text + "!", fragile(needs))', "echo(fragile(needs))")
    )
    del sys.modules[shop.stem]
    drifted = headrace("retry", "m", "--wait")
    assert (drifted.code, "headrace retry m --replan --wait" in drifted.err) == (1, True)
    assert headrace("retry", "m", "--replan", "--wait").out == "mended\n"


@pytest.mark.parametrize("chosen", [["chat"], ["--flow", "chat"]], ids=["one", "bulk"])
def test_a_replan_says_what_it_takes_back(headrace, shop, chosen):
    flow = """
@app.flow
async def chat() -> str:
    await add(1)
    await echo("hello")
    await hr.ask("more", "More?", bool)
    return await fragile("glue")
"""
    shop.write_text(shop.read_text() + flow)
    headrace("start", "chat", "--run-id", "chat")
    assert "no glue" in headrace("answer", "chat", "true", "--wait").err
    shop.write_text(shop.read_text().replace('echo("hello")', 'echo("good day")'))
    del sys.modules[shop.stem]
    foreseen = headrace("retry", *chosen, "--replan", "--dry-run")
    assert foreseen.out == "chat\n"
    assert "1 finished step may run again: echo." in foreseen.err
    assert "would be dropped, so the run asks again if it gets there: more." in foreseen.err
    said = headrace("retry", *chosen, "--replan").err
    assert "1 finished step may run again: echo." in said
    assert "asks again if it gets there: more." in said


def test_a_paused_embedded_run_is_only_ever_told_to_resume(headrace, shop):
    headrace("start", "total", "n=1", "--run-id", "p")
    for outcome in (headrace("pause", "last"), shown := headrace("status", "last")):
        assert "headrace result" not in outcome.err
    assert "headrace resume p --wait" in shown.out


def test_a_queue_is_paused_and_resumed(headrace, either_store):
    assert headrace("pause", "--queue", "mail", "--note", "it is down").out == "accepted\n"
    assert f"The queue mail is paused by {getpass.getuser()} (it is down)." in headrace("queues").err
    assert "The queue mail is paused" in headrace("doctor").out
    assert "invalid_usage" in headrace("resume", "--queue", "mail", "--all").err
    assert "must be left out" in headrace("resume", "--queue", "mail", "--note", "it is back").err
    assert headrace("resume", "--queue", "mail", "--json").json == {"queue": "mail", "verdict": "accepted"}


def test_runs_are_started_for_a_tenant_and_cancelled_by_it(headrace, either_store):
    id = headrace("start", "gated", "--tenant", "ann", "--weight", "2", "--queue", "mail").out.strip()
    headrace("start", "gated")
    assert headrace("status", id, "--json").json["tenant"] == "ann"
    assert headrace("cancel", "--tenant", "ann", "--json").json == [{"id": id, "verdict": "accepted"}]


def test_events_name_the_systems_user(headrace, shop, waiting_run):
    id = waiting_run("gated")
    headrace("pause", id, "--note", "until Monday")
    pause = headrace("events", id, "--json").json[-1]
    assert (pause["kind"], pause["by"], pause["note"]) == ("pause", getpass.getuser(), "until Monday")
    assert "until Monday" in headrace("events", id).out


def test_runs_are_found_by_text_and_time(headrace, shop, waiting_run):
    id = waiting_run("gated")
    assert [run["id"] for run in headrace("runs", "--text", id[3:].upper(), "--since", "1h", "--json").json] == [id]
    assert headrace("runs", "--until", "1h", "--json").json == []


def test_a_refusal_exits_alike_for_one_run_and_for_many(headrace, shop):
    headrace("run", "charge", "--run-id", "a")
    outcomes = [headrace("retry", *chosen) for chosen in (["a"], ["--all", "--yes"])]
    assert [(each.code, "[outcome_unknown]" in each.err) for each in outcomes] == [(1, True)] * 2


def test_a_retry_of_many_runs_can_wait_for_them(headrace, either_store, tmp_path):
    for id in "ab":
        headrace("run", "mended", f"needs={tmp_path / id}", "--run-id", id)
    assert "Leave out --wait" in headrace("retry", "--state", "failed", "--wait", "--dry-run").err
    (tmp_path / "a").touch()
    partly = headrace("retry", "--state", "failed", "--wait")
    assert (partly.code, sorted(partly.out.splitlines())) == (1, ["a  accepted", "b  accepted"])
    assert ("Run b failed" in partly.err, states(headrace)) == (True, ["failed", "succeeded"])
    (tmp_path / "b").touch()
    assert headrace("retry", "--state", "failed", "--wait", "--json").json == [{"id": "b", "verdict": "accepted"}]
    assert states(headrace) == ["succeeded", "succeeded"]
    assert headrace("retry", "--state", "failed", "--wait", "--json").json == []


def test_a_retry_of_many_runs_gives_up_on_one_that_drifts(headrace, shop, tmp_path):
    headrace("run", "mended", f"needs={tmp_path / 'a'}", "--run-id", "a")
    (tmp_path / "a").touch()
    edited = shop.with_name("edited.py")
    edited.write_text(shop.read_text().replace('text + "!"', 'text + "?!"'))
    retried = headrace("retry", "-A", edited, "--all", "--wait")
    assert (retried.code, "Run a drifted" in retried.err) == (1, True)


def test_settle_by_filter_shows_the_value(headrace, shop):
    headrace("run", "charge", "--run-id", "a")
    words = ("settle", "--all", "--result", "81")
    assert "Would record the result '81'." in headrace(*words, "--dry-run").err
    assert "with the result '81', add --yes" in headrace(*words).err
    assert "Recorded the result '81'." in headrace(*words, "--yes").err


@pytest.mark.parametrize("chosen", [("a", "charge"), ("--all", "--yes")])
def test_null_is_recorded_as_text_only_in_quotes(headrace, shop, chosen):
    headrace("run", "charge", "--run-id", "a")
    refused = headrace("settle", *chosen, "--result", "null")
    assert (refused.code, """--result '"null"'""" in refused.err) == (2, True)
    assert "Recorded the result 'null'." in headrace("settle", *chosen, "--result", '"null"').err
    assert headrace("retry", "a", "--wait", "--json").json == "null"


def test_null_is_none_for_optional_text(headrace, shop):
    shop.write_text(shop.read_text().replace("def charge() -> str:", "def charge() -> str | None:"))
    headrace("run", "charge", "--run-id", "a")
    assert "Recorded the result None." in headrace("settle", "--all", "--yes", "--result", "null").err
