import json
from itertools import islice

import headrace as hr
from headrace.testing import Engine
from tests.support.dashboard import dashboard, reached


def events(lines):
    event = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if name in ("id", "event", "data"):
            event[name] = json.loads(value) if name == "data" else value
        elif event and not line:
            yield event
            event = {}


def test_a_stream_is_served_as_it_grows_and_can_be_resumed(app_name, redis_url):
    app = hr.App(app_name)

    @app.flow
    def echo():
        hr.emit("two\n\nlines")
        hr.emit(hr.wait_for("word", str))

    with app.serve(redis_url) as client, dashboard(client) as http:
        run = client.start(echo)
        address = f"/api/run/stream?id={run.id}"
        with http.stream("GET", address) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            told = events(response.iter_lines())
            first = {"offset": 0, "node": "root.emit", "attempt": 1, "value": "two\n\nlines", "round": 1}
            assert next(told) == {"id": "0", "data": first}
            run.signal("word", "hi")
            rest = list(told)
        assert (rest[0]["data"]["value"], rest[1:]) == ("hi", [{"event": "end", "data": {"state": "succeeded"}}])
        for resumed in (http.get(address + "&after=0"), http.get(address, headers={"Last-Event-ID": "0"})):
            assert list(events(resumed.iter_lines())) == rest
        assert [http.get(address + tail).status_code for tail in ("&after=x", "x")] == [400, 404]


def test_a_conversation_that_is_held_does_not_end_its_stream(app_name):
    app = hr.App(app_name)

    @app.action(tier="irreversible")
    def pay() -> int:
        return "no number"

    @app.flow
    async def chat():
        await hr.emit(await hr.receive("say", str))
        await hr.emit(await pay())

    def told(run):
        assert [item.value for item in run.stream()]
        lines = http.get("/api/run/stream", params={"id": run.id}).iter_lines()
        return [each.get("event") or each["data"]["value"] for each in events(lines)]

    with Engine(app) as engine, dashboard(engine) as http:
        retried, forgotten = (engine.send(user, chat, "say", "hi") for user in ("ada", "bob"))
        assert told(retried) == told(forgotten) == ["hi", "held"]
        retried.settle("root.pay", result=7)
        retried.retry()
        assert told(retried) == ["hi", 7, "end"]
        engine.advance(3601)
        assert told(forgotten) == ["hi", "end"]


def test_a_stream_is_held_after_any_failure_only_if_its_flow_keeps_the_key(app_name):
    app = hr.App(app_name)

    async def chat():
        raise NameError(await hr.receive("say", str))

    def ending(run):
        assert list(run.stream()) == []
        return [each["event"] for each in events(http.get("/api/run/stream", params={"id": run.id}).iter_lines())]

    flows = app.flow(name="kept", keep_key_after_failure=60)(chat), app.flow(name="plain")(chat)
    with Engine(app) as engine, dashboard(engine) as http:
        kept, plain = (engine.send("ada", flow, "say", "hi") for flow in flows)
        assert (ending(kept), ending(plain)) == (["held"], ["end"])
        engine.advance(61)
        assert ending(kept) == ["end"]


def test_a_quiet_stream_keeps_sending_comments(app_name, redis_url, monkeypatch):
    monkeypatch.setattr("headrace.store.connection.Connection.look_seconds", 0.01)
    app = hr.App(app_name)

    @app.flow
    def quiet():
        return hr.wait_for("go")

    with app.serve(redis_url) as client, dashboard(client) as http:
        run = reached(client.start(quiet), "waiting")
        with http.stream("GET", f"/api/run/stream?id={run.id}") as response:
            assert list(islice(filter(None, response.iter_lines()), 5)) == [":"] * 5


def test_a_runs_page_shows_the_end_of_its_stream_without_secrets(app_name, redis_url):
    app = hr.App(app_name)

    @app.action
    def talk(password: str) -> None:
        for number in range(60):
            hr.context().emit(f"<b>line {number}, {password}")

    with app.serve(redis_url) as client, dashboard(client) as http:
        run = client.start(talk, "hunter2")
        run.result(20)
        page = http.get("/run", params={"id": run.id}).text
    assert [text in page for text in ("&lt;b&gt;line 10,", "line 59,", "the latest 50 of 60")] == [True] * 3
    assert [text in page for text in ("line 9,", "hunter2")] == [False] * 2


def test_a_retry_is_served_as_a_revision(app_name, redis_url):
    app = hr.App(app_name)

    @app.action(retry=hr.Retry(attempts=2, initial=0.01))
    def flaky():
        yield "word"
        assert hr.context().attempt == 2

    with app.serve(redis_url) as client, dashboard(client) as http:
        first, revision, second, _ = events(http.get(f"/api/run/stream?id={client.start(flaky).id}").iter_lines())
    assert revision == {"event": "revision", "data": {"round": 1, "node": first["data"]["node"], "keep": None}}
    assert (first["id"], second["id"]) == ("0", "1")
