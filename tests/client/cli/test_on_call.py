"""What an operator types and is shown, on the command line and on the dashboard, with and without the app's code."""

import json
import logging
from decimal import Decimal

import pytest
import structlog

import headrace as hr
from tests.support.dashboard import Page, dashboard, reached
from tests.support.desk import DESK
from tests.support.fleet import load_app, own_app
from tests.support.waiting import eventually

LONG = "12345678901234567.890"


@pytest.fixture
def client(headrace, tmp_path, app_name, redis_url, monkeypatch):
    file = own_app(DESK, tmp_path, app_name)
    monkeypatch.setenv("HEADRACE_APP", str(file))
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    with load_app(file).serve(redis_url) as client:
        yield client


@pytest.fixture(params=["with the code", "without the code"])
def http(request, client, app_name, redis_url, monkeypatch):
    """A dashboard. Commands have the app's code just if it has."""
    if request.param == "without the code":
        monkeypatch.delenv("HEADRACE_APP")
        monkeypatch.setenv("HEADRACE_APP_NAME", app_name)
    with hr.connect(redis_url, app=app_name) as bare, dashboard(bare if "out" in request.param else client) as http:
        yield http


def page(http, run):
    return Page(http.get("/run", params={"id": run.id}))


def submit(http, run, verb, fields):
    form = page(http, run).hidden() | fields
    return Page(http.post(f"/run/{verb}", params={"id": run.id}, data=form, follow_redirects=True))


def asked(client, flow="review"):
    return reached(client.start(flow), "waiting")


@pytest.mark.chaos
def test_a_decimal_keeps_its_digits_however_it_comes_in(headrace, client, http, tmp_path):
    (tmp_path / "in.json").write_text(f'{{"amount": {LONG}, "ratio": 0.50, "rest": [1.10]}}')
    id = headrace("start", "kinds", "--from", "in.json").out.strip()
    assert client.get(id).result(20) == f"Decimal('{LONG}') 0.5 float float"
    assert headrace("run", "file", f'reviews=[{{"amount": {LONG}}}]').out == LONG + "\n"
    body, runs = f'{{"amount": {LONG}}}', [asked(client) for _ in range(5)]
    headrace("answer", runs[0].id, body)
    headrace("signal", runs[1].id, "review", body)
    http.post(f"/hooks/{runs[2].token('review')}", content=body)
    http.post("/api/run/signal", params={"id": runs[3].id}, content=f'{{"name": "review", "value": {body}}}')
    submit(http, runs[4], "answer", {"value.0": LONG})
    assert [str(run.result(20).amount) for run in runs] == [LONG] * 5
    runs = [reached(run, "failed") for run in [client.start("wiring") for _ in range(3)]]
    headrace("settle", runs[0].id, "wire", "--result", LONG)
    submit(http, runs[1], "settle", {"outcome": "effect", "confirmed": "on", "result": LONG})
    http.post("/api/run/settle", params={"id": runs[2].id}, content=f'{{"node": "wire", "result": {LONG}}}')
    assert [run.retry() and str(run.result(20)) for run in runs] == [LONG] * 3


@pytest.mark.parametrize(
    ("flow", "argument"), [("handed_down", "password"), ("named_below", "word"), ("unwrap", "key")]
)
def test_a_password_is_in_no_log_command_or_page(headrace, client, caplog, monkeypatch, flow, argument):
    monkeypatch.setattr(logging.getLogger("headrace"), "propagate", True)
    assert not structlog.is_configured()
    top = reached(client.get(headrace("start", flow, f"{argument}=hun\\ter2'22").out.strip()), "failed")
    assert "ter2" in top.status().failure.message
    eventually(lambda: "attempt failed" in caplog.text and "failed in run" in caplog.text)
    shown = [caplog.text, headrace("runs", "--json").out]
    with dashboard(client) as http:
        for run in client.runs():
            for words in (["status"], ["status", "--json"], ["result"], ["why"]):
                shown += map(str, vars(headrace(*words, run.id)).values())
            shown += [http.get(path, params={"id": run.id}).text for path in ("/run", "/api/run", "/api/run/nodes")]
            shown.append(http.get("/run/node", params={"id": run.id, "node": run.nodes()[0].id}).text)
        shown += [http.get(path).text for path in ("/", "/api/runs")]
    assert [text for text in shown if "ter2" in text or "Pass77" in text] == []


def test_a_rounded_number_is_shown_with_its_digits(headrace, client, http):
    id = headrace("start", "kinds", f"amount={LONG}", "ratio=0.50", "rest=[1]").out.strip()
    client.get(id).result(20)
    assert http.get("/api/run", params={"id": id}).json()["arguments"] == {"amount": LONG, "ratio": 0.5, "rest": [1]}
    for path in ("/", "/run", "/run/node"):
        assert LONG in http.get(path, params={"id": id, "node": "kinds"}).text


@pytest.mark.parametrize("password", ["hun\\ter2'22", "ter2" * 20])
def test_a_password_under_another_name_is_in_no_plan(headrace, client, tmp_path, password):
    given = ("spreading", f"password={password}")
    top = reached(client.get(headrace("start", *given).out.strip()), "failed")
    (child,) = client.runs("spread")
    assert "ter2" not in child.plan().tree()
    shown = [headrace("why", child.id), headrace("plan", "--run", child.id, "--diff", top.id)]
    for form in ([], ["--mermaid"], ["--svg"], ["--json"]):
        shown += [headrace("plan", "handed_down", given[1], *form), headrace("plan", "--run", child.id, *form)]
    assert [each for each in shown if each.code or "ter2" in each.out + each.err] == []
    assert hr.Plan.from_json(shown[-1].out).digest == child.plan().digest
    (tmp_path / "saved.json").write_text(shown[-1].out)
    assert "No changes" in headrace("plan", "--run", child.id, "--diff", "saved.json").out

    held = reached(client.with_options(approval=True).start("handed_down", password), "waiting")
    with dashboard(client) as http:
        assert "middle.child(y='…')" in page(http, held).text
        assert "ter2" not in page(http, held).text + page(http, child).text
        assert page(http, held).hidden()["digest"] == held.plan().digest


