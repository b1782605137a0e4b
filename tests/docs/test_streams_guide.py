"""The web endpoint of the streams guide, on a real store."""

import json
import re
import runpy

from fastapi.testclient import TestClient

from tests.docs.test_python_blocks import ROOT, blocks


def test_the_endpoint_streams_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", url := f"sqlite:///{tmp_path / 'store.db'}")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    (tmp_path / "page.py").write_text("\n".join(blocks(ROOT / "docs/streams.md", "python")))
    page = runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")

    def read(headers):
        text = web.get(f"/runs/{run.id}/stream", headers=headers).text
        assert text.endswith("event: end\ndata: succeeded\n\n")
        return [(id, json.loads(data)["value"]) for id, data in re.findall(r"id: (\d+)\ndata: (.*)\n\n", text)]

    with page["app"].serve(url) as client, TestClient(page["api"]) as web:
        run = client.start("essay", "mills")
        assert read({}) == [("0", "On "), ("1", "mills"), ("2", {"length": 8})]
        assert read({"Last-Event-ID": "1"}) == [("2", {"length": 8})]
        assert web.get("/runs/unknown/stream").status_code == 404
