from datetime import UTC, datetime
from typing import Literal

import pytest

import headrace as hr
from headrace_broker.batch import Batch
from headrace_core import names
from headrace_core.messages import Signal
from headrace_core.packing import pack
from tests.support.stage import refusal
from tests.support.waiting import eventually


@pytest.fixture
def gated(app):
    @app.flow
    def gated(timeout: float | None = None):
        with hr.in_order():
            hr.wait_for("first")
            return hr.wait_for("amount", int, timeout=timeout)

    return gated


def test_a_sleep_never_ends_early(app, everywhere):
    @app.flow
    def nap(until: datetime):
        with hr.in_order():
            hr.sleep(until=until)
            hr.sleep(0.02)

    began = everywhere.now()
    everywhere.execute(nap, datetime.fromtimestamp(began + 0.02, UTC))
    assert everywhere.now() - began >= 0.0399


def test_catch_sees_a_planned_sleep_that_is_no_length_of_time(app, stage):
    @app.flow
    def nap(kind: str):
        sleeps = {"neither": hr.sleep, "both": lambda: hr.sleep(1, until=datetime.now(UTC))}
        return hr.catch(sleeps.get(kind, lambda: hr.sleep(hr.apply(int, "-1"))), lambda failure: failure.code)

    assert stage.execute(nap, "negative") == "invalid_deadline"
    assert stage.failure(stage.start(nap, "neither")).code == "missing_deadline"
    assert stage.failure(stage.start(nap, "both")).code == "ambiguous_deadline"


def test_a_signal_may_come_early_and_the_first_one_wins(everywhere, gated):
    run = everywhere.start(gated)
    assert [wait.name for wait in everywhere.waits(run, "signal")] == ["first"]
    assert run.status().state == "waiting"
    assert [run.signal("amount", 1), run.signal("amount", 1), run.signal("first")] == [
        "accepted",
        "duplicate",
        "accepted",
    ]
    assert run.result(20) == 1


def test_a_signal_that_loses_to_another_value_is_closed_and_says_what_won(stage, gated):
    run = stage.start(gated)
    assert [run.signal("amount", 1), run.signal("amount", 1.0)] == ["accepted", "duplicate"]
    losers = [run.signal("amount", 2), run.signal("amount", "many"), stage.client.fail(run.token("amount"), "no")]
    assert [run.signal("first", {"a": 1, "b": 2}), run.signal("first", {"b": 2, "a": 1})] == ["accepted", "duplicate"]
    assert run.result(20) == 1
    losers.append(run.signal("amount", 3))
    assert [(verdict, verdict.won) for verdict in losers] == [("closed", 1)] * 4


def test_an_answer_that_loses_to_a_failure_is_told_so(app, virtual):
    run = virtual.start(app.flow(lambda: hr.ask("ship", "Ship?", bool), name="asking"))
    token, client = run.token("ship"), virtual.client
    assert [client.fail(token, "no stock"), client.fail(token, "no stock")] == ["accepted", "duplicate"]
    assert client.complete(token, True).won.message == client.fail(token, "closed down").won.message == "no stock"


def test_a_wrongly_typed_or_named_signal_is_refused_to_its_sender(stage, gated):
    run = stage.start(gated)
    assert refusal(run.signal, "amount", "many") == refusal(run.signal, "nonesuch") == "invalid_signal"
    run.signal("first")
    assert refusal(run.signal, "amount", [1]) == "invalid_signal"
    run.signal("amount", 3)
    assert run.result(20) == 3


def test_a_wait_times_out_and_is_then_closed_until_a_retry(stage, gated):
    run = stage.start(gated, 0.05)
    run.signal("first")
    assert stage.failure(run).code == "wait_timed_out"
    assert run.signal("amount", 1) == "closed"
    run.retry()
    assert stage.failure(run).code == "wait_timed_out"


def test_a_signal_that_races_its_timeout_has_one_winner(threaded, gated):
    for step in range(1, 12):
        run = threaded.start(gated, step / 5000)
        run.signal("first")
        if run.signal("amount", 1) == "accepted":
            assert run.result(20) == 1
        else:
            assert threaded.failure(run).code == "wait_timed_out"


def test_a_signal_that_is_in_the_store_in_time_beats_a_timeout_that_is_noticed_with_it(virtual, gated):
    run = virtual.start(gated, 5)
    run.signal("first")
    send(virtual, Signal(run.id, "", "one", "amount", "", pack(7)))
    virtual.client.connection.time += 60
    assert run.result(0) == 7


def test_a_token_can_be_completed_before_its_wait_begins(app, stage):
    @app.action
    def call_back(token: str) -> str:
        return stage.client.complete(token, 42, name="hook")

    @app.flow
    def order():
        token = hr.token("hook")
        with hr.after(verdict := call_back(token)):
            return verdict, hr.wait_for(token=token, type=int)

    assert stage.execute(order) == ("accepted", 42)


def test_a_token_is_refused_if_it_is_altered_or_for_another_wait(stage, gated):
    run = stage.start(gated)
    (wait,) = stage.waits(run, "signal")
    altered = wait.token[:-4] + ("AAAA" if wait.token[-4:] != "AAAA" else "BBBB")
    assert refusal(stage.client.complete, altered) == refusal(stage.client.complete, "?") == "token_invalid"
    assert refusal(stage.client.complete, wait.token, name="amount") == "deferred_mismatch"
    assert stage.client.fail(wait.token, KeyError("no")) == "accepted"
    assert stage.failure(run).type == "KeyError"


