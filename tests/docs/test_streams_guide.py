"""The guides' recipes for reading streams, on a real store."""

import json
import re
import runpy

from fastapi.testclient import TestClient

import headrace as hr
from tests.docs.test_python_blocks import ROOT, blocks


def test_the_endpoint_streams_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", url := f"sqlite:///{tmp_path / 'store.db'}")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    (tmp_path / "page.py").write_text("\n".join(blocks(ROOT / "docs/streams.md", "python")))
    page = runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")

    def read(headers):
        text = web.get(f"/runs/{run.id}/stream", headers=headers).text
        assert text.endswith("event: end\ndata: succeeded\n\n")
        event = rf"id: {run.id}:(\d+)\ndata: (.*)\n\n"
        return [(id, json.loads(data)["value"]) for id, data in re.findall(event, text)]

    with page["app"].serve(url) as client, TestClient(page["api"]) as web:
        run = client.start("essay", "mills")
        assert read({}) == [("0", "On "), ("1", "mills"), ("2", {"length": 8})]
        assert read({"Last-Event-ID": f"{run.id}:1"}) == [("2", {"length": 8})]
        earlier, run = run, client.start("essay", "weirs")
        for last in (f"{earlier.id}:1", "1", f"{run.id}:-1"):
            assert read({"Last-Event-ID": last}) == [("0", "On "), ("1", "weirs"), ("2", {"length": 8})]
        assert web.get("/runs/unknown/stream").status_code == 404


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
