"""An answer from a person never reaches a question that the person hasn't seen."""

import re
import shlex

import pytest

import headrace as hr
from headrace.answering import Answering
from headrace_core.messages import Author
from tests.support.dashboard import dashboard
from tests.support.waiting import eventually


@pytest.fixture
def client(headrace, app_name, redis_url, monkeypatch):
    app = hr.App(app_name)

    @app.flow
    async def in_a_body(password: str = ""):
        return [await hr.ask("refund", f"Refund order {n}?{password}", bool) for n in (1, 2)]

    @app.flow
    def in_rounds(n: int = 1, answers: list[bool] | None = None, same: bool = False, names: bool = False):
        if n > 2:
            return answers
        answer = hr.ask(f"refund{n}" if names else "refund", f"Refund order {1 if same else n}?", bool)
        return in_rounds.to(n + 1, [*(answers or []), answer], same, names)

    @app.flow
    async def after_timeouts(n: int = 1):
        try:
            return await hr.ask("refund", f"Refund order {n}?", bool, timeout=0.01 if n == 1 else None)
        except hr.NodeFailed:
            return after_timeouts.to(2)

    monkeypatch.setenv("HEADRACE_URL", redis_url)
    monkeypatch.setenv("HEADRACE_APP_NAME", app_name)
    with app.serve(redis_url) as client:
        yield client


def asked(run, order):
    def is_open(wait):
        return wait.prompt and wait.prompt.startswith(f"Refund order {order}?")

    return eventually(lambda: next(filter(is_open, run.status().waiting), None))


def command_in(text):
    return shlex.split(re.search(r"headrace (answer .*) yes\|no", text)[1])


@pytest.mark.parametrize("flow", ["in_a_body", "in_rounds"])
def test_a_repeated_command_doesnt_answer_the_next_question(headrace, client, flow):
    run = client.start(flow)
    asked(run, 1)
    first = command_in(headrace("status", run.id).out)
    assert headrace("answer", run.id, "refund", "yes").out == "accepted\n"
    second = asked(run, 2)
    repeats = [("answer", run.id, "refund"), ("answer", run.id), ("signal", run.id, "refund")]
    repeats += [("answer", run.id, second.node)] * (flow == "in_rounds")
    for words in (*repeats, first, ("signal", *first[1:])):
        refused = headrace(*words, "yes")
        assert ("ambiguous_signal" if words in repeats else "answer_not_open") in refused.err
        assert "Refund order 2?" in refused.err
        assert command_in(refused.err) == ["answer", run.id, second.question]
    assert headrace(*command_in(refused.err), "no").out == "accepted\n"
    assert run.result(10) == [True, False]


def test_a_question_that_timed_out_in_an_earlier_round_counts(headrace, client):
    asked(run := client.start("after_timeouts"), 2)
    assert "ambiguous_signal" in headrace("answer", run.id, "refund", "yes").err


def test_a_name_will_do_while_its_prompt_is_the_same(headrace, client):
    run = client.start("in_rounds", same=True)
    for round, answer in ((1, "yes"), (2, "no")):
        eventually(lambda round=round: run.status().round == round and asked(run, 1))
        assert headrace("answer", run.id, answer).out == "accepted\n"
    assert run.result(10) == [True, False]


def test_a_question_that_follows_one_of_another_name_must_be_named(headrace, client):
    asked(run := client.start("in_rounds", names=True), 1)
    assert headrace("answer", run.id, "yes").code == 0
    asked(run, 2)
    assert "ambiguous_signal" in headrace("answer", run.id, "yes").err
    assert headrace("answer", run.id, "refund2", "no").code == 0
    assert run.result(10) == [True, False]


def test_an_id_outlasts_a_refused_answer_and_python_may_still_answer_by_name(client):
    run = client.start("in_a_body")
    first = asked(run, 1)
    with pytest.raises(hr.HeadraceError, match="invalid_signal"):
        run.signal("refund", "maybe")
    assert (asked(run, 1).question, asked(run, 1).token != first.token) == (first.question, True)
    run.signal("refund", True)
    asked(run, 2)
    assert (run.signal("refund", False), run.result(10)) == ("accepted", [True, False])


def test_a_name_doesnt_reach_a_question_that_opened_after_the_look(client):
    asked(run := client.start("in_a_body"), 1)
    look = Answering(client.connection, run.id, Author(""), lambda *words: "")
    run.signal("refund", True)
    asked(run, 2)
    with pytest.raises(hr.HeadraceError, match="answer_not_open"):
        look.send("refund", True)


def test_the_api_refuses_likewise_and_shows_no_secret(client):
    run = client.start("in_a_body", password="hunter2-hunter2")
    with dashboard(client) as http:

        def answer(name, value):
            return http.post("/api/run/signal", params={"id": run.id}, json={"name": name, "value": value})

        first = asked(run, 1)
        assert answer("refund", True).json() == {"verdict": "accepted"}
        second = asked(run, 2)
        assert second.question in eventually(
            lambda: (text := http.get("/api/inbox").text) and "order 2" in text and text
        )
        for name, code in (("refund", "ambiguous_signal"), (first.question, "answer_not_open")):
            error = (refused := answer(name, True)).json()["error"]
            assert (error["code"], "Refund order 2?" in error["message"]) == (code, True)
            assert "hunter2" not in refused.text
        assert answer(error["data"]["open"][0]["question"], False).json() == {"verdict": "accepted"}
    assert run.result(10) == [True, False]