def test_waiting_on_another_runs_token_fails_past_any_catch(app, stage, gated):
    @app.flow
    def borrower(token: str):
        return hr.catch(lambda: hr.wait_for(token=token), lambda _: "caught")

    owner = stage.start(gated)
    assert stage.failure(stage.start(borrower, owner.token("first"))).code == "foreign_execution"
    owner.cancel()


def test_each_leg_has_its_own_token_and_their_shared_name_is_refused(app, stage):
    @app.action
    def hand_out(x: int, token: str):
        stage.client.complete(token, x * 2)

    def leg(x):
        with hr.after(hand_out(x, hr.token("hook"))):
            return hr.wait_for("hook", int)

    @app.flow
    def fan():
        with hr.after(hr.wait_for("go")):
            return hr.each([1, 2, 3], leg)

    run = stage.start(fan)
    assert refusal(run.signal, "hook", 1) == refusal(run.token, "hook") == "ambiguous_signal"
    run.signal("go")
    assert run.result(20) == [2, 4, 6]


@pytest.fixture
def summing(app):
    @app.flow
    def summing(seen: list):
        return seen if len(seen) == 2 else summing.to([*seen, hr.wait_for("number", int)])

    return summing


def test_a_token_belongs_to_its_round(stage, summing):
    run = stage.start(summing, [])
    (wait,) = stage.waits(run, "signal")
    assert [stage.client.complete(wait.token, 1), stage.client.complete(wait.token, 9)] == ["accepted", "closed"]
    run.signal("number", 2)
    assert run.result(20) == [1, 2]


def test_a_signal_that_is_delivered_twice_settles_one_rounds_wait(stage, summing):
    run = stage.start(summing, [])
    for _ in range(2):
        send(stage, Signal(run.id, "", "same", "number", "", pack(1)))
    run.signal("number", 2)
    assert run.result(20) == [1, 2]


def test_an_unused_signal_waits_for_a_later_round(app, stage, gated):
    @app.flow
    def before():
        with hr.after(hr.wait_for("go")):
            return gated.to()

    run = stage.start(before)
    for name, value in [("amount", 5), ("first", None), ("go", None)]:
        assert run.signal(name, value) == "accepted"
    assert run.result(20) == 5


@pytest.fixture
def review(app):
    @app.flow
    def review(timeout: float | None = None):
        with hr.after(hr.wait_for("go")):
            prompt = hr.apply(str.upper, "which?")
            return hr.ask("pick", prompt, Literal["a", "b"], attempts=2, timeout=timeout)

    return review


def test_an_answer_comes_after_its_question_and_a_wrong_one_spends_an_attempt(stage, review):
    run = stage.start(review)
    assert refusal(run.signal, "pick", "a") == "answer_not_open"
    run.signal("go")
    (first,) = stage.waits(run, "person")
    assert (first.prompt, first.schema["enum"]) == ("WHICH?", ["a", "b"])
    assert refusal(stage.client.complete, first.token, "c") == "invalid_signal"
    assert refusal(stage.client.complete, first.token, "a") == "answer_not_open"
    assert stage.client.complete(run.token("pick"), "b") == "accepted"
    assert run.result(20) == "b"


def test_a_question_fails_when_its_attempts_or_its_time_run_out(stage, review):
    run, hurried = stage.start(review), stage.start(review, 0.01)
    for each in (run, hurried):
        each.signal("go")
    assert [refusal(run.signal, "pick", 1) for _ in range(2)] == ["invalid_signal"] * 2
    assert (stage.failure(run).code, stage.failure(hurried).code) == ("ask_rejected", "wait_timed_out")
    run.retry()
    stage.client.complete(stage.waits(run, "person")[0].token, "a")
    assert run.result(20) == "a"


def send(stage, message):
    batch = Batch()
    batch.sends[names.partition(message.run)].append(pack(message))
    stage.client.connection.store.write(batch)


@pytest.mark.parametrize("style", ["async", "rounds"])
def test_an_answer_that_waited_in_the_store_does_not_answer_a_later_question(app, style, tmp_path):
    @app.flow
    async def in_turn():
        return [await hr.ask("refund", f"Refund {order}?", bool) for order in (7, 8)]

    @app.flow
    def in_rounds(answers: tuple[bool, ...] = ()):
        if len(answers) == 2:
            return list(answers)
        answer = hr.ask("refund", f"Refund {7 + len(answers)}?", bool)
        return in_rounds.to(hr.apply(lambda last: (*answers, last), answer))

    def question(prompt):
        return eventually(lambda: [wait for wait in run.status().waiting if wait.prompt == prompt])[0]

    url = f"sqlite:///{tmp_path / 'store.db'}"
    with app.connect(url) as client:
        run = client.start(in_turn if style == "async" else in_rounds)
        assert run.signal("refund", False) == "queued"
        with app.serve(url):
            question("Refund 7?")
        assert [run.signal("refund", True) for _ in range(3)] == ["queued"] * 3
        with app.serve(url):
            question("Refund 8?")
            assert run.signal("refund", False) == "accepted"
            assert run.result(20) == [True, False]


def test_a_signal_for_an_earlier_round_of_a_finished_loop_is_closed(app, everywhere):
    @app.flow(max_rounds=10)
    def loop(n: int) -> int:
        return loop.to(hr.wait_for("go", int)) if n else 0

    run = everywhere.start(loop, 1)
    assert (run.signal("go", 0), run.result(), run.signal("go", 0)) == ("accepted", 0, "closed")
