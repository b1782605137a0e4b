"""A secret inside an argument that is too large to preview is masked wherever else it turns up."""

import pytest

import headrace as hr
from headrace.ui import queries
from headrace_broker.blobs import Blobs
from tests.support.dashboard import dashboard, reached

SECRET = "hunter2-hunter2"


@pytest.fixture
def site(app_name, redis_url):
    app = hr.App(app_name)

    @app.action
    def log_in(config: dict, note: str = "") -> None:
        raise RuntimeError(f"denied for {config['password']}")

    @app.action
    def say(text: str) -> str:
        return text

    @app.action
    def load() -> dict:
        return {"db": large(app_name)}

    @app.flow
    def inner(text: str) -> str:
        return say(text)

    @app.flow
    def outer(config: dict) -> str:
        return inner.child(f"it is {config['password']}")

    @app.flow
    def loaded() -> None:
        return log_in(load()["db"])

    with app.serve(redis_url) as client, dashboard(client) as http:
        yield client, http


def large(filler):
    return {"password": SECRET, "filler": filler.ljust(300_000)}


def pages(http, run, node):
    paths = ("/", "/api/runs", "/run", "/api/run", "/run/node")
    return [http.get(path, params={"id": run, "node": node}).raise_for_status().text for path in paths]


def test_it_is_masked_in_a_failure_in_another_argument_and_in_searches(site, app_name):
    client, http = site
    run = reached(client.start("log_in", large(app_name), f"try {SECRET}"), "failed")
    for page in pages(http, run.id, run.nodes()[0].id):
        assert ("denied for" in page, SECRET in page) == (True, False)
    assert [len(client.runs(text=text)) for text in ("try", "try ***", SECRET)] == [1, 1, 0]
    assert client.runs(error=SECRET) == []


def test_it_is_masked_in_a_child(site, app_name):
    client, http = site
    child = reached(client.start("outer", large(app_name)), "succeeded").nodes()[0].child
    for page in pages(http, child, "say"):
        assert ("it is" in page, SECRET in page) == (True, False)


def test_it_is_masked_when_a_failed_call_took_it_from_a_result(site):
    client, http = site
    for page in pages(http, reached(client.start("loaded"), "failed").id, "log_in"):
        assert ("denied for" in page, SECRET in page) == (True, False)


def test_a_refresh_does_not_load_the_argument_again(site, app_name, monkeypatch):
    client, http = site
    run = reached(client.start("outer", large(app_name)), "succeeded")
    first, loads = http.get("/api/run", params={"id": run.id}).json(), []
    monkeypatch.setattr(Blobs, "stream", lambda _, digest: loads.append(digest))
    assert (http.get("/api/run", params={"id": run.id}).json(), loads) == (first, [])


def test_a_list_that_is_out_of_time_leaves_out_what_it_has_not_searched(site, app_name, monkeypatch):
    client, http = site
    monkeypatch.setattr(queries, "_SEARCH_SECONDS", -1)
    reached(client.start("outer", large(app_name)), "succeeded")
    reached(client.start("say", "hello"), "succeeded")
    listed = {run["flow"]: run["arguments"] for run in http.get("/api/runs").json()["items"]}
    left_out = {"arguments": "<not loaded>"}
    assert listed == {"say": {"text": "hello"}, "outer": left_out, "inner": left_out}
