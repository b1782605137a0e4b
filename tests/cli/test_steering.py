def states(headrace, *words):
    return sorted(run["state"] for run in headrace("runs", "--json", *words).json)


def test_a_signal_is_read_by_its_waits_type(headrace, either_store, waiting_run):
    id = waiting_run("gated")
    assert f"headrace signal {id} word VALUE" in headrace("status", id).out
    assert headrace("signal", id, "word", "12", "--json").json == {"id": id, "verdict": "accepted"}
    assert headrace("result", id, "--json").json == "12"


def test_an_answer_needs_an_open_question(headrace, either_store, waiting_run):
    id = waiting_run("asking")
    assert "Ship it?" in headrace("status", id).out
    assert "It asks: ship" in headrace("answer", id, "other", "yes").err
    assert "the question's name" in headrace("answer", id, "ship").err
    assert headrace("answer", id, "no", "--wait").out == "kept\n"
    assert "answer_not_open" in headrace("answer", id, "yes").err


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
    assert {each["id"] for each in headrace("cancel", "--tag", "old", "--json").json} == doomed
    assert states(headrace) == ["cancelled", "cancelled", "waiting"]


def test_retry_by_filter_goes_on_from_what_failed(headrace, either_store, tmp_path):
    for id in ("a", "b"):
        headrace("run", "brittle", "needs=glue", "--run-id", id)
    headrace("run", "fragile", "needs=glue")
    (tmp_path / "glue").touch()
    assert sorted(headrace("retry", "--flow", "brittle").out.splitlines()) == ["a  accepted", "b  accepted"]
    assert headrace("result", "a").json == headrace("result", "b").json == ["mended"]
    assert states(headrace, "--flow", "fragile") == ["failed"]


def test_an_unknown_outcome_is_settled_and_then_retried(headrace, shop):
    assert "headrace settle c root.charge" in headrace("run", "charge", "--run-id", "c").err
    assert headrace("settle", "c", "charge").code == 2
    assert headrace("settle", "c", "charge", "--result", "81").out == "accepted\n"
    assert headrace("retry", "c", "--wait", "--json").json == "81"
