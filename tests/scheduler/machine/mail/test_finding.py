"""Finding the run that has a key."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from headrace.store import reader
from tests.support.stage import refusal
from tests.support.waiting import eventually


def test_a_keys_run_is_found_while_it_is_unfinished(app, everywhere, gated):
    client = everywhere.client
    assert client.find("k", gated) is None
    first, _ = (client.send("k", gated, "say", text) for text in "ab")
    assert client.find("k", gated).id == client.find("k", "gated").id == first.id
    assert asyncio.run(app.destinations.current().async_client.find("k", gated)).id == first.id
    assert client.find("other", gated) is None
    first.signal("go")
    first.result(20)
    eventually(lambda: client.find("k", gated).id == first.status().successor)
    second = client.find("k", gated)
    second.signal("go")
    assert (second.result(20), client.find("k", gated), len(client.runs(gated))) == (("", "b"), None, 2)


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_a_send_is_found_before_any_scheduler_has_seen_it(app, chat, redis_url, tenant):
    with app.connect(redis_url) as client:
        sender = client.with_options(tenant=tenant) if tenant else client
        first, _ = (sender.send("k", chat, "say", text, count=2) for text in "ab")
        found = client.find("k", chat)
        assert (found.id, client.find("other", chat)) == (first.id, None)
        with app.serve(redis_url):
            assert found.result(20) == ["a", "b"]
            eventually(lambda: client.find("k", chat) is None)


def test_a_send_that_is_found_early_streams_from_the_run_that_gets_it(app, redis_url):
    @app.flow
    async def parrot():
        if (said := await hr.receive("say", str)) == "bad":
            raise ValueError(said)
        await hr.emit(said)

    with app.connect(redis_url) as client:
        with app.serve(redis_url) as serving:
            failed = serving.send("k", parrot, "say", "bad")
            eventually(lambda: failed.status().state == "failed")
        assert client.find("k", parrot) is None
        client.send("k", parrot, "say", "hi")
        found = client.find("k", parrot)
        with ThreadPoolExecutor(1) as pool:
            heard = pool.submit(lambda: [item.value for item in found.stream()])
            with app.serve(redis_url):
                assert heard.result(20) == ["hi"]


def test_find_asks_a_scheduler_when_too_many_runs_are_queued(app, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_ARRIVING", 2)
    release = threading.Event()
    block = app.action(lambda: release.wait(30), name="block")
    busy = app.flow(lambda: [block(), hr.receive("say", str)], name="busy")
    with app.connect(url := f"sqlite:///{tmp_path / 'store.db'}") as client:
        runs = {key: client.send(key, busy, "say", "hi") for key in "abcd"}
        assert (client.find("d", busy).id, refusal(client.find, "a", busy)) == (runs["d"].id, "no_scheduler")
        with app.serve(url):
            eventually(client.connection.has_scheduler)
            found = client.find("a", busy).id, client.find("other", busy)
            release.set()
    assert found == (runs["a"].id, None)


def test_a_failed_run_that_keeps_messages_for_its_key_is_not_found(virtual, gated):
    client = virtual.client
    run = client.send("k", gated, "say", "a")
    client.fail(run.token("go"), "no")
    assert client.find("k", gated) is None
    run.retry()
    assert client.find("k", gated).id == run.id
    run.signal("go")