def test_each_spelling_that_a_model_reads_is_taken(headrace, client, http):
    for weight in ({"weight": 5}, {"mass": 5}, {"grams": 5}, {"scale": [5]}):
        text, run = json.dumps({"post_code": "N1", "old": {"width": 2}} | weight), asked(client, "posting")
        assert headrace("run", "post", f"parcel={text}").out == "N1 5 2\n"
        assert headrace("answer", run.id, text, "--wait").out == "N1 5 2\n"
    run = asked(client, "posting")
    for slip, why in (
        ({"mas": 5}, "has no field 'mas'"),
        ({"mass": "x"}, "a whole number"),
        ({}, "weight is required"),
    ):
        assert why in headrace("answer", run.id, json.dumps({"post_code": "N1"} | slip)).err


def test_a_slip_is_refused_unsent_and_a_spent_attempt_is_told(headrace, client, http):
    for flow, slip in (("sure", "maybe"), ("dated", "tomorrow")):
        run = asked(client, flow)
        assert "no attempt was spent" in headrace("answer", run.id, slip).err
        assert run.status().waiting[0].attempts_left == 1
    assert "must be a date and time" in submit(http, run, "answer", {"value": "tomorrow"}).text
    run = asked(client)
    for slip in ('{"amount": "lots"}', '{"amount": 1, "when": "tomorrow"}', '{"amount": 1, "color": 3}', "{}"):
        assert "no attempt was spent" in headrace("answer", run.id, slip).err
    assert "attempt 1 of 2: 1 left" in headrace("answer", run.id, '{"amount": 13}').err
    assert "1 attempt left" in page(http, run).text
    refusal = http.post(f"/hooks/{run.token('review')}", json={"amount": 13}).json()["error"]["message"]
    assert "attempt 2 of 2, so the question has failed" in refusal
    assert reached(run, "failed").status().failure.code == "ask_rejected"


def test_a_misspelt_field_is_refused_from_a_person_and_ignored_from_a_webhook(headrace, client, http, tmp_path):
    run, wrong = asked(client), {"amount": 1, "notfy": False}
    (tmp_path / "in.json").write_text(json.dumps({"reviews": [wrong]}))
    for words in (
        ["answer", run.id, json.dumps(wrong)],
        ["start", "file", f"reviews={json.dumps([wrong])}"],
        ["start", "file", "--from", "in.json"],
    ):
        assert "has no field 'notfy'. Its fields are: amount, notify, color, when." in headrace(*words).err
    assert headrace("run", "file", 'reviews=[{"amount": 1}]', 'more={"ok": true, "extra": 1}').out == "1\n"
    http.post(f"/hooks/{run.token('review')}", json=wrong)
    assert run.result(20).amount == Decimal(1)


def test_an_unknown_outcome_far_below_is_settled_there_and_then_shown(headrace, client, http):
    run = reached(client.start("top"), "failed")
    (child,) = client.runs("pay")
    assert "Retry" not in page(http, run).text
    assert {"class": "button primary", "href": f"/run?id={child.id}"} in page(http, run).all("a")
    refused = headrace("retry", "--all")
    assert (refused.code, refused.out.count("refused"), f"child run {child.id}" in refused.err) == (1, 3, True), refused
    assert http.post("/api/run/retry", params={"id": run.id}).status_code == 409
    with pytest.raises(hr.HeadraceError) as raised:
        run.retry()
    assert (raised.value.code, raised.value.data) == ("outcome_unknown", {"run": child.id, "node": "root.charge"})
    submit(http, child, "settle", {"outcome": "effect", "confirmed": "on", "result": "ch_81"})
    for each in (run, child):
        for text in (headrace("status", each.id).out, page(http, each).text):
            assert 'root.charge took effect, with the result "ch_81"' in text
            assert "Find out" not in text
    retried = headrace("retry", "--all")
    assert (retried.code, retried.out.count("accepted")) == (0, 3)
    assert run.result(20) == "ch_81"


def test_limits_schedules_and_enums_are_spelled_out(headrace, client):
    client.execute("call", "a")
    run = reached(client.start("call", "a"), "waiting")
    assert "for the limit api (1 in 3600 s for the key 'a')" in headrace("status", run.id).out
    assert "02:30:00 CET" in headrace("schedules").out
    with dashboard(client) as http:
        assert "redblue" in page(http, asked(client)).text


def test_json_keeps_a_lone_surrogate(headrace, served):
    run = served.start("echo", "\ud83d")
    assert headrace("result", run.id, "--json").json == "\ud83d"
    with dashboard(served) as http:
        assert http.get("/api/run/result", params={"id": run.id}).json() == "\ud83d"
        assert "\\ud83d" in page(http, run).text + Page(http.get("/")).text


def test_one_id_for_many_payloads_is_refused_in_the_commands_own_words(headrace, shop, tmp_path):
    (tmp_path / "two.json").write_text('{"a": 1} {"a": 2}')
    assert "Use --derive-id" in headrace("start", "add", "--from", "two.json", "--run-id", "one").err
