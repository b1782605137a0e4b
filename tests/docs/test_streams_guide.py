"""The guides' recipes for reading streams, on a real store."""

import asyncio
import json
import re
import runpy
import threading

import pytest
from fastapi.testclient import TestClient

import headrace as hr
from headrace.cli.progress.report import View
from headrace.cli.target import Target
from tests.docs.test_python_blocks import ROOT, blocks


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", url := f"sqlite:///{tmp_path / 'store.db'}")
    return url


@pytest.fixture
def page(url, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    (tmp_path / "page.py").write_text("\n".join(blocks(ROOT / "docs/streams.md", "python")))
    return runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")


def test_the_endpoint_streams_and_resumes(page, url):
    def read(headers):
        text = web.get(f"/runs/{run.id}/stream", headers=headers).text
        assert text.endswith("event: end\ndata: succeeded\n\n")
        event = rf"data: (.*)\nid: {run.id}:(\d+)\n\n"
        return [(id, json.loads(data)["value"]) for data, id in re.findall(event, text)]

    with page["app"].serve(url) as client, TestClient(page["api"]) as web:
        run = client.start("essay", "mills")
        assert read({}) == [("0", "On "), ("1", "mills"), ("2", {"length": 8})]
        assert read({"Last-Event-ID": f"{run.id}:1"}) == [("2", {"length": 8})]
        earlier, run = run, client.start("essay", "weirs")
        for last in (f"{earlier.id}:1", "1", f"{run.id}:-1"):
            assert read({"Last-Event-ID": last}) == [("0", "On "), ("1", "weirs"), ("2", {"length": 8})]
        assert web.get("/runs/unknown/stream").status_code == 404


def test_the_endpoints_take_a_question_to_the_browser_and_its_answer_back(page, url):
    shown = []

    async def browser(scope, receive, send):
        async def watched(message):
            for cards in map(json.loads, re.findall(rb"event: questions\ndata: (.*)", message.get("body", b""))):
                shown.append([card["prompt"] for card in cards])
                for card in cards:
                    await asyncio.to_thread(web.post, "/answers", json={"token": card["token"], "approved": True})
            await send(message)

        await page["api"](scope, receive, watched)

    with page["app"].serve(url) as client, TestClient(browser) as web:
        run = client.with_options(deadline=20).start("publish", "mills")
        web.get(f"/runs/{run.id}/stream")
        assert (shown[-2:], run.result()) == ([["Publish on mills?"], []], True)
        assert web.post("/answers", json={"token": "made up", "approved": True}).status_code == 409


def test_the_endpoint_has_the_browser_come_back_to_a_held_run(page, url):
    released = threading.Event()
    pay = page["app"].action(lambda: released.wait(20), name="pay", tier="irreversible", timeout=0.1)

    @page["app"].flow
    async def checkout() -> None:
        await hr.emit("paying")
        await pay()
        await hr.emit("paid")

    with page["app"].serve(url) as client, TestClient(page["api"]) as web:
        run = client.start(checkout)
        held = web.get(f"/runs/{run.id}/stream").text
        released.set()
        assert ("event: held" in held, "retry: 5000" in held, "event: end" in held) == (True, True, False)
        run.settle("root.pay", True)
        run.retry()
        rest = web.get(f"/runs/{run.id}/stream", headers={"Last-Event-ID": f"{run.id}:0"}).text
        assert ("paying" in rest, '"paid"' in rest, "event: end\ndata: succeeded" in rest) == (False, True, True)


@pytest.mark.parametrize("followed", [False, True])
def test_a_conversation_is_held_only_while_it_keeps_its_key(page, url, followed):
    released = threading.Event()
    pay = page["app"].action(lambda: released.wait(20), name="pay", tier="irreversible", timeout=0.1)

    @page["app"].flow
    async def chat() -> None:
        if await hr.receive("say", str) == "pay":
            await pay()

    def advice():
        return "\n".join(View.of(client.connection, run.id).failure(Target()))

    with page["app"].serve(url) as client, TestClient(page["api"]) as web:
        run = client.send("ada", chat, "say", "pay")
        held = web.get(f"/runs/{run.id}/stream").text
        released.set()
        assert "event: held" in held
        assert "then retry" in advice()
        if followed:
            client.send("ada", chat, "say", "well?")
        run.cancel()
        last = f"successor\ndata: {run.status().successor}" if followed else "end\ndata: failed"
        assert web.get(f"/runs/{run.id}/stream").text.endswith(f"event: {last}\n\n")
        if followed:
            assert ("settle" in advice(), "retry" in advice().lower()) == (True, False)
            run.settle("root.pay", True)
            assert (run.status().successor in advice(), "retry" in advice().lower()) == (True, False)


def test_the_endpoint_keeps_a_quiet_stream_open(page, url, monkeypatch):
    monkeypatch.setattr("fastapi.routing._PING_INTERVAL", 0.01)

    @page["app"].flow
    def quiet() -> None:
        return hr.wait_for("go")

    async def signal_on_a_comment(scope, receive, send):
        async def watched(message):
            if message.get("body", b"").startswith(b":"):
                run.signal("go")
            await send(message)

        await page["api"](scope, receive, watched)

    with page["app"].serve(url) as client, TestClient(signal_on_a_comment) as web:
        run = client.with_options(deadline=20).start(quiet)
        assert web.get(f"/runs/{run.id}/stream").text.endswith("data: succeeded\n\n")


def test_replies_follow_a_message_to_the_successor(tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(ROOT / "docs/mailboxes.md", "python")))
    replies = runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")["replies"]
    app = hr.App("echoes")

    @app.flow
    async def echo() -> None:
        await hr.emit(said := await hr.receive("say", str))
        if said == "bye":
            await hr.receive("leave", bool)

    with app.serve(f"sqlite:///{tmp_path / 'store.db'}") as client:
        first = client.send("ada", echo, "say", "bye")
        run = client.send("ada", echo, "say", "late")
        assert run.id == first.id
        run.send("leave", True)
        assert [item.value for item in replies(client, run)] == ["bye", "late"]
