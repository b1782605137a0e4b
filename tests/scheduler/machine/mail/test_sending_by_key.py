"""A key has one run at a time, and messages that a run leaves unread go to the next."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker import fleet
from headrace_scheduler.machine import delivering
from headrace_scheduler.machine.keys import sends
from tests.support.audit import coordinator_records
from tests.support.stage import refusal, unread
from tests.support.waiting import eventually

LARGE = "x" * 70_000


def test_a_key_has_one_unfinished_run_and_a_repeat_finds_the_run_that_had_it(everywhere, chat):
    client = everywhere.client

    def say(key, text, id=None):
        return client.with_options(message_id=id).send(key, chat, "say", text, count=2)

    first, other = say("ada", "a", "1"), say("bob", "x")
    assert say("ada", "a", "1").id == say("ada", LARGE, "2").id == first.id != other.id
    assert first.result(20) == ["a", LARGE]
    assert say("ada", LARGE, "2").id == first.id
    second = say("ada", "c")
    assert (say("ada", "d").result(20), say("bob", "y").result(20)) == (["c", "d"], ["x", "y"])
    assert {run.id for run in client.runs(chat)} == {first.id, second.id, other.id}


def test_a_refused_send_starts_nothing_and_does_not_spend_its_id(stage, chat):
    client = stage.client.with_options(message_id="1")
    assert refusal(client.send, "ada", chat, "say", 1, count=2) == "invalid_message"
    assert client.runs(chat) == []
    run = client.send("ada", chat, "say", "a", count=2)
    assert refusal(stage.client.send, "ada", chat, "say", 2, count=2) == "invalid_message"
    stage.client.send("ada", chat, "say", "b", count=2)
    assert run.result(20) == ["a", "b"]


def test_a_send_that_met_a_full_mailbox_can_be_repeated(virtual, gated, monkeypatch):
    monkeypatch.setattr(delivering, "MAX_UNREAD", 1)
    run, client = virtual.client.send("k", gated, "say", "a"), virtual.client.with_options(message_id="b")
    assert [refusal(client.send, "k", gated, "say", "b") for _ in range(2)] == ["mailbox_full"] * 2
    run.signal("go")
    later = client.send("k", gated, "say", "b")
    assert client.send("k", gated, "say", "b").id == later.id
    later.signal("go")
    assert (later.result(), unread(later)) == (("", "b"), [])


def test_a_run_that_read_some_hands_the_rest_to_a_successor(stage, gated):
    run, *_ = (stage.client.send("k", gated, "say", text, label=text[0]) for text in ("a", LARGE, "c"))
    heard = []
    for _ in range(3):
        run.signal("go")
        heard.append(run.result(20))
        assert unread(run) == []
        if successor := run.status().successor:
            run = stage.client.get(successor)
    assert (heard, successor) == ([("a", "a"), ("a", LARGE), ("a", "c")], None)


@pytest.mark.parametrize("ending", ["fails", "is cancelled", "reads none"])
def test_otherwise_the_rest_wait_for_the_next_send(app, virtual, ending):
    @app.flow
    def picky(reads: bool):
        return [hr.receive("n") for _ in range(3)] if reads else hr.wait_for("go")

    client = virtual.client
    old = client.send("k", picky, "n", 1, reads=False)
    client.send("k", picky, "n", 2, reads=False)
    {"fails": lambda: client.fail(old.token("go"), "no"), "is cancelled": old.cancel}.get(
        ending, lambda: old.signal("go")
    )()
    assert (old.done(), unread(old), len(client.runs(picky))) == (True, [1, 2], 1)
    new = client.send("k", picky, "n", 3, reads=True)
    assert (new.result(), unread(old), old.status().successor) == ([1, 2, 3], [], new.id)


def test_a_retry_reads_what_was_waiting_unless_another_run_has_the_key(virtual, gated):
    client = virtual.client
    run = client.send("k", gated, "say", "a")
    client.fail(run.token("go"), "no")
    run.retry()
    assert unread(run) == ["a"]
    client.fail(run.token("go"), "no")
    later = client.send("k", gated, "say", "b")
    assert (refusal(run.retry), unread(later)) == ("key_held", ["a", "b"])
    later.cancel()
    client.send("k", gated, "say", "c")
    while waiting := client.runs(gated, "waiting"):
        waiting[0].signal("go")
    assert run.retry() == "accepted"
    assert client.send("k", gated, "say", "d").id == run.id
    run.signal("go")
    assert run.result() == ("", "d")


def test_senders_that_race_the_ends_of_runs_lose_nothing_and_keep_their_order(app, threaded):
    @app.action
    def note(message: tuple[int, int]) -> None:
        threaded.log.append(message)

    one = app.flow(lambda: note(hr.receive("m", tuple[int, int])), name="one")
    client = threaded.client
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda sender: [client.send("k", one, "m", (sender, n)) for n in range(15)], range(4)))
    eventually(lambda: len(threaded.log) == 60)
    assert sorted(threaded.log, key=lambda message: message[0]) == [(s, n) for s in range(4) for n in range(15)]


def test_sends_with_no_scheduler_up_are_checked_and_delivered_in_order(app, chat, tmp_path):
    url = f"sqlite:///{tmp_path / 'store.db'}"
    with app.connect(url) as client:
        runs = [client.send("k", chat, "say", text, count=2) for text in "abcd"]
        assert refusal(client.send, "other", chat, "say", 5, count=2) == "invalid_message"
        with app.serve(url) as serving:
            assert runs[1].result(20) == ["a", "b"]
            eventually(lambda: len(serving.runs(chat, "succeeded")) == 2)
            assert sorted(run.result() for run in serving.runs(chat)) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("second", ["hears more", "times out"])
def test_a_message_that_a_successor_passes_over_goes_no_further(app, virtual, second, caplog):
    @app.flow
    def once():
        return hr.catch(lambda: hr.receive("say", str, timeout=60), lambda _: "silence")

    client = virtual.client
    first = client.send("k", once, "sya", "typo")
    client.send("k", once, "say", "a")
    successor = client.get(first.status().successor)
    client.send("k", once, "say", "b") if second == "hears more" else client.advance(61)
    assert (successor.done(), successor.status().successor, unread(successor)) == (True, None, ["typo"])
    assert any("messages left unread" in line and "sya" in line for line in caplog.messages)
    later = client.send("k", once, "say", "c")
    assert (later.result(), unread(later), len(client.runs(once))) == ("c", [], 3)


def test_a_message_that_is_passed_over_strands_no_other(virtual, gated):
    client = virtual.client
    client.send("k", gated, "sya", "typo")
    client.send("k", gated, "say", "a")
    client.find("k", gated).signal("go")
    for text in "bcd":
        client.send("k", gated, "say", text)
    heard = []
    for _ in range(3):
        (run := client.find("k", gated)).signal("go")
        heard.append(run.result()[1])
    last = client.send("k", gated, "say", "e")
    last.signal("go")
    assert (heard, last.result()[1], unread(last), client.find("k", gated)) == (list("bcd"), "e", ["typo"], None)


def test_a_send_does_not_wait_for_the_lease_of_a_dead_scheduler_to_end(app, chat, tmp_path):
    url = f"sqlite:///{tmp_path / 'store.db'}"
    with app.connect(url) as client:
        store = client.connection.store
        client.send("k", chat, "say", "a", count=2)
        store.renew("killed", fleet.LEASE_SECONDS - 2, fleet.advertise("scheduler"))
        run = client.send("k", chat, "say", "b", count=2)
        assert "killed" in fleet.live_members(store)
        store.renew("killed", 0)
        with app.serve(url):
            assert run.result(20) == ["a", "b"]


def test_a_successor_exists_from_the_commit_that_names_it(app, gated, monkeypatch):
    with Engine(app) as engine:
        run, _ = (engine.send("k", gated, "say", text) for text in "ab")
        scheduler, found = engine.connection._scheduler, []
        turn = scheduler.turn

        def looking(**options):
            if successor := run.status().successor:
                found.append((engine.get(successor).id, engine.find("k", gated).id))
            return turn(**options)

        monkeypatch.setattr(scheduler, "turn", looking)
        run.signal("go")
        assert set(found) == {(run.status().successor,) * 2}


def test_a_send_after_a_cancel_starts_a_new_run_once_the_old_one_has_ended(app, threaded):
    paying, paid = threading.Event(), threading.Event()

    @app.action(tier="irreversible")
    def pay():
        paying.set()
        assert paid.wait(20)

    @app.flow
    async def chat(topic: str):
        if (said := await hr.receive("say", str)) == "pay":
            await pay()
        return [len(topic), said, await hr.receive("say", str)]

    client = threaded.client
    old = client.send("ada", chat, "say", "pay", topic="")
    assert paying.wait(20)
    assert old.cancel() == "accepted"
    for text in ("one", "two"):
        client.send("ada", chat, "say", text, topic="." * 70_000)
    assert old.status().successor is None
    paid.set()
    assert threaded.cancelled(old)
    assert client.get(old.status().successor).result(20) == [70_000, "one", "two"]


@pytest.fixture
def in_doubt(app, virtual):
    """A conversation that has failed with an unknown outcome."""
    wire = app.action(lambda: virtual.take(90), name="wire", tier="irreversible", timeout=60)

    @app.flow
    async def talk(history: list[str]):
        if (said := await hr.receive("say", str)) == "bye":
            return [text[:5] for text in history]
        if said == "pay":
            await wire()
        return talk.to([*history, said])

    def say(text):
        return virtual.client.send("ada", talk, "say", text, history=[LARGE])

    say("hi")
    run = say("pay")
    assert virtual.failure(run).code == "outcome_unknown"
    return run, say


@pytest.mark.parametrize("sent", ["before", "after"])
def test_a_conversation_goes_on_once_its_unknown_outcome_is_settled(virtual, in_doubt, sent):
    run, say = in_doubt
    if sent == "after":
        run.settle("wire", None)
    assert virtual.client.find("ada", "talk").id == say("well?").id == say("hello").id == run.id
    virtual.client.advance(sends.HOLD_SECONDS - 60)
    run.settle("wire", None)
    run.retry()
    virtual.client.advance(120)
    assert (say("bye").result(), run.status().successor) == (["xxxxx", "hi", "pay", "well?", "hello"], None)


@pytest.mark.parametrize("sent", ["meanwhile", "later"])
@pytest.mark.parametrize("until", ["time is up", "cancel"])
def test_a_conversation_that_nobody_retries_makes_way_for_a_new_one(virtual, in_doubt, until, sent):
    run, say = in_doubt
    if sent == "meanwhile":
        say("well?"), say("bye")
    if until == "cancel":
        assert [run.cancel(), run.cancel()] == ["accepted", "closed"]
    else:
        virtual.client.advance(sends.HOLD_SECONDS + 1)
    if sent == "later":
        say("well?"), say("bye")
    assert virtual.client.get(run.status().successor).result() == ["xxxxx", "well?"]


def test_a_conversation_that_is_settled_and_left_lets_go_of_its_key(virtual, in_doubt):
    run, _ = in_doubt
    run.settle("wire", None)
    assert coordinator_records(store := virtual.client.connection.store, "key:")
    virtual.client.advance(sends.HOLD_SECONDS)
    assert virtual.client.find("ada", "talk") is None
    assert coordinator_records(store, "key:") == []


@pytest.fixture
def broken(app, virtual, monkeypatch):
    """A conversation that a bug has failed, and whose flow keeps its key for ten minutes."""
    monkeypatch.setenv("TYPO", "oops")

    @app.flow(keep_key_after_failure=600)
    async def talk(history: list[str]):
        if (said := await hr.receive("say", str)) == "bye":
            return history
        if said == os.environ["TYPO"]:
            raise NameError("repyl")
        return talk.to([*history, said])

    def say(text):
        return virtual.client.send("ada", talk, "say", text, history=[])

    say("hi")
    virtual.failure(run := say("oops"))
    assert say("well?").id == say("bye").id == virtual.client.find("ada", talk).id == run.id
    virtual.client.advance(590)
    assert (run.status().held, run.status().hold_ended) == (True, False)
    return run


def test_a_flow_may_keep_its_key_for_a_retry_after_any_failure(virtual, broken, monkeypatch):
    broken.retry()  # too soon, so it is held anew
    virtual.failure(broken)
    virtual.client.advance(590)
    monkeypatch.setenv("TYPO", "")
    broken.retry()
    assert broken.result() == ["hi", "oops", "well?"]
    assert (broken.status().held, broken.status().successor) == (False, None)


@pytest.mark.parametrize("until", ["time is up", "cancel"])
def test_a_key_that_was_kept_after_a_failure_goes_on_without_a_retry(virtual, broken, until):
    broken.cancel() if until == "cancel" else virtual.client.advance(11)
    status = broken.status()
    assert (status.held, status.hold_ended, virtual.client.get(status.successor).result()) == (False, True, ["well?"])


def test_a_refused_first_message_holds_no_key(app, virtual):
    @app.flow(keep_key_after_failure=600)
    async def talk():
        return await hr.receive("say", str)

    assert refusal(virtual.client.send, "ada", talk, "say", 1) == "invalid_message"
    assert virtual.client.send("ada", talk, "say", "hi").result() == "hi"


@pytest.mark.parametrize("given", [True, 0, "1h"])
def test_a_key_is_kept_for_a_duration(app, given):
    with pytest.raises(hr.HeadraceError, match="keep_key_after_failure"):
        app.flow(keep_key_after_failure=given)(lambda: None)
