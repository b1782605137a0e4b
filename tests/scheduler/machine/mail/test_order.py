"""Once `client.send` has returned, its message is ahead of all that follows, even if no scheduler has seen it."""

import pytest

import headrace as hr
from headrace.starts.places import keep_places
from headrace_broker import fleet
from headrace_core.messages import Expect, unpack_event
from headrace_scheduler import stepper
from headrace_scheduler.machine.keys import expected
from tests.support.absence import no_scheduler
from tests.support.stage import unread
from tests.support.waiting import eventually


@pytest.fixture
def refund(app):
    @app.flow
    async def refund(seconds: float = 3600):
        await hr.receive("open")
        return await hr.first(
            answered=lambda: hr.ask("ok", "Pay?", bool),
            signalled=lambda: hr.wait_for("go"),
            said=lambda: hr.receive("say", str),
            expired=lambda: hr.sleep(seconds),
        )

    return refund


def question(run):
    return eventually(lambda: [wait.token for wait in run.status().waiting if wait.reason == "person"])[0]


@pytest.mark.parametrize("tenant", [None, "acme"])
@pytest.mark.parametrize("later", ["answer", "signal", "message", "timeout"])
def test_a_stored_message_beats_what_comes_later(virtual, refund, later, tenant):
    engine = virtual.client
    run = engine.send("k", refund, "open", None)
    token = question(run)
    with no_scheduler(engine):
        engine.with_options(tenant=tenant).send("k", refund, "say", "no")
        engine.connection.time += 7200 if later == "timeout" else 1
        if later == "answer":
            engine.complete(token, True)
        elif later != "timeout":
            run.signal("go") if later == "signal" else run.send("say", "yes")
    assert run.result(0) == ("said", "no")
    if successor := run.status().successor:
        engine.get(successor).cancel()


@pytest.mark.parametrize("text", ["no", "no" * 50_000], ids=["small", "blob"])
def test_it_does_on_a_real_store(app, refund, store_url, text):
    with app.serve(store_url) as client:
        tokens = [question(client.send(key, refund, "open", None)) for key in range(3)]
    with app.connect(store_url) as client:
        runs = [client.send(key, refund, "say", text) for key in range(3)]
        assert [client.complete(token, True) for token in tokens] == ["queued"] * 3
        with app.serve(store_url):
            assert client.results(runs, 20) == [("said", text)] * 3


def test_a_timer_that_was_due_earlier_still_goes_first(virtual, refund):
    run = virtual.client.send("k", refund, "open", None, seconds=3)
    with no_scheduler(virtual.client):
        virtual.client.connection.time += 4
        virtual.client.send("k", refund, "say", "no")
    assert run.result(0) == ("expired", None)
    assert virtual.client.send("k", refund, "open", None).result(0) == ("said", "no")


@pytest.mark.parametrize("has_begun", [True, False])
@pytest.mark.parametrize("tenant", [None, "acme"])
def test_both_kinds_of_send_keep_one_order_whenever_the_scheduler_dies(virtual, chat, has_begun, tenant):
    sender = virtual.client.with_options(tenant=tenant)
    for steps in range(10):
        run = sender.send(steps, chat, "say", "a", count=7) if has_begun else None
        with no_scheduler(virtual.client, crash_after=steps):
            run = run or sender.send(steps, chat, "say", "a", count=7)
            for text in "bCdeFg":
                run.send("say", text) if text.isupper() else sender.send(steps, chat, "say", text, count=7)
        assert run.result(0) == list("abCdeFg")


@pytest.mark.parametrize("moves", [1, 512])
def test_it_beats_an_answer_whenever_the_scheduler_dies(virtual, refund, monkeypatch, moves):
    engine = virtual.client
    if not virtual._forgetful:  # A run that is loaded for each step needs more moves to get anywhere.
        monkeypatch.setattr(stepper, "MOVES_PER_RUN", moves)
    for steps in range(12):
        token = question(run := engine.send(steps, refund, "open", None))
        with no_scheduler(engine, crash_after=steps):
            engine.send(steps, refund, "say", "no")
            engine.complete(token, True)
        assert run.result(0) == ("said", "no")


