"""A run reads each of its messages once, in order."""

import headrace as hr
from headrace_scheduler.machine import delivering, mailbox
from tests.support.stage import refusal, unread

LARGE = "x" * 70_000


def test_messages_are_read_in_order_across_rounds_and_once_for_each_id(everywhere, chat):
    run = everywhere.start(chat, 4, delay=0.05)
    verdicts = [run.send("say", "a", id="1"), run.send("say", "a", id="1"), run.send("other", 5)]
    assert verdicts == ["accepted", "duplicate", "accepted"]
    assert refusal(run.send, "say", 7) == refusal(run.send, "", "a") == "invalid_message"
    for text in (LARGE, "c", "c"):
        run.send("say", text)
    assert run.result(20) == ["a", LARGE, "c", "c"]
    assert [run.send("say", "late"), run.send("say", "a", id="1")] == ["closed", "duplicate"]
    assert [(message.name, message.value, message.id) for message in run.status().unread] == [("other", 5, None)]


def test_receives_that_wait_together_are_served_in_turn_until_they_time_out(app, virtual):
    @app.flow
    def three():
        return hr.each(range(3), lambda _: hr.catch(lambda: hr.receive("n", int, timeout=5), lambda why: why.code))

    run = virtual.start(three)
    assert [(wait.reason, wait.name) for wait in run.status().waiting] == [("message", "n")] * 3
    run.send("n", 1), run.send("n", 2.0)
    assert run.result() == [1, 2, "wait_timed_out"]


def test_a_receive_that_loses_gives_its_message_back_in_its_place(app, virtual):
    @app.flow
    def race():
        with hr.in_order():
            hr.first(lambda: [hr.receive("say"), hr.wait_for("never")], lambda: hr.sleep(5))
            return hr.receive("say"), hr.first(lambda: hr.receive("say"), lambda: hr.receive("say"))

    run = virtual.start(race)
    for text in (LARGE, "b", "c", "d"):
        run.send("say", text)
    assert (run.result(), unread(run)) == ((LARGE, "b"), ["c", "d"])


def test_a_race_that_is_cancelled_leaves_its_messages_unread(app, virtual):
    run = virtual.start(app.flow(lambda: hr.first(lambda: [hr.receive("n"), hr.wait_for("never")]), name="race"))
    run.send("n", 1)
    assert (unread(run), run.cancel(), unread(run)) == ([], "accepted", [1])


def test_a_message_that_came_before_its_type_was_known_stays_unread_if_it_is_wrong(app, virtual, chat):
    @app.flow
    def later():
        with hr.after(hr.wait_for("go")):
            return app.flows["chat"].to(1)  # Its source doesn't tell which flow that is.

    run = virtual.start(later)
    run.send("say", 1), run.send("say", "one"), run.signal("go")
    assert (run.result(), unread(run)) == (["one"], [1])


def test_a_retry_neither_loses_a_message_nor_reads_it_twice(app, virtual):
    hold, flaky = virtual.step("hold", tier="compensable"), virtual.step("flaky", fails=1)

    @app.flow
    def job():
        with hr.in_order():
            kept = hr.receive("n")
            hold()
            return kept, hr.receive("n"), flaky()

    run = virtual.start(job)
    run.send("n", 1), run.send("other", 0), run.send("n", 2)
    virtual.failure(run)
    run.retry()
    assert (run.result(), unread(run)) == ((1, 2, "flaky"), [0])


def test_a_full_mailbox_refuses_and_only_the_latest_ids_are_remembered(virtual, gated, monkeypatch):
    monkeypatch.setattr(delivering, "MAX_UNREAD", 130)
    monkeypatch.setattr(mailbox, "REMEMBERED_IDS", 0)
    run = virtual.start(gated)
    assert {run.send("say", "hi", id=n) for n in range(130)} == {"accepted"}
    assert run.send("say", "hi", id=64) == "duplicate"
    assert refusal(run.send, "say", "hi", id=0) == "mailbox_full"
    run.cancel()


def test_an_id_cannot_be_used_again_for_another_message(app, everywhere):
    @app.flow
    def gated(label: str = ""):
        with hr.after(hr.wait_for("go")):
            return hr.receive("note")["a"], hr.receive("note")["a"]

    client = everywhere.client.with_options(message_id="1")
    run = client.send("k", gated, "note", {"a": 1, "b": LARGE})
    assert client.send("k", gated, "note", {"b": LARGE, "a": 1}, label="other").id == run.id
    assert [run.send("note", {"a": 2, "b": 3}, id="2"), run.send("note", {"b": 3, "a": 2}, id="2")] == [
        "accepted",
        "duplicate",
    ]
    for name, value in [("note", {"a": 5}), ("other", {"a": 1, "b": LARGE})]:
        assert refusal(client.send, "k", gated, name, value) == "message_id_conflict"
        assert refusal(run.send, name, value, id="2") == "message_id_conflict"
    run.signal("go")
    assert (run.result(20), unread(run)) == ((1, 2), [])
