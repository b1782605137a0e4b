"""An answer from a person never reaches a question that the person hasn't seen."""

import enum
import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from typing import Literal

import pytest

import headrace as hr
from headrace.answering import Answering
from headrace.runs.wait_text import placeholder
from headrace_core.messages import Author
from headrace_core.values import Checker
from headrace_scheduler.machine import questions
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
    async def after_timeouts(n: int = 1, timeout: float = 0.01):
        try:
            return await hr.ask("refund", f"Refund order {n}?", bool, timeout=timeout if n == 1 else None)
        except hr.NodeFailed:
            return after_timeouts.to(2)

    @app.flow
    async def logging_in():
        await hr.ask("password", "Refund order 1?", str)
        return in_rounds.to(2)

    @app.flow
    async def parent():
        return await in_a_body.child()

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


@pytest.mark.parametrize("upgraded_at", [1, 2])
def test_a_question_that_0_1_0_asked_counts_too(headrace, client, monkeypatch, upgraded_at):
    with monkeypatch.context() as old:
        old.setattr(questions, "note_prompt", lambda *_: None)
        old.setattr(questions, "note_first_round", lambda *_: None)
        asked(run := client.start("in_rounds", 2 - upgraded_at), 2 - upgraded_at)
        if upgraded_at == 2:
            run.signal("refund", True)
        question = asked(run, 1)
    client.complete(question.token, True)
    asked(run, 2)
    assert "ambiguous_signal" in headrace("answer", run.id, "refund", "yes").err


@pytest.mark.parametrize("flow", ["in_a_body", "in_rounds"])
def test_a_repeated_command_doesnt_answer_the_next_question(headrace, client, flow):
    run = client.start(flow)
    asked(run, 1)
    first = command_in(headrace("status", run.id).out)
    assert headrace("answer", run.id, "refund", "yes").out == "accepted\n"
    second = asked(run, 2)
    repeats = [("answer", run.id, "refund"), ("answer", run.id), ("signal", run.id, "refund")]
    repeats += [("answer", run.id, second.node)] * (flow == "in_rounds")
    for words in (first, ("signal", *first[1:])):
        same, other = headrace(*words, "yes"), headrace(*words, "no", "--json")
        assert (same.code, same.out) == (0, "duplicate\n")
        assert (other.code, json.loads(other.out)) == (1, {"id": run.id, "verdict": "closed", "won": True})
    for words in (*repeats, (*first[:2], "refund@00000000")):
        refused = headrace(*words, "yes")
        assert ("ambiguous_signal" if words in repeats else "answer_not_open") in refused.err
        assert "Refund order 2?" in refused.err
        assert command_in(refused.err) == ["answer", run.id, second.question]
    assert headrace(*command_in(refused.err), "no").out == "accepted\n"
    assert run.result(10) == [True, False]
    assert "answer_not_open" in headrace("answer", run.id, "refund", "no").err
    assert headrace(*first, "yes").out == headrace("answer", run.id, second.question, "no").out == "duplicate\n"


def test_a_token_of_an_earlier_round_is_a_duplicate_with_its_value(client):
    token = asked(run := client.start("in_rounds"), 1).token
    assert client.complete(token, True) == "accepted"
    asked(run, 2)
    assert [client.complete(token, value) for value in (True, False, 1)] == ["duplicate", "closed", "closed"]


def test_a_late_answer_is_told_of_a_timeout_or_a_cancellation(headrace, client):
    first = asked(run := client.start("after_timeouts", timeout=1.5), 1)
    second = asked(run, 2)
    run.cancel()
    eventually(run.done)
    for wait, why in ((first, "timed out"), (second, "cancelled")):
        late = headrace("answer", run.id, wait.question, "yes")
        assert (late.code, late.out, why in late.err) == (1, "closed\n", True)
    assert [event.kind for event in run.events()] == ["start", "cancel"]


def test_what_won_in_an_earlier_round_is_masked(headrace, client):
    first = asked(run := client.start("logging_in"), 1)
    run.signal("password", "hunter2-hunter2")
    asked(run, 2)
    lost = headrace("answer", run.id, first.question, "other", "--json")
    assert (json.loads(lost.out)["verdict"], "hunter2" in lost.out + lost.err) == ("closed", False)


def test_a_parent_gives_the_command_for_its_childs_question(headrace, client):
    run = client.start("parent")
    command = command_in(eventually(lambda: "yes|no" in (out := headrace("status", run.id).out) and out))
    for words in ((), ("refund",), command[2:]):
        assert command_in(headrace("answer", run.id, *words, "yes").err) == command


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Order:
    amount: float
    colour: Colour
    note: str = ""


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        (Colour, "red|green"),
        (Literal["it's", "$(id)\n\x1b\u202e", 3], r""""it's"|"$(id)\n\u001b\u202e"|3"""),
        (Order, '{"amount": <number>, "colour": "red"|"green"}'),
        (int | None, "VALUE"),
    ],
)
def test_a_command_ends_in_one_harmless_word_that_outlines_the_answer(kind, shown):
    word = placeholder(hr.Waiting("person", schema=Checker(kind).schema()))
    assert subprocess.check_output(["sh", "-c", f"printf %s {word}"], text=True) == shown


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
        assert answer(first.question, True).json() == {"verdict": "duplicate"}
        assert answer(first.question, False).json() == {"verdict": "closed", "won": True}
        for name, code in (("refund", "ambiguous_signal"), ("refund@00000000", "answer_not_open")):
            error = (refused := answer(name, True)).json()["error"]
            assert (error["code"], "Refund order 2?" in error["message"]) == (code, True)
            assert "hunter2" not in refused.text
        assert answer(error["data"]["open"][0]["question"], False).json() == {"verdict": "accepted"}
    assert run.result(10) == [True, False]


def test_the_id_of_a_stored_message_answers_its_conversation(headrace, app_name, redis_url, monkeypatch):
    app = hr.App(app_name)

    @app.flow
    async def chat():
        await hr.receive("say", str)
        return [await hr.ask("refund", "Refund order 1?", bool), await hr.receive("say", str)]

    monkeypatch.setenv("HEADRACE_URL", redis_url)
    monkeypatch.setenv("HEADRACE_APP_NAME", app_name)
    with app.serve(redis_url) as client:
        question = asked(run := client.send("ada", chat, "say", "hello"), 1).question
    with app.connect(redis_url) as client:
        stored = client.send("ada", chat, "say", "well?").id
    assert stored != run.id
    assert headrace("answer", stored, question, "yes").out == "queued\n"
    with app.serve(redis_url) as client:
        assert client.get(run.id).result(10) == [True, "well?"]