def test_a_message_that_has_come_already_lets_no_later_one_pass(virtual, chat):
    engine = virtual.client
    run = engine.send("k", chat, "say", "a", count=4)
    with no_scheduler(engine):
        start = engine.send("k", chat, "say", "b", count=4).id
        (origin,) = engine.connection.runs.origins([start])
    with no_scheduler(engine):
        keep_places(engine.connection, [origin])
        run.send("say", "c")
        engine.send("k", chat, "say", "d", count=4)
    assert run.result(0) == list("abcd")


def test_a_refused_message_holds_nothing_up(virtual, refund):
    engine = virtual.client
    token = question(run := engine.send("k", refund, "open", None))
    with no_scheduler(engine):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("headrace.starts.keyed_sends._check_type", lambda *_: None)
            refused = engine.send("k", refund, "say", 5)
        engine.complete(token, True)
    assert (run.result(0), unread(run), virtual.failure(refused).code) == (("answered", True), [], "invalid_message")


@pytest.mark.parametrize("virtual", ["engine"], indirect=True)
@pytest.mark.parametrize("later", ["answer", "cancel", "timeout"])
def test_a_ping_that_is_lost_is_sent_again(virtual, refund, monkeypatch, later):
    """Its shard may lose its keys, or its `Pong` may come while the run is in the history database."""
    engine = virtual.client
    token = question(run := engine.send("k", refund, "open", None))
    with monkeypatch.context() as patch:
        patch.setattr(expected, "pass_ping_on", lambda *_: None)
        patch.setattr("headrace.starts.keyed_sends._check_type", lambda *_: None)
        with no_scheduler(engine):
            engine.send("k", refund, "say", 5)  # It is refused, so no message is left over.
            if later != "timeout":
                run.cancel() if later == "cancel" else engine.complete(token, True)
    if later == "cancel":
        with pytest.raises(hr.RunCancelled):
            run.result(7200)
    else:
        assert run.result(7200) == (("answered", True) if later == "answer" else ("expired", None))


def test_a_long_absence_is_made_up_for_in_few_steps(virtual, chat, commits):
    run = virtual.client.send("k", chat, "say", "0", count=200)
    with no_scheduler(virtual.client):
        for number in range(1, 200):
            virtual.client.send("k", chat, "say", str(number), count=200)
        commits.clear()
    assert (run.result(0), len(commits) < 100) == ([*map(str, range(200))], True)


def test_a_send_that_gets_a_receipt_keeps_no_place(virtual, chat, monkeypatch):
    store, written = virtual.client.connection.store, []
    write = store.write

    def watched(batch, **options):
        written.extend(type(unpack_event(data)) for inbox in batch.sends.values() for data in inbox)
        return write(batch, **options)

    monkeypatch.setattr(store, "write", watched)
    for text in "ab":
        virtual.client.send("k", chat, "say", text, count=2)
    assert written
    assert Expect not in written


def test_no_sender_waits_for_the_lease_of_a_dead_scheduler_to_end(app, refund, store_url):
    with app.serve(store_url) as client:
        token = question(client.send("k", refund, "open", None))
    with app.connect(store_url) as client:
        store, run = client.connection.store, client.find("k", refund)
        for send in (lambda: client.complete(token, True), lambda: run.signal("go"), lambda: run.send("other", 1)):
            store.renew("killed", fleet.LEASE_SECONDS - 2, fleet.advertise("scheduler"))
            assert (send(), "killed" in fleet.live_members(store)) == ("queued", True)
        store.renew("killed", 0)
        with app.serve(store_url):
            assert run.result(20) == ("answered", True)
